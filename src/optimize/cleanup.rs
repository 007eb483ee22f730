//! The judgements of self-optimizing that no procedure makes.

use iceberg::TableUpdate;
use iceberg::spec::{
    MAIN_BRANCH, Operation as Label, PrimitiveType, Snapshot, SnapshotReference, SnapshotRetention,
};

use super::plan::by_partition;
use super::policy::{DataExpiry, Tagging};
use crate::error::Result;
use crate::iceberg::commit::summary::WAP_ID;
use crate::iceberg::commit::{Intent, Operation, RowIntent, RowStatement};
use crate::iceberg::evolve::Part;
use crate::iceberg::maintain::compact::cluster_manifests;
use crate::iceberg::plan::{FileTask, all_tasks};
use crate::iceberg::predicate::{Predicate, Test};
use crate::iceberg::properties::RowLevel;
use crate::iceberg::value::{MICROS_PER_DAY, Value};
use crate::iceberg::{Pruner, Table};

/// Below this, any order of joins is quick.
const LEAST_ANALYZED_ROWS: i64 = 10_000;

pub fn count(snapshot: &Snapshot, key: &str) -> i64 {
    snapshot.summary().additional_properties.get(key).and_then(|it| it.parse().ok()).unwrap_or(0)
}

/// What could no longer be fast-forwarded to, if `main` got another snapshot.
pub async fn ahead_of_main(table: &Table) -> Result<Option<String>> {
    let Some(head) = table.snapshot_id() else { return Ok(None) };
    let children = table.metadata().snapshots().filter(|it| it.parent_snapshot_id() == Some(head));
    let children = Vec::from_iter(children);
    if children.is_empty() {
        return Ok(None);
    }
    let is_ahead = |(name, it): &(String, SnapshotReference)| {
        name != MAIN_BRANCH
            && it.is_branch()
            && it.snapshot_id != head
            && table.is_ancestor(head, Some(it.snapshot_id))
    };
    let branch = table.refs().await?.into_iter().find(is_ahead);
    let mut staged =
        children.iter().filter_map(|it| it.summary().additional_properties.get(WAP_ID));
    let branch = branch.map(|(name, _)| format!("branch \"{name}\""));
    Ok(branch.or_else(|| staged.next().map(|id| format!("the staged write '{id}'"))))
}

pub fn needs_statistics(table: &Table) -> bool {
    let rows = table.snapshot().map_or(0, |head| count(head, "total-records"));
    let mut changed = 0;
    for snapshot in table.ancestors(table.snapshot_id()) {
        if table.metadata().statistics_for_snapshot(snapshot.snapshot_id()).is_some() {
            return rows >= LEAST_ANALYZED_ROWS && changed >= rows / 5;
        } else if snapshot.summary().operation != Label::Replace {
            changed += count(snapshot, "added-records").max(count(snapshot, "deleted-records"));
        }
    }
    rows >= LEAST_ANALYZED_ROWS
}

/// Tarn's own commits merge manifests, but other engines' appends need not.
pub async fn merge_manifests(table: &Table) -> Result<Option<Operation>> {
    let (properties, listed) = (table.properties()?, table.current_manifests().await?);
    let spec_id = table.metadata().default_partition_spec_id();
    let small = listed.iter().filter(|it| it.spec_id == spec_id && !it.holds_deletes);
    let small = small.filter(|it| it.length < properties.target_manifest_size / 4);
    if small.count() < properties.min_manifests_to_merge.max(2) {
        return Ok(None);
    }
    cluster_manifests(table, None, &[]).await
}

impl DataExpiry {
    pub async fn plan(&self, table: &Table, now_ms: i64) -> Result<Option<Operation>> {
        let name = Part { name: self.field.clone(), exact: false };
        let field = name.find(table.schema().as_struct().fields(), |field| &field.name);
        let micros = now_ms.saturating_sub(self.retention_ms).saturating_mul(1000);
        let cutoff = field.and_then(|field| {
            let cutoff = match field.field_type.as_primitive_type()? {
                PrimitiveType::Date => micros.div_euclid(MICROS_PER_DAY),
                PrimitiveType::Long => micros / 1000,
                PrimitiveType::Timestamp | PrimitiveType::Timestamptz => micros,
                PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => {
                    micros.saturating_mul(1000)
                }
                _ => return None,
            };
            Some(Predicate::column(field.id, Test::Lt(Value::Int(cutoff))))
        });
        let Some(filter) = cutoff else {
            bail!(
                InvalidArgument,
                "'data-expire.field' is '{}', which is no date, timestamp or BIGINT column",
                self.field
            );
        };
        let (all, mut removed) = (all_tasks(table).await?, Vec::new());
        let pruner = Pruner::new(table, &filter);
        let is_old = |task: &&std::sync::Arc<FileTask>| pruner.must_match(&task.file);
        for files in by_partition(&all) {
            if !self.by_partition || files.iter().all(|task| is_old(&task)) {
                removed.extend(files.iter().filter(is_old).map(|task| task.file.clone()));
            }
        }
        let (statement, settings, touched) =
            (RowStatement::Delete, RowLevel::BY_KEY, removed.clone());
        let rows = RowIntent { statement, settings, filter: filter.clone(), touched, removed };
        Ok((!rows.removed.is_empty())
            .then(|| Operation::snapshot(table, Intent::Rows(rows), Vec::new())))
    }
}

impl Tagging {
    pub fn period_start(&self, now_ms: i64) -> i64 {
        now_ms - now_ms.rem_euclid(self.period_ms)
    }

    /// A period in which nothing was committed gets no tag.
    pub fn plan(&self, table: &Table, now_ms: i64) -> Option<Operation> {
        let end = self.period_start(now_ms);
        let start = chrono::DateTime::from_timestamp_millis(end - self.period_ms)?;
        let last = table.ancestors(table.snapshot_id()).find(|it| it.timestamp_ms() < end)?;
        let (ref_name, age) = (start.format(self.format).to_string(), now_ms - last.timestamp_ms());
        let is_due = last.timestamp_ms() >= start.timestamp_millis()
            && self.max_age_ms.is_none_or(|most| age < most)
            && table.metadata().snapshot_for_ref(&ref_name).is_none();
        let retention = SnapshotRetention::Tag { max_ref_age_ms: self.max_age_ms };
        let reference = SnapshotReference::new(last.snapshot_id(), retention);
        is_due
            .then(|| Operation::history(vec![TableUpdate::SetSnapshotRef { ref_name, reference }]))
    }
}
