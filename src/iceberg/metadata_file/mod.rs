//! Finding, reading and writing a table's metadata file.

mod parsing;

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use iceberg::spec::{FormatVersion, TableMetadata};
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::{RawValue, to_raw_value};

pub use self::parsing::{INLINE_MANIFESTS, MetadataFile, parse};
use super::Io;
use crate::catalog::{Entry, version_hint};
use crate::error::Result;
use crate::storage::{gzip, location};

/// The text of a metadata file. Its lists go from oldest to newest, as readers expect; the crate
/// writes them in any order, and leaves out a v1 table's branches and tags.
pub fn to_json(metadata: &TableMetadata) -> Result<Vec<u8>> {
    /// The keys that order the items of each list.
    #[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "kebab-case")]
    struct Age {
        sequence_number: Option<i64>,
        timestamp_ms: Option<i64>,
        schema_id: Option<i64>,
        spec_id: Option<i64>,
        order_id: Option<i64>,
    }
    let text = serde_json::to_string(metadata)?;
    let mut json: BTreeMap<&str, Box<RawValue>> = serde_json::from_str(&text)?;
    for list in ["schemas", "partition-specs", "sort-orders", "snapshots"] {
        if let Some(list) = json.get_mut(list) {
            let mut items: Vec<&RawValue> = serde_json::from_str(list.get())?;
            items.sort_by_cached_key(|item| serde_json::from_str::<Age>(item.get()).ok());
            *list = to_raw_value(&items)?;
        }
    }
    if metadata.format_version() == FormatVersion::V1 {
        // The builder refuses some specs that tables have.
        let upgraded = metadata
            .clone()
            .into_builder(None)
            .upgrade_format_version(FormatVersion::V2)?
            .add_default_partition_spec(Default::default())?;
        json.insert(
            "refs",
            to_raw_value(&serde_json::to_value(upgraded.build()?.metadata)?["refs"])?,
        );
    }
    Ok(serde_json::to_vec(&json)?)
}

/// A metadata file's text, uncompressed.
pub async fn read_text(io: &Io, location: &str) -> Result<bytes::Bytes> {
    gzip::unpack(location, io.storage().object(location)?.read().await?)
}

/// The same, through the cache.
pub async fn cached_text(io: &Io, location: &str) -> Result<bytes::Bytes> {
    let load = async { read_text(io, location).await.map(|text| (text.clone(), text.len())) };
    Ok(Arc::unwrap_or_clone(io.cached(location.into(), load).await?))
}

/// What `parse` makes of an entry's metadata, through the cache.
pub async fn load<T: std::any::Any + Send + Sync>(
    io: &Io,
    entry: &Entry,
    parse: impl FnOnce(Json) -> Result<T> + Send,
) -> Result<Arc<T>> {
    let location = &entry.metadata_location;
    let load = async {
        let text = match &entry.text {
            Some(given) => given.clone(),
            None => read_text(io, location).await?,
        };
        let parsed = parse(json_of(location, &text)?).map_err(|error| error.context(location))?;
        Ok((parsed, text.len() * 3))
    };
    // Text that a catalog gives may differ under one name.
    let hash = |text| BuildHasherDefault::<DefaultHasher>::default().hash_one(text);
    let key =
        entry.text.as_ref().map_or(location.clone(), |text| format!("{location}#{}", hash(text)));
    io.cached(key, load).await
}

/// A metadata file's text, less the snapshots that no branch or tag names.
pub fn with_only_referenced_snapshots(text: &[u8]) -> Result<bytes::Bytes> {
    let mut json: Json = serde_json::from_slice(text)?;
    let named = json["refs"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(_, reference)| &reference["snapshot-id"]);
    let named: HashSet<i64> =
        named.chain([&json["current-snapshot-id"]]).filter_map(Json::as_i64).collect();
    if let Some(snapshots) = json.get_mut("snapshots").and_then(Json::as_array_mut) {
        snapshots.retain(|snapshot| {
            snapshot["snapshot-id"].as_i64().is_some_and(|id| named.contains(&id))
        });
    }
    Ok(serde_json::to_vec(&json)?.into())
}

pub async fn read_json(io: &Io, location: &str) -> Result<Json> {
    json_of(location, &read_text(io, location).await?)
}

fn json_of(location: &str, text: &[u8]) -> Result<Json> {
    let json = serde_json::from_slice(text);
    json.map_err(|error| err!(Corrupt, "{location} is not Iceberg table metadata: {error}"))
}

pub fn is_metadata_file(path: &str) -> bool {
    path.ends_with(".json") || path.ends_with(".json.gz")
}

pub async fn is_table_folder(io: &Io, folder: &str) -> Result<bool> {
    Ok(io
        .storage()
        .list(&format!("{folder}/metadata"))
        .await?
        .iter()
        .any(|file| is_metadata_file(file)))
}

/// The number in `v3.metadata.json` or `00003-….metadata.json`.
pub fn version(location: &str) -> Option<u64> {
    location::file_name(location).trim_start_matches('v').split(['-', '.']).next()?.parse().ok()
}

/// The version that a table folder's hint file names, or else its highest.
pub async fn newest(io: &Io, folder: &str) -> Result<String> {
    // A writer makes the file before the hint, so a listing that comes after the hint has that file.
    let hinted = version(&version_hint(io.storage(), folder).await?);
    let files = io.storage().list(&format!("{folder}/metadata")).await?;
    let versions =
        || files.iter().filter(|file| is_metadata_file(file)).map(|file| (version(file), file));
    let wanted = hinted.or_else(|| versions().filter_map(|(version, _)| version).max());
    let found: Vec<_> =
        versions().filter(|(version, _)| version.is_some() && *version == wanted).collect();
    match found[..] {
        [(_, file)] => Ok(file.clone()),
        [] => bail!(FileNotFound, "found no Iceberg metadata file in {folder}/metadata"),
        [(_, a), (_, b), ..] => bail!(
            InvalidArgument,
            "both {a} and {b} could be the table's newest metadata; name one"
        ),
    }
}

/// Refuses a time from a client that the `iceberg` crate's arithmetic would overflow on.
pub fn check_time(timestamp_ms: i64) -> Result<()> {
    const YEAR_10000_MS: i64 = 253_402_300_800_000;
    if !(0..YEAR_10000_MS).contains(&timestamp_ms) {
        bail!(InvalidArgument, "timestamp-ms is {timestamp_ms}, which is not from 1970 to 9999");
    }
    Ok(())
}
