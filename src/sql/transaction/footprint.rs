//! What open transactions still need: files that cleanup must spare, and where compactions put rows.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use uuid::Uuid;

use super::FullName;
use crate::catalog::{Entry, View};
use crate::iceberg::maintain::orphans::Needed;
use crate::iceberg::moves::Moves;
use crate::iceberg::write::{FileLog, LoggedFile};

/// The last compaction's are kept whatever their size.
const MOST_MOVES_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub struct Footprint {
    /// The version of each catalog that the transaction sees.
    pub(super) versions: Mutex<HashMap<String, Arc<dyn View>>>,
    pub(super) files: FileLog,
    /// Files that it may yet commit, but that are not its own to delete.
    pub(super) held: Mutex<Vec<String>>,
    /// Of the compactions since it began, oldest first.
    moves: Mutex<VecDeque<Arc<Moves>>>,
}

impl Footprint {
    /// The version of a table that the transaction sees, if it has looked at the catalog.
    pub fn sees(&self, name: &FullName, table: Uuid) -> Option<Entry> {
        self.versions.lock().get(&name.catalog)?.pinned(&name.object, table)
    }

    /// The files that it may yet make part of a table.
    pub fn needed_files(&self) -> Needed {
        let held = self.held.lock();
        Needed {
            paths: [self.files.paths(), held.clone()].concat(),
            name_starts: self.files.name_starts(),
        }
    }

    /// Takes the files out of the log, so that dropping the transaction no longer deletes them.
    pub(super) fn start_commit(&self) -> Vec<LoggedFile> {
        let mut held = self.held.lock();
        let files = self.files.take_after(0);
        held.extend(files.iter().map(|file| file.path.clone()));
        files
    }
}

#[derive(Debug, Default)]
pub struct Footprints {
    open: Mutex<Vec<Weak<Footprint>>>,
    /// Those of the compactions that are being committed.
    landing: Mutex<Vec<Arc<Moves>>>,
    surveys: AtomicU64,
}

/// While it lives, its compaction may land at any moment. Then those that may have missed it get it.
pub struct Announced<'a>(&'a Footprints, Arc<Moves>);

impl Drop for Announced<'_> {
    fn drop(&mut self) {
        for footprint in self.0.all() {
            let mut moves = footprint.moves.lock();
            let mut bytes: usize = moves.iter().map(|it| it.memory_size()).sum();
            while bytes + self.1.memory_size() > MOST_MOVES_BYTES
                && let Some(oldest) = moves.pop_front()
            {
                bytes -= oldest.memory_size();
            }
            moves.push_back(self.1.clone());
        }
        self.0.landing.lock().retain(|it| !Arc::ptr_eq(it, &self.1));
    }
}

impl Footprints {
    pub(super) fn start(&self) -> Arc<Footprint> {
        let (footprint, mut all) = (Arc::default(), self.open.lock());
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&footprint));
        footprint
    }

    /// All, for a cleanup that will spare what they need.
    pub(super) fn survey(&self) -> Vec<Arc<Footprint>> {
        self.surveys.fetch_add(1, Ordering::SeqCst);
        self.all()
    }

    /// How many there have been.
    pub(super) fn surveys(&self) -> u64 {
        self.surveys.load(Ordering::SeqCst)
    }

    fn all(&self) -> Vec<Arc<Footprint>> {
        self.open.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Must come before the compaction's commit, and outlive it.
    pub fn announce(&self, moves: Moves) -> Announced<'_> {
        let moves = Arc::new(moves);
        self.landing.lock().push(moves.clone());
        Announced(self, moves)
    }

    /// In this order, one that is just landing is found in one place or both.
    pub(super) fn moves_for(&self, footprint: &Footprint) -> Vec<Arc<Moves>> {
        let mut moves = self.landing.lock().clone();
        moves.extend(footprint.moves.lock().iter().cloned());
        moves
    }
}
