//! The Iceberg table format. Arrow goes in and out; there is no SQL and no DataFusion here.
//!
//! The `iceberg` crate supplies table metadata and its builder. Manifests, pruning, deletes and
//! snapshots are Tarn's own; `docs/architecture.md` says why.

pub mod avro;
pub mod cells;
pub mod changelog;
pub mod commit;
pub mod convert;
pub mod defaults;
pub mod define;
pub mod deletes;
pub mod digest;
pub mod evolve;
pub mod inspect;
mod io;
pub mod line;
pub mod literals;
pub mod maintain;
pub mod manifest;
pub mod metadata_file;
pub mod moves;
pub mod name_mapping;
pub mod partition;
pub mod plan;
pub mod portable;
pub mod predicate;
pub mod progress;
pub mod properties;
mod prune;
mod puffin;
pub mod read;
mod table;
pub mod types;
pub mod value;
pub mod variant;
pub mod verify;
pub mod view;
pub mod write;
pub mod zone;

pub use self::io::Io;
pub use self::line::{Line, Version};
pub use self::prune::Pruner;
pub use self::table::Table;
