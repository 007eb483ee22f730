//! A transaction: one pinned version of each catalog that it reads, and its own changes on top.
//!
//! Nothing reaches a catalog before [`Transaction::commit`]. Data files are written as statements
//! run, and are deleted if the transaction ends in any other way.

mod access;
mod commit;
mod footprint;
mod hudi;
mod namespaces;
mod needs;
mod tables;
mod views;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use self::footprint::{Footprint, Footprints};
pub use self::namespaces::refuse_reserved;
use super::Engine;
use super::journal::Derivation;
use super::syntax::{Asked, Mode};
use crate::auth::{Rights, Scope};
use crate::catalog::{Catalog, Changes, Entry, ObjectKind, ObjectName, Objects, TEMPORARY, View};
use crate::error::Result;
use crate::iceberg::Io;
use crate::iceberg::commit::{Draft, Notes};
use crate::iceberg::types::quoted;
use crate::iceberg::write::{FileLog, LoggedFile};
use crate::state::Fence;

/// A table's name with its catalog's.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct FullName {
    pub catalog: String,
    pub object: ObjectName,
}

impl std::fmt::Display for FullName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.catalog, self.object)
    }
}

impl FullName {
    pub fn new(catalog: &str, namespace: &str, name: &str) -> Self {
        Self { catalog: catalog.into(), object: ObjectName::new(namespace, name) }
    }

    /// As SQL spells it.
    pub fn spelled(&self) -> String {
        [&self.catalog, &self.object.namespace, &self.object.name]
            .map(|part| quoted(part))
            .join(".")
    }
}

/// A table that the transaction has opened.
#[derive(Debug, Clone, Copy)]
pub struct TableId(usize);

/// What a name means in a transaction.
#[derive(Debug, Clone)]
enum Known {
    Free,
    Table(TableId),
    /// A view or a Hudi table, whose entry is all that a commit changes.
    Entry(Entry),
}

pub struct Transaction {
    engine: Arc<Engine>,
    /// Within a view, its owner's.
    pub rights: Rights,
    mode: Mode,
    footprint: Arc<Footprint>,
    /// The catalogs that the views are of, which stay the same if a name is dropped and reused.
    catalogs: HashMap<String, Arc<dyn Catalog>>,
    /// The Hudi tables that it has read, by their folders.
    hudi_reads: HashMap<String, Arc<crate::hudi::Table>>,
    work: Work,
    fence: Option<Fence>,
    /// For the snapshots that are being read on other servers.
    leases: Vec<Arc<i64>>,
    pub files: FileLog,
    /// Who runs the current statement, and what it is, for the snapshots that it makes.
    pub author: Notes,
}

#[derive(Debug, Clone, Default)]
struct Work {
    /// The one catalog that it changes, beside that of temporary tables.
    written: Option<String>,
    /// Each with the name of its catalog.
    drafts: Vec<(String, Draft)>,
    /// The names that the transaction knows better than the catalog.
    names: HashMap<FullName, Known>,
    /// Changes of namespaces and views, and drops of tables that can't be loaded.
    others: Changes,
    made: BTreeSet<Scope>,
    /// From each new name to the one that the object's grants are under.
    renamed: BTreeMap<Scope, Scope>,
    derivations: Vec<Derivation>,
    /// The Hudi tables whose leases it holds, by their folders.
    hudi: BTreeMap<String, (FullName, crate::hudi::Draft)>,
    /// Those of Hudi tables, to be deleted once the catalog has let go of them.
    purged: Vec<hudi::Folder>,
}

/// A point to which a transaction can go back.
#[derive(Debug, Clone)]
pub struct Mark {
    work: Work,
    files: usize,
}

impl Transaction {
    pub fn new(engine: Arc<Engine>, rights: Rights, mode: Mode) -> Self {
        let footprint = engine.footprints.start();
        Self {
            engine,
            rights,
            mode,
            files: footprint.files.clone(),
            footprint,
            catalogs: HashMap::new(),
            hudi_reads: HashMap::new(),
            work: Work::default(),
            fence: None,
            leases: Vec::new(),
            author: Notes::new(),
        }
    }

    /// A transaction with no changes that sees the same versions, and commits on its own.
    pub fn fork(&self) -> Self {
        let mut fork = Self::new(self.engine.clone(), self.rights.clone(), self.mode);
        *fork.footprint.versions.lock() = self.footprint.versions.lock().clone();
        (fork.catalogs, fork.author) = (self.catalogs.clone(), self.author.clone());
        fork
    }

    /// It then commits only while this server has the lease.
    pub fn fence_by(&mut self, fence: Option<Fence>) {
        self.fence = fence;
    }

    /// Keeps orphan removal from files that were there before, and that this may commit.
    pub fn hold(&self, paths: Vec<String>) {
        self.footprint.held.lock().extend(paths);
    }

    /// Refuses a job that no rollback could undo, if this began with BEGIN.
    pub fn require_alone(&self, job: &str) -> Result<()> {
        if self.mode.explicit {
            bail!(InTransaction, "{job} can't run inside a transaction");
        }
        Ok(())
    }

    pub fn change_mode(&mut self, asked: Asked) -> Result<()> {
        let mode = asked.over(self.mode);
        let is_looser = self.mode.read_only && !mode.read_only;
        if !(self.work.drafts.is_empty() && self.hudi_reads.is_empty() && !self.holds_lease())
            && (is_looser || mode.serializable != self.mode.serializable)
        {
            bail!(InTransaction, "a transaction's mode must be set before it uses a table");
        }
        self.mode = mode;
        Ok(())
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Makes the session's temporary tables known to it.
    pub fn attach(&mut self, temporary: Arc<dyn Catalog>) {
        self.catalogs.insert(TEMPORARY.into(), temporary);
    }

    pub fn catalog(&self, name: &str) -> Result<Arc<dyn Catalog>> {
        self.catalogs.get(name).cloned().map_or_else(|| self.engine.catalogs.get(name), Ok)
    }

    /// For the files of a catalog's tables.
    pub fn io_of(&self, catalog: &str) -> Result<Arc<Io>> {
        Ok(self.engine.io.through(self.catalog(catalog)?.storage()))
    }

    async fn view(&mut self, catalog: &str) -> Result<Arc<dyn View>> {
        if let Some(view) = self.footprint.versions.lock().get(catalog) {
            return Ok(view.clone());
        }
        let opened = self.catalog(catalog)?;
        let view = loop {
            let surveys = self.engine.footprints.surveys();
            let view = opened.view().await?;
            self.footprint.versions.lock().insert(catalog.into(), view.clone());
            // A cleanup that looked at the footprints meanwhile may have missed this version.
            if self.engine.footprints.surveys() == surveys {
                break view;
            }
        };
        self.catalogs.insert(catalog.into(), opened);
        Ok(view)
    }

    pub async fn objects(&mut self, catalog: &str, namespace: &str) -> Result<Objects> {
        let mut objects = self.view(catalog).await?.objects(namespace).await?;
        let own = self.work.names.iter();
        for (name, known) in
            own.filter(|(n, _)| n.catalog == catalog && n.object.namespace == namespace)
        {
            match known {
                Known::Free => objects.remove(&name.object.name),
                Known::Table(_) => objects.insert(name.object.name.clone(), ObjectKind::Table),
                Known::Entry(entry) => objects.insert(name.object.name.clone(), entry.kind),
            };
        }
        Ok(objects)
    }

    /// `None` if the name is free.
    pub async fn kind(&mut self, name: &FullName) -> Result<Option<ObjectKind>> {
        Ok(match self.work.names.get(name) {
            Some(Known::Table(_)) => Some(ObjectKind::Table),
            _ => self.entry(name).await?.map(|entry| entry.kind),
        })
    }

    /// Gives none for a table that the transaction has opened.
    pub async fn entry(&mut self, name: &FullName) -> Result<Option<Entry>> {
        match self.work.names.get(name) {
            Some(Known::Entry(entry)) => Ok(Some(entry.clone())),
            Some(Known::Free | Known::Table(_)) => Ok(None),
            None => self.view(&name.catalog).await?.get(&name.object).await,
        }
    }

    /// It is recorded if the transaction commits a change.
    pub fn derive(&mut self, derivation: Derivation) {
        if !derivation.says_nothing() && self.work.derivations.last() != Some(&derivation) {
            self.work.derivations.push(derivation);
        }
    }

    /// Must come before any change to `catalog`, or any file written for one.
    pub fn will_write(&mut self, catalog: &str) -> Result<()> {
        if catalog == TEMPORARY {
            return Ok(());
        } else if self.mode.read_only {
            bail!(ReadOnly, "the transaction is READ ONLY");
        }
        match self.work.written.get_or_insert_with(|| catalog.into()) {
            written if written == catalog => Ok(()),
            written => bail!(
                Unsupported,
                "one transaction can't change both catalog \"{written}\" and catalog \"{catalog}\""
            ),
        }
    }

    pub fn mark(&self) -> Mark {
        Mark { work: self.work.clone(), files: self.files.count() }
    }

    pub async fn restore(&mut self, mark: Mark) {
        let undone = std::mem::replace(&mut self.work, mark.work);
        self.files.settle().await;
        for (folder, (_, draft)) in undone.hudi {
            if !self.work.hudi.contains_key(&folder) {
                draft.abandon().await;
            }
        }
        LoggedFile::discard(self.files.take_after(mark.files)).await;
    }

    pub async fn rollback(mut self) {
        self.restore(Mark { work: Work::default(), files: 0 }).await;
    }
}

impl Drop for Transaction {
    /// For a connection that is lost. A commit takes the files out of the log before it starts.
    fn drop(&mut self) {
        if self.files.count() > 0 || self.work.written.is_some() {
            let (files, hudi) = (self.files.clone(), std::mem::take(&mut self.work.hudi));
            self.engine.spawn(async move {
                files.settle().await;
                LoggedFile::discard(files.take_after(0)).await;
                for (_, draft) in hudi.into_values() {
                    draft.abandon().await;
                }
            });
        }
    }
}
