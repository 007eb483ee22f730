//! Tarn: a lakehouse in one binary.
//!
//! Programs use Tarn through its protocols. The library has only [`main`], which is the `tarn`
//! command, and [`to_text`], for clients that get Arrow. All else is private, and free to change.
//!
//! The modules are layers. Each uses only those in rows below its own, and a test checks that.
//!
//! | Module | Its one job |
//! |---|---|
//! | `cli` | Flags in, exit status out. Builds the parts and wires them together. |
//! | `server` | One protocol each: Postgres, Flight SQL, HTTP. They translate, and decide nothing. |
//! | `worker` | A process that joins a server, to run stages of statements and to optimize. |
//! | `sql` | Sessions, transactions, the parser and the statements. The single way in for SQL. |
//! | `optimize` | Self-optimizing: what a table needs, and the optimizers that do it. |
//! | `stream` | Connectors, and the writing of streams to tables. |
//! | `files` | Reading CSV and JSON as people save them. |
//! | `exec` | All that touches DataFusion: planning, the scan node, the write plan, functions. |
//! | `cluster` | Who else there is: workers, the servers that share a state, and their leases. |
//! | `hudi` | Hudi tables: the timeline, file slices, logs and their merge, writing and upkeep. |
//! | `iceberg` | The table format: manifests, pruning, file readers and writers, commits. |
//! | `catalog` | Names to metadata files, and the atomic swap. |
//! | `auth` | Users, roles, grants, and the proofs of who one is. |
//! | `state` | The SQLite or Postgres database and its migrations. |
//! | `storage` | Files, by the locations that tables store. |
//! | `config` | Typed settings. |
//! | `error` | Error kinds. |
//!
//! A query goes `sql::Session` → `sql::bind` → `exec::Planner` → `iceberg::plan` → `exec::scan`.
//! A write goes `exec::write` → `sql::Transaction` → `iceberg::commit` → `catalog::Catalog::commit`.

#![deny(missing_docs)]
#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::unreachable,
        clippy::todo
    )
)]

#[macro_use]
mod error;

mod auth;
mod catalog;
mod cli;
mod cluster;
mod config;
mod exec;
mod files;
#[cfg(test)]
mod fuzz;
mod hudi;
mod iceberg;
mod optimize;
mod server;
mod sql;
mod state;
mod storage;
mod stream;
mod worker;

pub use self::cli::main;
pub use self::sql::text::to_text;
