//! One look at a table: whatever it needs now, and when to look again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Memo;
use crate::auth::Rights;
use crate::catalog::ObjectKind;
use crate::error::{ErrorKind, Result};
use crate::iceberg::Table;
use crate::iceberg::commit::summary::is_optimizing;
use crate::iceberg::progress;
use crate::optimize::Policy;
use crate::optimize::cleanup::count;
use crate::optimize::plan::Kind;
use crate::sql::Engine;
use crate::sql::syntax::Mode;
use crate::sql::transaction::{FullName, Transaction};

const OPTIMIZER: &str = "optimizer";
const LEAST_PAUSE: Duration = Duration::from_millis(200);
/// Judging a table takes a small part of this.
const PAUSE_PER_FILE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// What the last visit found.
#[derive(Debug, Clone, Default)]
pub enum Standing {
    #[default]
    Idle,
    Held(String),
    Failed(String),
}

/// Times are in milliseconds since 1970.
#[derive(Debug, Clone, Default)]
pub struct Clocks {
    pub memo: Memo,
    /// As they were at the last cleanup.
    pub properties: HashMap<String, String>,
    pub next_cleanup_ms: i64,
    /// Of the last cleanup, which may be long before the next.
    pub cleanup_fault: Option<String>,
    pub orphans_ms: Option<i64>,
    pub next_analysis_ms: i64,
    failures: u32,
}

pub struct Visit {
    pub engine: Arc<Engine>,
    pub name: FullName,
    pub asked: Option<Kind>,
    pub clocks: Clocks,
    pub stop: CancellationToken,
    pub standing: Standing,
    pub now_ms: i64,
    next_ms: Option<i64>,
    files: u32,
}

impl Engine {
    pub(super) fn as_optimizer(self: &Arc<Self>) -> Transaction {
        let mut transaction =
            Transaction::new(self.clone(), Rights::of_server(OPTIMIZER), Mode::default());
        transaction.fence_by(self.optimizing.lease.lock().as_ref().and_then(|it| it.fence.clone()));
        transaction.author.insert("tarn.user".into(), OPTIMIZER.into());
        transaction
    }

    /// `None` if there is no such table. It holds on to nothing else of the catalog.
    pub(super) async fn table_now(self: &Arc<Self>, name: &FullName) -> Result<Option<Table>> {
        let mut transaction = self.as_optimizer();
        if self.catalogs.get(&name.catalog).is_err()
            || transaction.kind(name).await? != Some(ObjectKind::Table)
        {
            return Ok(None);
        }
        let id = transaction.open(name, &[]).await?;
        Ok(Some(transaction.current(id).await?.leased()))
    }
}

pub async fn visit(
    engine: Arc<Engine>,
    name: FullName,
    asked: Option<Kind>,
    clocks: Clocks,
    stop: CancellationToken,
) {
    let mut it = Visit::new(engine, name, asked, clocks, stop);
    let now_ms = it.now_ms;
    let outcome = std::panic::AssertUnwindSafe(it.look_after()).catch_unwind().await;
    let outcome = outcome.unwrap_or_else(|_| Err(err!(Internal, "self-optimizing panicked")));
    let mut pause = (PAUSE_PER_FILE * it.files).clamp(LEAST_PAUSE, LONGEST_PAUSE);
    match &outcome {
        Ok(_) => it.clocks.failures = 0,
        Err(error) if error.kind() == ErrorKind::Cancelled => it.again_at(now_ms),
        Err(error) => {
            tracing::warn!(table = %it.name, %error, "self-optimizing failed");
            let wait = Duration::from_secs(1 << it.clocks.failures.min(10));
            it.again_at(it.engine.io.now_ms() + wait.as_millis() as i64);
            // A fault in the properties is cheap to find again, and a commit may mend it.
            if error.kind() != ErrorKind::InvalidArgument {
                pause = pause.max(wait.min(LONGEST_PAUSE * 6));
            }
            (it.standing, it.clocks.failures) =
                (Standing::Failed(error.to_string()), it.clocks.failures + 1);
        }
    }
    let (own, now) = (&it.engine.optimizing, Instant::now());
    let wait =
        it.next_ms.map(|next| next.saturating_sub(it.engine.io.now_ms()).clamp(0, 86_400_000));
    let mut tables = own.tables.lock();
    let watched = tables.entry(it.name.clone()).or_default();
    if matches!(outcome, Ok(false)) && watched.due.is_none() {
        tables.remove(&it.name);
        return;
    }
    watched.due = watched.due.or(wait.map(|ms| now + Duration::from_millis(ms as u64)));
    watched.not_before = watched.not_before.max(watched.asked.is_none().then_some(now + pause));
    watched.standing = match (it.standing, &it.clocks.cleanup_fault) {
        (Standing::Idle, Some(fault)) => Standing::Failed(fault.clone()),
        (standing, _) => standing,
    };
    (watched.visit, watched.clocks) = (None, it.clocks);
    own.wake.notify_one();
}

impl Visit {
    fn new(
        engine: Arc<Engine>,
        name: FullName,
        asked: Option<Kind>,
        clocks: Clocks,
        stop: CancellationToken,
    ) -> Self {
        let (now_ms, (standing, next_ms, files)) = (engine.io.now_ms(), Default::default());
        Self { engine, name, asked, clocks, stop, standing, now_ms, next_ms, files }
    }

    pub fn again_at(&mut self, ms: i64) {
        self.next_ms = Some(self.next_ms.map_or(ms, |next| next.min(ms)));
    }

    /// Whether that time has come. If not, the table is looked at again when it has.
    pub fn has_come(&mut self, ms: i64) -> bool {
        if ms > self.now_ms {
            self.again_at(ms);
        }
        ms <= self.now_ms
    }

    pub fn memo(&mut self) -> &mut Memo {
        &mut self.clocks.memo
    }

    /// Those that don't change with each commit.
    pub fn watched_properties(&self, table: &Table) -> HashMap<String, String> {
        let mut properties = table.metadata().properties().clone();
        properties.retain(|key, _| !key.starts_with(&progress::key("")));
        properties
    }

    pub async fn keep_memo(&self) -> Result<()> {
        self.engine.journal.put(&self.name, "", &self.clocks.memo).await
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.stop.run_until_cancelled(work).await;
        outcome.ok_or_else(|| err!(Cancelled, "the run was cancelled"))?
    }

    /// Says whether the table exists.
    async fn look_after(&mut self) -> Result<bool> {
        let (engine, name) = (self.engine.clone(), self.name.clone());
        let planner = engine.optimizing.planners.acquire().await;
        let Some(table) = self.unless_stopped(engine.table_now(&name)).await? else {
            drop(planner);
            let Some(table) = self.unless_stopped(engine.hudi_now(&name)).await? else {
                return Ok(false);
            };
            return Box::pin(self.look_after_hudi(table)).await.map(|()| true);
        };
        self.now_ms = engine.io.now_ms();
        // Read each time: a table that is dropped and registered again keeps its UUID.
        let stored = engine.memo(&name, &table, &self.clocks.memo).await?;
        if stored.uuid != self.clocks.memo.uuid {
            self.clocks = Clocks { memo: stored.clone(), ..Clocks::default() };
        }
        self.clocks.memo = stored.clone().no_earlier_than(&self.clocks.memo);
        let is_off = engine.objection(&name, &table, &stored).await?.is_some();
        self.memo().is_polled = !is_off && !engine.catalogs.is_built_in(&name.catalog);
        if self.memo().is_polled != stored.is_polled {
            self.keep_memo().await?;
        }
        let total = |key: &str| table.snapshot().map_or(0, |head| count(head, key));
        self.files = total("total-data-files").try_into().unwrap_or(0);
        if is_off && self.asked.is_none() {
            return Ok(true);
        }

        let policy = Policy::parse(table.metadata().properties())?;
        let last_write = table.ancestors(table.snapshot_id()).find(|it| !is_optimizing(it));
        let quiet_ms = i64::from(engine.optimizing.settings.quiet_seconds) * 1000;
        let is_quiet =
            last_write.is_none_or(|it| self.has_come(it.timestamp_ms().saturating_add(quiet_ms)));
        let properties = self.watched_properties(&table);
        if properties != self.clocks.properties {
            (self.clocks.properties, self.clocks.next_cleanup_ms, self.clocks.orphans_ms) =
                (properties, 0, None);
        }

        // A run may wait long for an optimizer, so chores come first unless it was asked for.
        match self.asked {
            Some(_) => self.again_at(self.now_ms),
            None => self.clean_up(&policy, is_quiet, total("total-records")).await?,
        }
        let plan = self.plan(&table, &policy, is_quiet, is_off).await?;
        drop(planner);
        if let Some(plan) = plan {
            self.compact(table, &policy, plan).await?;
        }
        Ok(true)
    }
}

#[cfg(test)]
impl Engine {
    /// A run that was asked for, with an optimizer of its own and no scheduler.
    pub(in crate::sql) async fn optimize_once(
        self: &Arc<Self>,
        name: FullName,
        kind: Kind,
    ) -> Result<()> {
        let it = self.clone();
        let run = async move {
            let mut visit = Visit::new(
                it.clone(),
                name,
                Some(kind),
                Clocks::default(),
                it.stopping.child_token(),
            );
            tokio::select! {
                outcome = Box::pin(visit.look_after()) => outcome.map(drop),
                () = it.optimizing.queue.work(&it.executor, 1) => Ok(()),
            }
        };
        self.spawn(run).await?
    }
}
