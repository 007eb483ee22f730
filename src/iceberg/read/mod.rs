//! Reading one file of a table as Arrow batches in the table's types.

pub mod avro;
mod bloom;
mod decimals;
pub mod footer;
mod orc;
mod project;
mod select;
mod stored;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Transform};
use serde::{Deserialize, Serialize};

use self::project::{Mapping, Member};
pub use self::project::{by_name, default_row, own_id};
pub use self::select::Rows;
pub use self::stored::StoredFile;
use super::cells::{self, Cell};
use super::manifest::ContentFile;
use super::value::Value;
use super::{Table, inspect, types};
use crate::error::Result;

pub const BATCH_ROWS: usize = 8192;
pub const ROW_ID: i32 = 2147483540;
pub const LAST_UPDATED_ID: i32 = 2147483539;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A column of the table, or one that says where a row is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Column {
    Field(#[serde(with = "super::portable::as_json")] NestedFieldRef),
    File,
    Position,
    SpecId,
    Partition,
    RowId,
    LastUpdated,
}

impl Column {
    /// The columns that `*` leaves out.
    pub const HIDDEN: [Self; 6] =
        [Self::File, Self::Position, Self::SpecId, Self::Partition, Self::RowId, Self::LastUpdated];

    pub fn name(&self) -> &str {
        match self {
            Self::Field(field) => &field.name,
            Self::File => "_file",
            Self::Position => "_pos",
            Self::SpecId => "_spec_id",
            Self::Partition => "_partition",
            Self::RowId => "_row_id",
            Self::LastUpdated => "_last_updated_sequence_number",
        }
    }

    pub fn field(&self, table: &Table) -> Result<Field> {
        let (data_type, nullable) = match self {
            Self::Field(field) => {
                // A file without ids has no values for a column that the mapping leaves out.
                let is_unmapped = field.required
                    && table.name_mapping().is_some_and(|mapping| {
                        mapping.fields().iter().all(|mapped| mapped.field_id() != Some(field.id))
                    });
                return Ok(types::query_field(field)?.with_nullable(!field.required || is_unmapped));
            }
            Self::File => (DataType::Utf8View, false),
            Self::Position => (DataType::Int64, false),
            Self::SpecId => (DataType::Int32, false),
            Self::Partition => (inspect::partition_type(table), true),
            Self::RowId | Self::LastUpdated => (DataType::Int64, true),
        };
        Ok(Field::new(self.name(), data_type, nullable))
    }

    pub fn schema(columns: &[Self], table: &Table) -> Result<SchemaRef> {
        let fields =
            columns.iter().map(|column| column.field(table)).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(Schema::new(fields)))
    }

    /// The row lineage columns, as a data file stores them.
    pub fn lineage_fields() -> [NestedFieldRef; 2] {
        [(ROW_ID, Self::RowId), (LAST_UPDATED_ID, Self::LastUpdated)].map(|(id, column)| {
            NestedField::optional(id, column.name(), PrimitiveType::Long.into()).into()
        })
    }
}

/// Where the values of one output column come from.
#[derive(Debug)]
enum Origin {
    Member(Member),
    Position,
    /// The stored value or, where that is null, `base + step × position`.
    Lineage {
        stored: Member,
        base: i64,
        step: i64,
    },
}

#[derive(Debug, Clone)]
pub struct FileReader {
    table: Table,
    file: Arc<ContentFile>,
    sequence: i64,
    stored: StoredFile,
    /// Of the top-level fields, by id.
    places: Arc<HashMap<i32, usize>>,
    batch_rows: usize,
}

impl FileReader {
    pub async fn open(table: &Table, file: &Arc<ContentFile>, sequence: i64) -> Result<Self> {
        let stored = StoredFile::open(table, file).await?;
        let rows = stored.stated_rows();
        if rows != file.record_count {
            bail!(
                Corrupt,
                "{} has {rows} rows, but its manifest records {}",
                file.path,
                file.record_count
            );
        }
        Ok(Self {
            table: table.clone(),
            file: file.clone(),
            sequence,
            places: project::places(stored.fields(), &project::top_level(table)).into(),
            stored,
            batch_rows: BATCH_ROWS,
        })
    }

    pub fn with_batch_rows(self, batch_rows: usize) -> Self {
        Self { batch_rows, ..self }
    }

    /// Where a top-level field comes from: the file; else, if the file is partitioned by it, the
    /// partition tuple; else its default.
    fn member(&self, field: &NestedField) -> Result<Member> {
        let wanted = types::query_field(field)?;
        let (stored, at) = (self.stored.fields(), self.places.get(&field.id).copied());
        if at.is_none_or(|at| project::own_id(&stored[at]).is_none()) {
            let columns = &self.table.partitioning(self.file.spec_id)?.columns;
            let identity = (columns.iter().zip(&self.file.partition)).find(|(column, _)| {
                column.field.source_id == field.id && column.field.transform == Transform::Identity
            });
            if let Some((_, value)) = identity {
                return Ok(Member::Constant(Value::array(
                    [value.as_ref()].into_iter(),
                    wanted.data_type(),
                )?));
            }
        }
        if self.table.name_mapping().is_none() && self.places.is_empty() {
            bail!(
                Unsupported,
                "the file has no field ids, and the table has no 'schema.name-mapping.default'"
            );
        }
        let mapping = if wanted.data_type().is_nested() {
            project::top_level(&self.table)
        } else {
            Mapping::new()
        };
        Member::new(stored, at, &mapping, field, wanted.data_type())
    }

    fn origin(&self, column: &Column, field: &Field) -> Result<Origin> {
        let constant = |cell: Cell| -> Result<Origin> {
            let row =
                cells::batch(&cells::schema([("", field.data_type().clone())]), &[vec![cell]])?;
            Ok(Origin::Member(Member::Constant(row.column(0).clone())))
        };
        let [row_id, last_updated] = Column::lineage_fields();
        match (column, self.file.first_row_id) {
            (Column::Field(field), _) => Ok(Origin::Member(self.member(field)?)),
            (Column::Position, _) => Ok(Origin::Position),
            (Column::File, _) => constant(self.file.path.as_str().into()),
            (Column::SpecId, _) => constant(self.file.spec_id.into()),
            (Column::Partition, _) => constant(inspect::partition_cell(&self.table, &self.file)?),
            (Column::RowId | Column::LastUpdated, None) => constant(Cell::Null),
            (Column::RowId, Some(base)) => {
                Ok(Origin::Lineage { stored: self.member(&row_id)?, base, step: 1 })
            }
            (Column::LastUpdated, Some(_)) => Ok(Origin::Lineage {
                stored: self.member(&last_updated)?,
                base: self.sequence,
                step: 0,
            }),
        }
    }

    /// Equal for two reads only if they give the same values for a whole row group.
    pub fn identity(&self, rows: &Rows, column: &Column) -> Result<String> {
        let ContentFile { path, size, record_count, .. } = &*self.file;
        let field = column.field(&self.table)?;
        let origin = self.origin(column, &field).map_err(|error| error.context(path))?;
        let (scope, group, nullable) =
            (self.table.io().scope(), rows.row_group, field.is_nullable());
        Ok(format!("{scope}{path} {size} {record_count} {group} {nullable} {origin:?}"))
    }

    /// The size of `columns` in a row group of a Parquet file, encoded but not compressed.
    pub fn stored_bytes(&self, rows: &Rows, columns: &[Column]) -> Option<usize> {
        let footer = self.stored.parquet()?;
        let root = |column: &Column| {
            let Column::Field(field) = column else { return None };
            if let Member::Stored(at, _) = self.member(field).ok()? { Some(at) } else { None }
        };
        let roots: std::collections::HashSet<_> = columns.iter().filter_map(root).collect();
        let leaves = footer.metadata().row_group(rows.row_group).columns().iter().enumerate();
        let wanted = leaves
            .filter(|(at, _)| roots.contains(&footer.parquet_schema().get_column_root_idx(*at)));
        let sizes = wanted.map(|(_, leaf)| leaf.uncompressed_size().unsigned_abs() as usize);
        Some(sizes.fold(rows.total.saturating_mul(columns.len()), usize::saturating_add))
    }

    /// Decodes `columns` of `rows`, in order.
    pub fn read(&self, rows: &Rows, columns: &[Column]) -> Result<Batches> {
        let path = self.file.path.clone();
        let batches = self.decode(rows, columns).map_err(|error| error.context(&path))?;
        Ok(batches.map_err(move |error| error.context(&path)).boxed())
    }

    /// Decodes `columns` of every row, deleted or not.
    pub fn read_all(&self, columns: &[Column]) -> Result<Batches> {
        let (reader, columns) = (self.clone(), columns.to_vec());
        let groups = stream::iter(self.row_groups(&(0..u64::MAX)));
        Ok(groups.map(move |rows| reader.read(&rows, &columns)).try_flatten().boxed())
    }

    fn decode(&self, rows: &Rows, columns: &[Column]) -> Result<Batches> {
        let schema = Column::schema(columns, &self.table)?;
        let origins =
            columns.iter().zip(schema.fields()).map(|(column, field)| self.origin(column, field));
        let mut origins = origins.collect::<Result<Vec<_>>>()?;

        for origin in &mut origins {
            if let Origin::Member(constant @ Member::Constant(_)) = origin {
                *constant =
                    Member::Constant(constant.get(&[], rows.count().clamp(1, self.batch_rows))?);
            }
        }

        // The decoder gives only the chosen columns, in the file's order.
        let mut places: Vec<&mut usize> = (origins.iter_mut())
            .filter_map(|origin| match origin {
                Origin::Member(Member::Stored(at, _))
                | Origin::Lineage { stored: Member::Stored(at, _), .. } => Some(at),
                _ => None,
            })
            .collect();
        let mut roots: Vec<usize> = places.iter().map(|at| **at).collect();
        roots.sort_unstable();
        roots.dedup();
        places.iter_mut().for_each(|at| **at = roots.partition_point(|root| root < &**at));

        let stored: BoxStream<'static, Result<(Vec<ArrayRef>, usize)>> = if roots.is_empty()
            || rows.count() == 0
        {
            let count = rows.count();
            let sizes =
                (0..count).step_by(BATCH_ROWS).map(move |start| (count - start).min(BATCH_ROWS));
            stream::iter(sizes.map(|size| Ok((Vec::new(), size)))).boxed()
        } else {
            let batches = self.stored.decode(rows, roots, self.batch_rows)?;
            batches.map_ok(|batch| (batch.columns().to_vec(), batch.num_rows())).boxed()
        };

        let needs_positions = origins.iter().any(|origin| !matches!(origin, Origin::Member(_)));
        let mut positions = needs_positions.then(|| rows.positions());
        let assemble = move |stored: Result<(Vec<ArrayRef>, usize)>| {
            let (stored, count) = stored?;
            let positions =
                Int64Array::from_iter_values(positions.iter_mut().flatten().take(count));
            let columns = origins.iter().map(|origin| origin.get(&stored, &positions, count));
            let options = RecordBatchOptions::new().with_row_count(Some(count));
            RecordBatch::try_new_with_options(
                schema.clone(),
                columns.collect::<Result<_>>()?,
                &options,
            )
            .map_err(|error| err!(Corrupt, "{error}"))
        };
        Ok(stored.map(assemble).boxed())
    }
}

impl Origin {
    fn get(&self, stored: &[ArrayRef], positions: &Int64Array, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Member(member) => member.get(stored, rows),
            Self::Position => Ok(Arc::new(positions.clone())),
            Self::Lineage { stored: member, base, step } => {
                let own = member.get(stored, rows)?;
                let pairs = own.as_primitive::<Int64Type>().iter().zip(positions.values());
                Ok(Arc::new(Int64Array::from_iter_values(
                    pairs.map(|(own, at)| own.unwrap_or(base + step * at)),
                )))
            }
        }
    }
}
