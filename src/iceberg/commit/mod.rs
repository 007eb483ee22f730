//! The one way that tables change: an optimistic commit with retries.
//!
//! Each attempt reloads the tables, validates the drafts against what others committed since they
//! were read, replays their operations on top, makes the new files durable, and asks the catalog
//! for one swap. Data files and snapshot ids stay the same across attempts.
//!
//! | Outcome | What is deleted |
//! |---|---|
//! | Lost race, then another attempt | the attempt's manifests and metadata |
//! | Refused | the same; the caller deletes its data files |
//! | Unknown | nothing: the request may still land |

mod draft;
mod late_append;
mod locks;
mod manifests;
mod operation;
mod remap;
mod removal;
mod request;
mod snapshot;
pub mod summary;
#[cfg(test)]
mod tests;
mod updates;
mod validate;

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};

pub use self::draft::{Draft, Fate};
pub use self::locks::{Seat, TableLocks, Turn};
pub(super) use self::manifests::Manifests;
pub use self::operation::{Intent, Notes, Operation, RewriteIntent, RowIntent, RowStatement};
pub(super) use self::removal::LiveData;
pub use self::request::{Creation, Request};
pub(super) use self::updates::first_version;
use super::maintain::purge;
use super::{Table, metadata_file};
use crate::catalog::{Catalog, Changes, ObjectKind, ObjectName, Outcome, Swap, View};
use crate::error::{ErrorKind, Result};
use crate::storage::{IO_CONCURRENCY, gzip};

/// Later than the table's last change even if the clock is not, so that history stays in order.
fn timestamp_after(table: &Table) -> i64 {
    table.io().now_ms().max(table.metadata().last_updated_ms() + 1)
}

/// One draft, replayed on the table as it is now.
struct Rebased {
    swap: Swap,
    head: Table,
    next: Table,
    /// Not yet written: manifests and, unless the catalog writes it, the metadata file.
    files: Vec<(String, Bytes)>,
}

/// Commits all of `drafts` together with `others`, which need no rebasing, or nothing.
pub async fn commit(
    catalog: &dyn Catalog,
    others: &Changes,
    drafts: &[Draft],
) -> Result<Vec<Swap>> {
    let mut attempt = 0;
    loop {
        let view = catalog.view().await?;
        let mut rebased = Vec::new();
        for draft in drafts {
            let name =
                draft.origin().or(draft.name()).map(ObjectName::to_string).unwrap_or_default();
            let table = rebase(draft, &*view, catalog.writes_metadata()).await;
            rebased.push(table.map_err(|error| error.context(format!("table {name}")))?);
        }
        let mut changes = others.clone();
        changes.swaps.extend(rebased.iter().map(|table| table.swap.clone()));
        let outcome = async {
            for table in &rebased {
                table.write().await?;
            }
            catalog.commit(&changes).await
        };
        match confirmed(outcome.await, catalog, &rebased).await {
            Ok(Outcome::Committed) => {}
            Err(error) if error.kind() == ErrorKind::CommitUnknown => {
                return Err(error.context("the commit may or may not have been applied"));
            }
            refused => {
                for table in &rebased {
                    table.next.io().storage().discard(table.paths()).await;
                }
                let _: Outcome = refused?;
                tokio::time::sleep(retry_wait(drafts, attempt)?).await;
                attempt += 1;
                continue;
            }
        }
        for (draft, table) in drafts.iter().zip(rebased) {
            if let Err(error) = tidy_up(draft, table).await {
                tracing::warn!(%error, "cleanup after a commit failed");
            }
        }
        return Ok(changes.swaps);
    }
}

/// Looks whether a commit landed after all. Even a refusal may be that of a second copy, which a
/// proxy sent.
async fn confirmed(
    outcome: Result<Outcome>,
    catalog: &dyn Catalog,
    rebased: &[Rebased],
) -> Result<Outcome> {
    match outcome.as_ref().map_err(|error| error.kind()) {
        Ok(Outcome::LostRace) | Err(ErrorKind::CommitUnknown | ErrorKind::Conflict) => {}
        _ => return outcome,
    }
    match (has_landed(catalog, rebased).await, outcome) {
        (Ok(true), _) => Ok(Outcome::Committed),
        (Ok(false), outcome) => outcome,
        (Err(_), Err(first)) if first.kind() == ErrorKind::CommitUnknown => Err(first),
        (Err(error), _) => bail!(CommitUnknown, "{error}"),
    }
}

async fn rebase(draft: &Draft, view: &dyn View, catalog_writes: bool) -> Result<Rebased> {
    let (mut before, mut head) = (None, draft.base.clone());
    if let Some(name) = &draft.origin {
        let gone = || err!(Conflict, "another session dropped or renamed it");
        let entry = view
            .get(name)
            .await?
            .filter(|entry| entry.kind == ObjectKind::Table)
            .ok_or_else(gone)?;
        if entry.text.is_some() || Some(&*entry.metadata_location) != head.metadata_location() {
            head = Table::of(head.io(), &entry).await?;
        }
        if head.metadata().uuid() != draft.base.metadata().uuid() {
            return Err(gone());
        } else if !head.is_same_version(&draft.base) {
            validate::validate(draft, &head, &Default::default()).await?;
        }
        before = Some((name.clone(), entry));
    }
    let (mut next, mut files, mut after) = (head.clone(), Vec::new(), None);
    if let Some(name) = draft.name() {
        let timestamp_ms = timestamp_after(&head);
        for operation in &draft.operations {
            next = operation.apply(&next, timestamp_ms).await?;
        }
        let text = || metadata_file::to_json(next.metadata()).map(Bytes::from);
        files.extend(next.unwritten().clone());
        let entry = match next.metadata_location() {
            Some(same) if !next.is_staged() => {
                next.entry(same.into(), before.is_none().then(text).transpose()?)
            }
            _ if catalog_writes => next.entry(String::new(), Some(text()?)),
            previous => {
                let version = previous.and_then(metadata_file::version).map_or(0, |last| last + 1);
                let suffix = if next.properties()?.gzip_metadata {
                    ".gz.metadata.json"
                } else {
                    ".metadata.json"
                };
                let (path, text) =
                    (next.new_metadata_path(&format!("{version:05}-"), suffix)?, text()?);
                files.push((path.clone(), gzip::pack(&path, text.clone())?));
                next.entry(path, Some(text))
            }
        };
        after = Some((name.clone(), entry));
    }
    Ok(Rebased { swap: Swap { before, after }, head, next, files })
}

impl Rebased {
    fn paths(&self) -> Vec<String> {
        self.files.iter().map(|(path, _)| path.clone()).collect()
    }

    async fn write(&self) -> Result<()> {
        let storage = self.next.io().storage();
        let write = |(path, bytes): (String, Bytes)| async move {
            storage.object(&path)?.write(bytes).await
        };
        // Every write ends before any is reported, so that none lands after the cleanup.
        let results: Vec<Result<()>> = stream::iter(self.files.clone())
            .map(write)
            .buffer_unordered(IO_CONCURRENCY)
            .collect()
            .await;
        results.into_iter().collect::<Result<()>>()?;
        storage.sync(&self.paths()).await
    }

    /// Whether `now` descends from this attempt: it has its metadata file, its snapshot or its UUID.
    fn is_in(&self, now: &Table) -> bool {
        let (head, next) = (self.head.metadata(), self.next.metadata());
        let logged = now.metadata().metadata_log().iter().map(|entry| entry.metadata_file.as_str());
        let mut added = next
            .snapshots()
            .map(|snapshot| snapshot.snapshot_id())
            .filter(|id| head.snapshot_by_id(*id).is_none());
        logged
            .chain(now.metadata_location())
            .any(|file| self.files.iter().any(|(ours, _)| ours == file))
            || added.any(|id| now.metadata().snapshot_by_id(id).is_some())
            || (self.head.metadata_location().is_none() && now.metadata().uuid() == next.uuid())
    }
}

/// The commit is atomic, so finding one table's change shows that all of it landed.
async fn has_landed(catalog: &dyn Catalog, rebased: &[Rebased]) -> Result<bool> {
    let view = catalog.view().await?;
    for table in rebased.iter().filter(|table| table.next.is_staged()) {
        let Some((name, _)) = &table.swap.after else { continue };
        let Some(now) = view.get(name).await? else { continue };
        if table.is_in(&Table::of(table.next.io(), &now).await?) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn retry_wait(drafts: &[Draft], attempt: u32) -> Result<Duration> {
    let properties = drafts.first().map(|draft| draft.base.properties()).transpose()?;
    let Some(properties) = properties.filter(|properties| attempt < properties.retries) else {
        bail!(Conflict, "other sessions committed first {} times in a row", attempt + 1);
    };
    let wait = properties
        .min_retry_wait
        .saturating_mul(1 << attempt.min(20))
        .min(properties.max_retry_wait);
    Ok(wait.mul_f64(rand::random_range(1.0..1.25)))
}

async fn tidy_up(draft: &Draft, Rebased { swap, head, next, .. }: Rebased) -> Result<()> {
    if draft.fate == Fate::Purged {
        return purge::purge(&head).await;
    }
    let Some((_, entry)) = swap.after.filter(|_| next.is_staged()) else { return Ok(()) };
    if entry.is_written() {
        next.remember_as(entry.metadata_location, entry.text.map_or(0, |text| text.len())).await;
    }
    for operation in &draft.operations {
        let Operation::History { garbage, .. } = operation else { continue };
        let added: HashSet<&str> = draft.added_paths().collect();
        let unused =
            Vec::from_iter(garbage.iter().filter(|path| !added.contains(path.as_str())).cloned());
        head.io().storage().discard(unused.clone()).await;
        head.io().storage().remove_emptied_partitions(&unused).await?;
    }
    if next.properties()?.delete_old_metadata {
        let kept = next.metadata().metadata_log();
        let expired = head.metadata().metadata_log().iter().filter(|old| !kept.contains(old));
        head.io().storage().discard(expired.map(|old| old.metadata_file.clone()).collect()).await;
    }
    Ok(())
}
