//! Blocks of a container file, and their records as the Avro library's values.
//!
//! The library's own reader reserves memory for whatever length it reads, recurses without limit,
//! and takes the end of a block for nulls and an empty block for the end of the file.

use std::collections::HashMap;
use std::io::{self, Read};

use apache_avro::schema::Name;
use apache_avro::types::Value;
use apache_avro::{Codec, Schema};
use async_compression::tokio::bufread::ZstdDecoder;
use futures::FutureExt;
use tokio::io::AsyncReadExt;

use super::{Input, corrupt};
use crate::error::{Result, contain};

const MAX_BLOCK_BYTES: u64 = 512 << 20;
/// Snappy's longest copy is 64 bytes, and takes three.
const MAX_SNAPPY_GROWTH: u64 = 22;
const MAX_DEPTH: usize = 64;
/// Nulls and records take no bytes, and a short schema can have any number of them.
const VALUES_PER_BYTE: usize = 64;

pub fn codec(name: &str) -> Result<Codec> {
    name.parse().map_err(|_| {
        corrupt(format!("its codec is {name:?}, not null, deflate, snappy or zstandard"))
    })
}

/// It starts with its length when decompressed, which the library allocates.
fn is_possible_snappy(mut block: &[u8]) -> bool {
    let most = MAX_BLOCK_BYTES.min(block.len() as u64 * MAX_SNAPPY_GROWTH);
    prost::encoding::decode_varint(&mut block).is_ok_and(|claimed| claimed <= most)
}

pub fn decompress(codec: Codec, block: &[u8]) -> Result<Vec<u8>> {
    let too_large = || corrupt("a block is over 512 MiB, or claims more than it can hold");
    let mut plain = Vec::new();
    match codec {
        Codec::Deflate(_) => {
            let decoder = flate2::bufread::DeflateDecoder::new(block);
            Read::read_to_end(&mut Read::take(decoder, MAX_BLOCK_BYTES + 1), &mut plain)
                .map_err(corrupt)?;
        }
        Codec::Zstandard(_) => {
            let mut decoder = ZstdDecoder::new(block);
            decoder.multiple_members(true);
            let mut limited = AsyncReadExt::take(decoder, MAX_BLOCK_BYTES + 1);
            // Bytes in memory never make it wait.
            let read = AsyncReadExt::read_to_end(&mut limited, &mut plain).now_or_never();
            read.unwrap_or_else(|| Err(io::ErrorKind::WouldBlock.into())).map_err(corrupt)?;
        }
        Codec::Snappy if !is_possible_snappy(block) => return Err(too_large()),
        _ => {
            plain = block.to_vec();
            contain("Avro", || codec.decompress(&mut plain).map_err(corrupt))?;
        }
    }
    if plain.len() as u64 > MAX_BLOCK_BYTES { Err(too_large()) } else { Ok(plain) }
}

/// Reads the records of one block, by a schema that has no logical types.
pub struct Decoder<'a> {
    named: &'a HashMap<Name, &'a Schema>,
    values_left: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(named: &'a HashMap<Name, &'a Schema>, block: &[u8]) -> Self {
        Self { named, values_left: block.len().saturating_mul(VALUES_PER_BYTE) }
    }

    pub fn value(&mut self, schema: &Schema, input: &mut Input<'_>, depth: usize) -> Option<Value> {
        self.values_left = self.values_left.checked_sub(1).filter(|_| depth <= MAX_DEPTH)?;
        let depth = depth + 1;
        Some(match schema {
            Schema::Null => Value::Null,
            Schema::Boolean => Value::Boolean(input.boolean()?),
            Schema::Int => Value::Int(i32::try_from(input.long()?).ok()?),
            Schema::Long => Value::Long(input.long()?),
            Schema::Float => {
                Value::Float(f32::from_le_bytes(input.bytes(Some(4))?.try_into().ok()?))
            }
            Schema::Double => {
                Value::Double(f64::from_le_bytes(input.bytes(Some(8))?.try_into().ok()?))
            }
            Schema::Bytes => Value::Bytes(input.bytes(None)?.to_vec()),
            Schema::String => Value::String(input.text()?.to_owned()),
            Schema::Fixed(fixed) => {
                Value::Fixed(fixed.size, input.bytes(Some(fixed.size))?.to_vec())
            }
            Schema::Enum(choices) => {
                let at = input.index()?;
                Value::Enum(at as u32, choices.symbols.get(at)?.clone())
            }
            Schema::Union(choices) => {
                let at = input.index()?;
                let chosen = self.value(choices.variants().get(at)?, input, depth)?;
                Value::Union(at as u32, Box::new(chosen))
            }
            Schema::Record(record) => {
                let mut members = Vec::with_capacity(record.fields.len());
                for field in &record.fields {
                    members.push((field.name.clone(), self.value(&field.schema, input, depth)?));
                }
                Value::Record(members)
            }
            Schema::Array(array) => {
                let mut items = Vec::new();
                input.each(|input| {
                    items.push(self.value(&array.items, input, depth)?);
                    Some(())
                })?;
                Value::Array(items)
            }
            Schema::Map(map) => {
                let mut entries = HashMap::new();
                input.each(|input| {
                    let key = input.text()?.to_owned();
                    entries.insert(key, self.value(&map.types, input, depth)?);
                    Some(())
                })?;
                Value::Map(entries)
            }
            Schema::Ref { name } => {
                let definition = *self.named.get(name)?;
                self.value(definition, input, depth)?
            }
            _ => return None,
        })
    }
}
