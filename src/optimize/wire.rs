//! What a server and its workers say to each other, as JSON. Both must be of one version.
//!
//! A task and its product go within that as MessagePack in Base64, since JSON can't hold every value
//! of a partition.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use roaring::RoaringTreemap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::queue::Job;
use super::{Action, Task};
use crate::cluster::Member;
use crate::error::Result;
use crate::iceberg::Table;
use crate::iceberg::maintain::carry::Rework;
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::moves::Origins;
use crate::iceberg::portable::{Opener, PortableTable, PortableTasks, as_bitmap};

pub const POLL_PATH: &str = "/api/cluster/poll";
pub const REPORT_PATH: &str = "/api/cluster/report";

/// The part of a [`Poll`] that every version has.
#[derive(Debug, Deserialize)]
pub struct Greeting {
    pub version: String,
}

/// It is also the heartbeat.
#[derive(Debug, Serialize, Deserialize)]
pub struct Poll {
    pub version: String,
    pub worker: Member,
    pub running: Vec<Uuid>,
    pub is_leaving: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Orders {
    pub start: Option<Assignment>,
    pub stop: Vec<Uuid>,
    /// The address of another server, if that is the one that has tasks.
    pub scheduler: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub id: Uuid,
    /// The table and the files.
    input: String,
    action: Action,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub id: Uuid,
    pub outcome: Result<Product, String>,
}

/// A packed [`Made`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Product(String);

#[derive(Serialize, Deserialize)]
enum Made {
    Copied(Arc<[(ContentFile, Origins)]>),
    Resolved(Vec<Found>),
}

#[derive(Serialize, Deserialize)]
struct Found(#[serde(with = "as_bitmap")] RoaringTreemap);

fn pack(value: &impl Serialize) -> Result<String> {
    let bytes = rmp_serde::to_vec(value).map_err(|error| err!(Internal, "{error}"))?;
    Ok(BASE64_STANDARD.encode(bytes))
}

fn unpack<T: DeserializeOwned>(text: &str, what: &str) -> Result<T> {
    let bytes = BASE64_STANDARD.decode(text).map_err(|error| err!(Protocol, "{what}: {error}"))?;
    rmp_serde::from_slice(&bytes).map_err(|error| err!(Protocol, "{what}: {error}"))
}

impl Assignment {
    pub fn of(Job { id, ticket, task, .. }: &Job) -> Result<Self> {
        // Resolving needs no metrics, and may take every file of the table.
        let files = PortableTasks::of(&task.files, |_| !matches!(task.action, Action::Resolve));
        let input = pack(&(PortableTable::of(&ticket.table), files))?;
        Ok(Self { id: *id, input, action: task.action })
    }

    pub fn open(self, opener: &Opener) -> Result<(Table, Task)> {
        let (table, files): (PortableTable, PortableTasks) = unpack(&self.input, "a task")?;
        Ok((table.open(opener)?, Task { files: files.open(), action: self.action }))
    }
}

impl Product {
    pub fn of(rework: Rework) -> Result<Self> {
        let made = match rework {
            Rework::Copied(written) => Made::Copied(written),
            Rework::Resolved(found) => Made::Resolved(found.into_iter().map(Found).collect()),
        };
        pack(&made).map(Self)
    }

    /// Its files join the run's log.
    pub fn read(&self, Job { ticket, task, .. }: &Job) -> Result<Rework> {
        match (unpack::<Made>(&self.0, "a worker's report")?, task.action) {
            (Made::Copied(written), Action::Rewrite { .. }) => {
                for (file, origins) in written.iter() {
                    if origins.rows() != file.record_count {
                        bail!(Protocol, "a worker lost track of rows of {}", file.path);
                    }
                    ticket.log.add(ticket.table.io().storage(), file.path.clone());
                }
                Ok(Rework::Copied(written))
            }
            (Made::Resolved(found), Action::Resolve) if found.len() == task.files.len() => {
                Ok(Rework::Resolved(found.into_iter().map(|found| found.0).collect()))
            }
            _ => bail!(Protocol, "a worker's report is not of its task"),
        }
    }
}
