//! Following Postgres through a replication slot.
//!
//! The slot is peeked at, which gives whole transactions and consumes nothing. It is advanced only
//! to a position that has been committed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tokio_postgres::Client;

use super::Capture;
use super::postgres_catalog::{Lsn, ask, connect, describe};
use super::slot::Follower;
use super::tracker::{Note, Tracker};
use crate::error::Result;
use crate::iceberg::types::in_quotes;
use crate::stream::reader::{Outlet, position};
use crate::stream::{Connector, Env, Given, Item, Reader, Survey};

/// The most log that is read for one commit, unless a transaction is longer.
const WINDOW_BYTES: u64 = 64 << 20;
/// How much log of other tables the slot may hold back.
const IDLE_BYTES: u64 = 16 << 20;
pub(super) const LEAST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct Position {
    /// The transactions whose commit records start before it have been read.
    lsn: Lsn,
    note: String,
}

pub struct Postgres {
    pub(super) capture: Capture,
    pub(super) schema: String,
    slot: Option<String>,
}

impl Postgres {
    pub fn new(connector: &Connector, given: &mut Given) -> Result<Self> {
        given.one_of("decoding.plugin.name", &["pgoutput"])?;
        let (slot, is_plain) =
            (given.take("slot.name"), |c: char| matches!(c, 'a'..='z' | '0'..='9' | '_'));
        if slot
            .as_ref()
            .is_some_and(|name| !(1..64).contains(&name.len()) || !name.chars().all(is_plain))
        {
            bail!(
                InvalidArgument,
                "'slot.name' must have 1 to 63 small letters, digits and underscores"
            );
        }
        let schema = given.take("schema-name").unwrap_or("public".into());
        Ok(Self { capture: Capture::new(connector, given, 5432)?, schema, slot })
    }

    /// That of the publication too.
    fn slot(&self, env: &Env) -> String {
        self.slot.clone().filter(|_| env.is_lasting).unwrap_or_else(|| format!("tarn_{}", env.id))
    }

    pub(super) fn table(&self, name: &str) -> String {
        format!("{}.{}", in_quotes(&self.schema), in_quotes(name))
    }

    /// A query's slot goes with its connection.
    async fn set_up(&self, client: &Client, env: &Env) -> Result<Position> {
        let (shapes, slot) = (describe(client, &self.capture, &self.schema).await?, self.slot(env));
        let tables = Vec::from_iter(shapes.keys().map(|name| format!("ONLY {}", self.table(name))))
            .join(", ");
        // It comes first, so that its failure leaves no slot behind.
        let note = env.notes.add(&Note::first(&self.capture, shapes)).await?;
        let publish = format!(
            "CREATE PUBLICATION {} FOR TABLE {tables} WITH (publish_via_partition_root)",
            in_quotes(&slot)
        );
        // Making a slot waits for the transactions that are open.
        client.batch_execute(&format!("SET statement_timeout = '60s'; {publish}")).await?;
        let create = format!(
            "pg_create_logical_replication_slot('{slot}', 'pgoutput', {})).lsn",
            !env.is_lasting
        );
        let lsn = match ask(client, &format!("({create}")).await {
            Ok(lsn) => lsn.try_into()?,
            Err(error) => {
                client.batch_execute(&format!("DROP PUBLICATION {}", in_quotes(&slot))).await?;
                return Err(error);
            }
        };
        client.batch_execute("RESET statement_timeout").await?;
        Ok(Position { lsn, note })
    }
}

#[async_trait]
impl Reader for Postgres {
    fn gives_changes(&self) -> bool {
        true
    }

    async fn survey(&self, _env: &Env) -> Result<Survey> {
        self.capture
            .survey(&describe(&connect(&self.capture).await?, &self.capture, &self.schema).await?)
    }

    async fn start(&self, env: &Env) -> Result<Json> {
        if !env.is_lasting {
            return Ok(Json::Null);
        }
        Ok(serde_json::to_value(self.set_up(&connect(&self.capture).await?, env).await?)?)
    }

    async fn read(&self, env: &Env, from: Json, out: &Outlet) -> Result<()> {
        let client = connect(&self.capture).await?;
        let Position { mut lsn, note } =
            if env.is_lasting { position(from)? } else { self.set_up(&client, env).await? };
        let tracker = Tracker::open(&self.capture, &env.notes, note, out).await?;
        let mut it = Follower {
            postgres: self,
            client,
            slot: self.slot(env),
            tracker,
            snapshots: HashMap::new(),
        };
        it.advance(lsn).await?;
        let mut committed = lsn;
        loop {
            // In this order, no change up to the end has a column that is newer than the shapes.
            let (started, end) = (
                Instant::now(),
                Lsn::try_from(ask(&it.client, "pg_current_wal_flush_lsn()").await?)?,
            );
            let shapes = it.shapes().await?;
            it.tracker.adopt(shapes).await?;
            if !it.tracker.stale.is_empty() {
                it.snapshot().await?;
                continue;
            }
            let to = if it.snapshots.is_empty() { end.min(Lsn(lsn.0 + WINDOW_BYTES)) } else { end };
            if to > lsn {
                lsn = it.peek(lsn, to).await?;
            }
            it.snapshots.clear();
            out.send(Item::Lag(Some(end.0.saturating_sub(lsn.0) as i64))).await?;
            if it.tracker.has_news() || lsn.0 - committed.0 >= IDLE_BYTES {
                let note = it.tracker.settle(&env.notes).await?;
                out.commit(serde_json::to_value(Position { lsn, note })?).await?;
                it.advance(lsn).await?;
                committed = lsn;
            }
            if lsn >= end {
                tokio::time::sleep_until((started + env.commit_interval.max(LEAST_PAUSE)).into())
                    .await;
            }
        }
    }

    async fn release(&self, env: &Env) -> Result<()> {
        let (client, slot) = (connect(&self.capture).await?, self.slot(env));
        // A peek that was given up may still hold the slot. Only Tarn uses this one.
        let sql = format!(
            "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE slot_name = '{slot}' AND active;
             SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{slot}';
             DROP PUBLICATION IF EXISTS {}",
            in_quotes(&slot)
        );
        Ok(client.batch_execute(&sql).await?)
    }
}
