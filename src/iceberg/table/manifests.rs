//! Reading a table's manifest lists and manifests, through the cache.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use iceberg::spec::{Snapshot, SnapshotRef};

use super::Table;
use crate::error::Result;
use crate::iceberg::manifest::{self, Entry, ManifestFile, Status};
use crate::iceberg::metadata_file::INLINE_MANIFESTS;
use crate::storage::IO_CONCURRENCY;

impl Table {
    async fn read(&self, location: &str) -> Result<Bytes> {
        match self.unwritten.get(location) {
            Some(bytes) => Ok(bytes.clone()),
            None => self.io.storage().object(location)?.read().await,
        }
    }

    pub async fn manifests(&self, snapshot: &Snapshot) -> Result<Arc<Vec<ManifestFile>>> {
        let list = snapshot.manifest_list();
        let load = async {
            let manifests = match list.strip_prefix(INLINE_MANIFESTS) {
                None => {
                    manifest::read_list(&self.read(list).await?).map_err(|e| e.context(list))?
                }
                Some(paths) => {
                    let mut manifests = Vec::new();
                    for path in serde_json::from_str::<Vec<String>>(paths)
                        .map_err(|e| err!(Corrupt, "{e}"))?
                    {
                        let bytes = self.read(&path).await?;
                        manifests.push(manifest::describe_unlisted(
                            path,
                            &bytes,
                            snapshot.snapshot_id(),
                        )?);
                    }
                    manifests
                }
            };
            let bytes = manifests.iter().map(ManifestFile::memory_size).sum();
            Ok((manifests, bytes))
        };
        self.io.cached(list.to_owned(), load).await
    }

    /// The manifests of the line's snapshot, or none if there is no snapshot.
    pub async fn current_manifests(&self) -> Result<Arc<Vec<ManifestFile>>> {
        match self.snapshot() {
            Some(snapshot) => self.manifests(snapshot).await,
            None => Ok(Arc::default()),
        }
    }

    /// The manifests that any of `snapshots` lists, each once.
    pub async fn distinct_manifests(
        &self,
        snapshots: Vec<&SnapshotRef>,
    ) -> Result<Vec<ManifestFile>> {
        let (mut seen, mut manifests) = (HashSet::new(), Vec::new());
        for snapshot in snapshots {
            let listed = self.manifests(snapshot).await?;
            manifests.extend(listed.iter().filter(|m| seen.insert(m.path.clone())).cloned());
        }
        Ok(manifests)
    }

    /// The entries that `snapshot` itself added or removed.
    pub async fn changes(&self, snapshot: &Snapshot) -> Result<Vec<Entry>> {
        let (id, mut changes) = (snapshot.snapshot_id(), Vec::new());
        let listed = self.manifests(snapshot).await?;
        let own = listed.iter().filter(|manifest| manifest.added_snapshot_id == id);
        let mut manifests = self.read_manifests(own.cloned().collect());
        while let Some((_, entries)) = manifests.try_next().await? {
            let changed =
                |entry: &&Entry| entry.snapshot_id == id && entry.status != Status::Existing;
            changes.extend(entries.iter().filter(changed).cloned());
        }
        Ok(changes)
    }

    /// A manifest's entries, with what they inherit filled in.
    pub async fn entries(&self, file: &ManifestFile) -> Result<Arc<Vec<Entry>>> {
        manifest::refuse_encrypted(&file.path, file.key_metadata.as_deref())?;
        let load = async {
            let (bytes, table, file) =
                (self.read(&file.path).await?, self.parsed.clone(), file.clone());
            let parse = move || {
                let spec = table.partitionings.get(&file.spec_id);
                let spec =
                    spec.ok_or_else(|| err!(Corrupt, "{}: unknown partition spec", file.path))?;
                manifest::read_entries(&bytes, &file, spec)
                    .map_err(|error| error.context(&file.path))
            };
            let entries = tokio::task::spawn_blocking(parse).await??;
            let bytes = entries.iter().map(Entry::memory_size).sum();
            Ok((entries, bytes))
        };
        // What entries inherit depends on the list: a writer that lost a race lists the same manifest
        // under a later sequence number, and a v3 commit gives it row ids.
        let inherited = (file.added_snapshot_id, file.sequence, file.first_row_id);
        self.io.cached(format!("{}#{inherited:?}", file.path), load).await
    }

    /// Each manifest with its entries, in order, read several at a time.
    pub fn read_manifests(
        &self,
        manifests: Vec<ManifestFile>,
    ) -> impl Stream<Item = Result<(ManifestFile, Arc<Vec<Entry>>)>> + Send + Unpin + use<> {
        let table = Arc::new(self.clone());
        let read = move |manifest: ManifestFile| {
            let table = table.clone();
            async move { table.entries(&manifest).await.map(|entries| (manifest, entries)) }
        };
        stream::iter(manifests).map(read).buffered(IO_CONCURRENCY).boxed()
    }
}
