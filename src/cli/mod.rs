//! Flags in, exit status out.

mod flags;
mod print;
mod progress;
mod serve;
mod shell;
mod signals;
mod sql;
mod worker;

use std::io::IsTerminal;
use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

use self::flags::{Command, Flags};
use crate::config::{Config, LogFormat};
use crate::error::{Error, Result};
use crate::sql::STACK_BYTES;

/// What the command has to say when it fails.
struct Failure(String);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

/// Runs the `tarn` command with this process's arguments and `TARN_*` variables. It makes runtimes of
/// its own, so it must not be called from async code.
pub fn main() -> ExitCode {
    let flags = match Flags::read() {
        Ok(flags) => flags,
        Err(message) => {
            message.print().ok();
            return if message.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    match run(flags.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure(message)) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<(), Failure> {
    flags::check_environment()?;
    let config = command.config()?;
    start_logging(&config)?;
    // This runtime serves connections. Statements have one of their own.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(config.threads().min(8))
        .thread_name("tarn-network")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
        .map_err(Error::from)?;
    match command {
        Command::Serve(flags) => Ok(runtime.block_on(serve::serve(&config, flags.demo))?),
        Command::Worker(flags) => Ok(runtime.block_on(worker::work(&flags, &config))?),
        Command::Sql(flags) => runtime.block_on(sql::run(&flags, &config)),
        Command::Completions { shell } => Ok(flags::print_completions(shell)?),
    }
}

fn start_logging(config: &Config) -> Result<()> {
    let filter = EnvFilter::try_new(format!("sqlx::postgres::notice=off,{}", config.log))
        .map_err(|error| err!(Config, "log = \"{}\": {error}", config.log))?;
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match config.log_format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    Ok(())
}
