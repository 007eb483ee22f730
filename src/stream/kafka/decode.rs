//! From messages to the rows of a Kafka table.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::Field;
use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};

use super::format::Format;
use super::{Kafka, debezium};
use crate::error::{Error, Result};
use crate::iceberg::cells::{self, Cell};
use crate::iceberg::types::{map_of, timestamptz};
use crate::storage::Storage;
use crate::stream::changes::Places;
use crate::stream::columns::{Columns, Form, Raw};
use crate::stream::records::Records;
use crate::stream::{Env, Item, Kind};

pub const METADATA: &[&str] = &["topic", "partition", "offset", "timestamp", "key", "headers"];

pub struct Decoder {
    key: Option<Format>,
    value: Format,
    key_fields: Vec<Field>,
    value_fields: Vec<Field>,
    pub columns: Columns,
    storage: Arc<Storage>,
}

fn metadata(key: &str, messages: &[&OwnedMessage]) -> Result<ArrayRef> {
    let (all, binary) = (messages.iter(), arrow::datatypes::DataType::Binary);
    Ok(match key {
        "topic" => Arc::new(StringArray::from_iter_values(all.map(|it| it.topic()))),
        "partition" => Arc::new(Int32Array::from_iter_values(all.map(|it| it.partition()))),
        "offset" => Arc::new(Int64Array::from_iter_values(all.map(|it| it.offset()))),
        "timestamp" => {
            let micros = all.map(|it| it.timestamp().to_millis()?.checked_mul(1000));
            Arc::new(TimestampMicrosecondArray::from_iter(micros).with_data_type(timestamptz()))
        }
        "key" => Arc::new(BinaryArray::from_iter(all.map(|it| it.key()))),
        _ => {
            let of_message = |message: &&OwnedMessage| {
                let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
                let last: std::collections::BTreeMap<_, _> =
                    headers.map(|it| (it.key, it.value)).collect();
                vec![Cell::map(last)]
            };
            let schema = cells::schema([("", map_of(arrow::datatypes::DataType::Utf8, binary))]);
            cells::batch(&schema, &Vec::from_iter(all.map(of_message)))?.column(0).clone()
        }
    })
}

fn schema_id(format: Option<&Format>, bytes: Option<&[u8]>) -> Option<u32> {
    if let Format::Avro(avro) = format? { avro.split(bytes?).ok()?.0 } else { None }
}

/// One row for each of `parts`, which share an Avro schema. A missing part is a row of nulls.
async fn rows(
    format: &mut Format,
    parts: &[Option<&[u8]>],
    fields: &[Field],
    storage: &Arc<Storage>,
) -> Result<Raw> {
    let (kinds, places): (_, Places) =
        (vec![Kind::Insert; parts.len()], Arc::new(|_| String::new()));
    let id = parts.iter().find_map(|part| schema_id(Some(format), *part));
    let Format::Avro(avro) = format else {
        let mut records = Records::default();
        for part in parts {
            records.begin(Kind::Insert);
            let filled = part.map_or(Ok(()), |bytes| format.fill(bytes, fields, &mut records));
            filled.unwrap_or_else(|error| records.fail(error));
        }
        let form = if matches!(format, Format::Json) { Form::Json } else { Form::Text(None) };
        return Ok(records.finish(|_| form.clone(), places));
    };
    let layout = match id.is_some() || avro.has_file() {
        true => avro.layout(id, storage).await,
        false => Err(err!(InvalidValue, "the message has no schema")),
    };
    let mut raw = Raw::new(Vec::new(), kinds, places);
    let read = |bytes| {
        avro.split(bytes).and_then(|(_, datum)| layout.as_ref().map_err(Error::clone)?.read(datum))
    };
    let mut cells = Vec::new();
    for (row, part) in parts.iter().enumerate() {
        cells.push(match part.map(read) {
            Some(Err(error)) if !error.is_of_value() => return Err(error),
            Some(Err(error)) => {
                raw.faults.insert(row, error).map(|_| Vec::new()).unwrap_or_default()
            }
            row => row.and_then(Result::ok).unwrap_or_default(),
        });
    }
    if let Ok(layout) = layout {
        raw.values =
            Raw::typed(&cells::batch(&layout.schema, &cells)?, Vec::new(), raw.places.clone())
                .values;
    }
    Ok(raw)
}

impl Decoder {
    pub async fn new(kafka: &Kafka, env: &Env) -> Result<Self> {
        let (all, is_key) =
            (kafka.columns.physical(), |it: &Field| kafka.key_columns.contains(it.name()));
        let key_fields =
            kafka.key_columns.iter().flat_map(|name| all.iter().find(|it| it.name() == name));
        let (mut key, mut value) = (kafka.key.clone(), kafka.value.clone());
        for format in key.iter_mut().chain([&mut value]) {
            if let Format::Avro(avro) = format
                && avro.has_file()
            {
                avro.layout(None, &env.storage).await?;
            }
        }
        Ok(Self {
            key_fields: key_fields.cloned().collect(),
            value_fields: all
                .iter()
                .filter(|it| kafka.value_has_key || !is_key(it))
                .cloned()
                .collect(),
            columns: kafka.columns.clone(),
            storage: env.storage.clone(),
            key,
            value,
        })
    }

    pub async fn decode(&mut self, messages: &Arc<[OwnedMessage]>) -> Result<Vec<Item>> {
        let (mut items, mut run, mut run_ids) = (Vec::new(), Vec::new(), [None; 2]);
        for (at, message) in messages.iter().enumerate() {
            let ids = [
                schema_id(self.key.as_ref(), message.key()),
                schema_id(Some(&self.value), message.payload()),
            ];
            let truncates = matches!(self.value, Format::Debezium)
                && message.payload().is_some_and(debezium::is_truncation);
            if truncates
                || ids
                    .iter()
                    .zip(run_ids)
                    .any(|(own, run)| own.zip(run).is_some_and(|(a, b)| a != b))
            {
                items.extend(self.decode_run(messages, std::mem::take(&mut run)).await?);
                run_ids = [None; 2];
            }
            run_ids = [ids[0].or(run_ids[0]), ids[1].or(run_ids[1])];
            if truncates {
                items.push(Item::Truncate(None));
            } else if message.payload().is_some() || self.key.is_some() {
                run.push(at);
            }
        }
        items.extend(self.decode_run(messages, run).await?);
        Ok(items)
    }

    /// Also gives the message of each row.
    fn events(&self, messages: &[OwnedMessage], run: Vec<usize>) -> (Raw, Vec<usize>) {
        let (mut records, mut origins) = (Records::default(), Vec::new());
        for at in run {
            if let Err(error) = debezium::add(
                messages[at].payload().unwrap_or_default(),
                &self.columns,
                &mut records,
            ) {
                records.begin(Kind::Insert);
                records.fail(error);
            }
            origins.resize(records.count(), at);
        }
        (records.finish(|_| Form::Json, Arc::new(|_| String::new())), origins)
    }

    async fn decode_run(
        &mut self,
        messages: &Arc<[OwnedMessage]>,
        run: Vec<usize>,
    ) -> Result<Vec<Item>> {
        let values = Vec::from_iter(run.iter().map(|at| messages[*at].payload()));
        let (mut raw, origins) = match self.value {
            Format::Debezium => self.events(messages, run),
            _ => (rows(&mut self.value, &values, &self.value_fields, &self.storage).await?, run),
        };
        let own = Vec::from_iter(origins.iter().map(|at| &messages[*at]));
        if let Some(format) = &mut self.key {
            let keys = Vec::from_iter(own.iter().map(|message| message.key()));
            let mut keys = rows(format, &keys, &self.key_fields, &self.storage).await?;
            let is_key = |name: &String| {
                self.key_fields.iter().any(|it| it.name().eq_ignore_ascii_case(name))
            };
            raw.values.retain(|value| !is_key(&value.0));
            raw.values.extend(keys.values.into_iter().filter(|value| is_key(&value.0)));
            raw.faults.append(&mut keys.faults);
            raw.kinds = values
                .iter()
                .map(|value| value.map_or(Kind::KeyDelete, |_| Kind::Upsert))
                .collect();
        }
        for key in METADATA.iter().filter(|key| self.columns.wants(key)) {
            raw.metadata.push((key, metadata(key, &own)?));
        }
        // The places outlive the batch, so they don't hold on to its messages.
        let mut starts = Vec::from_iter(own.iter().map(|it| it.topic()).enumerate());
        starts.dedup_by_key(|it| it.1);
        let topics = Vec::from_iter(starts.into_iter().map(|(row, topic)| (row, topic.to_owned())));
        let offsets = Vec::from_iter(own.iter().map(|it| (it.partition(), it.offset())));
        raw.places = Arc::new(move |row| {
            let topic = topics.iter().rfind(|it| it.0 <= row).map_or("", |it| &it.1);
            format!("topic {topic}, partition {}, offset {}", offsets[row].0, offsets[row].1)
        });
        self.columns.learn(&raw)?;
        self.columns
            .fit(raw, Some(&|row| own[row].payload().or(own[row].key()).unwrap_or_default().into()))
    }
}
