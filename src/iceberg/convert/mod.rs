//! Values on their way into a column: SQL's assignment rules, for nested types too.
//!
//! Numbers convert among themselves, rounding as Postgres does; text is parsed; dates and
//! timestamps convert among themselves. Anything else needs an explicit cast. A value that doesn't
//! fit is an error that names the column and the value, never a null.

mod casts;

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;

pub use self::casts::primitive;
use super::types::{UUID, describe, map_fields};
use super::{literals, variant};
use crate::error::{Error, ErrorKind, Result};

/// Refuses a pair of types that no value could be assigned between.
pub fn check(from: &DataType, to: &DataType, column: &str) -> Result<()> {
    use DataType::*;
    let fits = match (from, to) {
        (Null, _) => true,
        (Dictionary(_, values), _) => return check(values, to, column),
        _ if variant::is(from) || variant::is(to) => {
            from == to || from.is_string() || to.is_string()
        }
        (List(a) | LargeList(a) | FixedSizeList(a, _), List(b)) => {
            return check(a.data_type(), b.data_type(), column);
        }
        (Map(..), Map(..)) => {
            let (a, b) = (map_fields(from)?, map_fields(to)?);
            check(a.0.data_type(), b.0.data_type(), column)?;
            return check(a.1.data_type(), b.1.data_type(), column);
        }
        (Struct(a), Struct(b)) => {
            return member_order(a, b, column)?.into_iter().zip(b).try_for_each(|(at, field)| {
                check(a[at].data_type(), field.data_type(), &format!("{column}.{}", field.name()))
            });
        }
        (_, List(item)) if from.is_string() => !item.data_type().is_nested(),
        _ if from.is_nested() || to.is_nested() => false,
        (Date32 | Date64 | Timestamp(..), Date32 | Timestamp(..)) => true,
        (Time32(_) | Time64(_), Time64(_)) => true,
        _ => {
            from == to
                || from.is_string()
                || (to.is_string() && (!from.is_binary() || *from == UUID))
                || (from.is_numeric() && to.is_numeric())
                || (from.is_binary() && to.is_binary())
        }
    };
    if !fits {
        let (from, to) = (describe(from), describe(to));
        bail!(TypeMismatch, "column \"{column}\" is {to}, but the value is {from}; add a cast");
    }
    Ok(())
}

/// For each member of `to`, its place in `from`: by name if the names agree, and by position if
/// no name is in a different place. Anything between would be a guess.
fn member_order(from: &Fields, to: &Fields, column: &str) -> Result<Vec<usize>> {
    if from.len() != to.len() {
        bail!(
            TypeMismatch,
            "column \"{column}\" has {} fields, but the value has {}",
            to.len(),
            from.len()
        );
    }
    let find = |name: &str| {
        (from.iter().position(|field| field.name() == name))
            .or_else(|| from.iter().position(|field| field.name().eq_ignore_ascii_case(name)))
    };
    let found: Vec<_> = to.iter().map(|field| find(field.name())).collect();
    if let Some(by_name) = found.iter().copied().collect() {
        return Ok(by_name);
    }
    if found.iter().enumerate().any(|(at, found)| found.is_some_and(|found| found != at)) {
        bail!(
            TypeMismatch,
            "the value's field names match only some of those of column \"{column}\""
        );
    }
    Ok((0..to.len()).collect())
}

/// Converts a whole column, and refuses nulls where `field` or a field within it is required.
pub fn convert_field(array: &ArrayRef, field: &Field, column: &str) -> Result<ArrayRef> {
    let converted = convert(array, field.data_type(), column)?;
    if !field.is_nullable() && converted.logical_null_count() > 0 {
        return Err(null_in(column));
    }
    Ok(converted)
}

fn null_in(column: &str) -> Error {
    err!(NotNull, "null value in column \"{column}\", which is NOT NULL")
}

pub fn convert(array: &ArrayRef, to: &DataType, column: &str) -> Result<ArrayRef> {
    use DataType::*;
    match (array.data_type(), to) {
        (from, _) if from == to && !matches!(to, Decimal128(..)) => Ok(array.clone()),
        (Null, _) => Ok(new_null_array(to, array.len())),
        (Dictionary(_, values), _) => convert(&arrow::compute::cast(array, values)?, to, column),
        (LargeList(item) | FixedSizeList(item, _), List(_)) => {
            convert(&arrow::compute::cast(array, &List(item.clone()))?, to, column)
        }
        (from, List(_)) if from.is_string() => {
            let mut lists = ListBuilder::new(StringBuilder::new());
            for text in arrow::compute::cast(array, &Utf8)?.as_string::<i32>() {
                let malformed = |text| {
                    err!(
                        InvalidValue,
                        "column \"{column}\" is an array; \"{text}\" is not like {{1,2}}"
                    )
                };
                lists.append_option(
                    text.map(|text| literals::array_items(text).ok_or_else(|| malformed(text)))
                        .transpose()?,
                );
            }
            convert(&(Arc::new(lists.finish()) as ArrayRef), to, column)
        }
        (List(_), List(item)) => {
            let list = array.as_list::<i32>();
            let (offsets, values) = trim(list.offsets(), list.values());
            let values = convert_field(&values, item, &format!("{column}.element"))?;
            Ok(Arc::new(ListArray::try_new(item.clone(), offsets, values, list.nulls().cloned())?))
        }
        (Map(..), Map(entries, _)) => {
            let (map, (key, value)) = (array.as_map(), map_fields(to)?);
            let (offsets, keys) = trim(map.offsets(), map.keys());
            let keys = convert_field(&keys, key, &format!("{column}.key"))?;
            let values = convert_field(
                &trim(map.offsets(), map.values()).1,
                value,
                &format!("{column}.value"),
            )?;
            let pairs = StructArray::try_new(
                vec![key.clone(), value.clone()].into(),
                vec![keys, values],
                None,
            )?;
            Ok(Arc::new(MapArray::try_new(
                entries.clone(),
                offsets,
                pairs,
                map.nulls().cloned(),
                false,
            )?))
        }
        (Struct(from), Struct(fields)) if !variant::is(array.data_type()) && !variant::is(to) => {
            let parent = array.as_struct();
            let members =
                member_order(from, fields, column)?.into_iter().zip(fields).map(|(at, field)| {
                    let path = format!("{column}.{}", field.name());
                    let member = convert(&member(parent, at)?, field.data_type(), &path)?;
                    let own_nulls = member.logical_null_count() > parent.null_count();
                    if own_nulls && !field.is_nullable() { Err(null_in(&path)) } else { Ok(member) }
                });
            let members = members.collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new(fields.clone(), members, parent.nulls().cloned())?))
        }
        (from, _) => {
            check(from, to, column)?;
            primitive(array, to).map_err(|error| name_the_value(array, to, column).unwrap_or(error))
        }
    }
}

/// A struct's member, null wherever the struct is.
pub fn member(parent: &StructArray, at: usize) -> Result<ArrayRef> {
    let member = parent.column(at);
    if parent.null_count() == 0 || member.data_type().is_null() {
        return Ok(member.clone());
    }
    Ok(arrow::compute::nullif(member, &arrow::compute::is_null(parent)?)?)
}

/// Drops the values that a sliced list no longer refers to.
fn trim(offsets: &OffsetBuffer<i32>, values: &ArrayRef) -> (OffsetBuffer<i32>, ArrayRef) {
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    (OffsetBuffer::from_lengths(offsets.lengths()), values.slice(first, last - first))
}

fn name_the_value(array: &ArrayRef, to: &DataType, column: &str) -> Option<Error> {
    let (row, error) =
        (0..array.len()).find_map(|row| Some((row, primitive(&array.slice(row, 1), to).err()?)))?;
    let value: String = array_value_to_string(array, row).ok()?.chars().take(100).collect();
    let (kind, problem) = if array.data_type().is_numeric() || error.kind() == ErrorKind::Overflow {
        (ErrorKind::Overflow, "is out of its range")
    } else {
        (ErrorKind::InvalidValue, "is not a valid value for it")
    };
    let to = match to {
        DataType::FixedSizeBinary(length) if !array.data_type().is_string() => {
            format!("fixed({length})")
        }
        other => describe(other),
    };
    Some(Error::new(kind, format!("column \"{column}\" is {to}; \"{value}\" {problem}")))
}
