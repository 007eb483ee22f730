//! Decoding the values of a Bind message, in text or in binary, each to an array of one row.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, TimeUnit};
use bytes::Buf;
use chrono::DateTime;
use pgwire::api::Type;

use super::binary::{EPOCH_DAYS, EPOCH_MICROS, numeric_text};
use super::types;
use crate::error::Result;
use crate::iceberg::value::MICROS_PER_DAY;
use crate::iceberg::zone::Zone;
use crate::iceberg::{convert, literals, variant};
use crate::sql::files::from_json;
use crate::sql::kinds;

pub struct Parameter {
    pub pg_type: Type,
    pub data_type: DataType,
}

impl Parameter {
    /// From the type that the client stated, if any, and the one that the statement settled on.
    pub fn new(stated: Option<Type>, inferred: DataType) -> Self {
        let own = types::parameter_type(&inferred);
        let is_finer = matches!(inferred, DataType::Timestamp(TimeUnit::Nanosecond, _));
        let data_type = types::arrow_type(&own).filter(|_| !is_finer).unwrap_or(inferred);
        Self { pg_type: stated.filter(|kind| *kind != Type::UNKNOWN).unwrap_or(own), data_type }
    }

    /// A time without an offset is one in `zone`.
    pub fn decode_in(&self, zone: Zone, value: Option<&[u8]>, binary: bool) -> Result<ArrayRef> {
        let local = Self { pg_type: self.pg_type.clone(), data_type: zone.marked(&self.data_type) };
        Zone::UTC.mark(&local.decode(value, binary)?)
    }

    pub fn decode(&self, value: Option<&[u8]>, binary: bool) -> Result<ArrayRef> {
        let Some(bytes) = value else { return Ok(new_null_array(&self.data_type, 1)) };
        let malformed = || err!(InvalidValue, "the value is not a valid {}", self.pg_type);
        if let (Some(pg_type), DataType::List(item)) =
            (kinds::element(&self.pg_type).cloned(), &self.data_type)
        {
            let element = Self { pg_type, data_type: item.data_type().clone() };
            let items = if binary {
                binary_items(bytes, &element.pg_type)
            } else {
                literals::array_items(utf8(bytes)?)
                    .map(|items| items.into_iter().map(|item| item.map(Vec::from)).collect())
            };
            return element.list(&items.ok_or_else(malformed)?, binary);
        }
        match (&self.pg_type, binary) {
            (_, false)
            | (
                &Type::TEXT
                | &Type::VARCHAR
                | &Type::BPCHAR
                | &Type::NAME
                | &Type::CHAR
                | &Type::JSON,
                true,
            ) => self.parse(utf8(bytes)?),
            (&Type::JSONB, true) => self.parse(utf8(bytes.get(1..).ok_or_else(malformed)?)?),
            (&Type::NUMERIC, true) => self.parse(&numeric_text(bytes).ok_or_else(malformed)?),
            (kind, true) => convert::primitive(
                &from_binary(kind, bytes).ok_or_else(malformed)?,
                &self.data_type,
            ),
        }
    }

    fn parse(&self, text: &str) -> Result<ArrayRef> {
        match &self.data_type {
            DataType::Decimal128(..) => literals::decimal(text),
            own if variant::is(own) => {
                variant::from_values(&(Arc::new(StringArray::from(vec![text])) as _))
            }
            nested if nested.is_nested() => from_json(text, nested),
            other => {
                convert::primitive(&(Arc::new(StringArray::from(vec![text])) as ArrayRef), other)
            }
        }
    }

    fn list(&self, items: &[Option<Vec<u8>>], binary: bool) -> Result<ArrayRef> {
        let items = items
            .iter()
            .map(|item| self.decode(item.as_deref(), binary))
            .collect::<Result<Vec<_>>>()?;
        let scale = |item: &ArrayRef| {
            if let DataType::Decimal128(_, scale) = item.data_type() { Some(*scale) } else { None }
        };
        let kind = items
            .iter()
            .filter_map(scale)
            .max()
            .map_or(self.data_type.clone(), |scale| DataType::Decimal128(38, scale));
        let items = items
            .iter()
            .map(|item| convert::primitive(item, &kind))
            .chain([Ok(new_empty_array(&kind))]);
        let items = items.collect::<Result<Vec<_>>>()?;
        let values = arrow::compute::concat(&items.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let offsets = OffsetBuffer::from_lengths([values.len()]);
        Ok(Arc::new(ListArray::try_new(
            Field::new_list_field(kind, true).into(),
            offsets,
            values,
            None,
        )?))
    }
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes)
        .map_err(|error| err!(InvalidValue, "the value is not UTF-8: {error}"))
}

/// A date or a time that can't be printed, as Postgres's `-infinity` can't, would fail each query of
/// the table that took it.
fn from_binary(kind: &Type, mut bytes: &[u8]) -> Option<ArrayRef> {
    let input = &mut bytes;
    let timestamp = |input: &mut &[u8]| {
        let micros = input.try_get_i64().ok()?.checked_add(EPOCH_MICROS)?;
        DateTime::from_timestamp_micros(micros)
            .map(|_| TimestampMicrosecondArray::from(vec![micros]))
    };
    let array: ArrayRef = match *kind {
        Type::BOOL => Arc::new(BooleanArray::from(vec![input.try_get_u8().ok()? != 0])),
        Type::INT2 => Arc::new(Int16Array::from(vec![input.try_get_i16().ok()?])),
        Type::INT4 => Arc::new(Int32Array::from(vec![input.try_get_i32().ok()?])),
        Type::INT8 => Arc::new(Int64Array::from(vec![input.try_get_i64().ok()?])),
        Type::OID => Arc::new(UInt32Array::from(vec![input.try_get_u32().ok()?])),
        Type::FLOAT4 => Arc::new(Float32Array::from(vec![input.try_get_f32().ok()?])),
        Type::FLOAT8 => Arc::new(Float64Array::from(vec![input.try_get_f64().ok()?])),
        Type::BYTEA | Type::UUID => Arc::new(BinaryArray::from(vec![std::mem::take(input)])),
        Type::DATE => {
            let days = input.try_get_i32().ok()?.checked_add(EPOCH_DAYS)?;
            DateTime::from_timestamp(i64::from(days) * 86_400, 0)?;
            Arc::new(Date32Array::from(vec![days]))
        }
        Type::TIME => {
            let micros = input.try_get_i64().ok().filter(|it| (0..MICROS_PER_DAY).contains(it))?;
            Arc::new(Time64MicrosecondArray::from(vec![micros]))
        }
        Type::TIMESTAMP => Arc::new(timestamp(input)?),
        Type::TIMESTAMPTZ => Arc::new(timestamp(input)?.with_timezone_utc()),
        Type::INTERVAL => {
            let (nanoseconds, days) =
                (input.try_get_i64().ok()?.checked_mul(1000)?, input.try_get_i32().ok()?);
            Arc::new(IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(
                input.try_get_i32().ok()?,
                days,
                nanoseconds,
            )]))
        }
        _ => return None,
    };
    bytes.is_empty().then_some(array)
}

/// The elements of an array of at most one dimension.
fn binary_items(mut bytes: &[u8], element: &Type) -> Option<Vec<Option<Vec<u8>>>> {
    let (dimensions, _has_nulls) = (bytes.try_get_i32().ok()?, bytes.try_get_i32().ok()?);
    let sent = Type::from_oid(bytes.try_get_u32().ok()?).and_then(|it| kinds::to_arrow(&it));
    let count = match dimensions {
        0 => 0,
        1 => (bytes.try_get_u32().ok()?, bytes.try_get_i32().ok()?).0,
        _ => return None,
    };
    let item = |_| match bytes.try_get_i32().ok()? {
        -1 => Some(None),
        length => Some(Some(bytes.split_off(..usize::try_from(length).ok()?)?.to_vec())),
    };
    let items: Vec<Option<Vec<u8>>> = (0..count).map(item).collect::<Option<_>>()?;
    // A float's bytes would pass for an integer's. Drivers guess the type of an array with no values.
    let fits =
        sent.is_none() || sent == kinds::to_arrow(element) || items.iter().all(Option::is_none);
    (fits && bytes.is_empty()).then_some(items)
}
