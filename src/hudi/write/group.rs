//! Changing one file group: by a log if every reader would merge that to the right rows, and
//! otherwise by a new base file.

use std::collections::{HashMap, HashSet};

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::files::{BaseFile, LogFile, Written};
use super::route::{Arrivals, Run};
use super::{Mode, Write};
use crate::error::Result;
use crate::hudi::Slice;
use crate::hudi::schema::{META_COLUMNS, RECORD_KEY};
use crate::hudi::slices::GroupId;
use crate::iceberg::digest::{Digest, digests};
use crate::iceberg::read::Column;
use crate::iceberg::value::Value;
use crate::iceberg::{convert, types};

/// The most rows, by their size in memory, that go in one log block.
const BLOCK_BYTES: usize = 64 << 20;

/// From the `_pos` that is its last column.
fn positions(batch: &RecordBatch) -> impl Iterator<Item = u64> {
    let last = batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>();
    last.values().iter().map(|position| position.cast_unsigned())
}

impl Write {
    /// Takes all the rows that arrive for `group`, which has `slice` unless it is new.
    pub(super) async fn group(
        &self,
        group: &GroupId,
        slice: Option<&Slice>,
        gone: RoaringTreemap,
        arrivals: &mut Arrivals,
    ) -> Result<Vec<Written>> {
        let announce = || self.pending.announce(self.action, Default::default());
        self.announced.get_or_try_init(announce).await?;
        let (limit, mut held) = (self.means.memory.min(BLOCK_BYTES), Vec::new());
        if let Some(slice) = slice.filter(|_| self.mode != Mode::Compact)
            && self.layout.can_log_to(slice).await?
        {
            let mut is_all;
            (held, is_all) = arrivals.some(group, limit).await?;
            let deletes = match self.mode {
                Mode::Blind => Some(Vec::new()),
                _ if is_all => self.deletes_to_log(slice, &gone, &held).await?,
                _ => None,
            };
            if let Some(deletes) = deletes {
                let mut log = LogFile::create(self, slice, &deletes).await?;
                loop {
                    log.write(&self.without_late_nulls(slice, held).await?).await?;
                    if is_all {
                        break;
                    }
                    (held, is_all) = arrivals.some(group, limit).await?;
                }
                return Ok(vec![log.finish(gone.len()).await?]);
            }
        }

        let (mut file, mut files) = (BaseFile::create(self, group, slice)?, Vec::new());
        if let Some(slice) = slice {
            self.copy_survivors(slice, &gone, &mut file).await?;
        }
        let (mut held, mut replaced) = (held.into_iter(), gone.len());
        loop {
            let run = match held.next() {
                None => arrivals.next(group).await?,
                run => run,
            };
            let Some(run) = run else { break };
            if run.is_free() && file.is_full().await? {
                let next = BaseFile::create(self, &(group.0.clone(), String::new()), None)?;
                let full = std::mem::replace(&mut file, next);
                files.push(full.finish(std::mem::take(&mut replaced)).await?);
            }
            file.write(&run).await?;
        }
        files.push(file.finish(replaced).await?);
        Ok(files)
    }

    async fn copy_survivors(
        &self,
        slice: &Slice,
        gone: &RoaringTreemap,
        file: &mut BaseFile<'_>,
    ) -> Result<()> {
        let snapshot = &self.layout.snapshot;
        let mut columns = snapshot.columns(&META_COLUMNS[..META_COLUMNS.len() - 1])?;
        columns.extend(snapshot.own_columns().iter().cloned().map(Column::Field));
        columns.push(Column::Position);
        let mut rows = snapshot.rows(slice, &columns, (self.means.claims)()).await?;
        while let Some(batch) = rows.try_next().await? {
            let stays = Vec::from_iter(positions(&batch).map(|it| !gone.contains(it)));
            let batch = filter_record_batch(&batch, &BooleanArray::from(stays))?;
            file.copy(&batch.columns()[..columns.len() - 1]).await?;
        }
        Ok(())
    }

    /// A null ordering value loses to any other, but some readers let it win from a log. So only
    /// for these rows does a blind upsert look at the stored ones.
    async fn without_late_nulls(&self, slice: &Slice, runs: Vec<Run>) -> Result<Vec<Run>> {
        let snapshot = &self.layout.snapshot;
        let is_weighed = self.mode == Mode::Blind && snapshot.merges_by_event();
        let Some(at) = self.layout.table.ordering_column()?.filter(|_| is_weighed) else {
            return Ok(runs);
        };
        let mut doubtful = HashSet::new();
        for run in runs.iter().filter(|run| run.columns()[at].null_count() > 0) {
            let nulls = (0..run.keys().len()).filter(|row| run.columns()[at].is_null(*row));
            doubtful.extend(nulls.map(|row| run.keys().value(row)));
        }
        if doubtful.is_empty() {
            return Ok(runs);
        }
        let (mut columns, mut late) = (snapshot.columns(&[RECORD_KEY])?, HashSet::new());
        columns.push(Column::Field(snapshot.own_columns()[at].clone()));
        let mut rows = snapshot.rows(slice, &columns, (self.means.claims)()).await?;
        while let Some(batch) = rows.try_next().await? {
            let keys = batch.column(0).as_string_view().iter().enumerate();
            let keys = keys.filter_map(|(row, key)| key.filter(|_| batch.column(1).is_valid(row)));
            late.extend(keys.filter_map(|key| doubtful.take(key)));
        }
        runs.iter().map(|run| run.without(&late)).collect()
    }

    /// The keys that a log must delete beside `runs`. `None` if no log can say the change: a log
    /// knows a row only by its key, and can't lower its ordering value.
    async fn deletes_to_log(
        &self,
        slice: &Slice,
        gone: &RoaringTreemap,
        runs: &[Run],
    ) -> Result<Option<Vec<String>>> {
        let (layout, reserve) = (&self.layout, (self.means.claims)());
        let (snapshot, ordering) = (&layout.snapshot, layout.table.ordering_column()?);
        let field = ordering.map(|at| snapshot.own_columns()[at].clone());
        let mut arriving = HashMap::new();
        for run in runs {
            let orders = ordering.zip(field.as_ref()).map(|(at, field)| {
                convert::convert(
                    &run.columns()[at],
                    types::query_field(field)?.data_type(),
                    &field.name,
                )
            });
            let orders = orders.transpose()?;
            for (row, key) in run.keys().iter().flatten().enumerate() {
                let order = orders.as_ref().and_then(|it| Value::at(it, row));
                if run.is_free() || arriving.insert(key, order).is_some() {
                    return Ok(None);
                }
            }
        }
        if !arriving.is_empty() {
            let deleted = snapshot.deleted_keys(slice, &*reserve).await?;
            if deleted.iter().any(|key| arriving.contains_key(key.as_str())) {
                return Ok(None);
            }
        }

        let mut columns = snapshot.columns(&[RECORD_KEY])?;
        columns.extend(field.map(Column::Field).into_iter().chain([Column::Position]));
        let mut rows = snapshot.rows(slice, &columns, reserve.clone()).await?;
        let (mut seen, mut deletes) =
            (HashSet::<_, foldhash::fast::RandomState>::default(), Vec::new());
        while let Some(batch) = rows.try_next().await? {
            self.require_wanted()?;
            reserve(batch.num_rows() * 2 * size_of::<Digest>())?;
            if !digests([batch.column(0)])?.into_iter().all(|key| seen.insert(key)) {
                return Ok(None);
            }
            let keys = batch.column(0).as_string_view().iter().map(Option::unwrap_or_default);
            for (row, (key, position)) in keys.zip(positions(&batch)).enumerate() {
                let old = || ordering.and_then(|_| Value::at(batch.column(1), row));
                match (gone.contains(position), arriving.remove(key)) {
                    (false, None) => {}
                    (true, None) => deletes.push(key.to_owned()),
                    (true, Some(new)) if new >= old() => {}
                    _ => return Ok(None),
                }
            }
        }
        // A simple index looks for keys only in base files.
        let takes_new_keys = layout.key.is_empty() || layout.settings.buckets.is_some();
        Ok((arriving.is_empty() || takes_new_keys).then_some(deletes))
    }
}
