//! Manifest lists and manifests: their model, and their Avro form ("Manifests" in the spec).

mod entries;
mod list;

use std::sync::Arc;

use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType};
use serde::{Deserialize, Serialize};

pub use self::entries::{read_entries, write_manifest};
pub use self::list::{describe_unlisted, list_header, read_list, write_list};
use super::partition::Tuple;
use crate::error::Result;

/// The field id of `file_path` in a position delete file.
pub const DELETE_PATH_ID: i32 = 2147483546;
/// The field id of `pos` in a position delete file.
pub const DELETE_POS_ID: i32 = 2147483545;

/// The columns of a position delete file.
pub fn position_delete_fields() -> [NestedFieldRef; 2] {
    [
        NestedField::required(DELETE_PATH_ID, "file_path", PrimitiveType::String.into()).into(),
        NestedField::required(DELETE_POS_ID, "pos", PrimitiveType::Long.into()).into(),
    ]
}

pub fn refuse_encrypted(path: &str, key_metadata: Option<&[u8]>) -> Result<()> {
    if key_metadata.is_some_and(|key| !key.is_empty()) {
        bail!(Unsupported, "{path} is encrypted, and Tarn has no table encryption");
    }
    Ok(())
}

/// One row of a manifest list.
#[derive(Debug, Clone, Default)]
pub struct ManifestFile {
    pub path: String,
    pub length: i64,
    pub spec_id: i32,
    pub holds_deletes: bool,
    pub sequence: i64,
    pub min_sequence: i64,
    pub added_snapshot_id: i64,
    /// Indexed by [`Status`]. A v1 list may leave them out.
    pub file_counts: [Option<i64>; 3],
    pub row_counts: [Option<i64>; 3],
    pub partitions: Vec<FieldSummary>,
    pub key_metadata: Option<Vec<u8>>,
    pub first_row_id: Option<i64>,
}

#[derive(Debug, Clone, Default)]
pub struct FieldSummary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub status: Status,
    pub snapshot_id: i64,
    /// The data sequence number, which decides what deletes apply.
    pub sequence: i64,
    pub file_sequence: Option<i64>,
    pub file: Arc<ContentFile>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    #[default]
    Data = 0,
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    #[default]
    Parquet,
    Orc,
    Avro,
    Puffin,
}

/// A data file, a delete file or a deletion vector.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ContentFile {
    pub content: Content,
    pub path: String,
    pub format: Format,
    pub spec_id: i32,
    pub partition: Tuple,
    pub record_count: i64,
    pub size: i64,
    /// Sorted by field id.
    pub columns: Vec<ColumnMetrics>,
    pub key_metadata: Option<Vec<u8>>,
    pub split_offsets: Vec<i64>,
    pub equality_ids: Vec<i32>,
    pub sort_order_id: Option<i32>,
    pub first_row_id: Option<i64>,
    pub referenced_data_file: Option<String>,
    pub content_offset: Option<i64>,
    pub content_size: Option<i64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ColumnMetrics {
    pub id: i32,
    pub size: Option<i64>,
    pub values: Option<i64>,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    #[serde(with = "serde_bytes")]
    pub lower: Option<Box<[u8]>>,
    #[serde(with = "serde_bytes")]
    pub upper: Option<Box<[u8]>>,
}

impl ManifestFile {
    /// Added and existing files.
    pub fn live_files(&self) -> Option<i64> {
        Some(
            self.file_counts[Status::Existing as usize]?
                + self.file_counts[Status::Added as usize]?,
        )
    }

    pub fn live_rows(&self) -> Option<i64> {
        Some(self.row_counts[Status::Existing as usize]? + self.row_counts[Status::Added as usize]?)
    }

    pub(super) fn memory_size(&self) -> usize {
        size_of::<Self>()
            + self.path.len()
            + self.partitions.len() * (size_of::<FieldSummary>() + 32)
    }
}

impl Entry {
    pub fn is_live(&self) -> bool {
        self.status != Status::Deleted
    }

    pub(super) fn memory_size(&self) -> usize {
        let bound =
            |bound: &Option<Box<[u8]>>| bound.as_ref().map_or(0, |bytes| bytes.len().max(8));
        let columns = self
            .file
            .columns
            .iter()
            .map(|c| size_of::<ColumnMetrics>() + bound(&c.lower) + bound(&c.upper));
        size_of::<Self>() + size_of::<ContentFile>() + self.file.path.len() + columns.sum::<usize>()
    }
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "PARQUET",
            Self::Orc => "ORC",
            Self::Avro => "AVRO",
            Self::Puffin => "PUFFIN",
        }
    }
}

impl ContentFile {
    pub fn metrics(&self, id: i32) -> Option<&ColumnMetrics> {
        self.columns.binary_search_by_key(&id, |column| column.id).ok().map(|at| &self.columns[at])
    }

    pub fn all_positions(&self) -> roaring::RoaringTreemap {
        let mut all = roaring::RoaringTreemap::new();
        all.insert_range(0..self.record_count.unsigned_abs());
        all
    }

    pub fn is_vector(&self) -> bool {
        self.format == Format::Puffin
    }

    /// What tells this apart from every other. Deletion vectors share files, so a path isn't enough.
    pub fn key(&self) -> (&str, Option<i64>) {
        (&self.path, self.content_offset)
    }

    /// The one data file that all these position deletes are for, if there is only one.
    pub fn sole_target(&self) -> Option<&str> {
        if self.content != Content::PositionDeletes {
            return None;
        }
        self.referenced_data_file.as_deref().or_else(|| {
            let paths = self.metrics(DELETE_PATH_ID).filter(|paths| paths.lower == paths.upper)?;
            std::str::from_utf8(paths.lower.as_deref()?).ok()
        })
    }
}
