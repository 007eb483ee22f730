//! Matching a file's columns to the table's by field id ("Column Projection" in the spec).

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Decimal128Type, Field, Fields, Int64Type, TimeUnit};
use iceberg::spec::{Literal, MappedField, NestedField, Type};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::error::Result;
use crate::iceberg::value::Value;
use crate::iceberg::{Table, convert, types, variant};

/// The name mapping's entries for one level of a file's schema.
pub type Mapping<'a> = Vec<&'a MappedField>;

/// How an ORC timestamp is read.
pub const SECONDS: DataType = DataType::Decimal128(38, 9);

pub fn with_id(field: Field, id: Option<i32>) -> Field {
    field.with_metadata(
        id.map(|id| (PARQUET_FIELD_ID_META_KEY.into(), id.to_string())).into_iter().collect(),
    )
}

pub fn own_id(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn mapped<'a>(mapping: &Mapping<'a>, name: &str) -> Option<&'a MappedField> {
    mapping.iter().copied().find(|entry| entry.names().iter().any(|known| known == name))
}

/// The mapping for the members of the field called `name`.
pub fn within<'a>(mapping: &Mapping<'a>, name: &str) -> Mapping<'a> {
    mapped(mapping, name).into_iter().flat_map(|entry| entry.fields()).map(Arc::as_ref).collect()
}

/// Where each field id is among `fields`. One that carries no id gets it from the name mapping.
pub fn places(fields: &Fields, mapping: &Mapping<'_>) -> HashMap<i32, usize> {
    // In reverse, so that the first of two wins.
    let named: HashMap<&String, Option<i32>> = (mapping.iter().rev())
        .flat_map(|entry| entry.names().iter().map(|name| (name, entry.field_id())))
        .collect();
    let id = |field: &Field| own_id(field).or_else(|| *named.get(field.name())?);
    fields.iter().enumerate().rev().filter_map(|(at, field)| Some((id(field)?, at))).collect()
}

pub fn top_level(table: &Table) -> Mapping<'_> {
    table.name_mapping().into_iter().flat_map(|all| all.fields()).collect()
}

/// How to turn an array as the file has it into the query form of the table's type.
#[derive(Debug)]
pub enum Reshape {
    Cast(DataType),
    FromSeconds(DataType),
    Variant,
    List(Arc<Field>, Box<Reshape>),
    Map(DataType, Box<[Reshape; 2]>),
    Struct(Fields, Vec<Member>),
}

#[derive(Debug)]
pub enum Member {
    Stored(usize, Reshape),
    /// One value, in one row or more.
    Constant(ArrayRef),
}

impl Reshape {
    pub fn new(
        stored: &DataType,
        kind: &Type,
        wanted: &DataType,
        mapping: &Mapping<'_>,
    ) -> Result<Self> {
        Ok(match (stored, kind, wanted) {
            (DataType::List(stored), Type::List(list), DataType::List(item)) => {
                let kind = &list.element_field.field_type;
                let element = Self::new(
                    stored.data_type(),
                    kind,
                    item.data_type(),
                    &within(mapping, "element"),
                )?;
                Self::List(item.clone(), Box::new(element))
            }
            (DataType::Map(..), Type::Map(map), _) => {
                let (stored, to) = (types::map_fields(stored)?, types::map_fields(wanted)?);
                let part = |stored: &Field, field: &NestedField, to: &Field| {
                    Self::new(
                        stored.data_type(),
                        &field.field_type,
                        to.data_type(),
                        &within(mapping, to.name()),
                    )
                };
                let parts = [
                    part(stored.0, &map.key_field, to.0)?,
                    part(stored.1, &map.value_field, to.1)?,
                ];
                Self::Map(wanted.clone(), Box::new(parts))
            }
            (DataType::Struct(stored), Type::Struct(members), DataType::Struct(fields)) => {
                let places = places(stored, mapping);
                let members = members.fields().iter().zip(fields).map(|(member, field)| {
                    Member::new(
                        stored,
                        places.get(&member.id).copied(),
                        mapping,
                        member,
                        field.data_type(),
                    )
                });
                Self::Struct(fields.clone(), members.collect::<Result<_>>()?)
            }
            (DataType::Struct(_), Type::Variant(_), _) => Self::Variant,
            (&SECONDS, _, DataType::Timestamp(..)) => Self::FromSeconds(wanted.clone()),
            (DataType::Null, ..) => Self::Cast(wanted.clone()),
            (_, Type::Primitive(_), _) if !stored.is_nested() => Self::Cast(wanted.clone()),
            _ => bail!(
                Corrupt,
                "the file has {stored} where the table has {}",
                types::sql_name(kind)
            ),
        })
    }

    pub fn apply(&self, array: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            Self::Cast(wanted) if array.data_type() == wanted => array.clone(),
            // Text in a binary column is its bytes, not a spelling of them.
            Self::Cast(wanted @ DataType::Binary) => arrow::compute::cast(array, wanted)?,
            Self::Cast(wanted) => convert::primitive(array, wanted)?,
            Self::FromSeconds(wanted) => {
                let unit = if matches!(wanted, DataType::Timestamp(TimeUnit::Nanosecond, _)) {
                    1
                } else {
                    1000
                };
                let ticks = array.as_primitive::<Decimal128Type>().try_unary::<_, Int64Type, _>(
                    |nanos| {
                        i64::try_from(nanos.div_euclid(unit))
                            .map_err(|_| err!(Corrupt, "a timestamp is out of range"))
                    },
                )?;
                arrow::compute::cast(&ticks, wanted)?
            }
            Self::Variant => variant::from_stored(array)?,
            Self::List(item, element) => {
                let list = array.as_list::<i32>();
                let values = element.apply(list.values())?;
                Arc::new(ListArray::try_new(
                    item.clone(),
                    list.offsets().clone(),
                    values,
                    list.nulls().cloned(),
                )?)
            }
            Self::Map(wanted, parts) => {
                let (map, (key, value)) = (array.as_map(), types::map_fields(wanted)?);
                let columns = vec![parts[0].apply(map.keys())?, parts[1].apply(map.values())?];
                let pairs =
                    StructArray::try_new(vec![key.clone(), value.clone()].into(), columns, None)?;
                let entries = Arc::new(Field::new("entries", pairs.data_type().clone(), false));
                Arc::new(MapArray::try_new(
                    entries,
                    map.offsets().clone(),
                    pairs,
                    map.nulls().cloned(),
                    false,
                )?)
            }
            Self::Struct(fields, members) => {
                let (parent, rows) = (array.as_struct(), array.len());
                let members = members
                    .iter()
                    .map(|member| member.get(parent.columns(), rows))
                    .collect::<Result<_>>()?;
                let parent = StructArray::try_new_with_length(
                    fields.clone(),
                    members,
                    parent.nulls().cloned(),
                    rows,
                )?;
                // Field access reads a member without looking at its struct's nulls.
                let members = (0..fields.len())
                    .map(|at| convert::member(&parent, at))
                    .collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    members,
                    parent.nulls().cloned(),
                    rows,
                )?)
            }
        })
    }
}

impl Member {
    /// The stored field `at`, or else the initial default of `field`.
    pub fn new(
        stored: &Fields,
        at: Option<usize>,
        mapping: &Mapping<'_>,
        field: &NestedField,
        wanted: &DataType,
    ) -> Result<Self> {
        let Some(at) = at else {
            return Ok(Self::Constant(default_row(field, field.initial_default.as_ref(), wanted)?));
        };
        let inner =
            if wanted.is_nested() { within(mapping, stored[at].name()) } else { Vec::new() };
        let reshape = Reshape::new(stored[at].data_type(), &field.field_type, wanted, &inner);
        Ok(Self::Stored(
            at,
            reshape.map_err(|error| error.context(format!("column \"{}\"", field.name)))?,
        ))
    }

    pub fn get(&self, stored: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Stored(at, reshape) => reshape.apply(&stored[*at]),
            Self::Constant(same) if same.len() >= rows => Ok(same.slice(0, rows)),
            Self::Constant(row) if row.is_null(0) => Ok(new_null_array(row.data_type(), rows)),
            Self::Constant(row) => {
                Ok(arrow::compute::take(row, &UInt32Array::from_value(0, rows), None)?)
            }
        }
    }
}

/// A top-level column of rows that are in no file of the table, found through its name mapping.
pub fn by_name(table: &Table, stored: &RecordBatch, field: &NestedField) -> Result<ArrayRef> {
    let fields = stored.schema_ref().fields();
    if let Some(numbered) = fields.iter().find(|stored| own_id(stored).is_some()) {
        bail!(Unsupported, "column \"{}\" has a field id of another table's", numbered.name());
    }
    let mapping = top_level(table);
    let entry = mapping.iter().find(|entry| entry.field_id() == Some(field.id));
    let at = entry.and_then(|entry| fields.iter().position(|it| entry.names().contains(it.name())));
    let member = Member::new(fields, at, &mapping, field, types::query_field(field)?.data_type())?;
    member.get(stored.columns(), stored.num_rows())
}

/// One row holding a field's default, or null if it has none.
pub fn default_row(
    field: &NestedField,
    default: Option<&Literal>,
    wanted: &DataType,
) -> Result<ArrayRef> {
    match (default, &*field.field_type, wanted) {
        (None, ..) => Ok(new_null_array(wanted, 1)),
        (Some(Literal::Primitive(literal)), ..) => {
            Value::array([Value::from_literal(literal).as_ref()].into_iter(), wanted)
        }
        (Some(Literal::Struct(_)), Type::Struct(members), DataType::Struct(fields)) => {
            let members = (members.fields().iter().zip(fields)).map(|(member, field)| {
                default_row(member, member.initial_default.as_ref(), field.data_type())
            });
            Ok(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                members.collect::<Result<_>>()?,
                None,
                1,
            )?))
        }
        _ => bail!(Unsupported, "column \"{}\" has a list or map as its default", field.name),
    }
}
