//! Cleaning, which deletes the files that no retained commit reads, and archiving, which then moves
//! the oldest instants off the active timeline.
//!
//! Both stop at the *horizon*: the oldest commit that is retained, is being read in this process,
//! has a savepoint, or comes just before an unfinished write.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value as Json, json};

use super::pending::unfinished_files;
use super::slices::{DataFile, GroupId};
use super::timeline::{Instant, State};
use super::{Draft, Settings, Table, log, model};
use crate::error::Result;
use crate::iceberg::avro;
use crate::storage::location::file_name;

const ARCHIVE: &str = ".commits_.archive.";

#[derive(Debug, Default)]
pub struct Cleaned {
    pub files: usize,
    pub bytes: u64,
    pub horizon: Option<String>,
}

impl Table {
    fn horizon(&self, retained: usize) -> Option<&str> {
        let times = || self.commits.keys().map(String::as_str);
        let leased = Vec::from_iter(self.io.leased_snapshots().iter().map(i64::to_string));
        let saved = self.timeline.others.values().filter(|it| it.action == "savepoint");
        let limits = (self.timeline.pending().chain(saved).map(|it| it.time.as_str()))
            .chain(times().filter(|time| leased.iter().any(|it| it == time)));
        let limit = limits.fold(times().rev().nth(retained - 1)?, Ord::min);
        times().rev().find(|time| *time <= limit)
    }

    /// Whether archiving would find a commit to move.
    pub fn can_archive(&self, settings: &Settings) -> bool {
        self.commits.len() > settings.min_commits
            && self.horizon(settings.retained_commits)
                > self.commits.keys().next().map(String::as_str)
    }

    async fn needless(&self, horizon: Option<&str>) -> Result<Vec<(&GroupId, &DataFile)>> {
        let is_past = |time: &str| Some(time) <= horizon && self.timeline.is_committed(time);
        let past = self.commits.iter().filter(|(time, _)| is_past(time));
        let replaced: HashSet<_> = past.flat_map(|(_, commit)| commit.replaced()).collect();
        let (groups, mut oldest_read) = (self.groups().await?, HashMap::<_, &str>::new());
        for (id, base) in groups.files().filter(|(_, it)| it.is_base() && is_past(&it.instant)) {
            let newest = oldest_read.entry(id).or_default();
            *newest = base.instant.as_str().max(*newest);
        }
        // A writer that had lost its lease may have gone on after it was rolled back.
        let is_stray = |time: &String| {
            time.as_str() < self.latest()
                && !self.timeline.is_committed(time)
                && !self.timeline.writes.contains_key(time)
        };
        let needless = groups.files().filter(|(id, file)| {
            replaced.contains(&(&*id.0, &*id.1))
                || oldest_read.get(id).is_some_and(|oldest| *file.instant < **oldest)
                || file.own_writer().is_some_and(is_stray)
        });
        Ok(needless.filter(|(_, file)| file.size > 0).collect())
    }

    async fn archived_entry(&self, instant: &Instant) -> Result<Json> {
        let bytes = self.io.storage().object(&instant.path)?.read().await?;
        let (field, mut metadata) = match instant.action.as_str() {
            "clean" => {
                let mut clean =
                    avro::read(&bytes, avro::Record::into_json)?.pop().unwrap_or_default();
                let last = clean["lastCompletedCommitTimestamp"].as_str().unwrap_or_default();
                clean["lastCompletedCommitTimestamp"] = json!(last);
                ("hoodieCleanMetadata", clean)
            }
            "replacecommit" => ("hoodieReplaceCommitMetadata", serde_json::from_slice(&bytes)?),
            _ => ("hoodieCommitMetadata", serde_json::from_slice(&bytes)?),
        };
        if let Some(extras) = metadata.get_mut("extraMetadata").and_then(Json::as_object_mut) {
            extras.retain(|_, value| value.is_string());
        }
        let Instant { time, action, .. } = instant;
        Ok(
            json!({"commitTime": time, "actionType": action, "actionState": "COMPLETED", field: metadata}),
        )
    }
}

impl Draft {
    /// It keeps what the last `retained` commits read, and takes effect at once.
    pub async fn clean(&self, retained: usize) -> Result<Cleaned> {
        let (table, horizon) = (&self.base, self.base.horizon(retained));
        let needless = table.needless(horizon).await?;
        let mut names = BTreeMap::<_, Vec<_>>::new();
        needless
            .iter()
            .for_each(|it| names.entry(&it.0.0).or_default().push(file_name(&it.1.path)));
        // It is recorded first, so that other engines refuse the versions that it spoils.
        if let Some(horizon) = horizon.filter(|_| !needless.is_empty()) {
            let partitions = names.into_iter().map(|(path, names)| {
                let described = json!({
                    "partitionPath": path, "policy": "KEEP_LATEST_COMMITS", "failedDeleteFiles": [],
                    "deletePathPatterns": names, "successDeleteFiles": names,
                });
                (path, described)
            });
            let metadata = json!({
                "startCleanTime": self.time(), "timeTakenInMillis": 0, "version": 2,
                "totalFilesDeleted": needless.len(), "earliestCommitToRetain": horizon,
                "lastCompletedCommitTimestamp": table.latest(),
                "partitionMetadata": BTreeMap::from_iter(partitions),
            });
            let file = format!("{}/.hoodie/{}.clean", table.location, self.time());
            table.io.storage().create(&file, model::file(&model::clean(), metadata)?).await?;
        }
        table
            .io
            .storage()
            .delete_durably(needless.iter().map(|it| it.1.path.clone()).collect())
            .await?;
        let bytes = needless.iter().map(|it| it.1.size).sum();
        Ok(Cleaned { files: needless.len(), bytes, horizon: horizon.map(Into::into) })
    }

    /// Cleans, and leaves at least `kept` commits active. Also gives how many it archived.
    pub async fn archive(&self, retained: usize, kept: usize) -> Result<(Cleaned, usize)> {
        // Else the groups that an archived commit replaced would come back.
        let (cleaned, table) = (self.clean(retained).await?, &self.base);
        let oldest_kept = table.commits.keys().rev().nth(kept - 1).min(cleaned.horizon.as_ref());
        let cleans = table.timeline.others.values().filter(|it| it.action == "clean");
        let cleans = cleans.filter(|it| it.state == State::Completed).rev().skip(1);
        let mut old = Vec::from_iter(table.timeline.completed().chain(cleans));
        old.retain(|instant| Some(&instant.time) < oldest_kept);
        old.sort_by_key(|instant| &instant.time);
        if old.is_empty() {
            return Ok((cleaned, 0));
        }
        let (storage, mut entries) = (table.io.storage(), Vec::new());
        for instant in &old {
            entries.push(table.archived_entry(instant).await?);
        }
        let name = table.config.get("hoodie.archivelog.folder").unwrap_or("archived");
        let folder = format!("{}/.hoodie/{name}", table.location);
        let earlier = storage.children(&folder).await?.files;
        let version =
            |name: &String| name.strip_prefix(ARCHIVE)?.split('_').next()?.parse::<u32>().ok();
        let version = earlier.iter().filter_map(version).max().unwrap_or(0) + 1;
        let schema = model::archived_entry();
        let block =
            log::avro_block(self.time(), &schema.to_string(), &model::datums(&schema, entries)?);
        if !storage.create(&format!("{folder}/{ARCHIVE}{version}_1-0-1"), block).await? {
            bail!(Conflict, "another writer is archiving its timeline");
        }
        // Oldest first, and each completed file last, so that the timeline never has a gap.
        for Instant { time, action, path, .. } in &old {
            let actions =
                [action.as_str()].into_iter().chain((action == "commit").then_some("compaction"));
            let names = actions.flat_map(|action| unfinished_files(time, action));
            storage
                .delete_durably(
                    names.map(|it| format!("{}/.hoodie/{it}", table.location)).collect(),
                )
                .await?;
            storage.delete_durably(vec![path.clone()]).await?;
        }
        Ok((cleaned, old.iter().filter(|it| it.action != "clean").count()))
    }
}
