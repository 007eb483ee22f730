//! Choosing each row's file group, and reading the rows back group by group.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, StringBuilder,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;

use super::layout::bucket_of;
use super::{Layout, Means, Write};
use crate::error::Result;
use crate::hudi::Slice;
use crate::hudi::schema::META_COLUMNS;
use crate::hudi::settings::Insertion;
use crate::hudi::slices::GroupId;
use crate::iceberg::convert::convert_field;
use crate::iceberg::read::Batches;

/// A routed row starts with what it is sorted by: its partition path, its group, and whether any
/// group would do. Its record key and the table's columns follow.
pub const ROUTE_COLUMNS: usize = 3;
/// A merge-on-read partition may have this many small groups before one is rewritten to take new rows.
const SMALL_GROUPS: usize = 4;

/// Slices are known by their places in the snapshot.
#[derive(Debug, Default)]
struct Partition {
    by_id: HashMap<String, usize>,
    buckets: HashMap<u32, usize>,
    /// The one that takes new rows.
    small: Option<usize>,
    /// A key that a log deleted is still in that base file, where other engines' indexes find it.
    deleted: HashMap<String, usize>,
}

#[derive(Debug, Default)]
pub struct Routes(HashMap<String, Partition>);

impl Routes {
    pub async fn of(layout: &Layout, means: &Means) -> Result<Self> {
        let (settings, slices) = (&layout.settings, &layout.snapshot.slices);
        let (mut routes, mut small) = (Self::default(), HashMap::<_, Vec<_>>::new());
        for (at, slice) in slices.iter().enumerate() {
            let partition = routes.0.entry(slice.partition_path.clone()).or_default();
            partition.by_id.insert(slice.file_id.clone(), at);
            if settings.buckets.is_some() {
                partition.buckets.extend(bucket_of(&slice.file_id).map(|number| (number, at)));
                continue;
            } else if !layout.key.is_empty() {
                let deleted = layout.snapshot.deleted_keys(slice, &*(means.claims)()).await?;
                partition.deleted.extend(deleted.into_iter().map(|key| (key, at)));
            }
            if slice.size() < settings.small_file_size && settings.insertion != Insertion::Bulk {
                small.entry(&slice.partition_path).or_default().push(at);
            }
        }
        for (path, partition) in &mut routes.0 {
            let places = small.remove(path).unwrap_or_default();
            if !settings.is_merge_on_read || places.len() >= SMALL_GROUPS {
                partition.small = places.into_iter().min_by_key(|at| slices[*at].size());
            }
        }
        Ok(routes)
    }

    pub fn slice<'a>(&self, layout: &'a Layout, (path, id): &GroupId) -> Option<&'a Slice> {
        Some(&layout.snapshot.slices[*self.0.get(path)?.by_id.get(id)?])
    }
}

impl Write {
    /// Whether new rows can be written in any order.
    pub fn takes_any_order(&self) -> bool {
        self.layout.keys.partition.is_empty()
            && self.layout.settings.buckets.is_none()
            && self.routes.0.values().all(|it| it.small.is_none() && it.deleted.is_empty())
    }

    pub fn routed_schema(&self) -> SchemaRef {
        use DataType::{Boolean, Utf8};
        let own = [
            ("_hoodie_path", Utf8),
            ("_hoodie_group", Utf8),
            ("_hoodie_new", Boolean),
            ("_hoodie_key", Utf8),
        ];
        let own = own.map(|(name, kind)| Arc::new(Field::new(name, kind, false)));
        Schema::new([&own, &self.layout.stored.fields()[META_COLUMNS.len()..]].concat()).into()
    }

    /// Takes the table's columns, and perhaps after them the `_file` of the row that each replaces.
    ///
    /// A group that is yet to be made is named by its bucket, or else not at all.
    pub fn route(&self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let (layout, fields) = (&self.layout, &self.layout.stored.fields()[META_COLUMNS.len()..]);
        let own =
            columns.iter().zip(fields).map(|(column, it)| convert_field(column, it, it.name()));
        let own = own.collect::<Result<Vec<_>>>()?;
        let origins =
            columns.get(fields.len()).map(|it| arrow::compute::cast(it, &DataType::Utf8View));
        let origins = origins.transpose()?;
        let origins = origins.as_ref().map(|it| it.as_string_view());
        let keys = match layout.keys.record.is_empty() {
            true => {
                StringArray::from_iter_values(Vec::from_iter(self.pending.new_keys(own[0].len())))
            }
            false => layout.keys.record_keys(&own)?,
        };
        let buckets =
            layout.settings.buckets.map(|count| layout.keys.buckets(&own, count)).transpose()?;
        let (paths, slices) = (layout.keys.paths(&own)?, &layout.snapshot.slices);
        let (mut groups, mut are_free, empty) =
            (StringBuilder::new(), Vec::new(), Partition::default());
        for row in 0..paths.len() {
            let partition = self.routes.0.get(paths.value(row)).unwrap_or(&empty);
            let origin =
                origins.filter(|it| it.is_valid(row)).map(|it| layout.place_of(it.value(row)));
            let origin =
                origin.transpose()?.filter(|at| slices[*at].partition_path == paths.value(row));
            let bound = match &buckets {
                Some(buckets) => partition.buckets.get(&buckets[row]).copied(),
                None => origin.or_else(|| partition.deleted.get(keys.value(row)).copied()),
            };
            match (bound.or(partition.small), &buckets) {
                (Some(at), _) => groups.append_value(&slices[at].file_id),
                (None, Some(buckets)) => groups.append_value(format!("{:08}", buckets[row])),
                (None, None) => groups.append_value(""),
            }
            are_free.push(bound.is_none() && buckets.is_none());
        }
        let route: [ArrayRef; 4] = [
            Arc::new(paths),
            Arc::new(groups.finish()),
            Arc::new(BooleanArray::from(are_free)),
            Arc::new(keys),
        ];
        Ok(route.into_iter().chain(own).collect())
    }
}

/// Routed rows that all have one route.
pub struct Run(RecordBatch);

impl Run {
    fn is_for(&self, (path, id): &GroupId) -> bool {
        self.text(0) == path && self.text(1) == id
    }

    fn text(&self, at: usize) -> &str {
        self.0.column(at).as_string::<i32>().value(0)
    }

    /// Whether they may go to another group of their partition.
    pub fn is_free(&self) -> bool {
        self.0.column(2).as_boolean().value(0)
    }

    pub fn keys(&self) -> &StringArray {
        self.0.column(ROUTE_COLUMNS).as_string()
    }

    pub fn columns(&self) -> &[ArrayRef] {
        &self.0.columns()[ROUTE_COLUMNS + 1..]
    }

    /// What is left may be no row, and then has no route.
    pub fn without(&self, keys: &HashSet<&str>) -> Result<Self> {
        let stays = BooleanArray::from_unary(self.keys(), |key| !keys.contains(key));
        Ok(Self(arrow::compute::filter_record_batch(&self.0, &stays)?))
    }

    pub fn bytes(&self) -> usize {
        self.0.columns().iter().map(|it| it.to_data().get_slice_memory_size().unwrap_or(0)).sum()
    }
}

pub struct Arrivals {
    batches: Batches,
    runs: VecDeque<Run>,
    stop: CancellationToken,
}

impl Arrivals {
    pub fn new(batches: Batches, stop: CancellationToken) -> Self {
        Self { batches: batches.fuse().boxed(), runs: VecDeque::new(), stop }
    }

    pub fn none() -> Self {
        Self::new(futures::stream::empty().boxed(), CancellationToken::new())
    }

    async fn fill(&mut self) -> Result<()> {
        while self.runs.is_empty() {
            let next = self.stop.run_until_cancelled(self.batches.try_next()).await;
            let Some(batch) = next.ok_or_else(|| err!(Cancelled, "the write was stopped"))?? else {
                break;
            };
            let runs = arrow::compute::partition(&batch.columns()[..ROUTE_COLUMNS])?.ranges();
            self.runs.extend(runs.into_iter().map(|run| Run(batch.slice(run.start, run.len()))));
        }
        Ok(())
    }

    pub async fn next_group(&mut self) -> Result<Option<GroupId>> {
        self.fill().await?;
        Ok(self.runs.front().map(|run| (run.text(0).into(), run.text(1).into())))
    }

    pub async fn next(&mut self, group: &GroupId) -> Result<Option<Run>> {
        self.fill().await?;
        Ok(self.runs.pop_front_if(|run| run.is_for(group)))
    }

    /// The group's next runs, up to about `limit` bytes, and whether they are its last.
    pub async fn some(&mut self, group: &GroupId, limit: usize) -> Result<(Vec<Run>, bool)> {
        let (mut runs, mut bytes) = (Vec::new(), 0);
        while bytes < limit {
            let Some(run) = self.next(group).await? else { return Ok((runs, true)) };
            bytes += run.bytes();
            runs.push(run);
        }
        Ok((runs, false))
    }
}
