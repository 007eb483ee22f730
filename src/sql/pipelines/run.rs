//! A running pipeline: gather items, commit at a boundary, and start over from the table after
//! anything that may pass.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::Value as Json;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::job::Job;
use super::upkeep::cap_snapshots;
use super::writer::{Round, Staged, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::stream::{Changes, Inlet, Item, Rejected, Upstream};

/// Rows are written once they take this much memory, whether or not a commit is due.
const CHUNK_BYTES: usize = 64 << 20;
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// An attempt that has gone on for this long has got over the fault before it.
const RECOVERY_TIME: Duration = Duration::from_secs(10);

struct Attempt<'a> {
    job: &'a Job,
    writer: Writer<'a>,
    inlet: Inlet,
    round: Option<Round>,
    /// By upstream table.
    waiting: BTreeMap<String, (Option<Arc<Upstream>>, Vec<Changes>)>,
    rejected: Vec<Rejected>,
    bytes: usize,
    /// The good and the bad records of the open commit.
    counts: [u64; 2],
    due: Instant,
}

pub fn may_pass(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        Unreachable | Io | FileNotFound | Conflict | CommitUnknown | OutOfMemory | Busy | Shutdown
    )
}

/// Returns when it is stopped, fails or finishes, or when its lease is `over`.
pub async fn run(job: Job, stop: CancellationToken, over: CancellationToken) {
    let mut work = std::pin::pin!(keep_trying(job, stop.clone()));
    if over.run_until_cancelled(&mut work).await.is_none() {
        stop.cancel();
        work.await;
    }
}

async fn keep_trying(job: Job, stop: CancellationToken) {
    let mut wait = FIRST_WAIT;
    loop {
        let (started, commits) = (Instant::now(), job.watch.status().commits);
        let attempt = std::panic::AssertUnwindSafe(attempt(&job, &stop)).catch_unwind();
        let outcome =
            attempt.await.unwrap_or_else(|_| Err(err!(Internal, "the pipeline panicked")));
        job.watch.status().waiting_since = None;
        let recorded = match outcome.map_err(|error| job.scrub(error)) {
            _ if stop.is_cancelled() => return,
            Ok(()) => job.end_as("finished", "").await,
            Err(error) if may_pass(&error) => Err(error),
            Err(error) => {
                tracing::error!(pipeline = job.name, %error, "pipeline failed");
                job.end_as("failed", &error.to_string()).await
            }
        };
        let Err(error) = recorded else { return };
        if started.elapsed() > RECOVERY_TIME * 2 || job.watch.status().commits > commits {
            wait = FIRST_WAIT;
        }
        tracing::warn!(pipeline = job.name, %error, ?wait, "pipeline will try again");
        job.watch.retry(&error);
        if stop
            .run_until_cancelled(tokio::time::sleep(wait.mul_f64(rand::random_range(0.8..1.0))))
            .await
            .is_none()
        {
            return;
        }
        wait = (wait * 2).min(LONGEST_WAIT);
    }
}

async fn attempt(job: &Job, stop: &CancellationToken) -> Result<()> {
    let Some(writer) = stop.run_until_cancelled(Writer::open(job)).await.transpose()? else {
        return Ok(());
    };
    job.watch.status().position = Some(writer.position.to_string());
    let inlet = Inlet::open(job.reader.clone(), job.env(), writer.position.clone());
    let (round, waiting, rejected, bytes, counts) = Default::default();
    let mut it = Attempt {
        job,
        writer,
        inlet,
        round,
        waiting,
        rejected,
        bytes,
        counts,
        due: Instant::now(),
    };
    let (most, mut since_cap) = (job.definition.tuning.max_snapshots, HashMap::new());
    while let Some(staged) = stop.run_until_cancelled(it.gather()).await.transpose()?.flatten() {
        let changed = it.writer.commit(staged).await?;
        it.inlet.confirm(it.writer.position.clone());
        job.watch.committed(&it.writer.position, std::mem::take(&mut it.counts));
        for name in changed.into_iter().filter(|_| most > 0) {
            let commits: &mut usize = since_cap.entry(name.clone()).or_default();
            *commits += 1;
            if (*commits - 1).is_multiple_of(most.div_ceil(5))
                && let Err(error) = cap_snapshots(job, &name).await
            {
                tracing::debug!(pipeline = job.name, %error, "snapshots were not expired");
            }
        }
    }
    Ok(())
}

impl Attempt<'_> {
    /// Reads up to the next commit. `None` says that the source has ended.
    async fn gather(&mut self) -> Result<Option<Staged>> {
        let mut boundary: Option<Json> = None;
        loop {
            let item = match boundary.is_some() {
                true if Instant::now() >= self.due => None,
                true => tokio::time::timeout_at(self.due, self.inlet.next())
                    .await
                    .unwrap_or(Ok(None))?,
                false => match tokio::time::timeout(RECOVERY_TIME, self.inlet.next()).await {
                    Ok(item) => item?,
                    Err(_) => Some(Item::Lag(None)),
                },
            };
            match item {
                Some(Item::Lag(lag)) => self.job.watch.heard(lag),
                Some(Item::Boundary { position, is_due }) => {
                    boundary = Some(position);
                    if is_due {
                        break;
                    }
                }
                Some(item) => {
                    boundary = None;
                    self.take(item).await?;
                }
                None => break,
            }
        }
        let Some(position) = boundary else { return Ok(None) };
        self.due = Instant::now() + self.job.definition.tuning.commit_interval;
        let round = self.stage(true).await?;
        self.writer.finish(round, position).await.map(Some)
    }

    async fn take(&mut self, item: Item) -> Result<()> {
        self.job.watch.status().waiting_since.get_or_insert_with(std::time::Instant::now);
        match item {
            Item::Rows(table, changes) => {
                let name = table.as_ref().map(|table| table.name.clone()).unwrap_or_default();
                let earlier = self.waiting.get(&name).and_then(|(_, all)| all.last());
                if earlier
                    .is_some_and(|earlier| earlier.rows.schema_ref() != changes.rows.schema_ref())
                {
                    self.round = Some(self.stage(false).await?);
                }
                self.bytes += changes.bytes();
                self.counts[0] += changes.kinds.len() as u64;
                self.waiting.entry(name).or_insert((table, Vec::new())).1.push(changes);
            }
            Item::Rejected(bad) if self.job.definition.dead_letters.is_none() => {
                return Err(bad.into_error());
            }
            Item::Rejected(bad) => {
                self.bytes += bad.record.len() + bad.place.len() + size_of::<Rejected>() * 2;
                self.rejected.push(bad);
            }
            Item::Truncate(table) => {
                let mut round = self.stage(false).await?;
                self.writer.truncate(&mut round, table.as_deref()).await?;
                self.round = Some(round);
            }
            Item::Boundary { .. } | Item::Lag(_) => {}
        }
        if self.bytes >= CHUNK_BYTES {
            self.round = Some(self.stage(false).await?);
        }
        Ok(())
    }

    /// Writes what is waiting.
    async fn stage(&mut self, ends_soon: bool) -> Result<Round> {
        let mut round = match self.round.take() {
            Some(round) => round,
            None => self.writer.begin(ends_soon).await?,
        };
        for (table, all) in std::mem::take(&mut self.waiting).into_values() {
            if let Some(changes) = Changes::concat(all)? {
                Box::pin(self.writer.write(&mut round, table.as_deref(), &changes)).await?;
            }
        }
        // A join or an unnest can make several bad rows of one record.
        self.counts[0] = self.counts[0].saturating_sub(round.rejected.len() as u64);
        round.rejected.append(&mut self.rejected);
        self.counts[1] += self.writer.write_rejected(&mut round).await? as u64;
        self.bytes = 0;
        Ok(round)
    }
}
