//! Which files a run takes.
//!
//! A table must settle. So a task that merges files writes fewer than it read, and one that takes a
//! lone file removes the reason that it was taken for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Action, Policy, Task};
use crate::error::Result;
use crate::iceberg::Table;
use crate::iceberg::partition::Tuple;
use crate::iceberg::plan::FileTask;
use crate::iceberg::write::Order;

/// A run holds the origin of each row that it copies, so past this many it leaves the rest to the next.
const MOST_ROWS: i64 = 16 << 20;

pub type Files = Vec<Arc<FileTask>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Minor,
    Major,
    Full,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Minor => "minor",
            Self::Major => "major",
            Self::Full => "full",
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Occasion {
    pub is_quiet: bool,
    /// Up to this kind, anything to gain is reason enough.
    pub forced: Option<Kind>,
    /// No kind past it fires.
    pub most: Kind,
}

pub struct Plan {
    pub kind: Kind,
    pub tasks: Vec<Task>,
    /// Whether it leaves work to another run.
    pub is_cut: bool,
}

pub fn by_partition(files: &[Arc<FileTask>]) -> impl Iterator<Item = Files> {
    let mut partitions = BTreeMap::<(i32, &Tuple), Files>::new();
    for task in files {
        partitions.entry((task.file.spec_id, &task.file.partition)).or_default().push(task.clone());
    }
    partitions.into_values()
}

fn equality_files(files: &Files) -> usize {
    let mut oldest = HashMap::new();
    for task in files {
        for set in &task.deletes.equality {
            let (_, least) = oldest.entry(Arc::as_ptr(set)).or_insert((set, task.sequence));
            *least = task.sequence.min(*least);
        }
    }
    oldest.into_values().map(|(set, least)| set.after(least).count()).sum()
}

/// Leaves out those that would hardly grow, so that each rewrite of a byte makes its file half as
/// large again.
fn of_like_size(mut files: Files) -> Files {
    files.sort_by_key(|task| task.file.size);
    let mut bytes: i64 = files.iter().map(|task| task.file.size).sum();
    while let Some(largest) = files.pop_if(|task| task.file.size > 2 * (bytes - task.file.size)) {
        bytes -= largest.file.size;
    }
    files
}

struct Planner<'a> {
    table: &'a Table,
    policy: &'a Policy,
    occasion: Occasion,
    plan: Plan,
    rows: i64,
    /// By path, the files that have a task.
    taken: HashSet<String>,
}

/// `all` are the table's data files. Only partitions with a file that `is_wanted` are judged.
pub fn plan(
    table: &Table,
    all: &[Arc<FileTask>],
    is_wanted: impl Fn(&FileTask) -> bool,
    policy: &Policy,
    occasion: Occasion,
) -> Result<Plan> {
    let plan =
        Plan { kind: occasion.forced.unwrap_or(Kind::Minor), tasks: Vec::new(), is_cut: false };
    let mut planner = Planner { table, policy, occasion, plan, rows: 0, taken: HashSet::new() };
    let mut spent = HashSet::new();
    for files in by_partition(all).filter(|files| files.iter().any(|task| is_wanted(task))) {
        if planner.judge(&files)? {
            spent.extend(files.iter().flat_map(|task| &task.deletes.equality).map(Arc::as_ptr));
        }
    }
    // Equality deletes can go only once they are resolved for every file, in any partition.
    let is_reached =
        |task: &FileTask| task.deletes.equality.iter().any(|set| spent.contains(&Arc::as_ptr(set)));
    planner.resolve(all, is_reached);
    Ok(planner.plan)
}

impl Planner<'_> {
    /// Takes one partition. Says whether its equality deletes are to go.
    fn judge(&mut self, files: &Files) -> Result<bool> {
        let (policy, Occasion { is_quiet, forced, most }) = (self.policy, self.occasion);
        let (fragments, segments): (Files, Files) =
            files.iter().cloned().partition(|task| task.file.size <= policy.fragment_size);
        let is_minor =
            forced.is_some() || fragments.len() + equality_files(files) >= policy.file_count;

        let (is_full, is_major) = (forced == Some(Kind::Full), forced >= Some(Kind::Major));
        let (order, spec_id) =
            (Order::of(self.table), self.table.metadata().default_partition_spec_id());
        let is_worn = |task: &FileTask| {
            let ratio = if is_major { 0.0 } else { policy.duplicate_ratio };
            let is_stale = !task.deletes.is_empty()
                || task.file.spec_id != spec_id
                || (order != Order::None && task.file.sort_order_id != order.id());
            (is_full && is_stale)
                || (most >= Kind::Major
                    && (is_quiet || is_major || task.file.size > policy.fragment_size)
                    && task.deletes.known_rows() as f64 > task.file.record_count as f64 * ratio)
        };
        let mut small = match forced {
            Some(_) => fragments,
            None if is_minor => of_like_size(fragments),
            None => Vec::new(),
        };
        let undersized =
            Vec::from_iter(segments.iter().filter(|it| it.file.size < policy.least_size));
        let bytes: i64 = undersized.iter().map(|task| task.file.size).sum();
        if is_major || (most >= Kind::Major && bytes >= policy.target_size) {
            small.extend(undersized.into_iter().cloned());
        }
        let small: HashSet<_> = small.iter().map(|task| &task.file.path).collect();
        let picked = files.iter().filter(|task| small.contains(&task.file.path) || is_worn(task));
        let picked = picked.filter(|task| u32::try_from(task.file.record_count).is_ok());
        for bin in self.pack(picked.cloned()) {
            let has_segment = bin.iter().any(|task| task.file.size > policy.fragment_size);
            let kind = match &bin[..] {
                [lone] if !is_worn(lone) => continue,
                _ if is_full => Kind::Full,
                [_, _, ..] if is_minor && !has_segment => Kind::Minor,
                _ => Kind::Major,
            };
            self.rewrite(bin, kind)?;
        }

        let several = if is_quiet || forced.is_some() { 2 } else { policy.file_count.max(2) };
        let has_several = |task: &FileTask| task.deletes.positions.len() >= several;
        if files.iter().any(|task| has_several(task) && !self.taken.contains(&task.file.path)) {
            // A delete file that is for several data files can go only once each has its own.
            let shares = |task: &FileTask| {
                task.deletes.positions.iter().any(|it| it.sole_target().is_none())
            };
            self.resolve(files, |task| has_several(task) || shares(task));
        }
        Ok(is_minor)
    }

    /// Neighbours in time stay together, which keeps their bounds narrow.
    fn pack(&self, files: impl Iterator<Item = Arc<FileTask>>) -> Vec<Files> {
        let limit = self.policy.task_size.min(self.policy.target_size);
        let (mut bins, mut open, mut bytes) = (Vec::new(), Vec::new(), 0);
        for task in files {
            if task.file.size >= self.policy.least_size.max(self.policy.fragment_size + 1) {
                bins.push(vec![task]);
                continue;
            }
            bytes += task.file.size;
            open.push(task);
            if bytes >= limit && open.len() > 1 {
                bins.push(std::mem::take(&mut open));
                bytes = 0;
            }
        }
        bins.extend(Some(open).filter(|open| !open.is_empty()));
        bins
    }

    fn rewrite(&mut self, files: Files, kind: Kind) -> Result<()> {
        if self.rows >= MOST_ROWS {
            self.plan.is_cut = true;
            return Ok(());
        }
        let own = self.table.partitioning(files[0].file.spec_id)?;
        let is_usable = own
            .columns
            .iter()
            .all(|it| self.table.schema().field_by_id(it.field.source_id).is_some());
        let spec_id = match is_usable && kind != Kind::Full {
            true => own.spec_id,
            false => self.table.metadata().default_partition_spec_id(),
        };
        // Merged files make one, however the writer judges its size. So does one that is not too large.
        let (bytes, target) =
            (files.iter().map(|it| it.file.size).sum::<i64>(), self.policy.target_size);
        let file_size = if files.len() > 1 || bytes / 2 < target { i64::MAX >> 1 } else { target };
        self.rows += files.iter().map(|task| task.file.record_count).sum::<i64>();
        self.taken.extend(files.iter().map(|task| task.file.path.clone()));
        self.plan.kind = self.plan.kind.max(kind);
        self.plan.tasks.push(Task { files, action: Action::Rewrite { spec_id, file_size } });
        Ok(())
    }

    fn resolve(&mut self, files: &[Arc<FileTask>], is_due: impl Fn(&FileTask) -> bool) {
        let due =
            files.iter().filter(|task| is_due(task) && self.taken.insert(task.file.path.clone()));
        let files = Vec::from_iter(due.cloned());
        if !files.is_empty() {
            self.plan.tasks.push(Task { files, action: Action::Resolve });
        }
    }
}
