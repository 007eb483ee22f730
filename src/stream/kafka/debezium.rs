//! Debezium's change events in JSON, with or without Kafka Connect's schema.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveTime};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::format::text;
use crate::error::Result;
use crate::files::{MAX_COLUMNS, members};
use crate::iceberg::value::MICROS_PER_DAY;
use crate::stream::Kind;
use crate::stream::columns::Columns;
use crate::stream::records::Records;

const UNAVAILABLE: &str = "__debezium_unavailable_value";

#[derive(Deserialize)]
struct Event<'a> {
    op: Option<String>,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    #[serde(borrow)]
    payload: Option<Box<Event<'a>>>,
    schema: Option<Member>,
}

/// A part of Kafka Connect's schema.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Member {
    field: String,
    #[serde(rename = "type")]
    kind: String,
    name: String,
    parameters: HashMap<String, String>,
    fields: Vec<Member>,
}

fn decimal(encoded: &str, scale: &str) -> Option<String> {
    let bytes =
        BASE64_STANDARD.decode(encoded).ok().filter(|bytes| (1..=16).contains(&bytes.len()))?;
    let mut wide = [if bytes[0] > 127 { 255 } else { 0 }; 16];
    wide[16 - bytes.len()..].copy_from_slice(&bytes);
    Some(format!("{}e{}", i128::from_be_bytes(wide), scale.parse::<i32>().ok()?.checked_neg()?))
}

/// A value that Debezium has encoded as a number or in Base64, as text that Tarn reads.
fn respelled(value: &str, member: Option<&Member>, column: Option<&DataType>) -> Option<String> {
    let name = member.map(|it| it.name.as_str()).unwrap_or_default();
    if let Some(encoded) = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        return match member.and_then(|it| it.parameters.get("scale")) {
            Some(scale) => decimal(encoded, scale),
            None if column == Some(&DataType::Binary)
                || member.is_some_and(|it| it.kind == "bytes") =>
            {
                Some(format!("\\x{}", hex::encode(BASE64_STANDARD.decode(encoded).ok()?)))
            }
            None => None,
        };
    }
    let (count, unit) = (value.parse::<i64>().ok()?, name.rsplit('.').next().unwrap_or_default());
    let micros = match (unit, column) {
        ("Date", _) | ("", Some(DataType::Date32)) => {
            return Some(
                DateTime::from_timestamp(count.checked_mul(86_400)?, 0)?.date_naive().to_string(),
            );
        }
        ("Timestamp" | "Time", _) => count.checked_mul(1000)?,
        ("MicroTimestamp" | "MicroTime", _) | ("", Some(DataType::Time64(_))) => count,
        ("NanoTimestamp" | "NanoTime", _) => count.div_euclid(1000),
        ("", Some(DataType::Timestamp(..))) if count.unsigned_abs() < 10u64.pow(14) => count * 1000,
        ("", Some(DataType::Timestamp(..))) => count,
        _ => return None,
    };
    // MySQL's TIME may be negative or many days, and must not wrap around to a time of day.
    let counts_from_midnight =
        unit.ends_with("Time") || (unit.is_empty() && matches!(column, Some(DataType::Time64(_))));
    if counts_from_midnight && !(0..MICROS_PER_DAY).contains(&micros) {
        return None;
    }
    let moment = DateTime::from_timestamp_micros(micros)?.naive_utc();
    let is_time = unit.ends_with("Time") || matches!(column, Some(DataType::Time64(_)));
    Some(if is_time { NaiveTime::to_string(&moment.time()) } else { moment.to_string() })
}

fn is_unavailable(value: &RawValue) -> bool {
    let (json, text) = (value.get(), value.get().trim_matches('"'));
    match json.as_bytes().first() {
        Some(b'[') => {
            serde_json::from_str::<[&str; 1]>(json).is_ok_and(|it| it == [UNAVAILABLE])
                || serde_json::from_str::<[u8; UNAVAILABLE.len()]>(json)
                    .is_ok_and(|it| it == UNAVAILABLE.as_bytes())
        }
        Some(b'{') => {
            json.contains(UNAVAILABLE)
                && members(json).is_ok_and(|it| it.len() == 1 && it[0].0 == UNAVAILABLE)
        }
        _ => {
            text == UNAVAILABLE
                || (text.starts_with("X19k") && text == BASE64_STANDARD.encode(UNAVAILABLE))
        }
    }
}

/// Adds a message's one or two records. On an error it has added none.
pub fn add(message: &[u8], columns: &Columns, records: &mut Records) -> Result<()> {
    let parsed = serde_json::from_str::<Event<'_>>(text(message)?);
    let mut outer =
        parsed.map_err(|error| err!(InvalidValue, "the message is no Debezium event: {error}"))?;
    let (schema, payload) = (outer.schema.take().unwrap_or_default(), outer.payload.take());
    let Event { op, before, after, .. } = payload.map_or(outer, |payload| *payload);
    let (before, after) = (
        before.map(|it| members(it.get())).transpose()?,
        after.map(|it| members(it.get())).transpose()?,
    );
    // Each key is looked for among the others.
    if before.iter().chain(&after).any(|row| row.len() > MAX_COLUMNS) {
        bail!(InvalidValue, "the Debezium event's row has more than {MAX_COLUMNS} keys");
    }
    let rows = match (op.as_deref(), &before, &after) {
        (Some("c" | "r"), _, Some(new)) => vec![(Kind::Insert, new)],
        (Some("u"), Some(old), Some(new)) => {
            vec![(Kind::UpdateBefore, old), (Kind::UpdateAfter, new)]
        }
        (Some("u"), None, Some(new)) => vec![(Kind::Upsert, new)],
        (Some("d"), Some(old), _) => vec![(Kind::Delete, old)],
        (Some("m"), ..) => Vec::new(),
        _ => bail!(InvalidValue, "the Debezium event has no op of c, r, u or d, or lacks its row"),
    };
    let described =
        schema.fields.iter().find(|it| it.field == "after").map_or(&[][..], |it| &it.fields);
    for (kind, row) in rows {
        records.begin(kind);
        for (name, value) in row {
            let old = || before.iter().flatten().find(|old| old.0 == *name).map(|old| old.1);
            let value = match is_unavailable(value) {
                false => *value,
                true if let Some(old) =
                    old().filter(|old| !is_unavailable(old) && old.get() != "null") =>
                {
                    old
                }
                true => {
                    records.keep(name);
                    continue;
                }
            };
            match respelled(
                value.get(),
                described.iter().find(|it| it.field == *name),
                columns.type_of(name),
            ) {
                Some(text) => records.set(name, &serde_json::to_string(&text)?),
                None if value.get() == "null" => {}
                None => records.set(name, value.get()),
            }
        }
    }
    Ok(())
}

/// Whether it says that the table was truncated.
pub fn is_truncation(message: &[u8]) -> bool {
    // Nearly every event has a row, and so needs no second parse.
    let may_be = text(message).is_ok_and(|text| text.contains("\"t\""));
    may_be
        && serde_json::from_slice::<Event<'_>>(message).is_ok_and(|event| {
            event.payload.map_or(event.op, |inner| inner.op).as_deref() == Some("t")
        })
}

#[cfg(test)]
mod fuzz {
    use std::sync::Arc;

    use iceberg::spec::{NestedField, PrimitiveType};

    use super::*;
    use crate::fuzz;
    use crate::stream::columns::Form;
    use crate::stream::{Connector, Item};

    const SAMPLES: [&str; 4] = [
        r#"{"op": "c", "before": null, "after": {"id": 1, "name": "n\u00e9", "price": 1.5,
            "day": 20513, "time": 36000000000, "at": 1772359200000, "raw": "AP8=", "new": true}}"#,
        r#"{"op": "u", "before": {"id": 1, "name": "a"},
            "after": {"id": 1, "name": "__debezium_unavailable_value", "raw": ["__debezium_unavailable_value"]}}"#,
        r#"{"op": "d", "before": {"id": 2}, "after": null}"#,
        r#"{"schema": {"fields": [{"field": "after", "fields": [
                {"field": "price", "type": "bytes", "parameters": {"scale": "2"}},
                {"field": "time", "name": "io.debezium.time.Time"},
                {"field": "at", "name": "io.debezium.time.NanoTimestamp"}]}]},
            "payload": {"op": "r", "after": {"id": 3, "price": "z8c=", "time": 1000, "at": -1}}}"#,
    ];

    /// A bad record must be set aside, and never stop the pipeline.
    fn check(message: &[u8]) -> Result<()> {
        use PrimitiveType as P;
        let columns = [
            ("id", P::Int),
            ("name", P::String),
            ("price", P::Decimal { precision: 10, scale: 2 }),
            ("day", P::Date),
            ("time", P::Time),
            ("at", P::Timestamp),
            ("raw", P::Binary),
        ];
        let columns = columns.map(|(name, kind)| NestedField::optional(0, name, kind.into()));
        let connector = Connector { columns: columns.to_vec(), ..Connector::default() };
        let (mut columns, mut records) =
            (Columns::new(&connector, true).unwrap(), Records::default());
        let added = add(message, &columns, &mut records);
        let count = records.count();
        assert!(added.is_ok() || count == 0, "a refused event left a record");
        assert!(added.is_err() || !is_truncation(message), "a truncation has rows");
        added?;
        let raw = records.finish(|_| Form::Json, Arc::new(|_| String::new()));
        let (mut rows, mut faults) = (0, Vec::new());
        for item in columns.items(raw).unwrap() {
            match item {
                Item::Rows(_, changes) => rows += changes.kinds.len(),
                Item::Rejected(rejected) => faults.push(rejected.error),
                _ => {}
            }
        }
        assert_eq!(rows + faults.len(), count);
        faults.pop().map_or(Ok(()), Err)
    }

    #[test]
    fn each_record_of_a_mutant_event_is_a_row_or_is_rejected() {
        fuzz::tokens(2000, &SAMPLES.map(|text| ((), text)), |(), text| check(text.as_bytes()));
    }

    #[test]
    fn each_record_of_a_damaged_event_is_a_row_or_is_rejected() {
        let samples = SAMPLES.map(|text| ((), text.as_bytes().to_vec()));
        fuzz::bytes(2000, &samples, |(), message| check(message));
    }

    #[test]
    fn a_time_of_more_than_a_day_is_rejected() {
        assert!(check(br#"{"op": "c", "after": {"time": 90000000000}}"#).is_err());
    }
}
