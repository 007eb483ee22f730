//! The command line, and the `TARN_*` variables that stand in for its flags.

use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use super::print::Format;
use crate::cluster::Credentials;
use crate::config::{Config, LogFormat};
use crate::error::Result;
use crate::optimize::DEFAULT_GROUP;

/// It has no flag, since flags show in the list of processes.
pub const ADMIN_PASSWORD: &str = "TARN_ADMIN_PASSWORD";
pub const CLUSTER_TOKEN: &str = "TARN_CLUSTER_TOKEN";

/// The value of one of those variables.
pub fn secret(variable: &str) -> Result<Option<String>> {
    let value = std::env::var_os(variable).map(|value| value.into_string());
    value.transpose().map_err(|_| err!(Config, "{variable} is not UTF-8"))
}

/// `None` if the variable is empty or not set.
pub fn cluster_credentials() -> Result<Option<Credentials>> {
    secret(CLUSTER_TOKEN)?
        .filter(|it| !it.trim().is_empty())
        .as_deref()
        .map(Credentials::new)
        .transpose()
}

/// The URL of a listener at `host` and its port, unless one is given.
pub fn advertised(config: &Config, host_and_port: impl std::fmt::Display) -> Result<url::Url> {
    let scheme = if config.tls_cert.is_some() { "https" } else { "http" };
    let own = format!("{scheme}://{host_and_port}");
    crate::catalog::http::url(config.advertise.as_ref().unwrap_or(&own), "--advertise")
}

/// A lakehouse in one binary: SQL on Apache Iceberg tables.
#[derive(Debug, Parser)]
#[command(name = "tarn", version)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Serve SQL over the Postgres protocol and Arrow Flight SQL
    Serve(ServeFlags),
    /// Run SQL in this process, or on a server with --url
    Sql(SqlFlags),
    /// Join a server, to run parts of its statements and to optimize; needs TARN_CLUSTER_TOKEN
    Worker(WorkerFlags),
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
pub struct EngineFlags {
    /// A TOML file of settings; conf/tarn.toml lists them all
    #[arg(long, env = "TARN_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the catalog and the local warehouse are kept [default: ./tarn-data]
    #[arg(long, env = "TARN_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A Postgres database to keep the catalogs in, in place of the data folder
    #[arg(long, env = "TARN_STATE", value_name = "URL", hide_env_values = true)]
    state: Option<String>,
    /// Memory for all running statements, such as 4GiB [default: 60% of the machine's]
    #[arg(long, env = "TARN_MEMORY_LIMIT", value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// Memory for cached metadata, manifests and footers [default: 512MiB]
    #[arg(long, env = "TARN_CACHE_SIZE", value_name = "SIZE")]
    cache_size: Option<ByteSize>,
    /// How much of the memory limit may cache decoded columns; 0 for none [default: half]
    #[arg(long, env = "TARN_DATA_CACHE", value_name = "SIZE")]
    data_cache: Option<ByteSize>,
    /// Disk space for copies of what is read from object stores; 0 for none [default: 4GiB]
    #[arg(long, env = "TARN_DISK_CACHE", value_name = "SIZE")]
    disk_cache: Option<ByteSize>,
    /// Threads that run statements [default: one for each core]
    #[arg(long, env = "TARN_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// What to log, such as debug or warn,tarn=debug [default: info]
    #[arg(long, env = "TARN_LOG", value_name = "FILTER")]
    log: Option<String>,
    /// How to write logs [default: text]
    #[arg(long, env = "TARN_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

#[derive(Debug, Args)]
pub struct NetworkFlags {
    /// A certificate chain in PEM, with which every listener speaks TLS
    #[arg(long, env = "TARN_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "TARN_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The URL at which workers reach this process [default: that of --http or --listen]
    #[arg(long, env = "TARN_ADVERTISE", value_name = "URL")]
    advertise: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    Query,
    Optimize,
}

#[derive(Debug, Args)]
pub struct ServeFlags {
    #[command(flatten)]
    engine: EngineFlags,
    /// Where to listen for the Postgres protocol [default: 127.0.0.1:5433]
    #[arg(long, env = "TARN_PG", value_name = "ADDR", value_parser = address)]
    pg: Option<SocketAddr>,
    /// Where to listen for Flight SQL [default: 127.0.0.1:50051]
    #[arg(long, env = "TARN_FLIGHT", value_name = "ADDR", value_parser = address)]
    flight: Option<SocketAddr>,
    /// Where to serve the console, the REST catalog and /metrics [default: 127.0.0.1:8181]
    #[arg(long, env = "TARN_HTTP", value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
    #[command(flatten)]
    network: NetworkFlags,
    /// Whether tables are compacted and cleaned up as commits come [default: true]
    #[arg(long, env = "TARN_SELF_OPTIMIZING", value_name = "BOOL")]
    self_optimizing: Option<bool>,
    /// Threads of the server's own optimizer; 0 for none [default: half of --threads]
    #[arg(long, env = "TARN_OPTIMIZER_THREADS", value_name = "N")]
    optimizer_threads: Option<usize>,
    /// Add the catalog demo, with sample tables and a live pipeline
    #[arg(long)]
    pub demo: bool,
}

#[derive(Debug, Args)]
pub struct WorkerFlags {
    #[command(flatten)]
    engine: EngineFlags,
    /// The server's HTTP address, such as http://127.0.0.1:8181
    #[arg(long, env = "TARN_JOIN", value_name = "URL")]
    pub join: String,
    /// Where to listen [default: any port of the address by which it reaches the server]
    #[arg(long, env = "TARN_LISTEN", value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    network: NetworkFlags,
    /// What the worker does
    #[arg(long, env = "TARN_ROLES", value_delimiter = ',', default_value = "query,optimize")]
    pub roles: Vec<Role>,
    /// The optimizer group to join
    #[arg(long, env = "TARN_GROUP", value_name = "NAME", default_value = DEFAULT_GROUP)]
    pub group: String,
}

#[derive(Debug, Args)]
pub struct SqlFlags {
    #[command(flatten)]
    engine: EngineFlags,
    /// A server to connect to, such as postgres://127.0.0.1:5433/lake
    #[arg(long, env = "TARN_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// Run these statements, and not those on standard input
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    pub command: Vec<String>,
    /// Run the statements in this file
    #[arg(short, long, conflicts_with = "command")]
    pub file: Option<PathBuf>,
    /// How to print rows
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,
}

fn address(text: &str) -> std::io::Result<SocketAddr> {
    text.to_socket_addrs()?
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| std::io::ErrorKind::NotFound.into())
}

fn set<T: Clone>(setting: &mut T, flag: &Option<T>) {
    if let Some(value) = flag {
        *setting = value.clone();
    }
}

impl Flags {
    /// `--url` and `--data-dir` exclude each other, but either flag wins over the other's variable.
    pub fn read() -> Result<Self, clap::Error> {
        let matches = Self::command().try_get_matches()?;
        let mut flags = Self::from_arg_matches(&matches)?;
        if let (Command::Sql(sql), Some(matches)) =
            (&mut flags.command, matches.subcommand_matches("sql"))
        {
            match ["url", "data_dir"]
                .map(|flag| matches.value_source(flag) == Some(ValueSource::CommandLine))
            {
                [true, true] => {
                    return Err(Self::command().error(
                        ErrorKind::ArgumentConflict,
                        "--url and --data-dir can't be used together",
                    ));
                }
                [false, true] => sql.url = None,
                _ => {}
            }
        }
        for flag in ["data_dir", "state"] {
            if let Some(worker) = matches.subcommand_matches("worker")
                && worker.value_source(flag) == Some(ValueSource::CommandLine)
            {
                eprintln!(
                    "warning: a worker keeps nothing, so --{} has no effect",
                    flag.replace('_', "-")
                );
            }
        }
        Ok(flags)
    }
}

impl Command {
    pub fn config(&self) -> Result<Config> {
        let (Self::Serve(ServeFlags { engine, .. })
        | Self::Sql(SqlFlags { engine, .. })
        | Self::Worker(WorkerFlags { engine, .. })) = self
        else {
            return Ok(Config::default());
        };
        let mut config =
            engine.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)?;
        set(&mut config.data_dir, &engine.data_dir);
        set(&mut config.state, &engine.state.clone().map(Some));
        set(&mut config.memory_limit, &engine.memory_limit.map(Some));
        set(&mut config.cache_size, &engine.cache_size);
        set(&mut config.data_cache, &engine.data_cache.map(Some));
        set(&mut config.disk_cache, &engine.disk_cache);
        set(&mut config.threads, &engine.threads.map(Some));
        set(&mut config.log, &engine.log);
        set(&mut config.log_format, &engine.log_format);
        if let Self::Serve(ServeFlags { network, .. }) | Self::Worker(WorkerFlags { network, .. }) =
            self
        {
            set(&mut config.tls_cert, &network.tls_cert.clone().map(Some));
            set(&mut config.tls_key, &network.tls_key.clone().map(Some));
            set(&mut config.advertise, &network.advertise.clone().map(Some));
        }
        if let Self::Serve(flags) = self {
            set(&mut config.pg, &flags.pg);
            set(&mut config.flight, &flags.flight);
            set(&mut config.http, &flags.http);

            set(&mut config.self_optimizing, &flags.self_optimizing);
            set(&mut config.optimizer.threads, &flags.optimizer_threads.map(Some));
        }

        Ok(config)
    }
}

pub fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // The crate panics if it can't write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Flags::command(), "tarn", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// Warns of each `TARN_*` variable that means nothing.
pub fn check_environment() -> Result<()> {
    let flags = Flags::command();
    let known: Vec<_> = flags
        .get_subcommands()
        .flat_map(|command| command.get_arguments())
        .filter_map(|flag| flag.get_env())
        .collect();
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("TARN_"))
    {
        if !known.contains(&name.as_os_str()) && name != ADMIN_PASSWORD && name != CLUSTER_TOKEN {
            eprintln!("warning: {} is not a setting, and has no effect", name.display());
        }
    }
    Ok(())
}
