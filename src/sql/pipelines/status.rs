//! What this server knows of each pipeline, for `system.pipelines` and `/metrics`.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType::{Int64, Utf8};
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Definition, Goal, Pipelines};
use crate::auth::Rights;
use crate::cluster::{Audience, Servers};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::cells::{self, row};
use crate::iceberg::types::{string_literal, timestamptz};
use crate::sql::peers::Question;
use crate::stream::store::{self, StoredPipeline};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Status {
    pub is_retrying: bool,
    pub position: Option<String>,
    lag: Option<i64>,
    #[serde(skip)]
    pub waiting_since: Option<Instant>,
    /// In place of that, from another server.
    waited_ms: i64,
    records: u64,
    rejected: u64,
    pub commits: u64,
    last_commit_micros: Option<i64>,
    last_error: Option<String>,
}

#[derive(Debug, Default)]
pub struct Watch {
    status: Mutex<Status>,
    /// They outlast a pause.
    pub leases: Arc<Mutex<VecDeque<Arc<i64>>>>,
    /// No other server has run it since this one learned where it is.
    pub is_known: AtomicBool,
}

impl Watch {
    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock()
    }

    /// It starts to run here.
    pub fn begin(&self) {
        self.status().is_retrying = false;
        self.is_known.store(true, Ordering::Relaxed);
    }

    /// It runs on another server, which keeps what it reads from expiring.
    pub fn forget(&self) {
        *self.status() = Status::default();
        self.leases.lock().clear();
        self.is_known.store(false, Ordering::Relaxed);
    }

    /// The source answers. Only a commit shows that the target does.
    pub fn heard(&self, lag: Option<i64>) {
        let mut status = self.status();
        status.lag = lag.or(status.lag);
        status.is_retrying &= status.waiting_since.is_some() || lag.is_some_and(|lag| lag > 0);
    }

    /// A conflict is no outage.
    pub fn retry(&self, error: &Error) {
        let mut status = self.status();
        (status.is_retrying, status.last_error) =
            (error.kind() != ErrorKind::Conflict, Some(error.to_string()));
    }

    pub fn committed(&self, position: &Json, [good, bad]: [u64; 2]) {
        let mut status = self.status();
        *status = Status {
            is_retrying: false,
            position: Some(position.to_string()),
            waiting_since: None,
            records: status.records + good,
            rejected: status.rejected + bad,
            commits: status.commits + 1,
            last_commit_micros: Some(chrono::Utc::now().timestamp_micros()),
            ..status.clone()
        };
    }
}

impl Status {
    fn state<'a>(&self, stored: &'a StoredPipeline) -> &'a str {
        if self.is_retrying && stored.state == "running" { "retrying" } else { &stored.state }
    }

    fn lag_ms(&self) -> i64 {
        self.waiting_since.map_or(self.waited_ms, |since| since.elapsed().as_millis() as i64)
    }
}

/// Its target and its statement, as they are shown.
fn shown(definition: &Definition) -> (String, String) {
    let name = &definition.goal.target().name;
    let Goal::Mirror(_) = definition.goal else {
        return (name.to_string(), definition.sql.clone());
    };
    let (namespace, secrets) =
        (format!("{}.{}", name.catalog, name.object.namespace), definition.source.secrets());
    let options = secrets
        .masked()
        .map(|(key, value)| format!("{} = {}", string_literal(key), string_literal(&value)));
    let statement =
        format!("MIRROR DATABASE WITH ({}) INTO {namespace}", Vec::from_iter(options).join(", "));
    (namespace, statement)
}

impl Pipelines {
    /// By id.
    pub fn statuses(&self) -> HashMap<String, Status> {
        let status = |watch: &Watch| {
            let status = watch.status();
            Status { waited_ms: status.lag_ms(), waiting_since: None, ..status.clone() }
        };
        let watches = self.watches.lock();
        let known = watches.iter().filter(|(_, watch)| watch.is_known.load(Ordering::Relaxed));
        known.map(|(id, watch)| (id.clone(), status(watch))).collect()
    }

    /// Those that the user may see, each as the server that committed last knows it.
    pub async fn table(&self, servers: &Arc<Servers>, rights: &Rights) -> Result<RecordBatch> {
        let mut known: Vec<HashMap<String, Status>> =
            servers.ask(Audience::All, &Question::PipelineStatuses).await?;
        known.push(self.statuses());
        let mut rows = Vec::new();
        for stored in self.store.pipelines().await? {
            let definition: Definition = store::parse(&stored.definition)?;
            let statuses = known.iter().filter_map(|all| all.get(&stored.id));
            let status =
                statuses.max_by_key(|it| it.last_commit_micros).cloned().unwrap_or_default();
            let (target, query) = shown(&definition);
            let error = Some(&stored.error)
                .filter(|error| !error.is_empty())
                .or(status.last_error.as_ref());
            rows.extend(self.is_owner(rights, &definition).then(|| {
                row![
                    &stored.name,
                    &definition.owner,
                    target,
                    status.state(&stored),
                    status.position.as_ref(),
                    status.lag,
                    status.lag_ms(),
                    status.records as i64,
                    status.rejected as i64,
                    status.commits as i64,
                    status.last_commit_micros,
                    error,
                    query,
                ]
            }));
        }
        let texts = ["name", "owner", "target", "state", "position"].map(|name| (name, Utf8));
        let counts = ["lag", "lag_ms", "records", "rejected", "commits"].map(|name| (name, Int64));
        let rest = [("last_commit_at", timestamptz()), ("last_error", Utf8), ("query", Utf8)];
        cells::batch(&cells::schema(texts.into_iter().chain(counts).chain(rest)), &rows)
    }

    pub async fn metrics(&self) -> Registry {
        type Labels = Vec<(&'static str, String)>;
        let [state, lag, lag_ms]: [Family<Labels, Gauge>; 3] = Default::default();
        let [records, rejected, commits]: [Family<Labels, Counter>; 3] = Default::default();
        // The server's other figures are of use while the state database is away.
        for stored in self.store.pipelines().await.unwrap_or_default() {
            let name = stored.name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let (labels, status) =
                (vec![("pipeline", name)], self.watch(&stored.id).status().clone());
            state
                .get_or_create(&[&labels[..], &[("state", status.state(&stored).into())]].concat())
                .set(1);
            status.lag.iter().for_each(|now| _ = lag.get_or_create(&labels).set(*now));
            lag_ms.get_or_create(&labels).set(status.lag_ms());
            for (family, count) in [
                (&records, status.records),
                (&rejected, status.rejected),
                (&commits, status.commits),
            ] {
                family.get_or_create(&labels).inc_by(count);
            }
        }
        let mut registry = Registry::with_prefix("tarn_pipeline");
        registry.register("state", "1 for the state that a pipeline is in", state);
        registry.register("lag", "What is unread, in the source's own unit", lag);
        registry.register("lag_ms", "How long the oldest uncommitted record has waited", lag_ms);
        registry.register("records", "Records committed", records);
        registry.register("rejected", "Records sent to the dead-letter table", rejected);
        registry.register("commits", "Commits", commits);
        registry
    }
}
