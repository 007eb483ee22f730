//! The single way in for a statement: parse, resolve names, plan, run, commit.
//!
//! Every protocol opens a [`Session`] on the [`Engine`] and does no more than translate.

mod batch;
mod bind;
mod cancel;
mod direct;
mod engine;
pub mod files;
mod journal;
mod listing;
mod metrics;
mod names;
mod optimizing;
mod output;
pub mod parser;
mod peers;
mod pg_catalog;
mod pipelines;
mod queries;
mod runner;
mod running;
mod runtime;
mod session;
mod settings;
#[cfg(test)]
mod simulation;
mod statements;
mod syntax;
mod system;
pub mod text;
mod transaction;

pub use self::direct::{CatalogChange, DirectCatalog, Loaded};
pub use self::engine::Engine;
pub use self::files::Feed;
pub use self::listing::Listing;
pub use self::output::{Command, Description, Output, Rows};
pub use self::parser::Parsed;
pub use self::pg_catalog::kinds;
pub use self::runtime::{OwnRuntime, STACK_BYTES};
pub use self::session::{Session, TransactionStatus};
pub use self::settings::REPORTED_SETTINGS;
pub use self::syntax::Ingest;
