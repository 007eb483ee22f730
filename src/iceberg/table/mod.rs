//! One version of a table: its metadata, and the way to its manifests.

mod manifests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::{
    FormatVersion, NameMapping, NestedFieldRef, PrimitiveType, SchemaRef, TableMetadata, Transform,
};

use super::metadata_file::{self, MetadataFile};
use super::partition::{PartitionColumn, Partitioning};
use super::properties::{NAME_MAPPING, ORDERING_COLUMN, TableProperties};
use super::{Io, Line};
use crate::catalog::{self, Home, ObjectKind};
use crate::error::Result;

#[derive(Debug, Clone)]
pub struct Table {
    io: Arc<Io>,
    parsed: Arc<Parsed>,
    /// The file that this version was read from or builds on; `None` until a table's first commit.
    metadata_location: Option<String>,
    is_staged: bool,
    /// Manifests and manifest lists of snapshots that are staged, which exist only here.
    unwritten: Arc<BTreeMap<String, Bytes>>,
    line: Line,
    /// Held, never read: see [`Self::leased`].
    _lease: Option<Arc<i64>>,
}

#[derive(Debug)]
struct Parsed {
    metadata: TableMetadata,
    schema: SchemaRef,
    flaw: Option<&'static str>,
    /// The fields of every schema, each as its newest schema has it.
    fields: HashMap<i32, NestedFieldRef>,
    partitionings: BTreeMap<i32, Partitioning>,
    name_mapping: Option<NameMapping>,
}

/// Refuses the numbers in types and transforms that the `iceberg` crate parses and the spec forbids.
fn check_sizes<'a>(
    metadata: &TableMetadata,
    fields: impl Iterator<Item = &'a NestedFieldRef>,
) -> Result<()> {
    for field in fields {
        if let Some(kind @ PrimitiveType::Decimal { precision: 0 | 39.., .. }) =
            field.field_type.as_primitive_type()
        {
            bail!(
                InvalidArgument,
                "column \"{}\" is {kind}; a precision is from 1 to 38",
                field.name
            );
        }
    }
    let specs = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
    let orders = metadata.sort_orders_iter().flat_map(|order| &order.fields);
    for transform in specs.map(|field| field.transform).chain(orders.map(|field| field.transform)) {
        if let Transform::Bucket(size) | Transform::Truncate(size) = transform
            && !i32::try_from(size).is_ok_and(|size| size > 0)
        {
            bail!(
                InvalidArgument,
                "the transform {transform} needs a number from 1 to {}",
                i32::MAX
            );
        }
    }
    Ok(())
}

impl Parsed {
    fn new(MetadataFile { metadata, schema, flaw }: MetadataFile) -> Result<Self> {
        let mut schemas: Vec<_> = metadata.schemas_iter().collect();
        schemas.sort_by_key(|schema| schema.schema_id());
        schemas.push(&schema);
        let fields: HashMap<_, _> =
            schemas.iter().flat_map(|schema| schema.field_id_to_fields().clone()).collect();
        check_sizes(&metadata, fields.values())?;
        let partitionings = metadata.partition_specs_iter().map(|spec| {
            let columns = spec.fields().iter().map(|field| {
                let source =
                    fields.get(&field.source_id).and_then(|f| f.field_type.as_primitive_type());
                PartitionColumn::new(
                    field.clone(),
                    source.cloned().unwrap_or(PrimitiveType::Binary),
                )
            });
            (spec.spec_id(), Partitioning { spec_id: spec.spec_id(), columns: columns.collect() })
        });
        let name_mapping = (metadata.properties().get(NAME_MAPPING)).map(|json| {
            json.parse()
                .map_err(|_| err!(InvalidArgument, "'{NAME_MAPPING}' is not a name mapping"))
        });
        Ok(Self {
            partitionings: partitionings.collect(),
            name_mapping: name_mapping.transpose()?,
            fields,
            metadata,
            schema,
            flaw,
        })
    }
}

impl Table {
    /// A table that has never been committed.
    pub(super) fn new(io: Arc<Io>, metadata: TableMetadata) -> Result<Self> {
        Ok(Self::at(io, Arc::new(Parsed::new(metadata.into())?), None))
    }

    /// A table that is known only by its definition.
    pub(super) fn defined(io: Arc<Io>, definition: MetadataFile) -> Result<Self> {
        Ok(Self::at(io, Arc::new(Parsed::new(definition)?), None))
    }

    fn at(io: Arc<Io>, parsed: Arc<Parsed>, metadata_location: Option<String>) -> Self {
        let is_staged = metadata_location.is_none();
        Self {
            io,
            parsed,
            metadata_location,
            is_staged,
            unwritten: Arc::default(),
            line: Line::Main,
            _lease: None,
        }
    }

    pub async fn load(io: &Arc<Io>, metadata_location: &str) -> Result<Self> {
        Self::of(io, &catalog::Entry::new(ObjectKind::Table, metadata_location)).await
    }

    /// What a catalog's entry points at. `io` is the catalog's.
    pub async fn of(io: &Arc<Io>, entry: &catalog::Entry) -> Result<Self> {
        let io = entry.storage.as_ref().map_or_else(|| io.clone(), |storage| io.through(storage));
        let parse = |json| metadata_file::parse(json).and_then(Parsed::new);
        let parsed = metadata_file::load(&io, entry, parse).await?;
        Ok(Self::at(io, parsed, entry.is_written().then(|| entry.metadata_location.clone())))
    }

    /// The entry for this version, once its text is in the file at `metadata_location`.
    pub fn entry(&self, metadata_location: String, text: Option<Bytes>) -> catalog::Entry {
        let folder = self.io.storage().identity(self.metadata().location());
        let home = Some(Home { uuid: self.metadata().uuid(), folder });
        catalog::Entry { home, text, ..catalog::Entry::new(ObjectKind::Table, metadata_location) }
    }

    /// Whether the two are one committed version.
    pub(super) fn is_same_version(&self, other: &Self) -> bool {
        self.metadata_location == other.metadata_location
            && (Arc::ptr_eq(&self.parsed, &other.parsed) || self.metadata() == other.metadata())
    }

    /// Opens a table that no catalog vouches for, by a metadata file or by its folder.
    pub async fn open(io: &Arc<Io>, path: &str) -> Result<Self> {
        let path = if path.contains("://") {
            path.trim_end_matches('/').into()
        } else {
            io.storage().identity(path)
        };
        let file = if metadata_file::is_metadata_file(&path) {
            path
        } else {
            metadata_file::newest(io, &path).await?
        };
        // Such a path may be reused for other content, so it is read afresh.
        io.forget::<Parsed>(file.clone()).await;
        Self::load(io, &file).await
    }

    /// This table with changes that are not committed, and the new files that they refer to.
    pub(super) fn staged(
        &self,
        metadata: TableMetadata,
        files: Vec<(String, Bytes)>,
    ) -> Result<Self> {
        let mut staged = Self {
            parsed: Arc::new(Parsed::new(metadata.into())?),
            is_staged: true,
            ..self.on(Line::Main)
        };
        Arc::make_mut(&mut staged.unwritten).extend(files);
        Ok(staged)
    }

    /// Whether this version differs from the file at [`Self::metadata_location`].
    pub fn is_staged(&self) -> bool {
        self.is_staged
    }

    /// A path for a new metadata file, manifest or manifest list.
    pub(super) fn new_metadata_path(&self, prefix: &str, suffix: &str) -> Result<String> {
        Ok(format!("{}/{prefix}{}{suffix}", self.metadata_folder()?, self.io.new_uuid()))
    }

    pub(super) fn metadata_folder(&self) -> Result<String> {
        let own = || format!("{}/metadata", self.metadata().location().trim_end_matches('/'));
        Ok(self.properties()?.metadata_path.unwrap_or_else(own))
    }

    pub(super) fn unwritten(&self) -> &BTreeMap<String, Bytes> {
        &self.unwritten
    }

    /// Caches this version as committed at `location`, in place of the one that it builds on.
    pub(super) async fn remember_as(&self, location: String, json_size: usize) {
        self.io.remember(location, self.parsed.clone(), json_size * 3).await;
        if let Some(previous) = &self.metadata_location {
            self.io.forget::<Parsed>(previous.clone()).await;
        }
    }

    /// This version, reading its files as if for the first time.
    pub(super) fn uncached(&self) -> Self {
        Self { io: Arc::new(self.io.with_empty_cache()), ..self.clone() }
    }

    pub fn io(&self) -> &Arc<Io> {
        &self.io
    }

    pub fn metadata(&self) -> &TableMetadata {
        &self.parsed.metadata
    }

    pub fn metadata_location(&self) -> Option<&str> {
        self.metadata_location.as_deref()
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.parsed.schema
    }

    pub fn line(&self) -> &Line {
        &self.line
    }

    /// The same version of the metadata, reading and extending another line.
    pub fn on(&self, line: Line) -> Self {
        Self { line, _lease: None, ..self.clone() }
    }

    /// This table, whose snapshot no expiry in this process removes while a clone of it lives.
    pub fn leased(self) -> Self {
        Self { _lease: self.snapshot_id().map(|id| self.io.lease(id)), ..self }
    }

    /// For reading rows as an earlier schema had them.
    pub(super) fn with_schema(self, schema: &SchemaRef) -> Result<Self> {
        if schema.schema_id() == self.schema().schema_id() {
            return Ok(self);
        }
        let (metadata, flaw) = (self.metadata().clone(), self.parsed.flaw);
        let parsed = Parsed::new(MetadataFile { metadata, schema: schema.clone(), flaw })?;
        Ok(Self { parsed: Arc::new(parsed), ..self })
    }

    /// Refuses a table whose metadata was mended in memory.
    pub(super) fn require_sound(&self) -> Result<()> {
        match self.parsed.flaw {
            Some(flaw) => bail!(
                Unsupported,
                "the table's metadata has {flaw}, so Tarn reads it but doesn't write it"
            ),
            None => Ok(()),
        }
    }

    pub fn require_writable(&self) -> Result<()> {
        self.require_sound()?;
        if self.metadata().format_version() == FormatVersion::V1 {
            bail!(
                Unsupported,
                "the table is in Iceberg format version 1, which Tarn reads but doesn't write; \
                 upgrade it with ALTER TABLE … SET TBLPROPERTIES ('format-version'='2')"
            );
        }
        Ok(())
    }

    /// Whether write-audit-publish is turned on.
    pub fn is_audited(&self) -> bool {
        self.metadata()
            .properties()
            .get("write.wap.enabled")
            .is_some_and(|on| on.trim().eq_ignore_ascii_case("true"))
    }

    pub fn has_row_lineage(&self) -> bool {
        self.metadata().format_version() >= FormatVersion::V3
    }

    /// Whether the rows that `earlier` reads have got their ids since. After an upgrade they have
    /// none until their branch's next snapshot, so a copy that was made before would lose them.
    pub fn has_numbered(&self, earlier: &Self) -> bool {
        let has_ids = |table: &Self| table.snapshot().map(|it| it.first_row_id().is_some());
        (has_ids(earlier), has_ids(self)) == (Some(false), Some(true))
    }

    pub fn properties(&self) -> Result<TableProperties> {
        TableProperties::parse(self.metadata().properties())
    }

    /// A field of any of the table's schemas, so a dropped one too.
    pub fn field(&self, id: i32) -> Option<&NestedFieldRef> {
        self.parsed.fields.get(&id)
    }

    /// The places of the primary key's columns; none if it has a part within a struct.
    pub fn key_columns(&self) -> Vec<usize> {
        let fields = self.schema().as_struct().fields();
        let place = |id: i32| fields.iter().position(|field| field.id == id);
        let places: Option<Vec<_>> = self.schema().identifier_field_ids().map(place).collect();
        let mut places = places.unwrap_or_default();
        places.sort_unstable();
        places
    }

    /// The place of the column whose greatest value wins an upsert.
    pub fn ordering_column(&self) -> Result<Option<usize>> {
        let Some(name) = self.metadata().properties().get(ORDERING_COLUMN) else { return Ok(None) };
        let mut fields = self.schema().as_struct().fields().iter();
        let place = fields.position(|field| {
            field.name.eq_ignore_ascii_case(name.trim()) && field.field_type.is_primitive()
        });
        place.map(Some).ok_or_else(|| {
            err!(UndefinedColumn, "'{ORDERING_COLUMN}' is '{name}', which is no plain column")
        })
    }

    pub fn is_top_level(&self, id: i32) -> bool {
        self.schema().as_struct().field_by_id(id).is_some()
    }

    pub fn name_mapping(&self) -> Option<&NameMapping> {
        self.parsed.name_mapping.as_ref()
    }

    pub fn partitionings(&self) -> impl Iterator<Item = &Partitioning> {
        self.parsed.partitionings.values()
    }

    pub fn partitioning(&self, spec_id: i32) -> Result<&Partitioning> {
        let found = self.parsed.partitionings.get(&spec_id);
        found.ok_or_else(|| err!(Corrupt, "the table's metadata has no partition spec {spec_id}"))
    }

    /// The spec that new data files follow.
    pub fn default_partitioning(&self) -> Result<&Partitioning> {
        self.partitioning(self.metadata().default_partition_spec_id())
    }
}
