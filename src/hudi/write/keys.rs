//! Record keys, partition paths and buckets, as Hudi's Java key generators spell them.

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Fields};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::error::Result;
use crate::hudi::config::Config;
use crate::hudi::options::*;
use crate::hudi::partition::DEFAULT_FOLDERS;
use crate::hudi::settings::refusal;
use crate::iceberg::{convert, types};

/// Hive's set.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b'*')
    .add(b'/')
    .add(b':')
    .add(b'=')
    .add(b'?')
    .add(b'\\')
    .add(b'{')
    .add(b'[')
    .add(b']')
    .add(b'^');
const EMPTY: &str = "__empty__";

/// A column's name and place.
type Named = (String, usize);

#[derive(Debug)]
pub struct Keys {
    pub record: Vec<Named>,
    pub partition: Vec<Named>,
    /// Those of the record key that a bucket is chosen by.
    hashed: Vec<Named>,
    /// A key is spelled `name:value,…`.
    is_labelled: bool,
    is_hive_style: bool,
    is_encoded: bool,
    /// How many folders deep every partition is. Readers look only at one depth.
    depth: usize,
}

fn texts(fields: &[Named], columns: &[ArrayRef]) -> Result<Vec<StringArray>> {
    let text = |(_, at): &Named| {
        Ok(convert::primitive(&columns[*at], &DataType::Utf8)?.as_string().clone())
    };
    fields.iter().map(text).collect()
}

/// `String.hashCode` over UTF-16 units, and `List.hashCode` over the hashes of its items.
fn java_hash(start: i32, parts: impl Iterator<Item = i32>) -> i32 {
    parts.fold(start, |hash, part| hash.wrapping_mul(31).wrapping_add(part))
}

impl Keys {
    /// `known` is the path of some partition, if the table has any.
    pub fn new(config: &Config, columns: &Fields, known: Option<&str>) -> Result<Self> {
        use DataType::*;
        let find = |names: Vec<&str>, role: &str| -> Result<Vec<Named>> {
            let find = |name: &str| match columns.find(name).map(|(at, it)| (at, it.data_type())) {
                Some((at, Utf8 | Int32 | Int64 | Boolean | Date32 | Decimal128(_, ..=6))) => {
                    Ok((name.to_owned(), at))
                }
                Some((_, kind)) => Err(refusal(format!(
                    "its {role} \"{name}\" is {}, which engines spell in different ways",
                    types::describe(kind)
                ))),
                None => Err(refusal(format!("its {role} \"{name}\" is not a plain column"))),
            };
            names.into_iter().map(find).collect()
        };
        let record = find(config.list(KEY_FIELDS), "key")?;
        let partition = find(config.partition_fields(), "partition column")?;
        let (mut hashed, chosen) = (record.clone(), config.list(BUCKET_FIELDS));
        hashed.retain(|(name, _)| chosen.is_empty() || chosen.contains(&name.as_str()));
        if hashed.len() < chosen.len() {
            bail!(InvalidArgument, "'{BUCKET_FIELDS}' must be a part of the record key");
        }
        let class =
            config.get(KEY_GENERATOR).unwrap_or("org.apache.hudi.keygen.SimpleKeyGenerator");
        let kind = class
            .strip_prefix("org.apache.hudi.keygen.")
            .and_then(|it| it.strip_suffix("KeyGenerator"));
        let is_complex = match kind.map(|kind| kind.trim_end_matches("Avro")) {
            Some("Complex") => true,
            Some("Simple") => partition.len() > 1,
            Some("Nonpartitioned") if partition.is_empty() => false,
            _ => return Err(refusal(format!("its keys are made by {class}"))),
        };
        if is_complex && record.len() == 1 && !config.is_on(IS_OWN) {
            return Err(refusal("Hudi's releases spell a complex key of one column in two ways"));
        }
        Ok(Self {
            is_labelled: is_complex || record.len() > 1,
            is_hive_style: config.is_on(HIVE_STYLE),
            is_encoded: config.is_on(URL_ENCODE),
            depth: known.map_or(partition.len(), |path| path.split('/').count()),
            record,
            partition,
            hashed,
        })
    }

    /// The table must have a key.
    pub fn record_keys(&self, columns: &[ArrayRef]) -> Result<StringArray> {
        let (mut parts, mut keys) = (texts(&self.record, columns)?, StringBuilder::new());
        for ((name, _), part) in self.record.iter().zip(&parts) {
            if part.null_count() > 0 {
                bail!(NotNull, "null value in column \"{name}\", which is in the record key");
            } else if self.record.len() == 1 && part.iter().any(|value| value == Some("")) {
                bail!(InvalidValue, "column \"{name}\" is the record key, so it can't be empty");
            }
        }
        if !self.is_labelled {
            return Ok(parts.swap_remove(0));
        }
        let (labels, mut key) =
            (Vec::from_iter(self.record.iter().map(|it| format!(",{}:", it.0))), String::new());
        for row in 0..parts[0].len() {
            key.clear();
            for (label, value) in labels.iter().zip(parts.iter().map(|part| part.value(row))) {
                if value == EMPTY
                    || (value.contains(',') && labels.iter().any(|it| value.contains(it)))
                {
                    bail!(
                        InvalidValue,
                        "a record key with \"{value}\" in it could be taken for another"
                    );
                }
                key.extend([label.as_str(), if value.is_empty() { EMPTY } else { value }]);
            }
            keys.append_value(&key[1..]);
        }
        Ok(keys.finish())
    }

    pub fn buckets(&self, columns: &[ArrayRef], count: u32) -> Result<Vec<u32>> {
        let parts = texts(&self.hashed, columns)?;
        let bucket = |row: usize| {
            let of_text =
                |part: &StringArray| java_hash(0, part.value(row).encode_utf16().map(i32::from));
            (java_hash(1, parts.iter().map(of_text)) & i32::MAX).unsigned_abs() % count
        };
        Ok((0..columns[0].len()).map(bucket).collect())
    }

    /// The folder for one column's value.
    pub fn folder(&self, name: &str, value: Option<&str>) -> String {
        let mut folder = if self.is_hive_style { format!("{name}=") } else { String::new() };
        for c in value.filter(|it| !it.is_empty()).unwrap_or(DEFAULT_FOLDERS[0]).chars() {
            match c {
                '.' if self.is_encoded && folder.is_empty() => folder.push_str("%2E"),
                _ if self.is_encoded && c.is_ascii() => {
                    folder.extend(utf8_percent_encode(c.encode_utf8(&mut [0; 4]), ESCAPED))
                }
                _ => folder.push(c),
            }
        }
        folder
    }

    pub fn paths(&self, columns: &[ArrayRef]) -> Result<StringArray> {
        let (parts, mut paths) = (texts(&self.partition, columns)?, StringBuilder::new());
        let values = |row| parts.iter().map(move |it| it.is_valid(row).then(|| it.value(row)));
        let mut path = String::new();
        for row in 0..columns[0].len() {
            if !parts.is_empty() && (row == 0 || values(row).ne(values(row - 1))) {
                let folders = self.partition.iter().zip(values(row));
                path =
                    Vec::from_iter(folders.map(|(it, value)| self.folder(&it.0, value))).join("/");
                let is_odd = |it: &str| {
                    it.is_empty() || it.starts_with('.') || it.contains(char::is_control)
                };
                if path.split('/').count() != self.depth || path.split('/').any(is_odd) {
                    bail!(
                        InvalidValue,
                        "\"{path}\" can't be the path of one of this table's partitions"
                    );
                }
            }
            paths.append_value(&path);
        }
        Ok(paths.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::java_hash;

    #[test]
    fn strings_hash_as_in_java() {
        let hash = |text: &str| java_hash(0, text.encode_utf16().map(i32::from));
        assert_eq!(["", "hello", "polygenelubricants"].map(hash), [0, 99162322, i32::MIN]);
    }
}
