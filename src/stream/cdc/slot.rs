//! Reading Postgres's tables whole, and their changes from a replication slot.

use std::collections::HashMap;

use futures::TryStreamExt;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::Shapes;
use super::pgoutput::{self, Message, Old, Tuple, Value};
use super::postgres::{LEAST_PAUSE, Postgres};
use super::postgres_catalog::{Lsn, Visibility, ask, describe};
use super::tracker::Tracker;
use crate::error::Result;
use crate::iceberg::types::in_quotes;
use crate::stream::Kind;

const PEEK: &str = "SELECT data FROM pg_logical_slot_peek_binary_changes(\
    $1::text::name, $2::text::pg_lsn, NULL, 'proto_version', '1', 'publication_names', $1::text)";

/// One connection's reading.
pub struct Follower<'a> {
    pub postgres: &'a Postgres,
    pub client: Client,
    pub slot: String,
    pub tracker: Tracker<'a>,
    /// For each table that was read whole since the last commit, what its snapshot had.
    pub snapshots: HashMap<String, Visibility>,
}

impl Follower<'_> {
    pub async fn shapes(&self) -> Result<Shapes> {
        describe(&self.client, &self.postgres.capture, &self.postgres.schema).await
    }

    pub async fn advance(&self, to: Lsn) -> Result<()> {
        let sql = "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1::text AND wal_status <> 'lost'";
        let (slot, found) = (&self.slot, self.client.query_opt(sql, &[&self.slot]).await?);
        match found.map(|row| Lsn::try_from(row.try_get::<_, String>(0)?)).transpose()? {
            None => bail!(
                HistoryLost,
                "the replication slot \"{slot}\" is gone or has lost its log, so changes are missing"
            ),
            Some(at) if at > to => bail!(
                HistoryLost,
                "the replication slot \"{slot}\" is at {at}, past the table's {to}, so changes are missing"
            ),
            Some(at) if at == to => Ok(()),
            Some(_) => ask(&self.client, &format!("pg_replication_slot_advance('{slot}', '{to}')"))
                .await
                .map(drop),
        }
    }

    /// Publishes the stale tables, and waits until no transaction is open that the slot may miss.
    async fn publish(&self) -> Result<()> {
        let sql = "SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE pubname = $1::text AND prrelid = $2";
        for (name, shape) in
            self.tracker.shapes().iter().filter(|it| self.tracker.stale.contains(it.0))
        {
            if self.client.query_opt(sql, &[&self.slot, &shape.id]).await?.is_none() {
                let (publication, table) = (in_quotes(&self.slot), self.postgres.table(name));
                self.client
                    .batch_execute(&format!(
                        "ALTER PUBLICATION {publication} ADD TABLE ONLY {table}"
                    ))
                    .await?;
            }
        }
        let now = ask(&self.client, "pg_current_xact_id()").await?;
        while ask(&self.client, &format!("pg_snapshot_xmin(pg_current_snapshot()) > '{now}'"))
            .await?
            != "true"
        {
            tokio::time::sleep(LEAST_PAUSE).await;
        }
        Ok(())
    }

    /// Reads the stale tables whole, unless their shapes change first.
    pub async fn snapshot(&mut self) -> Result<()> {
        self.publish().await?;
        let stale = self.tracker.stale.clone();
        let tables = Vec::from_iter(stale.iter().map(|name| self.postgres.table(name))).join(", ");
        // A table that is rewritten after the snapshot is taken would look empty.
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK TABLE {tables} IN ACCESS SHARE MODE"
        );
        self.client.batch_execute(&begin).await?;
        let visibility = Visibility::parse(&ask(&self.client, "pg_current_snapshot()").await?)?;
        let shapes = self.shapes().await?;
        if !self.tracker.adopt(shapes.clone()).await? {
            for (name, shape) in shapes.iter().filter(|it| stale.contains(it.0)) {
                self.tracker.begin_snapshot(name).await?;
                self.snapshots.insert(name.clone(), visibility.clone());
                let columns =
                    Vec::from_iter(shape.columns.iter().map(|it| in_quotes(&it.name))).join(", ");
                // The rows of tables that inherit from it are not in its log.
                let is_plain = ask(
                    &self.client,
                    &format!("SELECT relkind = 'r' FROM pg_class WHERE oid = {}", shape.id),
                )
                .await?;
                let only = if is_plain == "true" { "ONLY" } else { "" };
                let select = format!("SELECT {columns} FROM {only} {}", self.postgres.table(name));
                let mut rows = std::pin::pin!(self.client.simple_query_raw(&select).await?);
                while let Some(message) = rows.try_next().await? {
                    let SimpleQueryMessage::Row(row) = message else { continue };
                    let record = self.tracker.record(name, Kind::Insert, "snapshot")?;
                    for (at, column) in shape.columns.iter().enumerate() {
                        row.try_get(at)?
                            .into_iter()
                            .for_each(|value| record.set(&column.name, value));
                    }
                    self.tracker.flush_if_full(name).await?;
                }
            }
        }
        // The message's commit flushes the log past all that the snapshot saw.
        Ok(self
            .client
            .batch_execute("COMMIT; SELECT pg_logical_emit_message(true, 'tarn', '')")
            .await?)
    }

    fn add(
        &mut self,
        (table, columns): &(String, Vec<Option<String>>),
        kind: Kind,
        values: Tuple<'_>,
        place: &str,
    ) -> Result<()> {
        if values.len() != columns.len() {
            let (sent, known) = (values.len(), columns.len());
            bail!(
                Protocol,
                "{place}: Postgres sent {sent} values for the {known} columns of \"{table}\""
            );
        }
        let record = self.tracker.record(table, kind, place)?;
        for (name, value) in columns.iter().zip(values) {
            match (name, value) {
                (Some(name), Value::Text(text)) => record.set(name, text),
                (Some(name), Value::Unchanged) => record.keep(name),
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads the transactions from `from` to `to`, and gives where it has got to.
    pub async fn peek(&mut self, from: Lsn, mut to: Lsn) -> Result<Lsn> {
        let arguments = [self.slot.clone(), to.to_string()];
        let mut rows = std::pin::pin!(self.client.query_raw(PEEK, &arguments).await?);
        let (mut relations, mut transaction, mut place) = (HashMap::new(), None, String::new());
        while let Some(row) = rows.try_next().await? {
            let message = pgoutput::parse(row.try_get(0)?)?;
            let ids = match &message {
                Message::Insert { id, .. }
                | Message::Update { id, .. }
                | Message::Delete { id, .. } => vec![*id],
                Message::Truncate(ids) => ids.clone(),
                _ => Vec::new(),
            };
            let is_news = |it: &&(String, _)| {
                transaction.is_some_and(|xid| {
                    !self.snapshots.get(&it.0).is_some_and(|seen| seen.sees(xid))
                })
            };
            let tables =
                Vec::from_iter(ids.iter().filter_map(|id| relations.get(id)).filter(is_news));
            match (message, &tables[..]) {
                (Message::Begin { commit, xid }, _) => {
                    (transaction, place) =
                        ((commit >= from.0).then_some(xid), format!("commit at {}", Lsn(commit)));
                }
                (Message::Commit { end }, _) => to = to.max(Lsn(end)),
                (Message::Relation { id, columns }, _) => {
                    let Some((name, shape)) = self.tracker.shapes().iter().find(|it| it.1.id == id)
                    else {
                        continue;
                    };
                    let known = |name: String| {
                        shape.columns.iter().any(|it| it.name == name).then_some(name)
                    };
                    relations
                        .insert(id, (name.clone(), Vec::from_iter(columns.into_iter().map(known))));
                }
                (Message::Truncate(_), tables) => {
                    for (name, _) in tables {
                        self.tracker.truncate(name).await?;
                    }
                }
                (change, [table]) => {
                    for (kind, values) in records(change) {
                        self.add(table, kind, values, &place)?;
                    }
                    self.tracker.flush_if_full(&table.0).await?;
                }
                _ => {}
            }
        }
        Ok(to)
    }
}

fn records(change: Message<'_>) -> Vec<(Kind, Tuple<'_>)> {
    match change {
        Message::Insert { new, .. } => vec![(Kind::Insert, new)],
        Message::Delete { old, .. } => {
            vec![(if old.is_whole { Kind::Delete } else { Kind::KeyDelete }, old.values)]
        }
        Message::Update { old: None, new, .. } => vec![(Kind::Upsert, new)],
        Message::Update { old: Some(Old { is_whole, values }), mut new, .. } => {
            for (new, old) in new.iter_mut().zip(&values) {
                if let (Value::Unchanged, Value::Text(_)) = (*new, old) {
                    *new = *old;
                }
            }
            let kinds = if is_whole {
                [Kind::UpdateBefore, Kind::UpdateAfter]
            } else {
                [Kind::KeyBefore, Kind::Upsert]
            };
            kinds.into_iter().zip([values, new]).collect()
        }
        _ => Vec::new(),
    }
}
