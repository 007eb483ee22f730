//! From what CREATE TABLE declares to `hoodie.properties` and an Avro schema.

use std::collections::{BTreeSet, HashSet};

use iceberg::spec::{NestedField, PrimitiveType, Transform, Type};
use serde_json::{Value as Json, json};

use super::config::Config;
use super::options::*;
use super::{Table, schema};
use crate::catalog::{ObjectName, Properties};
use crate::error::Result;
use crate::iceberg::avro::safe_name;
use crate::iceberg::define::Definition;
use crate::iceberg::evolve::{ColumnPath, Part};
use crate::iceberg::types::sql_name;

/// Whose defaults a table gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    Spark,
    Flink,
}

pub struct Declared<'a> {
    pub definition: &'a Definition,
    pub options: &'a Options,
    /// The columns that are timestamps with at most three places.
    pub millis: &'a [String],
    pub spelling: Spelling,
}

fn nullable(field: &NestedField, plain: Json) -> Json {
    if field.required { plain } else { json!(["null", plain]) }
}

/// A member of the record whose full name is `outer`.
pub fn avro_field(field: &NestedField, outer: &str, is_millis: bool) -> Result<Json> {
    if safe_name(&field.name) != field.name || field.name.starts_with("_hoodie_") {
        bail!(
            InvalidArgument,
            "a Hudi table can't have a column \"{}\": a name has only ASCII letters, digits and _, \
             and doesn't start with a digit or _hoodie_",
            field.name
        );
    }
    let plain = avro_type(&field.field_type, &field.name, outer, is_millis);
    let plain = plain.map_err(|error| error.context(format!("column \"{}\"", field.name)))?;
    let mut member = json!({"name": field.name, "type": nullable(field, plain)});
    if !field.required {
        member["default"] = Json::Null;
    }
    field.doc.iter().for_each(|doc| member["doc"] = json!(doc));
    Ok(member)
}

fn avro_record<'a>(
    fields: impl Iterator<Item = &'a NestedField>,
    (name, outer): (&str, &str),
    millis: &[String],
) -> Result<Json> {
    let (own, mut names) = (format!("{outer}.{name}"), HashSet::new());
    let fields = fields.map(|field| match names.insert(field.name.to_lowercase()) {
        true => avro_field(field, &own, millis.contains(&field.name)),
        false => bail!(DuplicateColumn, "column \"{}\" is given more than once", field.name),
    });
    let fields = fields.collect::<Result<Vec<_>>>()?;
    Ok(json!({"type": "record", "name": name, "namespace": outer, "fields": fields}))
}

fn avro_type(kind: &Type, name: &str, outer: &str, is_millis: bool) -> Result<Json> {
    use PrimitiveType as P;
    let within = |field: &NestedField| {
        avro_type(&field.field_type, name, outer, false).map(|plain| nullable(field, plain))
    };
    let unit = if is_millis { "timestamp-millis" } else { "timestamp-micros" };
    Ok(match kind {
        Type::Struct(members) => {
            let name = format!("{name}_record");
            avro_record(members.fields().iter().map(AsRef::as_ref), (&name, outer), &[])?
        }
        Type::List(list) => json!({"type": "array", "items": within(&list.element_field)?}),
        Type::Map(map) if *map.key_field.field_type == P::String.into() => {
            json!({"type": "map", "values": within(&map.value_field)?})
        }
        Type::Primitive(
            plain @ (P::Boolean | P::Int | P::Long | P::Float | P::Double | P::String),
        ) => {
            json!(plain.to_string())
        }
        Type::Primitive(P::Binary) => json!("bytes"),
        Type::Primitive(P::Date) => json!({"type": "int", "logicalType": "date"}),
        Type::Primitive(P::Time) => json!({"type": "long", "logicalType": "time-micros"}),
        Type::Primitive(P::Timestamptz) => json!({"type": "long", "logicalType": unit}),
        // Flink's type for it. Not every reader knows Avro's local timestamps.
        Type::Primitive(P::Timestamp) => {
            json!({"type": "long", "logicalType": unit, "adjust-to-utc": false})
        }
        Type::Primitive(P::Decimal { precision, scale }) => json!({
            "type": "fixed", "name": "fixed", "namespace": format!("{outer}.{name}"),
            "size": Type::decimal_required_bytes(*precision)?,
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        other => bail!(Unsupported, "a Hudi table can't store {}", sql_name(other)),
    })
}

impl Declared<'_> {
    /// The fixed options, with the key and the partitions, and with `columns` spelled as they are.
    fn fixed(&self, columns: &[&str]) -> Result<Properties> {
        let find = |part: &Part| match part.find(columns, |name| name) {
            Some(name) => Ok(*name),
            None => bail!(UndefinedColumn, "column \"{}\" does not exist", part.name),
        };
        let plain = |path: &ColumnPath| match &path.0[..] {
            [only] => find(only),
            _ => bail!(Unsupported, "a Hudi table's key and partitions can't be within a struct"),
        };
        let mut fixed = self.options.fixed.clone();
        for key in [KEY_FIELDS, PARTITION_FIELDS, ORDERING_FIELD, BUCKET_FIELDS] {
            if let Some(list) = fixed.get_mut(key) {
                let names = list.split(',').filter(|it| !["", "no_precombine"].contains(it));
                let names = names.map(|name| find(&Part { name: name.into(), exact: false }));
                *list = names.collect::<Result<Vec<_>>>()?.join(",");
            }
        }
        let partitions = self.definition.partitioning.iter().map(|it| match it.term.transform {
            Transform::Identity if it.name.is_none() => plain(&it.term.column),
            _ => bail!(Unsupported, "a Hudi table is partitioned only by plain columns"),
        });
        let key = self.definition.primary_key.iter().map(plain);
        let declared = [
            (KEY_FIELDS, key.collect::<Result<Vec<_>>>()?.join(",")),
            (PARTITION_FIELDS, partitions.collect::<Result<Vec<_>>>()?.join(",")),
        ];
        for (key, list) in declared.into_iter().filter(|it| !it.1.is_empty()) {
            if fixed.insert(key.into(), list.clone()).is_some_and(|other| other != list) {
                bail!(InvalidArgument, "the options give another {key} than the statement, {list}");
            }
        }
        Ok(fixed)
    }

    pub(super) fn config(&self, name: &ObjectName) -> Result<Config> {
        let names = Vec::from_iter(self.definition.columns.iter().map(|it| it.name.as_str()));
        let (mut properties, is_flinks) = (self.fixed(&names)?, self.spelling == Spelling::Flink);
        let mut usual = |key: &str, value: &str| -> String {
            properties.entry(key.into()).or_insert(value.into()).clone()
        };
        let flinks = |column| if is_flinks && names.contains(&column) { column } else { "" };
        let key = usual(KEY_FIELDS, flinks("uuid"));
        let ordering = usual(ORDERING_FIELD, if key.is_empty() { "" } else { flinks("ts") });
        let payload = match ordering.is_empty() {
            true => "OverwriteWithLatestAvroPayload",
            false => "DefaultHoodieRecordPayload",
        };
        usual(PAYLOAD, &format!("org.apache.hudi.common.model.{payload}"));
        let generator = match usual(PARTITION_FIELDS, "") {
            none if none.is_empty() => "Nonpartitioned",
            fields if fields.contains(',') || key.contains(',') => "Complex",
            _ => "Simple",
        };
        usual(KEY_GENERATOR, &format!("org.apache.hudi.keygen.{generator}KeyGenerator"));
        // A primary key is the whole table's. Spark's `primaryKey` is a partition's.
        let is_global = is_flinks || !self.definition.primary_key.is_empty();
        if usual(INDEX, if is_global { "GLOBAL_SIMPLE" } else { "SIMPLE" }) == "BUCKET" {
            usual(BUCKETS, "4");
            usual(BUCKET_FIELDS, &key);
        }
        usual(TYPE, "COPY_ON_WRITE");
        usual(VERSION, "6");
        usual(HIVE_STYLE, &(!is_flinks).to_string());
        usual(URL_ENCODE, "true");
        let table = usual(NAME, &name.name);

        let columns = Vec::from_iter(self.definition.columns.iter().map(|column| NestedField {
            required: column.required || key.split(',').any(|name| name == column.name),
            ..column.clone()
        }));
        let (record, outer) =
            (safe_name(&table) + "_record", format!("hoodie.{}", safe_name(&table)));
        let schema = avro_record(columns.iter(), (&record, &outer), self.millis)?;
        let checksum = crc32fast::hash(format!("{}.{table}", name.namespace).as_bytes());
        let settled = [
            ("hoodie.database.name", name.namespace.clone()),
            ("hoodie.table.checksum", checksum.to_string()),
            (schema::CREATED, schema.to_string()),
            ("hoodie.timeline.layout.version", "1".into()),
            ("hoodie.table.timeline.timezone", "UTC".into()),
            ("hoodie.archivelog.folder", "archived".into()),
            (DROPS_PARTITIONS, "false".into()),
            (IS_OWN, "true".into()),
        ];
        properties.extend(settled.map(|(key, value)| (key.into(), value)));
        properties.extend(self.options.tunable.clone());
        properties.retain(|_, value| !value.is_empty());
        Config::new(properties)
    }

    /// Checks it against a table that exists, and gives the properties that are new to that.
    pub fn news_for(&self, table: &Table) -> Result<Properties> {
        let own = table.columns()?;
        let own = own.as_struct().fields();
        // Engines disagree on which timestamps have a zone, and a statement folds its names.
        let spelled = |field: &NestedField| {
            let kind =
                sql_name(&field.field_type).to_lowercase().replace("timestamptz", "timestamp");
            format!(
                "{} {}",
                field.name.to_lowercase(),
                kind.replace(" not null", "").replace('"', "")
            )
        };
        let (declared, found) = (
            BTreeSet::from_iter(self.definition.columns.iter().map(spelled)),
            BTreeSet::from_iter(own.iter().map(|field| spelled(field))),
        );
        if let Some(odd) =
            declared.symmetric_difference(&found).next().filter(|_| !declared.is_empty())
        {
            bail!(
                TypeMismatch,
                "only one of the statement and the Hudi table has the column {odd}"
            );
        }
        let mut news = self.options.tunable.clone();
        for (key, value) in self.fixed(&Vec::from_iter(own.iter().map(|it| it.name.as_str())))? {
            let recorded = match key.as_str() {
                ORDERING_FIELD => table.config.precombine_fields().join(","),
                PARTITION_FIELDS => table.partition_fields().join(","),
                _ => table.config.get(&key).unwrap_or_default().into(),
            };
            // Flink and Spark record no index, so the first to declare one settles it.
            let is_of_index = [INDEX, BUCKETS, BUCKET_FIELDS, BUCKET_ENGINE].contains(&&*key);
            if is_of_index && table.config.get(INDEX).is_none() {
                news.insert(key, value);
            } else if !recorded.eq_ignore_ascii_case(&value) {
                bail!(
                    InvalidArgument,
                    "the Hudi table has {key}={recorded}, which can't be {value}"
                );
            }
        }
        news.retain(|key, value| table.config.get(key) != Some(value));
        Ok(news)
    }
}
