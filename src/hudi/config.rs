//! `hoodie.properties`, and the features in it that can't be read right.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::options::{KEY_GENERATOR, ORDERING_FIELD, PARTITION_FIELDS, PAYLOAD, TYPE, VERSION};
use crate::error::{ErrorKind, Result};
use crate::storage::Storage;

const EVENT_TIME_STRATEGY: &str = "eeb8d96f-b1e4-49fd-bbf8-28ac514178e5";
const COMMIT_TIME_STRATEGY: &str = "ce9acb64-bde0-424c-9b91-f6ebba25356d";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Config {
    pub version: u8,
    pub properties: BTreeMap<String, String>,
}

fn class_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

impl Config {
    pub async fn load(storage: &Storage, file: &str) -> Result<Self> {
        let bytes = match storage.object(file)?.read().await {
            // A writer replaces the file by deleting it, and keeps a backup meanwhile.
            Err(error) if error.kind() == ErrorKind::FileNotFound => {
                let backup = storage.object(&format!("{file}.backup"))?.read().await;
                backup.map_err(|_| error.context("not a Hudi table"))?
            }
            bytes => bytes?,
        };
        let properties = java_properties::read(&bytes[..]);
        let properties = properties.map_err(|error| err!(Corrupt, "{file}: {error}"))?;
        Self::new(properties.into_iter().collect())
    }

    pub fn new(properties: BTreeMap<String, String>) -> Result<Self> {
        let mut config = Self { version: 0, properties };
        let version = config.get(VERSION).unwrap_or("0");
        config.version = match version.parse() {
            Ok(version @ (5 | 6 | 8 | 9)) => version,
            _ => bail!(Unsupported, "Hudi table version {version} is not one of 5, 6, 8 and 9"),
        };
        config.require(TYPE, &["COPY_ON_WRITE", "MERGE_ON_READ"])?;
        config.require("hoodie.table.format", &["native"])?;
        config.require("hoodie.bootstrap.base.path", &[])?;
        Ok(config)
    }

    pub fn to_bytes(&self) -> Result<bytes::Bytes> {
        let mut bytes = Vec::new();
        let mut writer = java_properties::PropertiesWriter::new(&mut bytes);
        let written = self.properties.iter().try_for_each(|(key, value)| writer.write(key, value));
        written.and_then(|()| writer.finish()).map_err(|error| err!(InvalidArgument, "{error}"))?;
        Ok(bytes.into())
    }

    /// An empty value counts as none.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key).map(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.flag(key) == Some(true)
    }

    pub fn list(&self, key: &str) -> Vec<&str> {
        self.get(key).into_iter().flat_map(|list| list.split(',')).map(str::trim).collect()
    }

    /// Refuses any value but these.
    fn require(&self, key: &str, known: &[&str]) -> Result<()> {
        match self.get(key) {
            Some(value) if !known.iter().any(|known| known.eq_ignore_ascii_case(value)) => {
                bail!(Unsupported, "Tarn can't read a Hudi table with {key}={value}")
            }
            _ => Ok(()),
        }
    }

    pub fn is_merge_on_read(&self) -> bool {
        self.get(TYPE).is_some_and(|kind| kind.eq_ignore_ascii_case("MERGE_ON_READ"))
    }

    pub fn has_meta_fields(&self) -> bool {
        self.flag("hoodie.populate.meta.fields") != Some(false)
    }

    /// Otherwise instants are in their writer's time zone.
    pub fn is_in_utc(&self) -> bool {
        self.get("hoodie.table.timeline.timezone") == Some("UTC")
    }

    /// Whether instants have completion times, and log files are named for the commit that wrote them.
    pub fn is_by_completion(&self) -> bool {
        self.version >= 8
    }

    /// Below `.hoodie`, with a slash before it.
    pub fn timeline_folder(&self) -> String {
        match self.is_by_completion() {
            true => format!("/{}", self.get("hoodie.timeline.path").unwrap_or("timeline")),
            false => String::new(),
        }
    }

    pub fn partition_fields(&self) -> Vec<&str> {
        // A custom key generator has each field's kind after a colon.
        let fields = self.list(PARTITION_FIELDS).into_iter();
        fields.map(|field| field.split_once(':').map_or(field, |(name, _)| name)).collect()
    }

    /// Whether a partition's folders spell its columns' values, and not something made from them.
    pub fn has_plain_partitions(&self) -> bool {
        let named = self.get("hoodie.table.keygenerator.type");
        let class = self.get(KEY_GENERATOR);
        let own = class.and_then(|class| class.strip_prefix("org.apache.hudi.keygen."));
        named.or(own).is_some_and(|name| {
            let name = name.to_lowercase();
            name.starts_with("simple") || name.starts_with("complex")
        })
    }

    /// The fields whose greatest value wins a merge. With none, the last commit wins.
    pub fn ordering_fields(&self) -> Result<Vec<&str>> {
        let refuse = |rule: &str| {
            err!(
                Unsupported,
                "its logs are merged by {rule}, so Tarn can only read it read-optimized"
            )
        };
        let is_rule = |key: &&String| {
            key.starts_with("hoodie.record.merge.property.")
                || (*key == "hoodie.table.partial.update.mode"
                    && self.get(key).is_some_and(|mode| mode != "NONE"))
        };
        if let Some(key) = self.properties.keys().find(is_rule) {
            return Err(refuse(key));
        }
        let mode = self.get("hoodie.record.merge.mode").filter(|mode| *mode != "CUSTOM");
        let payload = self.get(PAYLOAD);
        let strategy = (self.get("hoodie.record.merge.strategy.id"))
            .or(self.get("hoodie.compaction.record.merger.strategy"))
            .filter(|id| ![EVENT_TIME_STRATEGY, COMMIT_TIME_STRATEGY].contains(id));
        let is_by_event = match (mode, payload.map(class_name), strategy) {
            (Some("EVENT_TIME_ORDERING"), ..) => true,
            (Some("COMMIT_TIME_ORDERING"), ..) => false,
            (Some(mode), ..) => return Err(refuse(mode)),
            (_, Some("DefaultHoodieRecordPayload" | "EventTimeAvroPayload"), None) => true,
            (_, Some("OverwriteWithLatestAvroPayload"), None) => false,
            (_, None, None) if self.get("hoodie.record.merge.mode").is_none() => true,
            (_, payload, strategy) => {
                let rule =
                    Vec::from_iter(["a custom rule"].into_iter().chain(payload).chain(strategy));
                return Err(refuse(&rule.join(", ")));
            }
        };
        Ok(if is_by_event { self.precombine_fields() } else { Vec::new() })
    }

    /// Those that choose among the rows of one write, whether or not they also decide merges.
    pub fn precombine_fields(&self) -> Vec<&str> {
        let keys = ["hoodie.table.ordering.fields", ORDERING_FIELD];
        keys.into_iter().map(|key| self.list(key)).find(|it| !it.is_empty()).unwrap_or_default()
    }
}
