//! The tables, views and functions of the `.sql` files beside this one, parsed once.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use sqlparser::ast::Ident;

use crate::error::Result;
use crate::sql::names::{INFORMATION_SCHEMA, PG_CATALOG};
use crate::sql::parser::{Definition, parse_definitions};
use crate::sql::syntax::fold;

/// The schema of what only these definitions may name.
pub const PRIVATE: &str = "tarn";

const FILES: [(&str, &str); 6] = [
    (PRIVATE, include_str!("facts.sql")),
    (PG_CATALOG, include_str!("catalogs.sql")),
    (PG_CATALOG, include_str!("absent.sql")),
    (PG_CATALOG, include_str!("views.sql")),
    (PG_CATALOG, include_str!("functions.sql")),
    (INFORMATION_SCHEMA, include_str!("information_schema.sql")),
];

/// A schema and a name in it.
pub type Key = (&'static str, String);

#[derive(Default)]
pub struct Definitions {
    pub relations: BTreeMap<Key, Definition>,
    /// One for each number of arguments.
    pub functions: BTreeMap<Key, Vec<Definition>>,
}

pub fn definitions() -> Result<&'static Definitions> {
    static PARSED: LazyLock<Result<Definitions>> = LazyLock::new(|| {
        let mut all = Definitions::default();
        for (schema, text) in FILES {
            for definition in parse_definitions(text)? {
                let key = (schema, definition.name.clone());
                match definition.is_function {
                    true => all.functions.entry(key).or_default().push(definition),
                    false => _ = all.relations.insert(key, definition),
                }
            }
        }
        Ok(all)
    });
    PARSED.as_ref().map_err(Clone::clone)
}

/// What a name would mean here. A bare one is in `pg_catalog`.
pub fn key(parts: &[Ident]) -> Option<Key> {
    let (name, qualifiers) = parts.split_last()?;
    let schema = match qualifiers {
        [] => PG_CATALOG,
        [schema] | [_, schema] => [PG_CATALOG, INFORMATION_SCHEMA, PRIVATE]
            .into_iter()
            .find(|known| *known == fold(schema))?,
        _ => return None,
    };
    Some((schema, fold(name)))
}

impl Definitions {
    /// The table or view that a statement means by this name.
    pub fn relation(&self, parts: &[Ident]) -> Option<Key> {
        key(parts).filter(|key| key.0 != PRIVATE && self.relations.contains_key(key))
    }
}
