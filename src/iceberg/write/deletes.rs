//! Writing deleted positions: a position delete file in v2, or a deletion vector in v3, for each
//! data file. Either takes its data file's spec and partition.
//!
//! Each vector gets a Puffin file of its own. The spec lets them share one, but DuckDB 1.5 can then
//! apply a neighbouring vector in place of the right one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use iceberg::spec::Schema;
use roaring::RoaringTreemap;

use super::Destination;
use super::parquet::write_file;
use crate::error::Result;
use crate::iceberg::deletes::vector;
use crate::iceberg::manifest::{Content, ContentFile, Format, position_delete_fields};
use crate::iceberg::read::BATCH_ROWS;

pub struct DeleteWriter {
    to: Destination,
    written: Vec<ContentFile>,
}

/// Writes a position delete file. Its bounds on the path are how readers tell which data file it
/// is for.
pub async fn write_positions(
    to: &Destination,
    path: String,
    by_file: &BTreeMap<String, &RoaringTreemap>,
) -> Result<ContentFile> {
    let mut runs = by_file
        .iter()
        .map(|(target, positions)| (target, positions.iter()))
        .collect::<VecDeque<_>>();
    let batches = std::iter::from_fn(move || {
        loop {
            let (target, positions) = runs.front_mut()?;
            let some = Int64Array::from_iter_values(Vec::from_iter(
                positions.take(BATCH_ROWS).map(u64::cast_signed),
            ));
            if !some.is_empty() {
                let paths: ArrayRef = Arc::new(StringArray::new_repeated(target, some.len()));
                return Some(
                    RecordBatch::try_from_iter([("file_path", paths), ("pos", Arc::new(some))])
                        .map_err(Into::into),
                );
            }
            runs.pop_front();
        }
    });
    let schema = Schema::builder().with_fields(position_delete_fields()).build()?;
    write_file(to, schema, path, batches).await
}

pub async fn write_vector(
    to: &Destination,
    path: String,
    target: &str,
    positions: &RoaringTreemap,
) -> Result<ContentFile> {
    let (bytes, blob) = vector::puffin_file(target, positions)?;
    let size = bytes.len() as i64;
    to.table.io().storage().object(&path)?.write(bytes).await?;
    Ok(ContentFile {
        path,
        size,
        format: Format::Puffin,
        record_count: positions.len() as i64,
        content_offset: Some(blob.start as i64),
        content_size: Some(blob.len() as i64),
        ..ContentFile::default()
    })
}

impl DeleteWriter {
    pub fn new(to: &Destination) -> Self {
        Self { to: to.clone(), written: Vec::new() }
    }

    /// Records all the deleted positions of one data file.
    pub async fn write(&mut self, data: &ContentFile, positions: &RoaringTreemap) -> Result<()> {
        let to = &self.to;
        let folders = to.table.partitioning(data.spec_id)?.path(&data.partition);
        let file = if to.table.has_row_lineage() {
            write_vector(to, to.new_path(&folders, "-deletes.puffin"), &data.path, positions)
                .await?
        } else {
            let by_file = BTreeMap::from([(data.path.clone(), positions)]);
            write_positions(to, to.new_path(&folders, "-deletes.parquet"), &by_file).await?
        };
        self.written.push(ContentFile {
            content: Content::PositionDeletes,
            spec_id: data.spec_id,
            partition: data.partition.clone(),
            referenced_data_file: Some(data.path.clone()),
            ..file
        });
        Ok(())
    }

    pub async fn finish(self) -> Result<Vec<ContentFile>> {
        let paths: Vec<_> = self.written.iter().map(|file| file.path.clone()).collect();
        self.to.table.io().storage().sync(&paths).await?;
        Ok(self.written)
    }
}
