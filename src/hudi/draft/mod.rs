//! All that one transaction does to one table, which becomes one instant.

mod commit;
mod compact;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use iceberg::spec::NestedField;
use serde_json::Value as Json;

use super::config::Config;
use super::define::avro_field;
use super::lease::{self, Lease};
use super::pending::{MARK, Pending, completed_action};
use super::settings::refusal;
use super::slices::{GroupId, PARTITION_MARKER};
use super::write::{Layout, Means, Mode, Write, Written};
use super::{Declared, Query, Settings, Slice, Table};
use crate::catalog::{ObjectName, Properties, is_hudi_table};
use crate::error::Result;
use crate::iceberg::commit::TableLocks;
use crate::iceberg::{Io, progress};
use crate::storage::{is_draft, location};

const COMPACT: &str = "COMPACT";

/// Clones share the lease and the instant, so a clone is a point to go back to.
#[derive(Debug, Clone)]
pub struct Draft {
    pub(super) pending: Arc<Pending>,
    /// As it was when the lease was taken.
    pub(super) base: Arc<Table>,
    pub(super) settings: Settings,
    is_new: bool,
    config: Config,
    /// Hudi's word for it; `None` while there is nothing to commit.
    operation: Option<&'static str>,
    files: Vec<Written>,
    replaced: BTreeSet<GroupId>,
    /// The commit's extra metadata, with the schema.
    notes: Properties,
}

impl Draft {
    /// Waits for the lease, and reads the table anew.
    pub async fn begin(seen: &Table, locks: &TableLocks) -> Result<Self> {
        let (io, location) = (&seen.io, &seen.location);
        let lease = Lease::take(io, location, &seen.settings()?, locks).await?;
        Self::with(lease, false, || Table::open(io, location)).await
    }

    /// For a table that exists only once this is committed.
    pub async fn create(
        io: &Arc<Io>,
        folder: &str,
        name: &ObjectName,
        declared: &Declared<'_>,
        locks: &TableLocks,
    ) -> Result<Self> {
        let (location, config) = (location::normalize(folder), declared.config(name)?);
        let open = || Table::with_config(io, &location, config.clone());
        let table = open().await?;
        Layout::new(table.snapshot(&Query::default()).await?)?;
        if table.timeline.writes.is_empty() {
            table.require_empty_folder().await?;
        }
        let lease = Lease::take(io, &location, &table.settings()?, locks).await?;
        Self::with(lease, true, open).await
    }

    async fn with<F>(lease: Lease, is_new: bool, open: impl Fn() -> F) -> Result<Self>
    where
        F: Future<Output = Result<Arc<Table>>>,
    {
        let prepare = async move {
            let mut base = open().await?;
            while base.roll_back().await? {
                base = open().await?;
            }
            // Taking the lease finishes a table whose maker died after deciding to commit.
            if is_new && base.exists().await? {
                bail!(DuplicateTable, "{} already holds a Hudi table", base.location);
            } else if is_new {
                base.require_empty_folder().await?;
            }
            let planned = |action: &str| !["commit", "deltacommit"].contains(&action);
            if let Some(other) = base.timeline.pending().find(|it| planned(&it.action)) {
                let (action, time) = (&other.action, &other.time);
                return Err(refusal(format!("another engine's {action} {time} is unfinished")));
            }
            let mut notes = Properties::from([(MARK.into(), "true".into())]);
            notes.insert("schema".into(), base.schema_text(base.latest())?.into());
            notes.extend(base.positions().map(|(key, value)| (key.into(), value.into())));
            Ok((base.settings()?, base, notes))
        };
        let (settings, base, notes) = match prepare.await {
            Ok(prepared) => prepared,
            Err(error) => {
                lease.release().await;
                return Err(error);
            }
        };
        let (pending, config) = (Arc::new(Pending::new(&base, lease)), base.config.clone());
        let (operation, files, replaced) = Default::default();
        Ok(Self { pending, base, settings, is_new, config, operation, files, replaced, notes })
    }

    pub fn base(&self) -> &Arc<Table> {
        &self.base
    }

    pub fn time(&self) -> &str {
        &self.pending.time
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn makes_instant(&self) -> bool {
        self.operation.is_some()
    }

    fn action(&self) -> &'static str {
        match self.operation {
            Some(COMPACT) => "compaction",
            _ if !self.replaced.is_empty() => "replacecommit",
            _ if self.settings.is_merge_on_read => "deltacommit",
            _ => "commit",
        }
    }

    /// The table with the draft's changes.
    pub async fn table(&self) -> Result<Arc<Table>> {
        if !self.makes_instant() && self.config.properties == self.base.config.properties {
            return Ok(self.base.clone());
        }
        let commit = serde_json::from_value(self.metadata())?;
        let files = self.files.iter().map(|file| (file.relative_path(), file.size));
        let instant = (self.time(), completed_action(self.action()));
        self.base.with_commit(self.config.clone(), instant, commit, files.collect()).await
    }

    /// What a statement writes with. Its files join the draft through [`Self::add`].
    pub async fn writer(
        &self,
        layout: &Arc<Layout>,
        mode: Mode,
        means: Means,
    ) -> Result<Arc<Write>> {
        Write::new(self.pending.clone(), self.action(), layout.clone(), mode, means).await
    }

    fn set_operation(&mut self, operation: &'static str) {
        self.operation = match self.operation {
            Some(first) if first.starts_with("INSERT_OVERWRITE") => Some(first),
            Some(first) if first != operation && !operation.starts_with("INSERT_OVERWRITE") => {
                Some("UPSERT")
            }
            _ => Some(operation),
        };
    }

    pub fn add(&mut self, operation: &'static str, files: Vec<Written>) {
        if !files.is_empty() {
            self.set_operation(operation);
        }
        let rewritten =
            BTreeSet::from_iter(files.iter().filter(|it| it.is_base()).map(Written::group));
        let superseded = self.files.extract_if(.., |file| rewritten.contains(&file.group()));
        let mut built_on = BTreeMap::new();
        superseded.for_each(|file| _ = built_on.entry(file.group()).or_insert(file.previous));
        self.files.extend(files.into_iter().map(|mut file| {
            file.previous = built_on.remove(&file.group()).unwrap_or(file.previous.take());
            file
        }));
    }

    /// Ends the groups of `slices`.
    pub async fn replace(&mut self, operation: &'static str, slices: &[&Slice]) -> Result<()> {
        let (ids, known) =
            (BTreeSet::from_iter(slices.iter().map(|it| it.group())), self.base.groups().await?);
        self.files.retain(|file| !ids.contains(&file.group()));
        self.replaced.extend(ids.into_iter().filter(|id| known.has(id)));
        if !self.replaced.is_empty() {
            self.operation = Some(operation);
        }
        Ok(())
    }

    pub fn add_column(&mut self, column: &NestedField, is_millis: bool) -> Result<()> {
        let mut schema: Json = serde_json::from_str(&self.notes["schema"])?;
        let outer = ["namespace", "name"].map(|key| schema[key].as_str());
        let outer = Vec::from_iter(outer.into_iter().flatten()).join(".");
        let Some(fields) = schema["fields"].as_array_mut() else {
            bail!(Corrupt, "its Avro schema has no fields");
        };
        let is_same = |name: &str| name.eq_ignore_ascii_case(&column.name);
        if fields.iter().any(|field| field["name"].as_str().is_some_and(is_same)) {
            bail!(DuplicateColumn, "column \"{}\" already exists", column.name);
        } else if column.required {
            bail!(Unsupported, "a column that is added to a Hudi table can't be NOT NULL");
        }
        fields.push(avro_field(column, &outer, is_millis)?);
        self.notes.insert("schema".into(), schema.to_string());
        self.set_operation("ALTER_SCHEMA");
        Ok(())
    }

    /// Sets properties, or with no value removes them.
    pub fn configure(&mut self, changes: BTreeMap<String, Option<String>>) -> Result<()> {
        let mut properties = self.config.properties.clone();
        properties.retain(|key, _| !changes.contains_key(key));
        properties.extend(changes.into_iter().filter_map(|(key, value)| Some((key, value?))));
        let config = Config::new(properties)?;
        (self.settings, self.config) = (Settings::of(&config)?, config);
        Ok(())
    }

    /// Records how far a pipeline has got, or with `None` forgets it.
    pub fn set_position(&mut self, pipeline: &str, position: Option<String>) {
        match position {
            Some(position) => self.notes.insert(progress::key(pipeline), position),
            None => self.notes.remove(&progress::key(pipeline)),
        };
        self.operation.get_or_insert("UPSERT");
    }
}

impl Table {
    async fn exists(&self) -> Result<bool> {
        is_hudi_table(self.io.storage(), &self.location).await
    }

    /// What a failed attempt to make it has left doesn't count.
    async fn require_empty_folder(&self) -> Result<()> {
        let mut files = self.io.storage().walk(&self.location)?;
        while let Some(file) = files.try_next().await? {
            if !file.relative.starts_with(lease::FOLDER)
                && !file.relative.ends_with(PARTITION_MARKER)
                && !is_draft(&file.relative)
            {
                bail!(InUse, "{} already holds {}", self.location, file.relative);
            }
        }
        Ok(())
    }

    /// The pipelines' positions. Each of Tarn's commits has them all.
    fn positions(&self) -> impl Iterator<Item = (&str, &str)> {
        let last = self.commits.values().rev().find(|commit| commit.extra(MARK).is_some());
        let extras = last.into_iter().flat_map(|commit| commit.extras());
        extras.filter(|(key, _)| key.starts_with(&progress::key("")))
    }

    pub fn position(&self, pipeline: &str) -> Option<&str> {
        self.positions().find(|(key, _)| *key == progress::key(pipeline)).map(|it| it.1)
    }
}
