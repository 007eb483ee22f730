//! What servers that share a state ask of each other, and the answers.

use std::sync::Arc;

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::Engine;
use super::optimizing::Steer;
use super::transaction::FullName;
use crate::error::Result;

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Which snapshots are being read, and which versions of this table are seen.
    Needs(Option<(FullName, Uuid)>),
    /// Which files may yet be committed.
    Files,
    SystemTable {
        name: String,
        user: String,
    },
    Kill {
        id: String,
        user: String,
    },
    Cancel {
        session: i32,
        key: Vec<u8>,
    },
    /// Run just the pipelines that the state database says should run.
    Reconcile,
    PipelineStatuses,
    /// For the scheduler of self-optimizing: these tables have changed.
    Changed(Vec<FullName>),
    Steer(FullName, Steer),
}

impl Engine {
    /// It never returns.
    pub(super) async fn keep_in_touch(self: Arc<Self>) {
        let answer = |question| self.clone().answer(question).boxed();
        tokio::join!(self.servers.stay(), self.servers.listen(answer));
    }

    async fn answer(self: Arc<Self>, question: Question) -> Result<Json> {
        Ok(match question {
            Question::Needs(table) => json!(self.needs(table).await?),
            Question::Files => json!(self.needed_files(None)),
            Question::SystemTable { name, user } => {
                json!(self.system_table_for_peer(&name, &self.rights(&user).await?).await?)
            }
            Question::Kill { id, user } => json!(self.kill_here(&id, &self.rights(&user).await?)?),
            Question::Cancel { session, key } => json!(self.cancel_keys.cancel(session, &key)),
            Question::Reconcile => json!(self.pipelines.reconcile(&self).await.map(drop)?),
            Question::PipelineStatuses => json!(self.pipelines.statuses()),
            Question::Changed(names) => {
                json!(names.into_iter().for_each(|name| self.optimizing.hear(name)))
            }
            Question::Steer(name, steer) => json!(self.optimizing.steer_here(name, steer)),
        })
    }
}
