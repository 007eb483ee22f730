//! The right to write a table, kept in the table's own folder so that it binds every Tarn process.
//!
//! It is a sequence of numbered records, each created only if it is absent, of which the last counts.
//! The record after a holder's is either its own decision to commit or another's takeover. Only one
//! of them can exist, so a writer that has stalled past its lease can never commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::Settings;
use crate::catalog::HUDI_PROPERTIES;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::Io;
use crate::iceberg::commit::{TableLocks, Turn};
use crate::iceberg::define::stand_in_uuid;

/// Below the table's folder.
pub const FOLDER: &str = ".hoodie/.aux/tarn";

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "lowercase")]
enum Record {
    Held {
        owner: Uuid,
        until_ms: i64,
    },
    /// The lease is free once the commit is on the timeline, where anyone may put it.
    Decided(Decision),
    Free,
}

/// The two files are named as within `.hoodie`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Decision {
    pub requested: String,
    pub completed: String,
    pub metadata: String,
    /// For a table's first commit, its `hoodie.properties`. Until that file is there, it is no table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub properties: Option<Vec<u8>>,
}

/// One taker's place in the sequence.
#[derive(Debug, Clone)]
struct Place {
    io: Arc<Io>,
    location: String,
    owner: Uuid,
    number: u64,
}

impl Place {
    fn file(&self, number: u64) -> String {
        format!("{}/{FOLDER}/{number:020}", self.location)
    }

    async fn numbers(&self) -> Result<Vec<u64>> {
        let names = self.io.storage().children(&format!("{}/{FOLDER}", self.location)).await?.files;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// A power cut may leave a renewal empty.
    async fn read(&self, number: u64) -> Result<Record> {
        let bytes = self.io.storage().object(&self.file(number))?.read().await?;
        Ok(serde_json::from_slice(&bytes).unwrap_or(Record::Free))
    }

    async fn create(&self, number: u64, record: &Record) -> Result<bool> {
        self.io.storage().create(&self.file(number), serde_json::to_vec(record)?.into()).await
    }

    fn held(&self, length: Duration) -> Record {
        Record::Held { owner: self.owner, until_ms: self.io.now_ms() + length.as_millis() as i64 }
    }

    /// The number that a taker may try for, unless the lease is held.
    async fn vacancy(&self) -> Result<Option<u64>> {
        let Some(last) = self.numbers().await?.pop() else { return Ok(Some(1)) };
        match self.read(last).await {
            Err(error) if error.kind() == ErrorKind::FileNotFound => return Ok(None),
            Ok(Record::Held { until_ms, .. }) if until_ms > self.io.now_ms() => return Ok(None),
            Ok(Record::Decided(decision)) => _ = self.complete(&decision).await?,
            other => _ = other?,
        }
        Ok(Some(last + 1))
    }

    /// Says whether the commit is on the timeline. An instant that has left it is not put back.
    async fn complete(&self, decision: &Decision) -> Result<bool> {
        let (storage, path) =
            (self.io.storage(), |name: &str| format!("{}/.hoodie/{name}", self.location));
        if !storage.object(&path(&decision.completed))?.exists().await? {
            if !storage.object(&path(&decision.requested))?.exists().await? {
                return Ok(false);
            }
            // Another process may be completing the same decision, and either will do.
            storage.create(&path(&decision.completed), decision.metadata.clone().into()).await?;
        }
        if let Some(bytes) = decision.properties.clone() {
            storage.create(&format!("{}{HUDI_PROPERTIES}", self.location), bytes.into()).await?;
        }
        Ok(true)
    }

    async fn renew(self, length: Duration) {
        loop {
            tokio::time::sleep(length / 3).await;
            let renewal = async {
                let file = self.io.storage().object(&self.file(self.number))?;
                file.write(serde_json::to_vec(&self.held(length))?).await
            };
            if let Err(error) = renewal.await {
                tracing::warn!(%error, "a Hudi table's lease was not renewed");
            }
        }
    }

    /// If this fails, the lease runs out.
    async fn free_at(&self, number: u64) {
        if let Err(error) = self.create(number, &Record::Free).await {
            tracing::warn!(%error, "a Hudi table's lease was not released");
        }
    }

    async fn release(self) {
        let is_own = |record| matches!(record, Record::Held { owner, .. } if owner == self.owner);
        if self.read(self.number).await.is_ok_and(is_own) {
            self.free_at(self.number + 1).await;
        }
    }
}

#[derive(Debug)]
pub struct Lease {
    place: Place,
    has_ended: AtomicBool,
    /// The renewal, and the turn for which this process's other writers wait in line.
    held: parking_lot::Mutex<Option<(AbortOnDropHandle<()>, Turn)>>,
}

impl Lease {
    pub async fn take(
        io: &Arc<Io>,
        location: &str,
        settings: &Settings,
        locks: &TableLocks,
    ) -> Result<Self> {
        let mut place =
            Place { io: io.clone(), location: location.into(), owner: io.new_uuid(), number: 0 };
        let take = async {
            let seat = (String::new(), stand_in_uuid(&io.storage().identity(location)));
            let turn = locks.take([seat].into(), Turn::default()).await;
            loop {
                if let Some(number) = place.vacancy().await? {
                    place.number = number;
                    let lease =
                        Self { place: place.clone(), has_ended: false.into(), held: None.into() };
                    // Old records are deleted, so a number that was free may yet be out of date.
                    if place.create(number, &place.held(settings.lease)).await?
                        && let Some((last, older)) = place.numbers().await?.split_last()
                        && *last == number
                    {
                        let renewal = tokio::spawn(place.clone().renew(settings.lease));
                        *lease.held.lock() = Some((AbortOnDropHandle::new(renewal), turn));
                        io.storage()
                            .discard(older.iter().map(|it| place.file(*it)).collect())
                            .await;
                        return Ok::<_, Error>(lease);
                    }
                }
                tokio::time::sleep(Duration::from_millis(rand::random_range(5..50))).await;
            }
        };
        tokio::time::timeout(settings.lease_wait, take).await.map_err(|_| {
            err!(Conflict, "another transaction has been writing it for {:?}", settings.lease_wait)
        })?
    }

    /// After an error of kind `CommitUnknown`, the instant is the next holder's to end.
    pub async fn commit(&self, decision: Decision) -> Result<()> {
        let (place, next) = (&self.place, self.place.number + 1);
        let unknown = |error: Error| err!(CommitUnknown, "{error}");
        if !place.create(next, &Record::Decided(decision.clone())).await.map_err(unknown)? {
            bail!(Conflict, "the lease on it ran out, and another writer has taken over");
        }
        let is_committed = async {
            match place.numbers().await?.pop() == Some(next) {
                true => place.complete(&decision).await,
                // Whoever came next has completed it first, if the decision was in time.
                false => {
                    let file = format!("{}/.hoodie/{}", place.location, decision.completed);
                    place.io.storage().object(&file)?.exists().await
                }
            }
        };
        if !is_committed.await.map_err(unknown)? {
            bail!(CommitUnknown, "the lease on it ran out during the commit");
        }
        // Or the next taker would bring back a table that is half dropped.
        if decision.properties.is_some() {
            place.free_at(next + 1).await;
        }
        self.has_ended.store(true, Ordering::SeqCst);
        Ok(())
    }

    pub async fn release(&self) {
        let turn = self.held.lock().take().map(|(_renewal, turn)| turn);
        if !self.has_ended.swap(true, Ordering::SeqCst) {
            self.place.clone().release().await;
        }
        drop(turn);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) =
            (*self.has_ended.get_mut(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(self.place.clone().release());
        }
    }
}
