//! The figures that `/metrics` serves.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::cluster::Workers;
use crate::error::{ErrorKind, Result};

#[derive(Debug)]
pub struct Metrics {
    registry: Registry,
    statements: Family<[(&'static str, &'static str); 1], Counter>,
    seconds: Histogram,
    pub sessions: Gauge,
    pub commits: Counter,
    pub reruns: Counter,
    pub memory_bytes: Gauge,
    pub cache_bytes: Gauge,
    pub data_cache_bytes: Gauge,
    pub workers: Gauge,
    pub waiting_tasks: Gauge,
}

fn added<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new(workers: &Workers) -> Self {
        let mut registry = Registry::with_prefix("tarn");
        let all = &mut registry;
        let statements = added(all, "statements", "Statements that ended, by SQLSTATE");
        let seconds = Histogram::new(exponential_buckets(0.001, 4.0, 10));
        all.register(
            "statement_seconds",
            "Time from a statement's start to its last row",
            seconds.clone(),
        );
        let mut metrics = Self {
            statements,
            seconds,
            sessions: added(all, "sessions", "Open sessions"),
            commits: added(all, "commits", "Transactions that changed a catalog"),
            reruns: added(all, "reruns", "Statements run again after a conflict"),
            memory_bytes: added(all, "query_memory_bytes", "Memory held under the memory limit"),
            cache_bytes: added(all, "cache_bytes", "Cached metadata, manifests and footers"),
            data_cache_bytes: added(all, "data_cache_bytes", "Cached decoded columns"),
            workers: added(all, "workers", "Workers that have joined any server"),
            waiting_tasks: added(
                all,
                "optimizer_waiting_tasks",
                "Tasks that no optimizer has taken",
            ),
            registry,
        };
        let registry = &mut metrics.registry;
        registry.register("dispatches", "Plans sent to workers", workers.dispatches.clone());
        registry.register(
            "worker_losses",
            "Times that a plan lost a worker",
            workers.losses.clone(),
        );
        metrics
    }
    pub fn statement_ended(&self, took: Duration, failure: Option<ErrorKind>) {
        self.statements
            .get_or_create(&[("sqlstate", failure.map_or("00000", ErrorKind::sqlstate))])
            .inc();
        self.seconds.observe(took.as_secs_f64());
    }

    /// In Prometheus's text format.
    pub fn encode(&self, others: &Registry) -> Result<String> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode_registry(&mut text, others)?;
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
    }
}
