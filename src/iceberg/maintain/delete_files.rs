//! Rewriting position delete files into one for each data file, or in v3 into deletion vectors.
//! Positions in data files that are gone are dropped.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::options::RewriteOptions;
use crate::error::Result;
use crate::iceberg::commit::{Intent, Operation, RewriteIntent};
use crate::iceberg::manifest::{Content, ContentFile};
use crate::iceberg::plan::{FileTask, all_tasks, live_deletes};
use crate::iceberg::predicate::Predicate;
use crate::iceberg::write::{DeleteWriter, Destination};
use crate::iceberg::{Pruner, Table};

pub const TARGET_SIZE: i64 = 64 << 20;

/// Delete files of one partition, and the data files that they may apply to.
#[derive(Debug, Clone, Default)]
pub struct Group {
    pub deletes: Vec<Arc<ContentFile>>,
    tasks: Vec<Arc<FileTask>>,
}

pub async fn plan(
    table: &Table,
    filter: &Predicate,
    options: &RewriteOptions,
) -> Result<Vec<Group>> {
    let (pruner, mut partitions) = (Pruner::new(table, filter), BTreeMap::<_, Vec<_>>::new());
    for file in live_deletes(table).await?.into_iter().map(|entry| entry.file) {
        if file.content == Content::PositionDeletes
            && !file.is_vector()
            && pruner.might_match(&file)
        {
            partitions.entry((file.spec_id, file.partition.clone())).or_default().push(file);
        }
    }
    // Two groups of one partition would each write deletes for a data file that they share.
    let mut groups = Vec::<Group>::new();
    let mut places = HashMap::new();
    for deletes in options.groups(partitions.into_values(), |file| file.size, |_| false) {
        let at = *places
            .entry((deletes[0].spec_id, deletes[0].partition.clone()))
            .or_insert(groups.len());
        groups.resize_with(groups.len().max(at + 1), Group::default);
        groups[at].deletes.extend(deletes);
    }
    let owners: HashMap<String, usize> = (groups.iter().enumerate())
        .flat_map(|(at, group)| group.deletes.iter().map(move |file| (file.path.clone(), at)))
        .collect();
    for task in all_tasks(table).await? {
        let reached: HashSet<_> =
            task.deletes.positions.iter().filter_map(|f| owners.get(&f.path)).collect();
        reached.into_iter().for_each(|at| groups[*at].tasks.push(task.clone()));
    }
    let is_done = |group: &Group| {
        !table.has_row_lineage()
            && group.deletes.len() == group.tasks.len()
            && group.deletes.iter().all(|file| file.sole_target().is_some())
            && group.tasks.iter().all(|task| task.deletes.positions.len() == 1)
    };
    groups.retain(|group| options.rewrite_all || !is_done(group));
    Ok(groups)
}

impl Group {
    pub async fn write(&self, to: &Destination) -> Result<Vec<ContentFile>> {
        let mut writer = DeleteWriter::new(to);
        for task in &self.tasks {
            let positions = task.deletes.positions(&to.table, &task.file).await?;
            if !positions.is_empty() {
                writer.write(&task.file, &positions).await?;
            }
        }
        writer.finish().await
    }
}

pub fn replace(table: &Table, groups: &[Group], written: Vec<ContentFile>) -> Operation {
    let rewrite = RewriteIntent {
        touched: groups
            .iter()
            .flat_map(|group| &group.tasks)
            .map(|task| task.file.clone())
            .collect(),
        removed: groups.iter().flat_map(|group| group.deletes.clone()).collect(),
        sequence: table.snapshot().map(|snapshot| snapshot.sequence_number()),
    };
    Operation::snapshot(table, Intent::Rewrite(rewrite), written)
}
