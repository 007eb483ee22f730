//! An Avro schema as Arrow fields with their ids, and the way to read each field's values.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use iceberg::spec::PrimitiveType;
use serde_json::Value as Json;

use crate::error::Result;
use crate::iceberg::avro::{Input, corrupt};
use crate::iceberg::cells::Cell;
use crate::iceberg::read::project::with_id;
use crate::iceberg::types::UTC;
use crate::iceberg::value::Value;

/// A name may be used many times, or within its own definition, so a short schema can be endless.
const MAX_TYPES: usize = 100_000;
const MAX_DEPTH: usize = 64;
/// A null takes no bytes, so nothing else bounds a list of them.
const MAX_EMPTY_ITEMS: usize = 64;

#[derive(Debug)]
pub enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    /// Read as microseconds.
    Millis,
    Float,
    Double,
    Text,
    /// With its length, if that is fixed.
    Bytes(Option<usize>),
    Decimal(Option<usize>),
    Enum(Vec<String>),
    Union(Vec<Shape>),
    /// A map is laid out as a list of pairs.
    List(Box<Shape>),
    Record(Vec<Shape>),
}

pub fn of_rows(schema: &Json) -> Result<(Vec<Shape>, Fields)> {
    match Parser::default().parse(schema, 0)? {
        (Shape::Record(shapes), DataType::Struct(fields)) => Ok((shapes, fields)),
        _ => Err(corrupt("its rows are not records")),
    }
}

#[derive(Default)]
struct Parser<'a> {
    /// By full name, each with its namespace.
    named: HashMap<String, (&'a Json, &'a str)>,
    namespace: &'a str,
    count: usize,
}

impl<'a> Parser<'a> {
    fn parse(&mut self, schema: &'a Json, depth: usize) -> Result<(Shape, DataType)> {
        let outer = self.namespace;
        if let Some(name) = schema["name"].as_str() {
            let own = schema["namespace"].as_str().unwrap_or(outer);
            let (namespace, short) = name.rsplit_once('.').unwrap_or((own, name));
            self.named.insert(format!("{namespace}.{short}"), (schema, namespace));
            self.namespace = namespace;
        }
        let parsed = self.parse_within(schema, depth);
        self.namespace = outer;
        parsed
    }

    fn parse_within(&mut self, schema: &'a Json, depth: usize) -> Result<(Shape, DataType)> {
        self.count += 1;
        if depth > MAX_DEPTH || self.count > MAX_TYPES {
            bail!(Unsupported, "its Avro schema is recursive or too large");
        }
        if let Json::Array(choices) = schema {
            let choices = choices.iter().map(|choice| self.parse(choice, depth + 1));
            let (shapes, mut types): (Vec<_>, Vec<_>) = choices.collect::<Result<_>>()?;
            types.retain(|kind| !kind.is_null());
            if types.len() > 1 {
                bail!(Unsupported, "it has an Avro union of several types, which Iceberg lacks");
            }
            return Ok((Shape::Union(shapes), types.pop().unwrap_or(DataType::Null)));
        }

        let number = |key: &str| schema[key].as_u64().and_then(|number| i32::try_from(number).ok());
        let list = |key: &str| schema[key].as_array().into_iter().flatten();
        let malformed = || corrupt("its schema is malformed");
        let name = schema.as_str().or(schema["type"].as_str()).ok_or_else(malformed)?;
        let size = match name {
            "fixed" => Some(number("size").ok_or_else(malformed)? as usize),
            _ => None,
        };
        let logical = schema["logicalType"].as_str().unwrap_or_default();
        let is_instant = !logical.starts_with("local-") && schema["adjust-to-utc"] != false;
        let timestamp =
            |unit| (Shape::Long, DataType::Timestamp(unit, is_instant.then(|| UTC.into())));
        Ok(match (name, logical.trim_start_matches("local-")) {
            ("null", _) => (Shape::Null, DataType::Null),
            ("boolean", _) => (Shape::Boolean, DataType::Boolean),
            ("int", "date") => (Shape::Int, DataType::Date32),
            ("int", "time-millis") => (Shape::Millis, DataType::Time64(TimeUnit::Microsecond)),
            ("int", _) => (Shape::Int, DataType::Int32),
            ("long", "time-micros") => (Shape::Long, DataType::Time64(TimeUnit::Microsecond)),
            ("long", "timestamp-millis") => timestamp(TimeUnit::Millisecond),
            ("long", "timestamp-micros") => timestamp(TimeUnit::Microsecond),
            ("long", "timestamp-nanos") => timestamp(TimeUnit::Nanosecond),
            ("long", _) => (Shape::Long, DataType::Int64),
            ("float", _) => (Shape::Float, DataType::Float32),
            ("double", _) => (Shape::Double, DataType::Float64),
            ("string", _) => (Shape::Text, DataType::Utf8),
            ("bytes" | "fixed", "decimal") => {
                match (number("precision"), number("scale").unwrap_or(0)) {
                    (Some(precision @ 1..=38), scale) if scale <= precision => {
                        (Shape::Decimal(size), DataType::Decimal128(precision as u8, scale as i8))
                    }
                    _ => return Err(malformed()),
                }
            }
            ("bytes" | "fixed", _) => (Shape::Bytes(size), DataType::Binary),
            ("enum", _) => {
                let symbols = list("symbols").map(|symbol| Some(symbol.as_str()?.to_owned()));
                (Shape::Enum(symbols.collect::<Option<_>>().ok_or_else(malformed)?), DataType::Utf8)
            }
            ("record", _) => {
                let members = list("fields").map(|field| {
                    let name = field["iceberg-field-name"].as_str().or(field["name"].as_str());
                    let (shape, kind) = self.parse(&field["type"], depth + 1)?;
                    let id = field["field-id"].as_i64().and_then(|id| id.try_into().ok());
                    Ok((shape, with_id(Field::new(name.ok_or_else(malformed)?, kind, true), id)))
                });
                let (shapes, fields): (Vec<_>, Vec<_>) = members.collect::<Result<_>>()?;
                (Shape::Record(shapes), DataType::Struct(fields.into()))
            }
            ("array", _) => match self.parse(&schema["items"], depth + 1)? {
                (pair, DataType::Struct(parts)) if logical == "map" && parts.len() == 2 => {
                    (Shape::List(pair.into()), map_of(parts[0].data_type(), parts[1].data_type()))
                }
                (item, kind) => (Shape::List(item.into()), DataType::new_list(kind, true)),
            },
            ("map", _) => {
                let (value, kind) = self.parse(&schema["values"], depth + 1)?;
                (
                    Shape::List(Shape::Record(vec![Shape::Text, value]).into()),
                    map_of(&DataType::Utf8, &kind),
                )
            }
            (name, _) => {
                let spellings =
                    [name.into(), format!("{}.{name}", self.namespace), format!(".{name}")];
                let found = spellings.iter().find_map(|it: &String| self.named.get(it).copied());
                let (definition, namespace) = found.ok_or_else(malformed)?;
                self.namespace = namespace;
                self.parse(definition, depth + 1)?
            }
        })
    }
}

fn map_of(key: &DataType, value: &DataType) -> DataType {
    crate::iceberg::types::map_of(key.clone(), value.clone())
}

impl Shape {
    /// Passes over a value. Text, the commonest, is not copied or checked.
    pub fn skip(&self, input: &mut Input<'_>) -> Option<()> {
        match self {
            Self::Text => input.bytes(None).map(drop),
            Self::Union(choices) => choices.get(input.index()?)?.skip(input),
            other => other.read(input).map(drop),
        }
    }

    pub fn read(&self, input: &mut Input<'_>) -> Option<Cell> {
        const DECIMAL: PrimitiveType = PrimitiveType::Decimal { precision: 38, scale: 0 };
        Some(match self {
            Self::Null => Cell::Null,
            Self::Boolean => input.boolean()?.into(),
            Self::Int => i32::try_from(input.long()?).ok()?.into(),
            Self::Long => input.long()?.into(),
            Self::Millis => input.long()?.checked_mul(1000)?.into(),
            Self::Float => Value::decode(input.bytes(Some(4))?, &PrimitiveType::Float)?.into(),
            Self::Double => Value::decode(input.bytes(Some(8))?, &PrimitiveType::Double)?.into(),
            Self::Text => input.text()?.into(),
            Self::Bytes(fixed) => input.bytes(*fixed)?.into(),
            Self::Decimal(fixed) => Value::decode(input.bytes(*fixed)?, &DECIMAL)?.into(),
            Self::Enum(symbols) => symbols.get(input.index()?)?.into(),
            Self::Union(choices) => choices.get(input.index()?)?.read(input)?,
            Self::Record(members) => Cell::Nested(
                members.iter().map(|member| member.read(input)).collect::<Option<_>>()?,
            ),
            Self::List(item) => {
                let (mut items, start) = (Vec::new(), input.0.len());
                input.each(|input| {
                    items.push(item.read(input)?);
                    (items.len() <= start - input.0.len() + MAX_EMPTY_ITEMS).then_some(())
                })?;
                Cell::Nested(items)
            }
        })
    }
}
