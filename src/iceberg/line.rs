//! Which of a table's snapshots a statement reads, and where its writes go: branches, tags and
//! points in time.

use std::collections::BTreeMap;

use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention,
};

use super::Table;
use super::metadata_file::read_json;
use crate::error::{Error, Result};

/// How many snapshots or references an error lists.
const LISTED: usize = 10;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Line {
    #[default]
    Main,
    /// Until a write creates it, a branch reads as `main`.
    Branch(String),
    /// Reads `main`, and writes snapshots that no branch has, under this write-audit-publish id.
    Staged(String),
    /// One snapshot, for reading.
    Fixed(i64),
}

impl Line {
    pub fn branch(name: &str) -> Self {
        if name == MAIN_BRANCH { Self::Main } else { Self::Branch(name.into()) }
    }
}

/// A version of a table, as a query names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Version {
    Snapshot(i64),
    Branch(String),
    Tag(String),
    /// A branch or a tag, or else a snapshot id in quotes.
    Named(String),
    TimeMs(i64),
}

pub fn time_text(timestamp_ms: i64) -> String {
    let time = chrono::DateTime::from_timestamp_millis(timestamp_ms);
    time.map_or(format!("{timestamp_ms} ms"), |time| time.format("%F %T%.3f+00").to_string())
}

fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    match items.len() {
        0 => "none".into(),
        count @ ..=LISTED => items.take(count).collect::<Vec<_>>().join(", "),
        count => {
            let first: Vec<_> = items.take(LISTED).collect();
            format!("{} and {} more", first.join(", "), count - LISTED)
        }
    }
}

impl Table {
    /// The head of the table's line.
    pub fn snapshot(&self) -> Option<&SnapshotRef> {
        let metadata = self.metadata();
        match self.line() {
            Line::Main | Line::Staged(_) => metadata.current_snapshot(),
            Line::Branch(name) => metadata.snapshot_for_ref(name).or(metadata.current_snapshot()),
            Line::Fixed(id) => metadata.snapshot_by_id(*id),
        }
    }

    pub fn snapshot_id(&self) -> Option<i64> {
        self.snapshot().map(|snapshot| snapshot.snapshot_id())
    }

    /// The snapshot `id` and those before it, newest first, as far as they are retained.
    pub fn ancestors(&self, id: Option<i64>) -> impl Iterator<Item = &SnapshotRef> {
        let find = |id: Option<i64>| self.metadata().snapshot_by_id(id?);
        std::iter::successors(find(id), move |snapshot| find(snapshot.parent_snapshot_id()))
            // Broken metadata may hold a cycle.
            .take(self.metadata().snapshots().len())
    }

    pub fn is_ancestor(&self, ancestor: i64, of: Option<i64>) -> bool {
        self.ancestors(of).any(|snapshot| snapshot.snapshot_id() == ancestor)
    }

    /// Oldest first.
    pub fn snapshots(&self) -> Vec<&SnapshotRef> {
        let mut snapshots: Vec<_> = self.metadata().snapshots().collect();
        snapshots.sort_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms()));
        snapshots
    }

    pub fn require_snapshot(&self, id: i64) -> Result<&SnapshotRef> {
        self.metadata().snapshot_by_id(id).ok_or_else(|| {
            let known = self.snapshots().into_iter().rev().map(|s| s.snapshot_id().to_string());
            err!(
                UndefinedObject,
                "snapshot {id} does not exist or has expired; the table's snapshots, newest first: {}",
                listed(known)
            )
        })
    }

    /// Branches and tags. The `iceberg` crate can't list them, and drops a v1 table's.
    pub async fn refs(&self) -> Result<BTreeMap<String, SnapshotReference>> {
        let mut json = match (self.metadata().format_version(), self.metadata_location()) {
            (FormatVersion::V1, Some(location)) => read_json(self.io(), location).await?,
            _ => serde_json::to_value(self.metadata())?,
        };
        let refs: Option<BTreeMap<_, _>> = serde_json::from_value(json["refs"].take())
            .map_err(|error| err!(Corrupt, "refs: {error}"))?;
        let mut refs = refs.unwrap_or_default();
        if let Some(current) = self.metadata().current_snapshot_id() {
            let retention = SnapshotRetention::branch(None, None, None);
            refs.entry(MAIN_BRANCH.into()).or_insert(SnapshotReference::new(current, retention));
        }
        Ok(refs)
    }

    pub async fn require_ref(&self, name: &str) -> Result<SnapshotReference> {
        let mut refs = self.refs().await?;
        refs.remove(name).ok_or_else(|| no_such_ref("branch or tag", name, &refs))
    }

    /// The line that `version` names, which is a branch only if it can move on.
    pub async fn line_of(&self, version: &Version) -> Result<Line> {
        let (name, kind) = match version {
            Version::Snapshot(id) => return self.require_snapshot(*id).map(|_| Line::Fixed(*id)),
            Version::TimeMs(time) => return self.current_at(*time).map(Line::Fixed),
            Version::Branch(name) | Version::Named(name) if name == MAIN_BRANCH => {
                return Ok(Line::Main);
            }
            Version::Branch(name) => (name, "branch"),
            Version::Tag(name) => (name, "tag"),
            Version::Named(name) => (name, "branch or tag"),
        };
        let refs = self.refs().await?;
        match (refs.get(name), version) {
            (Some(found), Version::Branch(_) | Version::Named(_)) if found.is_branch() => {
                Ok(match self.metadata().snapshot_for_ref(name) {
                    Some(_) => Line::branch(name),
                    None => Line::Fixed(found.snapshot_id),
                })
            }
            (Some(found), Version::Tag(_) | Version::Named(_)) if !found.is_branch() => {
                Ok(Line::Fixed(found.snapshot_id))
            }
            (None, Version::Named(_)) if let Ok(id) = name.parse() => {
                self.require_snapshot(id).map(|_| Line::Fixed(id))
            }
            _ => Err(no_such_ref(kind, name, &refs)),
        }
    }

    /// The table as it was at `version`. A branch has the current schema, and anything else the
    /// schema of its snapshot.
    pub async fn as_of(&self, version: &Version) -> Result<Self> {
        let table = self.on(self.line_of(version).await?);
        let own = table.snapshot().and_then(|snapshot| snapshot.schema_id());
        match own.and_then(|id| self.metadata().schema_by_id(id)) {
            Some(schema) if matches!(table.line(), Line::Fixed(_)) => table.with_schema(schema),
            _ => Ok(table),
        }
    }

    /// By the snapshot log, since after a rollback the newest snapshot is not the current one.
    fn current_at(&self, timestamp_ms: i64) -> Result<i64> {
        let log = self.metadata().history();
        let asked = time_text(timestamp_ms);
        match (log.iter().rfind(|entry| entry.timestamp_ms <= timestamp_ms), log.first()) {
            (Some(entry), _) => self.require_snapshot(entry.snapshot_id).map(|s| s.snapshot_id()),
            (None, Some(first)) => bail!(
                UndefinedObject,
                "the table has no snapshot as old as {asked}; its history starts at {} with snapshot {}",
                time_text(first.timestamp_ms),
                first.snapshot_id
            ),
            (None, None) => bail!(UndefinedObject, "the table has no snapshot, so none at {asked}"),
        }
    }
}

pub(super) fn no_such_ref(
    kind: &str,
    name: &str,
    refs: &BTreeMap<String, SnapshotReference>,
) -> Error {
    let known = refs.iter().map(|(name, reference)| {
        format!("{} \"{name}\"", if reference.is_branch() { "branch" } else { "tag" })
    });
    err!(UndefinedObject, "{kind} \"{name}\" does not exist; the table has: {}", listed(known))
}
