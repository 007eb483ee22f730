//! Whether a table is Tarn's to look after. One that shares files with someone else must opt in.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::catalog::Properties;
use crate::error::Result;
use crate::iceberg::Table;
use crate::iceberg::maintain::OwnFolders;
use crate::iceberg::plan::all_tasks;
use crate::iceberg::properties::Reader;
use crate::optimize::{DEFAULT_GROUP, ENABLED, GROUP};
use crate::sql::Engine;
use crate::sql::journal::Topic;
use crate::sql::transaction::FullName;

/// What lasts across restarts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Memo {
    pub uuid: Uuid,
    /// Whether it was created and not registered. Unknown for a table that is older than its memo.
    is_created: Option<bool>,
    /// So that a table of an outside catalog is polled even if the catalog isn't.
    pub is_polled: bool,
    /// When the intervals of these began.
    pub minor_ms: i64,
    pub full_ms: i64,
    pub optimized_ms: Option<i64>,
}

impl Topic for Memo {
    const NAME: &str = "memo";
}

impl Memo {
    fn of_unknown(table: &Table) -> Self {
        let times = table.metadata().snapshots().map(|it| it.timestamp_ms());
        let first = times.fold(table.io().now_ms(), i64::min);
        Self { uuid: table.metadata().uuid(), minor_ms: first, full_ms: first, ..Self::default() }
    }

    /// A table from before self-optimizing keeps its history until one of its properties asks.
    pub fn lets_snapshots_expire(&self, table: &Table) -> bool {
        let asks = |key: &String| {
            key == ENABLED || key == "table-expire.enabled" || key.starts_with("snapshot.keep.")
        };
        self.is_created.is_some()
            || self.is_polled
            || table.metadata().properties().keys().any(asks)
    }

    /// An interval that ends with nothing to do is begun again only in memory.
    pub fn no_earlier_than(self, other: &Self) -> Self {
        Self {
            minor_ms: self.minor_ms.max(other.minor_ms),
            full_ms: self.full_ms.max(other.full_ms),
            ..self
        }
    }

    /// For a table as it was before the commit that gave it to its catalog.
    pub fn of_new(table: &Table) -> Self {
        Self { is_created: Some(table.metadata_location().is_none()), ..Self::of_unknown(table) }
    }
}

pub fn catalog_says(engine: &Engine, catalog: &str) -> Result<Option<bool>> {
    let options = engine.catalogs.options(catalog)?;
    let values = HashMap::from_iter(options.get(ENABLED).map(|it| (ENABLED.into(), it.into())));
    says(&Reader { values: &values, noun: "catalog option" })
}

fn says(read: &Reader<'_>) -> Result<Option<bool>> {
    read.choice(ENABLED, &[("true", true), ("false", false)])
}

impl Engine {
    /// The one that is stored, or else `known`, if it is this table's.
    pub(super) async fn memo(&self, name: &FullName, table: &Table, known: &Memo) -> Result<Memo> {
        let mut both = self.journal.last::<Memo>(name).await?.into_iter().chain([known.clone()]);
        let own = both.find(|memo| memo.uuid == table.metadata().uuid());
        Ok(own.unwrap_or_else(|| Memo::of_unknown(table)))
    }

    pub(super) fn group_of(&self, name: &FullName, table: &Table) -> Result<String> {
        let (options, own) =
            (self.catalogs.options(&name.catalog)?, table.metadata().properties().get(GROUP));
        Ok(own.map(String::as_str).or(options.get(GROUP)).unwrap_or(DEFAULT_GROUP).trim().into())
    }

    /// Why the table is left alone, if it is.
    pub(super) async fn objection(
        &self,
        name: &FullName,
        table: &Table,
        memo: &Memo,
    ) -> Result<Option<String>> {
        let own = says(&Reader { values: table.metadata().properties(), noun: "table property" })?;
        let borrowed = match own.or(catalog_says(self, &name.catalog)?) {
            Some(false) => return Ok(Some(format!("'{ENABLED}' is false"))),
            Some(true) => None,
            None => self.borrowed(name, table, memo).await?,
        };
        let borrowed =
            borrowed.map(|reason| format!("{reason}; set '{ENABLED}' to true to opt in"));
        Ok(borrowed.or(table.require_writable().err().map(|error| error.to_string())))
    }

    async fn borrowed(
        &self,
        name: &FullName,
        table: &Table,
        memo: &Memo,
    ) -> Result<Option<&'static str>> {
        if !self.catalogs.is_built_in(&name.catalog) {
            return Ok(Some("it is in an outside catalog"));
        }
        let (metadata, storage) = (table.metadata(), table.io().storage());
        let has_usual_folder = || {
            let namespace =
                self.catalogs.get(&name.catalog).ok()?.folder("any", &Properties::new()).ok()?;
            let warehouse = storage.identity(namespace.rsplit_once('/')?.0) + "/";
            let own = storage.identity(metadata.location());
            Some(own.starts_with(&warehouse) && own.ends_with(&metadata.uuid().to_string()))
        };
        if memo.is_created.or_else(has_usual_folder) != Some(true) {
            return Ok(Some("it was not created in this catalog"));
        }
        let (folders, files) = (OwnFolders::of(table)?, all_tasks(table).await?);
        let is_imported = table.name_mapping().is_some()
            || metadata.properties().contains_key("migrated")
            || !table.properties()?.gc_enabled
            || !files.iter().all(|task| folders.hold(&storage.identity(&task.file.path)));
        Ok(is_imported.then_some("it may share files with someone else"))
    }
}
