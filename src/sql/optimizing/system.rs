//! The system tables of self-optimizing.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType::{self, Boolean, Int64, Utf8};

use super::runs::Record;
use super::sweep::candidates;
use super::visit::Standing;
use crate::auth::{Privilege, Rights};
use crate::error::Result;
use crate::iceberg::Table;
use crate::iceberg::cells::{self, Cell, row};
use crate::iceberg::types::timestamptz;
use crate::optimize::{Health, Policy};
use crate::sql::Engine;
use crate::sql::transaction::FullName;

/// The columns come as runs of names with their type.
fn batch(columns: &[(&str, DataType)], rows: &[Vec<Cell>]) -> Result<RecordBatch> {
    let columns =
        columns.iter().flat_map(|(names, kind)| names.split(' ').map(|name| (name, kind.clone())));
    cells::batch(&cells::schema(columns), rows)
}

impl Engine {
    pub(in crate::sql) async fn table_health(
        self: &Arc<Self>,
        rights: &Rights,
    ) -> Result<RecordBatch> {
        let mut rows = Vec::new();
        for catalog in self.catalogs.names() {
            // What has been found before is of use while a catalog is down.
            let names = candidates(self, &catalog).await.unwrap_or_else(|_| {
                self.optimizing
                    .tables
                    .lock()
                    .keys()
                    .filter(|it| it.catalog == catalog)
                    .cloned()
                    .collect()
            });
            for name in
                names.into_iter().filter(|name| rights.allow(Privilege::Select, &name.scope()))
            {
                let rest = match self.table_now(&name).await {
                    Ok(None) => match self.hudi_now(&name).await {
                        Ok(None) => continue,
                        Ok(Some(table)) => self.hudi_health(&name, &table).await,
                        Err(error) => Err(error),
                    },
                    Ok(Some(table)) => self.health_of(&name, &table).await,
                    Err(error) => Err(error),
                };
                let rest = rest.unwrap_or_else(|error| row!["failed", error.to_string()]);
                rows.push(
                    [row![name.catalog, name.object.namespace, name.object.name], rest].concat(),
                );
            }
        }
        let counts = "health data_files data_bytes records fragments position_delete_files \
            equality_delete_files delete_bytes deleted_records snapshots";
        let columns = [
            ("catalog namespace name state detail optimizer_group", Utf8),
            (counts, Int64),
            ("last_commit_at last_optimized_at", timestamptz()),
        ];
        batch(&columns, &rows)
    }

    async fn health_of(&self, name: &FullName, table: &Table) -> Result<Vec<Cell>> {
        let (own, policy) = (&self.optimizing, Policy::parse(table.metadata().properties()));
        let file = table.metadata_location().unwrap_or_default();
        let it = match own.health.get(file) {
            Some(known) => known,
            None => {
                Health::of(table, &policy.clone().or(Policy::parse(&Default::default()))?).await?
            }
        };
        own.health.insert(file.into(), it.clone());
        let memo = self.memo(name, table, &Default::default()).await?;
        let objection = self.objection(name, table, &memo).await?;
        let run =
            own.runs.lock().values().find(|run| run.name == *name).map(|run| run.so_far().state);
        let standing =
            own.tables.lock().get(name).map(|it| it.standing.clone()).unwrap_or_default();
        let (state, detail) = match (run, objection, policy, standing) {
            (Some(state), ..) => (state, None),
            _ if !own.is_on() => {
                ("off".into(), Some("self-optimizing doesn't run in this process".into()))
            }
            (_, Some(objection), ..) => ("off".into(), Some(objection)),
            (.., Err(error), _) => ("failed".into(), Some(error.to_string())),
            (.., Standing::Failed(cause)) => ("failed".into(), Some(cause)),
            (.., Standing::Held(cause)) => ("held".into(), Some(cause)),
            (.., Standing::Idle) => ("idle".into(), None),
        };
        Ok(row![
            state,
            detail,
            self.group_of(name, table)?,
            it.score,
            it.data_files,
            it.data_bytes,
            it.records,
            it.fragments,
            it.position_files,
            it.equality_files,
            it.delete_bytes,
            it.deleted_records,
            table.metadata().snapshots().len() as i64,
            table.snapshot().map(|head| head.timestamp_ms().saturating_mul(1000)),
            memo.optimized_ms.map(|ms| ms * 1000),
        ])
    }

    pub(in crate::sql) async fn optimizing_history(&self, rights: &Rights) -> Result<RecordBatch> {
        // In this order, a run that is just ending is in one or both.
        let running = self.optimizing.runs.lock().clone().into_iter();
        let mut all =
            BTreeMap::from_iter(running.map(|(id, run)| (id, (run.name.scope(), run.so_far()))));
        let unrecorded = self.optimizing.unrecorded.lock().clone().into_iter();
        all.extend(unrecorded.map(|(name, it)| (it.id, (name.scope(), it))));
        all.extend(
            self.journal
                .all::<Record>()
                .await?
                .into_iter()
                .map(|it| (it.body.id, (it.scope, it.body))),
        );
        let shown = all.into_values().filter(|(scope, _)| rights.allow(Privilege::Select, scope));
        let rows = shown.map(|(scope, it)| {
            row![
                scope.catalog,
                scope.namespace,
                scope.name,
                it.id.to_string(),
                it.kind,
                it.state,
                it.group,
                it.workers,
                it.is_manual,
                it.started_micros,
                it.elapsed_ms,
                it.tasks,
                it.tasks_done,
                it.retries,
                it.effect.files_before,
                it.effect.bytes_before,
                it.effect.files_after,
                it.effect.bytes_after,
                it.effect.snapshot_id,
                it.error,
            ]
        });
        let counts = "elapsed_ms tasks tasks_done retries files_before bytes_before files_after \
            bytes_after snapshot_id";
        let columns = [
            ("catalog namespace name run_id kind state optimizer_group workers", Utf8),
            ("is_manual", Boolean),
            ("started_at", timestamptz()),
            (counts, Int64),
            ("error", Utf8),
        ];
        batch(&columns, &Vec::from_iter(rows))
    }

    pub(in crate::sql) fn worker_table(&self, rights: &Rights) -> Result<RecordBatch> {
        rights.require_superuser("see the workers")?;
        let optimizers = self.optimizing.queue.workers();
        let built_in = optimizers
            .iter()
            .filter(|it| it.identity.id.is_nil() && self.optimizing.is_scheduler());
        let built_in = built_in.map(|it| {
            let (own, running) = (&it.identity, it.running as i64);
            row![
                &own.name,
                "optimize",
                &own.group,
                own.threads as i64,
                running,
                it.finished,
                it.joined_micros,
                it.seen_micros,
                "active"
            ]
        });
        let others = self.workers.all().into_iter().map(|sighting| {
            let (it, load) = (&sighting.member, sighting.member.load);
            let roles =
                [it.address.as_ref().map(|_| "query"), it.group.as_ref().map(|_| "optimize")];
            let tasks = optimizers.iter().find(|optimizer| optimizer.identity.id == it.id);
            let state = match (it.is_draining, self.workers.is_suspect(it.id)) {
                (true, _) => "draining",
                (_, true) => "suspect",
                _ => "active",
            };
            row![
                &it.name,
                Vec::from_iter(roles.into_iter().flatten()).join(","),
                it.group.as_ref(),
                it.threads as i64,
                tasks.map_or(0, |it| it.running as i64),
                tasks.map_or(0, |it| it.finished),
                it.started_micros,
                sighting.seen_micros,
                state,
                it.address.as_ref(),
                load.running_queries as i64,
                load.finished_queries as i64,
                load.memory_bytes as i64,
                load.sent_bytes as i64,
            ]
        });
        let columns = [
            ("name roles optimizer_group", Utf8),
            ("threads running_tasks finished_tasks", Int64),
            ("joined_at last_seen_at", timestamptz()),
            ("state address", Utf8),
            ("running_queries finished_queries memory_bytes sent_bytes", Int64),
        ];
        batch(&columns, &Vec::from_iter(built_in.chain(others)))
    }

    pub(in crate::sql) async fn optimizer_groups(&self, rights: &Rights) -> Result<RecordBatch> {
        rights.require_superuser("see the optimizer groups")?;
        let (groups, queue) = (self.groups().await?, &self.optimizing.queue);
        let rows = groups.into_iter().map(|(name, policy)| {
            let own =
                Vec::from_iter(queue.workers().into_iter().filter(|it| it.identity.group == name));
            let threads: usize = own.iter().map(|it| it.identity.threads).sum();
            let counts = [
                own.len(),
                threads,
                own.iter().map(|it| it.running).sum(),
                queue.waiting(Some(&name)),
            ];
            [row![name, policy], counts.map(|count| Cell::from(count as i64)).into()].concat()
        });
        let columns = [
            ("name scheduling_policy", Utf8),
            ("workers threads running_tasks waiting_tasks", Int64),
        ];
        batch(&columns, &Vec::from_iter(rows))
    }
}
