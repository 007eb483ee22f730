//! The end of a draft: its instant completes, or all that it wrote is taken back.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::{COMPACT, Draft};
use crate::catalog::{HUDI_PROPERTIES, Properties};
use crate::error::{Error, Result};
use crate::hudi::slices::PARTITION_MARKER;
use crate::hudi::timeline::Timeline;

impl Draft {
    pub(super) fn metadata(&self) -> Json {
        let mut stats = BTreeMap::<_, Vec<_>>::new();
        self.files
            .iter()
            .for_each(|it| stats.entry(&it.partition_path).or_default().push(it.stat()));
        let mut metadata = json!({
            "partitionToWriteStats": stats, "compacted": self.operation == Some(COMPACT),
            "extraMetadata": self.notes, "operationType": self.operation,
        });
        for (partition, id) in &self.replaced {
            let ids = &mut metadata["partitionToReplaceFileIds"][partition];
            match ids.as_array_mut() {
                Some(ids) => ids.push(json!(id)),
                None => *ids = json!([id]),
            }
        }
        metadata
    }

    /// The partitions that had no file before.
    pub async fn new_partitions(&self) -> Result<BTreeSet<String>> {
        let known = self.base.groups().await?;
        let paths = self.files.iter().map(|file| &file.partition_path);
        Ok(paths.filter(|path| !known.has_partition(path)).cloned().collect())
    }

    pub fn has_new_columns(&self) -> bool {
        self.base.schema_text(self.base.latest()).ok() != Some(&self.notes["schema"])
    }

    fn taken(&self) -> Error {
        err!(Conflict, "another writer has made a table at {}", self.base.location)
    }

    /// Another engine knows nothing of the lease, so the timeline is read once more.
    async fn require_undisturbed(&self) -> Result<()> {
        let folder = format!("{}/.hoodie", self.base.location);
        let now = Timeline::load(self.base.io.storage(), &folder).await?;
        if let Some(other) = now.completed().find(|it| !self.base.commits.contains_key(&it.time)) {
            bail!(Conflict, "another writer has committed {} to it meanwhile", other.time);
        } else if !self.pending.is_intact(now.writes.get(self.time())) {
            bail!(Conflict, "another writer has rolled back its instant {}", self.time());
        } else if self.is_new && self.base.exists().await? {
            return Err(self.taken());
        }
        Ok(())
    }

    /// It gives up the lease, however it ends.
    pub async fn commit(&self, author: &Properties) -> Result<()> {
        let (storage, location) = (self.base.io.storage(), &self.base.location);
        let properties = format!("{location}{HUDI_PROPERTIES}");
        let commit = async {
            if !self.is_new && self.config.properties != self.base.config.properties {
                storage.replace(&properties, self.config.to_bytes()?).await?;
            }
            if self.makes_instant() {
                for path in self.new_partitions().await? {
                    let folders = Vec::from_iter(path.split('/').filter(|it| !it.is_empty()));
                    let text =
                        format!("commitTime={}\npartitionDepth={}\n", self.time(), folders.len());
                    let file = [&[location.as_str()], &folders[..], &[PARTITION_MARKER]].concat();
                    storage.create(&file.join("/"), text.into()).await?;
                }
                self.require_undisturbed().await?;
                let mut metadata = self.metadata();
                author
                    .iter()
                    .for_each(|(key, value)| metadata["extraMetadata"][key] = json!(value));
                let kept = self.files.iter().map(|it| format!("{location}/{}", it.relative_path()));
                let text = serde_json::to_string_pretty(&metadata)?;
                let first =
                    self.is_new.then(|| self.config.to_bytes().map(Vec::from)).transpose()?;
                self.pending.complete(self.action(), &Vec::from_iter(kept), text, first).await?;
            } else if self.is_new && !storage.create(&properties, self.config.to_bytes()?).await? {
                return Err(self.taken());
            }
            Ok::<_, Error>(())
        };
        let outcome = commit.await;
        match outcome {
            Ok(()) => {
                self.pending.take_back().await;
                self.pending.lease.release().await
            }
            Err(_) => self.abandon().await,
        }
        outcome
    }

    /// Takes back what is not committed, and gives up the lease. Its writers must have stopped.
    pub async fn abandon(&self) {
        self.pending.take_back().await;
        if self.is_new && self.base.require_empty_folder().await.is_ok() {
            self.base.io.storage().remove_folder(&self.base.location).await.unwrap_or_default();
        }
        self.pending.lease.release().await;
    }
}
