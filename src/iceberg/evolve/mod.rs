//! Changing a table's definition without rewriting its data ("Schema Evolution" and "Partition
//! Evolution" in the spec). A change that could misread the files that exist is refused.

mod columns;
mod key;
mod layout;
mod properties;
mod refs;

use iceberg::TableUpdate;
use iceberg::spec::{NestedFieldRef, Schema, Transform, Type};

pub use self::columns::{ColumnChange, Place, check_defaults};
pub use self::layout::{PartitionField, SortKey, bind_order, bind_spec, usual_field_name};
pub(super) use self::properties::restore_v1_refs;
pub use self::refs::{IfExists, RefChange, RefDefinition};
use super::Table;
use super::commit::Operation;
use super::properties::Distribution;
use crate::catalog::Properties;
use crate::error::Result;

/// One part of a column's name. Unless it is `exact`, it also matches in another case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    pub name: String,
    pub exact: bool,
}

impl Part {
    /// The name that it gives to something new.
    pub fn folded(&self) -> String {
        if self.exact { self.name.clone() } else { self.name.to_lowercase() }
    }

    /// An exact match wins, then the name in lower case, then any other spelling.
    pub fn find<'a, T>(&self, items: &'a [T], name: impl Fn(&T) -> &str) -> Option<&'a T> {
        let lower = self.name.to_lowercase();
        let loosely =
            |same: &dyn Fn(&str) -> bool| items.iter().find(|item| !self.exact && same(name(item)));
        (items.iter().find(|item| name(item) == self.name))
            .or_else(|| loosely(&|name| name == lower))
            .or_else(|| loosely(&|name| name.to_lowercase() == lower))
    }
}

/// A column, or a field within one. A list's is `element`, and a map's are `key` and `value`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ColumnPath(pub Vec<Part>);

impl std::fmt::Display for ColumnPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.iter().map(Part::folded).collect::<Vec<_>>().join("."))
    }
}

/// The fields directly within a type.
pub fn children(kind: &Type) -> Vec<NestedFieldRef> {
    match kind {
        Type::Struct(members) => members.fields().into(),
        Type::List(list) => vec![list.element_field.clone()],
        Type::Map(map) => vec![map.key_field.clone(), map.value_field.clone()],
        Type::Primitive(_) | Type::Variant(_) => Vec::new(),
    }
}

impl ColumnPath {
    /// The fields that lead to it, outermost first. As in Spark, `element` and `value` may be left
    /// out before a member of a struct.
    pub fn trail(&self, schema: &Schema) -> Result<Vec<NestedFieldRef>> {
        let (mut trail, mut fields) =
            (Vec::<NestedFieldRef>::new(), schema.as_struct().fields().to_vec());
        for part in &self.0 {
            let is_container = trail.last().is_some_and(|outer| !outer.field_type.is_struct());
            if part.find(&fields, |field| &field.name).is_none()
                && let Some(inner) =
                    fields.last().filter(|last| is_container && last.field_type.is_struct())
            {
                trail.push(inner.clone());
                fields = children(&inner.field_type);
            }
            let Some(found) = part.find(&fields, |field| &field.name).cloned() else {
                bail!(UndefinedColumn, "column \"{self}\" does not exist");
            };
            fields = children(&found.field_type);
            trail.push(found);
        }
        Ok(trail)
    }

    pub fn field(&self, schema: &Schema) -> Result<NestedFieldRef> {
        self.trail(schema)?.pop().ok_or_else(|| err!(Syntax, "a column needs a name"))
    }
}

/// A transform of a column, which may be the identity.
#[derive(Debug, Clone)]
pub struct Term {
    pub transform: Transform,
    pub column: ColumnPath,
}

#[derive(Debug, Clone)]
pub enum Change {
    Column(ColumnPath, ColumnChange),
    /// Replaces the identifier fields.
    SetKey(Vec<ColumnPath>),
    /// The same, for a table that has none.
    AddKey(Vec<ColumnPath>),
    /// With no columns, all of it.
    DropFromKey(Vec<ColumnPath>),
    /// A field is removed by its term, or by its name as an identity term.
    Partitioning {
        remove: Option<Term>,
        add: Option<PartitionField>,
    },
    /// No keys make the table unsorted. No distribution leaves it as it is.
    Write {
        order: Vec<SortKey>,
        distribution: Option<Distribution>,
    },
    SetProperties(Properties),
    UnsetProperties(Vec<String>),
    Ref(String, RefChange),
}

impl Change {
    /// What makes the change, in order.
    pub async fn operations(&self, table: &Table) -> Result<Vec<Operation>> {
        if !matches!(self, Self::SetProperties(_)) {
            table.require_writable()?;
        }
        let updates = match self {
            Self::Column(path, change) => columns::change(table, path, change).await?,
            Self::AddKey(_) if table.schema().identifier_field_ids().len() > 0 => {
                bail!(InvalidQuery, "a table can have only one primary key")
            }
            Self::SetKey(paths) | Self::AddKey(paths) => key::set(table, paths)?,
            Self::DropFromKey(paths) => key::drop_from(table, paths)?,
            Self::Partitioning { remove, add } => {
                layout::repartition(table, remove.as_ref(), add.as_ref())?
            }
            Self::Write { order, distribution } => layout::reorder(table, order, *distribution)?,
            Self::SetProperties(values) => properties::set(table, values).await?,
            Self::UnsetProperties(keys) => properties::unset(keys)?,
            Self::Ref(name, change) => return refs::change(table, name, change).await,
        };
        Ok(vec![Operation::Alter(updates)])
    }
}

/// The same as `steps` that each change a column, without the schemas on the way to the last.
pub fn in_one_schema(steps: Vec<Operation>) -> Operation {
    let mut all = Vec::new();
    for step in steps {
        let Operation::Alter(updates) = step else { continue };
        all.retain(|update| {
            !matches!(update, TableUpdate::AddSchema { .. } | TableUpdate::SetCurrentSchema { .. })
        });
        all.extend(updates);
    }
    Operation::Alter(all)
}
