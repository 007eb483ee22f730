//! Streams: reading connectors, and writing what a query makes of them to tables and topics.
//!
//! A [`Reader`] sends [`Item`]s from a position on. The same position always leads to the same
//! source records, so a writer that commits rows together with the next [`Item::Boundary`] gets
//! each record once. `sql::pipelines` does that.

mod cdc;
mod changes;
mod columns;
mod connector;
pub mod flow;
mod kafka;
mod reader;
mod records;
pub mod sink;
mod sources;
pub mod store;

pub use self::changes::{Changes, Faults, Kind, Rejected, isolating};
pub use self::columns::widens;
pub use self::connector::{Connector, Given, SCHEMA_FILE, duration};
pub use self::kafka::Producer;
pub use self::reader::{Env, Inlet, Item, Lake, Reader, Survey, Upstream};
pub use self::sources::followed::Followed;
