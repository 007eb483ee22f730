//! CREATE TABLE and ALTER TABLE.

use crate::auth::Privilege;
use crate::catalog::{Properties, is_hudi_table};
use crate::error::Result;
use crate::hudi::{self, Declared, Options, Spelling};
use crate::iceberg::define::{Definition, usual_folder};
use crate::iceberg::evolve::{Change, ColumnChange};
use crate::sql::bind::Streaming;
use crate::sql::statements::Context;
use crate::sql::syntax::{Alteration, CreateTable};
use crate::sql::transaction::FullName;
use crate::storage::location;
use crate::stream::SCHEMA_FILE;

impl Context<'_> {
    fn hudi_options<'a>(
        &mut self,
        given: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Result<Options> {
        let options = Options::parse(given)?;
        Streaming::of(&options.reading)?;
        self.notices.extend(
            options.without_effect.iter().map(|key| format!("'{key}' has no effect in Tarn")),
        );
        Ok(options)
    }

    /// Attaches the table that is in the folder, or else makes one.
    pub(in crate::sql::statements) async fn define_hudi(
        &mut self,
        name: &FullName,
        create: &CreateTable,
        definition: &Definition,
        spelling: Spelling,
    ) -> Result<()> {
        let (catalog, is_built_in) = (
            self.transaction.catalog(&name.catalog)?,
            self.engine.catalogs.is_built_in(&name.catalog),
        );
        if create.is_temporary || !create.defaults.is_empty() || !definition.order.is_empty() {
            bail!(Unsupported, "a Hudi table can't be temporary or sorted, or have a DEFAULT");
        } else if !is_built_in && !catalog.holds_hudi() {
            bail!(Unsupported, "only a built-in catalog or a hudi catalog can hold a Hudi table");
        }
        self.transaction.require(Privilege::Create, &name.namespace_scope())?;
        let (definition, mut millis) = (&mut definition.clone(), create.millis.clone());
        if definition.columns.is_empty()
            && let Some(file) = definition.properties.remove(SCHEMA_FILE)
        {
            (definition.columns, millis) = self.avro_columns(&file).await?;
        }
        let mut options = self.hudi_options(&definition.properties)?;
        // No other catalog has a place for them.
        if !is_built_in {
            options.tunable.append(&mut options.reading);
        }
        let given = match (&definition.location, &options.path) {
            (Some(one), Some(other)) if location::normalize(one) != location::normalize(other) => {
                bail!(InvalidArgument, "LOCATION and 'path' name different folders")
            }
            (one, other) => one.as_ref().or(other.as_ref()).map(|it| location::normalize(it)),
        };
        given
            .iter()
            .try_for_each(|_| self.transaction.rights.require_external("choosing a location"))?;
        let (io, parent) =
            (self.transaction.io_of(&name.catalog)?, self.transaction.parent_folder(name).await?);
        let folder = match (catalog.place_of(&name.object)?, given) {
            (Some(place), Some(given))
                if io.storage().identity(&place) != io.storage().identity(&given) =>
            {
                bail!(
                    Unsupported,
                    "catalog \"{}\" keeps the table at {place}, and nowhere else",
                    name.catalog
                )
            }
            (place, given) => {
                place.or(given).unwrap_or(usual_folder(&parent, &name.object.name, io.new_uuid()))
            }
        };
        let declared = Declared { definition, options: &options, millis: &millis, spelling };
        let exists = is_hudi_table(io.storage(), &folder).await?;
        if !exists && !definition.columns.is_empty() {
            self.transaction.create_hudi(name, &folder, &declared).await?;
            return self.transaction.name_hudi(name, &folder, &options.reading).await;
        } else if create.rows.is_some() {
            bail!(DuplicateTable, "{folder} already holds a Hudi table");
        } else if !exists && definition.location.is_none() && options.path.is_none() {
            bail!(Syntax, "a Hudi table needs its columns, or the LOCATION of one that exists");
        }
        let news = declared.news_for(&*hudi::Table::open(&io, &folder).await?)?;
        self.transaction.name_hudi(name, &folder, &options.reading).await?;
        self.configure_hudi(name, news.into_iter().map(|(key, value)| (key, Some(value))).collect())
            .await
    }

    async fn configure_hudi(
        &mut self,
        name: &FullName,
        changes: std::collections::BTreeMap<String, Option<String>>,
    ) -> Result<()> {
        if !changes.is_empty() {
            let draft = self.transaction.write_hudi(name, &[Privilege::Owner]).await?;
            draft.configure(changes)?;
            hudi::Layout::new(draft.table().await?.snapshot(&Default::default()).await?)?;
        }
        Ok(())
    }

    /// With `is_set` false, the options are removed.
    async fn set_hudi_options(
        &mut self,
        name: &FullName,
        given: &Properties,
        is_set: bool,
    ) -> Result<()> {
        let mut options = if is_set { self.hudi_options(given)? } else { Options::parse(given)? };
        if options.path.is_some() || (!is_set && !options.fixed.is_empty()) {
            bail!(Unsupported, "a Hudi table keeps its path, type, key, partitions and index");
        }
        let table = self.transaction.open_hudi(name, &[Privilege::Owner]).await?;
        if !self.engine.catalogs.is_built_in(&name.catalog) {
            options.tunable.append(&mut options.reading);
        } else if !options.reading.is_empty() {
            let mut reading = self.transaction.hudi_reading(name).await?;
            reading.retain(|key, _| !options.reading.contains_key(key));
            reading.extend(options.reading.clone().into_iter().filter(|_| is_set));
            self.transaction.name_hudi(name, table.location(), &reading).await?;
        }
        let definition = Definition::default();
        let declared = Declared {
            definition: &definition,
            options: &options,
            millis: &[],
            spelling: Spelling::Spark,
        };
        let changes = declared.news_for(&table)?.into_iter();
        self.configure_hudi(
            name,
            changes.map(|(key, value)| (key, is_set.then_some(value))).collect(),
        )
        .await
    }

    pub(in crate::sql::statements) async fn alter_hudi(
        &mut self,
        name: &FullName,
        alterations: &[Alteration],
    ) -> Result<()> {
        for Alteration { change, default, is_optional, is_millis } in alterations {
            match change {
                Change::SetProperties(given) => self.set_hudi_options(name, given, true).await?,
                Change::UnsetProperties(keys) => {
                    let given = keys.iter().map(|key| (key.clone(), String::new())).collect();
                    self.set_hudi_options(name, &given, false).await?
                }
                Change::Column(path, ColumnChange::Add(field, None))
                    if path.0.len() == 1 && default.is_none() =>
                {
                    let draft = self.transaction.write_hudi(name, &[Privilege::Owner]).await?;
                    if *is_optional && path.field(&*draft.table().await?.columns()?).is_ok() {
                        self.notices.push(format!("column \"{path}\" already exists, skipping"));
                        continue;
                    }
                    let column =
                        iceberg::spec::NestedField { name: path.to_string(), ..field.clone() };
                    draft.add_column(&column, *is_millis)?;
                }
                _ => bail!(
                    Unsupported,
                    "a Hudi table can only gain a last column with no DEFAULT, or change its options"
                ),
            }
        }
        Ok(())
    }
}
