//! Staging a copy of a table's metadata in which every path has another prefix, with a list of the
//! files to copy. The table itself doesn't change.
//!
//! Position deletes name their data files, so they are staged too. That changes their sizes, and
//! with them the lengths of manifests, so all that the last version needs is staged; the list
//! leaves out what a copy of the starting version already has.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use iceberg::spec::Snapshot;
use serde_json::Value as Json;

use super::files::visit_all;
use crate::error::Result;
use crate::iceberg::deletes::stored_positions;
use crate::iceberg::manifest::{self, Content, ContentFile, Entry, ManifestFile};
use crate::iceberg::write::{Destination, FileLog, write_positions, write_vector};
use crate::iceberg::{Table, metadata_file};
use crate::storage::{gzip, location};

#[derive(Debug, Default)]
pub struct Relocation {
    pub source_prefix: String,
    pub target_prefix: String,
    /// Metadata files, by name or path.
    pub start_version: Option<String>,
    pub end_version: Option<String>,
    pub staging: Option<String>,
    pub write_list: bool,
}

pub struct Relocated {
    pub latest_version: String,
    pub file_list: Option<String>,
    pub manifests: usize,
    pub delete_files: usize,
}

struct Stager<'a> {
    job: &'a Relocation,
    to: Destination,
    staging: String,
    /// What the starting version has, as `Storage::identity` spells it.
    copied: HashSet<String>,
    /// From where each file is to where it must go.
    to_copy: BTreeMap<String, String>,
    staged: Vec<String>,
    manifests: HashMap<String, ManifestFile>,
    /// The bytes that the live files of each manifest gain, and those of each snapshot.
    manifest_growth: HashMap<String, i64>,
    snapshot_growth: HashMap<i64, i64>,
    deletes: HashMap<(String, Option<i64>), Arc<ContentFile>>,
}

impl Relocation {
    pub async fn run(&self, table: &Table) -> Result<Relocated> {
        if location::normalize(&self.source_prefix) == location::normalize(&self.target_prefix) {
            bail!(InvalidArgument, "source_prefix and target_prefix are the same");
        }
        let logged =
            table.metadata().metadata_log().iter().map(|entry| entry.metadata_file.as_str());
        let versions: Vec<&str> = logged.chain(table.metadata_location()).collect();
        let place = |name: &String| {
            let found = versions
                .iter()
                .position(|known| location::file_name(known) == location::file_name(name));
            found.ok_or_else(|| err!(UndefinedObject, "{name} is not in the table's metadata log"))
        };
        let start = self.start_version.as_ref().map(place).transpose()?;
        let end = self.end_version.as_ref().map_or(Ok(versions.len().saturating_sub(1)), place)?;
        let Some(wanted @ [.., last]) = versions.get(start.map_or(0, |start| start + 1)..=end)
        else {
            bail!(InvalidArgument, "start_version must come before end_version");
        };
        let (io, last) = (table.io(), Table::load(table.io(), last).await?);
        let staging = match &self.staging {
            Some(folder) => location::normalize(folder),
            None => table.new_metadata_path("copy-table-staging-", "")?,
        };
        let mut stager = Stager {
            job: self,
            to: Destination::new(&last, &FileLog::default())?,
            staging,
            copied: HashSet::new(),
            to_copy: BTreeMap::new(),
            staged: Vec::new(),
            manifests: HashMap::new(),
            manifest_growth: HashMap::new(),
            snapshot_growth: HashMap::new(),
            deletes: HashMap::new(),
        };
        if let Some(start) = start {
            let first = Table::load(io, versions[start]).await?;
            visit_all(&first, |path| _ = stager.copied.insert(io.storage().identity(path))).await?;
        }
        for snapshot in last.snapshots() {
            stager.snapshot(&last, snapshot).await?;
        }
        let of_columns = last.metadata().statistics_iter().map(|file| &file.statistics_path);
        for path in of_columns
            .chain(last.metadata().partition_statistics_iter().map(|file| &file.statistics_path))
        {
            stager.copy_as_it_is(path)?;
        }
        for version in wanted {
            stager.version(version).await?;
        }
        stager.finish(location::file_name(versions[end])).await
    }

    /// The part of `path` after the source prefix.
    fn relative(&self, path: &str) -> Result<String> {
        let (path, prefix) = (location::normalize(path), location::normalize(&self.source_prefix));
        let rest = path
            .strip_prefix(prefix.trim_end_matches('/'))
            .filter(|rest| rest.is_empty() || rest.starts_with('/'));
        rest.map(String::from)
            .ok_or_else(|| err!(InvalidArgument, "{path} is not under source_prefix, {prefix}"))
    }

    fn moved(&self, path: &str) -> Result<String> {
        Ok(format!("{}{}", self.target_prefix.trim_end_matches('/'), self.relative(path)?))
    }
}

impl Stager<'_> {
    fn is_new(&self, path: &str) -> bool {
        !self.copied.contains(&self.to.table.io().storage().identity(path))
    }

    fn copy_as_it_is(&mut self, path: &str) -> Result<String> {
        let target = self.job.moved(path)?;
        if self.is_new(path) {
            self.to_copy.insert(path.into(), target.clone());
        }
        Ok(target)
    }

    /// Where to stage the new form of the file at `path`, and where that goes, with `suffix` added.
    fn stage(&mut self, path: &str, suffix: &str) -> Result<(String, String)> {
        let staged = format!("{}{}{suffix}", self.staging, self.job.relative(path)?);
        let storage = self.to.table.io().storage();
        if storage.identity(&staged) == storage.identity(&format!("{path}{suffix}")) {
            bail!(
                InvalidArgument,
                "staging_location is source_prefix, so it would overwrite {path}"
            );
        }
        let target = self.job.moved(path)? + suffix;
        if self.is_new(path) {
            self.to_copy.insert(staged.clone(), target.clone());
        }
        self.staged.push(staged.clone());
        Ok((staged, target))
    }

    async fn write(&mut self, path: &str, bytes: bytes::Bytes) -> Result<String> {
        let (staged, target) = self.stage(path, "")?;
        self.to.table.io().storage().object(&staged)?.write(bytes).await?;
        Ok(target)
    }

    async fn snapshot(&mut self, table: &Table, snapshot: &Snapshot) -> Result<()> {
        let listed = table.manifests(snapshot).await?;
        let unseen = listed.iter().filter(|manifest| !self.manifests.contains_key(&manifest.path));
        let mut manifests = table.read_manifests(unseen.cloned().collect());
        while let Some((old, entries)) = manifests.try_next().await? {
            let mut moved = Vec::new();
            for entry in entries.iter() {
                moved.push(Entry { file: self.file(table, entry).await?, ..entry.clone() });
            }
            // A summary counts a vector by its own bytes, which don't change.
            let pairs = entries.iter().zip(&moved);
            let counted = pairs.filter(|(old, _)| old.is_live() && !old.file.is_vector());
            let growth = counted.map(|(old, new)| new.file.size - old.file.size).sum();
            self.manifest_growth.insert(old.path.clone(), growth);
            let (new, bytes) = manifest::write_manifest(
                table.metadata(),
                table.partitioning(old.spec_id)?,
                old.clone(),
                &moved,
            )?;
            let path = self.write(&old.path, bytes).await?;
            self.manifests.insert(old.path, ManifestFile { path, ..new });
        }
        let growth = listed.iter().map(|old| self.manifest_growth[&old.path]).sum();
        self.snapshot_growth.insert(snapshot.snapshot_id(), growth);
        // Lists may disagree on a manifest's first row id, if the table was upgraded between them.
        let moved = listed.iter().map(|old| ManifestFile {
            first_row_id: old.first_row_id,
            ..self.manifests[&old.path].clone()
        });
        let header = manifest::list_header(
            snapshot.snapshot_id(),
            snapshot.parent_snapshot_id(),
            snapshot.sequence_number(),
            snapshot.first_row_id(),
        );
        let bytes = manifest::write_list(
            table.metadata().format_version(),
            header,
            &moved.collect::<Vec<_>>(),
        )?;
        self.write(snapshot.manifest_list(), bytes).await.map(drop)
    }

    async fn file(&mut self, table: &Table, entry: &Entry) -> Result<Arc<ContentFile>> {
        let (old, key) = (&entry.file, (entry.file.path.clone(), entry.file.content_offset));
        let referenced_data_file =
            old.referenced_data_file.as_deref().map(|path| self.job.moved(path)).transpose()?;
        if let Some(staged) = self.deletes.get(&key) {
            return Ok(staged.clone());
        }
        if old.content != Content::PositionDeletes || !entry.is_live() {
            let path = if entry.is_live() {
                self.copy_as_it_is(&old.path)?
            } else {
                self.job.moved(&old.path)?
            };
            return Ok(Arc::new(ContentFile {
                path,
                referenced_data_file,
                ..ContentFile::clone(old)
            }));
        }
        let mut by_file = BTreeMap::<_, roaring::RoaringTreemap>::new();
        for (path, positions) in stored_positions(table, old).await? {
            *by_file.entry(self.job.moved(&path)?).or_default() |= positions;
        }
        // Vectors that shared a file get one each.
        let suffix = old
            .content_offset
            .filter(|offset| *offset > 4)
            .map_or(String::new(), |at| format!(".{at}"));
        let (staged, path) = self.stage(&old.path, &suffix)?;
        let new = match by_file.first_key_value().filter(|_| old.is_vector()) {
            Some((target, positions)) => write_vector(&self.to, staged, target, positions).await?,
            None => {
                write_positions(
                    &self.to,
                    staged,
                    &by_file.iter().map(|(path, all)| (path.clone(), all)).collect(),
                )
                .await?
            }
        };
        let (content, spec_id, partition) = (old.content, old.spec_id, old.partition.clone());
        let new = Arc::new(ContentFile {
            path,
            content,
            spec_id,
            partition,
            referenced_data_file,
            ..new
        });
        self.deletes.insert(key, new.clone());
        Ok(new)
    }

    async fn version(&mut self, path: &str) -> Result<()> {
        let mut json = metadata_file::read_json(self.to.table.io(), path).await?;
        let mut places = vec!["/location".to_owned()];
        places.extend(
            ["data", "metadata", "object-storage", "folder-storage"]
                .map(|kind| format!("/properties/write.{kind}.path")),
        );
        let lists = [
            ("snapshots", "manifest-list"),
            ("metadata-log", "metadata-file"),
            ("statistics", "statistics-path"),
            ("partition-statistics", "statistics-path"),
        ];
        for (list, key) in lists {
            places.extend(
                (0..json[list].as_array().map_or(0, Vec::len))
                    .map(|at| format!("/{list}/{at}/{key}")),
            );
        }
        for place in places {
            if let Some(Json::String(path)) = json.pointer_mut(&place) {
                *path = self.job.moved(path)?;
            }
        }
        for snapshot in json.get_mut("snapshots").and_then(Json::as_array_mut).into_iter().flatten()
        {
            let growth =
                snapshot["snapshot-id"].as_i64().and_then(|id| self.snapshot_growth.get(&id));
            if let Some(Json::String(total)) = snapshot.pointer_mut("/summary/total-files-size")
                && let (Ok(bytes), Some(growth)) = (total.parse::<i64>(), growth)
            {
                *total = bytes.saturating_add(*growth).to_string();
            }
        }
        self.write(path, gzip::pack(path, json.to_string().into())?).await.map(drop)
    }

    async fn finish(mut self, latest_version: &str) -> Result<Relocated> {
        let storage = self.to.table.io().storage();
        let file_list = self.job.write_list.then(|| format!("{}/file-list", self.staging));
        if let Some(list) = &file_list {
            let mut rows = csv::Writer::from_writer(Vec::<u8>::new());
            for (from, to) in &self.to_copy {
                rows.write_record([from, to]).map_err(std::io::Error::from)?;
            }
            let text = rows.into_inner().map_err(|error| error.into_error())?;
            storage.object(list)?.write(text).await?;
            self.staged.push(list.clone());
        }
        storage.sync(&self.staged).await?;
        Ok(Relocated {
            latest_version: latest_version.into(),
            file_list,
            manifests: self.manifests.keys().filter(|path| self.is_new(path)).count(),
            delete_files: self.deletes.keys().filter(|(path, _)| self.is_new(path)).count(),
        })
    }
}
