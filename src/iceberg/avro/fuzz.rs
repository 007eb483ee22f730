//! Mutants of the Avro files that hold metadata, and a sample for every reader of Avro.

use apache_avro::types::Value;
use apache_avro::{Codec, from_avro_datum};

use super::{MAGIC, MARKER_BYTES, Record, codec, plain_schema, read};
use crate::error::Result;
use crate::fuzz;

pub const SCHEMA: &str = r#"{"type": "record", "name": "r", "namespace": "n", "fields": [
    {"name": "id", "type": "long", "field-id": 1},
    {"name": "ok", "type": "boolean"},
    {"name": "name", "type": ["null", "string"]},
    {"name": "f", "type": "float"},
    {"name": "d", "type": "double"},
    {"name": "day", "type": {"type": "int", "logicalType": "date"}},
    {"name": "time", "type": {"type": "int", "logicalType": "time-millis"}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    {"name": "price", "type":
        {"type": "fixed", "name": "p", "size": 2, "logicalType": "decimal", "precision": 4, "scale": 2}},
    {"name": "cost", "type": "p"},
    {"name": "raw", "type": "bytes"},
    {"name": "color", "type": {"type": "enum", "name": "e", "symbols": ["red", "green"]}},
    {"name": "tags", "type": {"type": "array", "items": ["null", "int"]}},
    {"name": "nulls", "type": {"type": "array", "items": "null"}},
    {"name": "sizes", "type": {"type": "map", "values":
        {"type": "record", "name": "s", "fields": [{"name": "x", "type": "long"}]}}}]}"#;

pub fn record() -> Vec<u8> {
    let fields: [&[u8]; 15] = [
        &[2],
        &[1],
        &[2, 4, b'h', b'i'],
        &1.5f32.to_le_bytes(),
        &(-2.5f64).to_le_bytes(),
        &[0x80, 1],
        &[6],
        &[3],
        &[0x04, 0xd2],
        &[0xff, 0x85],
        &[2, 0xff],
        &[2],
        // A count of -2, and so a size before the items.
        &[3, 6, 0, 2, 14, 0],
        &[4, 0],
        &[2, 2, b'k', 8, 0],
    ];
    fields.concat()
}

/// Each block has its count. Tarn's own encoder is random, with which no seed would replay.
fn file(schema: &str, codec_name: &str, blocks: &[(usize, &[u8])]) -> Vec<u8> {
    let put =
        |to: &mut Vec<u8>, number: usize| prost::encoding::encode_varint(number as u64 * 2, to);
    let (mut file, marker) = (MAGIC.to_vec(), [7u8; MARKER_BYTES]);
    put(&mut file, 2);
    for text in ["avro.schema", schema, "avro.codec", codec_name] {
        put(&mut file, text.len());
        file.extend_from_slice(text.as_bytes());
    }
    put(&mut file, 0);
    file.extend_from_slice(&marker);
    let codec: Codec = codec(codec_name).unwrap();
    for (count, block) in blocks {
        let mut block = block.to_vec();
        codec.compress(&mut block).unwrap();
        put(&mut file, *count);
        put(&mut file, block.len());
        file.extend_from_slice(&block);
        file.extend_from_slice(&marker);
    }
    file
}

/// One of three rows for each codec. The schema is short, so that most mutations fall elsewhere.
pub fn files() -> [((), Vec<u8>); 4] {
    let schema = r#"{"type":"record","name":"r","fields":[{"name":"a","type":"string"}]}"#;
    let blocks: [(usize, &[u8]); 3] = [(2, b"\x02a\x14bbbbbbbbbb"), (0, b""), (1, b"\x00")];
    ["null", "deflate", "snappy", "zstandard"].map(|name| ((), file(schema, name, &blocks)))
}

fn values(file: &[u8]) -> Result<Vec<Value>> {
    read(file, |Record(fields)| Ok(Value::Record(fields)))
}

#[test]
fn a_block_without_records_ends_no_file() {
    for ((), file) in files() {
        assert_eq!(values(&file).unwrap().len(), 3);
    }
}

#[test]
fn a_mutant_file_is_read_or_refused() {
    fuzz::bytes(2000, &files(), |(), file| values(file).map(drop));
}

#[test]
fn a_mutant_schema_is_read_or_refused() {
    fuzz::tokens(500, &[(record(), SCHEMA)], |record, schema| {
        values(&file(schema, "null", &[(1, record.as_slice())])).map(drop)
    });
}

#[test]
fn a_record_that_is_taken_has_the_values_that_the_library_finds() {
    let schema = plain_schema(SCHEMA.as_bytes()).unwrap();
    fuzz::bytes(500, &[((), record())], |(), mut record| {
        let ours = values(&file(SCHEMA, "null", &[(1, record)]))?.remove(0);
        let theirs = from_avro_datum(&schema, &mut record, None).unwrap();
        // A NaN equals nothing.
        assert!(ours == theirs || format!("{ours:?}").contains("NaN"), "{ours:?}, {theirs:?}");
        Ok(())
    });
}
