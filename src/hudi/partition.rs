//! The values that a partition's path stands for.

use std::borrow::Cow;

use iceberg::spec::PrimitiveType;
use percent_encoding::percent_decode_str;

use super::config::Config;
use super::options::{DROPS_PARTITIONS, HIVE_STYLE, URL_ENCODE};
use crate::error::Result;
use crate::iceberg::partition::Tuple;
use crate::iceberg::value::Value;
use crate::iceberg::{self as lake};

/// Each stands for a null and for an empty string. The second is that of tables before Hudi 0.12.
pub const DEFAULT_FOLDERS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "default"];

fn parse(text: &str, kind: &PrimitiveType) -> Option<Value> {
    Some(match kind {
        PrimitiveType::String => Value::bytes(text),
        PrimitiveType::Boolean => Value::Bool(text.parse().ok()?),
        PrimitiveType::Int => Value::Int(text.parse::<i32>().ok()?.into()),
        PrimitiveType::Long => Value::Int(text.parse().ok()?),
        PrimitiveType::Date => {
            let date: chrono::NaiveDate = text.parse().ok()?;
            Value::Int(date.signed_duration_since(chrono::NaiveDate::default()).num_days())
        }
        _ => return None,
    })
}

/// Empty if the path doesn't tell for certain. The files' own columns then do, and nothing is pruned.
pub fn values(config: &Config, stand_in: &lake::Table, path: &str) -> Result<Tuple> {
    let (columns, is_only_source) =
        (&stand_in.default_partitioning()?.columns, config.is_on(DROPS_PARTITIONS));
    let folders = Vec::from_iter(path.split('/'));
    let values = columns.iter().zip(&folders).map(|(column, folder)| {
        let text = match config.is_on(HIVE_STYLE) {
            true => folder.strip_prefix(&column.field.name)?.strip_prefix('=')?,
            // Not every writer records that it names the columns.
            false if folder.contains('=') => return None,
            false => folder,
        };
        let text = match config.is_on(URL_ENCODE) {
            true => percent_decode_str(text).decode_utf8().ok()?,
            false if text.contains('%') && !is_only_source => return None,
            false => Cow::Borrowed(text),
        };
        match is_only_source {
            true if text == DEFAULT_FOLDERS[0] => Some(None),
            false if DEFAULT_FOLDERS.contains(&&*text) || text.is_empty() => None,
            _ => parse(&text, &column.source_type).map(Some),
        }
    });
    let is_plain = config.has_plain_partitions() && folders.len() == columns.len();
    match values.collect::<Option<Tuple>>().filter(|_| is_plain) {
        None if is_only_source && !config.partition_fields().is_empty() => bail!(
            Unsupported,
            "its files leave out the partition columns, and the path \"{path}\" doesn't give them"
        ),
        values => Ok(values.unwrap_or_default()),
    }
}

/// As a metastore has them: one text for each partition field.
pub fn texts(config: &Config, path: &str) -> Vec<String> {
    let (fields, is_encoded) = (config.partition_fields(), config.is_on(URL_ENCODE));
    let texts = fields.iter().zip(path.splitn(fields.len(), '/')).map(|(name, folder)| {
        let text = folder.strip_prefix(&format!("{name}=")).unwrap_or(folder);
        match is_encoded {
            true => percent_decode_str(text).decode_utf8_lossy().into(),
            false => text.into(),
        }
    });
    texts.collect()
}
