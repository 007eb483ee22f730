//! Merging a slice's logs with its base file, by record key.
//!
//! The logs are held in memory, in the columns that the query reads. Of the base file only the keys
//! are read here, to find the positions that the logs replace; the scan then reads it as it does a
//! data file with deletes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, TimeUnit};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::log::{self, Block, Key, Kind};
use super::options::KEY_FIELDS;
use super::records::{self, Ordering};
use super::schema::{OPERATION, RECORD_KEY};
use super::{Slice, Snapshot};
use crate::error::Result;
use crate::iceberg::cells::Cell;
use crate::iceberg::deletes::Deletes;
use crate::iceberg::plan::FileTask;
use crate::iceberg::read::{Column, FileReader, by_name};
use crate::iceberg::value::Value;
use crate::iceberg::{convert, types};

const IS_DELETED: &str = "_hoodie_is_deleted";
/// The places of a decimal in a delete block.
const DELETE_SCALE: u32 = 15;

/// The `_pos` of a slice's first logged row, past any of its base file.
const FIRST_LOGGED: i64 = 1 << 40;

type Reserve<'a> = &'a (dyn Fn(usize) -> Result<()> + Send + Sync);

pub struct Merged {
    /// With the positions that the logs replace or delete.
    pub base: Option<Arc<FileTask>>,
    /// What is live in the logs.
    pub rows: Vec<RecordBatch>,
}

/// The version of a row that wins among those in the logs.
struct Latest {
    order: Cell,
    /// Its batch and its place in that; `None` for a delete.
    row: Option<(usize, usize)>,
    /// A delete with no ordering value came before, so the base file's row is gone in any case.
    is_cleared: bool,
    /// Whether it beat a row of the base file, once it has met one.
    has_won: Option<bool>,
}

#[derive(Default)]
struct Changes {
    latest: HashMap<Box<str>, Latest, foldhash::fast::RandomState>,
    batches: Vec<RecordBatch>,
    row_count: i64,
}

impl Changes {
    /// With no `order` it is a delete that always wins. Otherwise ties go to the later.
    fn apply(&mut self, key: &str, order: Option<Cell>, row: Option<(usize, usize)>) {
        let (is_cleared, order) = (order.is_none(), order.unwrap_or(Cell::Null));
        match self.latest.get_mut(key) {
            None => {
                _ = self.latest.insert(key.into(), Latest { order, row, is_cleared, has_won: None })
            }
            Some(latest) if is_cleared || order >= latest.order => {
                (latest.order, latest.row) = (order, row);
                latest.is_cleared |= is_cleared;
            }
            Some(_) => {}
        }
    }

    fn live_rows(self) -> Result<Vec<RecordBatch>> {
        let mut masks = Vec::from_iter(self.batches.iter().map(|it| vec![false; it.num_rows()]));
        let winners = self.latest.values().filter(|latest| latest.has_won != Some(false));
        winners.filter_map(|latest| latest.row).for_each(|(batch, row)| masks[batch][row] = true);
        let filter = |(batch, mask): (RecordBatch, Vec<bool>)| {
            Ok(arrow::compute::filter_record_batch(&batch, &BooleanArray::from(mask))?)
        };
        self.batches.into_iter().zip(masks).map(filter).collect()
    }
}

/// The ordering value of a row, from the columns that follow its key.
fn order_at(columns: &[ArrayRef], row: usize) -> Cell {
    let cell = |column: &ArrayRef| Cell::from(Value::at(column, row));
    match columns {
        [] => Cell::Null,
        [only] => cell(only),
        several => Cell::list(several.iter().map(cell)),
    }
}

/// Whether a row of a data block stands for a delete, by Spark's flag or by Flink's operation.
fn delete_marks(stored: &RecordBatch) -> impl Fn(usize) -> bool {
    let flags = stored.column_by_name(IS_DELETED).and_then(|it| it.as_boolean_opt());
    let operations = stored.column_by_name(OPERATION).and_then(|it| it.as_string_opt::<i32>());
    move |row| {
        flags.is_some_and(|it| it.is_valid(row) && it.value(row))
            || operations.is_some_and(|it| it.is_valid(row) && matches!(it.value(row), "D" | "-U"))
    }
}

impl Snapshot {
    /// `reserve` is told of the memory that it takes.
    pub async fn merge(
        &self,
        slice: &Slice,
        columns: &[Column],
        reserve: Reserve<'_>,
    ) -> Result<Merged> {
        let (keys, mut changes) = (self.key_columns()?, Changes::default());
        for (path, block) in self.live_blocks(slice, reserve).await? {
            let before = (changes.latest.len(), changes.batches.len());
            self.apply(&mut changes, slice, &block, &keys, columns).map_err(|e| e.context(path))?;
            let rows = changes.batches[before.1..].iter().map(RecordBatch::get_array_memory_size);
            reserve(
                rows.sum::<usize>() + (changes.latest.len() - before.0) * 2 * size_of::<Latest>(),
            )?;
            tokio::task::yield_now().await;
        }
        let Some(base) = &slice.base else {
            return Ok(Merged { base: None, rows: changes.live_rows()? });
        };
        let (file, mut gone) = (self.base_file(slice, base).await?, RoaringTreemap::new());
        let reader = FileReader::open(self.stand_in(), &file, 0).await?;
        let (mut batches, mut first) = (reader.read_all(&keys)?, 0);
        while let Some(batch) = batches.try_next().await? {
            let keys = convert::primitive(batch.column(0), &DataType::Utf8View)?;
            for (row, key) in keys.as_string_view().iter().enumerate() {
                let key =
                    key.ok_or_else(|| err!(Corrupt, "{} has a row with no key", file.path))?;
                let Some(latest) = changes.latest.get_mut(key) else { continue };
                let wins =
                    latest.is_cleared || latest.order >= order_at(&batch.columns()[1..], row);
                latest.has_won = latest.has_won.max(Some(wins));
                gone.extend(wins.then_some(first + row as u64));
            }
            first += batch.num_rows() as u64;
        }
        let deletes = Deletes { pending: Some(gone.into()), ..Deletes::default() };
        let base = Some(Arc::new(FileTask { file, sequence: 0, deletes }));
        Ok(Merged { base, rows: changes.live_rows()? })
    }

    /// The keys that the slice's delete blocks name.
    pub(super) async fn deleted_keys(
        &self,
        slice: &Slice,
        reserve: Reserve<'_>,
    ) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        if slice.may_have_deletes() {
            for (_, block) in self.live_blocks(slice, reserve).await? {
                if block.kind == Kind::Deletes {
                    keys.extend(records::deletes(&block)?.into_iter().map(|delete| delete.0));
                }
            }
        }
        Ok(keys)
    }

    /// The record key, and then the ordering fields.
    pub(super) fn key_columns(&self) -> Result<Vec<Column>> {
        let config = &self.table.config;
        let key = match config.list(KEY_FIELDS)[..] {
            _ if config.has_meta_fields() => self.schema.column(RECORD_KEY),
            [only] => self.schema.column(only),
            _ => None,
        };
        let Some(key) = key else {
            bail!(
                Unsupported,
                "hoodie.populate.meta.fields is false, and its key is not one column"
            );
        };
        let mut columns = vec![key];
        for name in config.ordering_fields()? {
            match self.schema.column(name) {
                Some(Column::Field(field)) if field.field_type.is_primitive() => {
                    columns.push(Column::Field(field))
                }
                // Flink records its default, `ts`, even if there is no such column.
                None if !name.contains('.') => {}
                _ => bail!(Unsupported, "its ordering field, {name}, is not a plain column"),
            }
        }
        Ok(columns)
    }

    /// The blocks that count, in order, each with its file's path.
    async fn live_blocks<'a>(
        &self,
        slice: &'a Slice,
        reserve: Reserve<'_>,
    ) -> Result<Vec<(&'a str, Block)>> {
        let (table, mut live) = (&self.table, Vec::<(&str, Block)>::new());
        let is_visible =
            |time: &str| time <= self.until.as_str() && table.timeline.is_committed(time);
        for file in &slice.logs {
            reserve(file.size as usize)?;
            let bytes = table.io.storage().object(&file.path)?.read().await?;
            let blocks = log::blocks(bytes).map_err(|error| error.context(&file.path))?;
            let has = |time: &str| blocks.iter().any(|block| block.get(Key::Instant) == Some(time));
            if let Some(time) = file.writers.iter().find(|time| is_visible(time) && !has(time)) {
                bail!(Corrupt, "{} has lost the block that commit {time} wrote", file.path);
            }
            for block in blocks {
                match block.kind {
                    Kind::Rollback => {
                        live.retain(|it| it.1.get(Key::Instant) != block.get(Key::TargetInstant))
                    }
                    // A log compaction repeats blocks that are still there.
                    _ if block.get(Key::CompactedInstants).is_some() => {}
                    _ if block.get(Key::Instant).is_some_and(is_visible) => {
                        live.push((&file.path, block))
                    }
                    _ => {}
                }
            }
        }
        Ok(live)
    }

    fn apply(
        &self,
        changes: &mut Changes,
        slice: &Slice,
        block: &Block,
        keys: &[Column],
        columns: &[Column],
    ) -> Result<()> {
        let names = keys.iter().chain(columns).map(Column::name).chain([IS_DELETED, OPERATION]);
        let batches = match block.kind {
            _ if block.get(Key::IsPartial) == Some("true") => {
                bail!(Unsupported, "Tarn can't merge partial updates; compact the table first")
            }
            Kind::Avro => records::avro_batches(block, &Vec::from_iter(names))?,
            Kind::Parquet => {
                records::parquet_batches(block.content.clone(), &Vec::from_iter(names))?
            }
            Kind::Deletes => {
                for (key, ordering) in records::deletes(block)? {
                    changes.apply(&key, self.delete_order(ordering, &keys[1..]), None);
                }
                return Ok(());
            }
            Kind::Rollback | Kind::ChangeData => return Ok(()),
            Kind::Unknown(kind) => {
                bail!(Unsupported, "Tarn can't read a log block of type {kind}, such as HFile")
            }
        };
        let schema = Column::schema(columns, self.stand_in())?;
        for stored in batches {
            let (keys, is_deleted) =
                (self.project(slice, &stored, keys, 0)?, delete_marks(&stored));
            let (texts, at) =
                (convert::primitive(&keys[0], &DataType::Utf8View)?, changes.batches.len());
            for (row, key) in texts.as_string_view().iter().enumerate() {
                let key = key.ok_or_else(|| err!(Corrupt, "a log block has a row with no key"))?;
                changes.apply(
                    key,
                    Some(order_at(&keys[1..], row)),
                    (!is_deleted(row)).then_some((at, row)),
                );
            }
            let options = RecordBatchOptions::new().with_row_count(Some(stored.num_rows()));
            let columns =
                self.project(slice, &stored, columns, FIRST_LOGGED + changes.row_count)?;
            changes.row_count += stored.num_rows() as i64;
            changes.batches.push(RecordBatch::try_new_with_options(
                schema.clone(),
                columns,
                &options,
            )?);
        }
        Ok(())
    }

    /// A block's rows in the table's types. As in a base file, the partition gives its columns.
    fn project(
        &self,
        slice: &Slice,
        stored: &RecordBatch,
        columns: &[Column],
        position: i64,
    ) -> Result<Vec<ArrayRef>> {
        let partition =
            self.stand_in().default_partitioning()?.columns.iter().zip(&slice.partition);
        let array = |column: &Column| {
            let (field, count) = match (column, stored.num_rows()) {
                (Column::Field(field), count) => (field, count),
                (Column::Position, count) => {
                    let positions = Int64Array::from_iter_values(position..position + count as i64);
                    return Ok(Arc::new(positions) as ArrayRef);
                }
                (Column::File, count) => {
                    let path = StringViewArray::from_iter_values([slice.path()]);
                    return Ok(arrow::compute::take(
                        &path,
                        &UInt32Array::from_value(0, count),
                        None,
                    )?);
                }
                _ => bail!(Internal, "a Hudi table has no column {}", column.name()),
            };
            match partition.clone().find(|(column, _)| column.field.source_id == field.id) {
                Some((_, value)) => {
                    let values = std::iter::repeat_n(value.as_ref(), count);
                    Value::array(values, types::query_field(field)?.data_type())
                }
                None => by_name(self.stand_in(), stored, field),
            }
        };
        columns.iter().map(array).collect()
    }

    /// As [`order_at`] would give it. As in Hudi, a value of another type than its column's is none.
    fn delete_order(&self, ordering: Ordering, columns: &[Column]) -> Option<Cell> {
        use DataType as D;
        let column = match (columns, ordering) {
            ([], _) | (_, Ordering::Always) => return None,
            ([_, _, ..], Ordering::Several(members)) if members.len() == columns.len() => {
                let members = members.into_iter().zip(columns.chunks(1));
                let members = members.map(|(member, column)| self.delete_order(member, column));
                return Some(Cell::list(members));
            }
            ([column], ordering) => (self.schema.avro.find(column.name())?.1.data_type(), ordering),
            _ => return None,
        };
        Some(match column {
            (D::Timestamp(TimeUnit::Millisecond, _), Ordering::Long(ms)) => {
                ms.checked_mul(1000)?.into()
            }
            (kind, Ordering::Long(value)) if kind.is_integer() || kind.is_temporal() => {
                value.into()
            }
            (D::Decimal128(_, scale), Ordering::Value(Cell::Value(Value::Decimal(value)))) => {
                let (scale, ten) = (u32::from(scale.unsigned_abs()), |power| 10i128.pow(power));
                let value = value / ten(DELETE_SCALE.saturating_sub(scale));
                Value::Decimal(value.checked_mul(ten(scale.saturating_sub(DELETE_SCALE)))?).into()
            }
            (kind, Ordering::Value(Cell::Value(value))) => {
                let fits = match &value {
                    Value::Bool(_) => *kind == D::Boolean,
                    Value::Int(_) => kind.is_integer() || kind.is_temporal(),
                    Value::Float(_) => kind.is_floating(),
                    Value::Bytes(_) => matches!(kind, D::Utf8 | D::Binary),
                    Value::Decimal(_) => false,
                };
                fits.then_some(value)?.into()
            }
            _ => return None,
        })
    }
}
