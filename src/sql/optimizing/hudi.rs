//! Looking after a Hudi table: compacting its logs, and cleaning and archiving its timeline.
//!
//! Each step holds the table's lease, so it is kept short enough for writers to wait out.

use std::sync::Arc;

use super::consent::catalog_says;
use super::runs::Effect;
use super::sweep::poll_ms;
use super::visit::{Standing, Visit};
use crate::catalog::ObjectKind;
use crate::error::Result;
use crate::hudi::{Query, Settings, Slice, Table};
use crate::iceberg::cells::{Cell, row};
use crate::optimize::ENABLED;
use crate::sql::Engine;
use crate::sql::transaction::FullName;

/// A compaction takes no more slices once it has this many bytes.
const STEP_BYTES: u64 = 256 << 20;
/// Logs are left until they are one part in this many of their slice…
const LEAST_SHARE: u64 = 10;
/// …or there are this many times as many as the table asks for.
const MOST_LOGS: usize = 20;

fn is_due(slice: &Slice, settings: &Settings) -> bool {
    let (count, bytes) = (slice.logs.len(), slice.logs.iter().map(|log| log.size).sum::<u64>());
    settings.compacts
        && count >= settings.delta_commits
        && (bytes * LEAST_SHARE >= slice.size() || count / MOST_LOGS >= settings.delta_commits)
}

impl Engine {
    /// `None` if there is no such Hudi table.
    pub(super) async fn hudi_now(self: &Arc<Self>, name: &FullName) -> Result<Option<Arc<Table>>> {
        let mut transaction = self.as_optimizer();
        if self.catalogs.get(&name.catalog).is_err()
            || transaction.kind(name).await? != Some(ObjectKind::Hudi)
        {
            return Ok(None);
        }
        transaction.open_hudi(name, &[]).await.map(Some)
    }

    /// The table's settings, or why it is left alone.
    fn hudi_consent(&self, name: &FullName, table: &Table) -> Result<Result<Settings, String>> {
        let settings = match table.settings() {
            Ok(settings) => settings,
            Err(error) => return Ok(Err(error.to_string())),
        };
        Ok(match settings.optimizes.or(catalog_says(self, &name.catalog)?) {
            Some(false) => Err(format!("'{ENABLED}' is false")),
            None if !table.is_own() || !table.is_last_write_own() => {
                Err(format!("another engine writes it; set '{ENABLED}' to true to opt in"))
            }
            _ => Ok(settings),
        })
    }

    /// The columns of `system.table_health` from `state` on.
    pub(super) async fn hudi_health(
        &self,
        name: &FullName,
        table: &Arc<Table>,
    ) -> Result<Vec<Cell>> {
        let own = &self.optimizing;
        let standing =
            own.tables.lock().get(name).map(|it| it.standing.clone()).unwrap_or_default();
        let (state, detail) = match (self.hudi_consent(name, table)?, standing) {
            _ if own.runs.lock().values().any(|run| run.name == *name) => ("running", None),
            _ if !own.is_on() => {
                ("off", Some("self-optimizing doesn't run in this process".into()))
            }
            (Err(objection), _) => ("off", Some(objection)),
            (_, Standing::Failed(cause)) => ("failed", Some(cause)),
            _ => ("idle", None),
        };
        let snapshot = table.snapshot(&Query::default()).await?;
        let sum =
            |count: fn(&Slice) -> usize| snapshot.slices().iter().map(count).sum::<usize>() as i64;
        let (slices, logs) = (sum(|_| 1), sum(|slice| slice.logs.len()));
        // It loses half of its points at five logs to a slice.
        let mut row =
            row![state, detail, None::<i64>, 100 - 100 * logs / (logs + 5 * slices).max(1)];
        row.extend(row![sum(|slice| slice.files().count()), sum(|slice| slice.size() as usize)]);
        row.extend(vec![Cell::Null; 6]);
        row.push((table.commit_count() as i64).into());
        Ok(row)
    }
}

impl Visit {
    pub async fn look_after_hudi(&mut self, table: Arc<Table>) -> Result<()> {
        let Ok(settings) = self.engine.hudi_consent(&self.name, &table)? else { return Ok(()) };
        // A commit leaves its catalog's entry as it is, so no sweep finds another engine's.
        if !table.is_own() || !table.is_last_write_own() {
            let wait = poll_ms(&self.engine, &self.name.catalog);
            self.again_at(self.now_ms + i64::from(wait));
        }
        let snapshot = table.snapshot(&Query::default()).await?;
        let kind = if snapshot.slices().iter().any(|slice| is_due(slice, &settings)) {
            "compaction"
        } else if settings.cleans
            && table.commit_count() > settings.max_commits
            && table.can_archive(&settings)
        {
            "clean"
        } else {
            return Ok(());
        };
        drop((snapshot, table));
        let (run, mut transaction) = (self.new_run(kind, None), self.engine.as_optimizer());
        self.show(&run);
        let means = self.engine.executor.hudi_means(&transaction.files);
        let means = crate::hudi::Means { threads: self.engine.optimizing.threads.max(1), ..means };
        let work = async {
            let (draft, mut effect) =
                (transaction.tend_hudi(&self.name, &[]).await?, Effect::default());
            if kind == "clean" {
                let (cleaned, _) =
                    draft.archive(settings.retained_commits, settings.min_commits).await?;
                return Ok(Effect {
                    files_before: cleaned.files as i64,
                    bytes_before: cleaned.bytes as i64,
                    ..effect
                });
            }
            let choose = |slice: &Slice| {
                let is_chosen =
                    is_due(slice, &settings) && (effect.bytes_before as u64) < STEP_BYTES;
                if is_chosen {
                    effect.files_before += slice.files().count() as i64;
                    effect.bytes_before += slice.size() as i64;
                }
                is_chosen
            };
            let (_, files) = draft.compact(choose, means).await?;
            effect.files_after = files.len() as i64;
            effect.bytes_after = files.iter().map(|file| file.size as i64).sum();
            Ok(Effect { snapshot_id: draft.time().parse().ok(), ..effect })
        };
        let outcome = match self.unless_stopped(Box::pin(work)).await {
            Ok(effect) => transaction.commit(Default::default()).await.map(|_| effect),
            Err(error) => {
                transaction.rollback().await;
                Err(error)
            }
        };
        self.end_run(&run, outcome).await
    }
}
