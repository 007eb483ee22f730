//! The contents of log blocks: rows in Avro or Parquet, and the keys that are deleted.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::kryo;
use super::log::{Block, Key, take_sized};
use crate::error::{Error, Result, contain};
use crate::iceberg::avro::Input;
use crate::iceberg::cells::{self, Cell};
use crate::iceberg::read::BATCH_ROWS;
use crate::iceberg::read::avro::shape::{self, Shape};

/// The versions of a delete block since Hudi 0.11 and since 0.14.
const KRYO_DELETES: i32 = 2;
const AVRO_DELETES: i32 = 3;

fn malformed() -> Error {
    err!(Corrupt, "a log block has malformed records")
}

/// Those of `columns` that the file has.
pub fn parquet_batches(file: Bytes, columns: &[&str]) -> Result<Vec<RecordBatch>> {
    contain("Parquet", || {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)?;
        let roots = columns.iter().filter_map(|name| builder.schema().index_of(name).ok());
        let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
        let batches = builder.with_projection(mask).with_batch_size(BATCH_ROWS).build()?;
        Ok(batches.collect::<Result<_, _>>()?)
    })
}

/// Those of `columns` that the block has.
pub fn avro_batches(block: &Block, columns: &[&str]) -> Result<Vec<RecordBatch>> {
    let schema = block.get(Key::Schema).and_then(|json| serde_json::from_str(json).ok());
    let (shapes, fields) = shape::of_rows(&schema.ok_or_else(malformed)?)?;
    let is_wanted = Vec::from_iter(fields.iter().map(|it| columns.contains(&it.name().as_str())));
    let wanted: Fields =
        fields.iter().zip(&is_wanted).filter(|it| *it.1).map(|it| it.0.clone()).collect();
    let (schema, mut content) = (Arc::new(Schema::new(wanted)), block.content.clone());
    let (Ok(_version), Ok(count)) = (content.try_get_i32(), content.try_get_u32()) else {
        return Err(malformed());
    };
    let mut row = || {
        let bytes = take_sized(&mut content)?;
        let (mut input, mut row) = (Input(&bytes), Vec::with_capacity(schema.fields().len()));
        for (shape, is_wanted) in shapes.iter().zip(&is_wanted) {
            match is_wanted {
                true => row.push(shape.read(&mut input)?),
                false => shape.skip(&mut input)?,
            }
        }
        input.0.is_empty().then_some(row)
    };
    let batch = |start: usize| {
        let rows: Option<Vec<_>> =
            (start..(count as usize).min(start + BATCH_ROWS)).map(|_| row()).collect();
        cells::batch(&schema, &rows.ok_or_else(malformed)?)
    };
    let batches = (0..count as usize).step_by(BATCH_ROWS).map(batch).collect::<Result<_>>()?;
    if content.is_empty() { Ok(batches) } else { Err(malformed()) }
}

/// What a delete says of its place among the versions of its row.
#[derive(Debug)]
pub enum Ordering {
    /// It removes whatever came before it.
    Always,
    /// A plain long, in the units that Avro has for the column.
    Long(i64),
    /// A decimal has 15 places.
    Value(Cell),
    Several(Vec<Ordering>),
}

/// The union has one record for each type, which wraps the value.
fn ordering(input: &mut Input<'_>, is_member: bool) -> Option<Ordering> {
    let shape = match input.long()? {
        0 => return Some(Ordering::Always),
        1 => Shape::Boolean,
        2 => match input.long()? {
            0 if !is_member => return Some(Ordering::Always),
            value => return Some(Ordering::Value(value.into())),
        },
        3 => return input.long().map(Ordering::Long),
        4 => Shape::Float,
        5 => Shape::Double,
        6 | 7 => Shape::Bytes(None),
        9 => Shape::Decimal(None),
        8 | 10 | 11 => Shape::Long,
        12 if is_member => Shape::Long,
        12 if input.long()? == 0 => return Some(Ordering::Always),
        12 => {
            let mut members = Vec::new();
            input.each(|input| ordering(input, true).map(|member| members.push(member)))?;
            return Some(Ordering::Several(members));
        }
        _ => return None,
    };
    shape.read(input).map(Ordering::Value)
}

/// The record keys of a delete block.
pub fn deletes(block: &Block) -> Result<Vec<(String, Ordering)>> {
    let mut content = block.content.clone();
    let version = content.try_get_i32().map_err(|_| malformed())?;
    let bytes = take_sized(&mut content).ok_or_else(malformed)?;
    let refusal = |what: &str| {
        err!(Unsupported, "Tarn can't read a delete block {what}; compact the table first")
    };
    match version {
        AVRO_DELETES => {}
        KRYO_DELETES => {
            let odd =
                || refusal("in Kryo's encoding whose ordering values aren't numbers or strings");
            return kryo::deletes(&bytes).ok_or_else(odd);
        }
        _ => return Err(refusal(&format!("of version {version}"))),
    }
    let (mut input, mut deletes) = (Input(&bytes), Vec::new());
    let text = Shape::Union(vec![Shape::Null, Shape::Text]);
    let read = input.each(|input| {
        let (key, _partition) = (text.read(input)?, text.skip(input)?);
        deletes.push((key.text()?.to_owned(), ordering(input, false)?));
        Some(())
    });
    read.filter(|()| input.0.is_empty()).map(|()| deletes).ok_or_else(malformed)
}
