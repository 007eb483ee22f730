//! Fitting a file's columns to a table's, and growing the name mapping to match.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use iceberg::spec::{NestedFieldRef, PrimitiveType, Schema, Type};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type as Physical;

use crate::error::Result;
use crate::iceberg::evolve::{Part, children};
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::name_mapping::Mapping;
use crate::iceberg::properties::{MetricsMode, TableProperties};
use crate::iceberg::read::own_id;
use crate::iceberg::write::metrics::column_metrics;
use crate::iceberg::{Table, types};

/// What one Parquet column is to the table.
enum Leaf {
    Unused,
    Used {
        id: i32,
        /// Whether its statistics can be had in the units and the order of the table's type.
        has_bounds: bool,
    },
}

/// How a file may differ from its table.
#[derive(Clone, Copy)]
pub struct Leeway<'a> {
    /// The columns that it needn't have.
    pub from_folders: &'a HashSet<i32>,
    /// Whether a stored type may be cast to the table's, though Iceberg has no such promotion.
    pub promotes: fn(&DataType, &PrimitiveType) -> bool,
}

/// The fields within an Arrow type, under the names that Iceberg gives them.
fn parts(field: &Field) -> Vec<(&str, &FieldRef)> {
    match field.data_type() {
        DataType::Struct(members) => {
            members.iter().map(|member| (member.name().as_str(), member)).collect()
        }
        DataType::List(item) => vec![("element", item)],
        DataType::Map(entries, _) => ["key", "value"]
            .into_iter()
            .zip(parts(entries))
            .map(|(name, (_, part))| (name, part))
            .collect(),
        _ => Vec::new(),
    }
}

fn leaf_count(field: &Field) -> usize {
    parts(field).iter().map(|(_, part)| leaf_count(part)).sum::<usize>().max(1)
}

impl Mapping {
    /// What a footer tells of its file, which must fit the table.
    pub fn describe(
        &mut self,
        table: &Table,
        properties: &TableProperties,
        footer: &ArrowReaderMetadata,
        leeway: Leeway<'_>,
    ) -> Result<ContentFile> {
        let (schema, metadata) = (table.schema(), footer.metadata());
        let leaves = self.fit(schema, footer, leeway)?;
        let modes = leaves.iter().enumerate().map(|(at, leaf)| match leaf {
            Leaf::Unused => (0, MetricsMode::None),
            Leaf::Used { id, has_bounds } => {
                let mode =
                    properties.metrics_mode(schema.name_by_field_id(*id).unwrap_or_default(), at);
                (
                    *id,
                    if *has_bounds || mode == MetricsMode::None {
                        mode
                    } else {
                        MetricsMode::Counts
                    },
                )
            }
        });
        let groups = metadata.row_groups().iter();
        Ok(ContentFile {
            record_count: metadata.file_metadata().num_rows(),
            columns: column_metrics(schema, metadata, &Vec::from_iter(modes), &HashMap::new()),
            split_offsets: groups
                .filter_map(|group| Some(group.columns().first()?.byte_range().0 as i64))
                .collect(),
            sort_order_id: Some(0),
            ..ContentFile::default()
        })
    }

    /// Checks that the file reads as `schema`.
    fn fit(
        &mut self,
        schema: &Schema,
        footer: &ArrowReaderMetadata,
        leeway: Leeway<'_>,
    ) -> Result<Vec<Leaf>> {
        let stored =
            footer.schema().fields().iter().map(|field| (field.name().as_str(), field)).collect();
        let mut leaves = Vec::new();
        self.fit_level(schema.as_struct().fields(), stored, leeway, &mut leaves)?;
        for (at, leaf) in leaves.iter_mut().enumerate() {
            let Leaf::Used { id, has_bounds } = leaf else { continue };
            let column = footer.parquet_schema().column(at);
            let statistics =
                || footer.metadata().row_groups().iter().map(|group| group.column(at).statistics());
            // Old writers compared bytes as signed numbers.
            let is_misordered = statistics().flatten().any(|s| s.is_min_max_deprecated())
                && matches!(
                    column.physical_type(),
                    Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY
                );
            *has_bounds &= column.physical_type() != Physical::INT96 && !is_misordered;
            let may_have_nulls = column.self_type().is_optional()
                && statistics().any(|s| s.and_then(|s| s.null_count_opt()) != Some(0));
            if may_have_nulls && schema.field_by_id(*id).is_some_and(|field| field.required) {
                let name = schema.name_by_field_id(*id).unwrap_or_default();
                bail!(NotNull, "column \"{name}\" is NOT NULL, and the file may have nulls in it");
            }
        }
        Ok(leaves)
    }

    fn fit_level(
        &mut self,
        fields: &[NestedFieldRef],
        stored: Vec<(&str, &FieldRef)>,
        leeway: Leeway<'_>,
        leaves: &mut Vec<Leaf>,
    ) -> Result<()> {
        let mut found = HashSet::new();
        for (name, column) in stored {
            let by_name = Part { name: name.into(), exact: false }
                .find(fields, |field| &field.name)
                .map(|field| field.id);
            let id = match (own_id(column), self.id_of(name)) {
                (Some(own), _) if by_name != Some(own) => {
                    bail!(
                        InvalidArgument,
                        "column \"{name}\" has the field id {own}, which is not the table's for that name"
                    )
                }
                (None, Some(mapped)) if by_name.is_some_and(|id| id != mapped) => {
                    bail!(
                        InvalidArgument,
                        "the table's name mapping already takes \"{name}\" for an earlier column"
                    )
                }
                (own, mapped) => own.or(mapped).or(by_name),
            };
            let field = fields
                .iter()
                .find(|field| Some(field.id) == id && !leeway.from_folders.contains(&field.id));
            let Some(field) = field else {
                leaves.extend((0..leaf_count(column)).map(|_| Leaf::Unused));
                continue;
            };
            if !found.insert(field.id) {
                bail!(DuplicateColumn, "two of its columns stand for column \"{}\"", field.name);
            }
            let is_free = self.id_of(name).is_none();
            let entry = self.entry(field.id);
            entry.names.extend(is_free.then(|| name.to_owned()));
            match (&*field.field_type, column.data_type()) {
                (Type::Struct(_), DataType::Struct(_))
                | (Type::List(_), DataType::List(_))
                | (Type::Map(_), DataType::Map(..)) => entry.within.fit_level(
                    &children(&field.field_type),
                    parts(column),
                    leeway,
                    leaves,
                )?,
                (Type::Primitive(kind), stored)
                    if let Some(has_bounds) = reads_as(stored, kind) =>
                {
                    leaves.push(Leaf::Used { id: field.id, has_bounds })
                }
                (Type::Primitive(kind), stored) if (leeway.promotes)(stored, kind) => {
                    leaves.push(Leaf::Used { id: field.id, has_bounds: false })
                }
                (kind, stored) => bail!(
                    TypeMismatch,
                    "column \"{name}\" is {}, and the table has {}",
                    types::describe(stored),
                    types::sql_name(kind)
                ),
            }
        }
        let is_missing = |field: &&NestedFieldRef| {
            field.required
                && field.initial_default.is_none()
                && !found.contains(&field.id)
                && !leeway.from_folders.contains(&field.id)
        };
        match fields.iter().find(is_missing) {
            Some(field) => bail!(NotNull, "it lacks column \"{}\", which is NOT NULL", field.name),
            None => Ok(()),
        }
    }
}

/// `None` unless every stored value is one of `kind`; else whether its bounds carry over.
fn reads_as(stored: &DataType, kind: &PrimitiveType) -> Option<bool> {
    use {DataType as D, PrimitiveType as P};
    match (stored, kind) {
        (D::Int8 | D::Int16 | D::Int32, P::Int | P::Long) | (D::Float32, P::Double) => Some(true),
        (D::UInt8 | D::UInt16, P::Int | P::Long) | (D::UInt32, P::Long) | (D::Null, _) => {
            Some(false)
        }
        (D::Utf8View, P::String) => Some(true),
        (D::Decimal128(digits, places), P::Decimal { precision, scale }) => {
            (u32::from(*digits) <= *precision && i64::from(*places) == i64::from(*scale))
                .then_some(true)
        }
        (D::FixedSizeBinary(length), P::Fixed(wanted)) => {
            (u64::from(length.unsigned_abs()) == *wanted).then_some(true)
        }
        (D::FixedSizeBinary(_), P::Binary) | (D::Time32(_), P::Time) => Some(false),
        (D::Timestamp(unit, _), P::Timestamp | P::Timestamptz) => {
            Some(matches!(unit, TimeUnit::Millisecond | TimeUnit::Microsecond))
        }
        (D::Timestamp(unit, _), P::TimestampNs | P::TimestamptzNs) => {
            Some(*unit == TimeUnit::Nanosecond)
        }
        (_, P::Fixed(_)) => None,
        _ => (*stored == types::primitive_type(kind)).then_some(true),
    }
}
