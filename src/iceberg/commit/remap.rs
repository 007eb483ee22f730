//! Moving a draft past compactions that were committed since it was read.
//!
//! Whatever the draft did to a file that has been compacted becomes position deletes where those
//! rows are now. Other writers are still rivals: by the old files, and in the new ones by row.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::operation::SnapshotChange;
use super::validate::{Excused, validate};
use super::{Draft, Intent, Operation, RowIntent};
use crate::error::Result;
use crate::iceberg::deletes::positions_by_file;
use crate::iceberg::manifest::{Content, ContentFile};
use crate::iceberg::moves::{Moves, Positions};
use crate::iceberg::plan::all_tasks;
use crate::iceberg::properties::WriteMode;
use crate::iceberg::write::{Destination, FileLog, RowRemoval};
use crate::iceberg::{Line, Table};

fn rows_on_main(operation: &Operation) -> Option<(&SnapshotChange, &RowIntent)> {
    let Operation::Snapshot(change) = operation else { return None };
    let Intent::Rows(rows) = &change.intent else { return None };
    (change.line == Line::Main).then_some((change, rows))
}

impl Draft {
    /// Whether [`Self::follow`] could be of use.
    pub fn may_follow(&self, moves: &Moves) -> bool {
        let rewrites = |operation: &Operation| matches!(operation, Operation::Snapshot(it) if matches!(it.intent, Intent::Rewrite(_)));
        moves.table == self.base.metadata().uuid()
            && self.base.metadata().snapshot_by_id(moves.snapshot_id).is_none()
            && self.operations.iter().any(|operation| rows_on_main(operation).is_some())
            && !self.operations.iter().any(rewrites)
    }

    /// The same changes, as if they had been made to `head`.
    pub async fn follow(&self, head: Table, known: &[Arc<Moves>], log: &FileLog) -> Result<Self> {
        let since = head.ancestors(head.snapshot_id());
        let moves = since.filter_map(|it| known.iter().find(|m| m.snapshot_id == it.snapshot_id()));
        let mut moves = Vec::from_iter(moves.filter(|it| self.may_follow(it)).map(AsRef::as_ref));
        moves.reverse();
        if moves.is_empty() || head.metadata().uuid() != self.base.metadata().uuid() {
            return Ok(self.clone());
        }
        let excused = Excused {
            snapshots: moves.iter().map(|it| it.snapshot_id).collect(),
            rows: self.rows_in_new_files(&moves).await?,
        };
        let written = moves.iter().flat_map(|it| &it.copies).flat_map(|it| it.written.iter());
        let reached = written.filter(|(file, _)| excused.rows.contains_key(&file.path));
        let (reached, mut judged) =
            (Vec::from_iter(reached.map(|it| Arc::new(it.0.clone()))), self.clone());
        for operation in &mut judged.operations {
            if let Operation::Snapshot(change) = operation
                && let Intent::Rows(rows) = &mut Arc::make_mut(change).intent
            {
                rows.touched.extend(reached.clone());
            }
        }
        validate(&judged, &head, &excused).await?;

        let mut next = self.restarted(head);
        for operation in &self.operations {
            let operation = match rows_on_main(operation) {
                Some((change, rows)) => {
                    let to = Destination::new(next.current().await?, log)?;
                    Operation::Snapshot(remap(change, rows, &moves, &to).await?.into())
                }
                None => operation.clone(),
            };
            next.push(operation).await?;
        }
        Ok(next)
    }

    /// Where the rows that it removes have been, in each file that the compactions wrote.
    async fn rows_in_new_files(&self, moves: &[&Moves]) -> Result<Positions> {
        let mut gone = Positions::new();
        for (change, rows) in self.operations.iter().filter_map(rows_on_main) {
            take_moved(&mut change.clone(), &mut rows.clone(), moves, &self.base, &mut gone)
                .await?;
        }
        for task in all_tasks(&self.base).await? {
            if let Some(own) = gone.get_mut(&task.file.path) {
                *own -= task.deletes.positions(&self.base, &task.file).await?;
            }
        }
        let mut found = Positions::new();
        for copy in moves.iter().flat_map(|it| &it.copies) {
            copy.forward(&mut gone);
            let written =
                copy.written.iter().filter_map(|(file, _)| gone.get_key_value(&file.path));
            found.extend(written.map(|(path, positions)| (path.clone(), positions.clone())));
        }
        Ok(found)
    }
}

/// Takes out of a change what it does to files that were compacted, and adds those rows to `gone`.
async fn take_moved(
    change: &mut SnapshotChange,
    rows: &mut RowIntent,
    moves: &[&Moves],
    table: &Table,
    gone: &mut Positions,
) -> Result<()> {
    let storage = table.io().storage();
    let is_moved =
        |file: &mut Arc<ContentFile>| moves.iter().any(|it| it.touched.contains(&file.path));
    let moved: HashMap<_, _> = (rows.touched.extract_if(.., is_moved))
        .map(|file| (storage.identity(&file.path), file))
        .collect();
    let subject = |file: &ContentFile| {
        let path = if file.content == Content::Data { &file.path } else { file.sole_target()? };
        moved.get(&storage.identity(path))
    };

    for file in Vec::from_iter(change.added.extract_if(.., |file| subject(file).is_some())) {
        for (path, positions) in positions_by_file(table, &file).await?.iter() {
            let Some(data) = moved.get(path) else { continue };
            *gone.entry(data.path.clone()).or_default() |= positions;
        }
    }
    for file in rows.removed.extract_if(.., |file| subject(file).is_some()) {
        if file.content == Content::Data {
            gone.insert(file.path.clone(), file.all_positions());
        }
    }
    Ok(())
}

async fn remap(
    change: &SnapshotChange,
    rows: &RowIntent,
    moves: &[&Moves],
    to: &Destination,
) -> Result<SnapshotChange> {
    let (mut change, mut rows, mut gone) = (change.clone(), rows.clone(), Positions::new());
    take_moved(&mut change, &mut rows, moves, &to.table, &mut gone).await?;
    moves.iter().flat_map(|it| &it.copies).for_each(|copy| copy.forward(&mut gone));

    // A file that has left the table, and to no rival, had no live row.
    let tasks = all_tasks(&to.table).await?;
    let live: HashSet<_> = tasks.iter().map(|task| &task.file.path).collect();
    gone.retain(|path, _| live.contains(path));
    let removal = RowRemoval::new(to, WriteMode::MergeOnRead, &tasks, gone).await?;
    rows.touched.extend(removal.touched);
    rows.removed.extend(removal.removed);
    change.added.extend(removal.deletes.into_iter().map(Arc::new));
    Ok(SnapshotChange { intent: Intent::Rows(rows), ..change })
}
