//! One client's session. Its calls hop to the query runtime, and can be cancelled from anywhere.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, SchemaRef};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::queries::{Client, Query};
use super::runner::{Request, Runner};
use super::running::{Running, record};
use super::settings::Settings;
use super::syntax::{Control, Statement};
use super::{Command, Description, Engine, Feed, Listing, Output, Parsed, parser};
use crate::catalog::DEFAULT_CATALOG;
use crate::error::{Error, Result};
use crate::iceberg::zone::Zone;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionStatus {
    Idle,
    Open,
    /// A statement failed, and only a rollback is accepted.
    Aborted,
}

/// Clones are handles to the same session. When the last goes, an open transaction rolls back.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    engine: Arc<Engine>,
    id: i32,
    runner: tokio::sync::Mutex<Runner>,
    status: Mutex<TransactionStatus>,
    /// With its name, as the last statement left it.
    zone: Mutex<(Zone, String)>,
    /// The parent of the tokens of the statements that are running.
    cancel: Mutex<CancellationToken>,
    /// How many calls are at work, and when the last ended.
    activity: Mutex<(usize, Instant)>,
    idle_watch: Mutex<Option<AbortOnDropHandle<()>>>,
    timed_out: tokio::sync::Notify,
    _place: OwnedSemaphorePermit,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.engine.metrics.sessions.dec();
    }
}

/// While it lives, the session is not idle.
pub(super) struct Busy<'a>(&'a Shared);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        *activity = (activity.0 - 1, Instant::now());
    }
}

impl Session {
    /// `database` names the current catalog. `postgres` or the user's own name means the default.
    /// `user` has proved who it is, and `shown_user` is the name that the client gave.
    pub fn open(
        engine: &Arc<Engine>,
        user: &str,
        shown_user: &str,
        database: Option<&str>,
    ) -> Result<Self> {
        let catalog = match database {
            Some(name) if engine.catalogs.names().iter().any(|known| known == name) => name,
            Some(name) if !["", "postgres", shown_user].contains(&name) => {
                bail!(UndefinedCatalog, "catalog \"{name}\" does not exist")
            }
            _ => DEFAULT_CATALOG,
        };
        let (id, place) = engine.admit_session()?;
        let namespace = engine.catalogs.default_namespace(catalog);
        let settings = Settings::new(id, shown_user.into(), catalog.into(), namespace);
        engine.metrics.sessions.inc();
        Ok(Self(Arc::new(Shared {
            engine: engine.clone(),
            id,
            zone: (settings.zone(), settings.zone_name().into()).into(),
            runner: Runner::new(engine.clone(), user, settings).into(),
            status: TransactionStatus::Idle.into(),
            cancel: engine.stopping.child_token().into(),
            activity: (0, Instant::now()).into(),
            idle_watch: Mutex::default(),
            timed_out: Default::default(),
            _place: place,
        })))
    }

    pub fn id(&self) -> i32 {
        self.0.id
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    pub(super) fn busy(&self) -> Busy<'_> {
        self.0.activity.lock().0 += 1;
        Busy(&self.0)
    }

    /// As SET does. No value resets it.
    pub async fn set(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.execute(&Parsed::set(key, value), Vec::new()).await.map(drop)
    }

    /// Unlike SET, it is no statement of its own.
    pub async fn name_application(&self, name: &str) -> Result<()> {
        self.0.runner.lock().await.settings.set("application_name", Some(name))
    }

    /// Makes the settings as they are now those that RESET goes back to.
    pub async fn keep_settings(&self) {
        self.0.runner.lock().await.settings.keep();
    }

    /// Every setting, and the current `catalog` and `schema`.
    pub async fn settings(&self) -> std::collections::BTreeMap<String, String> {
        let settings = &self.0.runner.lock().await.settings;
        let mut all = settings.all();
        all.insert("catalog".into(), settings.catalog.clone());
        all.insert("schema".into(), settings.namespace.clone());
        all
    }

    pub fn zone(&self) -> Zone {
        self.0.zone.lock().0
    }

    pub fn zone_name(&self) -> String {
        self.0.zone.lock().1.clone()
    }

    pub fn status(&self) -> TransactionStatus {
        *self.0.status.lock()
    }

    /// Aborts the open transaction, if there is one. The session does this on its own errors; a
    /// protocol does it on any other that it reports.
    pub fn fail(&self) {
        let mut status = self.0.status.lock();
        if *status == TransactionStatus::Open {
            *status = TransactionStatus::Aborted;
        }
    }

    /// Cancels what is running now. A commit that has begun goes on to its end.
    pub fn cancel(&self) {
        std::mem::replace(&mut *self.0.cancel.lock(), self.0.engine.stopping.child_token())
            .cancel();
    }

    /// Waits until a transaction has been rolled back for being idle.
    pub async fn timed_out(&self) -> Error {
        self.0.timed_out.notified().await;
        super::runner::idle_too_long()
    }

    async fn on_query_runtime<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let _busy = self.busy();
        self.0.engine.spawn(task).await.map_err(Error::from).flatten().inspect_err(|_| self.fail())
    }

    pub async fn parse(&self, sql: String) -> Result<Vec<Arc<Parsed>>> {
        let (engine, started) = (self.0.engine.clone(), Instant::now());
        let parse = async move {
            let failed = |error: &Error| {
                record(&engine, &Command::Other(""), started.elapsed(), Some(error))
            };
            Ok(parser::parse(&sql).inspect_err(failed)?.into_iter().map(Arc::new).collect())
        };
        self.on_query_runtime(parse).await
    }

    /// The one statement of `sql`; `None` if it has none.
    pub async fn prepare(&self, sql: String) -> Result<Option<Arc<Parsed>>> {
        let mut statements = self.parse(sql).await?;
        if statements.len() > 1 {
            self.fail();
            bail!(Syntax, "expected one statement, found {}", statements.len());
        }
        Ok(statements.pop())
    }

    /// What the statement would take and give if it ran now. `types` are the parameter types that
    /// the client has stated.
    pub async fn describe(
        &self,
        parsed: &Arc<Parsed>,
        types: Vec<Option<DataType>>,
    ) -> Result<Description> {
        self.try_describe(parsed, types).await.inspect_err(|_| self.fail())
    }

    /// Like [`Self::describe`], but an error leaves an open transaction as it is.
    pub async fn try_describe(
        &self,
        parsed: &Arc<Parsed>,
        mut types: Vec<Option<DataType>>,
    ) -> Result<Description> {
        types.resize(types.len().max(parsed.parameters()), None);
        let (session, parsed) = (self.clone(), parsed.clone());
        let describe = async move {
            let (_busy, mut runner) = (session.busy(), session.0.runner.lock().await);
            runner.refuse_if_aborted(&parsed.statement, session.status())?;
            runner.describe(&parsed.statement, types).await
        };
        self.0.engine.spawn(describe).await?
    }

    /// The columns of a cursor that DECLARE made.
    pub async fn describe_cursor(&self, name: &str) -> Result<SchemaRef> {
        self.0.runner.lock().await.cursors.schema(name)
    }

    /// Runs a statement, resolving its names afresh. Each parameter is an array of one row.
    pub async fn execute(&self, parsed: &Arc<Parsed>, parameters: Vec<ArrayRef>) -> Result<Output> {
        self.execute_many(parsed, vec![parameters]).await
    }

    /// Runs a statement for each row of parameters, all in one transaction. Dropping the future
    /// cancels it.
    pub async fn execute_many(
        &self,
        parsed: &Arc<Parsed>,
        parameters: Vec<Vec<ArrayRef>>,
    ) -> Result<Output> {
        self.start(parsed, parameters, None).await
    }

    /// Runs a statement whose rows the client sends.
    pub async fn load(&self, parsed: &Arc<Parsed>, feed: Feed) -> Result<Output> {
        self.start(parsed, vec![Vec::new()], Some(feed)).await
    }

    async fn start(
        &self,
        parsed: &Arc<Parsed>,
        parameters: Vec<Vec<ArrayRef>>,
        feed: Option<Feed>,
    ) -> Result<Output> {
        let cancel = self.0.cancel.lock().child_token();
        let abandoned = cancel.clone().drop_guard();
        let (session, parsed) = (self.clone(), parsed.clone());
        let run = async move {
            let mut runner = session.0.runner.lock().await;
            let (settings, queries) = (&runner.settings, &session.0.engine.queries);
            let client = Client {
                session: session.0.id,
                user: settings.user.clone(),
                application: settings.application_name().into(),
            };
            let query =
                queries.start(client, parsed.text.clone(), settings.statement_time(), cancel);
            let running = Running { session: session.clone(), query, command: parsed.command() };
            let work = session.run(&mut runner, &parsed, &parameters, feed, &running.query);
            let mut result = running.query.timed(work).await;
            match &mut result {
                // The rows of any other are there already, and its commit must not seem cancelled.
                Ok(Output {
                    rows: Some(rows),
                    is_light,
                    command: Command::Select | Command::Fetch | Command::Copy(_),
                    ..
                }) => {
                    let batches = std::mem::replace(&mut rows.batches, stream::empty().boxed());
                    rows.batches = running.pump(batches, !*is_light);
                }
                Ok(output) => {
                    running.query.add_rows(output.affected);
                    running.end(None);
                }
                Err(error) => running.end(Some(error)),
            }
            result
        };
        let result = self.on_query_runtime(run).await;
        abandoned.disarm();
        result
    }

    async fn run(
        &self,
        runner: &mut Runner,
        parsed: &Arc<Parsed>,
        parameters: &[Vec<ArrayRef>],
        feed: Option<Feed>,
        query: &Query,
    ) -> Result<Output> {
        if let Some(short) = parameters.iter().find(|values| values.len() < parsed.parameters()) {
            bail!(UndefinedParameter, "there is no value for parameter ${}", short.len() + 1);
        }
        runner.refuse_if_aborted(&parsed.statement, self.status())?;
        let (statement, outline) = (&parsed.statement, &parsed.outline);
        let aborted = self.status() == TransactionStatus::Aborted;
        let request = Request { statement, outline, parameters, feed, query };
        let result = runner.run(request, aborted).await;
        let recovered = matches!(statement, Statement::Control(Control::RollbackTo(_)));
        self.note_status(runner, result.is_ok(), recovered);
        result
    }

    fn note_status(&self, runner: &Runner, succeeded: bool, recovered: bool) {
        *self.0.zone.lock() = (runner.settings.zone(), runner.settings.zone_name().into());
        let mut status = self.0.status.lock();
        *status = match (runner.in_transaction(), succeeded) {
            (false, _) => TransactionStatus::Idle,
            (true, false) => TransactionStatus::Aborted,
            (true, true) if recovered || *status == TransactionStatus::Idle => {
                TransactionStatus::Open
            }
            (true, true) => *status,
        };
        let limit = runner.settings.idle_time(self.0.engine.idle_transaction);
        let watch = |limit| tokio::spawn(watch_idleness(Arc::downgrade(&self.0), limit));
        *self.0.idle_watch.lock() =
            limit.filter(|_| runner.in_transaction()).map(watch).map(AbortOnDropHandle::new);
    }

    /// Unless a transaction is open, makes one of the statements up to [`Self::end_batch`].
    pub async fn begin_batch(&self) {
        let mut runner = self.0.runner.lock().await;
        if runner.begin_batch() {
            self.note_status(&runner, true, false);
        }
    }

    /// Commits the transaction that [`Self::begin_batch`] began, or if it has failed rolls it back.
    pub async fn end_batch(&self) -> Result<()> {
        if self.status() == TransactionStatus::Idle {
            return Ok(());
        }
        let session = self.clone();
        let end = async move {
            let mut runner = session.0.runner.lock().await;
            let ended = runner.end_batch(session.status() == TransactionStatus::Aborted).await;
            session.note_status(&runner, ended.is_ok(), false);
            ended
        };
        self.on_query_runtime(end).await
    }

    /// Every catalog, namespace and table.
    pub async fn list(&self, with_columns: bool) -> Result<Vec<Listing>> {
        let session = self.clone();
        self.on_query_runtime(async move { session.0.runner.lock().await.list(with_columns).await })
            .await
    }
}

/// Rolls the open transaction back once the session has done nothing for `limit`.
async fn watch_idleness(session: Weak<Shared>, limit: Duration) {
    let mut wait = limit;
    loop {
        tokio::time::sleep(wait).await;
        let Some(session) = session.upgrade() else { return };
        let (busy, since) = *session.activity.lock();
        wait = if busy > 0 { limit } else { limit.saturating_sub(since.elapsed()) };
        if wait.is_zero()
            && let Ok(mut runner) = session.runner.try_lock()
        {
            runner.expire();
            *session.status.lock() = TransactionStatus::Aborted;
            return session.timed_out.notify_one();
        }
    }
}
