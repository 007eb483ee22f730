//! Apache Hudi tables. Arrow goes in and out; there is no SQL and no DataFusion here.
//!
//! A table is a folder with a *timeline* of instants in `.hoodie`. Its rows are in *file groups*,
//! and each version of a group is a *slice*: a Parquet base file and the logs of later changes to
//! it. A file or a log block counts only if the instant that wrote it has completed.
//!
//! Base files are read by the Iceberg layer's reader, to which a stand-in table describes them. So
//! they share its pruning and caches.
//!
//! A writer holds the table's lease from before it reads until it commits, so Tarn's instants
//! complete in order and never conflict. Its [`Draft`] is one instant.

mod changes;
mod clean;
mod commit;
mod config;
mod define;
mod draft;
#[cfg(test)]
mod fuzz;
mod history;
mod inspect;
mod kryo;
mod lease;
mod log;
mod merge;
mod model;
mod options;
mod partition;
mod pending;
mod plan;
mod portable;
mod records;
mod schema;
mod settings;
mod slices;
mod table;
mod timeline;
mod write;

pub use self::define::{Declared, Spelling};
pub use self::draft::Draft;
pub use self::inspect::MetadataTable;
pub use self::merge::Merged;
pub use self::options::{CHECK_INTERVAL, Options, START_COMMIT, STREAMING};
pub use self::portable::PortableSnapshot;
pub use self::schema::{COMMIT_TIME, meta_column, meta_columns};
pub use self::settings::Settings;
pub use self::slices::Slice;
pub use self::table::{Query, Snapshot, Table};
pub use self::write::{Gone, Layout, Means, Mode, ROUTE_COLUMNS, Write, Written};
