//! Connector tables: making, finding and dropping them, and sending rows to a topic.
//!
//! They are in the state database and in no catalog, so no transaction can hold their changes.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use futures::TryStreamExt;
use iceberg::spec::NestedField;
use sqlparser::ast::Ident;

use super::{Context, Done};
use crate::auth::Privilege;
use crate::catalog::{ObjectName, TEMPORARY};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::rows::find_name;
use crate::iceberg::convert::convert_field;
use crate::iceberg::evolve::IfExists;
use crate::iceberg::read::avro::shape;
use crate::iceberg::types::{self, quoted, sql_definition, string_literal};
use crate::sql::pipelines::topic_table;
use crate::sql::syntax::{CreateConnector, Insert, Name, fold};
use crate::sql::transaction::FullName;
use crate::stream::{Connector, Kind, Producer, SCHEMA_FILE};

pub fn create_statement(name: &FullName, connector: &Connector) -> String {
    let columns = connector.columns.iter().map(|column| {
        let metadata = connector
            .metadata
            .get(&column.name)
            .map(|key| format!(" METADATA FROM {} VIRTUAL", string_literal(key)));
        format!(
            "{} {}{}",
            quoted(&column.name),
            sql_definition(column),
            metadata.unwrap_or_default()
        )
    });
    let key = Vec::from_iter(connector.key.iter().map(|name| quoted(name))).join(", ");
    let elements = Vec::from_iter(
        columns.chain((!key.is_empty()).then(|| format!("PRIMARY KEY ({key}) NOT ENFORCED"))),
    );
    let secrets = connector.secrets();
    let options = secrets
        .masked()
        .map(|(key, value)| format!("{} = {}", string_literal(key), string_literal(&value)));
    let (elements, options) = (elements.join(",\n  "), Vec::from_iter(options).join(",\n  "));
    format!("CREATE TABLE {} (\n  {elements})\nWITH (\n  {options})", name.spelled())
}

impl Context<'_> {
    pub(super) async fn connector_names(
        &self,
        catalog: &str,
        namespace: &str,
    ) -> Result<Vec<String>> {
        match catalog {
            TEMPORARY => Ok(self.settings.connectors.keys().cloned().collect()),
            _ => self.engine.pipelines.store.connector_names(catalog, namespace).await,
        }
    }

    pub(super) async fn connector_in(
        &self,
        (catalog, namespace): (String, String),
        ident: &Ident,
    ) -> Result<Option<(FullName, Connector)>> {
        let names = self.connector_names(&catalog, &namespace).await?;
        let Some(at) = find_name(names.iter().map(String::as_str), ident) else { return Ok(None) };
        let object = ObjectName::new(namespace, &names[at]);
        let connector = match catalog.as_str() {
            TEMPORARY => self.settings.connectors.get(&object.name).map(|it| Connector::clone(it)),
            _ => self.engine.pipelines.store.connector(&catalog, &object).await?,
        };
        Ok(connector.map(|connector| (FullName { catalog, object }, connector)))
    }

    /// The connector table that a name means, for a use that needs `needed`. A temporary one hides
    /// a lake table.
    pub(in crate::sql) async fn find_connector(
        &mut self,
        name: &Name,
        needed: Privilege,
    ) -> Result<Option<(FullName, Connector)>> {
        let Some((last, qualifiers)) = name.0.split_last() else { return Ok(None) };
        let is_bare = qualifiers.is_empty() && self.views.innermost_home().is_none();
        if is_bare
            && let Some(own) = self.connector_in((TEMPORARY.into(), TEMPORARY.into()), last).await?
        {
            return Ok(Some(own));
        } else if self.find_table(&name.0).await?.is_some() {
            return Ok(None);
        }
        let mut homes = match self.namespace(qualifiers).await {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::UndefinedNamespace | ErrorKind::UndefinedCatalog
                ) =>
            {
                Vec::new()
            }
            home => vec![home?],
        };
        let fallbacks = self.settings.fallbacks.iter().filter(|_| is_bare);
        homes.extend(fallbacks.map(|namespace| (self.settings.catalog.clone(), namespace.clone())));
        for home in homes {
            if let Some(found) = self.connector_in(home, last).await? {
                return self.transaction.require(needed, &found.0.scope()).map(|()| Some(found));
            }
        }
        Ok(None)
    }

    /// Refuses a name for a new table or view that a connector table has.
    pub(super) async fn refuse_connector(&self, name: &FullName) -> Result<()> {
        let home = (name.catalog.clone(), name.object.namespace.clone());
        match self.connector_in(home, &Ident::with_quote('"', &name.object.name)).await? {
            Some(_) => bail!(DuplicateTable, "the connector table \"{name}\" already exists"),
            None => Ok(()),
        }
    }

    /// For a change that no rollback could undo.
    pub(super) fn require_lasting(&self, deed: &str) -> Result<()> {
        if self.transaction.mode().read_only {
            bail!(ReadOnly, "the transaction is READ ONLY");
        }
        self.transaction.require_alone(deed)
    }

    /// The columns of the Avro schema in a file, and those of them that are in milliseconds.
    pub(super) async fn avro_columns(&self, file: &str) -> Result<(Vec<NestedField>, Vec<String>)> {
        self.transaction.rights.require_external("reading a file")?;
        let bytes = self.engine.io.storage().object(file)?.read().await?;
        let parsed =
            serde_json::from_slice(&bytes).map_err(Error::from).and_then(|it| shape::of_rows(&it));
        let (_, fields) = parsed
            .map_err(|error| err!(InvalidArgument, "{file} is no Avro schema of rows: {error}"))?;
        let columns = fields.iter().map(|it| {
            Ok(NestedField::optional(0, it.name(), types::from_arrow(it.data_type(), false)?))
        });
        let millis = fields
            .iter()
            .filter(|it| matches!(it.data_type(), DataType::Timestamp(TimeUnit::Millisecond, _)));
        Ok((columns.collect::<Result<_>>()?, millis.map(|it| it.name().clone()).collect()))
    }

    pub(super) async fn create_connector(&mut self, create: &CreateConnector) -> Result<()> {
        let CreateConnector { name, if_exists, is_temporary, connector } = create;
        let (home, last) = match name.0.split_last() {
            Some((bare, [])) if *is_temporary => ((TEMPORARY.into(), TEMPORARY.into()), bare),
            Some((last, qualifiers)) if !is_temporary => (self.namespace(qualifiers).await?, last),
            _ => bail!(InvalidQuery, "a temporary table is in no namespace"),
        };
        let full = FullName::new(&home.0, &home.1, &fold(last));
        if home.0 != TEMPORARY {
            self.require_lasting("making a connector table")?;
            self.transaction.require(Privilege::Create, &full.namespace_scope())?;
        }
        if connector.kind() != "datagen" {
            self.transaction.rights.require_external("a connector table")?;
        }
        let connector = &mut connector.clone();
        if let Some(file) =
            connector.options.get(SCHEMA_FILE).filter(|_| connector.columns.is_empty())
        {
            connector.columns = self.avro_columns(file).await?.0;
            // Only the format avro has any more use for it.
            if !connector
                .options
                .iter()
                .any(|(key, it)| key.ends_with("format") && it.eq_ignore_ascii_case("avro"))
            {
                connector.options.remove(SCHEMA_FILE);
            }
        }
        connector.reader().map_err(|error| connector.secrets().scrub(error))?;
        let may_have_tables = home.0 != TEMPORARY || self.settings.temporary.is_some();
        let is_table = may_have_tables && self.table_in(home.clone(), last).await?.1;
        match (self.connector_in(home, last).await?, if_exists) {
            (None, IfExists::ReplaceOrFail) => {
                bail!(UndefinedTable, "the connector table \"{name}\" does not exist")
            }
            (None, _) if !is_table => {}
            (Some((old, _)), IfExists::Replace | IfExists::ReplaceOrFail) => {
                self.drop_connector(&old).await?
            }
            (_, IfExists::Skip) => {
                self.notices.push(format!("table \"{name}\" already exists, skipping"));
                return Ok(());
            }
            _ => bail!(DuplicateTable, "table \"{name}\" already exists"),
        }
        if full.catalog == TEMPORARY {
            self.settings.connectors.insert(full.object.name, Arc::new(connector.clone()));
            return Ok(());
        } else if !self
            .engine
            .pipelines
            .store
            .add_connector(&full.catalog, &full.object, connector)
            .await?
        {
            bail!(DuplicateTable, "table \"{name}\" already exists");
        }
        self.engine
            .auth
            .reset_grants(full.scope(), Some(self.transaction.rights.user.as_str()))
            .await
    }

    pub(super) async fn drop_connector(&mut self, name: &FullName) -> Result<()> {
        if name.catalog == TEMPORARY {
            self.settings.connectors.remove(&name.object.name);
            return Ok(());
        }
        self.require_lasting("dropping a connector table")?;
        self.transaction.require(Privilege::Owner, &name.scope())?;
        self.engine.pipelines.store.drop_connectors(&name.catalog, Some(&name.object)).await?;
        self.engine.journal.forget(&name.scope()).await?;
        self.engine.auth.reset_grants(name.scope(), None).await
    }

    pub(super) async fn plan_for_topic(
        &mut self,
        insert: &Insert,
        topic: &Connector,
    ) -> Result<crate::exec::Plan> {
        insert.require_plain("a connector table")?;
        let (table, mut rows) = (topic_table(self.engine, topic)?, insert.rows.clone());
        let (columns, _) = self.insert_columns(insert, &table)?;
        self.bind_query(&mut rows).await?.insert(rows, &table, &columns)
    }

    pub(super) async fn insert_into_topic(
        &mut self,
        insert: &Insert,
        topic: &Connector,
    ) -> Result<Done> {
        let (producer, plan) = (Producer::new(topic)?, self.plan_for_topic(insert, topic).await?);
        if self.streams.found.is_some() {
            return self.insert_as_pipeline(insert).await;
        }
        self.require_lasting("an INSERT into Kafka")?;
        let schema = types::query_schema(topic_table(self.engine, topic)?.schema())?;
        let (mut batches, mut affected) = (plan.in_one_partition().stream().await?, 0);
        while let Some(batch) = batches.try_next().await? {
            let columns = batch.columns().iter().zip(schema.fields());
            let columns = columns.map(|(column, field)| convert_field(column, field, field.name()));
            let rows = arrow::array::RecordBatch::try_new(
                schema.clone(),
                columns.collect::<Result<_>>()?,
            )?;
            let sent = producer.send(&rows, &vec![Kind::Insert; rows.num_rows()]).await;
            sent.map_err(|error| topic.secrets().scrub(error))?;
            affected += rows.num_rows() as u64;
        }
        Ok(Done { affected, rows: None })
    }
}
