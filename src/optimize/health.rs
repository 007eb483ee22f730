//! How far a table is from needing nothing.

use super::Policy;
use super::plan::by_partition;
use crate::error::Result;
use crate::iceberg::Table;
use crate::iceberg::manifest::Content;
use crate::iceberg::plan::{all_tasks, live_deletes};

#[derive(Debug, Clone, Default)]
pub struct Health {
    /// Out of 100.
    pub score: i64,
    pub data_files: i64,
    pub data_bytes: i64,
    pub records: i64,
    pub fragments: i64,
    pub position_files: i64,
    pub equality_files: i64,
    pub delete_bytes: i64,
    pub deleted_records: i64,
}

impl Health {
    pub async fn of(table: &Table, policy: &Policy) -> Result<Self> {
        let (mut it, mut by_position) = (Self::default(), 0);
        for file in live_deletes(table).await?.into_iter().map(|entry| entry.file) {
            if file.content == Content::PositionDeletes {
                it.position_files += 1;
                by_position += file.record_count;
            } else {
                it.equality_files += 1;
            }
            it.delete_bytes += file.content_size.unwrap_or(file.size);
            it.deleted_records += file.record_count;
        }
        let (mut partitions, mut needless) = (0, 0);
        for files in by_partition(&all_tasks(table).await?) {
            let fragments = files.iter().filter(|task| task.file.size <= policy.fragment_size);
            let fragments = fragments.count() as i64;
            it.data_files += files.len() as i64;
            it.data_bytes += files.iter().map(|task| task.file.size).sum::<i64>();
            it.records += files.iter().map(|task| task.file.record_count).sum::<i64>();
            it.fragments += fragments;
            needless += (fragments - 1).max(0);
            partitions += 1;
        }
        // Each loses half of its points where a run would fire.
        let loss = |count: i64, half: f64| count as f64 / (count as f64 + half).max(1.0);
        let files = policy.file_count as f64 * f64::from(partitions);
        let lost = 40.0 * loss(needless, files)
            + 40.0 * loss(it.equality_files, files)
            + 20.0 * loss(by_position, it.records as f64 * policy.duplicate_ratio);
        Ok(Self { score: (100.0 - lost) as i64, ..it })
    }
}
