//! Resolving the names that statements use for catalogs, namespaces and tables.
//!
//! An unquoted name ignores case, and an exact match wins. A catalog also serves as a schema: `a.t`
//! is in namespace `a` of the current catalog if that exists, else in `a`'s default one.
//! In `a.b.t`, `a` is a catalog if there is one, else the namespace around `b`.

use sqlparser::ast::Ident;

use super::statements::Context;
use super::syntax::{Name, fold};
use super::transaction::FullName;
use crate::auth::Privilege;
use crate::catalog::{DEFAULT_CATALOG, DEFAULT_NAMESPACE, TEMPORARY};
use crate::error::{ErrorKind, Result};
use crate::exec::rows::find_name;
use crate::iceberg::Version;

pub const INFORMATION_SCHEMA: &str = "information_schema";
pub const PG_CATALOG: &str = "pg_catalog";

/// They mean the default catalog and its namespace, unless something has that name.
const FLINK_CATALOG: &str = "default_catalog";
const FLINK_NAMESPACE: &str = "default_database";

fn pick(known: Vec<String>, ident: &Ident) -> Option<String> {
    find_name(known.iter().map(String::as_str), ident).map(|at| known[at].clone())
}

/// The levels of a nested namespace as its one name, which ignores case unless a level is quoted.
pub fn joined(levels: &[Ident]) -> Ident {
    match levels.iter().any(|level| level.quote_style.is_some()) {
        true => Ident::with_quote('"', Name(levels.into()).to_string()),
        false => Ident::new(
            levels.iter().map(|level| level.value.as_str()).collect::<Vec<_>>().join("."),
        ),
    }
}

impl Context<'_> {
    pub(super) fn find_catalog(&self, ident: &Ident) -> Option<String> {
        let flinks = || (fold(ident) == FLINK_CATALOG).then(|| DEFAULT_CATALOG.into());
        pick(self.engine.catalogs.names(), ident).or_else(flinks)
    }

    pub(super) fn catalog(&self, ident: &Ident) -> Result<String> {
        self.find_catalog(ident)
            .ok_or_else(|| err!(UndefinedCatalog, "catalog \"{}\" does not exist", fold(ident)))
    }

    pub(super) async fn find_namespace(
        &mut self,
        catalog: &str,
        ident: &Ident,
    ) -> Result<Option<String>> {
        if self.transaction.find_namespace(catalog, &ident.value).await?.is_some() {
            return Ok(Some(ident.value.clone()));
        }
        // Level by level, so that only the namespaces along the way are listed.
        let (ends, mut found) = (ident.value.match_indices('.').map(|(at, _)| at), None::<String>);
        for end in ends.chain([ident.value.len()]).collect::<Vec<_>>() {
            let known = self.transaction.namespaces_in(catalog, found.as_deref()).await?;
            found = pick(
                known.into_iter().collect(),
                &Ident { value: ident.value[..end].into(), ..ident.clone() },
            );
            if found.is_none() {
                break;
            }
        }
        let is_flinks = catalog == DEFAULT_CATALOG && fold(ident) == FLINK_NAMESPACE;
        if found.is_none()
            && is_flinks
            && self.transaction.find_namespace(catalog, DEFAULT_NAMESPACE).await?.is_some()
        {
            return Ok(Some(DEFAULT_NAMESPACE.into()));
        }
        Ok(found)
    }

    /// The catalog and the namespace that `parts` name. No parts name the current ones.
    pub(super) async fn namespace(&mut self, parts: &[Ident]) -> Result<(String, String)> {
        self.namespace_from(self.home().0, parts).await
    }

    /// The catalog and namespace that names are looked up in: within a view, the view's.
    pub(super) fn home(&self) -> (String, String) {
        let own = || (self.settings.catalog.clone(), self.settings.namespace.clone());
        self.views.innermost_home().unwrap_or_else(own)
    }

    /// The same, with `home` in place of the current catalog.
    pub(super) async fn namespace_from(
        &mut self,
        home: String,
        parts: &[Ident],
    ) -> Result<(String, String)> {
        let exactly = |name: &str| Ident::with_quote('"', name);
        let (catalog, namespace) = match parts {
            [] => (home, exactly(&self.home().1)),
            [only] if fold(only) == TEMPORARY && self.sees_temporary_tables() => {
                return Ok((TEMPORARY.into(), TEMPORARY.into()));
            }
            [only] => match (self.find_namespace(&home, only).await, self.find_catalog(only)) {
                (Ok(Some(namespace)), _) => return Ok((home, namespace)),
                (_, Some(catalog)) => {
                    let namespace = exactly(&self.engine.catalogs.default_namespace(&catalog));
                    (catalog, namespace)
                }
                (_, None) => (home, only.clone()),
            },
            [first, levels @ ..] => match self.catalog(first) {
                Ok(catalog) => (catalog, joined(levels)),
                Err(_) if self.find_namespace(&home, first).await?.is_some() => {
                    (home, joined(parts))
                }
                Err(error) => return Err(error),
            },
        };
        match self.find_namespace(&catalog, &namespace).await? {
            Some(namespace) => Ok((catalog, namespace)),
            None => bail!(
                UndefinedNamespace,
                "namespace \"{}\" does not exist in catalog \"{catalog}\"",
                fold(&namespace)
            ),
        }
    }

    /// The table or view that `ident` names in a namespace, and whether it exists. If it doesn't, this is
    /// the name that a new table would get.
    pub(super) async fn table_in(
        &mut self,
        (catalog, namespace): (String, String),
        ident: &Ident,
    ) -> Result<(FullName, bool)> {
        let named = |name: &str| FullName::new(&catalog, &namespace, name);
        if self.transaction.kind(&named(&ident.value)).await?.is_some() {
            return Ok((named(&ident.value), true));
        }
        let found = pick(
            self.transaction.objects(&catalog, &namespace).await?.into_keys().collect(),
            ident,
        );
        Ok((named(&found.clone().unwrap_or_else(|| fold(ident))), found.is_some()))
    }

    pub(super) async fn locate(&mut self, parts: &[Ident]) -> Result<(FullName, bool)> {
        let Some((last, qualifiers)) = parts.split_last() else {
            bail!(Syntax, "a table needs a name")
        };
        let namespace = self.namespace(qualifiers).await?;
        self.table_in(namespace, last).await
    }

    fn sees_temporary_tables(&self) -> bool {
        self.settings.temporary.is_some() && self.views.innermost_home().is_none()
    }

    /// A bare name is looked for among temporary tables, and then along `search_path`.
    pub(super) async fn find_table(&mut self, parts: &[Ident]) -> Result<Option<FullName>> {
        let [bare] = parts else { return self.find_placed(parts).await };
        if self.sees_temporary_tables()
            && let (name, true) = self.table_in((TEMPORARY.into(), TEMPORARY.into()), bare).await?
        {
            return Ok(Some(name));
        }
        let mut found = self.find_placed(parts).await?;
        if self.views.innermost_home().is_none() {
            for namespace in self.settings.fallbacks.clone() {
                if found.is_none() {
                    found = self
                        .find_placed(&[Ident::with_quote('"', namespace), bare.clone()])
                        .await?;
                }
            }
        }
        Ok(found)
    }

    async fn find_placed(&mut self, parts: &[Ident]) -> Result<Option<FullName>> {
        match self.locate(parts).await {
            Ok((name, exists)) => Ok(exists.then_some(name)),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::UndefinedNamespace | ErrorKind::UndefinedCatalog
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn table(&mut self, name: &Name) -> Result<FullName> {
        match self.find_table(&name.0).await? {
            Some(found) => Ok(found),
            None if self.find_connector(name, Privilege::Usage).await?.is_some() => {
                bail!(WrongObject, "\"{name}\" is a connector table, and this needs a lake table")
            }
            None => bail!(UndefinedTable, "table \"{name}\" does not exist"),
        }
    }
}

/// Splits `t.branch_x`, `t.tag_x`, `t.snapshot_id_1` or `t.at_timestamp_1` into the table's name
/// and the version.
pub fn versioned(parts: &[Ident]) -> Option<(&[Ident], Version)> {
    let (last, table) = parts.split_last().filter(|(_, table)| !table.is_empty())?;
    let after = |prefix: &str| {
        let (start, rest) = last.value.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then(|| rest.to_owned())
    };
    let version = (after("branch_").map(Version::Branch))
        .or_else(|| after("tag_").map(Version::Tag))
        .or_else(|| after("snapshot_id_")?.parse().ok().map(Version::Snapshot))
        .or_else(|| after("at_timestamp_")?.parse().ok().map(Version::TimeMs));
    Some((table, version?))
}
