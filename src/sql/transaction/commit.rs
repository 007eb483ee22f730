//! The end of a transaction that has changes to keep.

use std::collections::{BTreeSet, HashSet};

use super::{FullName, Transaction};
use crate::catalog::{Catalog, Changes, HUDI_PROPERTIES, ObjectKind, Swap, TEMPORARY};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::Table;
use crate::iceberg::commit::{self, Draft, Seat, Turn};
use crate::iceberg::properties::Isolation;
use crate::iceberg::write::{FileLog, LoggedFile};
use crate::sql::journal::Change;

impl Transaction {
    /// The drafts that the commit needs, with the reads that it must validate: those of a table
    /// that is written and is serializable, or under ISOLATION LEVEL SERIALIZABLE those of all.
    fn drafts_to_commit(&self, written: &str) -> Result<Vec<Draft>> {
        if self.mode.serializable && written != TEMPORARY && self.has_loose_hudi_reads() {
            bail!(Unsupported, "a SERIALIZABLE transaction that writes can't read a Hudi table");
        }
        let mut drafts = Vec::new();
        for (catalog, draft) in &self.work.drafts {
            let validate_all = self.mode.serializable && !draft.reads.is_empty();
            if catalog != written {
                if validate_all && catalog != TEMPORARY && written != TEMPORARY {
                    bail!(
                        Unsupported,
                        "a SERIALIZABLE transaction that writes can't read another catalog, here \"{catalog}\""
                    );
                }
            } else if draft.is_changed() || validate_all {
                let mut draft = draft.clone();
                if !validate_all
                    && !draft.reads.is_empty()
                    && draft.base().properties()?.isolation() == Isolation::Snapshot
                {
                    draft.reads.clear();
                }
                drafts.push(draft);
            }
        }
        Ok(drafts)
    }

    pub fn changed_tables(&self) -> BTreeSet<Seat> {
        let changed = self.work.drafts.iter().filter(|(_, draft)| draft.is_changed());
        changed.map(|(catalog, draft)| (catalog.clone(), draft.base().metadata().uuid())).collect()
    }

    /// Gives what it changed in the catalog.
    ///
    /// Must not be cancelled: it has to learn the outcome before any file can be deleted.
    pub async fn commit(mut self, held: Turn) -> Result<Vec<Swap>> {
        let (mut made, purged) = (Vec::new(), self.work.purged.clone());
        let first = async {
            if let Some(fence) = &self.fence {
                self.engine.servers.check(fence).await?;
            }
            self.commit_hudi(&mut made).await
        };
        let outcome = match Box::pin(first).await {
            Ok(()) => self.commit_catalogs(held).await,
            Err(error) => {
                self.rollback().await;
                Err(error)
            }
        };
        let unwanted = match &outcome {
            Ok(_) => purged,
            Err(error) if error.kind() == ErrorKind::CommitUnknown => Vec::new(),
            Err(_) => made,
        };
        for (storage, folder) in unwanted {
            storage.discard(vec![format!("{folder}{HUDI_PROPERTIES}")]).await;
            if let Err(error) = storage.remove_folder(&folder).await {
                tracing::warn!(%folder, %error, "could not delete a Hudi table's files");
            }
        }
        outcome
    }

    async fn commit_catalogs(mut self, held: Turn) -> Result<Vec<Swap>> {
        let changes = |catalog: &str| {
            self.work.drafts.iter().any(|(own, draft)| own == catalog && draft.is_changed())
        };
        let lasting = self.work.written.clone();
        let lasting = lasting.filter(|catalog| changes(catalog) || !self.work.others.is_empty());
        let temporary = changes(TEMPORARY).then(|| (TEMPORARY.to_owned(), Changes::default()));
        // No other session can make the commit of temporary tables fail, so it comes last.
        let mut parts = Vec::new();
        for (catalog, others) in lasting
            .map(|name| (name, Changes { fence: self.fence.clone(), ..self.work.others.clone() }))
            .into_iter()
            .chain(temporary)
        {
            self.view(&catalog).await?;
            parts.push((
                self.catalog(&catalog)?,
                others,
                self.drafts_to_commit(&catalog)?,
                catalog,
            ));
        }
        if parts.is_empty() {
            self.rollback().await;
            return Ok(Vec::new());
        }
        let (mut files, mut held, mut outcome) =
            (self.footprint.start_commit(), held, Ok(Vec::new()));
        for (catalog, others, mut drafts, name) in parts {
            let tables =
                drafts.iter().map(|draft| (name.clone(), draft.base().metadata().uuid())).collect();
            let turn = self.engine.locks.take(tables, std::mem::take(&mut held)).await;
            let changes = drafts.clone();
            outcome = match self.follow_compactions(&*catalog, &mut drafts, &mut files).await {
                Ok(()) => commit::commit(&*catalog, &others, &drafts).await,
                Err(error) => Err(error),
            };
            drop(turn);
            let swaps = match &outcome {
                Ok(swaps) => swaps,
                Err(error) => {
                    files.retain(|_| error.kind() != ErrorKind::CommitUnknown);
                    break;
                }
            };
            self.engine.metrics.commits.inc();
            let views = others.swaps.iter().filter_map(|swap| swap.after.as_ref());
            let views = views.map(|(_, entry)| entry.metadata_location.as_str());
            let committed: HashSet<&str> =
                drafts.iter().flat_map(Draft::added_paths).chain(views).collect();
            files.retain(|file| !committed.contains(file.path.as_str()));
            if name != TEMPORARY {
                self.tell_of(&name, &others, &changes, swaps).await;
            }
            if let Err(error) = self.record_owners(&name, &others, swaps).await {
                outcome = Err(error);
                break;
            }
        }
        LoggedFile::discard(files).await;
        outcome
    }

    /// The tables' turns must be held. What it writes joins `files`.
    async fn follow_compactions(
        &self,
        catalog: &dyn Catalog,
        drafts: &mut [Draft],
        files: &mut Vec<LoggedFile>,
    ) -> Result<()> {
        let moves = self.engine.footprints.moves_for(&self.footprint);
        for draft in drafts {
            let Some(name) = draft.origin().filter(|_| moves.iter().any(|it| draft.may_follow(it)))
            else {
                continue;
            };
            let entry = catalog.view().await?.get(name).await?;
            let Some(entry) = entry.filter(|it| it.kind == ObjectKind::Table) else { continue };
            let (head, log) = (Table::of(draft.base().io(), &entry).await?, FileLog::default());
            let followed = Box::pin(draft.follow(head, &moves, &log)).await;
            files.extend(log.take_after(0));
            *draft = followed.map_err(|error| error.context(format!("table {name}")))?;
        }
        Ok(())
    }

    /// The commit stands, whether or not the journal learns of it.
    pub(super) async fn tell_of(
        &self,
        catalog: &str,
        others: &Changes,
        drafts: &[Draft],
        swaps: &[Swap],
    ) {
        let changes = Vec::from_iter(swaps.iter().filter_map(|swap| Change::of(swap, drafts)));
        let (journal, author) =
            (&self.engine.journal, (&*self.rights.user, self.author.get("tarn.query")));
        let record = async {
            if !changes.is_empty() || !others.drop_namespaces.is_empty() {
                journal.record(catalog, &changes, &others.drop_namespaces, author).await?;
            }
            for derivation in &self.work.derivations {
                journal.derive(derivation).await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = Box::pin(record).await {
            tracing::warn!(%error, "a commit's DDL or lineage was not recorded");
        }
        for (name, entry) in swaps.iter().flat_map(|swap| swap.before.iter().chain(&swap.after)) {
            if entry.kind == ObjectKind::Table {
                self.engine
                    .optimizing
                    .hear(FullName { catalog: catalog.into(), object: name.clone() });
            }
        }
    }
}
