//! A catalog that is only folders: `warehouse/namespace/table/metadata/vN.metadata.json`.
//!
//! A commit creates the next version's file, which only one writer can. `version-hint.text` is
//! written afterwards, so it may lag.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::{Backend, Step, UNPLACED, metadata_of};
use crate::catalog::{Entry, ObjectKind, ObjectName, Objects, Outcome, Properties, parent_of};
use crate::error::{ErrorKind, Result};
use crate::storage::{IO_CONCURRENCY, Storage, gzip, location};

const HINT: &str = "version-hint.text";
const SUFFIXES: [&str; 3] = [".metadata.json", ".gz.metadata.json", ".metadata.json.gz"];
/// Keeps an empty namespace in being on a store that has no folders.
pub const MARKER: &str = ".namespace";

pub struct Hadoop {
    storage: Arc<Storage>,
    warehouse: String,
    creates_atomically: OnceCell<bool>,
}

fn version_of(file_name: &str) -> Option<u64> {
    SUFFIXES
        .iter()
        .find_map(|suffix| file_name.strip_prefix('v')?.strip_suffix(suffix)?.parse().ok())
}

pub fn is_folder_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && !name.contains(|c: char| c == '/' || c.is_control())
}

/// The text of the version hint of the table in `folder`. It is empty if there is none.
pub async fn version_hint(storage: &Storage, folder: &str) -> Result<String> {
    match storage.object(&format!("{folder}/metadata/{HINT}"))?.read().await {
        Err(error) if error.kind() == ErrorKind::FileNotFound => Ok(String::new()),
        // Another writer may cut a local file short while it is being read.
        Err(_) if storage.is_local(folder) => Ok(String::new()),
        text => Ok(String::from_utf8_lossy(&text?).trim().to_owned()),
    }
}

impl Hadoop {
    pub fn new(storage: &Arc<Storage>) -> Result<Self> {
        let warehouse = location::normalize(storage.options().require("warehouse")?);
        Ok(Self { storage: storage.clone(), warehouse, creates_atomically: OnceCell::new() })
    }

    fn folder<'a>(&self, levels: impl IntoIterator<Item = &'a str>) -> Result<String> {
        levels.into_iter().try_fold(self.warehouse.clone(), |folder, name| {
            if !is_folder_name(name) {
                bail!(InvalidArgument, "\"{name}\" can't be the name of a folder");
            }
            Ok(format!("{folder}/{name}"))
        })
    }

    fn table_folder(&self, name: &ObjectName) -> Result<String> {
        self.folder(name.namespace.split('.').chain([&*name.name]))
    }

    async fn file_of(&self, folder: &str, version: u64) -> Result<Option<String>> {
        let found = SUFFIXES.map(|suffix| async move {
            let file = format!("{folder}/metadata/v{version}{suffix}");
            Ok::<_, crate::error::Error>(
                self.storage.object(&file)?.exists().await?.then_some(file),
            )
        });
        Ok(futures::future::try_join_all(found).await?.into_iter().flatten().next())
    }

    /// A table's newest metadata file. `None` if the folder is no table's.
    async fn newest(&self, folder: &str) -> Result<Option<String>> {
        let hint = version_hint(&self.storage, folder).await?.parse::<u32>().ok();
        let mut newest = None;
        for version in hint.into_iter().flat_map(|hint| u64::from(hint)..) {
            let Some(file) = self.file_of(folder, version).await? else { break };
            newest = Some(file);
        }
        if newest.is_none() {
            let files = self.storage.list(&format!("{folder}/metadata")).await?.into_iter();
            let versions =
                files.filter_map(|file| Some((version_of(location::file_name(&file))?, file)));
            newest = versions.max().map(|(_, file)| file);
        }
        Ok(newest)
    }

    /// The folders in a namespace that are tables, or those that are not.
    async fn subfolders(&self, namespace: Option<&str>, tables: bool) -> Result<Vec<String>> {
        let Ok(folder) = &self.folder(namespace.into_iter().flat_map(|name| name.split('.')))
        else {
            return Ok(Vec::new());
        };
        let names = self
            .storage
            .children(folder)
            .await?
            .folders
            .into_iter()
            .filter(|name| is_folder_name(name));
        let sort = |name: String| async move {
            Ok((self.newest(&format!("{folder}/{name}")).await?.is_some() == tables)
                .then_some(name))
        };
        let sorted: Result<Vec<_>> =
            stream::iter(names).map(sort).buffered(IO_CONCURRENCY).try_collect().await;
        Ok(sorted?.into_iter().flatten().collect())
    }

    /// Some stores that speak S3 ignore the condition, and two writers would both succeed.
    async fn require_atomic_create(&self) -> Result<()> {
        let try_twice = || async {
            let probe = format!("{}/.probe-{}", self.warehouse, uuid::Uuid::new_v4());
            self.storage.create(&probe, "first".into()).await?;
            let replaced = self.storage.create(&probe, "second".into()).await;
            self.storage.discard(vec![probe]).await;
            replaced.map(|replaced| !replaced)
        };
        if !*self.creates_atomically.get_or_try_init(try_twice).await? {
            bail!(
                Unsupported,
                "its store has no atomic create, so a commit could overwrite another's; it is read-only"
            );
        }
        Ok(())
    }

    fn require_place(&self, name: &ObjectName, metadata: &serde_json::Value) -> Result<String> {
        let folder = self.table_folder(name)?;
        let is_there = |given: &str| self.storage.identity(given) == self.storage.identity(&folder);
        if !metadata["location"].as_str().is_some_and(is_there)
            || !metadata["properties"]["write.metadata.path"].is_null()
        {
            bail!(
                Unsupported,
                "it keeps \"{name}\" and its metadata at {folder}, and nowhere else"
            );
        }
        Ok(folder)
    }

    async fn write(
        &self,
        name: &ObjectName,
        before: Option<&Entry>,
        after: &Entry,
    ) -> Result<Outcome> {
        let metadata = metadata_of(after)?;
        let folder = self.require_place(name, &metadata)?;
        // Where old versions are deleted, the next one's name may be free again.
        if self.get(name).await?.map(|now| now.text) != before.map(|entry| entry.text.clone()) {
            return Ok(Outcome::LostRace);
        }
        let read =
            before.and_then(|entry| version_of(location::file_name(&entry.metadata_location)));
        let version = read.unwrap_or(0) + 1;
        // All who start from one version must contend for one name.
        let start = metadata_of(before.unwrap_or(after))?;
        let codec = start["properties"]["write.metadata.compression-codec"].as_str();
        let suffix =
            SUFFIXES[usize::from(codec.is_some_and(|codec| codec.eq_ignore_ascii_case("gzip")))];
        let file = format!("{folder}/metadata/v{version}{suffix}");
        let bytes = gzip::pack(&file, after.text.clone().unwrap_or_default())?;
        match self.storage.create(&file, bytes).await {
            Ok(true) => {}
            Ok(false) => return Ok(Outcome::LostRace),
            Err(error) => bail!(CommitUnknown, "{error}"),
        }
        let hint = self.storage.object(&format!("{folder}/metadata/{HINT}"))?;
        if let Err(error) = hint.write(Bytes::from(version.to_string())).await {
            tracing::warn!(%error, "could not write a version hint");
        }
        Ok(Outcome::Committed)
    }

    /// The newest version goes last of the metadata, so that no older one is ever current.
    async fn drop_table(&self, name: &ObjectName, entry: &Entry) -> Result<Outcome> {
        let folder = self.table_folder(name)?;
        if self.newest(&folder).await?.as_ref() != Some(&entry.metadata_location) {
            return Ok(Outcome::LostRace);
        }
        let mut versions = self.storage.list(&format!("{folder}/metadata")).await?;
        versions.retain(|file| version_of(location::file_name(file)).is_some());
        versions.sort_by_key(|file| version_of(location::file_name(file)));
        let others =
            self.storage.walk(&folder)?.map_ok(|file| format!("{folder}/{}", file.relative));
        let mut others: Vec<_> = others.try_collect().await?;
        // A new table of this name may soon have such files.
        others.retain(|file| !versions.contains(file));
        // The newest goes last, so that a crash never leaves an older version of the table.
        let newest = versions.split_off(versions.len().saturating_sub(1));
        self.storage.delete_durably(versions).await?;
        self.storage.delete_durably(newest).await?;
        self.storage.discard(others).await;
        self.storage.remove_empty_folders(&folder).await?;
        Ok(Outcome::Committed)
    }
}

#[async_trait]
impl Backend for Hadoop {
    async fn namespaces(&self, parent: Option<&str>) -> Result<Vec<String>> {
        let prefix = parent.map(|parent| format!("{parent}.")).unwrap_or_default();
        let names =
            self.subfolders(parent, false).await?.into_iter().filter(|name| !name.contains('.'));
        Ok(names.map(|name| format!("{prefix}{name}")).collect())
    }

    async fn namespace(&self, name: &str) -> Result<Option<Properties>> {
        let Ok(folder) = self.folder(name.split('.')) else { return Ok(None) };
        let around =
            self.folder(parent_of(name).into_iter().flat_map(|parent| parent.split('.')))?;
        let exists = self
            .storage
            .children(&around)
            .await?
            .folders
            .iter()
            .any(|own| own == location::file_name(&folder));
        // Neither a table's folder nor one within it is a namespace.
        for level in std::iter::successors(Some(name), |name| parent_of(name)).filter(|_| exists) {
            if self.newest(&self.folder(level.split('.'))?).await?.is_some() {
                return Ok(None);
            }
        }
        Ok(exists.then(Properties::new))
    }

    async fn objects(&self, namespace: &str) -> Result<Objects> {
        Ok(self
            .subfolders(Some(namespace), true)
            .await?
            .into_iter()
            .map(|name| (name, ObjectKind::Table))
            .collect())
    }

    /// With the text, since a table that is created again reuses the names of the files.
    async fn get(&self, name: &ObjectName) -> Result<Option<Entry>> {
        let Ok(folder) = self.table_folder(name) else { return Ok(None) };
        let Some(file) = self.newest(&folder).await? else { return Ok(None) };
        let text = gzip::unpack(&file, self.storage.object(&file)?.read().await?)?;
        Ok(Some(Entry { text: Some(text), ..Entry::new(ObjectKind::Table, file) }))
    }

    async fn stage(&self, name: &ObjectName, proposal: Entry) -> Result<Entry> {
        self.require_atomic_create().await?;
        let mut metadata = metadata_of(&proposal)?;
        if metadata["location"].as_str().is_some_and(|given| given.starts_with(UNPLACED)) {
            metadata["location"] = self.table_folder(name)?.into();
        }
        // Dropping the table would delete whatever else is there.
        let inside = self.storage.children(&self.require_place(name, &metadata)?).await?;
        let others =
            inside.folders.iter().filter(|own| !matches!(own.as_str(), "data" | "metadata"));
        if let Some(other) = others.chain(&inside.files).next() {
            bail!(InUse, "the folder for \"{name}\" already holds {other}");
        }
        Ok(Entry { text: Some(metadata.to_string().into()), ..proposal })
    }

    async fn commit(&self, steps: &[Step<'_>]) -> Result<Outcome> {
        let step = Step::only(steps)?.table_only()?;
        self.require_atomic_create().await?;
        match step {
            Step::CreateNamespace(name, properties) if properties.is_empty() => {
                let folder = self.folder(name.split('.'))?;
                if self.newest(&folder).await?.is_some() {
                    bail!(DuplicateTable, "{folder} is the folder of a table");
                } else if self.storage.is_local(&folder) {
                    self.storage.make_folder(&folder).await?;
                    self.storage.sync(&[folder]).await?;
                } else {
                    self.storage.object(&format!("{folder}/{MARKER}"))?.write(Bytes::new()).await?;
                }
                Ok(Outcome::Committed)
            }
            Step::CreateNamespace(..) | Step::AlterNamespace(_) => {
                bail!(Unsupported, "its namespaces can't have properties")
            }
            Step::DropNamespace(name) => {
                let folder = self.folder(name.split('.'))?;
                if let Some(file) =
                    self.storage.children(&folder).await?.files.iter().find(|file| *file != MARKER)
                {
                    bail!(Depended, "{folder} still holds {file}");
                }
                self.storage.object(&format!("{folder}/{MARKER}"))?.delete().await?;
                self.storage.remove_empty_folders(&folder).await?;
                Ok(Outcome::Committed)
            }
            Step::Create(_, entry) if entry.is_written() => {
                bail!(Unsupported, "it can't register a table; move the table's folder into it")
            }
            Step::Create(name, entry) => self.write(name, None, entry).await,
            Step::Update { before, after, .. } if before == after => Ok(Outcome::Committed),
            Step::Update { name, before, after } => self.write(name, Some(before), after).await,
            Step::Rename { .. } => bail!(Unsupported, "it can't rename a table"),
            Step::Drop(name, entry) => self.drop_table(name, entry).await,
        }
    }
}
