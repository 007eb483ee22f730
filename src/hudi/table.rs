//! One version of a table, and what a query reads of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::NestedFieldRef;
use tokio::sync::OnceCell;

use super::commit::Commit;
use super::config::Config;
use super::options::IS_OWN;
use super::partition;
use super::pending::MARK;
use super::schema::{CREATED, Schema};
use super::settings::{Settings, refusal};
use super::slices::{Groups, Slice};
use super::timeline::{Instant, State, TIME_FORMAT, Timeline};
use crate::catalog::{HUDI_PROPERTIES, HudiDescription};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::line::time_text;
use crate::iceberg::read::Column;
use crate::iceberg::zone::Zone;
use crate::iceberg::{self as lake, Io, Version};
use crate::storage::{IO_CONCURRENCY, location};

/// The timeline as it stood when the table was opened.
#[derive(Debug)]
pub struct Table {
    pub(super) io: Arc<Io>,
    pub(super) location: String,
    pub(super) config: Config,
    pub(super) timeline: Timeline,
    /// The completed writes of the active timeline, by time.
    pub(super) commits: BTreeMap<String, Arc<Commit>>,
    groups: OnceCell<Groups>,
    /// While it lives, no cleaning in this process deletes what the latest commit reads.
    _lease: Option<Arc<i64>>,
}

#[derive(Debug, Clone, Default)]
pub struct Query {
    /// The last instant to read; `None` for the latest.
    pub until: Option<String>,
    /// Leaves out the slices that hold nothing newer than this instant.
    pub after: Option<String>,
    /// Leaves out the logs.
    pub is_read_optimized: bool,
}

#[derive(Debug)]
pub struct Snapshot {
    pub(super) table: Arc<Table>,
    pub(super) schema: Schema,
    pub(super) until: String,
    pub(super) slices: Vec<Slice>,
    /// The places of the slices that have logs, by the path of the first.
    logged: HashMap<String, usize>,
    _lease: Option<Arc<i64>>,
}

fn lease(io: &Io, time: &str) -> Option<Arc<i64>> {
    time.parse().ok().map(|id| io.lease(id))
}

impl Table {
    pub async fn open(io: &Arc<Io>, folder: &str) -> Result<Arc<Self>> {
        let location = location::normalize(folder);
        let config = Config::load(io.storage(), &format!("{location}{HUDI_PROPERTIES}")).await?;
        match Self::with_config(io, &location, config.clone()).await {
            // A commit was archived after it was listed.
            Err(error) if error.kind() == ErrorKind::FileNotFound => {
                Self::with_config(io, &location, config).await
            }
            opened => opened,
        }
    }

    pub(super) async fn with_config(
        io: &Arc<Io>,
        location: &str,
        config: Config,
    ) -> Result<Arc<Self>> {
        let folder = format!("{location}/.hoodie{}", config.timeline_folder());
        let timeline = Timeline::load(io.storage(), &folder).await?;
        let load = |instant: Instant| async move {
            Ok::<_, Error>((instant.time, Commit::load(io, &instant.path).await?))
        };
        let completed = Vec::from_iter(timeline.completed().cloned());
        let _lease = completed.last().and_then(|last| lease(io, &last.time));
        let commits = stream::iter(completed).map(load).buffered(IO_CONCURRENCY).boxed();
        let (commits, groups) = (commits.try_collect().await?, OnceCell::new());
        let (io, location) = (io.clone(), location.into());
        Ok(Arc::new(Self { io, location, config, timeline, commits, groups, _lease }))
    }

    /// Enough of a table to merge slices that have been found already.
    pub(super) fn bare(io: Arc<Io>, location: String, config: Config, timeline: Timeline) -> Self {
        let (commits, groups, _lease) = Default::default();
        Self { io, location, config, timeline, commits, groups, _lease }
    }

    /// As it will be after a commit of `files`, each with its size.
    pub(super) async fn with_commit(
        &self,
        config: Config,
        (time, action): (&str, &str),
        commit: Commit,
        files: Vec<(String, u64)>,
    ) -> Result<Arc<Self>> {
        let (mut timeline, mut commits) = (self.timeline.clone(), self.commits.clone());
        let (state, path) = (State::Completed, String::new());
        let instant =
            Instant { time: time.into(), action: action.into(), state, completion: None, path };
        timeline.writes.insert(time.into(), instant);
        commits.insert(time.into(), commit.into());
        let groups = self.groups().await?.with(&self.location, time, files).into();
        let (io, location, _lease) = (self.io.clone(), self.location.clone(), self._lease.clone());
        Ok(Arc::new(Self { io, location, config, timeline, commits, groups, _lease }))
    }

    pub(super) async fn groups(&self) -> Result<&Groups> {
        self.groups.get_or_try_init(|| Groups::list(self)).await
    }

    /// It refuses a table that Tarn can't write.
    pub fn settings(&self) -> Result<Settings> {
        let settings = Settings::of(&self.config)?;
        match self
            .timeline
            .folders
            .iter()
            .find(|it| ["metadata", ".bucket_index"].contains(&it.as_str()))
        {
            Some(folder) => Err(refusal(format!("what it has in .hoodie/{folder} would go stale"))),
            None => Ok(settings),
        }
    }

    /// Whether Tarn made it.
    pub fn is_own(&self) -> bool {
        self.config.is_on(IS_OWN)
    }

    /// Whether its last commit, if it has any, is Tarn's.
    pub fn is_last_write_own(&self) -> bool {
        self.commits.values().next_back().is_none_or(|last| last.extra(MARK).is_some())
    }

    pub fn commit_count(&self) -> usize {
        self.commits.len()
    }

    /// Whether no commit since an `earlier` version has changed a row.
    pub fn has_rows_of(&self, earlier: &Self) -> bool {
        let mut newer =
            self.commits.iter().filter(|(time, _)| !earlier.commits.contains_key(*time));
        (earlier.commits.is_empty() || self.commits.contains_key(earlier.latest()))
            && newer.all(|(_, commit)| !commit.changes_rows())
    }

    /// For a metastore, with the partitions at `paths`.
    pub fn description(&self, paths: BTreeSet<String>) -> Result<HudiDescription> {
        let paths = paths.into_iter().filter(|path| !path.is_empty());
        let stand_in = self.schema(self.latest())?.stand_in;
        Ok(HudiDescription {
            columns: serde_json::to_value(stand_in.schema().as_struct())?,
            partition_fields: self.partition_fields().into_iter().map(Into::into).collect(),
            is_merge_on_read: self.config.is_merge_on_read(),
            partitions: paths.map(|path| (partition::texts(&self.config, &path), path)).collect(),
        })
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.config.properties
    }

    pub fn partition_fields(&self) -> Vec<&str> {
        self.config.partition_fields()
    }

    pub(super) fn latest(&self) -> &str {
        self.commits.keys().next_back().map_or("", String::as_str)
    }

    pub(super) fn schema(&self, until: &str) -> Result<Schema> {
        Schema::new(&self.io, &self.location, &self.config, self.schema_text(until)?)
    }

    /// That of the last commit up to `until` that has one.
    pub(super) fn schema_text(&self, until: &str) -> Result<&str> {
        if self.commits.values().any(|commit| commit.extra("latest_schema").is_some()) {
            bail!(
                Unsupported,
                "Tarn can't read a Hudi table with hoodie.schema.on.read.enable=true"
            );
        }
        let commits = self.commits.iter().rev().filter(|(time, _)| time.as_str() <= until);
        let written = commits.filter_map(|(_, commit)| commit.extra("schema")).next();
        let text = written.or(self.config.get(CREATED));
        text.ok_or_else(|| {
            err!(Unsupported, "neither its commits nor hoodie.properties have a schema")
        })
    }

    /// Its own columns, as they are now.
    pub fn columns(&self) -> Result<iceberg::spec::SchemaRef> {
        Ok(self.schema(self.latest())?.definition(&self.config)?.schema().clone())
    }

    /// The instant that AS OF means. A timeline that is not in UTC is in its writer's zone, which
    /// nothing records, and for which `zone` stands.
    pub fn instant_at(&self, version: &Version, zone: Zone) -> Result<String> {
        let time = match version {
            Version::Snapshot(time) => time.to_string(),
            Version::Named(time) | Version::Branch(time) | Version::Tag(time) => time.clone(),
            Version::TimeMs(ms) => {
                let offset =
                    if self.config.is_in_utc() { 0 } else { zone.offset_at(ms.div_euclid(1000)) };
                let local = ms.saturating_add(i64::from(offset) * 1000);
                let local = chrono::DateTime::from_timestamp_millis(local);
                let text = local.map(|local| local.format(TIME_FORMAT).to_string());
                return (text.filter(|text| super::timeline::is_time(text)))
                    .ok_or_else(|| err!(InvalidArgument, "{} is out of range", time_text(*ms)));
            }
        };
        match self.commits.contains_key(&time) {
            true => Ok(time),
            false => bail!(UndefinedObject, "its active timeline has no completed commit {time}"),
        }
    }

    pub async fn snapshot(self: &Arc<Self>, query: &Query) -> Result<Arc<Snapshot>> {
        self.snapshot_with(query, query.until.as_deref().unwrap_or(self.latest())).await
    }

    /// In the columns that the table had at `schema_time`.
    pub(super) async fn snapshot_with(
        self: &Arc<Self>,
        query: &Query,
        schema_time: &str,
    ) -> Result<Arc<Snapshot>> {
        let until = query.until.as_deref().unwrap_or(self.latest());
        if query.until.is_some() && self.commits.keys().all(|time| time.as_str() > until) {
            bail!(InvalidArgument, "its active timeline has no commit at or before {until}");
        } else if query.after.is_some() && !self.config.has_meta_fields() {
            bail!(
                Unsupported,
                "hoodie.populate.meta.fields is false, so its rows have no commit time"
            );
        }
        let last = self.commits.keys().rev().find(|time| time.as_str() <= until);
        let (_lease, schema) = (last.and_then(|it| lease(&self.io, it)), self.schema(schema_time)?);
        let mut slices = self.groups().await?.slices(self, until).await?;
        for slice in &mut slices {
            slice.partition =
                partition::values(&self.config, &schema.stand_in, &slice.partition_path)?;
            slice.logs.retain(|_| !query.is_read_optimized);
        }
        let is_new = |time: &String| query.after.as_ref().is_none_or(|after| time > after);
        slices.retain(|it| {
            !it.logs.is_empty() || it.base.as_ref().is_some_and(|it| is_new(&it.instant))
        });
        Ok(Arc::new(Snapshot {
            _lease,
            ..Snapshot::new(self.clone(), schema, until.into(), slices)
        }))
    }
}

impl Snapshot {
    pub(super) fn new(
        table: Arc<Table>,
        schema: Schema,
        until: String,
        slices: Vec<Slice>,
    ) -> Self {
        let first_logs =
            slices.iter().enumerate().filter_map(|(at, it)| Some((it.logs.first()?, at)));
        let logged = first_logs.map(|(log, at)| (log.path.clone(), at)).collect();
        Self { table, schema, until, slices, logged, _lease: None }
    }
    /// With its columns, and no rows.
    pub fn emptied(&self) -> Arc<Self> {
        Arc::new(Self::new(self.table.clone(), self.schema.clone(), self.until.clone(), Vec::new()))
    }

    pub fn slices(&self) -> &[Slice] {
        &self.slices
    }

    /// Whether a row loses to a stored one with a greater ordering value.
    pub fn merges_by_event(&self) -> bool {
        self.table.config.ordering_fields().is_ok_and(|fields| !fields.is_empty())
    }

    pub(super) fn columns(&self, names: &[&str]) -> Result<Vec<Column>> {
        let column = |name: &&str| {
            self.schema.column(name).ok_or_else(|| err!(Internal, "no column {name}"))
        };
        names.iter().map(column).collect()
    }

    /// Describes its files to the Iceberg layer's reader. It has no snapshot of its own.
    pub fn stand_in(&self) -> &lake::Table {
        &self.schema.stand_in
    }

    pub fn own_columns(&self) -> &[NestedFieldRef] {
        self.schema.own()
    }

    /// What it has for `_file`, `_pos`, or a request from [`super::meta_column`].
    pub fn hidden_column(&self, request: &Column) -> Option<Column> {
        match (request, self.schema.column(request.name())) {
            (Column::Field(_), found) => found,
            (Column::File | Column::Position, None) => Some(request.clone()),
            _ => None,
        }
    }

    /// The slice with logs that a planned file stands for, if it is not a plain base file.
    pub fn logged(&self, path: &str) -> Option<&Slice> {
        self.logged.get(path).map(|at| &self.slices[*at])
    }
}
