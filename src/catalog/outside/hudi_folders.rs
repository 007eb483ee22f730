//! Flink's Hudi catalog in its `dfs` mode, which is only folders: `catalog.path/database/table`.
//!
//! A table is in it as soon as its `hoodie.properties` is there, so there is nothing to commit.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::hadoop::{MARKER, is_folder_name};
use super::{Backend, Step};
use crate::catalog::{Entry, ObjectKind, ObjectName, Objects, Outcome, Properties, is_hudi_table};
use crate::error::Result;
use crate::storage::{Storage, location};

pub struct HudiFolders {
    storage: Arc<Storage>,
    root: String,
    /// It exists even while it has no folder.
    default: String,
}

impl HudiFolders {
    pub fn new(storage: &Arc<Storage>) -> Result<Self> {
        let (options, storage) = (storage.options(), storage.clone());
        let default = options.get("default-database").unwrap_or("default").into();
        Ok(Self { root: location::normalize(options.require("catalog.path")?), default, storage })
    }

    fn folder(&self, names: &[&str]) -> Result<String> {
        if let Some(odd) = names.iter().find(|name| !is_folder_name(name) || name.contains('.')) {
            bail!(InvalidArgument, "\"{odd}\" can't be the name of a folder of a hudi catalog");
        }
        Ok(format!("{}/{}", self.root, names.join("/")))
    }
}

#[async_trait]
impl Backend for HudiFolders {
    async fn namespaces(&self, _parent: Option<&str>) -> Result<Vec<String>> {
        let names = self.storage.children(&self.root).await?.folders.into_iter();
        Ok(names
            .filter(|name| self.folder(&[name]).is_ok())
            .chain([self.default.clone()])
            .collect())
    }

    async fn namespace(&self, name: &str) -> Result<Option<Properties>> {
        Ok(self.namespaces(None).await?.iter().any(|own| own == name).then(Properties::new))
    }

    async fn objects(&self, namespace: &str) -> Result<Objects> {
        let Ok(folder) = self.folder(&[namespace]) else { return Ok(Objects::new()) };
        let mut objects = Objects::new();
        for name in self.storage.children(&folder).await?.folders {
            if self.get(&ObjectName::new(namespace, &name)).await?.is_some() {
                objects.insert(name, ObjectKind::Hudi);
            }
        }
        Ok(objects)
    }

    async fn get(&self, name: &ObjectName) -> Result<Option<Entry>> {
        let Ok(Some(folder)) = self.place_of(name) else { return Ok(None) };
        let exists = is_hudi_table(&self.storage, &folder).await?;
        Ok(exists.then(|| Entry::of_hudi(&folder, &Properties::new())))
    }

    fn place_of(&self, name: &ObjectName) -> Result<Option<String>> {
        self.folder(&[&name.namespace, &name.name]).map(Some)
    }

    async fn commit(&self, steps: &[Step<'_>]) -> Result<Outcome> {
        match Step::only(steps)?.table_only()? {
            Step::Create(..) | Step::Update { .. } => {}
            Step::Rename { .. } => bail!(Unsupported, "it can't rename a table"),
            Step::Drop(name, entry) => {
                self.storage.delete_durably(vec![entry.metadata_location.clone()]).await?;
                self.storage.remove_folder(&self.folder(&[&name.namespace, &name.name])?).await?
            }
            Step::CreateNamespace(name, properties) if properties.is_empty() => {
                let marker = format!("{}/{MARKER}", self.folder(&[name])?);
                self.storage.write_durably(&marker, Bytes::new()).await?
            }
            Step::CreateNamespace(..) | Step::AlterNamespace(_) => {
                bail!(Unsupported, "its namespaces can't have properties")
            }
            Step::DropNamespace(name) if name == self.default => {
                bail!(InUse, "its default database can't be dropped")
            }
            Step::DropNamespace(name) => {
                let folder = self.folder(&[name])?;
                let inside = self.storage.children(&folder).await?;
                if let Some(other) =
                    inside.folders.iter().chain(&inside.files).find(|it| *it != MARKER)
                {
                    bail!(Depended, "{folder} still holds {other}");
                }
                self.storage.object(&format!("{folder}/{MARKER}"))?.delete().await?;
                self.storage.remove_empty_folders(&folder).await?
            }
        }
        Ok(Outcome::Committed)
    }
}
