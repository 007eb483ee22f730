//! Avro container files, with logical types kept out of the Avro library's sight.
//!
//! The library drops schema attributes that Iceberg's readers need, and guesses wrongly at UUIDs.
//! So the header carries our schema untouched, while values are coded by their plain Avro types.

mod decode;
#[cfg(test)]
pub mod fuzz;
mod input;
pub mod primitives;

use std::collections::HashMap;

use apache_avro::schema::ResolvedSchema;
use apache_avro::types::Value;
use apache_avro::{Codec, DeflateSettings, Schema, Writer, to_avro_datum};
use bytes::Bytes;
use serde_json::{Value as Json, json};

use self::decode::Decoder;
pub use self::decode::{codec, decompress};
pub use self::input::Input;
use crate::error::{Error, Result, contain};

pub const MAGIC: &[u8] = b"Obj\x01";
pub const MARKER_BYTES: usize = 16;

pub fn corrupt(error: impl std::fmt::Display) -> Error {
    err!(Corrupt, "not a valid Avro file: {error}")
}

/// A name that Avro allows, made as Iceberg's Java library makes it.
pub fn safe_name(name: &str) -> String {
    let safe = |(at, c): (usize, char)| match c {
        '0'..='9' if at == 0 => format!("_{c}"),
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => c.to_string(),
        _ => format!("_x{:X}", u32::from(c)),
    };
    name.chars().enumerate().map(safe).collect()
}

/// `defined` has the names of the `fixed` types seen so far. PyIceberg defines one again each time
/// that it uses it, where Avro wants its name.
fn make_plain(schema: &mut Json, defined: &mut Vec<Json>) {
    match schema {
        Json::Array(items) => items.iter_mut().for_each(|item| make_plain(item, defined)),
        fixed
            if fixed
                .get("size")
                .and(fixed.get("name"))
                .is_some_and(|name| defined.contains(name)) =>
        {
            *fixed = fixed["name"].take()
        }
        Json::Object(attributes) => {
            attributes.remove("logicalType");
            attributes.remove("default");
            if attributes.contains_key("field-id")
                && let Some(Json::String(name)) = attributes.get_mut("name")
            {
                *name = safe_name(name);
            }
            defined.extend(
                attributes.get("name").filter(|_| attributes.contains_key("size")).cloned(),
            );
            attributes.values_mut().for_each(|value| make_plain(value, defined));
        }
        _ => {}
    }
}

fn header(metadata: HashMap<String, Value>) -> Result<Vec<u8>> {
    let encoded =
        to_avro_datum(&Schema::map(Schema::Bytes), Value::Map(metadata)).map_err(corrupt)?;
    Ok([MAGIC, &encoded].concat())
}

/// The header's metadata, and the bytes after it.
fn split(file: &[u8]) -> Result<(HashMap<&str, &[u8]>, Input<'_>)> {
    let mut input = Input(file.strip_prefix(MAGIC).ok_or_else(|| corrupt("it has no header"))?);
    let mut metadata = HashMap::new();
    let read = input.each(|input| {
        metadata.insert(input.text()?, input.bytes(None)?);
        Some(())
    });
    read.map(|()| (metadata, input)).ok_or_else(|| corrupt("its header is cut short"))
}

pub fn header_value(file: &[u8], key: &str) -> Result<Option<String>> {
    Ok(split(file)?.0.remove(key).and_then(|text| String::from_utf8(text.to_vec()).ok()))
}

fn plain_schema(json: &[u8]) -> Result<Schema> {
    let mut schema: Json = serde_json::from_slice(json).map_err(corrupt)?;
    make_plain(&mut schema, &mut Vec::new());
    contain("Avro", || Schema::parse(&schema).map_err(corrupt))
}

pub fn read<T>(file: &[u8], mut convert: impl FnMut(Record) -> Result<T>) -> Result<Vec<T>> {
    let (mut metadata, mut input) = split(file)?;
    let schema =
        plain_schema(metadata.remove("avro.schema").ok_or_else(|| corrupt("it has no schema"))?)?;
    let resolved = ResolvedSchema::try_from(&schema).map_err(corrupt)?;
    let name = metadata.remove("avro.codec").map(String::from_utf8_lossy);
    let codec = codec(name.as_deref().unwrap_or("null"))?;
    let cut_short = || corrupt("it is cut short");
    let (marker, mut records) =
        (input.bytes(Some(MARKER_BYTES)).ok_or_else(cut_short)?, Vec::new());
    while !input.0.is_empty() {
        let count = input.index().ok_or_else(cut_short)?;
        let packed = input.bytes(None).ok_or_else(cut_short)?;
        if input.bytes(Some(MARKER_BYTES)).ok_or_else(cut_short)? != marker {
            return Err(corrupt("a block doesn't end in the file's marker"));
        }
        let block = decompress(codec, packed)?;
        let (mut decoder, mut rest) = (Decoder::new(resolved.get_names(), &block), Input(&block));
        for _ in 0..count {
            let value = decoder.value(&schema, &mut rest, 0);
            records.push(convert(Record::new(
                value.ok_or_else(|| corrupt("a record is malformed"))?,
            )?)?);
        }
        if !rest.0.is_empty() {
            return Err(corrupt("a block has bytes after its last row"));
        }
    }
    Ok(records)
}

/// Makes the parts of one file: its header, and then any number of blocks.
pub struct Encoder {
    pub header: Bytes,
    schema: Schema,
    codec: Codec,
    marker: [u8; 16],
}

fn failed(error: apache_avro::Error) -> Error {
    err!(Internal, "could not write Avro: {error}")
}

impl Encoder {
    pub fn new(mut schema: Json, metadata: Vec<(&str, String)>, codec: Codec) -> Result<Self> {
        let own = [("avro.schema", schema.to_string()), ("avro.codec", <&str>::from(codec).into())];
        let metadata = metadata
            .into_iter()
            .chain(own)
            .map(|(key, text)| (key.into(), Value::Bytes(text.into())));
        let marker: [u8; 16] = rand::random();
        let header = [&header(metadata.collect())?[..], &marker].concat().into();
        make_plain(&mut schema, &mut Vec::new());
        Ok(Self { header, schema: Schema::parse(&schema).map_err(failed)?, codec, marker })
    }

    /// Adds blocks of `records` to `bytes`.
    pub fn append(&self, bytes: Vec<u8>, records: impl Iterator<Item = Value>) -> Result<Bytes> {
        let mut writer = Writer::append_to_with_codec(&self.schema, bytes, self.codec, self.marker);
        for record in records {
            writer.append_value_ref(&record).map_err(failed)?;
        }
        Ok(writer.into_inner().map_err(failed)?.into())
    }
}

pub fn write(
    schema: Json,
    metadata: Vec<(&str, String)>,
    records: impl Iterator<Item = Value>,
) -> Result<Bytes> {
    let encoder = Encoder::new(schema, metadata, Codec::Deflate(DeflateSettings::default()))?;
    encoder.append(encoder.header.to_vec(), records)
}

pub fn required_field(id: i32, name: &str, kind: impl Into<Json>) -> Json {
    json!({"name": name, "type": kind.into(), "field-id": id})
}

pub fn optional_field(id: i32, name: &str, kind: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", kind.into()], "default": null, "field-id": id})
}

pub fn record_type(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

pub fn list_type(element_id: i32, element: impl Into<Json>) -> Json {
    json!({"type": "array", "items": element.into(), "element-id": element_id})
}

pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

pub fn optional(value: Option<impl Into<Value>>) -> Value {
    match value {
        Some(value) => Value::Union(1, Box::new(value.into())),
        None => Value::Union(0, Box::new(Value::Null)),
    }
}

pub fn present(value: Value) -> Option<Value> {
    match value {
        Value::Union(_, inner) => present(*inner),
        Value::Null => None,
        other => Some(other),
    }
}

pub fn long(value: Value) -> Option<i64> {
    match value {
        Value::Int(value) => Some(value.into()),
        Value::Long(value) => Some(value),
        _ => None,
    }
}

pub fn bytes(value: Value) -> Option<Vec<u8>> {
    match value {
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => Some(bytes),
        Value::String(text) => Some(text.into()),
        _ => None,
    }
}

/// A record that is being taken apart. A field that is missing reads as one that is null.
pub struct Record(Vec<(String, Value)>);

impl Record {
    pub fn new(value: Value) -> Result<Self> {
        match value {
            Value::Record(fields) => Ok(Self(fields)),
            _ => Err(corrupt("expected a record")),
        }
    }

    pub fn into_values(self) -> impl Iterator<Item = Option<Value>> {
        self.0.into_iter().map(|(_, value)| present(value))
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        let (_, value) = self.0.iter_mut().find(|(field, _)| field == name)?;
        present(std::mem::replace(value, Value::Null))
    }

    pub fn require<T>(&mut self, name: &str, get: fn(&mut Self, &str) -> Option<T>) -> Result<T> {
        get(self, name).ok_or_else(|| err!(Corrupt, "the required field {name} is missing"))
    }

    pub fn long(&mut self, name: &str) -> Option<i64> {
        long(self.take(name)?)
    }

    pub fn int(&mut self, name: &str) -> Option<i32> {
        self.long(name)?.try_into().ok()
    }

    pub fn into_json(self) -> Result<Json> {
        Json::try_from(Value::Record(self.0)).map_err(corrupt)
    }

    pub fn flag(&mut self, name: &str) -> Option<bool> {
        if let Value::Boolean(flag) = self.take(name)? { Some(flag) } else { None }
    }

    pub fn bytes(&mut self, name: &str) -> Option<Vec<u8>> {
        bytes(self.take(name)?)
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        if let Value::String(text) = self.take(name)? { Some(text) } else { None }
    }

    pub fn list(&mut self, name: &str) -> Vec<Value> {
        if let Some(Value::Array(items)) = self.take(name) { items } else { Vec::new() }
    }
}
