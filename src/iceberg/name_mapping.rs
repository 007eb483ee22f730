//! Growing a table's name mapping, which gives ids to the columns of files that have none ("Column
//! Projection" in the spec).
//!
//! A name that the mapping has keeps its meaning for good, since files that were added earlier
//! rely on it.

use iceberg::spec::{MappedField, NameMapping, NestedFieldRef, Schema};

use super::Table;
use super::evolve::children;
use crate::error::Result;

/// One level of a name mapping.
#[derive(Default)]
pub struct Mapping(Vec<Mapped>);

pub(super) struct Mapped {
    id: Option<i32>,
    pub names: Vec<String>,
    pub within: Mapping,
}

impl Mapping {
    /// With an entry for each of the table's columns.
    pub fn of(table: &Table) -> Self {
        Self::stored(table).covering(table.schema(), &|_| true)
    }

    /// With the names that are new in `schema`.
    pub fn after_change(table: &Table, schema: &Schema) -> Self {
        let is_new = |id| table.schema().name_by_field_id(id) != schema.name_by_field_id(id);
        Self::stored(table).covering(schema, &is_new)
    }

    fn stored(table: &Table) -> Self {
        fn read<'a>(fields: impl Iterator<Item = &'a MappedField>) -> Mapping {
            let mapped = |field: &MappedField| Mapped {
                id: field.field_id(),
                names: field.names().into(),
                within: read(field.fields().iter().map(AsRef::as_ref)),
            };
            Mapping(fields.map(mapped).collect())
        }
        read(table.name_mapping().into_iter().flat_map(NameMapping::fields))
    }

    fn covering(mut self, schema: &Schema, is_wanted: &dyn Fn(i32) -> bool) -> Self {
        self.cover(schema.as_struct().fields(), is_wanted);
        self
    }

    /// Gives each wanted field an entry, with its own name if that is free.
    fn cover(&mut self, fields: &[NestedFieldRef], is_wanted: &dyn Fn(i32) -> bool) {
        for field in fields {
            if is_wanted(field.id) {
                let is_free = self.id_of(&field.name).is_none();
                self.entry(field.id).names.extend(is_free.then(|| field.name.clone()));
            }
            if let Some(entry) = self.0.iter_mut().find(|entry| entry.id == Some(field.id)) {
                entry.within.cover(&children(&field.field_type), is_wanted);
            }
        }
    }

    pub(super) fn id_of(&self, name: &str) -> Option<i32> {
        self.0.iter().find(|entry| entry.names.iter().any(|known| known == name))?.id
    }

    pub(super) fn entry(&mut self, id: i32) -> &mut Mapped {
        let at = self.0.iter().position(|entry| entry.id == Some(id)).unwrap_or_else(|| {
            self.0.push(Mapped { id: Some(id), names: Vec::new(), within: Self::default() });
            self.0.len() - 1
        });
        &mut self.0[at]
    }

    pub fn to_json(&self) -> Result<String> {
        fn write(mapping: &Mapping) -> Vec<MappedField> {
            mapping
                .0
                .iter()
                .map(|entry| MappedField::new(entry.id, entry.names.clone(), write(&entry.within)))
                .collect()
        }
        Ok(serde_json::to_string(&NameMapping::new(write(self)))?)
    }
}
