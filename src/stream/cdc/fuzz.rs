//! Mutants of Postgres's messages and of MySQL's values. The binlog's events are a library's to parse.

use bytes::{Buf, BufMut};
use iceberg::spec::PrimitiveType;
use mysql_async::Value as Logged;
use mysql_async::binlog::value::BinlogValue;

use super::mysql_values::{Origin, text};
use super::pgoutput::{self, Message, Old, Value};
use super::{Attribute, binlog_values};
use crate::fuzz;

fn tuple(tag: u8, values: &[Value<'_>]) -> Vec<u8> {
    let mut bytes = vec![tag];
    bytes.put_u16(values.len() as u16);
    for value in values {
        match value {
            Value::Null => bytes.push(b'n'),
            Value::Unchanged => bytes.push(b'u'),
            Value::Text(text) => {
                bytes.push(b't');
                bytes.put_u32(text.len() as u32);
                bytes.put_slice(text.as_bytes());
            }
        }
    }
    bytes
}

/// `None` for a message of which the parser keeps only a part.
fn encode(message: &Message<'_>) -> Option<Vec<u8>> {
    let (tag, id, old, new) = match message {
        Message::Insert { id, new } => (b'I', id, None, Some(new)),
        Message::Update { id, old, new } => (b'U', id, old.as_ref(), Some(new)),
        Message::Delete { id, old } => (b'D', id, Some(old), None),
        _ => return None,
    };
    let old = old.map(|old| tuple(if old.is_whole { b'O' } else { b'K' }, &old.values));
    let new = new.map(|new| tuple(b'N', new));
    Some(
        [vec![tag], id.to_be_bytes().to_vec(), old.unwrap_or_default(), new.unwrap_or_default()]
            .concat(),
    )
}

#[test]
fn a_change_from_postgres_encodes_to_the_bytes_that_it_came_from() {
    let row = || vec![Value::Text("1"), Value::Null, Value::Unchanged, Value::Text("né")];
    let changes = [
        Message::Insert { id: 16384, new: row() },
        Message::Update { id: 16384, old: None, new: row() },
        Message::Update { id: 16384, old: Some(Old { is_whole: true, values: row() }), new: row() },
        Message::Delete { id: 16384, old: Old { is_whole: false, values: row() } },
    ];
    let others = [
        [vec![b'B'], vec![1; 8], vec![2; 8], vec![3; 4]].concat(),
        [vec![b'C', 0], vec![1; 8], vec![2; 8], vec![3; 8]].concat(),
        b"R\0\0\x40\0public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff".to_vec(),
        b"T\0\0\0\x02\0\0\0\x40\0\0\0\x40\x01".to_vec(),
    ];
    let samples = changes.iter().map(|change| encode(change).unwrap()).chain(others);
    fuzz::bytes(10_000, &Vec::from_iter(samples.map(|bytes| ((), bytes))), |(), input| {
        let encoded = encode(&pgoutput::parse(input)?);
        assert!(encoded.is_none_or(|bytes| input.starts_with(&bytes)));
        Ok(())
    });
}

fn column(native: &str, charset: Option<&str>) -> Attribute {
    let kind =
        if native.contains("binary") { PrimitiveType::Binary } else { PrimitiveType::String };
    Attribute {
        name: "c".into(),
        kind: kind.into(),
        native: native.into(),
        charset: charset.map(String::from),
        is_filled: false,
        version: Default::default(),
    }
}

/// The first byte says which kind of value the rest are.
fn logged(input: &[u8]) -> Logged {
    let Some((kind, rest)) = input.split_first() else { return Logged::NULL };
    let padded = [rest, &[0u8; 12][..]].concat();
    let mut it = &padded[..];
    match kind % 7 {
        0 => Logged::Bytes(rest.to_vec()),
        1 => Logged::Int(it.get_i64()),
        2 => Logged::UInt(it.get_u64()),
        3 => Logged::Float(it.get_f32()),
        4 => Logged::Double(it.get_f64()),
        5 => Logged::Date(
            it.get_u16(),
            it.get_u8(),
            it.get_u8(),
            it.get_u8(),
            it.get_u8(),
            it.get_u8(),
            it.get_u32(),
        ),
        _ => Logged::Time(
            it.get_u8() != 0,
            it.get_u32(),
            it.get_u8(),
            it.get_u8(),
            it.get_u8(),
            it.get_u32(),
        ),
    }
}

#[test]
fn any_value_from_mysql_becomes_text_or_is_refused() {
    let samples: [(&str, Option<&str>, &[u8]); 13] = [
        ("mediumint unsigned", None, b"\x01\xff\xff\xff\xff\xff\xff\xff\xfe"),
        ("bigint", None, b"\x02\x80\0\0\0\0\0\0\0"),
        ("float", None, b"\x03\x3f\xc0\0\0"),
        ("datetime(6)", None, b"\x05\x07\xea\x03\x01\x0a\0\0\0\0\0\x07"),
        ("time(6)", None, b"\x06\x01\0\0\0\x22\x16\x3b\x3b\0\0\0\x07"),
        ("timestamp(3)", None, b"\x001772359200.250"),
        ("bit(12)", None, b"\0\x0f\xff"),
        ("json", None, b"\0{\"a\": [1, 2.5]}"),
        ("binary(4)", None, b"\0\xff\x01"),
        ("varchar(9)", Some("utf16"), b"\0\xd8\x34\xdd\x1e"),
        ("varchar(9)", Some("cp932"), b"\0\x82\xa0"),
        ("enum('a','b')", Some("utf8mb4"), b"\x01\0\0\0\0\0\0\0\x02"),
        ("set('a','b')", Some("utf8mb4"), b"\0\x03"),
    ];
    let samples = samples.map(|(native, charset, value)| (column(native, charset), value.to_vec()));
    let labels = [b"a".to_vec(), b"b".to_vec()];
    fuzz::bytes(10_000, &samples, |column, input| {
        let labels = column.native.contains('\'').then_some(&labels[..]);
        let value = binlog_values::plain(BinlogValue::Value(logged(input)), labels).unwrap();
        let spelled = text(&value, column, Origin::Log)?;
        match (&value, spelled, column.native.as_str()) {
            (Logged::Bytes(bytes), Some(spelled), "binary(4)") => {
                let padded = hex::decode(&spelled[2..]).unwrap();
                assert!(padded.starts_with(bytes) && padded.len() == bytes.len().max(4));
            }
            (Logged::UInt(bits), Some(spelled), "bigint") => {
                assert_eq!(spelled, bits.cast_signed().to_string());
            }
            (Logged::Bytes(_), Some(spelled), _) if labels.is_some() => {
                assert!(["", "a", "b", "a,b"].contains(&spelled.as_str()));
            }
            _ => {}
        }
        Ok(())
    });
}
