//! The write plan: check and convert rows, group them by partition, and write on every core.
//!
//! Grouping is a sort, which spills. So each writer has one file open, and a partition gets as few
//! files as its size allows, whether there are two partitions or twenty thousand. A table's sort
//! order joins the same sort.

pub(super) mod copy;
pub(super) mod hudi;
pub(super) mod job;
mod order;
mod partition;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use futures::{FutureExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Executor;
use super::map::MapExec;
use super::memory::limit_of;
use crate::error::Result;
use crate::iceberg::convert::convert_field;
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::moves::Origins;
use crate::iceberg::properties::Distribution;
use crate::iceberg::value::Value;
use crate::iceberg::write::{DataWriter, Destination};

/// How long a writer that is to stop may wait for an object store.
const UPLOAD_GRACE: Duration = Duration::from_secs(1);

const MIN_ROWS_PER_WRITER: usize = 50_000;

/// What the rows are. Those that may have been in the table before carry their lineage in v3.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    New,
    Changed,
    /// Whole files of the current spec, one after another, so already grouped.
    Copied,
    /// Rows of one partition.
    Compacted {
        one_writer: bool,
    },
}

pub async fn write(
    context: Arc<TaskContext>,
    rows: Arc<dyn ExecutionPlan>,
    to: &Destination,
    input: Input,
) -> Result<Vec<ContentFile>> {
    Ok(write_traced(context, rows, to, input, false).await?.into_iter().map(|it| it.0).collect())
}

/// If `is_traced`, the rows end with a column that has a source's number in its high half and a
/// position in its low half.
async fn write_traced(
    context: Arc<TaskContext>,
    rows: Arc<dyn ExecutionPlan>,
    to: &Destination,
    input: Input,
    is_traced: bool,
) -> Result<Vec<(ContentFile, Origins)>> {
    let threads = context.session_config().target_partitions();
    let memory = limit_of(context.memory_pool()) / threads / 4;
    let new_writer =
        || DataWriter::new(to, input != Input::New && to.table.has_row_lineage(), memory);
    let mut stored = new_writer()?.schema().clone();
    if is_traced {
        stored = copy::with_trace(&stored);
    }

    let (width, key_count) = (stored.fields().len(), to.partitioning()?.columns.len());
    let plan =
        arrange(with_partitions(rows, stored, to)?, width..width + key_count, to, input, threads)?;

    let is_remote = !to.table.io().storage().is_local(to.table.metadata().location());
    // However this function ends, the writers stop at their next batch.
    let stop = CancellationToken::new();
    let (_stop_on_exit, mut writers) = (stop.clone().drop_guard(), Vec::new());
    for partition in 0..plan.output_partitioning().partition_count() {
        let batches = plan.execute(partition, context.clone())?;
        let (work, stop) =
            (drain(batches, new_writer()?, width..width + key_count, stop.clone()), stop.clone());
        let writer = to.log.spawn(async move {
            tokio::select! {
                files = work => files,
                () = stop.cancelled().then(|()| tokio::time::sleep(UPLOAD_GRACE)), if is_remote => {
                    bail!(Cancelled, "the write was stopped")
                }
            }
        });
        writers.push(async { writer.await? });
    }
    Ok(futures::future::try_join_all(writers).await?.into_iter().flatten().collect())
}

impl Executor {
    /// Writes rows that have the table's columns. Few rows go to one writer, and so to few files.
    pub async fn write(&self, rows: &RecordBatch, to: &Destination) -> Result<Vec<ContentFile>> {
        let writers = (rows.num_rows() / MIN_ROWS_PER_WRITER).clamp(1, self.threads());
        let share = rows.num_rows().div_ceil(writers).max(1);
        let shares = (0..rows.num_rows()).step_by(share);
        let shares = shares.map(|at| vec![rows.slice(at, share.min(rows.num_rows() - at))]);
        let plan = MemorySourceConfig::try_new_exec(&Vec::from_iter(shares), rows.schema(), None)?;
        write(self.start().task_ctx(), plan, to, Input::New).await
    }
}

/// The rows in their stored form, and after them their partition values.
fn with_partitions(
    rows: Arc<dyn ExecutionPlan>,
    stored: SchemaRef,
    to: &Destination,
) -> Result<Arc<dyn ExecutionPlan>> {
    let rows = MapExec::over(rows, stored.clone(), move |batch| {
        let columns = batch.columns().iter().zip(stored.fields());
        columns.map(|(column, field)| convert_field(column, field, field.name())).collect()
    });
    if to.partitioning()?.columns.is_empty() {
        Ok(rows)
    } else {
        partition::append_values(rows, to)
    }
}

/// [`with_partitions`] for new rows.
pub fn new_with_partitions(
    rows: Arc<dyn ExecutionPlan>,
    to: &Destination,
) -> Result<Arc<dyn ExecutionPlan>> {
    with_partitions(rows, DataWriter::new(to, false, 0)?.schema().clone(), to)
}

/// Shares the rows out among writers, and sorts each share by partition and then by the table's
/// order. The partition values are the columns at `keys`.
fn arrange(
    plan: Arc<dyn ExecutionPlan>,
    keys: Range<usize>,
    to: &Destination,
    input: Input,
    threads: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (mut plan, within) = order::append_keys(plan, to)?;
    let keys: Vec<_> = keys.map(|at| order::column(&plan.schema(), at)).collect();
    match input {
        Input::Compacted { one_writer: true } if within.is_empty() => {
            return Ok(Arc::new(CoalescePartitionsExec::new(plan)));
        }
        Input::Compacted { .. } | Input::Copied if within.is_empty() => return Ok(plan),
        _ => {}
    }
    let by_partition = keys.iter().cloned().map(PhysicalSortExpr::new_default);
    let Some(order) = LexOrdering::new(by_partition.chain(within)) else { return Ok(plan) };
    let shuffles = !keys.is_empty()
        && to.distribution != Distribution::None
        && !matches!(input, Input::Compacted { .. });
    if shuffles {
        plan = Arc::new(RepartitionExec::try_new(plan, Partitioning::Hash(keys, threads))?);
    }
    let sorted = Arc::new(SortExec::new(order.clone(), plan).with_preserve_partitioning(true));
    Ok(match to.distribution {
        Distribution::Range if !shuffles => Arc::new(SortPreservingMergeExec::new(order, sorted)),
        _ => sorted,
    })
}

/// The partition values are the columns at `keys`. A column between the row and those is its trace.
async fn drain(
    mut batches: SendableRecordBatchStream,
    mut writer: DataWriter,
    keys: Range<usize>,
    stop: CancellationToken,
) -> Result<Vec<(ContentFile, Origins)>> {
    let (stored, mut origins) = (writer.schema().clone(), Origins::default());
    let stopped = || err!(Cancelled, "the write was stopped");
    while let Some(batch) =
        stop.run_until_cancelled(batches.try_next()).await.ok_or_else(stopped)??
    {
        let (columns, traces) = batch.columns()[..keys.start].split_at(stored.fields().len());
        for trace in traces.iter().flat_map(|it| it.as_primitive::<Int64Type>().values()) {
            origins.push((trace >> 32) as u32, *trace as u32);
        }
        let keys = &batch.columns()[keys.clone()];
        let rows = RecordBatch::try_new(stored.clone(), columns.to_vec())?;
        if keys.is_empty() {
            writer.write(Vec::new(), &rows).await?;
            continue;
        }
        for run in arrow::compute::partition(keys)?.ranges() {
            let partition = keys.iter().map(|key| Value::at(key, run.start)).collect();
            writer.write(partition, &rows.slice(run.start, run.len())).await?;
        }
    }
    Ok(origins.split(writer.finish().await?))
}
