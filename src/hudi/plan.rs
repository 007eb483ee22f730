//! Scan planning: pruning slices by their partitions, and base files by their Parquet statistics.
//!
//! The statistics of a base file say nothing of its logs. So a slice with logs is planned as one
//! piece with no statistics, and is merged when it is read.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::PrimitiveType;

use super::slices::{DataFile, Slice};
use super::{Merged, Snapshot};
use crate::error::Result;
use crate::iceberg::Pruner;
use crate::iceberg::deletes::{Deletes, Reserve};
use crate::iceberg::maintain::import::Leeway;
use crate::iceberg::manifest::{ColumnMetrics, ContentFile};
use crate::iceberg::name_mapping::Mapping;
use crate::iceberg::plan::{FileTask, ScanPlan};
use crate::iceberg::predicate::Predicate;
use crate::iceberg::read::{Batches, Column, FileReader, footer};
use crate::storage::IO_CONCURRENCY;

/// A guess, for the planner's estimates alone.
const LOG_BYTES_PER_ROW: u64 = 400;

/// Hudi also turns floats into strings, but in Java's spelling.
fn promotes(stored: &DataType, kind: &PrimitiveType) -> bool {
    use {DataType as D, PrimitiveType as P};
    matches!(
        (stored, kind),
        (D::Int32 | D::Int64, P::Float | P::Double | P::String)
            | (D::Binary, P::String)
            | (D::Utf8View, P::Binary)
    )
}

impl Snapshot {
    pub async fn plan(&self, predicate: &Predicate) -> Result<ScanPlan> {
        let pruner = Pruner::new(self.stand_in(), predicate);
        let in_reach = (0..self.slices.len()).filter(|at| {
            let partition = self.slices[*at].partition.clone();
            pruner.partition_might_match(&ContentFile { partition, ..ContentFile::default() })
        });
        let tasks = stream::iter(Vec::from_iter(in_reach)).map(|at| self.task(&self.slices[at]));
        let mut tasks: Vec<_> = tasks.buffered(IO_CONCURRENCY).boxed().try_collect().await?;
        tasks.retain(|task| pruner.might_match(&task.file));
        Ok(ScanPlan { files_pruned: self.slices.len() - tasks.len(), tasks, ..ScanPlan::default() })
    }

    /// The live rows of one slice, read apart from any plan.
    pub async fn rows(
        &self,
        slice: &Slice,
        columns: &[Column],
        reserve: Arc<Reserve>,
    ) -> Result<Batches> {
        let Merged { base, rows } = match slice.logs.is_empty() {
            true => Merged { base: Some(self.task(slice).await?), rows: Vec::new() },
            false => self.merge(slice, columns, &*reserve).await?,
        };
        let mut parts = Vec::new();
        if let Some(task) = base {
            let file = FileReader::open(self.stand_in(), &task.file, 0).await?;
            for mut rows in file.row_groups(&(0..u64::MAX)) {
                if let Some(live) = file.live_rows(&rows, &task.deletes, &*reserve).await? {
                    rows.keep_only(&Vec::from_iter(live.set_indices_u32()));
                }
                parts.push((file.clone(), rows, columns.to_vec()));
            }
        }
        let base = stream::iter(parts).map(|(file, rows, columns)| file.read(&rows, &columns));
        let all = base.try_flatten().chain(stream::iter(rows).map(Ok));
        Ok(all.inspect(move |_| _ = &reserve).boxed())
    }

    async fn task(&self, slice: &Slice) -> Result<Arc<FileTask>> {
        let mut task = FileTask { file: Arc::default(), sequence: 0, deletes: Deletes::default() };
        if let Some(base) = &slice.base {
            task.file = self.base_file(slice, base).await?;
        }
        if let Some(first) = slice.logs.first() {
            let bytes: u64 = slice.logs.iter().map(|log| log.size).sum();
            task.file = Arc::new(ContentFile {
                path: first.path.clone(),
                partition: slice.partition.clone(),
                record_count: task.file.record_count
                    + bytes.div_ceil(LOG_BYTES_PER_ROW).cast_signed(),
                size: task.file.size + bytes.cast_signed(),
                split_offsets: vec![0],
                ..ContentFile::default()
            });
            // With deletes, its count of rows is never taken for exact.
            task.deletes.pending = Some(Arc::default());
        }
        Ok(Arc::new(task))
    }

    pub(super) async fn base_file(
        &self,
        slice: &Slice,
        base: &DataFile,
    ) -> Result<Arc<ContentFile>> {
        let (table, DataFile { path, size, .. }) = (self.stand_in(), base);
        if !path.ends_with(".parquet") {
            bail!(Unsupported, "{path}: Tarn reads only Parquet base files");
        }
        let load = async {
            let footer = footer::cached(table, &table.io().storage().object(path)?, *size).await?;
            let columns = table.default_partitioning()?.columns.iter().zip(&slice.partition);
            let from_path: HashSet<_> = columns.map(|(column, _)| column.field.source_id).collect();
            let mut mapping = Mapping::of(table);
            let names = mapping.to_json()?;
            let leeway = Leeway { from_folders: &from_path, promotes };
            let described = mapping.describe(table, &table.properties()?, &footer, leeway);
            let described = described.map_err(|error| error.context(path))?;
            if mapping.to_json()? != names {
                bail!(Unsupported, "{path} has a column in another letter case than the table");
            }
            let (path, partition) = (path.clone(), slice.partition.clone());
            let file = ContentFile { path, partition, size: size.cast_signed(), ..described };
            let bytes =
                size_of::<ContentFile>() + file.columns.len() * 2 * size_of::<ColumnMetrics>();
            Ok((file, bytes))
        };
        table
            .io()
            .cached(format!("{path} {size} {} {:?}", self.schema.digest, slice.partition), load)
            .await
    }
}
