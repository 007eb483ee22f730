//! A catalog reached without SQL, for engines that plan and write for themselves.
//!
//! Each change is a transaction like any statement's, so SQL sees it at once, and the other way
//! round. Names are exact.

mod changes;

use std::sync::Arc;

use bytes::Bytes;

pub use self::changes::CatalogChange;
use super::Engine;
use super::syntax::Mode;
use super::transaction::{FullName, Transaction};
use crate::auth::{Privilege, Rights, Scope};
use crate::catalog::{Entry, ObjectKind, ObjectName, Properties};
use crate::error::{Error, Result};
use crate::iceberg::metadata_file;

#[derive(Clone)]
pub struct DirectCatalog {
    engine: Arc<Engine>,
    rights: Rights,
    name: String,
}

/// A table's or a view's metadata, as its file has it.
#[derive(Debug)]
pub struct Loaded {
    /// `None` for a table that is only staged.
    pub location: Option<String>,
    pub json: Bytes,
}

impl DirectCatalog {
    pub fn open(engine: &Arc<Engine>, rights: Rights, name: &str) -> Result<Self> {
        engine.catalogs.get(name)?;
        Ok(Self { engine: engine.clone(), rights, name: name.into() })
    }

    fn begin(&self) -> Transaction {
        Transaction::new(self.engine.clone(), self.rights.clone(), Mode::default())
    }

    fn full(&self, object: &ObjectName) -> FullName {
        FullName { catalog: self.name.clone(), object: object.clone() }
    }

    /// With the folder that its tables go in, without which Trino creates none.
    pub async fn namespace(&self, name: &str) -> Result<Properties> {
        let catalog = self.engine.catalogs.get(&self.name)?;
        let mut properties = self.begin().namespace(&self.name, name).await?;
        self.engine
            .auth
            .rights(&self.rights.user)
            .await?
            .require(Privilege::Usage, &Scope::new(&self.name, name, ""))?;
        if !catalog.writes_metadata()
            && let Ok(folder) = catalog.folder(name, &properties)
        {
            properties.entry("location".into()).or_insert(folder);
        }
        Ok(properties)
    }

    /// Those directly within `parent`, or the outermost. Sorted.
    pub async fn namespaces(&self, parent: Option<&str>) -> Result<Vec<String>> {
        let mut transaction = self.begin();
        if let Some(parent) = parent {
            transaction.namespace(&self.name, parent).await?;
        }
        let all = transaction.namespaces_in(&self.name, parent).await?;
        Ok(transaction.visible(&self.name, all).into_iter().collect())
    }

    /// Sorted.
    pub async fn names(&self, kind: ObjectKind, namespace: &str) -> Result<Vec<String>> {
        let mut transaction = self.begin();
        transaction.namespace(&self.name, namespace).await?;
        let objects = transaction.visible_objects(&self.name, namespace).await?.into_iter();
        Ok(objects.filter(|(_, own)| *own == kind).map(|(name, _)| name).collect())
    }

    pub async fn entry(
        &self,
        kind: ObjectKind,
        name: &ObjectName,
        needed: Privilege,
    ) -> Result<Entry> {
        let (mut transaction, name) = (self.begin(), self.full(name));
        let entry = existing(&mut transaction, kind, &name).await?;
        transaction.require(needed, &name.scope()).map(|()| entry)
    }

    pub async fn load(&self, entry: Entry) -> Result<Loaded> {
        let json = match entry.text {
            Some(text) => text,
            None => {
                metadata_file::cached_text(
                    &*self.engine.io_of(&self.name)?,
                    &entry.metadata_location,
                )
                .await?
            }
        };
        Ok(Loaded { location: Some(entry.metadata_location), json })
    }
}

fn missing(kind: ObjectKind, name: &FullName) -> Error {
    match kind {
        ObjectKind::Table | ObjectKind::Hudi => {
            err!(UndefinedTable, "table \"{name}\" does not exist")
        }
        ObjectKind::View => err!(UndefinedView, "view \"{name}\" does not exist"),
    }
}

async fn existing(
    transaction: &mut Transaction,
    kind: ObjectKind,
    name: &FullName,
) -> Result<Entry> {
    transaction
        .entry(name)
        .await?
        .filter(|entry| entry.kind == kind)
        .ok_or_else(|| missing(kind, name))
}
