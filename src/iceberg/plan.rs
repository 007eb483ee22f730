//! Scan planning: from a snapshot and a predicate to the data files to read, each with its deletes.

use std::ops::Range;
use std::sync::Arc;

use futures::TryStreamExt;
use iceberg::spec::Snapshot;

use super::deletes::{DeleteIndex, Deletes};
use super::manifest::{ContentFile, Entry, ManifestFile};
use super::predicate::{Bounds, Predicate};
use super::{Pruner, Table, prune};
use crate::error::Result;

/// A file with no recorded row groups is shared out in pieces of this size.
const BLIND_SPLIT_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone)]
pub struct FileTask {
    pub file: Arc<ContentFile>,
    /// The data sequence number.
    pub sequence: i64,
    pub deletes: Deletes,
}

#[derive(Debug, Clone, Default)]
pub struct ScanPlan {
    /// Oldest first.
    pub tasks: Vec<Arc<FileTask>>,
    pub manifests_read: usize,
    pub manifests_pruned: usize,
    /// Those in pruned manifests too.
    pub files_pruned: usize,
}

pub async fn plan_scan(
    table: &Table,
    snapshot: Option<&Snapshot>,
    predicate: &Predicate,
) -> Result<ScanPlan> {
    let mut plan = ScanPlan::default();
    let Some(snapshot) = snapshot else { return Ok(plan) };
    let pruner = Pruner::new(table, predicate);
    let (mut data, mut deletes) = (Vec::<ManifestFile>::new(), Vec::new());
    for manifest in
        table.manifests(snapshot).await?.iter().rev().filter(|m| m.live_files() != Some(0))
    {
        if pruner.manifest_might_match(manifest) {
            plan.manifests_read += 1;
            if manifest.holds_deletes { &mut deletes } else { &mut data }.push(manifest.clone());
        } else {
            plan.manifests_pruned += 1;
            plan.files_pruned +=
                manifest.live_files().filter(|_| !manifest.holds_deletes).unwrap_or(0) as usize;
        }
    }

    let mut delete_entries = Vec::new();
    let mut manifests = table.read_manifests(deletes);
    while let Some((_, entries)) = manifests.try_next().await? {
        // Not by the bounds of their keys: a rewrite copies the rows that don't match, too.
        let in_reach =
            entries.iter().filter(|e| e.is_live() && pruner.partition_might_match(&e.file));
        delete_entries.extend(in_reach.cloned());
    }
    let index = DeleteIndex::new(table, delete_entries)?;

    let mut manifests = table.read_manifests(data);
    while let Some((_, entries)) = manifests.try_next().await? {
        for entry in entries.iter().filter(|entry| entry.is_live()) {
            if pruner.might_match(&entry.file) {
                let deletes = index.for_file(&entry.file, entry.sequence)?;
                plan.tasks.push(Arc::new(FileTask {
                    file: entry.file.clone(),
                    sequence: entry.sequence,
                    deletes,
                }));
            } else {
                plan.files_pruned += 1;
            }
        }
    }
    plan.tasks.sort_by_key(|task| task.sequence);
    Ok(plan)
}

/// Every data file of the table's snapshot.
pub async fn all_tasks(table: &Table) -> Result<Vec<Arc<FileTask>>> {
    Ok(plan_scan(table, table.snapshot().map(AsRef::as_ref), &Predicate::True).await?.tasks)
}

/// Every delete file of the table's snapshot, whether or not it applies to a data file.
pub async fn live_deletes(table: &Table) -> Result<Vec<Entry>> {
    let listed = table.current_manifests().await?;
    let mut manifests =
        table.read_manifests(listed.iter().rev().filter(|m| m.holds_deletes).cloned().collect());
    let mut live = Vec::new();
    while let Some((_, entries)) = manifests.try_next().await? {
        live.extend(entries.iter().filter(|entry| entry.is_live()).cloned());
    }
    Ok(live)
}

impl FileTask {
    /// Byte ranges that can be read side by side. They cover every offset, whatever size the
    /// manifest records, and a row group belongs to the range that holds its middle.
    pub fn splits(&self) -> Vec<Range<u64>> {
        let recorded = &self.file.split_offsets;
        let cuts: Vec<u64> = if !recorded.is_empty() && recorded.is_sorted() && recorded[0] >= 0 {
            recorded[1..].iter().map(|offset| offset.unsigned_abs()).collect()
        } else {
            let pieces = (self.file.size.unsigned_abs() / BLIND_SPLIT_BYTES).min(1024);
            (1..pieces).map(|piece| piece * BLIND_SPLIT_BYTES).collect()
        };
        let starts = std::iter::once(0).chain(cuts.iter().copied());
        starts.zip(cuts.iter().copied().chain([u64::MAX])).map(|(start, end)| start..end).collect()
    }

    /// What the file's metrics say of a column.
    pub fn bounds(&self, table: &Table, id: i32) -> Bounds {
        prune::column_bounds(table, &self.file, id)
    }
}
