//! Iceberg types as Arrow types and as SQL, and back.
//!
//! A column has two Arrow forms. Queries see the *query* form: top-level strings are views, nested
//! fields are all nullable, and `fixed` is plain binary, so that `FixedSizeBinary(16)` always means
//! UUID. Writers take the *stored* form, which is the `iceberg` crate's. A variant is the same
//! in both.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema as ArrowSchema, SchemaRef, TimeUnit};
use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type,
    VariantType,
};

use super::variant;
use crate::error::Result;

/// Deeper types would pass the nesting limit of the JSON readers that load a table's metadata.
pub const MAX_TYPE_DEPTH: usize = 16;
pub const UTC: &str = "+00:00";
pub const UUID: DataType = DataType::FixedSizeBinary(16);

pub fn timestamptz() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()))
}

pub fn list_of(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

pub fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry), false)), false)
}

/// The query form of a top-level column.
pub fn query_field(field: &NestedField) -> Result<Field> {
    let data_type = match query_type(&field.field_type) {
        Ok(DataType::Utf8) => DataType::Utf8View,
        other => other.map_err(|error| error.context(format!("column \"{}\"", field.name)))?,
    };
    Ok(Field::new(&field.name, data_type, !field.required))
}

pub fn query_schema(schema: &Schema) -> Result<SchemaRef> {
    let fields = schema.as_struct().fields().iter().map(|field| query_field(field));
    Ok(Arc::new(ArrowSchema::new(fields.collect::<Result<Vec<_>>>()?)))
}

pub fn query_type(kind: &Type) -> Result<DataType> {
    Ok(match kind {
        Type::Primitive(primitive) => primitive_type(primitive),
        Type::List(list) => list_of(query_type(&list.element_field.field_type)?),
        Type::Map(map) => {
            map_of(query_type(&map.key_field.field_type)?, query_type(&map.value_field.field_type)?)
        }
        Type::Struct(members) => DataType::Struct(
            (members.fields().iter())
                .map(|field| Ok(Field::new(&field.name, query_type(&field.field_type)?, true)))
                .collect::<Result<_>>()?,
        ),
        Type::Variant(_) => variant::data_type(),
    })
}

pub fn primitive_type(kind: &PrimitiveType) -> DataType {
    match kind {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => {
            DataType::Decimal128(*precision as u8, *scale as i8)
        }
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(TimeUnit::Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Timestamptz => timestamptz(),
        PrimitiveType::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        PrimitiveType::TimestamptzNs => DataType::Timestamp(TimeUnit::Nanosecond, Some(UTC.into())),
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Uuid => UUID,
        PrimitiveType::Fixed(_) | PrimitiveType::Binary => DataType::Binary,
    }
}

pub fn stored_schema(schema: &Schema) -> Result<SchemaRef> {
    let stored = iceberg::arrow::schema_to_arrow_schema(schema)?;
    // The crate leaves a variant's value optional, which is for shredded files.
    let mut whole = |field: &Field| {
        field
            .extension_type_name()
            .is_some_and(|name| name == variant::EXTENSION)
            .then(variant::data_type)
    };
    Ok(Arc::new(ArrowSchema::new(
        stored.fields().iter().map(|field| retyped(field, &mut whole)).collect::<Vec<_>>(),
    )))
}

/// A field with each type that `retype` gives in place of the old. It sees the fields depth first.
pub fn retyped(field: &Field, retype: &mut dyn FnMut(&Field) -> Option<DataType>) -> Field {
    let data_type = retype(field).unwrap_or_else(|| match field.data_type() {
        DataType::List(item) => DataType::List(retyped(item, retype).into()),
        DataType::Map(entry, sorted) => DataType::Map(retyped(entry, retype).into(), *sorted),
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| retyped(member, retype)).collect())
        }
        other => other.clone(),
    });
    field.clone().with_data_type(data_type)
}

/// [`retyped`] for a type alone.
pub fn retyped_as(
    data_type: &DataType,
    retype: impl Fn(&DataType) -> Option<DataType>,
) -> DataType {
    let whole = Field::new("", data_type.clone(), true);
    retyped(&whole, &mut |field| retype(field.data_type())).data_type().clone()
}

/// The Iceberg type that holds every value of an Arrow type. Its field ids are all 0. Nanoseconds
/// are kept only if `nanos`, since only v3 has them.
pub fn from_arrow(data_type: &DataType, nanos: bool) -> Result<Type> {
    use DataType as D;
    let member = |field: &Field| -> Result<NestedFieldRef> {
        Ok(NestedField::optional(0, field.name(), from_arrow(field.data_type(), nanos)?).into())
    };
    let decimal = |precision: u8, scale: i8| {
        let whole_digits = i32::from(precision) - i32::from(scale.min(0));
        let scale = scale.clamp(0, 38).unsigned_abs().into();
        PrimitiveType::Decimal { precision: whole_digits.min(38).unsigned_abs().max(scale), scale }
    };
    Ok(Type::Primitive(match data_type {
        D::Boolean => PrimitiveType::Boolean,
        D::Int8 | D::Int16 | D::Int32 | D::UInt8 | D::UInt16 => PrimitiveType::Int,
        D::Int64 | D::UInt32 | D::UInt64 => PrimitiveType::Long,
        D::Float16 | D::Float32 => PrimitiveType::Float,
        D::Float64 => PrimitiveType::Double,
        D::Decimal32(p, s) | D::Decimal64(p, s) | D::Decimal128(p, s) | D::Decimal256(p, s) => {
            decimal(*p, *s)
        }
        D::Date32 | D::Date64 => PrimitiveType::Date,
        D::Time32(_) | D::Time64(_) => PrimitiveType::Time,
        D::Timestamp(TimeUnit::Nanosecond, None) if nanos => PrimitiveType::TimestampNs,
        D::Timestamp(TimeUnit::Nanosecond, Some(_)) if nanos => PrimitiveType::TimestamptzNs,
        D::Timestamp(_, None) => PrimitiveType::Timestamp,
        D::Timestamp(_, Some(_)) => PrimitiveType::Timestamptz,
        D::Utf8 | D::LargeUtf8 | D::Utf8View | D::Null => PrimitiveType::String,
        D::FixedSizeBinary(16) => PrimitiveType::Uuid,
        D::Binary | D::LargeBinary | D::BinaryView | D::FixedSizeBinary(_) => PrimitiveType::Binary,
        D::Dictionary(_, values) => return from_arrow(values, nanos),
        D::List(item) | D::LargeList(item) | D::FixedSizeList(item, _) => {
            let element = NestedField::list_element(0, from_arrow(item.data_type(), nanos)?, false);
            return Ok(Type::List(ListType::new(element.into())));
        }
        _ if variant::is(data_type) => return Ok(Type::Variant(VariantType)),
        D::Struct(fields) => {
            let members = fields.iter().map(|field| member(field)).collect::<Result<_>>()?;
            return Ok(Type::Struct(StructType::new(members)));
        }
        D::Map(..) => {
            let (key, value) = map_fields(data_type)?;
            let (key, value) =
                (from_arrow(key.data_type(), nanos)?, from_arrow(value.data_type(), nanos)?);
            return Ok(Type::Map(MapType::optional(0, key, 0, value)));
        }
        other => bail!(Unsupported, "an Iceberg table can't store values of type {other}"),
    }))
}

/// The key and value fields of an Arrow map.
pub fn map_fields(data_type: &DataType) -> Result<(&Field, &Field)> {
    if let DataType::Map(entries, _) = data_type
        && let DataType::Struct(fields) = entries.data_type()
        && let [key, value] = &fields[..]
    {
        return Ok((key, value));
    }
    bail!(TypeMismatch, "expected a map, found {data_type}")
}

/// A type as `CREATE TABLE` spells it.
pub fn sql_name(kind: &Type) -> String {
    spelled(kind, &|_| String::new())
}

/// A field's type with its NOT NULL and all its comments.
pub fn sql_definition(field: &NestedField) -> String {
    let comment = |field: &NestedField| {
        field
            .doc
            .as_deref()
            .map(|doc| format!(" COMMENT {}", string_literal(doc)))
            .unwrap_or_default()
    };
    spelled_field(field, &comment)
}

fn spelled_field(field: &NestedField, after: &dyn Fn(&NestedField) -> String) -> String {
    format!(
        "{}{}{}",
        spelled(&field.field_type, after),
        if field.required { " NOT NULL" } else { "" },
        after(field)
    )
}

fn spelled(kind: &Type, after: &dyn Fn(&NestedField) -> String) -> String {
    let nested = |field: &NestedField| spelled_field(field, after);
    match kind {
        Type::Primitive(PrimitiveType::Long) => "bigint".into(),
        Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            format!("decimal({precision},{scale})")
        }
        Type::Primitive(other) => other.to_string(),
        Type::List(list) => format!("array<{}>", nested(&list.element_field)),
        Type::Map(map) => {
            format!(
                "map<{}, {}>",
                spelled(&map.key_field.field_type, after),
                nested(&map.value_field)
            )
        }
        Type::Struct(members) => {
            let members =
                members.fields().iter().map(|f| format!("{}: {}", quoted(&f.name), nested(f)));
            format!("struct<{}>", members.collect::<Vec<_>>().join(", "))
        }
        Type::Variant(_) => "variant".into(),
    }
}

/// An Arrow type in SQL's words, for messages.
pub fn describe(data_type: &DataType) -> String {
    from_arrow(data_type, true).map_or_else(|_| data_type.to_string(), |kind| sql_name(&kind))
}

/// A name, in quotes unless it reads back the same without.
pub fn quoted(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if plain { name.into() } else { in_quotes(name) }
}

pub fn in_quotes(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn string_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Whether the type, or one within it, is such.
pub fn holds(data_type: &DataType, is_such: impl Fn(&DataType) -> bool) -> bool {
    let mut found = false;
    retyped(&Field::new("", data_type.clone(), true), &mut |field| {
        found |= is_such(field.data_type());
        None
    });
    found
}
