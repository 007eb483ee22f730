//! A table's options, from Spark's and Flink's spellings to the keys that Tarn stores.

use crate::catalog::Properties;
use crate::error::Result;

pub const TYPE: &str = "hoodie.table.type";
pub const NAME: &str = "hoodie.table.name";
pub const VERSION: &str = "hoodie.table.version";
pub const KEY_FIELDS: &str = "hoodie.table.recordkey.fields";
pub const PARTITION_FIELDS: &str = "hoodie.table.partition.fields";
pub const ORDERING_FIELD: &str = "hoodie.table.precombine.field";
pub const PAYLOAD: &str = "hoodie.compaction.payload.class";
pub const KEY_GENERATOR: &str = "hoodie.table.keygenerator.class";
pub const HIVE_STYLE: &str = "hoodie.datasource.write.hive_style_partitioning";
pub const URL_ENCODE: &str = "hoodie.datasource.write.partitionpath.urlencode";
pub const DROPS_PARTITIONS: &str = "hoodie.datasource.write.drop.partition.columns";
pub const INDEX: &str = "hoodie.index.type";
pub const BUCKETS: &str = "hoodie.bucket.index.num.buckets";
pub const BUCKET_FIELDS: &str = "hoodie.bucket.index.hash.field";
pub const BUCKET_ENGINE: &str = "hoodie.index.bucket.engine";
pub const STREAMING: &str = "read.streaming.enabled";
pub const CHECK_INTERVAL: &str = "read.streaming.check-interval";
pub const START_COMMIT: &str = "read.start-commit";
/// In the properties of a table that Tarn made.
pub const IS_OWN: &str = "tarn.created";

/// Each key with its other spellings, in lower case. These say what the table is.
const FIXED: [(&str, &str); 14] = [
    (TYPE, "type table.type hoodie.datasource.write.table.type"),
    (NAME, "hoodie.datasource.write.table.name"),
    (VERSION, "write.table.version hoodie.write.table.version"),
    (KEY_FIELDS, "primarykey hoodie.datasource.write.recordkey.field"),
    (PARTITION_FIELDS, "hoodie.datasource.write.partitionpath.field"),
    (
        ORDERING_FIELD,
        "precombinefield orderingfields precombine.field write.precombine.field ordering.fields \
         hoodie.datasource.write.precombine.field hoodie.table.ordering.fields",
    ),
    (
        PAYLOAD,
        "payloadclass payload.class write.payload.class hoodie.datasource.write.payload.class",
    ),
    (KEY_GENERATOR, "hoodie.datasource.write.keygenerator.class"),
    (HIVE_STYLE, ""),
    (URL_ENCODE, "write.partition.url_encode"),
    (INDEX, "index.type"),
    (BUCKETS, ""),
    (BUCKET_FIELDS, ""),
    (BUCKET_ENGINE, ""),
];
const TUNABLE: [(&str, &str); 15] = [
    ("write.operation", "hoodie.datasource.write.operation hoodie.spark.sql.insert.into.operation"),
    ("index.global.enabled", ""),
    ("hoodie.parquet.max.file.size", ""),
    ("hoodie.parquet.small.file.limit", ""),
    ("hoodie.parquet.compression.codec", ""),
    ("compaction.async.enabled", "hoodie.datasource.compaction.async.enable"),
    ("compaction.delta_commits", "hoodie.compact.inline.max.delta.commits"),
    ("clean.async.enabled", "hoodie.clean.automatic"),
    ("clean.retain_commits", "hoodie.cleaner.commits.retained hoodie.clean.commits.retained"),
    ("archive.min_commits", "hoodie.keep.min.commits"),
    ("archive.max_commits", "hoodie.keep.max.commits"),
    ("self-optimizing.enabled", ""),
    ("tarn.lease-ms", ""),
    ("hoodie.write.lock.wait_time_ms", ""),
    ("comment", ""),
];
const READING: [(&str, &str); 3] =
    [(STREAMING, ""), (CHECK_INTERVAL, ""), (START_COMMIT, "read.streaming.start-commit")];
/// Each is accepted only with the value that says what Tarn does.
const SETTLED: [(&str, &str); 3] = [
    (
        "false",
        "metadata.enabled hoodie.metadata.enable changelog.enabled cdc.enabled \
         hoodie.table.cdc.enabled hive_sync.enable hive_sync.enabled clustering.async.enabled \
         hoodie.datasource.write.drop.partition.columns hoodie.schema.on.read.enable",
    ),
    ("true", "hoodie.populate.meta.fields read.streaming.skip_compaction"),
    ("parquet", "hoodie.table.base.file.format hoodie.logfile.data.block.format"),
];
/// Options with these endings say how Spark or Flink is to do its work, and change no result.
const ENGINES_OWN: [&str; 6] = [
    ".tasks",
    ".parallelism",
    ".max_memory",
    "write.batch.size",
    "write.task.max.size",
    "hoodie.compact.inline",
];

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub path: Option<String>,
    pub fixed: Properties,
    pub tunable: Properties,
    /// How a query reads the table by one of its names.
    pub reading: Properties,
    pub without_effect: Vec<String>,
}

impl Options {
    pub fn parse<'a>(given: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<Self> {
        let mut options = Self::default();
        for (spelled, value) in given {
            let key = spelled.to_lowercase();
            let is_among = |names: &str| names.split_whitespace().any(|name| name == key);
            let find = |known: &[(&'static str, &str)]| {
                known.iter().find(|(own, others)| *own == key || is_among(others)).map(|it| it.0)
            };
            let kinds = [
                (find(&FIXED), &mut options.fixed),
                (find(&TUNABLE), &mut options.tunable),
                (find(&READING), &mut options.reading),
            ];
            if let Some((own, kind)) = kinds.into_iter().find_map(|(own, to)| Some((own?, to))) {
                let value = usual_value(own, value);
                if kind.insert(own.into(), value.clone()).is_some_and(|other| other != value) {
                    bail!(InvalidArgument, "the option '{spelled}' contradicts another for {own}");
                }
            } else if key == "path" {
                options.path = Some(value.clone());
            } else if let Some((only, _)) = SETTLED.iter().find(|it| is_among(it.1)) {
                if !value.trim().eq_ignore_ascii_case(only) {
                    bail!(Unsupported, "Tarn keeps a Hudi table only with '{spelled}'='{only}'");
                }
            } else if ENGINES_OWN.iter().any(|ending| key.ends_with(ending)) {
                options.without_effect.push(spelled.clone());
            } else {
                bail!(InvalidArgument, "Tarn knows no option '{spelled}' of a Hudi table");
            }
        }
        Ok(options)
    }
}

fn usual_value(key: &str, value: &str) -> String {
    match (key, value.trim().to_uppercase().as_str()) {
        (TYPE, "COW") => "COPY_ON_WRITE".into(),
        (TYPE, "MOR") => "MERGE_ON_READ".into(),
        (INDEX, "FLINK_STATE") => "GLOBAL_SIMPLE".into(),
        (TYPE | INDEX | BUCKET_ENGINE, upper) => upper.into(),
        ("comment", _) => value.into(),
        _ => Vec::from_iter(value.split(',').map(str::trim)).join(","),
    }
}
