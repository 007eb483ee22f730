//! Loading position deletes and deletion vectors as bitmaps.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::{Deletes, vector};
use crate::error::Result;
use crate::iceberg::Table;
use crate::iceberg::manifest::{ContentFile, position_delete_fields, refuse_encrypted};
use crate::iceberg::read::{Column, FileReader};

impl Deletes {
    /// The positions in `file` that position deletes or a vector remove.
    pub async fn positions(&self, table: &Table, file: &ContentFile) -> Result<RoaringTreemap> {
        let mut deleted = self.pending.as_deref().cloned().unwrap_or_default();
        for deletes in &self.positions {
            let by_file = positions_by_file(table, deletes).await?;
            if let Some(positions) = by_file.get(&table.io().storage().identity(&file.path)) {
                deleted |= positions;
            }
        }
        Ok(deleted)
    }
}

/// What one delete file or vector holds, keyed by the `Storage::identity` of each data file.
pub async fn positions_by_file(
    table: &Table,
    deletes: &Arc<ContentFile>,
) -> Result<Arc<HashMap<String, RoaringTreemap>>> {
    let load = async {
        let mut by_file = HashMap::<String, RoaringTreemap>::new();
        for (path, positions) in stored_positions(table, deletes).await? {
            *by_file.entry(table.io().storage().identity(&path)).or_default() |= positions;
        }
        let bytes =
            by_file.iter().map(|(path, positions)| path.len() + positions.serialized_size()).sum();
        Ok((by_file, bytes))
    };
    table.io().cached(format!("{}#{:?}", deletes.path, deletes.content_offset), load).await
}

/// The same, under each path as the file spells it.
pub async fn stored_positions(
    table: &Table,
    deletes: &Arc<ContentFile>,
) -> Result<Vec<(String, RoaringTreemap)>> {
    if deletes.is_vector() {
        read_vector(table, deletes).await
    } else {
        read_file(table, deletes).await
    }
}

async fn read_vector(table: &Table, file: &ContentFile) -> Result<Vec<(String, RoaringTreemap)>> {
    refuse_encrypted(&file.path, file.key_metadata.as_deref())?;
    let (Some(target), Some(offset @ 0..), Some(size @ 1..)) =
        (file.sole_target(), file.content_offset, file.content_size)
    else {
        bail!(Corrupt, "a deletion vector in {} has no data file, offset or size", file.path);
    };
    let range = offset.unsigned_abs()..offset.unsigned_abs() + size.unsigned_abs();
    let blob = table.io().storage().object(&file.path)?.read_range(range).await?;
    Ok(vec![(target.to_owned(), vector::decode(&blob).map_err(|error| error.context(&file.path))?)])
}

async fn read_file(
    table: &Table,
    file: &Arc<ContentFile>,
) -> Result<Vec<(String, RoaringTreemap)>> {
    let columns = position_delete_fields().map(Column::Field);
    let mut runs: Vec<(String, RoaringTreemap)> = Vec::new();
    let mut batches = FileReader::open(table, file, 0).await?.read_all(&columns)?;
    while let Some(batch) = batches.try_next().await? {
        let positions = batch.column(1).as_primitive::<Int64Type>().values();
        for (path, position) in batch.column(0).as_string_view().iter().flatten().zip(positions) {
            match runs.last_mut() {
                Some((last, run)) if last == path => _ = run.insert(position.cast_unsigned()),
                _ => runs.push((path.to_owned(), [position.cast_unsigned()].into())),
            }
        }
    }
    let identity = |path: &str| table.io().storage().identity(path);
    if let Some(target) = file.sole_target().map(identity)
        && let Some((other, _)) = runs.iter().find(|(path, _)| identity(path) != target)
    {
        bail!(Corrupt, "{} should only delete from {target}, but names {other}", file.path);
    }
    Ok(runs)
}
