//! Names to metadata files, and the atomic swap.
//!
//! A catalog is shaped for transactions. It is read through a [`View`] of one version, and has one
//! write, [`Catalog::commit`], which changes any number of names or none.

mod embedded;
mod outside;
mod registry;
mod temporary;
mod version;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use url::form_urlencoded;
use uuid::Uuid;

pub use self::outside::{http, version_hint};
pub use self::registry::Catalogs;
pub use self::temporary::{TEMPORARY, Temporary};
use crate::error::Result;
use crate::storage::{Storage, location};

pub const DEFAULT_CATALOG: &str = "lake";
pub const DEFAULT_NAMESPACE: &str = "public";
/// Where a Hudi table's definition is, below its folder.
pub const HUDI_PROPERTIES: &str = "/.hoodie/hoodie.properties";

pub type Properties = BTreeMap<String, String>;
/// The tables and views of a namespace.
pub type Objects = BTreeMap<String, ObjectKind>;

/// The namespace that holds this one. A nested namespace's name is its levels joined by dots.
pub fn parent_of(namespace: &str) -> Option<&str> {
    namespace.rsplit_once('.').map(|(parent, _)| parent)
}

/// Until its [`HUDI_PROPERTIES`] are there, a folder is no Hudi table.
pub async fn is_hudi_table(storage: &Storage, folder: &str) -> Result<bool> {
    storage.object(&format!("{folder}{HUDI_PROPERTIES}"))?.exists().await
}

/// The name of a table or view within its catalog.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

impl ObjectName {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace, self.name)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ObjectKind {
    /// An Iceberg table.
    Table,
    View,
    /// A Hudi table. It is stored as a table whose metadata file is its [`HUDI_PROPERTIES`].
    Hudi,
}

/// What a name points at.
#[derive(Debug, Clone)]
pub struct Entry {
    pub kind: ObjectKind,
    /// Empty for a version that the catalog is yet to write: see [`Catalog::writes_metadata`].
    pub metadata_location: String,
    /// Known to a built-in catalog, and for any entry that is being committed.
    pub home: Option<Home>,
    /// The metadata, if the catalog gave it or is to be given it.
    pub text: Option<Bytes>,
    /// The way to its files, if the catalog gave credentials for it alone.
    pub storage: Option<Arc<Storage>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home {
    pub uuid: Uuid,
    /// The folder that the object owns, as `Storage::identity` spells it.
    pub folder: String,
}

impl Entry {
    pub fn new(kind: ObjectKind, metadata_location: impl Into<String>) -> Self {
        Self {
            kind,
            metadata_location: metadata_location.into(),
            home: None,
            text: None,
            storage: None,
        }
    }

    /// `options` say how the table is read by this name. They are stored as a URL's query is.
    pub fn of_hudi(folder: &str, options: &Properties) -> Self {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(options).finish();
        let mark = if query.is_empty() { "" } else { "?" };
        Self::new(ObjectKind::Hudi, format!("{folder}{HUDI_PROPERTIES}{mark}{query}"))
    }

    /// The folder and the options of a Hudi table.
    pub fn as_hudi(&self) -> Option<(String, Properties)> {
        let (folder, rest) = self.metadata_location.rsplit_once(HUDI_PROPERTIES)?;
        let query = rest.strip_prefix('?').or(rest.is_empty().then_some(""));
        let query = query.filter(|query| !query.contains('/'))?;
        Some((folder.into(), form_urlencoded::parse(query.as_bytes()).into_owned().collect()))
    }

    pub fn is_written(&self) -> bool {
        !self.metadata_location.is_empty()
    }
}

/// What a metastore says of a Hudi table. In JSON, it is the text of an entry that is being made.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct HudiDescription {
    /// As Iceberg's metadata spells a struct.
    pub columns: serde_json::Value,
    pub partition_fields: Vec<String>,
    pub is_merge_on_read: bool,
    /// Each with its values and its path.
    pub partitions: Vec<(Vec<String>, String)>,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.metadata_location == other.metadata_location
    }
}

/// One object before and after a commit: a creation has no `before`, a drop no `after`, and a
/// rename two names. `before` is also the requirement: the catalog must hold exactly that.
#[derive(Debug, Clone)]
pub struct Swap {
    pub before: Option<(ObjectName, Entry)>,
    pub after: Option<(ObjectName, Entry)>,
}

/// Applied in this order: every `before` goes, namespaces are dropped, created and altered, and
/// every `after` comes. So two tables can trade names in one commit.
#[derive(Debug, Clone, Default)]
pub struct Changes {
    pub swaps: Vec<Swap>,
    pub drop_namespaces: Vec<String>,
    pub create_namespaces: Vec<(String, Properties)>,
    pub alter_namespaces: Vec<NamespaceChange>,
    /// A built-in catalog checks it in the same step as it commits.
    pub fence: Option<crate::state::Fence>,
}

/// Properties to set, or with no value to remove.
#[derive(Debug, Clone)]
pub struct NamespaceChange {
    pub name: String,
    pub properties: BTreeMap<String, Option<String>>,
}

impl Changes {
    /// Whether all that it does is point names at other metadata files of the same objects.
    fn only_moves(&self) -> bool {
        let is_move = |swap: &Swap| match (&swap.before, &swap.after) {
            (Some((from, old)), Some((to, new))) => {
                from == to && old.kind == new.kind && old.home == new.home
            }
            _ => false,
        };
        self.swaps.iter().all(is_move) && self.keeps_namespaces()
    }

    fn keeps_namespaces(&self) -> bool {
        let Self { swaps: _, fence: _, drop_namespaces, create_namespaces, alter_namespaces } =
            self;
        drop_namespaces.is_empty() && create_namespaces.is_empty() && alter_namespaces.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.swaps.is_empty() && self.keeps_namespaces()
    }
}

impl NamespaceChange {
    pub fn apply(&self, to: &mut Properties) {
        for (key, value) in self.properties.clone() {
            match value {
                Some(value) => to.insert(key, value),
                None => to.remove(&key),
            };
        }
    }
}

#[derive(Debug, Clone, Copy)]
#[must_use]
pub enum Outcome {
    Committed,
    /// Some `before` no longer held, and nothing changed. Reload and try again.
    LostRace,
}

#[async_trait]
pub trait Catalog: fmt::Debug + Send + Sync {
    /// The way to its tables' files.
    fn storage(&self) -> &Arc<Storage>;

    /// The folder under which the new tables of a namespace go.
    fn folder(&self, namespace: &str, properties: &Properties) -> Result<String>;

    /// Whether it writes metadata files itself, from the text of the entries that it commits.
    fn writes_metadata(&self) -> bool {
        false
    }

    /// If it writes metadata: a new table as it would create it, and in the folder that it would.
    async fn stage(&self, _name: &ObjectName, proposal: Entry) -> Result<Entry> {
        Ok(proposal)
    }

    /// Whether its tables are Hudi's, and no others.
    fn holds_hudi(&self) -> bool {
        false
    }

    /// The one folder that a Hudi table of this name can have, if there is no choice.
    fn place_of(&self, _name: &ObjectName) -> Result<Option<String>> {
        Ok(None)
    }

    /// Tells it of a Hudi table's columns, and of partitions that it may lack.
    async fn describe(&self, _name: &ObjectName, _description: &HudiDescription) -> Result<()> {
        Ok(())
    }

    /// The current version. What has been read through it stays the same.
    async fn view(&self) -> Result<Arc<dyn View>>;

    /// Applies all of `changes` durably, or none. An error of kind `CommitUnknown` means that it
    /// may have been applied; any other means that it was not.
    async fn commit(&self, changes: &Changes) -> Result<Outcome>;
}

#[async_trait]
pub trait View: fmt::Debug + Send + Sync {
    /// Those directly within `parent`, or the outermost.
    async fn namespaces(&self, parent: Option<&str>) -> Result<Vec<String>>;

    async fn namespace(&self, name: &str) -> Result<Option<Properties>>;

    /// Empty if the namespace doesn't exist.
    async fn objects(&self, namespace: &str) -> Result<Objects>;

    async fn get(&self, name: &ObjectName) -> Result<Option<Entry>>;

    /// The version of a table that this holds on to, if any.
    fn pinned(&self, name: &ObjectName, uuid: Uuid) -> Option<Entry>;
}

/// A namespace's own `location`, or else its place in the warehouse.
fn folder_in(warehouse: Option<&str>, namespace: &str, properties: &Properties) -> Result<String> {
    let levels: Vec<_> = namespace.split('.').map(location::segment).collect();
    let usual = warehouse.map(|warehouse| format!("{warehouse}/{}", levels.join("/")));
    let own = properties.get("location").map(|own| own.trim_end_matches('/').to_owned());
    own.or(usual).ok_or_else(|| {
        err!(
            InvalidArgument,
            "namespace \"{namespace}\" has no 'location', and its catalog no 'warehouse'"
        )
    })
}
