//! The rows that each kind of join makes of its matches.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use arrow::datatypes::SchemaRef;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_plan::joins::utils::ColumnIndex;
use futures::{StreamExt, TryStreamExt, stream};

use super::Spec;
use super::table::{Lookup, Table, Wanted};
use crate::error::Result;
use crate::exec::batch_size::compacted;
use crate::iceberg::read::Batches;

/// Some rows of one side, in the order in which they are wanted.
struct Picked<'a> {
    from: &'a RecordBatch,
    /// `None` if they are all of them, as they stand.
    rows: Option<UInt32Array>,
    count: usize,
}

impl<'a> Picked<'a> {
    fn new(from: &'a RecordBatch, rows: Vec<u32>) -> Self {
        let count = rows.len();
        let is_all = count == from.num_rows() && rows.iter().copied().eq(0..count as u32);
        Self { from, rows: (!is_all).then(|| rows.into()), count }
    }
}

/// A side that is `None` gives nulls.
fn assemble(
    schema: &SchemaRef,
    columns: &[ColumnIndex],
    [build, probe]: [Option<&Picked>; 2],
    marks: Option<BooleanArray>,
) -> Result<RecordBatch> {
    let count = build.or(probe).map_or(0, |side| side.count);
    let arrays = columns.iter().zip(schema.fields()).map(|(column, field)| -> Result<ArrayRef> {
        Ok(match (column.side, build, probe, &marks) {
            (JoinSide::Left, Some(side), ..) | (JoinSide::Right, _, Some(side), _) => {
                let all = side.from.column(column.index);
                side.rows
                    .as_ref()
                    .map_or(Ok(all.clone()), |it| arrow::compute::take(all, it, None))?
            }
            (JoinSide::None, .., Some(marks)) => Arc::new(marks.clone()),
            _ => new_null_array(field.data_type(), count),
        })
    });
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    Ok(RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_>>()?, &options)?)
}

/// The rows at `rows` of one side alone, as far as the kind of join wants them.
fn alone(
    spec: &Spec,
    (from, side): (&RecordBatch, JoinSide),
    rows: std::ops::Range<usize>,
    is_matched: impl Fn(usize) -> bool,
) -> Result<RecordBatch> {
    use JoinType::*;
    let is_mark = matches!(spec.kind, LeftMark | RightMark);
    let is_semi = matches!(spec.kind, LeftSemi | RightSemi);
    let marks = is_mark.then(|| rows.clone().map(&is_matched).collect::<Vec<_>>().into());
    let rows = rows.filter(|row| is_mark || is_matched(*row) == is_semi).map(|row| row as u32);
    let picked = Picked::new(from, rows.collect());
    let sides = if side == JoinSide::Left { [Some(&picked), None] } else { [None, Some(&picked)] };
    compacted(assemble(&spec.schema, &spec.output, sides, marks)?)
}

/// One batch of the probe side, on its way through the table.
struct Probe {
    spec: Arc<Spec>,
    table: Arc<Table>,
    batch: RecordBatch,
    lookup: Lookup,
    /// `None` unless the result depends on it, or once that is given.
    matched: Option<Vec<bool>>,
    batch_rows: usize,
}

impl Probe {
    /// A batch may be empty.
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        use JoinType::*;
        let (spec, table) = (&*self.spec, &*self.table);
        let wanted = match (spec.kind, &spec.filter) {
            (RightSemi | RightAnti | RightMark, None) => Wanted::First,
            (LeftSemi | LeftAnti | LeftMark, None) => Wanted::Unmarked,
            _ => Wanted::All,
        };
        let Some(mut pairs) = table.pairs(&mut self.lookup, wanted, self.batch_rows) else {
            let Some(matched) = self.matched.take() else { return Ok(None) };
            let rows = 0..matched.len();
            return alone(spec, (&self.batch, JoinSide::Right), rows, |row| matched[row]).map(Some);
        };
        let picked = |[own, theirs]: [Vec<u32>; 2]| {
            [Picked::new(&table.rows, own), Picked::new(&self.batch, theirs)]
        };
        if let Some(filter) = spec.filter.as_ref().filter(|_| !pairs[0].is_empty()) {
            let sides = picked(pairs.clone());
            let tested = assemble(
                filter.schema(),
                filter.column_indices(),
                sides.each_ref().map(Some),
                None,
            )?;
            let passes = filter.expression().evaluate(&tested)?.into_array(tested.num_rows())?;
            let passes = as_boolean_array(&passes)?;
            let passes =
                passes.nulls().map_or(passes.values().clone(), |it| passes.values() & it.inner());
            pairs = pairs.map(|rows| passes.set_indices().map(|at| rows[at]).collect());
        }
        table.mark(&pairs[0]);
        if let Some(matched) = &mut self.matched {
            pairs[1].iter().for_each(|row| matched[*row as usize] = true);
        }
        if !matches!(spec.kind, Inner | Left | Right | Full) {
            return Ok(Some(RecordBatch::new_empty(spec.schema.clone())));
        }
        let sides = picked(pairs);
        compacted(assemble(&spec.schema, &spec.output, sides.each_ref().map(Some), None)?).map(Some)
    }
}

/// Yields between steps, so that a join that finds nothing can still be cancelled.
fn steps(next: impl Iterator<Item = Result<RecordBatch>> + Send + 'static) -> Batches {
    let step = async |batch: RecordBatch| {
        tokio::task::consume_budget().await;
        Ok((batch.num_rows() > 0).then_some(batch))
    };
    stream::iter(next).try_filter_map(step).boxed()
}

/// All of the result but what depends on the whole probe side.
pub fn matched(spec: Arc<Spec>, table: Arc<Table>, input: Batches, batch_rows: usize) -> Batches {
    let probe = move |batch: Result<RecordBatch>| {
        let (batch, spec, table) = (batch?, spec.clone(), table.clone());
        let lookup = table.look_up(&spec.keys(&batch, JoinSide::Right)?, batch.num_rows())?;
        let is_noted = spec.kind == JoinType::RightSemi || !spec.drops_unmatched_probes();
        let matched = is_noted.then(|| vec![false; batch.num_rows()]);
        let mut probe = Probe { spec, table, batch, lookup, matched, batch_rows };
        Ok::<_, crate::error::Error>(steps(std::iter::from_fn(move || probe.next().transpose())))
    };
    input.map(probe).try_flatten().boxed()
}

/// The rest of the result, once every partition has probed.
pub fn leftovers(spec: Arc<Spec>, table: Arc<Table>, batch_rows: usize) -> Batches {
    let count = if spec.marks_build_rows() { table.rows.num_rows() } else { 0 };
    steps((0..count).step_by(batch_rows).map(move |start| {
        let rows = start..count.min(start + batch_rows);
        alone(&spec, (&table.rows, JoinSide::Left), rows, |row| table.is_matched(row))
    }))
}
