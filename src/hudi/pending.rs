//! An instant that Tarn has begun: its files on the timeline, and taking it back.
//!
//! Its `.requested` file carries a mark, and the write token of each of its data files spells its
//! time. So Tarn can tell its own unfinished work from any other engine's.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use chrono::{NaiveDateTime, TimeDelta};
use parking_lot::Mutex;
use serde_json::{Value as Json, json};

use super::lease::{Decision, Lease};
use super::slices::Groups;
use super::timeline::{Instant, State, TIME_FORMAT};
use super::{Table, model};
use crate::error::{ErrorKind, Result};
use crate::iceberg::Io;
use crate::storage::Storage;

/// A key of the extra metadata of each of Tarn's instants.
pub const MARK: &str = "tarn.writer";

#[derive(Debug)]
pub struct Pending {
    pub time: String,
    pub io: Arc<Io>,
    pub location: String,
    pub lease: Lease,
    /// The actions as which it is on the timeline.
    actions: Mutex<Vec<&'static str>>,
    /// Every data file that it has begun.
    files: Mutex<Vec<String>>,
    numbers: AtomicU64,
    keys: AtomicU64,
}

/// The instant that wrote a file, if Tarn did, and whether the file may have a delete block.
pub fn read_token(token: &str) -> Option<(String, bool)> {
    let [number, day, time] = Vec::from_iter(token.split('-'))[..] else { return None };
    let number: u64 = number.parse().ok()?;
    (day.len() == 8 && time.len() == 9).then(|| (format!("{day}{time}"), number % 2 == 1))
}

/// Its `.requested` and its `.inflight` file, in `.hoodie`.
pub fn unfinished_files(time: &str, action: &str) -> [String; 2] {
    let inflight = if action == "commit" { String::new() } else { format!(".{action}") };
    [format!("{time}.{action}.requested"), format!("{time}{inflight}.inflight")]
}

/// The mark goes last, so that whoever comes next finishes what this leaves.
async fn withdraw(storage: &Storage, location: &str, time: &str, action: &str) -> Result<()> {
    for name in unfinished_files(time, action).iter().rev() {
        storage.object(&format!("{location}/.hoodie/{name}"))?.delete().await?;
    }
    Ok(())
}

impl Table {
    /// Takes back what Tarn began and never finished, and says whether there was any. The caller
    /// holds the lease, so no such writer can still commit.
    pub(super) async fn roll_back(&self) -> Result<bool> {
        let (storage, mut has_found) = (self.io.storage(), false);
        for Instant { time, action, .. } in self.timeline.pending() {
            let [requested, inflight] = unfinished_files(time, action)
                .map(|name| storage.object(&format!("{}/.hoodie/{name}", self.location)));
            let is_marked = match requested?.read().await {
                Err(error) if error.kind() != ErrorKind::FileNotFound => return Err(error),
                Ok(bytes) if bytes.windows(MARK.len()).any(|part| part == MARK.as_bytes()) => true,
                // Every engine deletes the request last, so this arrived after it was taken back.
                Err(_) if inflight?.read().await.is_ok_and(|bytes| bytes.is_empty()) => false,
                _ => continue,
            };
            let groups = Groups::list(self).await?;
            let files = groups.files().filter(|(_, file)| file.own_writer() == Some(time));
            let files = Vec::from_iter(files.map(|(_, file)| file.path.clone()));
            if !is_marked && !files.is_empty() {
                continue;
            }
            storage.delete_durably(files).await?;
            withdraw(storage, &self.location, time, action).await?;
            has_found = true;
        }
        Ok(has_found)
    }

    /// Now, or else just after the last instant.
    fn next_time(&self) -> String {
        let now = chrono::DateTime::from_timestamp_millis(self.io.now_ms()).unwrap_or_default();
        let now = match self.config.is_in_utc() {
            true => now.naive_utc(),
            false => now.with_timezone(&chrono::Local).naive_local(),
        };
        let all = self.timeline.writes.values().chain(self.timeline.others.values());
        let after = all.filter_map(|instant| {
            let time =
                NaiveDateTime::parse_from_str(&format!("{:9<17}", instant.time), TIME_FORMAT);
            time.ok()?.checked_add_signed(TimeDelta::milliseconds(1))
        });
        after.fold(now, Ord::max).format(TIME_FORMAT).to_string()
    }
}

impl Pending {
    pub fn new(table: &Table, lease: Lease) -> Self {
        let (actions, files, numbers, keys) = Default::default();
        let (io, location) = (table.io.clone(), table.location.clone());
        Self { time: table.next_time(), io, location, lease, actions, files, numbers, keys }
    }

    /// Puts it on the timeline, which must come before any data file. `plan` is a compaction's.
    pub async fn announce(&self, action: &'static str, plan: Json) -> Result<()> {
        if self.actions.lock().contains(&action) {
            return Ok(());
        }
        let marked = json!({"extraMetadata": {MARK: "true"}, "operations": plan, "version": 2});
        let request = match action {
            "compaction" => model::file(&model::compaction_plan(), marked)?,
            "replacecommit" => model::file(&model::replace_request(), marked)?,
            // Hudi's archiver parses it as a commit's metadata.
            _ => {
                let empty = json!({
                    "partitionToWriteStats": {}, "compacted": false, "extraMetadata": {MARK: "true"},
                });
                empty.to_string().into()
            }
        };
        self.actions.lock().push(action);
        let contents = [request, Bytes::new()];
        for (name, bytes) in unfinished_files(&self.time, action).into_iter().zip(contents) {
            if !self
                .io
                .storage()
                .create(&format!("{}/.hoodie/{name}", self.location), bytes)
                .await?
            {
                self.actions.lock().retain(|own| *own != action);
                bail!(Conflict, "another engine has begun the instant {}", self.time);
            }
        }
        Ok(())
    }

    /// A number of its own for a file, and its write token. Java needs each part to fit an int.
    pub fn token(&self, has_deletes: bool) -> (u64, String) {
        let number = self.numbers.fetch_add(2, Ordering::Relaxed) + u64::from(has_deletes);
        (number, format!("{number}-{}-{}", &self.time[..8], &self.time[8..]))
    }

    /// Record keys for the rows of a table that has no key, as Hudi makes them.
    pub fn new_keys(&self, count: usize) -> impl Iterator<Item = String> {
        let first = self.keys.fetch_add(count as u64, Ordering::Relaxed);
        (first..first + count as u64).map(|number| format!("{}_0_{number}", self.time))
    }

    /// The path of a data file, noted before a byte of it is written.
    pub fn begin_file(&self, relative: &str) -> String {
        let path = format!("{}/{relative}", self.location);
        self.files.lock().push(path.clone());
        path
    }

    /// Leaves only `kept` of its files, for the others would count too, and completes it.
    pub async fn complete(
        &self,
        action: &'static str,
        kept: &[String],
        metadata: String,
        properties: Option<Vec<u8>>,
    ) -> Result<()> {
        let (storage, mut others) = (self.io.storage(), self.files.lock().clone());
        let kept_set = std::collections::HashSet::<_>::from_iter(kept);
        others.retain(|file| !kept_set.contains(file));
        storage.delete_durably(others).await?;
        storage.sync(kept).await?;
        self.announce(action, Json::Null).await?;
        let earlier = self.actions.lock().clone();
        for earlier in earlier.into_iter().filter(|earlier| *earlier != action) {
            withdraw(storage, &self.location, &self.time, earlier).await?;
        }
        let [requested, _] = unfinished_files(&self.time, action);
        let completed = format!("{}.{}", self.time, completed_action(action));
        let outcome =
            self.lease.commit(Decision { requested, completed, metadata, properties }).await;
        if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::CommitUnknown) {
            self.files.lock().clear();
            self.actions.lock().clear();
        }
        outcome
    }

    /// What the timeline has of it, and whether that is as Tarn left it.
    pub fn is_intact(&self, found: Option<&Instant>) -> bool {
        found.map(|it| it.state) == (!self.actions.lock().is_empty()).then_some(State::Inflight)
    }

    /// Deletes what it has written, unless it has completed.
    pub async fn take_back(&self) {
        let files = std::mem::take(&mut *self.files.lock());
        let actions = std::mem::take(&mut *self.actions.lock());
        let take_back = async {
            self.io.storage().delete_durably(files).await?;
            for action in actions {
                withdraw(self.io.storage(), &self.location, &self.time, action).await?;
            }
            Ok::<_, crate::error::Error>(())
        };
        if let Err(error) = take_back.await {
            tracing::warn!(%error, "a Hudi instant is left for the next writer to roll back");
        }
    }
}

pub fn completed_action(action: &str) -> &str {
    if action == "compaction" { "commit" } else { action }
}
