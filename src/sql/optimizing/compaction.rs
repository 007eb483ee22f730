//! A compaction: its plan, its tasks, and its one commit.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::runs::{Effect, Run};
use super::visit::{Standing, Visit};
use crate::error::{ErrorKind, Result};
use crate::iceberg::commit::Turn;
use crate::iceberg::commit::summary::OPTIMIZING;
use crate::iceberg::maintain::carry::{self, Rework};
use crate::iceberg::plan::all_tasks;
use crate::iceberg::predicate::Predicate;
use crate::iceberg::write::{Destination, FileLog, LoggedFile};
use crate::iceberg::{Pruner, Table};
use crate::optimize::cleanup::ahead_of_main;
use crate::optimize::plan::{self, Files, Kind, Occasion, Plan};
use crate::optimize::{ENABLED, GROUP, Policy, Task, Ticket};
use crate::sql::Engine;
use crate::sql::parser::parse_expr;
use crate::sql::syntax::has_subquery;
use crate::sql::transaction::FullName;

/// How often a commit is made again after losing to another process.
const COMMIT_ATTEMPTS: usize = 5;
/// How many of one run's tasks are in the queue at a time.
const QUEUED_TASKS: usize = 64;
/// For an optimizer, before a run gives way to cleanup.
const LEAST_WAIT_MS: i64 = 60_000;

impl Visit {
    /// `None` if there is nothing to do now.
    pub async fn plan(
        &mut self,
        table: &Table,
        policy: &Policy,
        is_quiet: bool,
        is_off: bool,
    ) -> Result<Option<Plan>> {
        let (memo, now) = (self.memo().clone(), self.now_ms);
        let rested =
            memo.optimized_ms.map_or(0, |last| last.saturating_add(policy.plan_interval_ms));
        if self.asked.is_none()
            && !self.has_come(rested.min(now.saturating_add(policy.plan_interval_ms)))
        {
            return Ok(None);
        }
        let mut has_passed = |since: i64, interval: Option<i64>| {
            !is_off
                && interval.is_some_and(|interval| self.has_come(since.saturating_add(interval)))
        };
        let due = [
            has_passed(memo.minor_ms, policy.minor_interval_ms).then_some(Kind::Minor),
            has_passed(memo.full_ms, policy.full_interval_ms).then_some(Kind::Full),
        ];
        let forced = self.asked.or(due[0].max(due[1]));
        let occasion = Occasion { is_quiet, forced, most: self.asked.unwrap_or(Kind::Full) };
        let (filter, all) = (self.filter(policy).await?, all_tasks(table).await?);
        let plan = {
            let pruner = Pruner::new(table, &filter);
            plan::plan(table, &all, |task| pruner.might_match(&task.file), policy, occasion)?
        };
        if !plan.tasks.is_empty()
            && let Some(ahead) = ahead_of_main(table).await?
        {
            self.standing = Standing::Held(format!("{ahead} is ahead of main"));
            return Ok(None);
        }
        if forced.is_some() && !plan.is_cut {
            self.memo().minor_ms = now;
            self.memo().full_ms = if forced == Some(Kind::Full) { now } else { memo.full_ms };
            // An interval of 0 means after every commit.
            for interval in
                [policy.minor_interval_ms, policy.full_interval_ms].into_iter().flatten()
            {
                self.has_come(now.saturating_add(interval));
            }
        }
        Ok((!plan.tasks.is_empty()).then_some(plan))
    }

    async fn filter(&self, policy: &Policy) -> Result<Predicate> {
        let Some(text) = &policy.filter else { return Ok(Predicate::True) };
        let bind = async {
            let condition = parse_expr(text)?;
            // It is bound with the server's rights.
            if has_subquery(&condition) {
                bail!(Unsupported, "it can't have a subquery");
            }
            let (mut settings, mut transaction) = (self.settings(), self.engine.as_optimizer());
            self.context(&mut settings, &mut transaction)
                .file_filter(&self.name, Some(condition))
                .await
        };
        bind.await.map_err(|error| {
            err!(InvalidArgument, "table property 'self-optimizing.filter': {error}")
        })
    }

    pub async fn compact(&mut self, table: Table, policy: &Policy, plan: Plan) -> Result<()> {
        let (engine, group) = (self.engine.clone(), self.engine.group_of(&self.name, &table)?);
        engine.scheduling_of(&group).await?;
        let (log, workers) = (FileLog::default(), Default::default());
        let ticket = Arc::new(Ticket { table, group, quota: policy.quota, log, workers });
        let run = self.new_run(plan.kind.name(), Some(ticket.clone()));
        {
            let (mut record, files) =
                (run.record.lock(), plan.tasks.iter().flat_map(|task| &task.files));
            record.tasks = plan.tasks.len() as i64;
            record.effect.files_before = files.clone().count() as i64;
            record.effect.bytes_before = files.map(|task| task.file.size).sum();
        }
        self.show(&run);
        let tasks = stream::iter(plan.tasks)
            .map(|task| carry_out(&engine, &run, &ticket, task, policy.retries));
        let work = async {
            let done = tasks.buffer_unordered(QUEUED_TASKS).try_collect();
            tokio::select! {
                done = done => done,
                error = self.withdrawal(&ticket) => Err(error),
            }
        };
        let outcome = match self.unless_stopped(work.boxed()).await {
            // Writers wait for it, so it runs at their priority.
            Ok(done) => {
                let landing =
                    commit(engine.clone(), self.name.clone(), ticket.clone(), done, plan.kind);
                engine
                    .spawn(landing)
                    .await
                    .unwrap_or_else(|error| Err(err!(CommitUnknown, "{error}")))
            }
            Err(error) => Err(error),
        };
        ticket.log.settle().await;
        let mut needless = ticket.log.take_after(0);
        match &outcome {
            Ok((_, kept)) => needless.retain(|file| !kept.contains(&file.path)),
            Err(error) => needless.retain(|_| error.kind() != ErrorKind::CommitUnknown),
        }
        LoggedFile::discard(needless).await;
        if outcome.is_ok() {
            self.memo().optimized_ms = Some(engine.io.now_ms());
            self.keep_memo()
                .await
                .unwrap_or_else(|error| tracing::warn!(%error, "a run's time was not kept"));
            if let Some(kind) = self.asked.filter(|_| plan.is_cut) {
                engine.optimizing.steer_here(self.name.clone(), super::Steer::Start(kind));
            }
        }
        self.end_run(&run, outcome.map(|(effect, _)| effect)).await
    }

    /// Waits until the table no longer wants this run: it may wait long for an optimizer.
    async fn withdrawal(&self, ticket: &Ticket) -> crate::error::Error {
        let least_wait = self.now_ms + LEAST_WAIT_MS;
        let choices = |table: &Table| {
            let own = table.metadata().properties();
            (table.metadata().uuid(), [ENABLED, GROUP].map(|key| own.get(key).cloned()))
        };
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            let is_waiting = self.asked.is_none() && ticket.workers.lock().is_empty();
            if is_waiting && self.engine.io.now_ms() >= self.clocks.next_cleanup_ms.max(least_wait)
            {
                return err!(Cancelled, "no optimizer came before the table's next cleanup");
            }
            let has_changed = self
                .engine
                .optimizing
                .tables
                .lock()
                .get(&self.name)
                .is_some_and(|it| it.due.is_some());
            if has_changed
                && let Ok(now) = self.engine.table_now(&self.name).await
                && now.as_ref().map(choices) != Some(choices(&ticket.table))
            {
                return err!(
                    Cancelled,
                    "the table was dropped, opted out or moved to another group"
                );
            }
        }
    }
}

async fn carry_out(
    engine: &Engine,
    run: &Run,
    ticket: &Arc<Ticket>,
    task: Task,
    retries: u32,
) -> Result<(Files, Rework)> {
    let mut failures = 0;
    loop {
        match engine.optimizing.queue.run(ticket, &task).await {
            Ok(rework) => {
                run.record.lock().tasks_done += 1;
                return Ok((task.files, rework));
            }
            Err(error) if failures == retries => return Err(error),
            Err(error) => tracing::debug!(table = %run.name, %error, "a task will be tried again"),
        }
        run.record.lock().retries += 1;
        tokio::time::sleep(std::time::Duration::from_millis(100 << failures.min(8))).await;
        failures += 1;
    }
}

/// Also gives the paths of the files that are now the table's.
async fn commit(
    engine: Arc<Engine>,
    name: FullName,
    ticket: Arc<Ticket>,
    done: Vec<(Files, Rework)>,
    kind: Kind,
) -> Result<(Effect, HashSet<String>)> {
    let mut attempts = 1;
    loop {
        let seat = (name.catalog.clone(), ticket.table.metadata().uuid());
        let turn = engine.locks.take([seat].into(), Turn::default()).await;
        let mut transaction = engine.as_optimizer();
        let id = transaction.open(&name, &[]).await?;
        let head = transaction.current(id).await?;
        if let Some(ahead) = ahead_of_main(&head).await? {
            bail!(Cancelled, "{ahead} has got ahead of main");
        }
        let to = Destination::new(&head, &transaction.files)?;
        let Some((operation, moves)) = carry::onto(&to, &ticket.table, &done).await? else {
            return Ok(Default::default());
        };
        transaction
            .push(id, [operation.noting([(OPTIMIZING.into(), kind.name().into())].into())])
            .await?;
        let effect = Effect::of(&transaction.current(id).await?);
        let kept = transaction.draft(id).added_paths().map(String::from).collect();
        let _announced = engine.footprints.announce(moves);
        match transaction.commit(turn).await {
            Err(error) if error.kind() == ErrorKind::Conflict && attempts < COMMIT_ATTEMPTS => {
                attempts += 1
            }
            outcome => return outcome.map(|_| (effect, kept)),
        }
    }
}
