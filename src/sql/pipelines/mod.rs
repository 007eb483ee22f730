//! Pipelines: keeping those running that the state database says should run.
//!
//! Of several servers, the one with a pipeline's lease runs it. Should two ever run one, each commit
//! still goes through only from the position that its batch began at; see `iceberg::progress`.

mod create;
mod dead_letters;
mod definition;
mod hudi;
pub(super) mod job;
mod run;
mod select;
mod status;
mod tables;
mod totals;
mod upkeep;
pub(super) mod writer;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub use self::create::{Proposal, create};
pub use self::definition::{Definition, Goal, Target, Tuning};
use self::job::Job;
use self::status::Watch;
pub use self::tables::topic_table;
use super::Engine;
use super::peers::Question;
use crate::auth::Rights;
use crate::cluster::{Audience, Servers};
use crate::error::{Error, Result};
use crate::stream::store::{Store, StoredPipeline};

/// How soon a server follows what another did to a pipeline.
const RECONCILE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a start waits for the positions of pipelines.
const SURVEY_TIME: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Pipelines {
    pub store: Store,
    /// Ends pipelines, and queries that have no end.
    pub draining: CancellationToken,
    is_serving: AtomicBool,
    /// By id, as the next is.
    running: tokio::sync::Mutex<HashMap<String, Running>>,
    watches: Mutex<HashMap<String, Arc<Watch>>>,
}

#[derive(Debug)]
struct Running {
    stop: CancellationToken,
    task: JoinHandle<()>,
    lease: String,
}

impl Running {
    async fn end(self, servers: &Servers) -> Result<()> {
        self.stop.cancel();
        self.task.await.ok();
        servers.release(&self.lease).await
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Pause,
    Resume,
    Rewind,
    Drop,
}

impl Pipelines {
    pub fn new(store: Store, draining: CancellationToken) -> Self {
        let (is_serving, running, watches) = Default::default();
        Self { store, draining, is_serving, running, watches }
    }

    pub fn begin_serving(&self) {
        self.is_serving.store(true, Ordering::Relaxed);
    }

    pub fn is_serving(&self) -> bool {
        self.is_serving.load(Ordering::Relaxed)
    }

    fn watch(&self, id: &str) -> Arc<Watch> {
        self.watches.lock().entry(id.into()).or_default().clone()
    }

    fn is_owner(&self, rights: &Rights, definition: &Definition) -> bool {
        let id = rights.rules.roles.get(&definition.owner).map(|role| &role.id);
        rights.is_superuser
            || (rights.acts_as(&definition.owner) && id == definition.owner_id.as_ref())
    }

    /// Runs until the server stops.
    pub async fn serve(engine: Arc<Engine>) {
        let own = &engine.pipelines;
        let work = async {
            let all = own.store.pipelines().await.unwrap_or_default();
            let mut unreached = own.survey(&engine, all, &[]).await;
            loop {
                if let Ok(mut all) = own.reconcile(&engine).await {
                    all.retain(|stored| stored.state != "running");
                    unreached = own.survey(&engine, all, &unreached).await;
                    if !own.store.0.is_shared() && unreached.is_empty() {
                        break;
                    }
                }
                tokio::time::sleep(RECONCILE_INTERVAL).await;
            }
        };
        own.draining.run_until_cancelled(work).await;
    }

    /// Surveys those of `all` that this server is not up to date on, or that were `unreached` the
    /// last time. Gives the ids of those to try again.
    async fn survey(
        &self,
        engine: &Arc<Engine>,
        mut all: Vec<StoredPipeline>,
        unreached: &[String],
    ) -> Vec<String> {
        all.retain(|it| {
            !self.watch(&it.id).is_known.swap(true, Ordering::Relaxed) || unreached.contains(&it.id)
        });
        let surveys = all.iter().map(|stored| async {
            let outcome = tokio::time::timeout(SURVEY_TIME, survey(engine, stored)).await;
            let is_settled = outcome.is_ok_and(|it| !it.is_err_and(|error| run::may_pass(&error)));
            (!is_settled).then(|| stored.id.clone())
        });
        futures::future::join_all(surveys).await.into_iter().flatten().collect()
    }

    /// The ids of those whose source this server keeps from expiring.
    pub fn with_leases(&self) -> Vec<String> {
        let watches = self.watches.lock();
        watches.iter().filter(|it| !it.1.leases.lock().is_empty()).map(|it| it.0.clone()).collect()
    }

    /// The snapshots that the others have reached. One that is between two servers is heeded by none.
    pub async fn snapshots_but(
        &self,
        engine: &Arc<Engine>,
        heeded: &HashSet<&String>,
    ) -> Result<Vec<i64>> {
        let mut snapshots = Vec::new();
        if !self.store.0.is_shared() {
            return Ok(snapshots);
        }
        for stored in self.store.pipelines().await?.iter().filter(|it| !heeded.contains(&it.id)) {
            let job =
                Job::of(engine, stored).ok().filter(|job| job.definition.source.lake.is_some());
            let Some(job) = job else { continue };
            match Box::pin(job.progress()).await {
                Ok((_, position)) => snapshots.extend(position["snapshot"].as_i64()),
                Err(error) if run::may_pass(&error) => return Err(error),
                // It will never go on.
                Err(_) => {}
            }
        }
        Ok(snapshots)
    }

    async fn halt(&self, servers: &Servers, id: &str) -> Result<()> {
        match self.running.lock().await.remove(id) {
            Some(running) => running.end(servers).await,
            None => Ok(()),
        }
    }

    /// Gives all the pipelines, once those that should not run here have stopped.
    pub async fn reconcile(&self, engine: &Arc<Engine>) -> Result<Vec<StoredPipeline>> {
        let mut running = self.running.lock().await;
        let all = self.store.pipelines().await?;
        let is_open = self.is_serving() && !self.draining.is_cancelled();
        let mut wanted =
            Vec::from_iter(all.iter().filter(|stored| stored.state == "running" && is_open));
        let unwanted = running
            .extract_if(|id, own| own.task.is_finished() || wanted.iter().all(|it| it.id != *id));
        let ended = unwanted.map(|(_, own)| own.end(&engine.servers));
        futures::future::join_all(Vec::from_iter(ended))
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        // One that is being made has a lease before it has a row.
        self.watches
            .lock()
            .retain(|id, watch| Arc::strong_count(watch) > 1 || all.iter().any(|it| it.id == *id));
        wanted.retain(|stored| !running.contains_key(&stored.id));
        for stored in wanted {
            let Some(lease) = engine.servers.take(&stored.lease()).await? else {
                self.watch(&stored.id).forget();
                continue;
            };
            match Job::of(engine, stored) {
                Ok(job) => {
                    let (stop, job) = (self.draining.child_token(), job.under(lease.fence));
                    job.watch.begin();
                    let task = engine.spawn(run::run(job, stop.clone(), lease.over));
                    running
                        .insert(stored.id.clone(), Running { stop, task, lease: stored.lease() });
                }
                Err(error) => {
                    self.store.set_state(&stored.id, "failed", &error.to_string()).await?;
                    engine.servers.release(&stored.lease()).await?;
                }
            }
        }
        Ok(all)
    }
}

/// Learns a pipeline's position, and keeps the snapshot that it reads from expiring.
async fn survey(engine: &Arc<Engine>, stored: &StoredPipeline) -> Result<()> {
    let job = Job::of(engine, stored)?;
    let (_, position) = job.progress().await?;
    let snapshot = position["snapshot"].as_i64().filter(|_| job.definition.source.lake.is_some());
    job.watch.leases.lock().extend(snapshot.map(|id| engine.io.lease(id)));
    job.watch.status().position.get_or_insert(position.to_string());
    Ok(())
}

/// Once a change is stored it stands, so an error in acting on it is only a notice.
fn delayed(error: Error) -> String {
    format!("the change is stored, but may take effect late: {error}")
}

/// Gives notices.
pub async fn steer(
    engine: Arc<Engine>,
    rights: Rights,
    stored: StoredPipeline,
    order: Order,
) -> Result<Vec<String>> {
    let (own, job, mut notices) = (&engine.pipelines, Job::of(&engine, &stored)?, Vec::new());
    if !own.is_owner(&rights, &job.definition) {
        bail!(
            Forbidden,
            "permission denied: \"{}\" doesn't own pipeline \"{}\"",
            rights.user,
            stored.name
        );
    }
    let done = async {
        if order != Order::Resume || stored.state != "running" {
            own.halt(&engine.servers, &stored.id).await?;
        }
        match order {
            Order::Pause => own.store.set_state(&stored.id, "paused", "").await,
            Order::Resume => own.store.set_state(&stored.id, "running", "").await,
            Order::Rewind => {
                upkeep::rewind(&job).await?;
                own.store.set_state(&stored.id, "running", "").await
            }
            Order::Drop => own.store.drop_pipeline(&stored.id).await,
        }
    };
    let (done, here) = (done.await, own.reconcile(&engine).await);
    done?;
    let elsewhere = engine.servers.ask::<()>(Audience::All, &Question::Reconcile).await;
    notices.extend(here.and(elsewhere).err().map(delayed));
    if order == Order::Drop {
        job.watch.leases.lock().clear();
        let (released, forgotten) =
            (job.reader.release(&job.env()).await, upkeep::forget(&job).await);
        notices.extend(released.err().map(|it| {
            format!("what the pipeline set up at its source is still there: {}", job.scrub(it))
        }));
        notices.extend(
            forgotten
                .err()
                .map(|it| format!("its position is still among its table's properties: {it}")),
        );
    }
    Ok(notices)
}
