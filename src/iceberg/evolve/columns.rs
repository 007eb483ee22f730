//! Adding, dropping, renaming and altering columns. Files know a column by its id, which is never
//! given out twice.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{
    FormatVersion, ListType, Literal, MapType, NestedField, NestedFieldRef, PrimitiveLiteral,
    PrimitiveType, Schema, StructType, TableMetadataBuilder, Type,
};

use super::{ColumnPath, Part, children};
use crate::error::Result;
use crate::iceberg::Table;
use crate::iceberg::define::{Ids, check_version};
use crate::iceberg::name_mapping::Mapping;
use crate::iceberg::plan::live_deletes;
use crate::iceberg::properties::{COLUMN_METRICS, NAME_MAPPING};
use crate::iceberg::read::Column;
use crate::iceberg::types::{MAX_TYPE_DEPTH, sql_name};

#[derive(Debug, Clone)]
pub enum ColumnChange {
    /// The field's name and id are ignored.
    Add(NestedField, Option<Place>),
    Drop,
    Rename(Part),
    Retype(Type),
    Require(bool),
    Comment(Option<String>),
    /// What a write that leaves the column out stores from now on.
    Default(Option<Literal>),
    Move(Place),
}

#[derive(Debug, Clone)]
pub enum Place {
    First,
    After(Part),
}

pub async fn change(
    table: &Table,
    path: &ColumnPath,
    change: &ColumnChange,
) -> Result<Vec<TableUpdate>> {
    let schema = table.schema();
    let mut trail = match change {
        ColumnChange::Add(field, place) => return add(table, path, field, place.as_ref()),
        _ => path.trail(schema)?,
    };
    let Some(old) = trail.pop() else { bail!(Syntax, "a column needs a name") };
    if !matches!(change, ColumnChange::Comment(_)) {
        refuse_map_keys(path, &[&trail[..], std::slice::from_ref(&old)].concat())?;
    }
    let mut siblings =
        trail.last().map_or(schema.as_struct().fields().into(), |p| children(&p.field_type));
    let at = siblings.iter().position(|field| field.id == old.id).unwrap_or_default();
    let is_member = trail.last().is_none_or(|parent| parent.field_type.is_struct());
    let mut field = NestedField::clone(&old);
    match change {
        ColumnChange::Retype(kind) => promote(path, &mut field, kind)?,
        ColumnChange::Require(true) if !old.required => bail!(
            InvalidArgument,
            "column \"{path}\" can't become NOT NULL: its files and snapshots may hold nulls"
        ),
        ColumnChange::Require(false)
            if holds_any(&old, &schema.identifier_field_ids().collect()) =>
        {
            bail!(InvalidArgument, "column \"{path}\" is in the primary key, so it stays NOT NULL")
        }
        ColumnChange::Require(required) => field.required = *required,
        _ if !is_member => bail!(
            InvalidArgument,
            "\"{path}\" is a part of a list or a map, so only its type and NOT NULL can change"
        ),
        ColumnChange::Comment(comment) => field.doc = comment.clone(),
        ColumnChange::Default(default) => field.write_default = default.clone(),
        ColumnChange::Rename(to) => {
            let others: Vec<_> =
                siblings.iter().filter(|other| other.id != old.id).cloned().collect();
            field.name = free_name(to, &others, trail.is_empty())?;
        }
        ColumnChange::Drop => check_unused(table, path, &old, siblings.len()).await?,
        ColumnChange::Add(..) | ColumnChange::Move(_) => {}
    }
    siblings[at] = Arc::new(field);
    match change {
        ColumnChange::Drop => _ = siblings.remove(at),
        ColumnChange::Move(place) => {
            if matches!(place, Place::After(part) if part.find(&siblings, |f| &f.name) == Some(&old))
            {
                bail!(InvalidArgument, "column \"{path}\" can't be moved after itself");
            }
            let moved = siblings.remove(at);
            siblings.insert(position(&siblings, Some(place))?, moved);
        }
        _ => {}
    }
    with_fields(table, &trail, siblings)
}

fn add(
    table: &Table,
    path: &ColumnPath,
    field: &NestedField,
    place: Option<&Place>,
) -> Result<Vec<TableUpdate>> {
    let Some((name, outer)) = path.0.split_last() else { bail!(Syntax, "a column needs a name") };
    let outer = ColumnPath(outer.into());
    let mut trail = outer.trail(table.schema())?;
    // A list or a map of structs stands for those structs.
    if let Some(parent) = trail.last().filter(|parent| !parent.field_type.is_struct()) {
        let inner = children(&parent.field_type).pop().filter(|inner| inner.field_type.is_struct());
        let kind = sql_name(&parent.field_type);
        trail.push(
            inner.ok_or_else(|| {
                err!(InvalidArgument, "column \"{outer}\" is {kind}, not a struct")
            })?,
        );
    }
    refuse_map_keys(path, &trail)?;
    let mut siblings = (trail.last())
        .map_or(table.schema().as_struct().fields().into(), |p| children(&p.field_type));
    let name = free_name(name, &siblings, trail.is_empty())?;
    if field.required && field.write_default.is_none() {
        bail!(
            InvalidArgument,
            "column \"{path}\" can't be NOT NULL without a DEFAULT: the rows that exist have no value for it"
        );
    }
    if trail.len() + depth(&field.field_type) > MAX_TYPE_DEPTH {
        bail!(TooComplex, "a type nests more than {MAX_TYPE_DEPTH} deep");
    }
    let field = NestedField { name, initial_default: field.write_default.clone(), ..field.clone() };
    let field = Ids { last: table.metadata().last_column_id() }.field(&field, None)?;
    siblings.insert(position(&siblings, place)?, field);
    with_fields(table, &trail, siblings)
}

fn depth(kind: &Type) -> usize {
    1 + children(kind).iter().map(|field| depth(&field.field_type)).max().unwrap_or(0)
}

/// Other engines ignore case, so they couldn't tell two names apart by it.
fn free_name(name: &Part, siblings: &[NestedFieldRef], is_top_level: bool) -> Result<String> {
    let name = name.folded();
    if let Some(taken) =
        siblings.iter().find(|field| field.name.to_lowercase() == name.to_lowercase())
    {
        bail!(DuplicateColumn, "column \"{}\" already exists", taken.name);
    }
    if is_top_level && Column::HIDDEN.iter().any(|hidden| hidden.name() == name) {
        bail!(DuplicateColumn, "the column name \"{name}\" is reserved");
    }
    Ok(name)
}

fn position(siblings: &[NestedFieldRef], place: Option<&Place>) -> Result<usize> {
    Ok(match place {
        None => siblings.len(),
        Some(Place::First) => 0,
        Some(Place::After(part)) => {
            let found = part.find(siblings, |field| &field.name);
            let at = siblings.iter().position(|field| Some(field) == found);
            at.ok_or_else(|| {
                err!(UndefinedColumn, "there is no column \"{}\" to come after", part.folded())
            })? + 1
        }
    })
}

fn refuse_map_keys(path: &ColumnPath, trail: &[NestedFieldRef]) -> Result<()> {
    let is_key = |pair: &[NestedFieldRef]| matches!(&*pair[0].field_type, Type::Map(map) if map.key_field.id == pair[1].id);
    if trail.windows(2).any(is_key) {
        bail!(
            InvalidArgument,
            "\"{path}\" is in a map's key, and a change could make two keys equal"
        );
    }
    Ok(())
}

fn promote(path: &ColumnPath, field: &mut NestedField, to: &Type) -> Result<()> {
    use PrimitiveType as P;
    let (from, wanted) = (sql_name(&field.field_type), sql_name(to));
    match (field.field_type.as_primitive_type(), to.as_primitive_type()) {
        _ if from == wanted => return Ok(()),
        (Some(P::Int), Some(P::Long)) | (Some(P::Float), Some(P::Double)) => {}
        (
            Some(P::Decimal { precision, scale }),
            Some(P::Decimal { precision: wider, scale: same }),
        ) if wider > precision && same == scale => {}
        _ => bail!(
            TypeMismatch,
            "column \"{path}\" can't change from {from} to {wanted}: the safe changes are int to \
             bigint, float to double, and a decimal to more digits of the same scale"
        ),
    }
    *field.field_type = to.clone();
    for default in [&mut field.initial_default, &mut field.write_default].into_iter().flatten() {
        match default {
            Literal::Primitive(PrimitiveLiteral::Int(value)) => *default = Literal::long(*value),
            Literal::Primitive(PrimitiveLiteral::Float(value)) => {
                *default = Literal::double(value.0)
            }
            _ => {}
        }
    }
    Ok(())
}

fn holds_any(field: &NestedField, ids: &HashSet<i32>) -> bool {
    ids.contains(&field.id) || children(&field.field_type).iter().any(|inner| holds_any(inner, ids))
}

async fn check_unused(
    table: &Table,
    path: &ColumnPath,
    field: &NestedField,
    siblings: usize,
) -> Result<()> {
    if siblings == 1 {
        bail!(
            InvalidArgument,
            "\"{path}\" is the only column of its table or struct, which needs one"
        );
    }
    let metadata = table.metadata();
    let deletes = live_deletes(table).await?;
    let equality_ids: HashSet<i32> =
        deletes.iter().flat_map(|entry| &entry.file.equality_ids).copied().collect();
    let uses = [
        (
            metadata.default_partition_spec().fields().iter().map(|f| f.source_id).collect(),
            "the table is partitioned by it; DROP PARTITION FIELD first",
        ),
        (
            metadata.default_sort_order().fields.iter().map(|f| f.source_id).collect(),
            "the table is sorted by it; change the order with WRITE ORDERED BY or WRITE UNORDERED first",
        ),
        (
            table.schema().identifier_field_ids().collect(),
            "it is in the primary key; DROP IDENTIFIER FIELDS first",
        ),
        (equality_ids, "equality deletes match rows by it; run rewrite_data_files first"),
    ];
    match uses.iter().find(|(ids, _)| holds_any(field, ids)) {
        Some((_, reason)) => bail!(Depended, "column \"{path}\" can't be dropped: {reason}"),
        None => Ok(()),
    }
}

/// Makes `fields` those of the last of `trail`, or of the table.
fn with_fields(
    table: &Table,
    trail: &[NestedFieldRef],
    mut fields: Vec<NestedFieldRef>,
) -> Result<Vec<TableUpdate>> {
    let old = table.schema();
    for (level, parent) in trail.iter().enumerate().rev() {
        let kind = match (&*parent.field_type, &fields[..]) {
            (Type::List(_), [element]) => Type::List(ListType::new(element.clone())),
            (Type::Map(_), [key, value]) => Type::Map(MapType::new(key.clone(), value.clone())),
            _ => Type::Struct(StructType::new(fields)),
        };
        let changed =
            Arc::new(NestedField { field_type: Box::new(kind), ..NestedField::clone(parent) });
        fields = trail[..level]
            .last()
            .map_or(old.as_struct().fields().into(), |p| children(&p.field_type));
        fields
            .iter_mut()
            .filter(|field| field.id == changed.id)
            .for_each(|field| *field = changed.clone());
    }
    let new = Schema::builder()
        .with_fields(fields)
        .with_identifier_field_ids(old.identifier_field_ids())
        .build()?;
    check_version(&new, table.metadata().format_version())?;

    // A column's metrics mode is kept under its name.
    let (mut removals, mut updates) = (Vec::new(), HashMap::new());
    for (key, mode) in table.metadata().properties() {
        let Some(id) = key.strip_prefix(COLUMN_METRICS).and_then(|name| old.field_id_by_name(name))
        else {
            continue;
        };
        if new.name_by_field_id(id) != old.name_by_field_id(id) {
            removals.push(key.clone());
            updates.extend(
                new.name_by_field_id(id)
                    .map(|name| (format!("{COLUMN_METRICS}{name}"), mode.clone())),
            );
        }
    }
    // Other engines add files by the mapping as they find it.
    if table.name_mapping().is_some() {
        updates.insert(NAME_MAPPING.into(), Mapping::after_change(table, &new).to_json()?);
    }
    let properties =
        [TableUpdate::RemoveProperties { removals }, TableUpdate::SetProperties { updates }];
    Ok(use_schema(new).into_iter().chain(properties).collect())
}

pub(super) fn use_schema(schema: Schema) -> Vec<TableUpdate> {
    let schema_id = TableMetadataBuilder::LAST_ADDED;
    vec![TableUpdate::AddSchema { schema }, TableUpdate::SetCurrentSchema { schema_id }]
}

pub fn check_defaults(schema: &Schema, version: FormatVersion) -> Result<()> {
    let with_default =
        schema.field_id_to_fields().values().find(|field| field.write_default.is_some());
    match with_default.filter(|_| version < FormatVersion::V3) {
        Some(field) => bail!(
            InvalidArgument,
            "the DEFAULT of column \"{}\" needs the table property 'format-version'='3'",
            field.name
        ),
        None => Ok(()),
    }
}
