//! One version of a table as its writers see it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::schema::types::{SchemaDescriptor, Type as Node, TypePtr};
use serde_json::{Value as Json, json};

use super::keys::Keys;
use crate::error::Result;
use crate::hudi::schema::META_COLUMNS;
use crate::hudi::settings::{Insertion, refusal};
use crate::hudi::{Settings, Slice, Snapshot};
use crate::iceberg::read::avro::shape::{self, Shape};
use crate::iceberg::read::footer;
use crate::iceberg::{self as lake, convert, types};

#[derive(Debug)]
pub struct Layout {
    pub snapshot: Arc<Snapshot>,
    pub settings: Settings,
    /// Stands for it in a statement's plan. It has the table's own columns alone.
    pub table: lake::Table,
    /// The places of the columns that tell a row from every other.
    pub key: Vec<usize>,
    pub(super) keys: Keys,
    /// The meta columns and then the table's own, as files have them.
    pub(super) stored: SchemaRef,
    pub(super) parquet: SchemaDescriptor,
    pub(super) avro: String,
    /// The place of each slice, by its `_file`.
    places: HashMap<String, usize>,
}

/// With Avro's nullability at every level, and with Parquet's names for the parts of a collection.
fn stored_field(name: &str, kind: &DataType, shape: &Shape) -> Result<Field> {
    let is_null = |shape: &&Shape| matches!(shape, Shape::Null);
    let (shape, is_nullable) = match shape {
        Shape::Union(all) => {
            (all.iter().find(|it| !is_null(it)), all.iter().any(|it| is_null(&it)))
        }
        plain => (Some(plain), false),
    };
    let kind = match (kind, shape.unwrap_or(&Shape::Null)) {
        (DataType::List(item), Shape::List(shape)) => {
            DataType::List(stored_field("element", item.data_type(), shape)?.into())
        }
        (DataType::Map(pair, _), Shape::List(shape)) => {
            DataType::Map(stored_field("key_value", pair.data_type(), shape)?.into(), false)
        }
        (DataType::Struct(members), Shape::Record(shapes)) => {
            let members = members.iter().zip(shapes);
            let members = members.map(|(it, shape)| stored_field(it.name(), it.data_type(), shape));
            DataType::Struct(members.collect::<Result<_>>()?)
        }
        (_, Shape::Null | Shape::Millis | Shape::Enum(_) | Shape::Bytes(Some(_))) => {
            return Err(refusal(format!("\"{name}\" is an Avro null, enum, fixed or time-millis")));
        }
        _ => kind.clone(),
    };
    Ok(Field::new(name, kind, is_nullable))
}

/// Hudi's Java readers take a decimal only as fixed bytes.
fn with_fixed_decimals(node: &TypePtr) -> Result<TypePtr> {
    Ok(Arc::new(match Node::clone(node) {
        Node::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(with_fixed_decimals).collect::<Result<_>>()?;
            Node::GroupType { basic_info, fields }
        }
        Node::PrimitiveType { basic_info, scale, precision, .. }
            if basic_info.converted_type() == ConvertedType::DECIMAL =>
        {
            let type_length = iceberg::spec::Type::decimal_required_bytes(precision as u32)? as i32;
            let physical_type = Physical::FIXED_LEN_BYTE_ARRAY;
            Node::PrimitiveType { basic_info, physical_type, type_length, scale, precision }
        }
        other => other,
    }))
}

/// A bucket index starts each file id with the bucket's number, in eight digits.
pub fn bucket_of(file_id: &str) -> Option<u32> {
    file_id.get(..8).filter(|number| number.bytes().all(|it| it.is_ascii_digit()))?.parse().ok()
}

fn check_index(count: Option<u32>, keys: &Keys, slices: &[Slice]) -> Result<()> {
    let mut buckets = slices.iter().map(|it| (&it.partition_path, bucket_of(&it.file_id)));
    let Some(count) = count else {
        if !slices.is_empty() && buckets.all(|it| it.1.is_some_and(|number| number < 10_000)) {
            return Err(refusal(
                "its file ids are those of a bucket index; declare 'index.type'='BUCKET' and \
                 'hoodie.bucket.index.num.buckets' with ALTER TABLE … SET TBLPROPERTIES",
            ));
        }
        return Ok(());
    };
    let mut taken = std::collections::HashSet::new();
    if keys.record.is_empty() {
        bail!(InvalidArgument, "a bucket index needs a record key");
    } else if !buckets.all(|it| it.1.is_some_and(|number| number < count) && taken.insert(it)) {
        return Err(refusal(format!("its file ids are not those of {count} buckets")));
    }
    Ok(())
}

impl Layout {
    pub fn new(snapshot: Arc<Snapshot>) -> Result<Arc<Self>> {
        let (config, settings) = (&snapshot.table.config, snapshot.table.settings()?);
        let mut avro: Json = serde_json::from_str(&snapshot.schema.text)?;
        let mut own = avro["fields"].as_array().cloned().unwrap_or_default();
        own.retain(|field| !META_COLUMNS.iter().any(|name| field["name"] == *name));
        if let Some(name) =
            own.iter().filter_map(|it| it["name"].as_str()).find(|it| it.starts_with("_hoodie_"))
        {
            return Err(refusal(format!("it has the column {name}")));
        }
        let meta = META_COLUMNS.map(
            |name| json!({"name": name, "type": ["null", "string"], "doc": "", "default": null}),
        );
        avro["fields"] = meta.into_iter().chain(own).collect();
        // Readers want a file to agree with Avro's logical type, which has an instant for these too.
        let filed = avro.to_string().replace(r#""adjust-to-utc":false"#, r#""adjust-to-utc":true"#);
        let (shapes, fields) = shape::of_rows(&serde_json::from_str(&filed)?)?;
        let fields = fields
            .iter()
            .zip(&shapes)
            .map(|(it, shape)| stored_field(it.name(), it.data_type(), shape));
        let stored = Arc::new(Schema::new(fields.collect::<Result<Fields>>()?));
        let root = ArrowSchemaConverter::new().convert(&stored)?.root_schema_ptr();

        let known = snapshot.slices.first().map(|slice| slice.partition_path.as_str());
        let keys = Keys::new(config, &snapshot.schema.avro, known)?;
        check_index(settings.buckets, &keys, &snapshot.slices)?;
        if snapshot.key_columns().map_err(refusal)?.len() > 2 {
            return Err(refusal("it has several ordering fields"));
        }
        Ok(Arc::new(Self {
            table: snapshot.schema.definition(config)?,
            key: snapshot.schema.key(config),
            parquet: SchemaDescriptor::new(with_fixed_decimals(&root)?),
            avro: avro.to_string(),
            places: snapshot.slices.iter().map(|it| it.path().into()).zip(0..).collect(),
            snapshot,
            settings,
            keys,
            stored,
        }))
    }

    /// Whether INSERT replaces the row of a key.
    pub fn upserts(&self) -> bool {
        !self.key.is_empty() && self.settings.insertion == Insertion::Upsert
    }

    /// Hudi's word for what INSERT does.
    pub fn insert_operation(&self) -> &'static str {
        match self.settings.insertion {
            _ if self.upserts() => "UPSERT",
            Insertion::Bulk => "BULK_INSERT",
            _ => "INSERT",
        }
    }

    pub(super) fn place_of(&self, file: &str) -> Result<usize> {
        self.places.get(file).copied().ok_or_else(|| err!(Internal, "no slice has the file {file}"))
    }

    pub(super) fn slice_of(&self, file: &str) -> Result<&Slice> {
        Ok(&self.snapshot.slices[self.place_of(file)?])
    }

    /// Not every reader merges a log with a base file that is laid out differently, or with none.
    pub(super) async fn can_log_to(&self, slice: &Slice) -> Result<bool> {
        let Some(base) = slice.base.as_ref().filter(|_| self.settings.is_merge_on_read) else {
            return Ok(false);
        };
        let table = self.snapshot.stand_in();
        let footer =
            footer::cached(table, &table.io().storage().object(&base.path)?, base.size).await?;
        let leaves = |schema: &SchemaDescriptor| {
            Vec::from_iter(schema.columns().iter().map(|it| {
                (it.path().clone(), it.physical_type(), it.converted_type(), it.max_def_level())
            }))
        };
        Ok(leaves(footer.parquet_schema()) == leaves(&self.parquet))
    }

    /// Whether an upsert needs to read no row. A key's bucket must tell its group, and no log may
    /// have deleted a key, which Hudi 0.x would then weigh against the row that was deleted.
    pub async fn takes_blind_upserts(&self) -> Result<bool> {
        if !self.settings.is_merge_on_read || self.settings.buckets.is_none() {
            return Ok(false);
        }
        for slice in &self.snapshot.slices {
            if slice.may_have_deletes() || !self.can_log_to(slice).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The partition path of each row. It refuses a row that has no path or no record key.
    pub fn paths(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        if !self.keys.record.is_empty() {
            self.keys.record_keys(columns)?;
        }
        Ok(Arc::new(self.keys.paths(columns)?))
    }

    /// Whether a key is only ever in the partition that its row names.
    pub fn is_key_local(&self) -> bool {
        self.keys.partition.iter().all(|(_, at)| self.key.contains(at))
    }

    /// The slices of the partitions that have these values, each given as one row of a column.
    pub fn slices_with(&self, values: &[(usize, ArrayRef)]) -> Result<Vec<&Slice>> {
        let (mut slices, fields) = (Vec::from_iter(&self.snapshot.slices), &self.keys.partition);
        for (level, (name, at)) in fields.iter().enumerate() {
            let Some((_, value)) = values.iter().find(|it| it.0 == *at) else { continue };
            let text = convert::primitive(
                value,
                &types::primitive_type(&iceberg::spec::PrimitiveType::String),
            )?;
            let folder =
                self.keys.folder(name, text.is_valid(0).then(|| text.as_string::<i32>().value(0)));
            slices.retain(|it| {
                it.partition_path.splitn(fields.len(), '/').nth(level) == Some(&folder)
            });
        }
        Ok(slices)
    }
}
