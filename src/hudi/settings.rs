//! How a table is written, and the features that keep Tarn from writing it.

use std::collections::HashMap;
use std::time::Duration;

use parquet::basic::{Compression, GzipLevel, ZstdLevel};

use super::config::Config;
use super::options::{BUCKET_ENGINE, BUCKETS, DROPS_PARTITIONS, INDEX};
use crate::error::{Error, Result};
use crate::iceberg::properties::Reader;

/// What INSERT does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Insertion {
    Upsert,
    /// It looks up no keys.
    Insert,
    /// Nor does it fill small files.
    Bulk,
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub is_merge_on_read: bool,
    /// With a bucket index, a key's hash says which of this many groups of its partition it is in.
    pub(super) buckets: Option<u32>,
    pub(super) insertion: Insertion,
    pub(super) max_file_size: usize,
    pub(super) small_file_size: u64,
    pub(super) compression: Compression,
    pub(super) lease: Duration,
    pub(super) lease_wait: Duration,
    pub optimizes: Option<bool>,
    pub compacts: bool,
    pub delta_commits: usize,
    pub cleans: bool,
    pub retained_commits: usize,
    pub min_commits: usize,
    pub max_commits: usize,
}

pub fn refusal(reason: impl std::fmt::Display) -> Error {
    err!(Unsupported, "Tarn can't write this Hudi table: {reason}")
}

fn require_writable(config: &Config) -> Result<()> {
    let has = |key: &str| config.get(key).is_some();
    let objections = [
        (
            has("hoodie.table.metadata.partitions")
                || has("hoodie.table.metadata.partitions.inflight"),
            "its metadata table would go stale",
        ),
        (config.version != 6, "its table version is not 6"),
        (!config.has_meta_fields(), "hoodie.populate.meta.fields is false"),
        (config.is_on("hoodie.table.cdc.enabled"), "its change data would go stale"),
        (config.is_on(DROPS_PARTITIONS), "its files leave out the partition columns"),
        (
            config.is_on("hoodie.partition.metafile.use.base.format"),
            "its partition markers are Parquet",
        ),
        (
            config.get("hoodie.table.base.file.format").is_some_and(|format| format != "PARQUET"),
            "its base files are not Parquet",
        ),
        (
            config.get(BUCKET_ENGINE).is_some_and(|engine| engine != "SIMPLE"),
            "its bucket index uses consistent hashing",
        ),
    ];
    if let Some((_, reason)) = objections.into_iter().find(|it| it.0) {
        return Err(refusal(reason));
    }
    config.ordering_fields().map(drop).map_err(refusal)
}

impl Settings {
    pub(super) fn of(config: &Config) -> Result<Self> {
        require_writable(config)?;
        let values = HashMap::from_iter(config.properties.clone());
        let read = Reader { values: &values, noun: "the option" };
        let buckets = match config.get(INDEX).unwrap_or("SIMPLE").to_uppercase().as_str() {
            "BUCKET" => Some(read.number(BUCKETS, 1, 4u32)?),
            // The flag is only checked here. `Schema::key` goes by it.
            "SIMPLE" | "GLOBAL_SIMPLE" => read.flag("index.global.enabled", false).map(|_| None)?,
            other => return Err(refusal(format!("its index is {other}, not SIMPLE or BUCKET"))),
        };
        if matches!(buckets, Some(100_000_000..)) {
            bail!(InvalidArgument, "'{BUCKETS}' must have at most 8 digits");
        }
        let insertions = [
            ("upsert", Insertion::Upsert),
            ("insert", Insertion::Insert),
            ("bulk_insert", Insertion::Bulk),
        ];
        let zstd = Compression::ZSTD(ZstdLevel::default());
        let codecs = [
            ("zstd", zstd),
            ("gzip", Compression::GZIP(GzipLevel::default())),
            ("snappy", Compression::SNAPPY),
            ("uncompressed", Compression::UNCOMPRESSED),
        ];
        let retained_commits = read.number("clean.retain_commits", 1, 30usize)?;
        let min_commits =
            read.number("archive.min_commits", 1, retained_commits.saturating_add(10))?;
        let time = |key: &str, usual: u32| {
            read.number(key, 1, usual).map(|ms| Duration::from_millis(ms.into()))
        };
        Ok(Self {
            is_merge_on_read: config.is_merge_on_read(),
            buckets,
            insertion: read.choice("write.operation", &insertions)?.unwrap_or(Insertion::Upsert),
            max_file_size: read.number("hoodie.parquet.max.file.size", 1, 120 << 20)?,
            small_file_size: read.number("hoodie.parquet.small.file.limit", 0, 16 << 20)?,
            compression: read.choice("hoodie.parquet.compression.codec", &codecs)?.unwrap_or(zstd),
            lease: time("tarn.lease-ms", 15_000)?,
            lease_wait: time("hoodie.write.lock.wait_time_ms", 60_000)?,
            optimizes: read
                .choice("self-optimizing.enabled", &[("true", true), ("false", false)])?,
            compacts: read.flag("compaction.async.enabled", true)?,
            delta_commits: read.number("compaction.delta_commits", 1, 5)?,
            cleans: read.flag("clean.async.enabled", true)?,
            retained_commits,
            min_commits,
            max_commits: read.number("archive.max_commits", 1, min_commits.saturating_add(10))?,
        })
    }
}
