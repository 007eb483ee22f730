//! From a table's definition to its metadata: for a new table, or to replace one in place.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{
    FormatVersion, ListType, MAIN_BRANCH, MapType, NestedField, NestedFieldRef, Schema, StructType,
    TableMetadataBuilder, Type,
};

use uuid::Uuid;

use super::commit::{Operation, first_version};
use super::evolve::{ColumnPath, PartitionField, SortKey, bind_order, bind_spec, check_defaults};
use super::name_mapping::Mapping;
use super::properties::{NAME_MAPPING, TableProperties};
use super::{Io, Table, types};
use crate::error::Result;
use crate::storage::location;

pub(super) const FORMAT_VERSION: &str = "format-version";

#[derive(Debug, Clone, Default)]
pub struct Definition {
    /// Their ids are ignored.
    pub columns: Vec<NestedField>,
    pub primary_key: Vec<ColumnPath>,
    pub partitioning: Vec<PartitionField>,
    pub order: Vec<SortKey>,
    pub properties: HashMap<String, String>,
    pub location: Option<String>,
}

/// The format version that `properties` ask for, if they do.
pub fn requested_version(properties: &HashMap<String, String>) -> Result<Option<FormatVersion>> {
    match properties.get(FORMAT_VERSION).map(|version| version.trim()) {
        None => Ok(None),
        Some("2") => Ok(Some(FormatVersion::V2)),
        Some("3") => Ok(Some(FormatVersion::V3)),
        Some(other) => {
            bail!(Unsupported, "'format-version' is '{other}'; Tarn writes versions 2 and 3")
        }
    }
}

/// The folder `given`, or else `parent/name-uuid`, so that a later table of the same name never
/// shares its files.
pub(super) fn new_folder(
    io: &Io,
    given: Option<String>,
    parent: &str,
    name: &str,
    uuid: Uuid,
) -> Result<String> {
    let folder = given.unwrap_or_else(|| usual_folder(parent, name, uuid));
    io.storage().object(&folder)?;
    Ok(location::normalize(&folder))
}

pub fn usual_folder(parent: &str, name: &str, uuid: Uuid) -> String {
    location::normalize(&format!("{parent}/{}-{uuid}", location::segment(name)))
}

/// The same for each stand-in for the files in `folder`.
pub fn stand_in_uuid(folder: &str) -> Uuid {
    Uuid::from_u128(twox_hash::XxHash3_128::oneshot(folder.as_bytes()))
}

impl Definition {
    /// A table with no snapshot.
    pub fn create(&self, io: &Arc<Io>, parent: &str, name: &str) -> Result<Table> {
        let uuid = io.new_uuid();
        self.build(io, new_folder(io, self.location.clone(), parent, name, uuid)?, uuid)
    }

    /// A table that is never committed. It describes the files of another format in `folder`, whose
    /// columns are matched by name.
    pub fn stand_in(mut self, io: &Arc<Io>, folder: &str) -> Result<Table> {
        self.properties.insert(FORMAT_VERSION.into(), "3".into());
        let unmapped = self.build(io, folder.into(), Uuid::nil())?;
        self.properties.insert(NAME_MAPPING.into(), Mapping::of(&unmapped).to_json()?);
        self.build(io, folder.into(), stand_in_uuid(folder))
    }

    fn build(&self, io: &Arc<Io>, folder: String, uuid: Uuid) -> Result<Table> {
        let version = requested_version(&self.properties)?.unwrap_or(FormatVersion::V2);
        let schema = self.schema(version, &mut Ids { last: 0 }, None)?;
        let (spec, order) =
            (bind_spec(&schema, &self.partitioning)?, bind_order(&schema, &self.order)?);
        let properties = self.stored_properties()?;
        let metadata = first_version(spec, |spec| {
            let builder =
                TableMetadataBuilder::new(schema, spec, order, folder, version, properties)?;
            Ok(builder.assign_uuid(uuid).build()?.metadata)
        });
        Table::new(io.clone(), metadata?)
    }

    /// Gives `table` this definition and no rows. As in Spark it keeps its UUID, its old snapshots
    /// and the properties that are not set anew.
    pub fn replace(&self, table: &Table) -> Result<Operation> {
        let metadata = table.metadata();
        if self
            .location
            .as_ref()
            .is_some_and(|new| location::normalize(new) != location::normalize(metadata.location()))
        {
            bail!(Unsupported, "replacing a table can't move it from {}", metadata.location());
        }
        let format_version =
            requested_version(&self.properties)?.unwrap_or(metadata.format_version());
        let schema = self.schema(
            format_version,
            &mut Ids { last: metadata.last_column_id() },
            Some(table.schema().as_struct()),
        )?;
        let (spec, sort_order) =
            (bind_spec(&schema, &self.partitioning)?, bind_order(&schema, &self.order)?);
        let last_added = TableMetadataBuilder::LAST_ADDED;
        Ok(Operation::Alter(vec![
            TableUpdate::UpgradeFormatVersion { format_version },
            TableUpdate::RemoveSnapshotRef { ref_name: MAIN_BRANCH.into() },
            TableUpdate::AddSchema { schema },
            TableUpdate::SetCurrentSchema { schema_id: last_added },
            TableUpdate::AddSpec { spec },
            TableUpdate::SetDefaultSpec { spec_id: last_added },
            TableUpdate::AddSortOrder { sort_order },
            TableUpdate::SetDefaultSortOrder { sort_order_id: last_added.into() },
            TableUpdate::SetProperties { updates: self.stored_properties()? },
        ]))
    }

    fn stored_properties(&self) -> Result<HashMap<String, String>> {
        let parsed = TableProperties::parse(&self.properties)?;

        if parsed.upsert && self.primary_key.is_empty() {
            bail!(InvalidArgument, "'write.upsert.enabled' needs a PRIMARY KEY");
        }
        let mut properties = self.properties.clone();
        properties.remove(FORMAT_VERSION);
        // Spelled out, since Java takes its absence for gzip.
        properties.entry("write.parquet.compression-codec".into()).or_insert("zstd".into());
        Ok(properties)
    }

    fn schema(
        &self,
        version: FormatVersion,
        ids: &mut Ids,
        old: Option<&StructType>,
    ) -> Result<Schema> {
        let columns = self.columns.iter().map(|column| {
            Arc::new(NestedField {
                required: column.required
                    || self.primary_key.iter().any(|key| key.0[0].folded() == column.name),
                ..column.clone()
            })
        });
        let fields = ids.members(&columns.collect::<Vec<_>>(), old)?;
        let keyless = Schema::builder().with_fields(fields).build()?;
        let key = self
            .primary_key
            .iter()
            .map(|path| Ok(path.field(&keyless).map_err(|e| e.context("PRIMARY KEY"))?.id));
        let key = key.collect::<Result<Vec<_>>>()?;
        let schema = keyless.into_builder().with_identifier_field_ids(key).build()?;
        check_version(&schema, version)?;
        Ok(schema)
    }
}

/// Refuses a schema that needs a later format version.
pub(super) fn check_version(schema: &Schema, version: FormatVersion) -> Result<()> {
    check_defaults(schema, version)?;
    if schema.check_format_compatibility(version).is_err() {
        bail!(
            InvalidArgument,
            "variants and nanosecond timestamps need the table property 'format-version'='3'"
        );
    }
    Ok(())
}

/// Hands out field ids.
pub(super) struct Ids {
    pub last: i32,
}

impl Ids {
    pub fn members(
        &mut self,
        fields: &[NestedFieldRef],
        old: Option<&StructType>,
    ) -> Result<Vec<NestedFieldRef>> {
        let mut names = HashSet::new();
        if let Some(twice) = fields.iter().find(|field| !names.insert(&field.name)) {
            bail!(DuplicateColumn, "column \"{}\" is given more than once", twice.name);
        }
        if fields.is_empty() {
            bail!(InvalidArgument, "a table or a struct needs at least one column");
        }
        fields
            .iter()
            .map(|field| self.field(field, old.and_then(|old| old.field_by_name(&field.name))))
            .collect()
    }

    /// A field keeps the id of the `old` one of its name if their types agree.
    pub fn field(
        &mut self,
        field: &NestedField,
        old: Option<&NestedFieldRef>,
    ) -> Result<NestedFieldRef> {
        if let Some(old) =
            old.filter(|old| types::sql_name(&old.field_type) == types::sql_name(&field.field_type))
        {
            return Ok(Arc::new(NestedField {
                id: old.id,
                field_type: old.field_type.clone(),
                initial_default: old.initial_default.clone(),
                ..field.clone()
            }));
        }
        self.last += 1;
        let id = self.last;
        let kind = match &*field.field_type {
            Type::Struct(members) => {
                Type::Struct(StructType::new(self.members(members.fields(), None)?))
            }
            Type::List(list) => Type::List(ListType::new(self.field(&list.element_field, None)?)),
            Type::Map(map) => Type::Map(MapType::new(
                self.field(&map.key_field, None)?,
                self.field(&map.value_field, None)?,
            )),
            other => other.clone(),
        };
        Ok(Arc::new(NestedField { id, field_type: Box::new(kind), ..field.clone() }))
    }
}
