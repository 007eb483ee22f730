//! The statements that make and steer pipelines.

use arrow::datatypes::{DataType, SchemaRef};

use super::target::Handle;
use super::{Context, Done};
use crate::auth::Privilege;
use crate::catalog::{Properties, TEMPORARY};
use crate::error::Result;
use crate::iceberg::Line;
use crate::iceberg::cells::{self, row};
use crate::sql::Rows;
use crate::sql::bind::{StreamUse, Streams};
use crate::sql::journal::Derivation;
use crate::sql::parser::parse_name;
use crate::sql::pipelines::{self, Definition, Goal, Order, Proposal, Target, Tuning, topic_table};
use crate::sql::syntax::{Insert, PipelineCommand, Work};
use crate::stream::{Connector, Given, Producer};

pub fn name_schema() -> SchemaRef {
    cells::schema([("pipeline", DataType::Utf8)])
}

impl Context<'_> {
    pub(super) async fn pipeline(&mut self, name: &str, command: &PipelineCommand) -> Result<()> {
        self.require_lasting("a statement on a pipeline")?;
        let found = self.engine.pipelines.store.pipeline(name).await?;
        let order = match (command, &found) {
            (PipelineCommand::Create { options, work, .. }, None) => {
                return self.create_pipeline(Some(name), options, work).await.map(drop);
            }
            (PipelineCommand::Create { if_not_exists: true, .. }, _) => {
                self.notices.push(format!("pipeline \"{name}\" already exists, skipping"));
                return Ok(());
            }
            (PipelineCommand::Create { .. }, _) => {
                bail!(DuplicateObject, "pipeline \"{name}\" already exists")
            }
            (PipelineCommand::Drop { if_exists: true }, None) => {
                self.notices.push(format!("pipeline \"{name}\" does not exist, skipping"));
                return Ok(());
            }
            (PipelineCommand::Drop { .. }, _) => Order::Drop,
            (PipelineCommand::Pause, _) => Order::Pause,
            (PipelineCommand::Resume { from_snapshot: false }, _) => Order::Resume,
            (PipelineCommand::Resume { from_snapshot: true }, _) => Order::Rewind,
        };
        let found =
            found.ok_or_else(|| err!(UndefinedObject, "pipeline \"{name}\" does not exist"))?;
        let steer =
            pipelines::steer(self.engine.clone(), self.transaction.rights.clone(), found, order);
        self.notices.extend(self.engine.spawn(steer).await??);
        Ok(())
    }

    pub(super) async fn insert_as_pipeline(&mut self, insert: &Insert) -> Result<Done> {
        self.require_lasting("an INSERT from an unbounded source")?;
        // Planning it may have taken a lease that the pipeline needs.
        self.is_running = false;
        self.transaction.release_leases().await;
        let name = self
            .create_pipeline(None, &Properties::new(), &Work::Insert(insert.clone().into()))
            .await?;
        Ok(Rows::of(cells::batch(&name_schema(), &[row![name]])?).into())
    }

    /// Gives its name.
    async fn create_pipeline(
        &mut self,
        name: Option<&str>,
        options: &Properties,
        work: &Work,
    ) -> Result<String> {
        let mut given = Given::new(options);
        let tuning = Tuning::new(&mut given, self.settings.commit_interval())?;
        let (start, dead_letters) =
            (given.parse("start-snapshot-id")?, given.take("dead-letter-table"));
        given.finish()?;
        let dead_letters = match dead_letters {
            Some(name) => Some(self.locate(&parse_name(&name)?.0).await?.0),
            None => None,
        };
        let mut derivation = None;
        let (sql, label, source, goal, listed) = match work {
            Work::Insert(insert) => {
                let usage = if name.is_some() { StreamUse::Pipeline } else { StreamUse::Insert };
                let (goal, listed) = self.goal_of(insert).await?;
                let (label, source) = self.stream_of(insert, usage, start).await?;
                derivation = Some(self.derivation_of(insert, &goal, &listed).await?);
                (insert.text.to_string(), label, source, goal, listed)
            }
            Work::Mirror { options, namespace } => {
                self.transaction.rights.require_external("mirroring a database")?;
                let (catalog, namespace) = self.namespace(&namespace.0).await?;
                let source = Connector { options: options.clone(), ..Connector::default() };
                (
                    String::new(),
                    String::new(),
                    source,
                    Goal::Mirror(Target::unknown(catalog, namespace)),
                    Vec::new(),
                )
            }
        };
        if start.is_some() && source.lake.as_ref().is_none_or(|lake| lake.after != start) {
            bail!(
                InvalidArgument,
                "the option 'start-snapshot-id' is for a lake table that has no hint"
            );
        }
        let (settings, owner) = (&self.settings, self.transaction.rights.user.clone());
        let definition = Definition {
            owner_id: self.engine.auth.id_of(&owner),
            owner,
            sql,
            catalog: settings.catalog.clone(),
            namespaces: [vec![settings.namespace.clone()], settings.fallbacks.clone()].concat(),
            zone: settings.zone_name().into(),
            label,
            source,
            source_key: Vec::new(),
            start: Default::default(),
            goal,
            dead_letters,
            tuning,
        };
        let proposal = Proposal { name: name.map(String::from), definition, listed };
        if !self.engine.pipelines.is_serving() {
            self.notices.push("the pipeline will run when tarn serve does".into());
        }
        let (name, notice) =
            self.engine.spawn(pipelines::create(self.engine.clone(), proposal)).await??;
        self.notices.extend(notice);
        if let Some(derivation) = &derivation
            && let Err(error) = self.engine.journal.derive(derivation).await
        {
            tracing::warn!(%error, "a pipeline's lineage was not recorded");
        }
        Ok(name)
    }

    async fn derivation_of(
        &mut self,
        insert: &Insert,
        goal: &Goal,
        listed: &[usize],
    ) -> Result<Derivation> {
        let table = match goal {
            Goal::Topic(_, topic) => topic_table(self.engine, topic)?,
            _ => {
                let written = self.written(&insert.table, &[]).await?;
                self.definition_of(&written)
            }
        };
        (self.streams, self.named) =
            (Streams { usage: StreamUse::Insert, ..Streams::default() }, Vec::new());
        let mut query = insert.rows.clone();
        let plan = self.bind_query(&mut query).await?.query(query)?;
        let columns = listed.iter().map(|at| &table.schema().as_struct().fields()[*at].name);
        Ok(Derivation::new(&goal.target().name, "pipeline", &self.named, columns, |it| {
            plan.origins(it)
        }))
    }

    /// Also gives the places of the columns that the query fills.
    async fn goal_of(&mut self, insert: &Insert) -> Result<(Goal, Vec<usize>)> {
        insert.require_plain("a pipeline")?;
        if insert.text.is_empty() || !self.params.is_empty() {
            bail!(Unsupported, "a pipeline's INSERT can't be prepared or have parameters");
        }
        if let Some((name, topic)) = self.find_connector(&insert.table, Privilege::Insert).await? {
            let (table, _) = (topic_table(self.engine, &topic)?, Producer::new(&topic)?);
            let listed = self.insert_columns(insert, &table)?.0.listed;
            return Ok((Goal::Topic(Target::new(name, &table), topic), listed));
        }
        let written = self.written(&insert.table, &[Privilege::Insert]).await?;
        if written.line != Line::Main || written.name.catalog == TEMPORARY {
            bail!(
                Unsupported,
                "a pipeline writes only to the main branch of a table that is not temporary"
            );
        }
        let table = self.definition_of(&written);
        let listed = self.insert_columns(insert, &table)?.0.listed;
        let is_hudi = matches!(written.handle, Handle::Hudi(_));
        Ok((
            Goal::Table {
                target: Target { is_hudi, ..Target::new(written.name, &table) },
                totals: None,
            },
            listed,
        ))
    }

    /// The stream that the query reads, with its label.
    async fn stream_of(
        &mut self,
        insert: &Insert,
        usage: StreamUse,
        start: Option<i64>,
    ) -> Result<(String, Connector)> {
        // A source with an end is the stream only if there is none without.
        for usage in [StreamUse::Insert, usage] {
            self.streams = Streams { usage, ..Streams::default() };
            self.bind_query(&mut insert.rows.clone()).await?;
            if let Some(found) = self.streams.found.take() {
                return Ok((found.label, found.connector));
            }
        }
        match self.streams.first_table.take() {
            Some((label, table)) => Ok((label, self.table_stream(&table, start).await?)),
            None => {
                bail!(Unsupported, "a pipeline's query must read a connector table or a lake table")
            }
        }
    }
}
