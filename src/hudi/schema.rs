//! A table's Avro schema, as the stand-in that the Iceberg layer's reader takes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::Fields;
use iceberg::spec::{NestedField, PrimitiveType, Transform};
use serde_json::Value as Json;

use super::config::Config;
use super::options::{DROPS_PARTITIONS, INDEX, KEY_FIELDS};
use crate::error::Result;
use crate::iceberg::define::Definition;
use crate::iceberg::evolve::{ColumnPath, Part, PartitionField, Term};
use crate::iceberg::properties::ORDERING_COLUMN;
use crate::iceberg::read::Column;
use crate::iceberg::read::avro::shape;
use crate::iceberg::{self as lake, Io, types};

pub const COMMIT_TIME: &str = "_hoodie_commit_time";
pub const SEQUENCE: &str = "_hoodie_commit_seqno";
pub const RECORD_KEY: &str = "_hoodie_record_key";
pub const OPERATION: &str = "_hoodie_operation";
/// The property with the schema that the table was made with.
pub const CREATED: &str = "hoodie.table.create.schema";

/// Every file has these before the table's own columns.
pub const META_COLUMNS: [&str; 5] =
    [COMMIT_TIME, SEQUENCE, RECORD_KEY, "_hoodie_partition_path", "_hoodie_file_name"];

fn text_column(name: &str) -> NestedField {
    NestedField::optional(0, name, PrimitiveType::String.into())
}

/// A request for one of the columns that `*` leaves out, if `name` is one.
pub fn meta_column(name: &str) -> Option<Column> {
    META_COLUMNS.contains(&name).then(|| Column::Field(text_column(name).into()))
}

pub fn meta_columns() -> impl Iterator<Item = Column> {
    META_COLUMNS.into_iter().filter_map(meta_column)
}

#[derive(Debug, Clone)]
pub struct Schema {
    /// In Avro's JSON.
    pub text: Arc<str>,
    /// The table's own columns, in Avro's units.
    pub avro: Fields,
    /// With the table's own columns, and then the meta columns.
    pub stand_in: lake::Table,
    /// Tells it from any other schema.
    pub digest: u128,
}

fn identity(name: &str) -> PartitionField {
    let column = ColumnPath(vec![Part { name: name.into(), exact: true }]);
    PartitionField { term: Term { transform: Transform::Identity, column }, name: None }
}

fn parse(json: &str) -> Result<Fields> {
    let json = serde_json::from_str(json).map_err(|e| err!(Corrupt, "its Avro schema: {e}"))?;
    Ok(shape::of_rows(&json)?.1)
}

impl Schema {
    pub fn new(io: &Arc<Io>, location: &str, config: &Config, json: &str) -> Result<Self> {
        let created = config.get(CREATED);
        let is_own = |name: &str| !META_COLUMNS.contains(&name) && name != OPERATION;
        let avro: Fields = parse(json)?.iter().filter(|it| is_own(it.name())).cloned().collect();
        let column = |field: &arrow::datatypes::Field| -> Result<NestedField> {
            Ok(NestedField::optional(0, field.name(), types::from_arrow(field.data_type(), true)?))
        };
        let mut columns = avro.iter().map(|field| column(field)).collect::<Result<Vec<_>>>()?;

        let partitions = config.partition_fields();
        if config.is_on(DROPS_PARTITIONS) {
            let declared = created.map(parse).transpose()?.unwrap_or_default();
            for name in partitions.iter().filter(|name| avro.find(name).is_none()) {
                let known = declared.find(name).map(|(_, field)| column(field));
                columns.push(known.unwrap_or_else(|| Ok(text_column(name)))?);
            }
        }
        let is_plain = |name: &&str| {
            columns.iter().any(|column| column.name == *name && column.field_type.is_primitive())
        };
        let partitioning = match partitions.iter().all(is_plain) {
            true => partitions.iter().map(|name| identity(name)).collect(),
            false => Vec::new(),
        };
        columns.extend(META_COLUMNS.map(text_column));
        let digest = twox_hash::XxHash3_128::oneshot(format!("{columns:?}").as_bytes());
        let definition = Definition { columns, partitioning, ..Definition::default() };
        Ok(Self { text: json.into(), avro, stand_in: definition.stand_in(io, location)?, digest })
    }

    /// The table's own columns.
    pub fn own(&self) -> &[iceberg::spec::NestedFieldRef] {
        let all = self.stand_in.schema().as_struct().fields();
        &all[..all.len() - META_COLUMNS.len()]
    }

    /// A table that has its own columns alone, with their NOT NULL and their comments.
    pub fn definition(&self, config: &Config) -> Result<lake::Table> {
        let avro: Json = serde_json::from_str(&self.text)?;
        let declared = avro["fields"].as_array().into_iter().flatten();
        let declared: HashMap<_, _> = declared.map(|it| (it["name"].as_str(), it)).collect();
        let columns = self.own().iter().map(|column| {
            let field = declared.get(&Some(&column.name));
            let doc = field.and_then(|it| it["doc"].as_str()).filter(|doc| !doc.is_empty());
            let required = field.is_some_and(|it| !it["type"].is_array() && it["type"] != "null");
            NestedField { required, doc: doc.map(Into::into), ..NestedField::clone(column) }
        });
        let partitions = self.stand_in.default_partitioning()?.columns.iter();
        let ordering = config.precombine_fields().into_iter().filter(|it| self.plain(it).is_some());
        let definition = Definition {
            columns: columns.collect(),
            partitioning: partitions.map(|it| identity(&it.field.name)).collect(),
            properties: ordering.map(|name| (ORDERING_COLUMN.into(), name.into())).collect(),
            ..Definition::default()
        };
        definition.stand_in(self.stand_in.io(), self.stand_in.metadata().location())
    }

    fn plain(&self, name: &str) -> Option<usize> {
        self.own().iter().position(|it| it.name == name && it.field_type.is_primitive())
    }

    /// The places of the columns that tell a row from every other: the record key's and, unless the
    /// index is global, the partition's. None if the table has no key of plain columns.
    pub fn key(&self, config: &Config) -> Vec<usize> {
        let is_global = match config.get(INDEX) {
            Some("BUCKET") => false,
            index => (config.flag("index.global.enabled"))
                .unwrap_or(index.is_some_and(|it| it.starts_with("GLOBAL"))),
        };
        let mut names = config.list(KEY_FIELDS);
        if !names.is_empty() && !is_global {
            names.extend(config.partition_fields());
        }
        let places: Option<BTreeSet<_>> = names.into_iter().map(|name| self.plain(name)).collect();
        places.into_iter().flatten().collect()
    }

    pub fn column(&self, name: &str) -> Option<Column> {
        self.stand_in.schema().as_struct().field_by_name(name).cloned().map(Column::Field)
    }
}
