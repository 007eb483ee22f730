//! Values as text, as Postgres prints them. Structs, maps and variants print as JSON, and so do
//! lists of them.

use std::fmt::Write;

use arrow::array::{Array, AsArray, PrimitiveArray, RecordBatch};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::Datelike;

use crate::error::Result;
use crate::iceberg::types::UUID;
use crate::iceberg::variant;
use crate::iceberg::zone::{self, Zone};

const FORMATS: FormatOptions<'static> = FormatOptions::new()
    .with_display_error(false)
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_time_format(Some("%H:%M:%S%.f"));

/// Appends the value in one row of an array. It must not be null.
pub type Printer<'a> = Box<dyn Fn(usize, &mut String) -> Result<()> + 'a>;

/// Whether values of a type print as JSON.
pub fn is_json(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => item.data_type().is_nested(),
        other => other.is_nested(),
    }
}

pub fn is_null(array: &dyn Array, row: usize) -> bool {
    array.is_null(row) || array.data_type().is_null()
}

/// Each value of an array, as Tarn sends it in the Postgres protocol's text format. A null is `None`.
///
/// # Errors
///
/// If a value has no text, as a date beyond the calendar has none.
pub fn to_text(array: &dyn Array) -> Result<Vec<Option<String>>, ArrowError> {
    let texts = || {
        let print = printer(array)?;
        (0..array.len())
            .map(|row| (!is_null(array, row)).then(|| printed(&print, row)).transpose())
            .collect::<Result<_>>()
    };
    texts().map_err(|error| ArrowError::CastError(error.to_string()))
}

pub fn printer<'a>(array: &'a dyn Array) -> Result<Printer<'a>> {
    let each = |print: fn(&dyn Array, usize, &mut String) -> std::fmt::Result| -> Printer<'a> {
        Box::new(move |row, out| Ok(print(array, row, out)?))
    };
    Ok(match array.data_type() {
        nested if is_json(nested) => json_printer(array)?,
        DataType::List(_) => list_printer(array)?,
        DataType::Boolean => each(|array, row, out| {
            out.write_char(if array.as_boolean().value(row) { 't' } else { 'f' })
        }),
        // The commonest types go past Arrow's formatter, which costs more than all else in sending a row.
        DataType::Utf8 => {
            let texts = array.as_string::<i32>();
            Box::new(move |row, out| Ok(out.write_str(texts.value(row))?))
        }
        DataType::Int32 => whole(array.as_primitive::<Int32Type>()),
        DataType::Int64 => whole(array.as_primitive::<Int64Type>()),
        &DataType::Decimal128(_, scale @ 0..) => {
            let numbers = array.as_primitive::<Decimal128Type>();
            Box::new(move |row, out| {
                decimal(numbers.value(row), scale as usize, out);
                Ok(())
            })
        }
        DataType::Date32 => {
            let (days, formatter) =
                (array.as_primitive::<Date32Type>(), ArrayFormatter::try_new(array, &FORMATS)?);
            Box::new(move |row, out| {
                match days.value_as_date(row).filter(|date| (1000..=9999).contains(&date.year())) {
                    Some(date) => {
                        *out += itoa::Buffer::new().format(date.year());
                        for part in [date.month(), date.day()] {
                            out.extend([
                                '-',
                                char::from(b'0' + part as u8 / 10),
                                char::from(b'0' + part as u8 % 10),
                            ]);
                        }
                        Ok(())
                    }
                    None => Ok(formatter.value(row).write(out)?),
                }
            })
        }
        DataType::Float32 => {
            each(|array, row, out| float(array.as_primitive::<Float32Type>().value(row), 6, out))
        }
        DataType::Float64 => {
            each(|array, row, out| float(array.as_primitive::<Float64Type>().value(row), 15, out))
        }
        &UUID => each(|array, row, out| {
            write!(
                out,
                "{}",
                uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row))
                    .map_err(|_| std::fmt::Error)?
            )
        }),
        DataType::Binary => each(|array, row, out| {
            write!(out, "\\x{}", hex::encode(array.as_binary::<i32>().value(row)))
        }),
        DataType::FixedSizeBinary(_) => each(|array, row, out| {
            write!(out, "\\x{}", hex::encode(array.as_fixed_size_binary().value(row)))
        }),
        DataType::Interval(_) | DataType::Duration(_) => {
            let intervals =
                arrow::compute::cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            // The difference of two timestamps counts whole days apart.
            let day = if matches!(array.data_type(), DataType::Duration(_)) {
                86_400_000_000_000
            } else {
                i64::MAX
            };
            Box::new(move |row, out| {
                let IntervalMonthDayNano { months, days, nanoseconds } =
                    intervals.as_primitive::<IntervalMonthDayNanoType>().value(row);
                Ok(interval(
                    IntervalMonthDayNano::new(
                        months,
                        days + (nanoseconds / day) as i32,
                        nanoseconds % day,
                    ),
                    out,
                )?)
            })
        }
        DataType::Timestamp(_, Some(label)) => {
            let local = Zone::of_label(label)?.local(&arrow::array::make_array(array.to_data()))?;
            let offsets = zone::offsets(array)?;
            Box::new(move |row, out| {
                printer(&local)?(row, out)?;
                Ok(out.write_str(&zone::offset_text(offsets[row]))?)
            })
        }
        other => {
            let has_fraction = matches!(
                other,
                DataType::Timestamp(..) | DataType::Time32(_) | DataType::Time64(_)
            );
            let formatter = ArrayFormatter::try_new(array, &FORMATS)?;
            Box::new(move |row, out| {
                let start = out.len();
                formatter.value(row).write(out)?;
                if has_fraction && out[start..].contains('.') {
                    out.truncate(out.trim_end_matches('0').len());
                }
                Ok(())
            })
        }
    })
}

fn whole<T: ArrowPrimitiveType<Native: itoa::Integer>>(numbers: &PrimitiveArray<T>) -> Printer<'_> {
    Box::new(move |row, out| Ok(out.write_str(itoa::Buffer::new().format(numbers.value(row)))?))
}

fn decimal(unscaled: i128, scale: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(narrow) => buffer.format(narrow),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend((unscaled < 0).then_some('-'));
    *out += if whole.is_empty() { "0" } else { whole };
    out.extend((scale > 0).then_some('.'));
    out.extend(std::iter::repeat_n('0', scale - fraction.len()));
    *out += fraction;
}

/// The shortest digits that read back the same, with an exponent from `10^digits` on.
fn float<F: Into<f64> + std::fmt::Display + std::fmt::LowerExp + Copy>(
    value: F,
    digits: i32,
    out: &mut String,
) -> std::fmt::Result {
    let wide: f64 = value.into();
    if wide.is_infinite() {
        return out.write_str(if wide > 0.0 { "Infinity" } else { "-Infinity" });
    }
    if wide.is_nan() || wide == 0.0 || (1e-4..10f64.powi(digits)).contains(&wide.abs()) {
        return write!(out, "{value}");
    }
    let text = format!("{value:e}");
    let (mantissa, exponent) = text.split_once('e').ok_or(std::fmt::Error)?;
    write!(out, "{mantissa}e{:+03}", exponent.parse::<i32>().map_err(|_| std::fmt::Error)?)
}

fn interval(value: IntervalMonthDayNano, out: &mut String) -> std::fmt::Result {
    let counts = [(value.months / 12, "year"), (value.months % 12, "mon"), (value.days, "day")];
    let counted = counts.iter().filter(|(count, _)| *count != 0);
    let mut parts: Vec<_> = counted
        .map(|(count, unit)| format!("{count} {unit}{}", if *count == 1 { "" } else { "s" }))
        .collect();
    if value.nanoseconds != 0 || parts.is_empty() {
        let (sign, micros) =
            (if value.nanoseconds < 0 { "-" } else { "" }, value.nanoseconds.unsigned_abs() / 1000);
        let (seconds, fraction) = (micros / 1_000_000, format!(".{:06}", micros % 1_000_000));
        let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
        parts.push(format!(
            "{sign}{:02}:{:02}:{:02}{fraction}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        ));
    }
    out.write_str(&parts.join(" "))
}

/// Prints `items` between brackets, with commas.
fn sequence(
    out: &mut String,
    [open, close]: [char; 2],
    items: std::ops::Range<usize>,
    print: impl Fn(usize, &mut String) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for at in items.clone() {
        if at > items.start {
            out.push(',');
        }
        print(at, out)?;
    }
    out.push(close);
    Ok(())
}

fn items(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

pub fn printed(print: &Printer<'_>, row: usize) -> Result<String> {
    let mut text = String::new();
    print(row, &mut text).map(|()| text)
}

/// Every value of a batch, row by row.
pub fn rows(batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for column in batch.columns() {
        let print = printer(column)?;
        for (at, row) in rows.iter_mut().enumerate() {
            row.push((!is_null(column, at)).then(|| printed(&print, at)).transpose()?);
        }
    }
    Ok(rows)
}

fn list_printer(array: &dyn Array) -> Result<Printer<'_>> {
    let list = array.as_list::<i32>();
    let print = printer(list.values())?;
    Ok(Box::new(move |row, out| {
        sequence(out, ['{', '}'], items(list.value_offsets(), row), |at, out| {
            if is_null(list.values(), at) {
                return Ok(out.write_str("NULL")?);
            }
            let text = printed(&print, at)?;
            let is_plain = !text.is_empty()
                && !text.eq_ignore_ascii_case("null")
                && !text.contains(|c: char| c.is_whitespace() || "{},\"\\".contains(c));
            Ok(if is_plain {
                out.write_str(&text)
            } else {
                write!(out, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
            }?)
        })
    }))
}

/// Unlike other printers, it takes nulls.
fn json_printer(array: &dyn Array) -> Result<Printer<'_>> {
    let string = |text: &str, out: &mut String| write!(out, "{}", serde_json::Value::from(text));
    let print: Printer<'_> = match array.data_type() {
        own if variant::is(own) => {
            let json = variant::to_json(array)?;
            Box::new(move |row, out| Ok(out.write_str(json.value(row))?))
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let element = json_printer(list.values())?;
            Box::new(move |row, out| {
                sequence(out, ['[', ']'], items(list.value_offsets(), row), &element)
            })
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let (key, value) = (printer(map.keys())?, json_printer(map.values())?);
            Box::new(move |row, out| {
                sequence(out, ['{', '}'], items(map.value_offsets(), row), |at, out| {
                    string(&printed(&key, at)?, out)?;
                    out.push(':');
                    value(at, out)
                })
            })
        }
        DataType::Struct(fields) => {
            let members = array
                .as_struct()
                .columns()
                .iter()
                .map(|member| json_printer(member))
                .collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                sequence(out, ['{', '}'], 0..fields.len(), |at, out| {
                    string(fields[at].name(), out)?;
                    out.push(':');
                    members[at](row, out)
                })
            })
        }
        DataType::Boolean => {
            Box::new(move |row, out| Ok(write!(out, "{}", array.as_boolean().value(row))?))
        }
        other if other.is_nested() => bail!(Unsupported, "values of type {other} can't be shown"),
        other => {
            let (print, is_number) = (printer(array)?, other.is_numeric());
            Box::new(move |row, out| {
                let text = printed(&print, row)?;
                // JSON has no NaN or infinity.
                Ok(if is_number && text.ends_with(|c: char| c.is_ascii_digit()) {
                    out.write_str(&text)
                } else {
                    string(&text, out)
                }?)
            })
        }
    };
    Ok(Box::new(
        move |row, out| {
            if is_null(array, row) { Ok(out.write_str("null")?) } else { print(row, out) }
        },
    ))
}
