//! Values in Postgres's binary format.

use std::cell::RefCell;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::*;
use bytes::{Buf, BufMut, BytesMut};
use pgwire::api::Type;

use crate::error::Result;
use crate::iceberg::convert;
use crate::iceberg::value::MICROS_PER_DAY;
use crate::sql::{kinds, text};

/// Postgres counts from 2000-01-01.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;
const NUMERIC_NEGATIVE: u16 = 0x4000;
/// On either side of the point, as for a column in Postgres. Eight bytes can claim 200,000.
const MAX_NUMERIC_DIGITS: i32 = 1000;

/// Appends the value in one row of an array. It must not be null.
pub type Encoder<'a> = Box<dyn Fn(usize, &mut BytesMut) -> Result<()> + 'a>;

/// Puts the length of what `write` appends in front of it.
pub fn with_length(
    out: &mut BytesMut,
    write: impl FnOnce(&mut BytesMut) -> Result<()>,
) -> Result<()> {
    let start = out.len();
    out.put_i32(0);
    write(out)?;
    let length = i32::try_from(out.len() - start - 4)
        .map_err(|_| err!(TooComplex, "a value is larger than 2 GiB"))?;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

pub fn text_encoder<'a>(array: &'a ArrayRef, kind: &Type) -> Result<Encoder<'a>> {
    match kinds::is_vector(kind) {
        true => from_text(array, |text, out| out.put_slice(kinds::vector_text(text).as_bytes())),
        false => from_text(array, |text, out| out.put_slice(text.as_bytes())),
    }
}

fn from_text(array: &ArrayRef, put: fn(&str, &mut BytesMut)) -> Result<Encoder<'_>> {
    let (print, scratch) = (text::printer(array)?, RefCell::new(String::new()));
    Ok(Box::new(move |row, out| {
        let mut text = scratch.borrow_mut();
        text.clear();
        print(row, &mut text).map(|()| put(&text, out))
    }))
}

fn fixed<'a, T: ArrowPrimitiveType>(
    array: &ArrayRef,
    to: DataType,
    put: fn(T::Native, &mut BytesMut),
) -> Result<Encoder<'a>> {
    let values = convert::primitive(array, &to)?.as_primitive::<T>().clone();
    Ok(Box::new(move |row, out| {
        put(values.value(row), out);
        Ok(())
    }))
}

pub fn encoder<'a>(array: &'a ArrayRef, kind: &Type) -> Result<Encoder<'a>> {
    let micros = TimeUnit::Microsecond;
    let bytes = |get: fn(&ArrayRef, usize) -> &[u8]| -> Result<Encoder<'_>> {
        Ok(Box::new(move |row, out| {
            out.put_slice(get(array, row));
            Ok(())
        }))
    };
    match (kind.clone(), array.data_type()) {
        (Type::JSON | Type::TEXT, _) | (_, DataType::Utf8) => text_encoder(array, kind),
        (Type::OID, _) => fixed::<UInt32Type>(array, DataType::UInt32, |oid, out| out.put_u32(oid)),
        (Type::BOOL, _) => {
            bytes(|array, row| if array.as_boolean().value(row) { &[1] } else { &[0] })
        }
        (_, DataType::Binary) => bytes(|array, row| array.as_binary::<i32>().value(row)),
        (_, DataType::FixedSizeBinary(_)) => {
            bytes(|array, row| array.as_fixed_size_binary().value(row))
        }
        (Type::INT2, _) => {
            fixed::<Int16Type>(array, DataType::Int16, |value, out| out.put_i16(value))
        }
        (Type::INT4, _) => {
            fixed::<Int32Type>(array, DataType::Int32, |value, out| out.put_i32(value))
        }
        (Type::INT8, _) => {
            fixed::<Int64Type>(array, DataType::Int64, |value, out| out.put_i64(value))
        }
        (Type::FLOAT4, _) => {
            fixed::<Float32Type>(array, DataType::Float32, |value, out| out.put_f32(value))
        }
        (Type::FLOAT8, _) => {
            fixed::<Float64Type>(array, DataType::Float64, |value, out| out.put_f64(value))
        }
        (Type::NUMERIC, _) => from_text(array, put_numeric),
        (Type::DATE, _) => fixed::<Date32Type>(array, DataType::Date32, |days, out| {
            out.put_i32(days.saturating_sub(EPOCH_DAYS))
        }),
        (Type::TIME, _) => {
            fixed::<Time64MicrosecondType>(array, DataType::Time64(micros), |value, out| {
                out.put_i64(value)
            })
        }
        (_, DataType::Timestamp(_, zone)) => {
            let put = |at: i64, out: &mut BytesMut| out.put_i64(at.saturating_sub(EPOCH_MICROS));
            fixed::<TimestampMicrosecondType>(array, DataType::Timestamp(micros, zone.clone()), put)
        }
        (Type::INTERVAL, _) => fixed::<IntervalMonthDayNanoType>(
            array,
            DataType::Interval(IntervalUnit::MonthDayNano),
            |value, out| {
                out.put_i64(value.nanoseconds / 1000);
                out.put_i32(value.days);
                out.put_i32(value.months);
            },
        ),
        (_, DataType::List(_)) if let Some(element) = kinds::element(kind) => {
            list_encoder(array, element)
        }
        (kind, _) => bail!(Unsupported, "{kind} can't be sent in binary"),
    }
}

fn list_encoder<'a>(array: &'a ArrayRef, kind: &Type) -> Result<Encoder<'a>> {
    let list = array.as_list::<i32>();
    let (values, element) = (list.values(), encoder(list.values(), kind)?);
    let oid = kind.oid();
    Ok(Box::new(move |row, out| {
        let mut items = list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize;
        // An empty array has no dimensions.
        out.put_i32(i32::from(!items.is_empty()));
        out.put_i32(i32::from(items.clone().any(|at| text::is_null(values, at))));
        out.put_u32(oid);
        if !items.is_empty() {
            out.put_i32(items.len() as i32);
            out.put_i32(1);
        }
        items.try_for_each(|at| {
            if text::is_null(values, at) {
                out.put_i32(-1);
                return Ok(());
            }
            with_length(out, |out| element(at, out))
        })
    }))
}

/// A numeric is its digits in base 10,000, after their count, the power of the first, the sign and
/// the scale.
fn put_numeric(text: &str, out: &mut BytesMut) {
    let digits = text.trim_start_matches('-');
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let groups = padded
        .as_bytes()
        .chunks(4)
        .map(|four| four.iter().fold(0, |group, digit| group * 10 + i16::from(digit - b'0')));
    let groups: Vec<i16> = groups.collect();
    let first = groups.iter().position(|group| *group != 0).unwrap_or(0);
    let end = groups.iter().rposition(|group| *group != 0).map_or(0, |last| last + 1);
    out.put_i16((end - first) as i16);
    out.put_i16((before / 4) as i16 - 1 - first as i16);
    out.put_u16(if text.starts_with('-') { NUMERIC_NEGATIVE } else { 0 });
    out.put_i16(fraction.len() as i16);
    groups[first..end].iter().for_each(|group| out.put_i16(*group));
}

/// A binary numeric in decimal digits; `None` if it is malformed, NaN or infinite.
pub fn numeric_text(mut bytes: &[u8]) -> Option<String> {
    let (count, weight) = (bytes.try_get_u16().ok()?, i32::from(bytes.try_get_i16().ok()?));
    let (sign, scale) = (bytes.try_get_u16().ok()?, i32::from(bytes.try_get_u16().ok()?));
    let groups: Vec<u16> = (0..count)
        .map(|_| bytes.try_get_u16().ok().filter(|group| *group < 10_000))
        .collect::<Option<_>>()?;
    if !bytes.is_empty() || scale.max(weight * 4) > MAX_NUMERIC_DIGITS {
        return None;
    }
    let digits = |powers: &mut dyn Iterator<Item = i32>| -> String {
        let group = |power: i32| {
            usize::try_from(weight - power).ok().and_then(|at| groups.get(at)).unwrap_or(&0)
        };
        powers.map(|power| format!("{:04}", group(power))).collect()
    };
    let (whole, fraction) = (
        digits(&mut (0..=weight.max(0)).rev()),
        digits(&mut (1..=(scale + 3) / 4).map(|power| -power)),
    );
    let minus = [(0, ""), (NUMERIC_NEGATIVE, "-")].into_iter().find(|(code, _)| *code == sign)?.1;
    Some(format!("{minus}{whole}.{}", &fraction[..scale as usize]))
}
