//! Whether a draft can still be committed on top of what others committed since it was read.
//!
//! | Intent | Conflicts with |
//! |---|---|
//! | Append | nothing |
//! | Overwrite | data added or removed, or deletes added, where it overwrites |
//! | Rows | a file that it changes being removed or gaining deletes |
//! | Rows, merge-on-read UPDATE or MERGE | also deletes added that might match its filter |
//! | Rows, serializable | also data added that might match its filter |
//! | Rows, serializable MERGE; a read | any change that might match its filter |
//! | Rewrite | a file that it read being removed or gaining deletes that the new files would escape |
//! | A change of history | everything |
//!
//! Each is judged against its own branch. Compaction (`replace`) changes no rows, so others
//! conflict with it only by the files that it moves.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{Operation as Label, TableMetadata};

use super::operation::{RowIntent, RowStatement, SnapshotChange};
use super::{Draft, Intent, Operation};
use crate::error::Result;
use crate::iceberg::deletes::positions_by_file;
use crate::iceberg::manifest::{Content, ContentFile, Status};
use crate::iceberg::moves::Positions;
use crate::iceberg::predicate::Predicate;
use crate::iceberg::properties::{Isolation, WriteMode};
use crate::iceberg::{Line, Pruner, Table};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Event {
    NewData,
    NewDeletes,
    RemovedData,
}

const ANY_EVENT: &[Event] = &[Event::NewData, Event::NewDeletes, Event::RemovedData];

/// One thing that another writer did.
#[derive(Clone)]
struct Rival {
    event: Event,
    keeps_rows: bool,
    /// It deletes from a file of the draft, but is known to take none of the same rows.
    is_apart: bool,
    file: Arc<ContentFile>,
}

/// The compactions of `main` that a draft is about to follow.
#[derive(Default)]
pub struct Excused {
    pub snapshots: Vec<i64>,
    /// The draft's rows in the files that those wrote.
    pub rows: Positions,
}

pub async fn validate(draft: &Draft, head: &Table, excused: &Excused) -> Result<()> {
    let (before, now) = (draft.base.metadata(), head.metadata());
    let (mut changes, mut alters) = (Vec::new(), false);
    for operation in &draft.operations {
        match operation {
            Operation::Snapshot(change) => changes.push(&**change),
            Operation::Alter(_) => alters = true,
            Operation::Requested(_) => return Ok(()),
            Operation::History { .. } => bail!(Conflict, "another session changed the table"),
        }
    }
    // A draft's own specs and orders must get the same ids again, since its files record them.
    let definition = |of: &TableMetadata| {
        let specs: BTreeMap<_, _> =
            of.partition_specs_iter().map(|spec| (spec.spec_id(), spec.clone())).collect();
        let ids = (of.last_column_id(), of.last_partition_id(), of.sort_orders_iter().len());
        (
            specs,
            ids,
            of.format_version(),
            of.default_partition_spec_id(),
            of.default_sort_order_id(),
        )
    };
    // Expiry can free the id of a schema or a spec for another, so they are compared whole.
    let specs: HashSet<_> =
        changes.iter().flat_map(|change| &change.added).map(|file| file.spec_id).collect();
    // The format version decides the kind of deletes, and whether copied rows keep their ids.
    let reads_rows = |c: &&SnapshotChange| matches!(c.intent, Intent::Rows(_) | Intent::Rewrite(_));
    if before.current_schema() != now.current_schema()
        || (before.format_version() != now.format_version() && changes.iter().any(reads_rows))
        || specs.iter().any(|id| before.partition_spec_by_id(*id) != now.partition_spec_by_id(*id))
        || (alters && definition(before) != definition(now))
    {
        bail!(Conflict, "another session changed the table's definition");
    }

    let mut lines: Vec<&Line> = Vec::new();
    for line in changes.iter().map(|c| &c.line).chain(draft.reads.iter().map(|read| &read.0)) {
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    for line in lines {
        if let Line::Branch(name) = line
            && before.snapshot_for_ref(name).is_some()
            && now.snapshot_for_ref(name).is_none()
        {
            bail!(Conflict, "another session dropped branch \"{name}\"");
        }
        let changes = changes.iter().copied().filter(|change| change.line == *line);
        let reads = draft.reads.iter().filter(|read| read.0 == *line).map(|read| read.1.clone());
        let (base, head) = (draft.base.on(line.clone()), head.on(line.clone()));
        let mut copies = changes.clone().filter(reads_rows).flat_map(|change| &change.added);
        if head.has_numbered(&base) && copies.any(|file| file.content == Content::Data) {
            bail!(Conflict, "another session gave the rows their ids, after the table's upgrade");
        }
        let excused = if *line == Line::Main { excused } else { &Excused::default() };
        validate_line(&head, base.snapshot_id(), excused, changes.collect(), reads.collect())
            .await?;
    }
    Ok(())
}

async fn validate_line(
    head: &Table,
    since: Option<i64>,
    excused: &Excused,
    mut changes: Vec<&SnapshotChange>,
    reads: Vec<Predicate>,
) -> Result<()> {
    changes.retain(|change| !matches!(change.intent, Intent::Append | Intent::Manifests { .. }));
    if changes.is_empty() && reads.is_empty() {
        return Ok(());
    }
    let rivals = rivals(head, since, excused).await?;
    let matching = |filter: &Predicate, events: &[Event]| {
        let pruner = Pruner::new(head, filter);
        refuse(&rivals, |rival| {
            !rival.keeps_rows && events.contains(&rival.event) && pruner.might_match(&rival.file)
        })
    };
    matching(&Predicate::or(reads), ANY_EVENT)?;
    for change in changes {
        match &change.intent {
            Intent::Append | Intent::Manifests { .. } => {}
            Intent::Rewrite(rewrite) => {
                // Equality deletes find a row again if it keeps its partition and its age.
                // In another partition, those that are meant for its other rows would find it.
                let files = [&rewrite.touched[..], &change.added].concat();
                let specs: HashSet<_> = files.iter().map(|file| file.spec_id).collect();
                let followed = rewrite.sequence.is_some() && specs.len() == 1;
                let escaped =
                    |rival: &&Rival| !followed || rival.file.content != Content::EqualityDeletes;
                let escaped: Vec<_> = rivals.iter().filter(escaped).cloned().collect();
                untouched_by_others(head, &files, &escaped)?;
            }
            Intent::OverwriteWhere(filter) => matching(filter, ANY_EVENT)?,
            Intent::OverwritePartitions => {
                let written = change.written_partitions();
                let specs: HashSet<i32> = written.iter().map(|(spec, _)| *spec).collect();
                // A file of another spec may hold rows of any partition.
                let overlaps = |file: &ContentFile| {
                    !specs.contains(&file.spec_id)
                        || written.contains(&(file.spec_id, &file.partition))
                };
                refuse(&rivals, |rival| !rival.keeps_rows && overlaps(&rival.file))?;
            }
            Intent::Rows(rows) => {
                untouched_by_others(head, &rows.touched, &rivals)?;
                matching(&rows.filter, &events_that_matter(rows))?;
            }
        }
    }
    Ok(())
}

fn events_that_matter(rows: &RowIntent) -> Vec<Event> {
    let serializable = rows.settings.isolation == Isolation::Serializable;
    // What a MERGE does depends on rows that it leaves alone.
    if serializable && rows.statement == RowStatement::Merge {
        return ANY_EVENT.into();
    }
    let rewrites_on_read =
        rows.settings.mode == WriteMode::MergeOnRead && rows.statement != RowStatement::Delete;
    [serializable.then_some(Event::NewData), rewrites_on_read.then_some(Event::NewDeletes)]
        .into_iter()
        .flatten()
        .collect()
}

fn untouched_by_others(head: &Table, touched: &[Arc<ContentFile>], rivals: &[Rival]) -> Result<()> {
    let storage = head.io().storage();
    let paths: HashSet<String> = touched.iter().map(|file| storage.identity(&file.path)).collect();
    let partitions: HashSet<_> =
        touched.iter().map(|file| (file.spec_id, &file.partition)).collect();
    let global: HashMap<i32, bool> =
        head.partitionings().map(|spec| (spec.spec_id, spec.is_unpartitioned())).collect();
    refuse(rivals, |Rival { event, file, is_apart, .. }| match (event, file.sole_target()) {
        (Event::NewData, _) => false,
        (Event::RemovedData, _) => paths.contains(&storage.identity(&file.path)),
        (Event::NewDeletes, Some(target)) => !is_apart && paths.contains(&storage.identity(target)),
        (Event::NewDeletes, None) => {
            let everywhere = file.content == Content::EqualityDeletes
                && global.get(&file.spec_id) != Some(&false);
            (everywhere && !paths.is_empty())
                || partitions.contains(&(file.spec_id, &file.partition))
        }
    })
}

fn refuse(rivals: &[Rival], conflicts: impl Fn(&Rival) -> bool) -> Result<()> {
    let Some(rival) = rivals.iter().find(|rival| conflicts(rival)) else { return Ok(()) };
    let deed = match rival.event {
        Event::NewData => "added rows",
        Event::NewDeletes => "deleted rows",
        Event::RemovedData => "removed a data file",
    };
    bail!(Conflict, "another session {deed} that this transaction depends on ({})", rival.file.path)
}

/// What the snapshots after `since` did, walking back from the head.
async fn rivals(head: &Table, since: Option<i64>, excused: &Excused) -> Result<Vec<Rival>> {
    let mut rivals = Vec::new();
    let mut next = head.snapshot_id();
    while next != since {
        let Some(snapshot) = next.and_then(|id| head.metadata().snapshot_by_id(id)) else {
            bail!(Conflict, "the snapshot that was read is no longer in the table's history");
        };
        next = snapshot.parent_snapshot_id();
        if excused.snapshots.contains(&snapshot.snapshot_id()) {
            continue;
        }
        let keeps_rows = snapshot.summary().operation == Label::Replace;
        for entry in head.changes(snapshot).await? {
            let event = match (entry.status, entry.file.content) {
                (Status::Added, Content::Data) => Event::NewData,
                (Status::Added, _) => Event::NewDeletes,
                (_, Content::Data) => Event::RemovedData,
                _ => continue,
            };
            let is_apart = match entry.file.sole_target().and_then(|it| excused.rows.get(it)) {
                Some(own) => positions_by_file(head, &entry.file)
                    .await?
                    .values()
                    .all(|it| it.is_disjoint(own)),
                None => false,
            };
            rivals.push(Rival { event, keeps_rows, is_apart, file: entry.file });
        }
    }
    Ok(rivals)
}
