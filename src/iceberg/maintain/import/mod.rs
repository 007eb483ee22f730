//! Making Parquet files that were written for no table part of one, where they lie.
//!
//! Such files have no field ids, so the table's name mapping says which column is which ("Column
//! Projection" in the spec). Every footer is checked first: one file that would be misread stops
//! the whole import.

mod fit;
mod folder;

use std::collections::HashSet;

use arrow::datatypes::Field;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::TableUpdate;
use iceberg::spec::{NestedField, Transform};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;

pub use self::fit::Leeway;
pub use self::folder::Folder;
use self::folder::SourceFile;
use crate::error::Result;
use crate::iceberg::commit::{Intent, LiveData, Operation};
use crate::iceberg::define::Definition;
use crate::iceberg::evolve::{ColumnPath, Part, PartitionField, Term};
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::name_mapping::Mapping;
use crate::iceberg::partition::Tuple;
use crate::iceberg::properties::NAME_MAPPING;
use crate::iceberg::read::footer;
use crate::iceberg::{Io, Table, types};
use crate::storage::IO_CONCURRENCY;

pub struct Imported {
    pub operations: Vec<Operation>,
    pub files: usize,
    pub partitions: usize,
}

impl Folder {
    fn footers<'a>(
        &'a self,
        io: &'a Io,
    ) -> stream::BoxStream<'a, Result<(&'a SourceFile, ArrowReaderMetadata)>> {
        let load = move |at: usize| async move {
            let file = &self.files[at];
            Ok((file, footer::load(&io.storage().object(&file.path)?, 0).await?))
        };
        stream::iter(0..self.files.len()).map(load).buffered(IO_CONCURRENCY).boxed()
    }

    /// A table with every column that any file has, and then those that the folders name.
    pub async fn definition(&self, io: &Io) -> Result<Definition> {
        let (mut columns, mut footers) = (Vec::<NestedField>::new(), self.footers(io));
        let mut known = HashSet::new();
        while let Some((file, footer)) = footers.try_next().await? {
            for field in footer.schema().fields() {
                if known.insert(field.name().to_lowercase()) {
                    columns
                        .push(inferred_column(field).map_err(|error| error.context(&file.path))?);
                }
            }
        }
        let mut partitioning = Vec::new();
        for (name, kind) in self.partition_columns() {
            columns.retain(|column| !same_name(&column.name, &name));
            columns.push(NestedField::optional(0, &name, kind.into()));
            let term = Term {
                transform: Transform::Identity,
                column: ColumnPath(vec![Part { name, exact: true }]),
            };
            partitioning.push(PartitionField { term, name: None });
        }
        Ok(Definition { columns, partitioning, ..Definition::default() })
    }

    /// What adds the files to `table`.
    pub async fn import(&self, table: &Table, refuse_duplicates: bool) -> Result<Imported> {
        table.require_writable()?;
        let (storage, properties) = (table.io().storage(), table.properties()?);
        if refuse_duplicates {
            let live = LiveData::of(table, &HashSet::new()).await?;
            if let Some(known) =
                self.files.iter().find(|file| live.paths.contains(&storage.identity(&file.path)))
            {
                bail!(
                    DuplicateObject,
                    "{} is already in the table; check_duplicate_files => false adds it again",
                    known.path
                );
            }
        }
        let spec = table.default_partitioning()?;
        let from_folders: HashSet<i32> =
            spec.columns.iter().map(|column| column.field.source_id).collect();
        let (mut mapping, mut added, mut footers) =
            (Mapping::of(table), Vec::new(), self.footers(table.io()));
        while let Some((file, footer)) = footers.try_next().await? {
            let at_fault = |error: crate::error::Error| error.context(&file.path);
            let partition: Tuple = file.partition(table).map_err(at_fault)?;
            let leeway = Leeway { from_folders: &from_folders, promotes: |_, _| false };
            let described = mapping.describe(table, &properties, &footer, leeway);
            added.push(ContentFile {
                path: file.path.clone(),
                spec_id: spec.spec_id,
                partition,
                size: file.size.cast_signed(),
                ..described.map_err(at_fault)?
            });
        }
        // They become the table's only copy, and whatever wrote them may not have flushed them.
        storage.sync(&self.paths()).await?;
        let (files, partitions) =
            (added.len(), added.iter().map(|file| &file.partition).collect::<HashSet<_>>().len());
        let updates = [(NAME_MAPPING.into(), mapping.to_json()?)].into();
        // The mapping and the check for duplicates hold only for this version of the table.
        let mapped = Operation::history(vec![TableUpdate::SetProperties { updates }]);
        Ok(Imported {
            operations: vec![mapped, Operation::snapshot(table, Intent::Append, added)],
            files,
            partitions,
        })
    }
}

fn same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

fn inferred_column(field: &Field) -> Result<NestedField> {
    let kind = types::from_arrow(field.data_type(), false);
    Ok(NestedField::optional(
        0,
        field.name(),
        kind.map_err(|e| e.context(format!("column \"{}\"", field.name())))?,
    ))
}
