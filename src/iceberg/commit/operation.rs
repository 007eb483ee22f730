//! The changes that a commit can make to a table.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use iceberg::TableUpdate;

use super::{Request, snapshot, updates};
use crate::error::Result;
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::partition::Tuple;
use crate::iceberg::predicate::Predicate;
use crate::iceberg::progress::Advance;
use crate::iceberg::properties::RowLevel;
use crate::iceberg::{Line, Table};

/// Entries for a snapshot's summary, beside its counts.
pub type Notes = BTreeMap<String, String>;

#[derive(Debug, Clone)]
pub enum Operation {
    Snapshot(Arc<SnapshotChange>),
    /// A change of schema, spec, sort order, properties or statistics.
    Alter(Vec<TableUpdate>),
    /// A change of references or of the snapshots that are kept. It rests on the whole of the
    /// version that was read, so it conflicts with every other commit.
    History {
        updates: Vec<TableUpdate>,
        /// Files to delete once it is committed.
        garbage: Arc<Vec<String>>,
    },
    /// What a REST client asks for. Its requirements stand in for validation.
    Requested(Arc<Request>),
}

/// One new snapshot. Its id and its files stay the same however often the commit is tried.
#[derive(Debug, Clone)]
pub struct SnapshotChange {
    pub(super) id: i64,
    pub(super) line: Line,
    /// Data files and delete files.
    pub(super) added: Vec<Arc<ContentFile>>,
    pub(super) intent: Intent,
    pub(super) notes: Notes,
    pub(super) advance: Option<Advance>,
}

/// What a snapshot is for. That decides what it removes and what it conflicts with, so a caller
/// has no validation to remember to ask for.
#[derive(Debug, Clone)]
pub enum Intent {
    Append,
    /// Replaces the rows that match, which must make up whole files.
    OverwriteWhere(Predicate),
    /// Replaces the partitions that the new files are in.
    OverwritePartitions,
    Rows(RowIntent),
    /// The same rows in other files.
    Rewrite(RewriteIntent),
    /// The same files in other manifests: those of one spec, clustered by these of its fields.
    Manifests {
        spec_id: i32,
        cluster_by: Vec<usize>,
    },
}

#[derive(Debug, Clone, Default)]
pub struct RewriteIntent {
    /// The data files whose rows or deletes were read.
    pub touched: Vec<Arc<ContentFile>>,
    pub removed: Vec<Arc<ContentFile>>,
    /// The data sequence number of the new files. With that of the snapshot that was read,
    /// equality deletes that were committed meanwhile apply to them too.
    pub sequence: Option<i64>,
}

impl Intent {
    /// The files that it removes by name.
    pub(super) fn named(&self) -> &[Arc<ContentFile>] {
        match self {
            Self::Rows(RowIntent { removed, .. })
            | Self::Rewrite(RewriteIntent { removed, .. }) => removed,
            _ => &[],
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowStatement {
    Delete,
    Update,
    Merge,
}

#[derive(Debug, Clone)]
pub struct RowIntent {
    pub statement: RowStatement,
    pub settings: RowLevel,
    /// True of every row that the statement looked for.
    pub filter: Predicate,
    /// The data files that lose a row.
    pub touched: Vec<Arc<ContentFile>>,
    pub removed: Vec<Arc<ContentFile>>,
}

impl SnapshotChange {
    pub(super) fn written_partitions(&self) -> HashSet<(i32, &Tuple)> {
        self.added.iter().map(|file| (file.spec_id, &file.partition)).collect()
    }
}

impl Operation {
    /// A snapshot on the line of `table`.
    pub fn snapshot(table: &Table, intent: Intent, added: Vec<ContentFile>) -> Self {
        Self::Snapshot(Arc::new(SnapshotChange {
            id: table.io().new_snapshot_id(),
            line: table.line().clone(),
            added: added.into_iter().map(Arc::new).collect(),
            intent,
            notes: Notes::new(),
            advance: None,
        }))
    }

    pub fn history(updates: Vec<TableUpdate>) -> Self {
        Self::History { updates, garbage: Arc::default() }
    }

    /// The id of the snapshot that it makes.
    pub fn snapshot_id(&self) -> Option<i64> {
        if let Self::Snapshot(change) = self { Some(change.id) } else { None }
    }

    /// Adds to the summary, if this makes a snapshot.
    pub fn noting(mut self, notes: Notes) -> Self {
        if let Self::Snapshot(change) = &mut self {
            Arc::make_mut(change).notes.extend(notes);
        }
        self
    }

    /// Has its snapshot record a pipeline's progress.
    pub fn advancing(mut self, advance: Advance) -> Self {
        if let Self::Snapshot(change) = &mut self {
            Arc::make_mut(change).advance = Some(advance);
        }
        self
    }

    /// The paths of the files that it makes part of the table.
    pub(super) fn added_paths(&self) -> Vec<&str> {
        match self {
            Self::Snapshot(change) => change.added.iter().map(|file| file.path.as_str()).collect(),
            Self::Requested(_) => Vec::new(),
            Self::Alter(updates) | Self::History { updates, .. } => {
                let paths = updates.iter().filter_map(|update| match update {
                    TableUpdate::SetStatistics { statistics } => Some(&statistics.statistics_path),
                    TableUpdate::SetPartitionStatistics { partition_statistics } => {
                        Some(&partition_statistics.statistics_path)
                    }
                    _ => None,
                });
                paths.map(String::as_str).collect()
            }
        }
    }

    /// Takes in `next` if both are plain appends, so that many INSERTs make one snapshot.
    pub(super) fn absorb(&mut self, next: &Self) -> bool {
        let (Self::Snapshot(first), Self::Snapshot(next)) = (self, next) else { return false };
        let both_append = first.line == next.line
            && next.advance.is_none()
            && matches!((&first.intent, &next.intent), (Intent::Append, Intent::Append));
        if both_append {
            Arc::make_mut(first).added.extend(next.added.iter().cloned());
        }
        both_append
    }

    /// `table` as this change of its columns leaves it, to plan the next change on. Of the schemas
    /// that `base` lacks it keeps only the last, or each step would cost more than the one before.
    pub fn preview(&self, table: &Table, base: &Table) -> Result<Table> {
        let Self::Alter(changes) = self else { return Ok(table.clone()) };
        let next = table.staged(updates::apply(table, changes.clone())?, Vec::new())?;
        let passed = table.metadata().current_schema_id();
        if base.metadata().schema_by_id(passed).is_some()
            || next.metadata().current_schema_id() == passed
        {
            return Ok(next);
        }
        let forget = TableUpdate::RemoveSchemas { schema_ids: vec![passed] };
        next.staged(updates::apply(&next, vec![forget])?, Vec::new())
    }

    /// The table after this operation, staged: nothing is written.
    pub(super) async fn apply(&self, table: &Table, timestamp_ms: i64) -> Result<Table> {
        match self {
            Self::Snapshot(change) => {
                table.require_writable()?;
                snapshot::produce(&table.on(change.line.clone()), change, timestamp_ms).await
            }
            Self::Requested(request) => request.apply(table).await,
            Self::Alter(changes) | Self::History { updates: changes, .. } => {
                table.require_sound()?;
                let metadata = updates::apply_at(table, changes.clone(), timestamp_ms)?;
                let next = table.staged(metadata, Vec::new())?;
                next.require_writable()?;
                Ok(next)
            }
        }
    }
}
