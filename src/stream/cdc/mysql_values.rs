//! MySQL's values as text. A query and the binlog give some types in different forms.

use encoding_rs::Encoding;
use iceberg::spec::PrimitiveType;
use mysql_async::Value;

use super::Attribute;
use super::mysql_catalog::parts;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Query,
    Log,
}

fn decode(bytes: &[u8], charset: &str) -> Result<String> {
    let label = match charset {
        "ascii" | "utf8mb3" | "utf8mb4" => "utf-8",
        "utf16" | "ucs2" => "utf-16be",
        "utf16le" => "utf-16le",
        "cp932" => "sjis",
        "ujis" => "euc-jp",
        "euckr" => "euc-kr",
        "koi8r" => "koi8-r",
        other => other,
    };
    let encoding = Encoding::for_label(label.as_bytes());
    let encoding = encoding
        .ok_or_else(|| err!(Unsupported, "MySQL's character set {charset} is not supported"))?;
    let text = encoding.decode_without_bom_handling_and_without_replacement(bytes);
    text.map(Into::into).ok_or_else(|| err!(InvalidEncoding, "the text is not {charset}"))
}

/// The library can mistake the sign of a logged integer, so that goes by the column.
fn whole(value: i128, native: &str) -> i128 {
    let sizes = [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32)];
    let bits = sizes.into_iter().find(|it| it.0 == parts(native).0).map_or(64, |it| it.1);
    match native.contains(" unsigned") {
        true if value < 0 => value + (1 << bits),
        false if value >= 1 << (bits - 1) => value - (1 << bits),
        _ => value,
    }
}

pub fn text(value: &Value, column: &Attribute, origin: Origin) -> Result<Option<String>> {
    let (name, within) = parts(&column.native);
    let number = |bytes: &mut dyn Iterator<Item = &u8>| {
        bytes.fold(0u64, |sum, byte| sum << 8 | u64::from(*byte))
    };
    Ok(Some(match (value, name) {
        (Value::NULL | Value::Date(_, 0, ..) | Value::Date(_, _, 0, ..), _) => return Ok(None),
        (Value::Int(value), _) => whole((*value).into(), &column.native).to_string(),
        (Value::UInt(value), _) => whole((*value).into(), &column.native).to_string(),
        (Value::Float(value), "float") => value.to_string(),
        (Value::Float(value), _) => f64::from(*value).to_string(),
        (Value::Double(value), _) => value.to_string(),
        (Value::Date(year, month, day, ..), "date") => format!("{year:04}-{month:02}-{day:02}"),
        (Value::Date(year, month, day, hour, minute, second, micros), _) => {
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{micros:06}")
        }
        (Value::Time(is_negative, days, hours, minutes, seconds, micros), _) => {
            let (sign, hours) =
                (if *is_negative { "-" } else { "" }, u64::from(*days) * 24 + u64::from(*hours));
            format!("{sign}{hours:02}:{minutes:02}:{seconds:02}.{micros:06}")
        }
        (Value::Bytes(year), "year") if year == b"1900" => "0".into(),
        (Value::Bytes(seconds), "timestamp") => {
            let text = decode(seconds, "ascii")?;
            let (seconds, micros) = text.split_once('.').unwrap_or((&text, "0"));
            let moment = seconds.parse().ok().filter(|seconds| *seconds != 0);
            let moment = moment.and_then(|seconds| chrono::DateTime::from_timestamp(seconds, 0));
            return Ok(moment.map(|moment| format!("{}.{micros}", moment.naive_utc())));
        }
        (Value::Bytes(bits), "bit") => number(&mut bits.iter()).to_string(),
        (Value::Bytes(json), "json") => {
            let parsed = serde_json::from_slice::<serde_json::Value>(json);
            parsed.map_err(|error| err!(InvalidValue, "not valid JSON: {error}"))?.to_string()
        }
        (Value::Bytes(bytes), _)
            if column.kind.as_primitive_type() == Some(&PrimitiveType::Binary) =>
        {
            // The log leaves out a BINARY's padding.
            let length = within.parse::<u8>().ok().filter(|_| name == "binary");
            let width = usize::from(length.unwrap_or(0)) * 2;
            format!("\\x{:0<width$}", hex::encode(bytes))
        }
        (Value::Bytes(bytes), _) => match (&column.charset, origin) {
            (Some(charset), Origin::Log) => decode(bytes, charset)?,
            _ => decode(bytes, "utf8mb4")?,
        },
    }))
}
