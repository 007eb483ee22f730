//! Resolving connector tables, changelogs, and tables that are read as streams.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use futures::{StreamExt, TryStreamExt, stream};
use sqlparser::ast::Expr;

use crate::auth::Privilege;
use crate::catalog::{ObjectKind, Properties};
use crate::error::Result;
use crate::exec::rows::find_name;
use crate::exec::{Params, Source};
use crate::iceberg::changelog::CHANGE_TYPE;
use crate::iceberg::predicate::Predicate;
use crate::iceberg::value::Value;
use crate::sql::parser::parse_name;
use crate::sql::statements::Context;
use crate::sql::syntax::Name;
use crate::sql::transaction::FullName;
use crate::stream::{Connector, Followed, Given};

/// What a statement can do with an unbounded source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum StreamUse {
    #[default]
    None,
    Select,
    Insert,
    /// A source that has an end counts as unbounded too.
    Pipeline,
}

pub struct Unbounded {
    /// Tells its reference from the statement's others.
    pub label: String,
    pub connector: Connector,
    /// It stands in the plan for the rows, and has none.
    pub source: Source,
}

#[derive(Default)]
pub struct Streams {
    pub usage: StreamUse,
    pub found: Option<Unbounded>,
    /// With its label.
    pub first_table: Option<(String, FullName)>,
    /// A running pipeline's stream, by its label.
    pub given: Option<(String, Source)>,
}

/// A range of a table's changes.
#[derive(Debug, Clone)]
pub struct ChangeRange {
    pub table: FullName,
    pub from: Option<i64>,
    pub to: Option<i64>,
    /// The ids of the columns that pair updates. `None` is the primary key.
    pub key: Option<Vec<i32>>,
    pub is_net: bool,
}

impl Context<'_> {
    /// A table of either format, with the transaction's changes.
    pub(in crate::sql) async fn followed(&mut self, name: &FullName) -> Result<Followed> {
        let claims = self.engine.executor.claims("changelog");
        if self.transaction.kind(name).await? == Some(ObjectKind::Hudi) {
            return Followed::hudi(self.transaction.read_hudi(name).await?, claims);
        }
        let id = self.transaction.open(name, &[Privilege::Select]).await?;
        Ok(Followed::iceberg(self.transaction.current(id).await?, claims))
    }

    /// `None` for a null, or a parameter that has no value yet.
    fn snapshot_argument(&self, id: Option<&Expr>) -> Result<Option<i64>> {
        let value = match id.map(|id| self.constant(id)) {
            Some(Err(_)) if matches!(self.params, Params::Types(_)) => return Ok(None),
            Some(value) => value?,
            None => return Ok(None),
        };
        let id = self.settings.zone().convert(&value, &DataType::Int64, "snapshot id")?;
        Ok(Value::at(&id, 0).and_then(|id| id.as_int()))
    }

    pub(super) async fn table_changes(&mut self, arguments: &[Expr]) -> Result<Source> {
        let ([table, _] | [table, _, _]) = arguments else {
            bail!(
                InvalidArgument,
                "table_changes takes a table's name, and one or two snapshot ids"
            );
        };
        let table = self.table(&parse_name(&self.text_of(table, "a table's name")?)?).await?;
        let (from, to) =
            (self.snapshot_argument(arguments.get(1))?, self.snapshot_argument(arguments.get(2))?);
        self.changes(&ChangeRange { table, from, to, key: None, is_net: false }).await
    }

    pub(in crate::sql) async fn changes(&mut self, range: &ChangeRange) -> Result<Source> {
        let followed = self.followed(&range.table).await?;
        let table = followed.table().clone();
        if range.to.is_none()
            && matches!(self.params, Params::Values(_))
            && followed.log.sides.is_none()
        {
            let id = self.transaction.open(&range.table, &[]).await?;
            self.transaction.draft(id).note_read(&table, Predicate::True);
        }
        let steps = followed.steps_between(range.from, range.to)?;
        let ends = steps.iter().flat_map(|step| [step.before, step.after]).flatten();
        let leases = Vec::from_iter(ends.map(|id| table.io().lease(id)));
        let mut log = followed.log;
        if let Some(key) = &range.key {
            let place =
                |id: &i32| table.schema().as_struct().fields().iter().position(|it| it.id == *id);
            let places: Option<_> = key.iter().map(place).collect();
            log.key = places
                .ok_or_else(|| err!(UndefinedColumn, "an identifier column has been dropped"))?;
        }
        let is_net = range.is_net;
        Source::streamed(log.schema()?, move || {
            let _held = &leases;
            match is_net {
                true => stream::once(log.clone().net(steps.clone())).try_flatten().boxed(),
                false => stream::iter([log.labelled(steps.clone(), 0)]).try_flatten().boxed(),
            }
        })
    }

    /// A lake table as a pipeline's source. `after` is a snapshot to start from.
    pub(in crate::sql) async fn table_stream(
        &mut self,
        name: &FullName,
        after: Option<i64>,
    ) -> Result<Connector> {
        let mut connector =
            Connector::of_table(name.spelled(), self.followed(name).await?.table(), None)?;
        connector.lake.iter_mut().for_each(|lake| lake.after = after);
        Ok(connector)
    }

    pub(super) async fn hinted(&mut self, name: &Name, options: &Properties) -> Result<Connector> {
        let (mut given, name) = (Given::new(options), self.table(name).await?);
        given.one_of("streaming", &["true"])?;
        let mut connector = self.table_stream(&name, given.parse("start-snapshot-id")?).await?;
        if let (Some(lake), Some(interval)) =
            (&mut connector.lake, given.duration("monitor-interval")?)
        {
            lake.interval = interval;
        }
        given.finish().map(|()| connector)
    }

    pub(super) async fn subscription(
        &mut self,
        name: &Name,
        start: Option<&Expr>,
    ) -> Result<Connector> {
        let name = self.table(name).await?;
        let mut followed = self.followed(&name).await?;
        if followed.log.sides.is_none() {
            let id = self.transaction.open(&name, &[]).await?;
            followed.log.table = self.transaction.draft(id).base().clone();
        }
        let mut connector =
            Connector::of_table(name.spelled(), followed.table(), Some(&followed.log))?;
        let start = self.snapshot_argument(start)?.or(followed.head());
        followed.steps_between(start, None)?;
        connector.lake.iter_mut().for_each(|lake| lake.after = start);
        Ok(connector)
    }

    /// The changelog view of the session that a name means.
    pub(in crate::sql) fn changelog_view(&self, name: &Name) -> Option<String> {
        let ([bare], None) = (&name.0[..], self.views.innermost_home()) else { return None };
        let mut names = self.settings.changelogs.keys();
        names.nth(find_name(self.settings.changelogs.keys().map(String::as_str), bare)?).cloned()
    }

    /// What a name means, if it is a changelog view or a connector table.
    pub(super) async fn outside_lake(&mut self, name: &Name) -> Result<Option<Source>> {
        if let Some(range) =
            self.changelog_view(name).and_then(|it| self.settings.changelogs.get(&it).cloned())
        {
            return self.changes(&range).await.map(Some);
        }
        let Some((found, connector)) = self.find_connector(name, Privilege::Select).await? else {
            return Ok(None);
        };
        self.named_source(found, name.to_string(), connector).map(Some)
    }

    /// A connector's source, which lineage knows as the table `name`.
    pub(super) fn named_source(
        &mut self,
        name: FullName,
        label: String,
        connector: Connector,
    ) -> Result<Source> {
        let source = self.connector_source(label, connector)?;
        self.named.push((name, source.clone()));
        Ok(source)
    }

    pub(super) fn connector_source(
        &mut self,
        label: String,
        connector: Connector,
    ) -> Result<Source> {
        let (reader, mut schema) = (connector.reader()?, connector.schema()?);
        let is_in_view = self.views.innermost_home().is_some();
        let is_the_stream = self.streams.usage == StreamUse::Pipeline
            && self.streams.found.is_none()
            && !is_in_view;
        if reader.is_bounded() && !is_the_stream {
            return self.bounded(&connector, reader);
        } else if self.streams.usage == StreamUse::None || is_in_view {
            bail!(
                Unsupported,
                "{label} is unbounded, so only a SELECT or an INSERT can read it, and no view"
            );
        } else if self.streams.found.is_some() {
            bail!(
                Unsupported,
                "a query can read only one unbounded source, and {label} is a second stream"
            );
        }
        if self.streams.usage == StreamUse::Select && reader.gives_changes() {
            let change_type = Arc::new(Field::new(CHANGE_TYPE, DataType::Utf8, true));
            schema = Schema::new([&schema.fields()[..], &[change_type]].concat()).into();
        }
        let source = Source::absent(schema)?;
        self.streams.found = Some(Unbounded { label, connector, source: source.clone() });
        Ok(source)
    }
}
