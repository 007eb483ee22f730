//! When to look at each table: after a commit, when one of its intervals ends, and when a sweep of
//! its catalog finds it changed. `optimize` says what it then needs.
//!
//! Of several servers, one is the `scheduler`. That only saves work: a run's commit is right whatever
//! was committed meanwhile, by another server's run too.

mod cleanup;
mod compaction;
mod consent;
mod groups;
mod hudi;
mod runs;
mod scheduler;
mod sweep;
mod system;
mod visit;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::consent::Memo;
use self::runs::{Record, Run};
pub use self::scheduler::{SCHEDULER, Steer};
use self::visit::{Clocks, Standing};
use super::Engine;
use super::runtime::OwnRuntime;
use super::transaction::FullName;
use crate::cluster::Lease;
use crate::config::{self, Config};
use crate::error::Result;
use crate::optimize::plan::Kind;
use crate::optimize::{Health, Queue};

/// How many tables are read and judged at one time.
const PLANNERS: usize = 4;

#[derive(Debug)]
pub struct Optimizing {
    is_enabled: bool,
    is_serving: AtomicBool,
    settings: config::Optimizer,
    threads: usize,
    runtime: OwnRuntime,
    /// The last that this server had as the scheduler. It is over if another is that now.
    lease: Mutex<Option<Lease>>,
    /// The tables of which the scheduler has yet to hear from this server.
    untold: Mutex<HashSet<FullName>>,
    queue: Queue,
    tables: Mutex<HashMap<FullName, Watched>>,
    wake: Notify,
    planners: Semaphore,
    runs: Mutex<BTreeMap<Uuid, Arc<Run>>>,
    /// The last runs that the journal could not take, oldest first.
    unrecorded: Mutex<VecDeque<(FullName, Record)>>,
    /// By metadata file.
    health: moka::sync::Cache<String, Health>,
}

#[derive(Debug, Default)]
struct Watched {
    due: Option<Instant>,
    /// However soon it is due.
    not_before: Option<Instant>,
    /// While it is being looked after.
    visit: Option<CancellationToken>,
    asked: Option<Kind>,
    /// The metadata file that a sweep last found.
    swept: Option<String>,
    standing: Standing,
    clocks: Clocks,
}

impl Watched {
    fn next(&self) -> Option<Instant> {
        self.due.filter(|_| self.visit.is_none()).map(|due| due.max(self.not_before.unwrap_or(due)))
    }
}

impl Optimizing {
    pub fn new(config: &Config) -> Result<Self> {
        let threads = config.optimizer.threads.unwrap_or(config.threads().div_ceil(2));
        Ok(Self {
            is_enabled: config.self_optimizing,
            is_serving: AtomicBool::new(false),
            settings: config.optimizer.clone(),
            threads,
            runtime: OwnRuntime::for_optimizing(threads.max(1))?,
            lease: Mutex::default(),
            untold: Mutex::default(),
            queue: Queue::default(),
            tables: Mutex::default(),
            wake: Notify::new(),
            planners: Semaphore::new(PLANNERS),
            runs: Mutex::default(),
            unrecorded: Mutex::default(),
            health: moka::sync::Cache::new(20_000),
        })
    }

    pub fn is_on(&self) -> bool {
        self.is_serving.load(Ordering::Relaxed)
    }

    /// The table may have changed.
    pub fn hear(&self, name: FullName) {
        if self.is_scheduler() {
            self.tables.lock().entry(name).or_default().due = Some(Instant::now());
            self.wake.notify_one();
        } else if self.is_on() {
            self.untold.lock().insert(name);
        }
    }

    pub fn waiting_tasks(&self) -> usize {
        self.queue.waiting(None)
    }

    fn require_on(&self) -> Result<()> {
        if !self.is_on() {
            bail!(Unsupported, "self-optimizing needs tarn serve, without --self-optimizing false");
        }
        Ok(())
    }
}

/// Starts a visit to each table that is due.
async fn dispatch(engine: Arc<Engine>, term: CancellationToken) {
    let own = &engine.optimizing;
    loop {
        let now = Instant::now();
        let mut next = now + Duration::from_secs(3600);
        for (name, watched) in own.tables.lock().iter_mut() {
            match watched.next() {
                Some(due) if due <= now => {
                    let stop = term.child_token();
                    (watched.due, watched.visit) = (None, Some(stop.clone()));
                    let (asked, clocks) = (watched.asked.take(), watched.clocks.clone());
                    let visit = visit::visit(engine.clone(), name.clone(), asked, clocks, stop);
                    engine.tasks.spawn_on(visit, own.runtime.handle());
                }
                due => next = next.min(due.unwrap_or(next)),
            }
        }
        tokio::time::timeout_at(next, own.wake.notified()).await.ok();
        // Commits that come close together share one pass over the tables.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
