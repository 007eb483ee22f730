//! The catalogs of one server: listing, creating and dropping them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::RwLock;
use uuid::Uuid;

use super::embedded::{EmbeddedCatalog, from_json, insert_namespace};
use super::outside::{self, Kind};
use super::{Catalog, DEFAULT_CATALOG, DEFAULT_NAMESPACE, Properties};
use crate::error::{Error, ErrorKind, Result};
use crate::state::State;
use crate::storage::{Options, Storage, location};

#[derive(Debug)]
pub struct Catalogs {
    state: State,
    storage: Arc<Storage>,
    /// Where tables go when their catalog names no warehouse.
    warehouse: String,
    open: RwLock<BTreeMap<String, Attached>>,
    writer: Arc<tokio::sync::Mutex<()>>,
    /// See [`Self::follow`].
    followed: AtomicI64,
}

#[derive(Debug, Clone)]
struct Attached {
    id: String,
    catalog: Arc<dyn Catalog>,
    options: Options,
    kind: Option<Kind>,
    is_configured: bool,
}

impl Catalogs {
    /// Opens the stored catalogs and the `configured` ones, whose options replace any that are
    /// stored. No outside catalog is contacted.
    pub async fn open(
        state: State,
        storage: Arc<Storage>,
        warehouse: String,
        configured: &BTreeMap<String, Properties>,
    ) -> Result<Self> {
        let (open, writer, followed) = Default::default();
        let catalogs = Self { state, storage, warehouse, open, writer, followed };
        loop {
            match catalogs.load(configured).await {
                // Another server has just stored it, so the next turn finds it.
                Err(error) if error.kind() == ErrorKind::DuplicateCatalog => {}
                loaded => return loaded.map(|()| catalogs),
            }
        }
    }

    /// Attaches the stored catalogs that are new, and forgets those that are gone. Gives their ids.
    async fn attach_stored(
        &self,
        on_fault: fn(Error) -> Result<()>,
    ) -> Result<BTreeMap<String, String>> {
        let rows: Vec<(String, String, String)> =
            sqlx::query_as("SELECT name, id, properties FROM catalogs")
                .fetch_all(self.state.pool())
                .await?;
        let mut ids = BTreeMap::new();
        for (name, id, properties) in rows {
            if !self.open.read().get(&name).is_some_and(|it| it.is_configured || it.id == id) {
                self.open.write().remove(&name);
                match self.attach(&name, &id, &from_json(&properties)?) {
                    Ok(attached) => drop(self.open.write().insert(name.clone(), attached)),
                    Err(error) => on_fault(error.context(format!("catalog \"{name}\"")))?,
                }
            }
            ids.insert(name, id);
        }
        self.open.write().retain(|name, it| it.is_configured || ids.contains_key(name));
        Ok(ids)
    }

    /// Catches up with what other servers have created and dropped. That raises the version of the
    /// access rules, which every statement reads anyway.
    pub async fn follow(&self, access_version: i64) -> Result<()> {
        if self.state.is_shared() && self.followed.load(Ordering::SeqCst) < access_version {
            let _turn = self.writer.lock().await;
            // It may need a file of the other's machine, which is no reason to serve nothing here.
            let go_on = |error| {
                tracing::warn!(%error, "another server's catalog can't be attached");
                Ok(())
            };
            self.attach_stored(go_on).await?;
            self.followed.fetch_max(access_version, Ordering::SeqCst);
        }
        Ok(())
    }

    async fn announce(&self, db: &mut sqlx::AnyConnection) -> Result<()> {
        if self.state.is_shared() {
            sqlx::query("UPDATE access_version SET version = version + 1").execute(db).await?;
        }
        Ok(())
    }

    async fn load(&self, configured: &BTreeMap<String, Properties>) -> Result<()> {
        // An earlier turn may have attached one under an id that was never stored.
        self.open.write().clear();
        let mut ids = self.attach_stored(Err).await?;
        for (name, properties) in configured {
            let configured = self.configure(name, ids.remove(name), properties).await;
            configured.map_err(|error| error.context(format!("[catalogs.{name}]")))?;
        }
        if self.get(DEFAULT_CATALOG).is_err() {
            self.create(DEFAULT_CATALOG, Properties::new()).await?;
        }
        Ok(())
    }

    async fn configure(
        &self,
        name: &str,
        stored_id: Option<String>,
        properties: &Properties,
    ) -> Result<()> {
        let id = stored_id.unwrap_or_else(|| Uuid::new_v4().to_string());
        let attached = Attached { is_configured: true, ..self.attach(name, &id, properties)? };
        match self.find(name) {
            Ok(stored) if stored.kind != attached.kind => {
                bail!(Config, "a catalog of this name and of another type exists")
            }
            Err(_) if attached.kind.is_none() => {
                // Its options stay in the file.
                let kept = properties.iter().filter(|(key, _)| *key == "default-database");
                self.store(
                    name,
                    &id,
                    &kept.map(|(key, value)| (key.clone(), value.clone())).collect(),
                    true,
                )
                .await?
            }
            _ => {}
        }
        self.open.write().insert(name.into(), attached);
        Ok(())
    }

    fn attach(&self, name: &str, id: &str, properties: &Properties) -> Result<Attached> {
        let options = Options::from_iter(properties);
        let (kind, storage) = (Kind::of(&options)?, self.storage.with_options(&options));
        let catalog: Arc<dyn Catalog> = match kind {
            Some(kind) => {
                Arc::new(outside::open(kind, name, storage).map_err(|e| options.scrub(e))?)
            }
            None => {
                let usual = || format!("{}/{}", self.warehouse, location::segment(name));
                let warehouse = options.get("warehouse").map_or_else(usual, location::normalize);
                let (state, writer) = (self.state.clone(), self.writer.clone());
                Arc::new(EmbeddedCatalog::new(state, id.into(), warehouse, storage, writer))
            }
        };
        Ok(Attached { id: id.into(), catalog, options, kind, is_configured: false })
    }

    fn find(&self, name: &str) -> Result<Attached> {
        let found = self.open.read().get(name).cloned();
        found.ok_or_else(|| undefined(name))
    }

    pub fn names(&self) -> Vec<String> {
        self.open.read().keys().cloned().collect()
    }

    pub fn get(&self, name: &str) -> Result<Arc<dyn Catalog>> {
        let found = self.open.read().get(name).map(|attached| attached.catalog.clone());
        found.ok_or_else(|| undefined(name))
    }

    #[cfg(test)]
    pub fn replace(&self, name: &str, catalog: Arc<dyn Catalog>) {
        self.open.write().get_mut(name).unwrap().catalog = catalog;
    }

    pub fn is_built_in(&self, name: &str) -> bool {
        self.open.read().get(name).is_some_and(|attached| attached.kind.is_none())
    }

    pub fn options(&self, name: &str) -> Result<Options> {
        Ok(self.find(name)?.options)
    }

    /// The namespace that a catalog's name stands for. An outside catalog's is Flink's.
    pub fn default_namespace(&self, name: &str) -> String {
        let all = self.open.read();
        let own = all.get(name).and_then(|attached| {
            attached.options.get("default-database").or(attached.kind.map(|_| "default"))
        });
        own.unwrap_or(DEFAULT_NAMESPACE).into()
    }

    /// Creates a built-in catalog with its default namespace, or attaches an outside one that answers.
    pub async fn create(&self, name: &str, mut properties: Properties) -> Result<()> {
        let id = Uuid::new_v4().to_string();
        // The working folder may be another at the next start. A REST catalog's warehouse is a name.
        let options = Options::from_iter(&properties);
        for key in ["warehouse", "catalog.path", "hive.conf.dir"] {
            if Kind::of(&options)? != Some(Kind::Rest)
                && let Some(folder) = properties.get_mut(key)
            {
                *folder = location::normalize(folder);
                self.storage.with_options(&options).object(folder)?;
            }
        }
        let attached = self.attach(name, &id, &properties)?;
        if attached.kind.is_some() {
            attached.catalog.view().await?.namespaces(None).await?;
        }
        let _turn = self.writer.lock().await;
        self.store(name, &id, &properties, attached.kind.is_none()).await?;
        self.open.write().insert(name.into(), attached);
        Ok(())
    }

    async fn store(
        &self,
        name: &str,
        id: &str,
        properties: &Properties,
        is_built_in: bool,
    ) -> Result<()> {
        let mut db = self.state.begin_write().await?;
        let inserted =
            sqlx::query("INSERT INTO catalogs VALUES ($1, $2, 1, $3) ON CONFLICT DO NOTHING")
                .bind(name)
                .bind(id)
                .bind(serde_json::json!(properties).to_string())
                .execute(&mut *db)
                .await?;
        if inserted.rows_affected() == 0 {
            bail!(DuplicateCatalog, "catalog \"{name}\" already exists");
        }
        if is_built_in {
            let first =
                properties.get("default-database").map_or(DEFAULT_NAMESPACE, String::as_str);
            for namespace in std::iter::successors(Some(first), |name| super::parent_of(name)) {
                insert_namespace(&mut db, id, namespace, &Properties::new()).await?;
            }
        }
        self.announce(&mut db).await?;
        Ok(db.commit().await?)
    }

    /// Drops a built-in catalog that holds no table or view, or forgets an outside one.
    pub async fn remove(&self, name: &str) -> Result<()> {
        if name == DEFAULT_CATALOG {
            bail!(InUse, "\"{name}\" is the default catalog and can't be dropped");
        }
        let _turn = self.writer.lock().await;
        if self.find(name)?.is_configured {
            bail!(InUse, "catalog \"{name}\" is in the config file; remove it there");
        }
        let mut db = self.state.begin_write().await?;
        let held: Option<String> = sqlx::query_scalar(
            "SELECT o.namespace || '.' || o.name FROM objects o
             JOIN catalogs c ON c.id = o.catalog_id WHERE c.name = $1 LIMIT 1",
        )
        .bind(name)
        .fetch_optional(&mut *db)
        .await?;
        if let Some(object) = held {
            bail!(Depended, "catalog \"{name}\" still holds {object}; drop its tables first");
        }
        sqlx::query("DELETE FROM catalogs WHERE name = $1").bind(name).execute(&mut *db).await?;
        self.announce(&mut db).await?;
        db.commit().await?;
        self.open.write().remove(name);
        Ok(())
    }

    pub async fn close(&self) {
        self.state.close().await;
    }
}

fn undefined(name: &str) -> Error {
    err!(UndefinedCatalog, "catalog \"{name}\" does not exist")
}
