//! Typed settings. A flag wins over a `TARN_*` variable, which wins over the TOML file.
//!
//! `conf/tarn.toml` documents every key.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde::Deserialize;

use crate::error::{Error, Result};

/// The smallest memory limit under which a sort can still merge what it spilled.
const MIN_MEMORY_LIMIT: ByteSize = ByteSize::mib(64);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub data_dir: PathBuf,
    /// The URL of a Postgres database to keep the state in, in place of the data folder.
    pub state: Option<String>,
    pub pg: SocketAddr,
    pub flight: SocketAddr,
    pub http: SocketAddr,
    /// The URL at which the rest of a cluster reaches this process.
    pub advertise: Option<String>,
    /// See [`Config::memory_limit`].
    pub memory_limit: Option<ByteSize>,
    pub cache_size: ByteSize,
    /// See [`Config::data_cache`].
    pub data_cache: Option<ByteSize>,
    pub disk_cache: ByteSize,
    /// See [`Config::threads`].
    pub threads: Option<NonZeroUsize>,
    pub log: String,
    pub log_format: LogFormat,
    /// PEM files. With them, every listener speaks TLS and nothing else.
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub token_seconds: u32,
    pub self_optimizing: bool,
    pub optimizer: Optimizer,
    pub cluster: Cluster,
    pub limits: Limits,
    pub storage: StorageConfig,
    /// Each catalog's options, as CREATE CATALOG takes them.
    pub catalogs: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StorageConfig {
    /// Stored path prefix → where those files are now.
    pub path_map: BTreeMap<String, String>,
    /// For paths outside any catalog, and as defaults for every catalog.
    pub options: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connections: NonZeroUsize,
    pub running_statements: NonZeroUsize,
    pub queued_statements: usize,
    /// Zero is no limit.
    pub idle_transaction_seconds: u64,
    /// One statement's share of [`Config::memory_limit`].
    pub statement_memory: Option<ByteSize>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Optimizer {
    /// Those of the server's own. The default is half of [`Config::threads`].
    pub threads: Option<usize>,
    pub lease_seconds: NonZeroU32,
    pub cleanup_seconds: NonZeroU32,
    pub quiet_seconds: u32,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    pub lease_seconds: NonZeroU32,
    pub min_rows: u64,
}

impl Cluster {
    /// How long a server or a worker may be silent before the others go on without it.
    pub fn lease(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.lease_seconds.get().into())
    }
}

impl Default for Cluster {
    fn default() -> Self {
        Self { lease_seconds: const { NonZeroU32::new(5).unwrap() }, min_rows: 5_000_000 }
    }
}

impl Default for Optimizer {
    fn default() -> Self {
        Self {
            threads: None,
            lease_seconds: const { NonZeroU32::new(10).unwrap() },
            cleanup_seconds: const { NonZeroU32::new(600).unwrap() },
            quiet_seconds: 5,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: const { NonZeroUsize::new(500).unwrap() },
            running_statements: const { NonZeroUsize::new(32).unwrap() },
            queued_statements: 1000,
            idle_transaction_seconds: 3600,
            statement_memory: None,
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        Self {
            data_dir: "./tarn-data".into(),
            state: None,
            pg: loopback(5433),
            flight: loopback(50051),
            http: loopback(8181),
            advertise: None,
            memory_limit: None,
            cache_size: ByteSize::mib(512),
            data_cache: None,
            disk_cache: ByteSize::gib(4),
            threads: None,
            log: "info".into(),
            log_format: LogFormat::Text,
            tls_cert: None,
            tls_key: None,
            token_seconds: 3600,
            self_optimizing: true,
            optimizer: Optimizer::default(),
            cluster: Cluster::default(),
            limits: Limits::default(),
            storage: StorageConfig::default(),
            catalogs: BTreeMap::new(),
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| Error::from(error).context(path.display()))?;
        // The error's own text quotes the line, which may hold a secret.
        toml::from_str(&text).map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let (line, start) = (before.split('\n').count(), before.rsplit('\n').next());
            let key = start.and_then(|start| start.split_once('=')).map(|(key, _)| key.trim());
            let key = key.map(|key| format!(", {key}")).unwrap_or_default();
            err!(Config, "{}, line {line}{key}: {}", path.display(), error.message())
        })
    }

    /// Bytes that all running statements may hold together.
    pub fn memory_limit(&self) -> Result<usize> {
        let limit = self.memory_limit.unwrap_or_else(|| ByteSize(machine_memory() / 5 * 3));
        enough("the memory limit", limit)
    }

    /// Bytes of the memory limit that decoded columns may take, while statements don't need them.
    pub fn data_cache(&self) -> Result<usize> {
        let given =
            self.data_cache.map(|size| usize::try_from(size.as_u64()).unwrap_or(usize::MAX));
        Ok(given.unwrap_or(self.memory_limit()? / 2))
    }

    pub fn statement_memory(&self) -> Result<Option<usize>> {
        self.limits.statement_memory.map(|limit| enough("statement_memory", limit)).transpose()
    }

    /// Threads that run statements.
    pub fn threads(&self) -> usize {
        self.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from)
    }
}

fn enough(name: &str, limit: ByteSize) -> Result<usize> {
    if limit < MIN_MEMORY_LIMIT {
        bail!(Config, "{name} is {limit}; it must be at least {MIN_MEMORY_LIMIT}");
    }
    Ok(usize::try_from(limit.as_u64()).unwrap_or(usize::MAX))
}

fn machine_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}
