//! A pipeline's means: its rights, its query's plan, its source and its position.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use serde_json::Value as Json;
use sqlparser::ast::Query;

use super::status::Watch;
use super::tables::Mapping;
use super::{Definition, Goal, Target};
use crate::auth::{Privilege, Rights};
use crate::error::{Error, Result};
use crate::exec::{JoinStrategy, Params, RowWise, Source, StreamPlan};
use crate::iceberg::Table;
use crate::iceberg::progress::{self, Marker};
use crate::sql::Engine;
use crate::sql::parser::{parse, parse_name};
use crate::sql::settings::Settings;
use crate::sql::statements::Context;
use crate::sql::syntax::{Mode, Statement};
use crate::sql::transaction::{FullName, TableId, Transaction};
use crate::state::Fence;
use crate::stream::flow::Flow;
use crate::stream::store::{self, Notes, StoredPipeline};
use crate::stream::{Env, Followed, Lake, Reader};

/// In the summary of each snapshot that a pipeline makes.
pub const PIPELINE_ID: &str = "tarn.pipeline-id";

/// A user, and where its names are looked up.
#[derive(Clone)]
pub struct Actor {
    pub engine: Arc<Engine>,
    pub user: String,
    pub user_id: Option<String>,
    pub settings: Settings,
}

impl Actor {
    async fn rights(&self) -> Result<Rights> {
        let rights = self.engine.rights(&self.user).await?;
        if self.engine.auth.id_of(&self.user) != self.user_id {
            bail!(Forbidden, "the user \"{}\" has been dropped", self.user);
        }
        Ok(rights)
    }

    pub async fn begin(&self) -> Result<Transaction> {
        Ok(Transaction::new(self.engine.clone(), self.rights().await?, Mode::default()))
    }

    /// That of a query. A pipeline changes what it needs to.
    pub fn env(&self) -> Env {
        let engine = &self.engine;
        Env {
            id: uuid::Uuid::new_v4().simple().to_string(),
            is_lasting: false,
            keeps_bad_records: false,
            commit_interval: std::time::Duration::from_millis(200),
            threads: engine.executor.threads(),
            storage: engine.io.storage().clone(),
            lake: Arc::new(self.clone()),
            notes: Notes::Last(Arc::default()),
            leases: Arc::default(),
        }
    }
}

#[async_trait]
impl Lake for Actor {
    async fn load(&self, name: &str) -> Result<Followed> {
        let (mut settings, mut transaction) = (self.settings.clone(), self.begin().await?);
        let mut context = Context::new(
            &self.engine,
            &mut settings,
            &mut transaction,
            Params::default(),
            JoinStrategy::Hash,
        );
        let name = context.table(&parse_name(name)?).await?;
        context.followed(&name).await
    }
}

pub struct Job {
    pub name: String,
    pub id: String,
    pub definition: Definition,
    pub actor: Actor,
    pub reader: Arc<dyn Reader>,
    pub watch: Arc<Watch>,
    /// A mirror has none.
    query: Option<Query>,
    fence: Option<Fence>,
}

impl Job {
    pub fn new(
        engine: &Arc<Engine>,
        name: String,
        id: String,
        definition: Definition,
    ) -> Result<Self> {
        let (first, fallbacks) = definition
            .namespaces
            .split_first()
            .ok_or_else(|| err!(Corrupt, "a pipeline has no namespace"))?;
        let mut settings =
            Settings::new(0, definition.owner.clone(), definition.catalog.clone(), first.clone());
        settings.fallbacks = fallbacks.into();
        settings.set("timezone", Some(&definition.zone))?;
        let query = match parse(&definition.sql)?.pop().map(|parsed| parsed.statement) {
            Some(Statement::Insert(insert)) => Some(insert.rows),
            _ => None,
        };
        let (user, user_id) = (definition.owner.clone(), definition.owner_id.clone());
        Ok(Self {
            actor: Actor { engine: engine.clone(), user, user_id, settings },
            reader: definition.source.reader()?,
            watch: engine.pipelines.watch(&id),
            name,
            id,
            definition,
            query,
            fence: None,
        })
    }

    /// Its commits then need the lease.
    pub fn under(self, fence: Option<Fence>) -> Self {
        Self { fence, ..self }
    }

    pub fn of(engine: &Arc<Engine>, stored: &StoredPipeline) -> Result<Self> {
        Self::new(engine, stored.name.clone(), stored.id.clone(), store::parse(&stored.definition)?)
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.actor.engine
    }

    pub fn env(&self) -> Env {
        Env {
            id: self.id.clone(),
            is_lasting: true,
            keeps_bad_records: self.definition.dead_letters.is_some(),
            commit_interval: self.definition.tuning.commit_interval,
            notes: Notes::Stored(self.engine().pipelines.store.clone(), self.id.clone()),
            leases: self.watch.leases.clone(),
            ..self.actor.env()
        }
    }

    pub async fn begin(&self) -> Result<Transaction> {
        let mut transaction = self.actor.begin().await?;
        transaction.fence_by(self.fence.clone());
        let author = [
            ("tarn.user", &self.actor.user),
            ("tarn.pipeline", &self.name),
            (PIPELINE_ID, &self.id),
        ];
        transaction.author = author.map(|(key, value)| (key.into(), value.clone())).into();
        Ok(transaction)
    }

    pub async fn end_as(&self, state: &str, error: &str) -> Result<()> {
        self.engine().pipelines.store.end_run(&self.id, state, error, self.fence.as_ref()).await
    }

    pub fn scrub(&self, error: Error) -> Error {
        let error = self.definition.source.secrets().scrub(error);
        if let Goal::Topic(_, topic) = &self.definition.goal {
            topic.secrets().scrub(error)
        } else {
            error
        }
    }

    /// For a stream with these columns, and the lake as the transaction sees it.
    pub async fn plan(
        &self,
        transaction: &mut Transaction,
        columns: SchemaRef,
    ) -> Result<StreamPlan> {
        let (mut settings, stream) = (self.actor.settings.clone(), Source::absent(columns)?);
        let mut context = Context::new(
            self.engine(),
            &mut settings,
            transaction,
            Params::default(),
            JoinStrategy::Hash,
        );
        context.streams.given = Some((self.definition.label.clone(), stream.clone()));
        let plan = match self.query.clone() {
            Some(mut query) => context.bind_query(&mut query).await?.query(query)?,
            None => context.planner(Default::default()).rows(stream.clone(), Default::default())?,
        };
        plan.over_stream(&stream)
    }

    pub async fn open(
        &self,
        transaction: &mut Transaction,
        target: &Target,
    ) -> Result<(TableId, Table)> {
        let id = transaction.open(&target.name, &[Privilege::Insert]).await?;
        let table = transaction.current(id).await?;
        if table.metadata().uuid() != target.uuid {
            bail!(HistoryLost, "table {} was dropped, and another has its name", target.name);
        }
        Ok((id, table))
    }

    pub fn is_keyed(&self, table: &Table, is_grouped: bool) -> Result<bool> {
        let asks = table.properties()?.upsert && table.schema().identifier_field_ids().len() > 0;
        if asks && table.key_columns().is_empty() {
            bail!(Unsupported, "writing by key is not supported where the key is within a struct");
        }
        Ok(!table.key_columns().is_empty() && (asks || is_grouped || self.reader.gives_changes()))
    }

    pub fn require_writing(
        &self,
        transaction: &Transaction,
        name: &FullName,
        is_keyed: bool,
    ) -> Result<()> {
        let needed = [
            (is_keyed, Privilege::Update),
            (is_keyed && self.reader.gives_changes(), Privilege::Delete),
        ];
        needed
            .into_iter()
            .filter(|it| it.0)
            .try_for_each(|it| transaction.require(it.1, &name.scope()))
    }

    pub fn flow<'a>(
        &self,
        query: &'a RowWise,
        columns: Mapping,
        key: Vec<usize>,
        source_key: &[String],
    ) -> Flow<'a> {
        let place = |name: &String| {
            self.definition.source.columns.iter().position(|column| column.name == *name)
        };
        Flow {
            query,
            columns,
            key,
            source_key: source_key.iter().filter_map(place).collect(),
            zone: self.actor.settings.zone(),
            keeps_bad_records: self.definition.dead_letters.is_some(),
        }
    }

    /// The last commit's marker, and the position to go on from.
    pub async fn progress(&self) -> Result<(Option<Marker>, Json)> {
        let (mut transaction, mut markers) = (self.begin().await?, Vec::new());
        for target in self.definition.goal.tables() {
            if target.is_hudi {
                let table = transaction.open_hudi(&target.name, &[Privilege::Insert]).await?;
                markers.push(Some(self.hudi_marker(&table)?));
                continue;
            }
            let (_, table) = self.open(&mut transaction, target).await?;
            markers.push(
                progress::recorded(&table, &self.id)
                    .map_err(|error| error.context(&target.name))?,
            );
        }
        let Some(marker) = markers.into_iter().next() else {
            let stored = self.engine().pipelines.store.pipeline(&self.name).await?;
            let position =
                stored.map(|stored| stored.position).filter(|position| !position.is_empty());
            return Ok((
                None,
                position.map_or(Ok(self.definition.start.clone()), |it| store::parse(&it))?,
            ));
        };
        let position =
            marker.as_ref().map_or(&self.definition.start, |marker| &marker.position).clone();
        Ok((marker, position))
    }
}
