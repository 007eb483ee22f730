//! Hudi tables, as a transaction sees and changes them. The catalog holds only where each one is.
//!
//! A Hudi commit is atomic by itself and with nothing else. So a transaction that changes the rows
//! of one can change nothing more. New tables are the exception: they count only once a catalog
//! names them.

use std::sync::Arc;

use super::{FullName, Transaction};
use crate::auth::Privilege;
use crate::catalog::{Entry, Home, Properties, Swap, TEMPORARY};
use crate::error::{Error, Result};
use crate::hudi::{Declared, Draft, Query, Table};
use crate::iceberg::commit::Fate;
use crate::storage::{Storage, location};

/// A table's folder, with the way to it.
pub(super) type Folder = (Arc<Storage>, String);

fn within(name: &FullName) -> impl Fn(Error) -> Error {
    move |error| error.context(format!("table \"{name}\""))
}

impl Transaction {
    /// The folder is spelled as its table spells it, so it finds the table's draft.
    async fn hudi_entry(&mut self, name: &FullName) -> Result<(String, Properties)> {
        match self.entry(name).await?.and_then(|entry| entry.as_hudi()) {
            Some((folder, reading)) => Ok((location::normalize(&folder), reading)),
            None if self.kind(name).await?.is_some() => {
                bail!(WrongObject, "\"{name}\" is not a Hudi table")
            }
            None => bail!(UndefinedTable, "table \"{name}\" does not exist"),
        }
    }

    /// The options that say how it is read by this name, if a built-in catalog has any.
    pub async fn hudi_reading(&mut self, name: &FullName) -> Result<Properties> {
        Ok(self.hudi_entry(name).await?.1)
    }

    /// With the transaction's changes; or the version that it has read; or else the latest.
    pub async fn open_hudi(&mut self, name: &FullName, needed: &[Privilege]) -> Result<Arc<Table>> {
        let (folder, _) = self.hudi_entry(name).await?;
        needed.iter().try_for_each(|needed| self.require(*needed, &name.scope()))?;
        let table = match (self.work.hudi.get(&folder), self.hudi_reads.get(&folder)) {
            (Some((_, draft)), _) => draft.table().await,
            (_, Some(table)) => Ok(table.clone()),
            _ => Table::open(&self.io_of(&name.catalog)?, &folder).await,
        };
        table.map_err(within(name))
    }

    /// Later reads of the transaction get the same version.
    pub async fn read_hudi(&mut self, name: &FullName) -> Result<Arc<Table>> {
        let table = self.open_hudi(name, &[Privilege::Select]).await?;
        if !self.work.hudi.contains_key(table.location()) {
            self.hudi_reads.insert(table.location().into(), table.clone());
        }
        Ok(table)
    }

    /// Waits for the table's lease, which it then holds to its end.
    pub async fn write_hudi(
        &mut self,
        name: &FullName,
        needed: &[Privilege],
    ) -> Result<&mut Draft> {
        let folder = self.lease_hudi(name, needed).await?;
        self.hudi_draft(name, &folder)
    }

    /// The same for upkeep, which then spares what is being read on other servers.
    pub async fn tend_hudi(&mut self, name: &FullName, needed: &[Privilege]) -> Result<&mut Draft> {
        let folder = self.lease_hudi(name, needed).await?;
        self.heed_other_servers(None).await?;
        self.hudi_draft(name, &folder)
    }

    fn hudi_draft(&mut self, name: &FullName, folder: &str) -> Result<&mut Draft> {
        let held = self.work.hudi.get_mut(folder).map(|(_, draft)| draft);
        held.ok_or_else(|| err!(Internal, "table \"{name}\" has no draft"))
    }

    /// Gives the table's folder.
    async fn lease_hudi(&mut self, name: &FullName, needed: &[Privilege]) -> Result<String> {
        let (folder, _) = self.hudi_entry(name).await?;
        needed.iter().try_for_each(|needed| self.require(*needed, &name.scope()))?;
        self.will_write(&name.catalog)?;
        if self.work.hudi.contains_key(&folder) {
            return Ok(folder);
        }
        let seen = self.open_hudi(name, &[]).await?;
        if let Some((other, _)) = self.work.hudi.values().find(|(_, draft)| !draft.is_new()) {
            bail!(
                Unsupported,
                "one transaction can't change both Hudi tables \"{other}\" and \"{name}\""
            );
        }
        let draft =
            Box::pin(Draft::begin(&seen, &self.engine.locks)).await.map_err(within(name))?;
        if self.hudi_reads.contains_key(&folder) && !draft.base().has_rows_of(&seen) {
            draft.abandon().await;
            bail!(Conflict, "table \"{name}\" has changed since this transaction read it");
        }
        self.work.hudi.insert(folder.clone(), (name.clone(), draft));
        Ok(folder)
    }

    /// Others may be waiting for it, so it must not wait for them.
    pub fn holds_lease(&self) -> bool {
        !self.work.hudi.is_empty()
    }

    /// It must have changed nothing under them.
    pub async fn release_leases(&mut self) {
        for (_, draft) in std::mem::take(&mut self.work.hudi).into_values() {
            draft.abandon().await;
        }
    }

    pub async fn create_hudi(
        &mut self,
        name: &FullName,
        folder: &str,
        declared: &Declared<'_>,
    ) -> Result<()> {
        let (io, locks) = (self.io_of(&name.catalog)?, &self.engine.locks);
        let draft = Box::pin(Draft::create(&io, folder, &name.object, declared, locks)).await?;
        self.work.hudi.insert(draft.base().location().into(), (name.clone(), draft));
        Ok(())
    }

    /// Gives a name to the table in `folder`, or other options to the name that it has.
    pub async fn name_hudi(
        &mut self,
        name: &FullName,
        folder: &str,
        reading: &Properties,
    ) -> Result<()> {
        let (io, before) = (self.io_of(&name.catalog)?, self.entry(name).await?);
        let new = Home { uuid: io.new_uuid(), folder: io.storage().identity(folder) };
        let home = before.as_ref().and_then(|entry| entry.home.clone()).unwrap_or(new);
        if before.is_none() {
            self.work.made.insert(name.scope());
        }
        let [before, after] =
            [before, Some(Entry { home: Some(home), ..Entry::of_hudi(folder, reading) })]
                .map(|entry| entry.map(|entry| (name.object.clone(), entry)));
        self.swap_entry(&name.catalog, Swap { before, after });
        Ok(())
    }

    pub(super) async fn dispose_hudi(
        &mut self,
        name: &FullName,
        entry: Entry,
        fate: Fate,
    ) -> Result<()> {
        let (folder, _) = self.hudi_entry(name).await?;
        if self.work.hudi.contains_key(&folder) {
            bail!(
                InTransaction,
                "this transaction has changed the Hudi table \"{name}\"; COMMIT first"
            );
        } else if fate == Fate::Purged {
            if !self.open_hudi(name, &[Privilege::Owner]).await?.is_own() {
                bail!(
                    Unsupported,
                    "Tarn didn't make the Hudi table \"{name}\"; drop it without PURGE"
                );
            }
            self.work.purged.push((self.catalog(&name.catalog)?.storage().clone(), folder));
        }
        self.move_entry(name, entry, if let Fate::Named(to) = fate { Some(to) } else { None })
    }

    fn require_atomic(&self) -> Result<()> {
        let Some((name, _)) =
            self.work.hudi.values().find(|it| it.1.makes_instant() && !it.1.is_new())
        else {
            return Ok(());
        };
        let mut lasting = self.work.drafts.iter().filter(|(catalog, _)| catalog != TEMPORARY);
        if !self.work.others.is_empty() || lasting.clone().any(|(_, draft)| draft.is_changed()) {
            bail!(
                Unsupported,
                "a transaction that changes the Hudi table \"{name}\" can change nothing else"
            );
        } else if self.mode.serializable
            && (lasting.any(|(_, draft)| !draft.reads.is_empty()) || self.has_loose_hudi_reads())
        {
            bail!(
                Unsupported,
                "a SERIALIZABLE transaction that writes a Hudi table can read no other"
            );
        }
        Ok(())
    }

    /// Whether it has read a Hudi table that may have changed since.
    pub(super) fn has_loose_hudi_reads(&self) -> bool {
        self.hudi_reads.keys().any(|folder| !self.work.hudi.contains_key(folder))
    }

    /// A metastore learns of a table's partitions and columns before any reader can meet them.
    async fn describe_hudi(&mut self) -> Result<()> {
        let Some(catalog) =
            self.work.written.as_deref().map(|name| self.catalog(name)).transpose()?
        else {
            return Ok(());
        };
        for (_, entry) in self.work.others.swaps.iter_mut().filter_map(|swap| swap.after.as_mut()) {
            let Some((folder, _)) = entry.as_hudi().filter(|_| catalog.holds_hudi()) else {
                continue;
            };
            let table = match self.work.hudi.get(&folder) {
                Some((_, draft)) => draft.table().await?,
                None => Table::open(&self.engine.io.through(catalog.storage()), &folder).await?,
            };
            let snapshot = table.snapshot(&Query::default()).await?;
            let paths = snapshot.slices().iter().map(|slice| slice.partition_path.clone());
            entry.text = Some(serde_json::to_vec(&table.description(paths.collect())?)?.into());
        }
        for (name, draft) in
            self.work.hudi.values().filter(|it| catalog.holds_hudi() && !it.1.is_new())
        {
            let paths = draft.new_partitions().await?;
            if !paths.is_empty() || draft.has_new_columns() {
                catalog.describe(&name.object, &draft.table().await?.description(paths)?).await?;
            }
        }
        Ok(())
    }

    /// Notes the folders of the tables that it makes in `made`.
    pub(super) async fn commit_hudi(&mut self, made: &mut Vec<Folder>) -> Result<()> {
        self.require_atomic()?;
        self.describe_hudi().await?;
        for (name, draft) in self.work.hudi.values() {
            draft.commit(&self.author).await.map_err(within(name))?;
            if draft.is_new() {
                let storage = self.catalog(&name.catalog)?.storage().clone();
                made.push((storage, draft.base().location().into()));
            } else if draft.makes_instant() {
                self.engine.metrics.commits.inc();
                self.tell_of(&name.catalog, &Default::default(), &[], &[]).await;
            }
            self.engine.optimizing.hear(name.clone());
        }
        Ok(())
    }
}
