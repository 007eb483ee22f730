//! Collecting a join's build side: in memory or, past its share of the limit, in buckets on disk.
//!
//! A spilled join puts its probe side in the same buckets, and joins them pair by pair. A bucket
//! that is still too large is split again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::JoinSide;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::metrics::Count;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::spill::Buckets;
use super::table::{self, Table};
use super::{Spec, probe};
use crate::error::Result;
use crate::exec::batch_size::{compacted, held_bytes, joined};
use crate::exec::memory::limit_of;
use crate::exec::scan::keys::KeyFilter;
use crate::iceberg::read::Batches;

/// How often rows are split. What is too large after that has too many rows with one key.
const MAX_DEPTH: u64 = 4;

#[derive(Clone)]
pub struct Run {
    pub spec: Arc<Spec>,
    pub context: Arc<TaskContext>,
    pub spilled_rows: Count,
}

pub struct Built {
    run: Run,
    place: Place,
    /// The partitions that have yet to finish probing.
    probing: AtomicUsize,
    depth: u64,
}

enum Place {
    Memory(Arc<Table>),
    /// The build side's, and the probe side's.
    Disk(Box<[Mutex<Buckets>; 2]>),
}

impl Built {
    pub fn collect(
        run: Run,
        mut input: Batches,
        partitions: usize,
        depth: u64,
    ) -> BoxFuture<'static, Result<Arc<Self>>> {
        let collect = async move {
            let pool = run.context.memory_pool();
            let limit = limit_of(pool);
            let memory = MemoryConsumer::new("a join").register(pool);
            let (mut batches, mut rows) = (Vec::new(), 0);
            let slots = if depth == 0 { &run.spec.slots[..] } else { &[] };
            slots.iter().for_each(|(_, slot)| *slot.lock() = None);
            while let Some(batch) = input.try_next().await? {
                let batch = compacted(batch)?;
                let bytes = held_bytes(&batch)? + batch.num_rows() * table::BYTES_PER_ROW;
                let (own, granted) = (memory.size() + bytes, memory.try_grow(bytes));
                rows += batch.num_rows();
                batches.push(batch);
                // What comes after the join needs memory too.
                let is_tight =
                    granted.is_err() || own > limit / 3 || pool.reserved() > limit / 3 * 2;
                if depth < MAX_DEPTH && (is_tight && own > limit / 32 || rows > table::MAX_ROWS) {
                    let sides = [JoinSide::Left, JoinSide::Right];
                    let mut buckets = sides.map(|side| Buckets::new(run.clone(), side, depth));
                    batches.into_iter().try_for_each(|batch| buckets[0].write(&batch))?;
                    drop(memory);
                    while let Some(batch) = input.try_next().await? {
                        buckets[0].write(&batch)?;
                    }
                    let place = Place::Disk(buckets.map(Mutex::new).into());
                    return Ok(Arc::new(Self { run, place, probing: partitions.into(), depth }));
                }
                granted?;
            }
            let rows = concatenated(&run.spec, batches, rows)?;
            let keys = run.spec.keys(&rows, JoinSide::Left)?;
            for (at, slot) in slots {
                let filter = KeyFilter::new(&keys[*at])?;
                *slot.lock() = memory.try_grow(filter.memory_size()).ok().map(|()| filter.into());
            }
            let place = Place::Memory(Table::new(&run.spec, rows, keys, memory)?.into());
            Ok(Arc::new(Self { run, place, probing: partitions.into(), depth }))
        };
        collect.boxed()
    }

    /// One partition's share of the result. `open` starts its share of the probe side.
    pub fn join(self: Arc<Self>, open: impl FnOnce() -> Result<Batches>) -> Result<Batches> {
        let (spec, batch_rows) =
            (self.run.spec.clone(), self.run.context.session_config().batch_size());
        let probed = match &self.place {
            Place::Memory(table) if table.rows.num_rows() == 0 && spec.drops_unmatched_probes() => {
                return Ok(stream::empty().boxed());
            }
            Place::Memory(table) => probe::matched(spec, table.clone(), open()?, batch_rows),
            Place::Disk(_) => {
                let built = self.clone();
                let write = move |batch: RecordBatch| {
                    let Place::Disk(buckets) = &built.place else { return Ok(None) };
                    buckets[1].lock().write(&batch).map(|()| None)
                };
                open()?.try_filter_map(move |batch| std::future::ready(write(batch))).boxed()
            }
        };
        // A probe that failed has marked too few rows, and must not count as finished.
        let steps =
            stream::try_unfold((probed, Some(self)), |(mut batches, mut built)| async move {
                loop {
                    match (batches.try_next().await?, built.take()) {
                        (Some(batch), built) => return Ok(Some((batch, (batches, built)))),
                        (None, Some(built)) => batches = built.finish()?,
                        (None, None) => return Ok(None),
                    }
                }
            });
        Ok(steps.boxed())
    }

    fn finish(&self) -> Result<Batches> {
        if self.probing.fetch_sub(1, Ordering::AcqRel) > 1 {
            return Ok(stream::empty().boxed());
        }
        let (run, depth) = (self.run.clone(), self.depth);
        Ok(match &self.place {
            Place::Memory(table) => {
                probe::leftovers(run.spec, table.clone(), run.context.session_config().batch_size())
            }
            Place::Disk(buckets) => {
                let pairs = buckets[0].lock().read()?.into_iter().zip(buckets[1].lock().read()?);
                let join = move |(build, probe)| {
                    Self::collect(run.clone(), build, 1, depth + 1)
                        .and_then(async |built| built.join(|| Ok(probe)))
                        .try_flatten_stream()
                };
                stream::iter(pairs).flat_map(join).boxed()
            }
        })
    }
}

/// One column at a time, so that the rows are never held twice over.
fn concatenated(spec: &Spec, batches: Vec<RecordBatch>, rows: usize) -> Result<RecordBatch> {
    let schema = spec.build_schema.clone();
    if batches.is_empty() {
        return Ok(RecordBatch::new_empty(schema));
    }
    let mut parts: Vec<_> = batches.into_iter().map(|it| it.into_parts().1.into_iter()).collect();
    let columns = schema
        .fields()
        .iter()
        .map(|_| joined(parts.iter_mut().filter_map(Iterator::next).collect()));
    let columns = columns.collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}
