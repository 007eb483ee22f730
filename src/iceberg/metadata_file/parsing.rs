//! From a metadata file's JSON to the `iceberg` crate's metadata.
//!
//! Some files that other engines read break a rule that the crate enforces. They are mended in
//! memory, and such a table is then read-only, so that the mending is never written back.

use std::sync::Arc;

use iceberg::spec::{PartitionSpec, Schema, SchemaRef, SortOrder, TableMetadata, Transform};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::error::Result;
use crate::iceberg::properties::ENCRYPTION_KEY;

/// Stands in for the manifest list of a v1 snapshot that has none; the manifests follow as JSON.
pub const INLINE_MANIFESTS: &str = "inline:";

#[derive(Debug)]
pub struct MetadataFile {
    pub metadata: TableMetadata,
    /// The current schema, with any defaults that `metadata` had to do without.
    pub schema: SchemaRef,
    /// What had to be mended.
    pub flaw: Option<&'static str>,
}

impl From<TableMetadata> for MetadataFile {
    fn from(metadata: TableMetadata) -> Self {
        Self { schema: metadata.current_schema().clone(), metadata, flaw: None }
    }
}

fn objects<'a>(
    json: &'a mut Json,
    key: &str,
) -> impl Iterator<Item = &'a mut serde_json::Map<String, Json>> + use<'a> {
    json.get_mut(key)
        .and_then(Json::as_array_mut)
        .into_iter()
        .flatten()
        .filter_map(Json::as_object_mut)
}

/// Calls `change` on every object within `json`, and says whether any call changed something.
fn change_all(json: &mut Json, change: fn(&mut serde_json::Map<String, Json>) -> bool) -> bool {
    let (changed, inner): (bool, Vec<&mut Json>) = match json {
        Json::Object(members) => (change(members), members.values_mut().collect()),
        Json::Array(items) => (false, items.iter_mut().collect()),
        _ => return false,
    };
    inner.into_iter().fold(changed, |changed, inner| change_all(inner, change) | changed)
}

pub fn parse(mut json: Json) -> Result<MetadataFile> {
    let version =
        json["format-version"].as_u64().ok_or_else(|| err!(Corrupt, "it has no format-version"))?;
    if version > 3 {
        bail!(Unsupported, "it is in Iceberg format version {version}; Tarn reads 1 to 3");
    }
    refuse_unsupported(&mut json)?;
    let schemas = json["schemas"].as_array().into_iter().flatten().chain([&json["schema"]]);
    if schemas.into_iter().any(|schema| schema.is_object() && schema["type"] != "struct") {
        bail!(Corrupt, "it has a schema whose \"type\" is not struct");
    }
    for snapshot in objects(&mut json, "snapshots") {
        if let Some(manifests) = snapshot.remove("manifests") {
            snapshot
                .entry("manifest-list")
                .or_insert(format!("{INLINE_MANIFESTS}{manifests}").into());
        }
    }
    let mut flaw = None;
    let wrap_ids = |members: &mut serde_json::Map<String, Json>| {
        let too_large = members
            .iter_mut()
            .filter(|(key, id)| key.ends_with("snapshot-id") && id.is_u64() && !id.is_i64());
        too_large.map(|(_, id)| *id = id.as_u64().map(u64::cast_signed).into()).count() > 0
    };
    if change_all(&mut json, wrap_ids) {
        flaw = Some("a snapshot id that doesn't fit in a long");
    }
    let hide_transform = |field: &mut serde_json::Map<String, Json>| {
        let name = field.get("transform").and_then(Json::as_str);
        name.is_some_and(|name| name.parse::<Transform>().is_err())
            && field.insert("transform".into(), "unknown".into()).is_some()
    };
    for list in ["partition-spec", "partition-specs", "sort-orders"] {
        if json.get_mut(list).is_some_and(|list| change_all(list, hide_transform)) {
            flaw = Some("a transform that Tarn doesn't know");
        }
    }
    let schemas = json["schemas"].as_array().into_iter().flatten();
    let current =
        schemas.into_iter().find(|schema| schema["schema-id"] == json["current-schema-id"]);
    let schema = current.and_then(|schema| Schema::deserialize(schema).ok());
    let drop_default = |field: &mut serde_json::Map<String, Json>| {
        field.remove("initial-default").is_some_and(|value| !value.is_null())
    };
    if version < 3
        && json.get_mut("schemas").is_some_and(|schemas| change_all(schemas, drop_default))
    {
        flaw = Some("column defaults, which its format version doesn't allow");
    }
    let metadata = TableMetadata::deserialize(&json).map_err(|error| match bad_part(&json) {
        Some(part) => err!(Corrupt, "its \"{part}\" is missing, malformed, or uses a type or transform that Tarn doesn't know"),
        None => err!(Corrupt, "it is not valid Iceberg table metadata: {error}"),
    })?;
    Ok(MetadataFile {
        schema: schema.map_or_else(|| metadata.current_schema().clone(), Arc::new),
        metadata,
        flaw,
    })
}

/// Names what Tarn lacks, where the crate would give a vague error or none.
fn refuse_unsupported(json: &mut Json) -> Result<()> {
    fn lacking(kind: &Json) -> Option<&str> {
        match kind {
            Json::String(name) => ["unknown", "geometry", "geography"]
                .into_iter()
                .find(|lacked| name.starts_with(lacked)),
            Json::Array(items) => items.iter().find_map(lacking),
            Json::Object(parts) => ["fields", "type", "element", "key", "value"]
                .iter()
                .find_map(|part| lacking(parts.get(*part)?)),
            _ => None,
        }
    }
    if let Some(name) = lacking(&json["schemas"]).or(lacking(&json["schema"])) {
        bail!(Unsupported, "it has a column of the type {name}, which Tarn lacks");
    }
    if !json["properties"][ENCRYPTION_KEY].is_null()
        || json["encryption-keys"].as_array().is_some_and(|keys| !keys.is_empty())
        || objects(json, "snapshots")
            .any(|snapshot| snapshot.get("key-id").is_some_and(|id| !id.is_null()))
    {
        bail!(Unsupported, "the table is encrypted, and Tarn has no table encryption");
    }
    Ok(())
}

/// The crate's own error doesn't say where the fault is.
fn bad_part(json: &Json) -> Option<&'static str> {
    fn is_bad<'a, T: Deserialize<'a>>(list: &'a Json) -> bool {
        Option::<Vec<T>>::deserialize(list).is_err()
    }
    let missing =
        ["location", "last-updated-ms", "last-column-id"].map(|key| (key, json[key].is_null()));
    let malformed = [
        ("schemas", is_bad::<Schema>(&json["schemas"])),
        ("partition-specs", is_bad::<PartitionSpec>(&json["partition-specs"])),
        ("sort-orders", is_bad::<SortOrder>(&json["sort-orders"])),
    ];
    missing.into_iter().chain(malformed).find(|(_, is_bad)| *is_bad).map(|(key, _)| key)
}
