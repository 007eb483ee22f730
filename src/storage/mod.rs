//! Files, by the locations that tables store.
//!
//! Every location passes through the path map and then to an object store. The local store never
//! calls `fsync`, so a write is durable only after [`Storage::sync`].

pub mod aws;
mod disk_cache;
mod flush;
pub mod gzip;
mod http;
mod listing;
pub mod location;
mod object;
mod options;
mod stores;
pub mod tls;
mod upload;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use uuid::Uuid;

pub use self::disk_cache::DiskCache;
use self::flush::Flusher;
pub use self::flush::fsync;
pub use self::http::Connections;
pub use self::listing::{Children, Listed};
pub use self::object::Object;
pub use self::options::Options;
pub use self::stores::is_option;
pub use self::upload::Upload;
use crate::config::StorageConfig;
use crate::error::{Error, Result};

/// How many storage calls one job keeps in flight.
pub const IO_CONCURRENCY: usize = 16;

/// Where a local file's bytes wait until they are durable. A crash can leave it behind.
fn draft_of(location: &str) -> String {
    format!("{location}.{}.tmp", Uuid::new_v4())
}

pub fn is_draft(location: &str) -> bool {
    let parts = location.strip_suffix(".tmp").and_then(|rest| rest.rsplit_once('.'));
    parts.is_some_and(|(_, id)| id.parse::<Uuid>().is_ok())
}

/// The stores as one set of options reaches them.
pub struct Storage {
    local: Arc<dyn ObjectStore>,
    flusher: Flusher,
    /// Longest stored prefix first.
    path_map: Arc<[(String, String)]>,
    options: Arc<Options>,
    connections: Connections,
    /// By scheme and authority.
    remote: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
}

/// What another process needs to reach the same files. It holds secrets, so it can't be printed.
#[derive(Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Access {
    options: Vec<(String, String)>,
    path_map: Arc<[(String, String)]>,
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Storage").field("options", &self.options).finish_non_exhaustive()
    }
}

impl Storage {
    /// Requests will run on the caller's runtime.
    pub fn new(config: &StorageConfig) -> Result<Self> {
        if let Some(key) = config.options.keys().find(|key| !is_option(key)) {
            bail!(Config, "[storage.options] has the unknown option '{key}'");
        }
        let mut path_map: Vec<_> = config.path_map.clone().into_iter().collect();
        path_map.sort_by_key(|(stored, _)| std::cmp::Reverse(stored.len()));
        let runtime = tokio::runtime::Handle::try_current().map_err(|e| err!(Internal, "{e}"))?;
        Ok(Self {
            local: Arc::new(LocalFileSystem::new().with_automatic_cleanup(false)),
            flusher: Flusher::new(),
            path_map: path_map.into(),
            options: Arc::new(config.options.iter().collect()),
            connections: Connections::new(runtime),
            remote: Mutex::default(),
        })
    }

    /// With these options before its own.
    pub fn with_options(&self, options: &Options) -> Arc<Self> {
        self.with(options, self.path_map.clone())
    }

    pub fn access(&self) -> Access {
        let own = self.options.under("").filter(|(key, _)| is_option(key));
        let options = own.map(|(key, value)| (key.into(), value.into())).collect();
        Access { options, path_map: self.path_map.clone() }
    }

    /// With another process's options before its own, and with that one's path map.
    pub fn with_access(&self, access: &Access) -> Arc<Self> {
        self.with(&access.options.iter().cloned().collect(), access.path_map.clone())
    }

    fn with(&self, options: &Options, path_map: Arc<[(String, String)]>) -> Arc<Self> {
        Arc::new(Self {
            local: self.local.clone(),
            flusher: self.flusher.clone(),
            path_map,
            options: Arc::new(options.over(&self.options)),
            connections: self.connections.clone(),
            remote: Mutex::default(),
        })
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn connections(&self) -> &Connections {
        &self.connections
    }

    /// Equal for two storages in which a location names the same file.
    pub fn scope(&self) -> String {
        stores::ENDPOINTS.iter().filter_map(|key| self.options.get(key)).collect()
    }

    fn map<'a>(&self, location: &'a str) -> Cow<'a, str> {
        self.path_map
            .iter()
            .find_map(|(stored, now)| Some(format!("{now}{}", location.strip_prefix(stored)?)))
            .map_or(Cow::Borrowed(location), Cow::Owned)
    }

    /// A spelling that is equal for two stored locations exactly when they name the same file.
    pub fn identity(&self, location: &str) -> String {
        location::canonical(&self.map(location))
    }

    fn local_path(&self, location: &str) -> Option<PathBuf> {
        location::local_path(&self.map(location))
    }

    pub fn is_local(&self, location: &str) -> bool {
        self.local_path(location).is_some()
    }

    pub fn object(&self, location: &str) -> Result<Object> {
        let (store, path) = match self.local_path(location) {
            Some(path) => (self.local.clone(), Path::from_absolute_path(path)),
            None => {
                let identity = self.identity(location);
                let (scheme, rest) = identity.split_once(":/").unwrap_or_default();
                let rest = rest.strip_prefix('/').unwrap_or(rest);
                let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
                let store = self.remote(scheme, authority).map_err(|error| {
                    self.options.scrub(error).context(format!("can't reach \"{location}\""))
                });
                (store?, Path::parse(key))
            }
        };
        let path =
            path.map_err(|error| err!(InvalidArgument, "bad location \"{location}\": {error}"))?;
        Ok(Object { store, path, location: location.into(), options: self.options.clone() })
    }

    fn remote(&self, scheme: &str, authority: &str) -> Result<Arc<dyn ObjectStore>> {
        let (key, mut stores) = (format!("{scheme}://{authority}"), self.remote.lock());
        if let Some(store) = stores.get(&key) {
            return Ok(store.clone());
        }
        let store = stores::open(scheme, authority, &self.options, &self.connections)?;
        stores.insert(key, store.clone());
        Ok(store)
    }

    /// The same as [`Self::identity`], but for a file that exists, past any symbolic links.
    pub fn resolved(&self, location: &str) -> String {
        let real = self.local_path(location).and_then(|path| path.canonicalize().ok());
        real.and_then(|path| location::of_path(&path).ok())
            .unwrap_or_else(|| self.identity(location))
    }

    /// Makes finished files survive a power cut.
    pub async fn sync(&self, locations: &[String]) -> Result<()> {
        self.flusher.flush(locations.iter().filter_map(|at| self.local_path(at)).collect()).await
    }

    pub async fn write_durably(&self, location: &str, bytes: Bytes) -> Result<()> {
        self.object(location)?.write(bytes).await?;
        self.sync(&[location.into()]).await
    }

    /// Writes a file durably unless there is one, and says whether the file now holds `bytes`.
    pub async fn create(&self, location: &str, bytes: Bytes) -> Result<bool> {
        let target = self.object(location)?;
        if !self.is_local(location) {
            // A request that was sent again finds its own file.
            return Ok(target.write_new(bytes.clone()).await? || target.read().await? == bytes);
        }
        // The bytes reach the disk before they get the name.
        let draft = draft_of(location);
        self.write_durably(&draft, bytes).await?;
        let linked = self.local.copy_if_not_exists(&self.object(&draft)?.path, &target.path).await;
        self.discard(vec![draft]).await;
        let is_new = target.was_new(linked)?;
        self.sync(&[location.into()]).await?;
        Ok(is_new)
    }

    /// Writes over a file durably. A power cut leaves the old bytes or the new.
    pub async fn replace(&self, location: &str, bytes: Bytes) -> Result<()> {
        if !self.is_local(location) {
            return self.object(location)?.write(bytes).await;
        }
        let (draft, target) = (draft_of(location), self.object(location)?);
        self.write_durably(&draft, bytes).await?;
        let moved = self.local.rename(&self.object(&draft)?.path, &target.path).await;
        moved.map_err(|error| target.failed(error))?;
        self.sync(&[location.into()]).await
    }

    fn local_folders_of(&self, files: &[String]) -> BTreeSet<PathBuf> {
        files.iter().filter_map(|file| Some(self.local_path(file)?.parent()?.to_owned())).collect()
    }

    /// Deletes files so that no power cut brings them back.
    pub async fn delete_durably(&self, files: Vec<String>) -> Result<()> {
        let folders = self.local_folders_of(&files);
        let delete = |file: String| async move { self.object(&file)?.delete().await };
        stream::iter(files)
            .map(delete)
            .buffer_unordered(IO_CONCURRENCY)
            .boxed()
            .try_collect::<()>()
            .await?;
        // A file that was begun and never written may have no folder.
        self.flusher.flush(folders.into_iter().filter(|folder| folder.exists()).collect()).await
    }

    /// Deletes a folder with all that it holds.
    pub async fn remove_folder(&self, folder: &str) -> Result<()> {
        let files = self.objects(folder)?.map_ok(|file| format!("{folder}/{}", file.relative));
        self.discard(files.try_collect().await?).await;
        self.remove_empty_folders(folder).await
    }

    /// Deletes files that nothing refers to. A failure leaves an orphan, so it is only logged.
    pub async fn discard(&self, locations: Vec<String>) {
        let mut by_store = Vec::<(Object, Vec<Path>)>::new();
        for location in locations {
            match self.object(&location) {
                Err(error) => tracing::warn!(%location, %error, "could not delete a file"),
                Ok(file) => {
                    match by_store.iter().position(|(it, _)| Arc::ptr_eq(&it.store, &file.store)) {
                        Some(at) => by_store[at].1.push(file.path),
                        None => by_store.push((file.clone(), vec![file.path])),
                    }
                }
            }
        }
        for (first, paths) in by_store {
            let mut outcomes = first.store.delete_stream(stream::iter(paths).map(Ok).boxed());
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => {
                        tracing::warn!(error = %first.failed(error), "could not delete files")
                    }
                }
            }
        }
    }

    /// For clients that write files themselves, and take a folder for granted as on an object store.
    pub async fn make_folder(&self, folder: &str) -> Result<()> {
        let Some(path) = self.local_path(folder) else { return Ok(()) };
        let made = tokio::fs::create_dir_all(path).await;
        made.map_err(|error| Error::from(error).context(format!("can't make the folder {folder}")))
    }

    /// Removes the folders of partitions that these deleted files have left empty.
    pub async fn remove_emptied_partitions(&self, deleted: &[String]) -> Result<()> {
        let folders = self.local_folders_of(deleted);
        let is_partition = |folder: &&std::path::Path| {
            folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='))
        };
        let remove = move || {
            for folder in &folders {
                // Fails, as it should, at the first that still holds something.
                _ = folder.ancestors().take_while(is_partition).try_for_each(std::fs::remove_dir);
            }
        };
        Ok(tokio::task::spawn_blocking(remove).await?)
    }

    /// Removes a folder and the folders under it, as far as they hold no file.
    pub async fn remove_empty_folders(&self, folder: &str) -> Result<()> {
        fn remove(folder: &std::path::Path) {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    remove(&entry.path());
                }
            }
            // Fails, as it should, on a folder that still holds something.
            std::fs::remove_dir(folder).ok();
        }
        let Some(path) = self.local_path(folder) else { return Ok(()) };
        // In a catalog of folders, one that a power cut brought back would be a namespace.
        let remove_durably = move || {
            remove(&path);
            path.parent().filter(|parent| parent.exists()).map_or(Ok(()), fsync)
        };
        tokio::task::spawn_blocking(remove_durably).await?
    }
}
