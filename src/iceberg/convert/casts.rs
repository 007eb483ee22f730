//! Casts between primitive types, wherever Arrow's own would lose a value or differ from Postgres.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;
use arrow::util::display::FormatOptions;

use crate::error::Result;
use crate::iceberg::types::{UTC, describe};
use crate::iceberg::zone::{self, Zone};
use crate::iceberg::{literals, variant};

/// Casts between primitive types and variants, failing rather than losing a value.
pub fn primitive(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let cast = |array: &dyn Array, to: &DataType| -> Result<ArrayRef> {
        Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
    };
    match (array.data_type(), to) {
        _ if variant::is(to) => variant::from_values(array),
        (from, _) if variant::is(from) => variant::cast_to(array, to),
        (from, FixedSizeBinary(16)) if from.is_string() => {
            let parse = |text: &str| {
                let parsed = uuid::Uuid::try_parse(text.trim());
                parsed
                    .map(uuid::Uuid::into_bytes)
                    .map_err(|_| err!(InvalidValue, "\"{text}\" is not a UUID"))
            };
            let text = cast(array, &Utf8)?;
            let uuids = text.as_string::<i32>().iter().map(|text| text.map(parse).transpose());
            let uuids = uuids.collect::<Result<Vec<_>>>()?.into_iter();
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16)?))
        }
        (FixedSizeBinary(16), to) if to.is_string() => {
            let uuids = array.as_fixed_size_binary().iter();
            let text = uuids.map(|bytes| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string()));
            cast(&text.collect::<StringArray>(), to)
        }
        (from, Binary) if from.is_string() => {
            let text = cast(array, &Utf8)?;
            let bytes =
                text.as_string::<i32>().iter().map(|text| text.map(literals::bytea).transpose());
            Ok(Arc::new(bytes.collect::<Result<BinaryArray>>()?))
        }
        (Utf8, Int32 | Int64) if let Ok(numbers) = cast(array, to) => Ok(numbers),
        (Utf8, &Decimal128(precision, scale))
            if let Some(numbers) =
                literals::plain_decimals(array.as_string(), precision, scale) =>
        {
            Ok(Arc::new(numbers))
        }
        (from, to) if from.is_string() && to.is_numeric() => {
            let text = cast(array, &Utf8)?;
            let trimmed: StringArray =
                text.as_string::<i32>().iter().map(|text| text.map(str::trim)).collect();
            if trimmed.iter().any(|text| text == Some("")) {
                bail!(InvalidValue, "an empty string is not a number");
            }
            // Arrow's cast takes a lone sign or point for zero, and takes no exponent.
            let is_odd = |text: &str| {
                !text.ends_with(|c: char| c.is_ascii_digit()) || text.contains(['e', 'E'])
            };
            if matches!(to, Decimal128(..)) && trimmed.iter().flatten().any(is_odd) {
                let one = |text: Option<&str>| {
                    text.map_or(Ok(new_null_array(to, 1)), |text| {
                        primitive(&literals::decimal(text)?, to)
                    })
                };
                let all = trimmed.iter().map(one).collect::<Result<Vec<_>>>()?;
                return Ok(arrow::compute::concat(&Vec::from_iter(all.iter().map(AsRef::as_ref)))?);
            }
            let all_whole = || trimmed.iter().flatten().all(|text| text.parse::<i128>().is_ok());
            let numbers = cast(&trimmed, to)
                .map_err(|error| if all_whole() { err!(Overflow, "{error}") } else { error })?;
            if to.is_floating() {
                let wide = cast(&numbers, &Float64)?;
                let mut infinite = wide
                    .as_primitive::<Float64Type>()
                    .iter()
                    .zip(&trimmed)
                    .filter(|(number, _)| number.is_some_and(f64::is_infinite));
                if let Some((_, Some(text))) = infinite.find(|(_, text)| {
                    text.is_some_and(|text| text.contains(|c: char| c.is_ascii_digit()))
                }) {
                    bail!(Overflow, "\"{text}\" is out of range for {}", describe(to));
                }
            }
            Ok(numbers)
        }
        (from, Date32 | Time64(_)) if from.is_string() => {
            let text = cast(array, &Utf8)?;
            let mut values = text.as_string::<i32>().iter().flatten();
            // Arrow would take a number for microseconds, and move a time with an offset to another day.
            match to {
                Time64(_) if let Some(odd) = values.find(|text| !text.contains(':')) => {
                    bail!(InvalidValue, "\"{odd}\" is not a time")
                }
                Date32 if values.all(|text| text.len() <= "2026-03-01".len()) => cast(&text, to),
                _ => {
                    let texts = text.as_string::<i32>().iter();
                    let local = texts.map(|text| {
                        Some(literals::timestamp(literals::without_offset(text?), false))
                    });
                    cast(&local.collect::<StringArray>(), to)
                }
            }
        }
        // Arrow would refuse a time that the zone's clocks skip or repeat.
        (from, Timestamp(unit, Some(label))) if from.is_string() && **label != *UTC => {
            let (text, read) =
                (cast(array, &Utf8)?, primitive(array, &Timestamp(*unit, Some(UTC.into())))?);
            let has_offset =
                BooleanArray::from_unary(text.as_string::<i32>(), literals::has_offset);
            let local = Zone::of_label(label)?.instants(&read)?;
            cast(&arrow::compute::kernels::zip::zip(&has_offset, &read, &local)?, to)
        }
        (from, Timestamp(..) | Interval(_)) if from.is_string() => {
            let respell = |text: &str| {
                if matches!(to, Interval(_)) {
                    literals::in_units(text)
                } else {
                    literals::timestamp(text, matches!(to, Timestamp(_, Some(_))))
                }
            };
            cast(
                &cast(array, &Utf8)?
                    .as_string::<i32>()
                    .iter()
                    .map(|text| text.map(respell))
                    .collect::<StringArray>(),
                to,
            )
        }
        (Timestamp(_, Some(label)), to) if to.is_string() => {
            let local = primitive(&Zone::of_label(label)?.local(array)?, &Utf8)?;
            let texts = local.as_string::<i32>().iter().zip(zone::offsets(array)?);
            cast(
                &texts
                    .map(|(local, offset)| Some(local?.to_owned() + &zone::offset_text(offset)))
                    .collect::<StringArray>(),
                to,
            )
        }
        (Timestamp(..), to) if to.is_string() => {
            let format_options = FormatOptions::new().with_timestamp_format(Some("%F %T%.f"));
            Ok(cast_with_options(array, to, &CastOptions { safe: false, format_options })?)
        }
        (Float32 | Float64, to) if to.is_integer() => {
            let floats = cast(array, &Float64)?;
            cast(
                &floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even),
                to,
            )
        }
        (Decimal128(_, 1..), to) if to.is_integer() => cast(&cast(array, &Decimal128(38, 0))?, to),
        (Float64, Float32) => {
            let narrow = |wide: f64| match wide as f32 {
                narrow if narrow.is_infinite() && wide.is_finite() => {
                    Err(err!(Overflow, "{wide:e} is too large for a float"))
                }
                narrow => Ok(narrow),
            };
            Ok(Arc::new(
                array.as_primitive::<Float64Type>().try_unary::<_, Float32Type, _>(narrow)?,
            ))
        }
        (Date32, Timestamp(unit, _)) => {
            // Arrow's own cast wraps around, where one through seconds is checked.
            let seconds = cast(array, &Timestamp(TimeUnit::Second, None))?;
            cast(&cast(&seconds, &Timestamp(*unit, None))?, to)
        }
        (_, Decimal128(precision, _)) => {
            let decimals = cast(array, to)?;
            decimals.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision)?;
            Ok(decimals)
        }
        _ => cast(array, to),
    }
}
