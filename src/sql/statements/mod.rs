//! The statements, a file for each family. Each runs in a [`Context`] and commits nothing itself.

mod access;
mod alter_table;
mod change;
mod connectors;
mod copy;
mod create_table;
pub(super) mod describe;
mod hudi;
mod insert;
mod namespaces;
mod optimizing;
mod pipelines;
mod procedures;
mod query;
mod set;
mod show;

mod tables;
mod target;
mod upsert;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};

use super::bind::{Expansion, StreamUse, Streams};
use super::output::client_schema;
use super::pg_catalog::Setting;
use super::settings::Settings;
use super::syntax::Statement;
use super::transaction::{FullName, TableId, Transaction};
use super::{Engine, Feed, Output, Rows};
use crate::auth::{Privilege, Rights};
use crate::error::Result;
use crate::exec::rows::RowPlan;
use crate::exec::{JoinStrategy, Params, Plan, Source, TableScan};

pub struct Context<'a> {
    pub(super) engine: &'a Arc<Engine>,
    pub(super) settings: &'a mut Settings,
    pub(super) transaction: &'a mut Transaction,
    pub(super) params: Params,
    pub(super) joins: JoinStrategy,
    pub(super) notices: Vec<String>,
    /// The tables that the statement reads, other than as its target.
    pub(super) scans: Vec<(TableId, Arc<TableScan>)>,
    /// Those and the connector tables, for lineage.
    pub(super) named: Vec<(FullName, Source)>,
    pub(super) views: Expansion,
    pub(super) streams: Streams,
    /// The user's, which within a view are not the transaction's.
    pub(super) own_rights: Rights,
    pub(super) feed: Option<Feed>,
    /// The rows that COPY loads, which its INSERT reads under a name of its own.
    pub(super) loaded: Option<Source>,
    pub(super) reads_system_table: bool,
    is_endless: bool,
    /// The statement is being run, and not only planned.
    is_running: bool,
    /// By `set_config`.
    pub(super) asked_settings: Vec<Setting>,
}

/// What a statement did, beside its notices.
#[derive(Default)]
struct Done {
    affected: u64,
    rows: Option<Rows>,
}

impl From<Rows> for Done {
    fn from(rows: Rows) -> Self {
        Self { affected: 0, rows: Some(rows) }
    }
}

/// The plan of a statement that has one.
enum Planned {
    Rows(Plan),
    Change(RowPlan),
}

impl<'a> Context<'a> {
    pub(super) fn new(
        engine: &'a Arc<Engine>,
        settings: &'a mut Settings,
        transaction: &'a mut Transaction,
        params: Params,
        joins: JoinStrategy,
    ) -> Self {
        settings.temporary.iter().for_each(|catalog| transaction.attach(catalog.clone()));
        Self {
            own_rights: transaction.rights.clone(),
            engine,
            settings,
            transaction,
            params,
            joins,
            notices: Vec::new(),
            scans: Vec::new(),
            named: Vec::new(),
            views: Expansion::default(),
            streams: Streams::default(),
            feed: None,
            loaded: None,
            reads_system_table: false,
            is_endless: false,
            is_running: false,
            asked_settings: Vec::new(),
        }
    }

    pub(super) async fn run(mut self, statement: &Statement) -> Result<Output> {
        let nothing = |()| Done::default();
        self.allow_streams(statement);
        self.is_running =
            !matches!(statement, Statement::Explain { .. } | Statement::Pipeline { .. });
        let Done { affected, rows } = match statement {
            Statement::Query(query) => self.query(query).await?.into(),
            Statement::Explain { analyze, verbose, statement } => {
                self.explain(statement, *analyze, *verbose).await?.into()
            }
            Statement::Show(show) => Rows::of(self.show(show).await?).into(),
            Statement::Call { name, arguments } => {
                Rows::of(self.call(name, arguments).await?).into()
            }
            Statement::Upkeep { table, job } => {
                Done { affected: 0, rows: self.upkeep(table, job).await?.map(Rows::of) }
            }
            Statement::AlterTable { name, if_exists, alterations } => {
                nothing(self.alter_table(name, *if_exists, alterations).await?)
            }
            Statement::View { name, change } => nothing(self.change_view(name, change).await?),
            Statement::DropViews { names, if_exists } => {
                nothing(self.drop_views(names, *if_exists).await?)
            }
            Statement::Insert(insert) => self.insert(insert).await?,
            Statement::Change(change) => self.change(change).await?,
            Statement::CreateTable(create) => self.create_table(create).await?,
            Statement::DropTables { names, if_exists, purge } => {
                nothing(self.drop_tables(names, *if_exists, *purge).await?)
            }
            Statement::RenameTable { from, to, if_exists } => {
                nothing(self.rename_table(from, to, *if_exists).await?)
            }
            Statement::Truncate(names) => nothing(self.truncate(names).await?),
            Statement::CreateCatalog { name, if_not_exists, properties } => {
                nothing(self.create_catalog(name, *if_not_exists, properties).await?)
            }
            Statement::DropCatalog { name, if_exists } => {
                nothing(self.drop_catalog(name, *if_exists).await?)
            }
            Statement::CreateNamespace { name, if_not_exists, properties } => {
                nothing(self.create_namespace(name, *if_not_exists, properties).await?)
            }
            Statement::DropNamespace { name, if_exists, cascade } => {
                nothing(self.drop_namespace(name, *if_exists, *cascade).await?)
            }
            Statement::UseCatalog(name) => nothing(self.use_catalog(name)?),
            Statement::Use(name) => nothing(self.use_namespace(name).await?),
            Statement::Set { key, value, is_local } => {
                nothing(self.set(key.as_deref(), value.as_deref(), *is_local).await?)
            }
            Statement::Access(access) => nothing(self.access(access).await?),
            Statement::CreateConnector(create) => nothing(self.create_connector(create).await?),
            Statement::Pipeline { name, command } => nothing(self.pipeline(name, command).await?),
            Statement::Optimizing(statement) => nothing(self.optimizing(statement).await?),
            Statement::Undo(_) => Done::default(),
            Statement::Kill(id) => nothing(
                self.engine
                    .kill(&self.text_of(id, "a query id")?, &self.transaction.rights)
                    .await?,
            ),
            Statement::CopyFrom(copy) => self.copy_from(copy).await?,
            Statement::CopyTo { rows, file, options } => {
                self.copy_to(rows, file.as_deref(), options).await?
            }
            Statement::Ingest(ingest) => self.ingest(ingest).await?,
            Statement::Control(_)
            | Statement::Deallocate(_)
            | Statement::Prepare { .. }
            | Statement::Execute { .. }
            | Statement::Declare { .. }
            | Statement::Fetch { .. }
            | Statement::Close(_)
            | Statement::Discard(_) => bail!(Internal, "this statement is the session's to run"),
        };
        self.apply_asked_settings(statement).await?;
        let rows = rows.map(|rows| rows.in_zone(self.settings.zone()));
        for (id, scan) in &self.scans {
            self.transaction.draft(*id).note_read(scan.table(), scan.filter());
        }
        let is_light = match statement {
            Statement::Query(_) | Statement::CopyTo { .. } => {
                // One that has no end would keep its turn while it waits.
                self.is_endless
                    || self.transaction.holds_lease()
                    || (self.reads_system_table && self.scans.is_empty())
            }
            _ => true,
        };
        Ok(Output { command: statement.command(), affected, rows, notices: self.notices, is_light })
    }

    fn allow_streams(&mut self, statement: &Statement) {
        let usage = match statement {
            Statement::Query(_) | Statement::CopyTo { file: None, .. } => StreamUse::Select,
            Statement::Insert(_) => StreamUse::Insert,
            _ => StreamUse::None,
        };
        self.streams = Streams { usage, ..Streams::default() };
    }

    /// Plans a statement without running it.
    async fn plan(&mut self, statement: &Statement) -> Result<Option<Planned>> {
        self.allow_streams(statement);
        Ok(Some(match statement {
            Statement::Query(query) | Statement::CopyTo { rows: query, .. } => {
                Planned::Rows(self.plan_query(query).await?)
            }
            Statement::Insert(insert) => {
                match self.find_connector(&insert.table, Privilege::Insert).await? {
                    Some((_, topic)) => Planned::Rows(self.plan_for_topic(insert, &topic).await?),
                    None => self.plan_insert(insert).await?.planned,
                }
            }
            Statement::Change(change) => Planned::Change(self.plan_change(change).await?.1),
            Statement::CreateTable(create) if let Some(rows) = &create.rows => {
                Planned::Rows(self.plan_query(rows).await?)
            }
            _ => return Ok(None),
        }))
    }

    /// The types that a statement implies for its parameters, by index.
    pub(super) async fn implied_types(
        &mut self,
        statement: &Statement,
    ) -> Result<BTreeMap<usize, DataType>> {
        let inner = if let Statement::Explain { statement, .. } = statement {
            statement
        } else {
            statement
        };
        match self.plan(inner).await? {
            Some(Planned::Rows(plan)) => plan.param_types(),
            Some(Planned::Change(plan)) => plan.param_types(),
            None => Ok(BTreeMap::new()),
        }
    }

    /// The columns that a statement would give, or that COPY would load.
    pub(super) async fn columns(&mut self, statement: &Statement) -> Result<Option<SchemaRef>> {
        let planned = match (statement, self.plan(statement).await?) {
            (Statement::Query(_), Some(Planned::Rows(plan))) => Some(plan.schema()?),
            (Statement::Insert(_), _) if self.streams.found.is_some() => {
                Some(pipelines::name_schema())
            }
            (_, Some(Planned::Change(plan))) => plan.returning()?,
            (Statement::CopyFrom(copy), _) => {
                return self.copied_columns(&copy.table, &copy.columns).await.map(Some);
            }
            (Statement::Explain { .. }, _) => Some(query::explain_schema()),
            (Statement::Show(show), _) => Some(self.show(show).await?.schema()),
            (Statement::Call { name, .. }, _) => Some(procedures::Procedure::named(name)?.schema()),
            (Statement::Upkeep { job, .. }, _) => procedures::upkeep_schema(job),
            _ => None,
        };
        Ok(planned.map(|planned| self.settings.zone().schema(&client_schema(&planned))))
    }
}
