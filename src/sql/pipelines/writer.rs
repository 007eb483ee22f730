//! Staging a stream's changes in a transaction, and committing them with its position.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::job::Job;
use super::{Goal, Target, tables, topic_table};
use crate::auth::Privilege;
use crate::error::Result;
use crate::exec::{RowWise, StreamPlan};
use crate::iceberg::Table;
use crate::iceberg::commit::Turn;
use crate::iceberg::progress::{self, Advance, Marker};
use crate::iceberg::write::Destination;
use crate::sql::transaction::{FullName, TableId, Transaction};
use crate::stream::flow::Flow;
use crate::stream::sink::Sink;
use crate::stream::{Changes, Producer, Rejected, Upstream};

/// A table that the open commit writes to.
#[derive(Clone)]
pub(super) struct Opened {
    id: TableId,
    pub name: FullName,
    marker: Option<Marker>,
    is_keyed: bool,
}

/// One commit in the making.
pub struct Round {
    pub(super) transaction: Transaction,
    turn: Turn,
    pub(super) tables: Vec<Opened>,
    pub rejected: Vec<Rejected>,
}

/// After an error it must be dropped, since its sinks may be ahead of their tables.
pub struct Writer<'a> {
    pub(super) job: &'a Job,
    sinks: HashMap<FullName, Sink>,
    producer: Option<Producer>,
    marker: Option<Marker>,
    pub position: Json,
}

/// What is left of a round once all its files are written.
pub struct Staged {
    round: Round,
    marker: Option<Marker>,
    position: Json,
}

impl<'a> Writer<'a> {
    pub async fn open(job: &'a Job) -> Result<Self> {
        let (marker, position) = job.progress().await?;
        let producer = if let Goal::Topic(_, topic) = &job.definition.goal {
            Some(Producer::new(topic)?)
        } else {
            None
        };
        Ok(Self { job, sinks: HashMap::new(), producer, marker, position })
    }

    /// A round that is about to end holds its tables' turns, so that nothing here gets in between.
    pub async fn begin(&mut self, ends_soon: bool) -> Result<Round> {
        if let Some(target) = self.job.hudi_target() {
            let mut transaction = self.job.begin().await?;
            let draft = transaction.write_hudi(&target.name, &[Privilege::Insert]).await?;
            if Some(self.job.hudi_marker(draft.base())?) != self.marker {
                bail!(Conflict, "another server has committed for this pipeline");
            }
            let (turn, tables, rejected) = Default::default();
            return Ok(Round { transaction, turn, tables, rejected });
        }
        let always = self.job.definition.goal.tables();
        let wanted = always
            .iter()
            .map(|it| (it.name.catalog.clone(), it.uuid))
            .filter(|_| ends_soon)
            .collect();
        let turn = self.job.engine().locks.take(wanted, Turn::default()).await;
        let mut round = Round {
            transaction: self.job.begin().await?,
            turn,
            tables: Vec::new(),
            rejected: Vec::new(),
        };
        for target in &always {
            let (id, _) = self.job.open(&mut round.transaction, target).await?;
            self.add(&mut round, id, &target.name, always.len() > 1).await?;
        }
        if round.tables.first().is_some_and(|first| first.marker != self.marker) {
            bail!(Conflict, "another server has committed for this pipeline");
        }
        Ok(round)
    }

    async fn add(
        &mut self,
        round: &mut Round,
        id: TableId,
        name: &FullName,
        is_grouped: bool,
    ) -> Result<Opened> {
        let (job, table) = (self.job, round.transaction.current(id).await?);
        let marker = progress::recorded(&table, &job.id).map_err(|error| error.context(name))?;
        let opened =
            Opened { id, name: name.clone(), marker, is_keyed: job.is_keyed(&table, is_grouped)? };
        job.require_writing(&round.transaction, name, opened.is_keyed)?;
        round.transaction.will_write(&name.catalog)?;
        self.sink(name).begin(&table, opened.is_keyed).await?;
        round.tables.push(opened.clone());
        Ok(opened)
    }

    pub(super) fn sink(&mut self, name: &FullName) -> &mut Sink {
        let (job, count) =
            (self.job, self.sinks.len() + usize::from(!self.sinks.contains_key(name)));
        self.sinks
            .values_mut()
            .for_each(|sink| sink.limit_index(job.definition.tuning.index_bytes / count));
        let new = || {
            Sink::new(
                job.definition.tuning.index_bytes / count,
                job.engine().executor.claims("key index"),
            )
        };
        self.sinks.entry(name.clone()).or_insert_with(new)
    }

    /// The table of a mirror, which is made if it is new upstream.
    async fn mirrored(&mut self, round: &mut Round, upstream: &Upstream) -> Result<Opened> {
        let (first, transaction) = (self.job.definition.goal.target(), &mut round.transaction);
        let name = first.beside(&upstream.name);
        if let Some(opened) = round.tables.iter().find(|it| it.name == name) {
            return Ok(opened.clone());
        }
        let is_new = upstream.is_new
            && match transaction.kind(&name).await? {
                Some(_) => {
                    let id = transaction.open(&name, &[Privilege::Insert]).await?;
                    progress::recorded(&transaction.current(id).await?, &self.job.id)?.is_none()
                }
                None => true,
            };
        let id = match is_new {
            true => {
                tables::create(transaction, &name, upstream.columns.clone(), &upstream.key).await?
            }
            false => transaction.open(&name, &[Privilege::Insert]).await?,
        };
        self.add(round, id, &name, false).await
    }

    pub async fn truncate(&mut self, round: &mut Round, upstream: Option<&Upstream>) -> Result<()> {
        if let Some(target) = self.job.hudi_target() {
            return self.truncate_hudi(round, target).await;
        }
        let tables = match upstream {
            Some(upstream) => vec![self.mirrored(round, upstream).await?],
            None => round.tables.clone(),
        };
        if tables.is_empty() || tables.iter().any(|table| !table.is_keyed) {
            bail!(
                Unsupported,
                "the source's table was truncated, which only a table with a key can follow"
            );
        }
        tables.iter().for_each(|table| self.sink(&table.name).truncate());
        Ok(())
    }

    pub async fn write(
        &mut self,
        round: &mut Round,
        upstream: Option<&Upstream>,
        changes: &Changes,
    ) -> Result<()> {
        let job = self.job;
        let StreamPlan { result, grouping } =
            job.plan(&mut round.transaction, changes.rows.schema()).await?;
        let target = job.definition.goal.target();
        if let (Goal::Topic(_, topic), Some(producer)) = (&job.definition.goal, &self.producer) {
            // A topic can't gain columns, and its table says what is sent.
            let table = topic_table(job.engine(), topic)?;
            let columns = tables::mapping(&table, &target.columns, &result.schema)?.0;
            let flow = job.flow(
                &result,
                columns,
                producer.upsert_key().into(),
                &job.definition.source_key,
            );
            let made = flow.apply(changes, &mut round.rejected).await?;
            return producer.send(&made.rows, &made.kinds).await;
        }
        if target.is_hudi {
            return self.write_hudi(round, target, &result, changes).await;
        }
        let opened = match upstream {
            Some(upstream) => self.mirrored(round, upstream).await?,
            None => round.tables[0].clone(),
        };
        let (table, mut flow) = self.flow_into(round, &opened, target, &result).await?;
        let totals;
        let changes = match (&grouping, upstream) {
            (Some(grouping), _) => {
                (flow.source_key, flow.keeps_bad_records) =
                    (Vec::from_iter(0..grouping.keys), false);
                totals = self.add_up(round, grouping, changes).await?;
                &totals
            }
            (_, Some(upstream)) => {
                let place = |name: &String| changes.rows.schema_ref().index_of(name).ok();
                flow.source_key = upstream.key.iter().filter_map(place).collect();
                changes
            }
            _ => changes,
        };
        let made = flow.apply(changes, &mut round.rejected).await?;
        let to = Destination::new(&table, &round.transaction.files)?;
        self.sink(&opened.name).write(&job.engine().executor, &to, &made).await
    }

    pub(super) async fn flow_into<'q>(
        &self,
        round: &mut Round,
        opened: &Opened,
        target: &Target,
        query: &'q RowWise,
    ) -> Result<(Table, Flow<'q>)> {
        let (table, columns) = tables::fit(
            &mut round.transaction,
            (opened.id, &opened.name),
            &target.columns,
            &query.schema,
        )
        .await?;
        let key = if opened.is_keyed { table.key_columns() } else { Vec::new() };
        Ok((table, self.job.flow(query, columns, key, &self.job.definition.source_key)))
    }

    pub async fn finish(&mut self, mut round: Round, position: Json) -> Result<Staged> {
        let (commit, mut marker) = (self.marker.as_ref().map_or(0, |last| last.commit) + 1, None);
        if self.job.hudi_target().is_some() {
            marker = Some(Marker::new(commit, position.clone()));
            self.job.mark_hudi(&mut round.transaction, marker.as_ref()).await?;
        }
        for opened in round.tables.clone() {
            let table = round.transaction.current(opened.id).await?;
            let snapshot = self
                .sink(&opened.name)
                .finish(&Destination::new(&table, &round.transaction.files)?)
                .await?;
            let advance =
                Advance::new(&table, &self.job.id, opened.marker, commit, position.clone());
            marker.get_or_insert(advance.to.clone());
            round.transaction.push(opened.id, [snapshot.advancing(advance)]).await?;
        }
        Ok(Staged { round, marker, position })
    }

    /// Must not be cancelled. Gives the tables that have a new snapshot.
    pub async fn commit(
        &mut self,
        Staged { round, marker, position }: Staged,
    ) -> Result<Vec<FullName>> {
        let changed = round.transaction.commit(round.turn).await?;
        if self.producer.is_some() {
            let stored = |it: &Json| {
                if *it == self.job.definition.start { String::new() } else { it.to_string() }
            };
            if !self
                .job
                .engine()
                .pipelines
                .store
                .move_position(&self.job.id, &stored(&self.position), &stored(&position))
                .await?
            {
                bail!(Conflict, "another server has committed for this pipeline");
            }
        }
        (self.marker, self.position) = (marker, position);
        let dead_letters = self.job.definition.dead_letters.iter();
        let dead_letters = dead_letters
            .filter(|name| changed.iter().flat_map(|it| &it.after).any(|it| it.0 == name.object));
        Ok(round.tables.into_iter().map(|table| table.name).chain(dead_letters.cloned()).collect())
    }
}
