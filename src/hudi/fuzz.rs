//! Mutants of log files, and of the contents of their blocks.

use arrow::array::RecordBatch;
use bytes::Bytes;

use super::log::{self, Block, Key, Kind};
use super::records;
use crate::error::Result;
use crate::fuzz;
use crate::iceberg::avro::fuzz::{SCHEMA, record};

const INSTANT: &str = "20260301100000000";
/// So that most mutations of a file fall outside it.
const SHORT_SCHEMA: &str = r#"{"type":"record","name":"r","fields":[{"name":"a","type":"long"}]}"#;

fn only_block(file: Bytes) -> Block {
    log::blocks(file).unwrap().remove(0)
}

fn keys(block: &Block) -> Result<Vec<String>> {
    Ok(records::deletes(block)?.into_iter().map(|(key, _)| key).collect())
}

#[test]
fn no_damage_hides_a_later_block() {
    let rows = log::avro_block(INSTANT, SHORT_SCHEMA, &[vec![2], vec![0x80, 1]]);
    let deletes = log::delete_block(INSTANT, "", "p", &["a".into(), "b".into()]);
    let samples = [[&rows[..], &deletes[..]].concat(), deletes.to_vec()].map(|file| ((), file));
    let later = log::avro_block("later", SHORT_SCHEMA, &[]);
    fuzz::bytes(4000, &samples, |(), file| {
        let blocks = log::blocks([file, &later[..]].concat().into())?;
        assert_eq!(blocks.last().and_then(|block| block.get(Key::Instant)), Some("later"));
        blocks.iter().try_for_each(|block| match block.kind {
            Kind::Avro => records::avro_batches(block, &["a"]).map(drop),
            Kind::Deletes => keys(block).map(drop),
            _ => Ok(()),
        })
    });
}

#[test]
fn a_column_is_the_same_alone_as_among_the_others() {
    let all = ["id", "name", "day", "time", "price", "color", "tags", "nulls", "sizes"];
    fuzz::bytes(500, &[((), record())], |(), mutant| {
        let block = only_block(log::avro_block(INSTANT, SCHEMA, &[mutant.to_vec(), record()]));
        let whole: RecordBatch = records::avro_batches(&block, &all)?.remove(0);
        let alone = records::avro_batches(&block, &["sizes"]).unwrap().remove(0);
        assert_eq!((whole.num_rows(), whole.column_by_name("sizes")), (2, Some(alone.column(0))));
        Ok(())
    });
}

/// A delete for each kind of ordering value, by its place in the union.
fn avro_deletes() -> Vec<u8> {
    let orderings: [&[u8]; 9] = [
        &[0],
        &[2, 1],
        &[4, 6],
        &[6, 0x80, 1],
        &[8, 0, 0, 0xc0, 0x3f],
        &[14, 2, b'x'],
        &[18, 4, 0x04, 0xd2],
        &[22, 2],
        &[24, 2, 4, 4, 0, 14, 2, b'y', 0],
    ];
    let mut list = vec![orderings.len() as u8 * 2];
    for ordering in orderings {
        list.extend_from_slice(&[2, 2, b'k', 2, 2, b'p']);
        list.extend_from_slice(ordering);
    }
    list.push(0);
    list
}

/// The first delete has this partition, and each later one mentions it as its key.
fn kryo_deletes(partition: &str, later: u8) -> Vec<u8> {
    let ascii = |text: &str| {
        let mut bytes = text.as_bytes().to_vec();
        bytes[text.len() - 1] |= 0x80;
        bytes
    };
    let mut bytes = [
        vec![1, 0],
        ascii("[Lorg.apache.hudi.common.model.DeleteRecord;"),
        vec![1, later + 2, 1, 1],
        ascii("org.apache.hudi.common.model.DeleteRecord"),
        vec![1, 1, 2],
        ascii("org.apache.hudi.common.model.HoodieKey"),
        vec![1, 1],
        ascii(partition),
        // The key "é", by its count of units, and a long.
        vec![1, 0x82, 0xc3, 0xa9, 9, 14],
    ]
    .concat();
    let orderings: [&[u8]; 4] = [&[0], &[2, 0], &[3, 6], &[10, 0x3f, 0xf8, 0, 0, 0, 0, 0, 0]];
    for ordering in orderings.into_iter().cycle().take(later.into()) {
        bytes.extend_from_slice(&[1, 1, 1, 1, 2, 1, 5, 5]);
        bytes.extend_from_slice(ordering);
    }
    bytes
}

/// With true lengths around `list`. Only the caller of `records::deletes` looks at a block's kind.
fn delete_block(version: i32, list: &[u8]) -> Block {
    let [version, length] = [version, list.len() as i32].map(i32::to_be_bytes);
    only_block(log::parquet_block(INSTANT, "", &[&version[..], &length[..], list].concat()))
}

#[test]
fn deletes_that_are_taken_are_written_and_read_back() {
    let samples = [(3, avro_deletes()), (2, kryo_deletes("2026/03", 8))];
    fuzz::bytes(4000, &samples, |version, list| {
        let read = keys(&delete_block(*version, list))?;
        // The writer needs at least one key.
        if !read.is_empty() {
            assert_eq!(
                keys(&only_block(log::delete_block(INSTANT, "", "p", &read))).unwrap(),
                read
            );
        }
        Ok(())
    });
}

#[test]
fn kryos_mentions_of_a_string_are_followed() {
    assert_eq!(keys(&delete_block(2, &kryo_deletes("p1", 2))).unwrap(), ["é", "p1", "p1"]);
}
