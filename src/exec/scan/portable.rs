//! A scan in the form in which it goes to a worker.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::EmbeddedProjection;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::sieve::Filters;
use super::split::Split;
use super::{ScanExec, Work};
use crate::error::Result;
use crate::exec::stages::Parts;
use crate::hudi::PortableSnapshot;
use crate::iceberg::plan::ScanPlan;
use crate::iceberg::portable::{Opener, PortableTable, PortableTasks};
use crate::iceberg::predicate::Predicate;
use crate::iceberg::read::Column;

#[derive(Serialize, Deserialize)]
pub struct PortableScan {
    table: PortableTable,
    hudi: Option<PortableSnapshot>,
    tasks: PortableTasks,
    pieces: Vec<Piece>,
    columns: Vec<Column>,
    predicate: Predicate,
    conjuncts: Vec<ByteBuf>,
    keys: Vec<(usize, usize)>,
    dynamic: Vec<ByteBuf>,
    output: Vec<usize>,
    order: Option<(i32, bool)>,
    limit: Option<usize>,
    partitions: usize,
}

/// A [`Split`], with the place of its task.
#[derive(Serialize, Deserialize)]
struct Piece(usize, Range<u64>, (usize, usize), usize);

impl PortableScan {
    pub fn of(scan: &ScanExec, parts: &Parts) -> Result<Self> {
        let (work, Filters { conjuncts, keys, dynamic }) = (&*scan.work, &*scan.filters);
        let read = work.columns.iter().filter_map(|column| match column {
            Column::Field(field) => Some(field.id),
            _ => None,
        });
        let read: HashSet<_> = read.chain(work.predicate.columns()).collect();
        let wanted = |id| read.contains(&id) || !work.table.is_top_level(id);
        let files = work.pieces.chunk_by(|one, other| Arc::ptr_eq(&one.task, &other.task));
        let tasks = Vec::from_iter(files.clone().map(|pieces| pieces[0].task.clone()));
        let pieces = files.enumerate().flat_map(|(task, pieces)| {
            pieces.iter().map(move |it| Piece(task, it.bytes.clone(), it.share, it.rows))
        });
        Ok(Self {
            table: PortableTable::of(&work.table),
            hudi: work.hudi.as_ref().map(|snapshot| PortableSnapshot::of(snapshot, &tasks)),
            tasks: PortableTasks::of(&tasks, wanted),
            pieces: pieces.collect(),
            columns: work.columns.clone(),
            predicate: work.predicate.clone(),
            conjuncts: parts.pack_all(conjuncts)?,
            keys: keys.iter().map(|(column, slot)| (*column, Parts::slot_id(slot))).collect(),
            dynamic: parts.pack_all(dynamic)?,
            output: scan.output.to_vec(),
            order: scan.order,
            limit: scan.limit,
            partitions: scan.properties().partitioning.partition_count(),
        })
    }

    pub fn open(self, opener: &Opener, parts: &Parts, context: &TaskContext) -> Result<ScanExec> {
        let (table, tasks) = (self.table.open(opener)?, self.tasks.open());
        let pieces = self.pieces.into_iter().map(|Piece(task, bytes, share, rows)| Split {
            task: tasks[task].clone(),
            bytes,
            share,
            rows,
        });
        let (pieces, plan) = (pieces.collect(), ScanPlan { tasks, ..ScanPlan::default() });
        let mut work = Work::new(&table, self.columns, plan, self.predicate, self.partitions)?;
        work.hudi = self.hudi.map(|snapshot| snapshot.open(table.io())).transpose()?;
        (work.pieces, work.fixed_partitions) = (pieces, Some(self.partitions));
        // It may read only a part of its files.
        work.statistics = work.statistics.to_inexact();
        work.offer(context.session_config(), self.limit);
        let filters = Filters {
            conjuncts: parts.unpack_all(&self.conjuncts, &work.schema, context)?,
            keys: self.keys.into_iter().map(|(column, id)| (column, parts.slot(id))).collect(),
            dynamic: parts.unpack_all(&self.dynamic, &work.schema, context)?,
        };
        let mut scan = ScanExec::new(work).with_projection(Some(self.output))?;
        (scan.filters, scan.order, scan.limit) = (filters.into(), self.order, self.limit);
        Ok(scan)
    }
}

impl ScanExec {
    /// Fails unless its filters can go to a worker. All else of a scan can.
    pub fn try_filters(&self, parts: &Parts, context: &TaskContext) -> Result<()> {
        let filters = [&self.filters.conjuncts[..], &self.filters.dynamic].concat();
        parts.unpack_all(&parts.pack_all(&filters)?, &self.work.schema, context).map(drop)
    }
}
