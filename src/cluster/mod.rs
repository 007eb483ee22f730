//! Who else there is: the workers that run stages of statements, and the servers that share a state.
//!
//! Workers have no state, and tell any one server of themselves every moment. Servers never call
//! each other: they meet in the state database, whose clock alone says who is still there.

mod links;
mod questions;
mod servers;
mod workers;

pub use self::links::{Credentials, Links, STREAM_WINDOW, VERSION, WHOLE_WINDOW, check_version};
pub use self::questions::Audience;
pub use self::servers::{Lease, Servers};
pub use self::workers::{Crew, Load, Member, Workers};

/// Processes of one name are taken to see the same local files.
pub fn host_name() -> String {
    sysinfo::System::host_name().unwrap_or("localhost".into())
}

/// What system tables call this server or worker.
pub fn process_name() -> String {
    format!("{}-{}", host_name(), std::process::id())
}
