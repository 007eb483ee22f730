//! Compaction: which data files to rewrite, and the snapshot that swaps them for the new ones.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::options::RewriteOptions;
use crate::error::Result;
use crate::iceberg::commit::{Intent, LiveData, Manifests, Operation, RewriteIntent};
use crate::iceberg::deletes::positions_by_file;
use crate::iceberg::evolve::Part;
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::plan::{FileTask, all_tasks, live_deletes};
use crate::iceberg::predicate::Predicate;
use crate::iceberg::{Pruner, Table};

/// Files that are rewritten together: some of one partition, or any of older specs.
pub type Group = Vec<Arc<FileTask>>;

/// Picks among the files that might have a row that matches `filter`.
pub async fn plan(
    table: &Table,
    filter: &Predicate,
    options: &RewriteOptions,
) -> Result<Vec<Group>> {
    let spec_id = options.output_spec.unwrap_or(table.metadata().default_partition_spec_id());
    let (pruner, mut partitions) = (Pruner::new(table, filter), BTreeMap::<_, Group>::new());
    // Whole files are rewritten, so the filter mustn't prune their deletes.
    for task in all_tasks(table).await?.into_iter().filter(|task| pruner.might_match(&task.file)) {
        let partition = (task.file.spec_id == spec_id).then(|| task.file.partition.clone());
        partitions.entry(partition).or_default().push(task);
    }
    let has_many_deletes = |task: &Arc<FileTask>| {
        let FileTask { file, deletes, sequence } = &**task;
        let equality: usize = deletes.equality.iter().map(|all| all.after(*sequence).count()).sum();
        let deleted = deletes.known_rows();
        deletes.positions.len() + equality >= options.delete_files
            || (deleted > 0 && deleted as f64 / file.record_count as f64 >= options.delete_ratio)
    };
    Ok(options.groups(partitions.into_values(), |task| task.file.size, has_many_deletes))
}

/// Swaps the files of `tasks` for `written`, which hold the rows that were left in them.
pub async fn replace(
    table: &Table,
    tasks: &[Arc<FileTask>],
    written: Vec<ContentFile>,
    options: &RewriteOptions,
) -> Result<Operation> {
    let touched: Vec<_> = tasks.iter().map(|task| task.file.clone()).collect();
    let (before, after) =
        (touched.iter().map(|f| f.record_count), written.iter().map(|f| f.record_count));
    let (before, after): (i64, i64) = (before.sum(), after.sum());
    if after > before || (after < before && tasks.iter().all(|task| task.deletes.is_empty())) {
        bail!(Internal, "a rewrite of {before} rows gave {after}");
    }

    // The commit drops the deletes that name one file. What others are for shows only within them.
    let shared =
        tasks.iter().flat_map(|task| &task.deletes.positions).filter(|f| f.sole_target().is_none());
    let shared: HashMap<_, _> = shared.map(|file| (file.key(), file)).collect();
    let mut removed = touched.clone();
    if !shared.is_empty() {
        let gone = touched.iter().map(|file| table.io().storage().identity(&file.path)).collect();
        let live = LiveData::of(table, &gone).await?;
        for file in shared.into_values() {
            if !positions_by_file(table, file).await?.keys().any(|path| live.paths.contains(path)) {
                removed.push(file.clone());
            }
        }
    }
    let sequence = table.snapshot().filter(|_| options.keep_sequence).map(|s| s.sequence_number());
    Ok(Operation::snapshot(
        table,
        Intent::Rewrite(RewriteIntent { touched, removed, sequence }),
        written,
    ))
}

/// Drops the delete files that apply to no data file, if there are any. Every rewrite does so too.
pub async fn drop_dangling(table: &Table) -> Result<Option<Operation>> {
    let live = LiveData::of(table, &HashSet::new()).await?;
    for entry in live_deletes(table).await? {
        if live.is_untouched_by(table, &entry)? {
            return Ok(Some(Operation::snapshot(
                table,
                Intent::Rewrite(RewriteIntent::default()),
                Vec::new(),
            )));
        }
    }
    Ok(None)
}

/// Regroups the entries of one spec by partition, or by the fields named. `None` if they are in one
/// manifest already.
pub async fn cluster_manifests(
    table: &Table,
    spec_id: Option<i32>,
    by: &[String],
) -> Result<Option<Operation>> {
    table.require_writable()?;
    let spec_id = spec_id.unwrap_or(table.metadata().default_partition_spec_id());
    let spec = table
        .partitioning(spec_id)
        .map_err(|_| err!(InvalidArgument, "the table has no partition spec {spec_id}"))?;
    let names: Vec<_> =
        spec.columns.iter().map(|column| column.field.name.as_str()).enumerate().collect();
    let place = |name: &String| {
        let found = Part { name: name.clone(), exact: false }.find(&names, |(_, name)| name);
        found.map(|(at, _)| *at).ok_or_else(|| {
            err!(InvalidArgument, "partition spec {spec_id} has no field \"{name}\"")
        })
    };
    let cluster_by = if by.is_empty() {
        (0..names.len()).collect()
    } else {
        by.iter().map(place).collect::<Result<_>>()?
    };
    let (listed, properties) = (table.current_manifests().await?, table.properties()?);
    let has_work =
        |deletes: bool| !Manifests::to_cluster(&listed, spec_id, deletes, &properties).0.is_empty();
    let intent = Intent::Manifests { spec_id, cluster_by };
    Ok((has_work(false) || has_work(true)).then(|| Operation::snapshot(table, intent, Vec::new())))
}
