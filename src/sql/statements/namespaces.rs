//! Creating and dropping catalogs and namespaces.

use sqlparser::ast::Ident;

use super::Context;
use crate::auth::{Privilege, Scope};
use crate::catalog::{DEFAULT_CATALOG, ObjectKind, Properties};
use crate::error::Result;
use crate::iceberg::commit::Fate;
use crate::sql::names::joined;

use crate::sql::syntax::{Name, fold};
use crate::sql::transaction::{FullName, refuse_reserved};

impl Context<'_> {
    /// The change runs as a task of its own, so that a cancel can't leave it half done.
    pub(super) async fn create_catalog(
        &mut self,
        name: &Ident,
        if_not_exists: bool,
        properties: &Properties,
    ) -> Result<()> {
        self.transaction.rights.require_external("CREATE CATALOG")?;
        match self.find_catalog(name) {
            Some(found) if if_not_exists => {
                self.notices.push(format!("catalog \"{found}\" already exists, skipping"))
            }
            Some(found) => bail!(DuplicateCatalog, "catalog \"{found}\" already exists"),
            None => {
                let (engine, name, properties) =
                    (self.engine.clone(), fold(name), properties.clone());
                refuse_reserved(&name)?;
                let user = self.transaction.rights.user.clone();
                let create = async move {
                    engine.catalogs.create(&name, properties).await?;
                    engine.auth.reset_grants(Scope::new(&name, "", ""), Some(user.as_str())).await
                };
                self.engine.spawn(create).await??;
            }
        }
        Ok(())
    }

    pub(super) async fn drop_catalog(&mut self, name: &Ident, if_exists: bool) -> Result<()> {
        if if_exists && self.find_catalog(name).is_none() {
            self.notices.push(format!("catalog \"{}\" does not exist, skipping", fold(name)));
            return Ok(());
        }
        let (engine, name) = (self.engine.clone(), self.catalog(name)?);
        let scope = Scope::new(&name, "", "");
        self.transaction.require(Privilege::Owner, &scope)?;
        if name == self.settings.catalog && name != DEFAULT_CATALOG {
            bail!(InUse, "\"{name}\" is the current catalog; USE CATALOG another first");
        }
        let remove = async move {
            engine.catalogs.remove(&name).await?;
            engine.pipelines.store.drop_connectors(&name, None).await?;
            engine.journal.forget(&scope).await?;
            engine.auth.reset_grants(scope, None).await
        };
        self.engine.spawn(remove).await?
    }

    /// The catalog of `[catalog.]namespace`, and the namespace's levels as one name.
    fn split_namespace(&self, name: &Name) -> (String, Ident) {
        match &name.0[..] {
            [first, levels @ ..]
                if !levels.is_empty()
                    && let Some(catalog) = self.find_catalog(first) =>
            {
                (catalog, joined(levels))
            }
            levels => (self.settings.catalog.clone(), joined(levels)),
        }
    }

    pub(super) async fn create_namespace(
        &mut self,
        name: &Name,
        if_not_exists: bool,
        properties: &Properties,
    ) -> Result<()> {
        let (catalog, own) = self.split_namespace(name);
        // Else a misspelt catalog would become a namespace.
        if let [first, _, ..] = &name.0[..]
            && self.find_namespace(&catalog, first).await?.is_none()
        {
            self.catalog(first)?;
        }
        match self.find_namespace(&catalog, &own).await? {
            Some(_) if if_not_exists => {
                self.notices.push(format!("namespace \"{name}\" already exists, skipping"))
            }
            Some(_) => bail!(DuplicateNamespace, "namespace \"{name}\" already exists"),
            None => {
                self.transaction.create_namespace(&catalog, &fold(&own), properties.clone()).await?
            }
        }
        Ok(())
    }

    pub(super) async fn drop_namespace(
        &mut self,
        name: &Name,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        let (catalog, own) = self.split_namespace(name);
        let namespace = match self.find_namespace(&catalog, &own).await? {
            Some(namespace) if cascade => namespace,
            Some(namespace) => {
                self.transaction.drop_namespace(&catalog, &namespace).await?;
                return match self.connector_names(&catalog, &namespace).await?.pop() {
                    Some(held) => bail!(
                        Depended,
                        "namespace \"{name}\" still holds \"{held}\"; drop it first, or add CASCADE"
                    ),
                    None => Ok(()),
                };
            }
            None if if_exists => {
                self.notices.push(format!("namespace \"{name}\" does not exist, skipping"));
                return Ok(());
            }
            None => bail!(UndefinedNamespace, "namespace \"{name}\" does not exist"),
        };
        self.transaction.require(Privilege::Owner, &Scope::new(&catalog, &namespace, ""))?;
        let within = self.transaction.namespaces(&catalog, Some(&namespace)).await?;
        let mut connectors = Vec::new();
        // In reverse, a namespace comes after those within it.
        for namespace in within.into_iter().rev().chain([namespace]) {
            for (object, kind) in self.transaction.objects(&catalog, &namespace).await? {
                let name = FullName::new(&catalog, &namespace, &object);
                match kind {
                    ObjectKind::View => self.transaction.move_view(&name, None).await?,
                    ObjectKind::Table | ObjectKind::Hudi => {
                        self.transaction.dispose(&name, Fate::Dropped).await?
                    }
                }
            }
            self.transaction.drop_namespace(&catalog, &namespace).await?;
            let names = self.connector_names(&catalog, &namespace).await?.into_iter();
            connectors.extend(names.map(|name| FullName::new(&catalog, &namespace, &name)));
        }
        for name in connectors {
            self.drop_connector(&name).await?;
        }
        Ok(())
    }
}
