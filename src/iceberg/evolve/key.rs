//! Choosing a table's primary key ("Identifier Field IDs" in the spec).

use std::collections::HashSet;

use iceberg::TableUpdate;
use iceberg::spec::{PrimitiveType, Schema};

use super::ColumnPath;
use super::columns::use_schema;
use crate::error::Result;
use crate::iceberg::Table;
use crate::iceberg::types::sql_name;

pub fn set(table: &Table, paths: &[ColumnPath]) -> Result<Vec<TableUpdate>> {
    let mut ids = HashSet::new();
    for path in paths {
        let (trail, field) = (path.trail(table.schema())?, path.field(table.schema())?);
        let fault = match field.field_type.as_primitive_type() {
            None | Some(PrimitiveType::Float | PrimitiveType::Double) => {
                format!("it is {}", sql_name(&field.field_type))
            }
            _ if trail.iter().any(|field| !field.required) => "it may be null".into(),
            _ if table.schema().accessor_by_field_id(field.id).is_none() => {
                "it is within a list or a map".into()
            }
            _ if ids.insert(field.id) => continue,
            _ => bail!(DuplicateColumn, "column \"{path}\" is given more than once"),
        };
        bail!(InvalidArgument, "column \"{path}\" can't be in the key: {fault}");
    }
    with_key(table, ids)
}

pub fn drop_from(table: &Table, paths: &[ColumnPath]) -> Result<Vec<TableUpdate>> {
    let mut ids: HashSet<_> = table.schema().identifier_field_ids().collect();
    if ids.is_empty() && paths.is_empty() {
        bail!(UndefinedObject, "the table has no primary key");
    }
    for path in paths {
        if !ids.remove(&path.field(table.schema())?.id) {
            bail!(InvalidArgument, "column \"{path}\" is not an identifier field");
        }
    }
    with_key(table, if paths.is_empty() { HashSet::new() } else { ids })
}

fn with_key(table: &Table, ids: HashSet<i32>) -> Result<Vec<TableUpdate>> {
    if ids.is_empty() && table.properties()?.upsert {
        bail!(Depended, "'write.upsert.enabled' needs the primary key; unset it first");
    }
    let fields = table.schema().as_struct().fields().iter().cloned();
    Ok(use_schema(Schema::builder().with_fields(fields).with_identifier_field_ids(ids).build()?))
}
