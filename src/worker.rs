//! A process that joins a server, to run stages of statements and to optimize. It has no state.
//!
//! It calls its server every moment. That tells the server that it is there, and brings it tasks of
//! optimizing. Stages come to its own listener, from any server.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::CONTENT_TYPE;
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use url::Url;
use uuid::Uuid;

use crate::catalog::http::{Effect, Http, Reply};
use crate::cluster::{Credentials, Member, VERSION};
use crate::error::{ErrorKind, Result};
use crate::exec::{Executor, Host};
use crate::iceberg::portable::Opener;
use crate::iceberg::write::{FileLog, LoggedFile};
use crate::optimize::wire::{Assignment, Orders, POLL_PATH, Poll, Product, REPORT_PATH, Report};

const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// Past this, the server is taken to have hung, and the balancer may lead to another.
const POLL_TIME: Duration = Duration::from_secs(3);

pub struct Worker {
    pub server: Url,
    pub http: Http,
    pub credentials: Credentials,
    pub member: Member,
    pub opener: Opener,
    pub executor: Arc<Executor>,
    /// For the role `query`.
    pub host: Option<Arc<Host>>,
    /// Tasks of optimizing run here, so that a heartbeat never waits behind one.
    pub runtime: Handle,
    /// A server has answered it, and it is not leaving.
    pub is_ready: AtomicBool,
}

impl Worker {
    async fn send(&self, server: &Url, path: &str, message: &impl Serialize) -> Result<Reply> {
        let mut request =
            http::Request::post(format!("{}{path}", server.as_str().trim_end_matches('/')))
                .header(CONTENT_TYPE, "application/json");
        request.headers_mut().into_iter().for_each(|all| all.extend(self.credentials.headers()));
        let reply =
            self.http.send(request, serde_json::to_vec(message)?.into(), Effect::None).await?;
        if !reply.status.is_success() {
            return Err(reply
                .error(ErrorKind::Forbidden)
                .context("the server refused this worker"));
        }
        Ok(reply)
    }

    async fn poll(
        &self,
        server: &Url,
        running: Vec<Uuid>,
        is_draining: bool,
        is_leaving: bool,
    ) -> Result<Orders> {
        let load = self.host.as_ref().map(|host| host.load()).unwrap_or_default();
        let worker = Member { is_draining, load, ..self.member.clone() };
        let poll = Poll { version: VERSION.into(), worker, running, is_leaving };
        let reply = tokio::time::timeout(POLL_TIME, self.send(server, POLL_PATH, &poll)).await;
        let reply = reply.map_err(|_| err!(Unreachable, "no answer within {POLL_TIME:?}"))?;
        Ok(serde_json::from_slice(&reply?.body)?)
    }

    /// Works through any outage of the servers; a refusal ends it. At `stop` it gives up optimizing,
    /// and returns once the statements that it has a part in have ended.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) -> Result<()> {
        let (mut tasks, mut stops, mut server) =
            (JoinSet::new(), HashMap::new(), self.server.clone());
        loop {
            while let Some(ended) = tasks.try_join_next() {
                stops.remove(&ended?);
            }
            let is_draining = stop.is_cancelled();
            if is_draining
                && tasks.is_empty()
                && self.host.as_ref().is_none_or(|it| it.close_if_idle())
            {
                // Its lease ends by itself if the server doesn't hear this.
                self.poll(&server, Vec::new(), true, true).await.ok();
                return Ok(());
            }
            match self.poll(&server, stops.keys().copied().collect(), is_draining, false).await {
                Ok(Orders { start, stop: unwanted, scheduler }) => {
                    if !self.is_ready.swap(!is_draining, Ordering::Relaxed) && !is_draining {
                        let Member { name, group, address, .. } = &self.member;
                        tracing::info!(name, group, address, "joined");
                    }
                    unwanted
                        .iter()
                        .filter_map(|id| stops.get(id))
                        .for_each(CancellationToken::cancel);
                    server = scheduler.and_then(|it| it.parse().ok()).unwrap_or(server);
                    if let Some(assignment) = start {
                        let own = stops.entry(assignment.id).or_insert(stop.child_token()).clone();
                        tasks.spawn_on(
                            self.clone().carry_out(server.clone(), assignment, own),
                            &self.runtime,
                        );
                        continue;
                    }
                }
                Err(error) if error.kind() == ErrorKind::Unreachable => {
                    tracing::warn!(%error, "the server can't be reached");
                    self.is_ready.store(false, Ordering::Relaxed);
                    server = self.server.clone();
                }
                Err(error) => return Err(error),
            }
            tokio::select! {
                () = tokio::time::sleep(POLL_INTERVAL) => {}
                () = stop.cancelled(), if !is_draining => {}
                Some(ended) = tasks.join_next() => drop(stops.remove(&ended?)),
            }
        }
    }

    /// Files that were reported are never deleted here, whatever the answer: the server may commit them.
    async fn carry_out(
        self: Arc<Self>,
        server: Url,
        assignment: Assignment,
        stop: CancellationToken,
    ) -> Uuid {
        let (id, log) = (assignment.id, FileLog::default());
        let work = async {
            let (table, task) = assignment.open(&self.opener)?;
            Product::of(task.run(&self.executor, &table, &log).await?)
        };
        let outcome = stop.run_until_cancelled(work).await;
        if !matches!(outcome, Some(Ok(_))) {
            log.settle().await;
            LoggedFile::discard(log.take_after(0)).await;
        }
        if let Some(outcome) = outcome {
            let report = Report { id, outcome: outcome.map_err(|error| error.to_string()) };
            if let Err(error) = self.send(&server, REPORT_PATH, &report).await {
                tracing::warn!(%error, "a task's outcome was not delivered");
            }
        }
        id
    }
}
