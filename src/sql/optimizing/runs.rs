//! A run, from its start to its entry in the journal.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::visit::Visit;
use crate::error::{ErrorKind, Result};
use crate::iceberg::Table;
use crate::optimize::Ticket;
use crate::optimize::cleanup::count;
use crate::sql::journal::Topic;
use crate::sql::transaction::FullName;

const MOST_UNRECORDED: usize = 100;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub id: Uuid,
    pub kind: String,
    pub is_manual: bool,
    pub group: Option<String>,
    pub state: String,
    pub started_micros: i64,
    pub elapsed_ms: i64,
    pub tasks: i64,
    pub tasks_done: i64,
    pub retries: i64,
    pub workers: Option<String>,
    pub effect: Effect,
    pub error: Option<String>,
}

impl Topic for Record {
    const NAME: &str = "run";
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Effect {
    pub files_before: i64,
    pub bytes_before: i64,
    pub files_after: i64,
    pub bytes_after: i64,
    pub snapshot_id: Option<i64>,
}

impl Effect {
    /// That of the table's current snapshot.
    pub fn of(table: &Table) -> Self {
        let sum = |keys: &[&str]| {
            table.snapshot().map_or(0, |head| keys.iter().map(|key| count(head, key)).sum())
        };
        Self {
            files_before: sum(&[
                "deleted-data-files",
                "removed-delete-files",
                "manifests-replaced",
            ]),
            bytes_before: sum(&["removed-files-size"]),
            files_after: sum(&["added-data-files", "added-delete-files", "manifests-created"]),
            bytes_after: sum(&["added-files-size"]),
            snapshot_id: table.snapshot_id(),
        }
    }
}

#[derive(Debug)]
pub struct Run {
    pub name: FullName,
    /// For a compaction.
    pub ticket: Option<Arc<Ticket>>,
    pub record: Mutex<Record>,
    started: Instant,
}

impl Run {
    pub fn so_far(&self) -> Record {
        let workers =
            self.ticket.as_ref().map(|it| Vec::from_iter(it.workers.lock().clone()).join(","));
        Record {
            state: if workers.as_deref() == Some("") { "pending" } else { "running" }.into(),
            workers: workers.filter(|names| !names.is_empty()),
            elapsed_ms: self.started.elapsed().as_millis() as i64,
            ..self.record.lock().clone()
        }
    }
}

impl Visit {
    pub fn new_run(&self, kind: &str, ticket: Option<Arc<Ticket>>) -> Arc<Run> {
        let record = Record {
            id: Uuid::now_v7(),
            kind: kind.into(),
            is_manual: ticket.is_some() && self.asked.is_some(),
            group: ticket.as_ref().map(|it| it.group.clone()),
            started_micros: chrono::Utc::now().timestamp_micros(),
            ..Record::default()
        };
        Arc::new(Run {
            name: self.name.clone(),
            ticket,
            record: record.into(),
            started: Instant::now(),
        })
    }

    pub fn show(&self, run: &Arc<Run>) {
        self.engine.optimizing.runs.lock().insert(run.record.lock().id, run.clone());
    }

    /// Gives the outcome's error back.
    pub async fn end_run(&self, run: &Run, outcome: Result<Effect>) -> Result<()> {
        let state = match &outcome {
            Ok(_) => "finished",
            Err(error) if error.kind() == ErrorKind::Cancelled => "cancelled",
            Err(_) => "failed",
        };
        let record = Record {
            state: state.into(),
            effect: outcome.clone().unwrap_or_default(),
            error: outcome.as_ref().err().filter(|_| state == "failed").map(ToString::to_string),
            ..run.so_far()
        };
        let kept =
            self.engine.journal.put(&self.name, &record.id.simple().to_string(), &record).await;
        if kept.is_err() {
            let mut unrecorded = self.engine.optimizing.unrecorded.lock();
            if unrecorded.len() == MOST_UNRECORDED {
                unrecorded.pop_front();
            }
            unrecorded.push_back((self.name.clone(), record.clone()));
        }
        self.engine.optimizing.runs.lock().remove(&record.id);
        outcome.and(kept)
    }
}
