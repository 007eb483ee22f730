//! A Hive Metastore. A commit reads the table's record and writes it back, under the table's lock.

mod client;
mod hudi;
mod records;

use async_trait::async_trait;
use hive_metastore::{
    Database, EnvironmentContext, GetTableRequest, GetTablesRequest, Table,
    ThriftHiveMetastoreAlterTableWithEnvironmentContextException as AlterFault,
    ThriftHiveMetastoreCreateDatabaseException as CreateDatabaseFault,
    ThriftHiveMetastoreCreateTableException as CreateTableFault,
    ThriftHiveMetastoreGetDatabaseException as GetDatabaseFault,
    ThriftHiveMetastoreGetTableReqException as GetTableFault,
};
use volo_thrift::MaybeException::Exception;

use self::client::{Client, text, value};
use super::step::{Step, is_lower_case};
use super::{Backend, entry_of, kind_of, metadata_of};
use crate::catalog::{Entry, HudiDescription, ObjectName, Objects, Outcome, Properties};
use crate::error::ErrorKind::{CommitUnknown, Depended, InvalidArgument, Io};
use crate::error::Result;
use crate::storage::{Options, location};

const TABLES_PER_CALL: usize = 100;

pub struct Hive {
    client: Client,
    warehouse: Option<String>,
    /// Without locks, the metastore must be one that checks the expected parameter.
    takes_locks: bool,
    /// It shows the metastore's Hudi tables in place of its Iceberg tables.
    is_hudi: bool,
}

impl Hive {
    pub fn new(options: &Options, is_hudi: bool) -> Result<Self> {
        Ok(Self {
            client: Client::new(options)?,
            warehouse: options.first(&["warehouse", "catalog.path"]).map(location::normalize),
            takes_locks: options.parse("iceberg.engine.hive.lock-enabled")?.unwrap_or(!is_hudi),
            is_hudi,
        })
    }

    fn entry_of(&self, name: &ObjectName, table: &Table) -> Result<Entry> {
        match self.is_hudi {
            true => hudi::entry_of(table)
                .ok_or_else(|| err!(WrongObject, "\"{name}\" is not a Hudi table")),
            false => entry_of(name, &records::properties(&table.parameters)),
        }
    }

    async fn database(&self, name: &str) -> Result<Option<Database>> {
        match self.client.read(|hms| async move { hms.get_database(text(name)).await }).await? {
            Exception(GetDatabaseFault::O1(_)) => Ok(None),
            found => value(found, Io).map(Some),
        }
    }

    async fn table(&self, name: &ObjectName) -> Result<Option<Table>> {
        let request = &GetTableRequest {
            db_name: text(&name.namespace),
            tbl_name: text(&name.name),
            capabilities: None,
        };
        match self
            .client
            .read(|hms| async move { hms.get_table_req(request.clone()).await })
            .await?
        {
            Exception(GetTableFault::O2(_)) => Ok(None),
            found => Ok(Some(value(found, Io)?.table)),
        }
    }

    /// Replaces the record with what `change` makes of it, or drops it, unless it is no longer `before`.
    async fn replace(
        &self,
        name: &ObjectName,
        before: &Entry,
        change: impl FnOnce(Table) -> Result<Option<Table>> + Send,
    ) -> Result<Outcome> {
        let work = async {
            let table = self.table(name).await?;
            let is_unchanged =
                |table: &Table| self.entry_of(name, table).is_ok_and(|now| now == *before);
            let Some(table) = table.filter(is_unchanged) else { return Ok(Outcome::LostRace) };
            match change(table)? {
                Some(table) => self.alter(name, before, table).await,
                None => {
                    let drop = |hms: hive_metastore::ThriftHiveMetastoreClient| async move {
                        hms.drop_table(text(&name.namespace), text(&name.name), false).await
                    };
                    value(self.client.call(CommitUnknown, drop).await?, CommitUnknown)
                        .map(|()| Outcome::Committed)
                }
            }
        };
        if self.takes_locks { self.client.locked(name, work).await } else { work.await }
    }

    async fn alter(&self, name: &ObjectName, before: &Entry, table: Table) -> Result<Outcome> {
        let mut context = Properties::from([("DO_NOT_UPDATE_STATS".into(), "true".into())]);
        // A Hudi table's record has no such parameter.
        if !self.is_hudi {
            context.insert("expected_parameter_key".into(), "metadata_location".into());
            context.insert("expected_parameter_value".into(), before.metadata_location.clone());
        }
        let context = EnvironmentContext { properties: records::parameters(context) };
        let altered = self.client.call(CommitUnknown, |hms| async move {
            hms.alter_table_with_environment_context(
                text(&name.namespace),
                text(&name.name),
                table,
                context,
            )
            .await
        });
        match altered.await? {
            Exception(fault) if format!("{fault:?}").contains("The table has been modified") => {
                Ok(Outcome::LostRace)
            }
            refused @ Exception(AlterFault::O1(_)) => {
                value(refused, InvalidArgument).map(|()| Outcome::Committed)
            }
            // The metastore may fail after its own commit.
            other => value(other, CommitUnknown).map(|()| Outcome::Committed),
        }
    }

    async fn create(&self, name: &ObjectName, entry: &Entry) -> Result<Outcome> {
        let (table, description) = match entry.as_hudi() {
            Some((folder, _)) => {
                let description = serde_json::from_value(metadata_of(entry)?)?;
                (hudi::record(name, &folder, &description), Some(description))
            }
            None if self.is_hudi => bail!(Unsupported, "it holds only Hudi tables"),
            None => (records::pointing_at(records::new_table(name, entry.kind), entry)?, None),
        };
        match self
            .client
            .call(CommitUnknown, |hms| async move { hms.create_table(table).await })
            .await?
        {
            Exception(CreateTableFault::O1(_)) => {
                bail!(Conflict, "\"{name}\" was created by another session")
            }
            failed @ Exception(CreateTableFault::O3(_)) => value(failed, CommitUnknown)?,
            other => value(other, InvalidArgument)?,
        }
        if let Some(description) = description {
            let described = self.describe_hudi(name, &description).await;
            described.map_err(|error| {
                err!(
                    CommitUnknown,
                    "the table was made, but its partitions are not registered: {error}"
                )
            })?;
        }
        Ok(Outcome::Committed)
    }

    async fn create_namespace(&self, name: &str, mut properties: Properties) -> Result<()> {
        if let Some(warehouse) = &self.warehouse {
            properties
                .entry("location".into())
                .or_insert(format!("{warehouse}/{}.db", location::segment(name)));
        }
        let database = records::with_properties(
            Database { name: Some(text(name)), ..Default::default() },
            properties,
        );
        match self
            .client
            .call(CommitUnknown, |hms| async move { hms.create_database(database).await })
            .await?
        {
            Exception(CreateDatabaseFault::O1(_)) => {
                bail!(Conflict, "namespace \"{name}\" was created by another session")
            }
            other => value(other, InvalidArgument),
        }
    }
}

#[async_trait]
impl Backend for Hive {
    async fn namespaces(&self, parent: Option<&str>) -> Result<Vec<String>> {
        if parent.is_some() {
            return Ok(Vec::new());
        }
        let names =
            value(self.client.read(|hms| async move { hms.get_all_databases().await }).await?, Io)?;
        Ok(names.iter().map(ToString::to_string).collect())
    }

    async fn namespace(&self, name: &str) -> Result<Option<Properties>> {
        let found = self.database(name).await?.filter(|found| found.name.as_deref() == Some(name));
        Ok(found.as_ref().map(records::database_properties))
    }

    async fn objects(&self, namespace: &str) -> Result<Objects> {
        let names =
            self.client.read(|hms| async move { hms.get_all_tables(text(namespace)).await });
        let (names, mut objects) = (value(names.await?, Io)?, Objects::new());
        for some in names.chunks(TABLES_PER_CALL) {
            // Hive 4 has only this form of the call.
            let request = &GetTablesRequest {
                db_name: text(namespace),
                tbl_names: Some(some.to_vec()),
                capabilities: None,
            };
            let tables = self.client.read(|hms| async move {
                hms.get_table_objects_by_name_req(request.clone()).await
            });
            objects.extend(value(tables.await?, Io)?.tables.into_iter().filter_map(|table| {
                let kind = match self.is_hudi {
                    true => hudi::entry_of(&table)?.kind,
                    false => {
                        kind_of(table.parameters?.get("table_type").map(|kind| kind.as_str()))?
                    }
                };
                Some((table.table_name?.to_string(), kind))
            }));
        }
        Ok(objects)
    }

    async fn get(&self, name: &ObjectName) -> Result<Option<Entry>> {
        let table = self.table(name).await?.filter(|_| is_lower_case(&name.name));
        table.map(|table| self.entry_of(name, &table)).transpose()
    }

    async fn describe(&self, name: &ObjectName, description: &HudiDescription) -> Result<()> {
        self.describe_hudi(name, description).await
    }

    async fn commit(&self, steps: &[Step<'_>]) -> Result<Outcome> {
        steps.iter().try_for_each(|step| step.flat_and_lower_case().map(drop))?;
        match Step::only(steps)? {
            Step::CreateNamespace(name, properties) => {
                self.create_namespace(name, properties.clone()).await?
            }
            Step::AlterNamespace(change) => {
                let Some(database) = self.database(&change.name).await? else {
                    return Ok(Outcome::LostRace);
                };
                let mut properties = records::database_properties(&database);
                change.apply(&mut properties);
                let database = records::with_properties(database, properties);
                let altered = self.client.call(CommitUnknown, |hms| async move {
                    hms.alter_database(text(&change.name), database).await
                });
                value(altered.await?, InvalidArgument)?
            }
            Step::DropNamespace(name) => {
                let dropped = self.client.call(CommitUnknown, |hms| async move {
                    hms.drop_database(text(name), false, false).await
                });
                value(dropped.await?, Depended)?
            }
            Step::Create(name, entry) => return self.create(name, entry).await,
            Step::Update { before, after, .. } if before == after => {}
            Step::Update { name, before, after } => {
                return self
                    .replace(name, before, |table| records::pointing_at(table, after).map(Some))
                    .await;
            }
            Step::Rename { from, to, before, .. } => {
                let (db_name, table_name) = (Some(text(&to.namespace)), Some(text(&to.name)));
                return self
                    .replace(from, before, |table| Ok(Some(Table { db_name, table_name, ..table })))
                    .await;
            }
            Step::Drop(name, entry) => return self.replace(name, entry, |_| Ok(None)).await,
        }
        Ok(Outcome::Committed)
    }
}
