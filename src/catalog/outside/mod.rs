//! Catalogs that another system keeps, in the layouts of Iceberg's and Hudi's Java libraries.
//!
//! None has a version as a whole, so a transaction pins each answer when it first gets it.

mod aws;
mod columns;
mod dynamodb;
mod glue;
mod hadoop;
mod hive;
pub mod http;
mod hudi_folders;
mod jdbc;
mod kind;
mod rest;
mod step;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value as Json;
use uuid::Uuid;

pub use self::hadoop::version_hint;
pub use self::kind::Kind;
use self::step::Step;
use super::{
    Catalog, Changes, Entry, HudiDescription, ObjectKind, ObjectName, Objects, Outcome, Properties,
    View, folder_in, parent_of,
};
use crate::error::{Error, Result};
use crate::storage::{Options, Storage, location};

/// Stands for the folder of a new table until the catalog has chosen one.
const UNPLACED: &str = "file:///unplaced";

/// One kind of catalog. Its reads are those of [`View`], of the catalog as it is now.
#[async_trait]
trait Backend: Send + Sync {
    /// It may give others too, and leave out one that only holds those that it gives.
    async fn namespaces(&self, parent: Option<&str>) -> Result<Vec<String>>;

    async fn namespace(&self, name: &str) -> Result<Option<Properties>>;

    async fn objects(&self, namespace: &str) -> Result<Objects>;

    async fn get(&self, name: &ObjectName) -> Result<Option<Entry>>;

    /// As [`Catalog::stage`].
    async fn stage(&self, _name: &ObjectName, proposal: Entry) -> Result<Entry> {
        Ok(proposal)
    }

    /// As [`Catalog::place_of`].
    fn place_of(&self, _name: &ObjectName) -> Result<Option<String>> {
        Ok(None)
    }

    /// As [`Catalog::describe`].
    async fn describe(&self, _name: &ObjectName, _description: &HudiDescription) -> Result<()> {
        Ok(())
    }

    /// As [`Catalog::commit`].
    async fn commit(&self, steps: &[Step<'_>]) -> Result<Outcome>;
}

#[derive(Clone)]
pub struct Outside {
    name: String,
    kind: Kind,
    storage: Arc<Storage>,
    backend: Arc<dyn Backend>,
}

impl std::fmt::Debug for Outside {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Outside").field("name", &self.name).finish_non_exhaustive()
    }
}

/// `storage` holds the catalog's options. Nothing is contacted yet.
pub fn open(kind: Kind, name: &str, storage: Arc<Storage>) -> Result<Outside> {
    let backend: Arc<dyn Backend> = match kind {
        Kind::Rest => Arc::new(rest::Rest::new(&storage)?),
        Kind::Jdbc => Arc::new(jdbc::Jdbc::new(name, storage.options())?),
        Kind::Hive | Kind::HudiHive => {
            Arc::new(hive::Hive::new(storage.options(), kind == Kind::HudiHive)?)
        }
        Kind::HudiFolders => Arc::new(hudi_folders::HudiFolders::new(&storage)?),
        Kind::Glue => Arc::new(glue::Glue::new(&storage)?),
        Kind::DynamoDb => Arc::new(dynamodb::DynamoDb::new(&storage)?),
        Kind::Hadoop => Arc::new(hadoop::Hadoop::new(&storage)?),
    };
    Ok(Outside { name: name.into(), kind, storage, backend })
}

/// How long one request to a catalog may take.
fn request_time(options: &Options) -> Result<Duration> {
    Ok(Duration::from_millis(options.parse("timeout-ms")?.unwrap_or(30_000)))
}

/// The metadata of an entry that is being committed, or that a REST catalog gave.
fn metadata_of(entry: &Entry) -> Result<Json> {
    let text = entry.text.as_ref().ok_or_else(|| err!(Internal, "an entry lacks its metadata"))?;
    Ok(serde_json::from_slice(text)?)
}

/// The members of a JSON object that are strings.
fn strings(object: &Json) -> Properties {
    let members = object.as_object().into_iter().flatten();
    members.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect()
}

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// What a metastore's `table_type` parameter says that a table is, if it is Iceberg's.
fn kind_of(table_type: Option<&str>) -> Option<ObjectKind> {
    match table_type?.to_uppercase().as_str() {
        "ICEBERG" => Some(ObjectKind::Table),
        "ICEBERG-VIEW" => Some(ObjectKind::View),
        _ => None,
    }
}

/// A metastore's table, from its parameters.
fn entry_of(name: &ObjectName, parameters: &Properties) -> Result<Entry> {
    let kind = kind_of(parameters.get("table_type").map(String::as_str));
    match (kind, parameters.get("metadata_location")) {
        (Some(kind), Some(file)) => Ok(Entry::new(kind, file)),
        _ => bail!(WrongObject, "\"{name}\" is not an Iceberg table"),
    }
}

impl Outside {
    fn failed(&self, error: Error) -> Error {
        self.storage.options().scrub(error).context(format!("catalog \"{}\"", self.name))
    }
}

#[async_trait]
impl Catalog for Outside {
    fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    fn folder(&self, namespace: &str, properties: &Properties) -> Result<String> {
        if self.writes_metadata() {
            return Ok(UNPLACED.into());
        }
        let warehouse =
            self.storage.options().first(&["warehouse", "catalog.path"]).map(location::normalize);
        folder_in(warehouse.as_deref(), namespace, properties)
    }

    fn writes_metadata(&self) -> bool {
        matches!(self.kind, Kind::Rest | Kind::Hadoop)
    }

    async fn stage(&self, name: &ObjectName, proposal: Entry) -> Result<Entry> {
        self.backend.stage(name, proposal).await.map_err(|error| self.failed(error))
    }

    fn holds_hudi(&self) -> bool {
        matches!(self.kind, Kind::HudiFolders | Kind::HudiHive)
    }

    fn place_of(&self, name: &ObjectName) -> Result<Option<String>> {
        self.backend.place_of(name)
    }

    async fn describe(&self, name: &ObjectName, description: &HudiDescription) -> Result<()> {
        self.backend.describe(name, description).await.map_err(|error| self.failed(error))
    }

    async fn view(&self) -> Result<Arc<dyn View>> {
        Ok(Arc::new(Pinned {
            catalog: self.clone(),
            namespaces: Mutex::default(),
            entries: Mutex::default(),
        }))
    }

    async fn commit(&self, changes: &Changes) -> Result<Outcome> {
        let steps = Step::all(changes);
        // A nested namespace comes with those around it, which do no harm if it then fails.
        let is_nested = steps.windows(2).all(|pair| {
            matches!(pair, [Step::CreateNamespace(outer, _), Step::CreateNamespace(inner, _)] if parent_of(inner) == Some(outer))
        });
        let one_by_one = is_nested && self.writes_metadata();
        for steps in steps.chunks(if one_by_one { 1 } else { steps.len().max(1) }) {
            if let Outcome::LostRace =
                self.backend.commit(steps).await.map_err(|error| self.failed(error))?
            {
                return Ok(Outcome::LostRace);
            }
        }
        Ok(Outcome::Committed)
    }
}

#[derive(Debug)]
struct Pinned {
    catalog: Outside,
    namespaces: Mutex<HashMap<String, Option<Properties>>>,
    entries: Mutex<HashMap<ObjectName, Option<Entry>>>,
}

#[async_trait]
impl View for Pinned {
    async fn namespaces(&self, parent: Option<&str>) -> Result<Vec<String>> {
        let given = self.catalog.backend.namespaces(parent).await;
        let given = given.map_err(|error| self.catalog.failed(error))?;
        let implied = given
            .iter()
            .flat_map(|name| std::iter::successors(Some(&**name), |name| parent_of(name)));
        let within =
            std::collections::BTreeSet::from_iter(implied.filter(|name| parent_of(name) == parent));
        Ok(within.into_iter().map(String::from).collect())
    }

    async fn namespace(&self, name: &str) -> Result<Option<Properties>> {
        if let Some(known) = self.namespaces.lock().get(name) {
            return Ok(known.clone());
        }
        let found = self
            .catalog
            .backend
            .namespace(name)
            .await
            .map_err(|error| self.catalog.failed(error))?;
        Ok(self.namespaces.lock().entry(name.into()).or_insert(found).clone())
    }

    async fn objects(&self, namespace: &str) -> Result<Objects> {
        let listed = self.catalog.backend.objects(namespace).await;
        let mut objects = listed.map_err(|error| self.catalog.failed(error))?;
        for (name, entry) in
            self.entries.lock().iter().filter(|(name, _)| name.namespace == namespace)
        {
            match entry {
                Some(entry) => objects.insert(name.name.clone(), entry.kind),
                None => objects.remove(&name.name),
            };
        }
        Ok(objects)
    }

    async fn get(&self, name: &ObjectName) -> Result<Option<Entry>> {
        if let Some(known) = self.entries.lock().get(name) {
            return Ok(known.clone());
        }
        let found =
            self.catalog.backend.get(name).await.map_err(|error| self.catalog.failed(error))?;
        Ok(self.entries.lock().entry(name.clone()).or_insert(found).clone())
    }

    fn pinned(&self, name: &ObjectName, _uuid: Uuid) -> Option<Entry> {
        self.entries.lock().get(name)?.clone()
    }
}
