//! What every source does, and the channel between it and its consumer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use iceberg::spec::NestedField;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::store::Notes;
use super::{Changes, Followed, Rejected};
use crate::error::Result;
use crate::storage::Storage;

/// How many items a source may be ahead of its consumer.
const READ_AHEAD: usize = 8;

/// Each is for a table of a mirror, or with `None` for the source's only one.
pub enum Item {
    Rows(Option<Arc<Upstream>>, Changes),
    /// All the rows are gone.
    Truncate(Option<Arc<Upstream>>),
    Rejected(Rejected),
    /// A commit may end here, and reading would go on from `position`.
    Boundary {
        position: Json,
        /// The source waits for that commit.
        is_due: bool,
    },
    /// How much is unread, in the source's own unit, if that is known.
    Lag(Option<i64>),
}

#[derive(Debug, Clone)]
pub struct Upstream {
    pub name: String,
    pub columns: Vec<NestedField>,
    pub key: Vec<String>,
    /// It appeared after the mirror was made.
    pub is_new: bool,
}

/// What a source finds out without changing anything.
#[derive(Debug, Default)]
pub struct Survey {
    pub key: Vec<String>,
    /// Why updates and deletes come without their old rows, if they do.
    pub lacks_old_rows: Option<String>,
    /// For a mirror.
    pub tables: Vec<Arc<Upstream>>,
}

/// The lake's tables as they are now, with the reader's rights.
#[async_trait]
pub trait Lake: Send + Sync {
    async fn load(&self, name: &str) -> Result<Followed>;
}

/// What one pipeline or query gives its source.
#[derive(Clone)]
pub struct Env {
    pub id: String,
    /// A pipeline's reading outlasts the process, and a query's doesn't.
    pub is_lasting: bool,
    pub keeps_bad_records: bool,
    pub commit_interval: Duration,
    pub threads: usize,
    pub storage: Arc<Storage>,
    pub lake: Arc<dyn Lake>,
    pub notes: Notes,
    /// On the snapshots that reading may have to go on from, oldest first.
    pub leases: Arc<Mutex<VecDeque<Arc<i64>>>>,
}

#[async_trait]
pub trait Reader: Send + Sync {
    /// Whether a plain query reads it to an end.
    fn is_bounded(&self) -> bool {
        false
    }

    /// Whether it can update and delete.
    fn gives_changes(&self) -> bool {
        false
    }

    async fn survey(&self, _env: &Env) -> Result<Survey> {
        Ok(Survey::default())
    }

    /// Fixes the first position.
    async fn start(&self, env: &Env) -> Result<Json>;

    /// Returns only if the source ends.
    async fn read(&self, env: &Env, from: Json, out: &Outlet) -> Result<()>;

    /// Undoes what [`Self::start`] set up elsewhere.
    async fn release(&self, _env: &Env) -> Result<()> {
        Ok(())
    }
}

pub fn position<T: DeserializeOwned>(json: Json) -> Result<T> {
    serde_json::from_value(json)
        .map_err(|error| err!(Corrupt, "the pipeline's position can't be read: {error}"))
}

pub struct Outlet {
    sender: mpsc::Sender<Item>,
    /// The last position that has been committed.
    pub committed: watch::Receiver<Json>,
}

impl Outlet {
    pub async fn send(&self, item: Item) -> Result<()> {
        self.sender.send(item).await.map_err(|_| err!(Cancelled, "the stream's reader has gone"))
    }

    pub async fn send_all(&self, items: Vec<Item>) -> Result<()> {
        for item in items {
            self.send(item).await?;
        }
        Ok(())
    }

    pub async fn boundary(&self, position: &(impl serde::Serialize + Sync)) -> Result<()> {
        self.send(Item::Boundary { position: serde_json::to_value(position)?, is_due: false }).await
    }

    /// Returns once it is committed.
    pub async fn commit(&self, position: Json) -> Result<()> {
        let mut committed = self.committed.clone();
        self.send(Item::Boundary { position: position.clone(), is_due: true }).await?;
        let seen = committed.wait_for(|now| *now == position).await.map(drop);
        seen.map_err(|_| err!(Cancelled, "the stream's reader has gone"))
    }
}

/// Dropping it stops the source.
pub struct Inlet {
    receiver: mpsc::Receiver<Item>,
    committed: watch::Sender<Json>,
    task: Option<AbortOnDropHandle<Result<()>>>,
}

impl Inlet {
    pub fn open(reader: Arc<dyn Reader>, env: Env, from: Json) -> Self {
        let (sender, receiver) = mpsc::channel(READ_AHEAD);
        let (committed, watched) = watch::channel(from.clone());
        let out = Outlet { sender, committed: watched };
        let task = tokio::spawn(async move { reader.read(&env, from, &out).await });
        Self { receiver, committed, task: Some(AbortOnDropHandle::new(task)) }
    }

    /// Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Result<Option<Item>> {
        if let Some(item) = self.receiver.recv().await {
            return Ok(Some(item));
        }
        let Some(task) = &mut self.task else { return Ok(None) };
        let ended = task.await;
        self.task = None;
        ended?.map(|()| None)
    }

    pub fn confirm(&self, position: Json) {
        self.committed.send_replace(position);
    }
}
