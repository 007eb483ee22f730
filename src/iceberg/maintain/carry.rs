//! Committing a compaction on a table that has moved on: what was deleted from its files meanwhile
//! is deleted from the new ones.
//!
//! It compares each file's state then and now, so it needs none of the snapshots between. The new
//! files take the old snapshot's sequence number, so newer equality deletes apply to them too.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use roaring::RoaringTreemap;

use crate::error::Result;
use crate::iceberg::Table;
use crate::iceberg::commit::{Intent, Operation, RewriteIntent};
use crate::iceberg::manifest::{Content, ContentFile};
use crate::iceberg::moves::{Copied, Moves, Origins, Positions};
use crate::iceberg::plan::{FileTask, all_tasks, live_deletes};
use crate::iceberg::write::{DeleteWriter, Destination};

/// What was made of some data files.
#[derive(Debug)]
pub enum Rework {
    Copied(Arc<[(ContentFile, Origins)]>),
    /// For each file, the positions that equality deletes remove.
    Resolved(Vec<RoaringTreemap>),
}

struct Carry<'a> {
    head: &'a Table,
    /// That of the snapshot that was read.
    sequence: i64,
    now: HashMap<String, Arc<FileTask>>,
    deletes: DeleteWriter,
    added: Vec<ContentFile>,
    intent: RewriteIntent,
}

/// The snapshot to commit on the destination's table, or `None` if all the files have left it.
pub async fn onto(
    to: &Destination,
    base: &Table,
    done: &[(Vec<Arc<FileTask>>, Rework)],
) -> Result<Option<(Operation, Moves)>> {
    let (head, before) = (&to.table, base.metadata());
    if (before.uuid(), before.format_version())
        != (head.metadata().uuid(), head.metadata().format_version())
        || head.has_numbered(base)
    {
        bail!(Conflict, "the table was replaced or upgraded meanwhile");
    }
    let sequence = base.snapshot().map_or(0, |snapshot| snapshot.sequence_number());
    let now = all_tasks(head).await?.into_iter().map(|task| (task.file.path.clone(), task));
    let mut carry = Carry {
        head,
        sequence,
        now: now.collect(),
        deletes: DeleteWriter::new(to),
        added: Vec::new(),
        intent: RewriteIntent { sequence: Some(sequence), ..RewriteIntent::default() },
    };
    let mut copies = Vec::new();
    for (tasks, rework) in done {
        match rework {
            Rework::Copied(written) => {
                let sources = tasks.iter().map(|task| task.file.path.clone()).collect();
                let copy = Copied { sources, written: written.clone() };
                carry.swap(tasks, &copy).await?;
                copies.push(copy);
            }
            Rework::Resolved(found) => {
                for (task, found) in tasks.iter().zip(found) {
                    carry.restate(task, found).await?;
                }
            }
        }
    }
    let touched: HashSet<_> = carry.intent.touched.iter().map(|file| file.path.clone()).collect();
    carry.drop_shared_deletes(&touched);
    let Carry { deletes, mut added, intent, .. } = carry;
    added.extend(deletes.finish().await?);
    if added.is_empty() && intent.removed.is_empty() {
        return Ok(None);
    }
    let operation = Operation::snapshot(head, Intent::Rewrite(intent), added);
    let snapshot_id = operation.snapshot_id().unwrap_or_default();
    Ok(Some((operation, Moves { table: before.uuid(), snapshot_id, copies, touched })))
}

impl Carry<'_> {
    /// The file as it is now with its deleted positions, unless it has gone. Refuses one that may
    /// have got rows back.
    async fn find(&mut self, then: &FileTask) -> Result<Option<(Arc<FileTask>, RoaringTreemap)>> {
        let Some(now) = self.now.get(&then.file.path).cloned() else { return Ok(None) };
        let equality = |task: &FileTask| {
            let files = task.deletes.equality.iter().flat_map(|all| all.after(task.sequence));
            let old = files.filter(|entry| entry.sequence <= self.sequence);
            old.map(|entry| entry.file.path.clone()).collect::<HashSet<_>>()
        };
        let deleted = now.deletes.positions(self.head, &now.file).await?;
        if now.sequence != then.sequence
            || equality(&now) != equality(then)
            || !then.deletes.positions(self.head, &then.file).await?.is_subset(&deleted)
        {
            bail!(Conflict, "deletes of {} were undone or replaced meanwhile", then.file.path);
        }
        self.intent.touched.push(now.file.clone());
        Ok(Some((now, deleted)))
    }

    async fn swap(&mut self, tasks: &[Arc<FileTask>], copy: &Copied) -> Result<()> {
        let old_specs = tasks.iter().map(|task| task.file.spec_id);
        let specs: HashSet<_> =
            old_specs.chain(copy.written.iter().map(|it| it.0.spec_id)).collect();
        if specs.len() > 1
            && live_deletes(self.head).await?.iter().any(|entry| {
                entry.file.content == Content::EqualityDeletes && entry.sequence > self.sequence
            })
        {
            bail!(Conflict, "equality deletes came while rows moved to another partition spec");
        }
        let mut gone = Positions::new();
        for task in tasks {
            let positions = match self.find(task).await? {
                Some((now, deleted)) => {
                    self.intent.removed.push(now.file.clone());
                    deleted - task.deletes.positions(self.head, &task.file).await?
                }
                None => task.file.all_positions(),
            };
            gone.insert(task.file.path.clone(), positions);
        }
        copy.forward(&mut gone);
        for (file, _) in copy.written.iter() {
            match gone.get(&file.path) {
                Some(gone) if gone.len() == file.record_count.unsigned_abs() => continue,
                Some(gone) => self.deletes.write(file, gone).await?,
                None => {}
            }
            self.added.push(file.clone());
        }
        Ok(())
    }

    /// Leaves a file with one delete file of its own at most, which has `found` too.
    async fn restate(&mut self, task: &FileTask, found: &RoaringTreemap) -> Result<()> {
        let Some((now, deleted)) = self.find(task).await? else { return Ok(()) };
        let (file, old) = (&now.file, &now.deletes.positions);
        let all = (&deleted | found) & file.all_positions();
        if all.len() == file.record_count.unsigned_abs() {
            self.intent.removed.push(file.clone());
        } else if all != deleted || old.len() > 1 || old.iter().any(|it| it.sole_target().is_none())
        {
            self.intent.removed.extend(old.iter().filter(|it| it.sole_target().is_some()).cloned());
            if !all.is_empty() {
                self.deletes.write(file, &all).await?;
            }
        }
        Ok(())
    }

    /// A delete file that is for several data files goes once all of those are `covered`.
    fn drop_shared_deletes(&mut self, covered: &HashSet<String>) {
        let (mut positions, mut equality) = (HashMap::new(), HashMap::new());
        for task in self.now.values() {
            let is_covered = covered.contains(&task.file.path);
            for file in task.deletes.positions.iter().filter(|it| it.sole_target().is_none()) {
                positions.entry(&file.path).or_insert((file, true)).1 &= is_covered;
            }
            for all in &task.deletes.equality {
                let (_, last) = equality.entry(Arc::as_ptr(all)).or_insert((all, self.sequence));
                *last = if is_covered { *last } else { task.sequence.min(*last) };
            }
        }
        let spent = positions.into_values().filter(|it| it.1).map(|it| it.0.clone());
        self.intent.removed.extend(spent);
        for (all, last) in equality.into_values() {
            let spent = all.after(i64::MIN).filter(|entry| entry.sequence <= last);
            self.intent.removed.extend(spent.map(|entry| entry.file.clone()));
        }
    }
}
