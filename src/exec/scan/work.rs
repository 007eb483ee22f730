//! What a scan reads, fixed when it is planned, and how that is cut into splits.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::prelude::SessionConfig;

use super::cache::ColumnCache;
use super::split::Split;
use super::statistics::statistics;
use crate::error::Result;
use crate::hudi;
use crate::iceberg::Table;
use crate::iceberg::plan::{FileTask, ScanPlan};
use crate::iceberg::predicate::Predicate;
use crate::iceberg::read::{BATCH_ROWS, Column};

/// Cached row groups are shared out until each thread has this many splits to take…
const SPLITS_PER_THREAD: usize = 8;
/// …but no share is smaller than this.
const MIN_SHARE_ROWS: usize = 8 * BATCH_ROWS;
/// A guess at the size of a value in the cache.
const PACKED_WIDTH: usize = 4;

#[derive(Debug, Clone)]
pub struct Work {
    /// The table's, for EXPLAIN.
    pub name: String,
    pub(super) table: Table,
    pub(super) hudi: Option<Arc<hudi::Snapshot>>,
    pub(super) columns: Vec<Column>,
    pub(super) schema: SchemaRef,
    pub(super) predicate: Predicate,
    pub(super) plan: ScanPlan,
    pub(super) statistics: Statistics,
    pub(super) cache: Option<Arc<ColumnCache>>,
    /// The row groups that it reads, or shares of them, in the order of `plan`.
    pub(super) pieces: Vec<Split>,
    pub(super) threads: usize,
    /// In place of the number that suits this process.
    pub(super) fixed_partitions: Option<usize>,
    /// A guess at the share of its rows that the statement's filters pass.
    pub selectivity: f64,
}

impl Work {
    pub fn new(
        table: &Table,
        columns: Vec<Column>,
        plan: ScanPlan,
        predicate: Predicate,
        threads: usize,
    ) -> Result<Self> {
        let schema = Column::schema(&columns, table)?;
        let all_rows = predicate == Predicate::True;
        Ok(Self {
            name: String::new(),
            statistics: statistics(table, &plan.tasks, &columns, &schema, all_rows),
            pieces: plan.tasks.iter().flat_map(Split::all_of).collect(),
            table: table.clone(),
            hudi: None,
            cache: None,
            columns,
            schema,
            predicate,
            plan,
            threads,
            fixed_partitions: None,
            selectivity: 1.0,
        })
    }

    pub fn rows(&self) -> usize {
        self.pieces.iter().map(|piece| piece.rows).sum()
    }

    /// For a plan that is to run in stages. It is shared among workers if it has several partitions.
    pub fn plan_for_workers(&mut self, is_forced: bool) {
        let is_large = is_forced || self.rows() >= 2 * MIN_SHARE_ROWS;
        self.fixed_partitions = Some(if is_large { self.threads } else { 1 });
    }

    /// Takes the cache, unless the scan is the first of its kind or would push its own start out.
    pub(super) fn offer(&mut self, config: &SessionConfig, limit: Option<usize>) {
        // The cache decodes whole row groups, in full batches.
        if limit.is_some() || config.batch_size() != BATCH_ROWS {
            return;
        }
        let (own, rows) = (self.columns.iter().zip(self.schema.fields()), self.rows());
        let packed_bytes = own.map(|(column, field)| match column {
            Column::Field(column) if !field.data_type().is_primitive() => {
                let size = |task: &Arc<FileTask>| task.file.metrics(column.id)?.size;
                // Text takes about a third of its size in a file, and has views beside it.
                let stored = self.plan.tasks.iter().filter_map(size).sum::<i64>() as usize;
                stored.saturating_mul(4).max(rows * 2)
            }
            _ => rows * PACKED_WIDTH,
        });
        let bytes = packed_bytes.fold(0, usize::saturating_add);
        let (table, names) = (self.table.metadata().uuid(), self.columns.iter().map(Column::name));
        let cache = config.get_extension::<ColumnCache>();
        self.cache = cache.filter(|cache| bytes < cache.limit() && cache.is_repeat(table, names));
    }

    /// Into how many shares to cut each piece, for there to be about `wanted` in all.
    pub(super) fn shares_for(&self, wanted: usize) -> usize {
        let pieces = self.pieces.len().max(1);
        wanted.div_ceil(pieces).min(self.rows() / pieces / MIN_SHARE_ROWS).max(1)
    }

    fn shares(&self) -> usize {
        let is_shared = self.cache.is_some() && self.threads > 1;
        if is_shared { self.shares_for(self.threads * SPLITS_PER_THREAD) } else { 1 }
    }

    pub(super) fn partitions(&self) -> usize {
        // A small table is read in order by one partition, which is also what people expect to see.
        let is_small = self.rows() <= BATCH_ROWS && self.pieces.len() <= 256;
        let most = if is_small { 1 } else { self.threads };
        self.fixed_partitions.unwrap_or((self.pieces.len() * self.shares()).clamp(1, most))
    }

    /// `order` is a column by whose bounds to take the files, and whether from the greatest.
    pub(super) fn splits(&self, order: Option<(i32, bool)>) -> Vec<Split> {
        let mut pieces = self.pieces.clone();
        if let Some((id, descending)) = order {
            pieces.sort_by_cached_key(|piece| {
                let bounds = piece.task.bounds(&self.table, id);
                if descending { bounds.upper } else { bounds.lower }
            });
        }
        // Threads start on different row groups, so that they fill the cache side by side.
        let shares = self.shares();
        let of_share = |share: usize| pieces.iter().map(move |piece| piece.part(share, shares));
        let mut splits: Vec<_> = (0..shares).flat_map(of_share).collect();
        if order.is_some_and(|(_, descending)| descending) {
            splits.reverse();
        }
        splits
    }
}
