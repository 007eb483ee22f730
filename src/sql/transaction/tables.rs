//! Iceberg tables, as a transaction sees and changes them. Each that it opens has a draft.

use std::sync::Arc;

use super::{FullName, Known, TableId, Transaction};
use crate::auth::Privilege;
use crate::catalog::{ObjectKind, Swap, TEMPORARY};
use crate::error::{ErrorKind, Result};
use crate::iceberg::commit::{Draft, Fate, Operation};
use crate::iceberg::{Io, Table, metadata_file};

impl Transaction {
    /// For a use that needs all of `needed`.
    pub async fn open(&mut self, name: &FullName, needed: &[Privilege]) -> Result<TableId> {
        if self.kind(name).await?.is_some() {
            needed.iter().try_for_each(|needed| self.require(*needed, &name.scope()))?;
        }
        if let Some(Known::Table(id)) = self.work.names.get(name) {
            return Ok(*id);
        }
        let entry = match self.entry(name).await? {
            Some(entry) if entry.kind == ObjectKind::Table => entry,
            Some(entry) if entry.kind == ObjectKind::Hudi => {
                bail!(Unsupported, "\"{name}\" is a Hudi table, and this needs an Iceberg table")
            }
            Some(_) => bail!(WrongObject, "\"{name}\" is a view, not a table"),
            None => bail!(UndefinedTable, "table \"{name}\" does not exist"),
        };
        let table = Table::of(&self.io_of(&name.catalog)?, &entry).await;
        let table = table.map_err(|error| error.context(format!("table \"{name}\"")))?;
        Ok(self.track(name, Draft::existing(name.object.clone(), table)))
    }

    fn track(&mut self, name: &FullName, draft: Draft) -> TableId {
        let id = TableId(self.work.drafts.len());
        self.work.drafts.push((name.catalog.clone(), draft));
        self.work.names.insert(name.clone(), Known::Table(id));
        id
    }

    pub fn draft(&mut self, id: TableId) -> &mut Draft {
        &mut self.work.drafts[id.0].1
    }

    /// The table with all the transaction's changes.
    pub async fn current(&mut self, id: TableId) -> Result<Table> {
        self.draft(id).current().await.cloned()
    }

    pub async fn push(
        &mut self,
        id: TableId,
        operations: impl IntoIterator<Item = Operation, IntoIter: Send>,
    ) -> Result<()> {
        self.will_write(&self.work.drafts[id.0].0.clone())?;
        let before = self.draft(id).definition().clone();
        for operation in operations {
            let signed = operation.noting(self.author.clone());
            self.draft(id).push(signed).await?;
        }
        self.check_paths(Some(&before), self.work.drafts[id.0].1.definition())
    }

    /// The table that `make` makes under a parent folder, as its catalog would create it.
    pub async fn new_table(
        &mut self,
        name: &FullName,
        make: impl FnOnce(&Arc<Io>, &str) -> Result<Table> + Send,
    ) -> Result<Table> {
        self.require(Privilege::Create, &name.namespace_scope())?;
        if self.catalog(&name.catalog)?.holds_hudi() {
            bail!(Unsupported, "catalog \"{}\" holds only Hudi tables", name.catalog);
        }
        let (io, parent) = (self.io_of(&name.catalog)?, self.parent_folder(name).await?);
        let (table, catalog) = (make(&io, &parent)?, self.catalog(&name.catalog)?);
        self.check_folder_of(name, table.metadata().location(), table.metadata().uuid()).await?;
        self.check_paths(None, &table)?;
        if !catalog.writes_metadata() {
            return Ok(table);
        }
        let proposal =
            table.entry(String::new(), Some(metadata_file::to_json(table.metadata())?.into()));
        Table::of(&io, &catalog.stage(&name.object, proposal).await?).await
    }

    pub fn add(&mut self, name: &FullName, table: Table) -> Result<TableId> {
        self.require(Privilege::Create, &name.namespace_scope())?;
        self.will_write(&name.catalog)?;
        self.work.made.insert(name.scope());
        Ok(self.track(name, Draft::added(name.object.clone(), table)))
    }

    /// Renames a table within its catalog, or drops it.
    pub async fn dispose(&mut self, name: &FullName, fate: Fate) -> Result<()> {
        let is_temporary = name.catalog == TEMPORARY;
        let fate = if is_temporary && fate == Fate::Dropped { Fate::Purged } else { fate };
        self.will_write(&name.catalog)?;
        if let Some(entry) = self.entry(name).await?.filter(|it| it.kind == ObjectKind::Hudi) {
            return self.dispose_hudi(name, entry, fate).await;
        }
        let opened = self.open(name, &[Privilege::Owner]).await;
        self.note_move(name, if let Fate::Named(to) = &fate { Some(to) } else { None })?;
        match opened {
            Ok(id) => {
                if fate == Fate::Purged && !self.draft(id).definition().properties()?.gc_enabled {
                    bail!(
                        InUse,
                        "table \"{name}\" has 'gc.enabled'='false', so its files may be shared; drop it without PURGE"
                    );
                }
                self.work.names.insert(name.clone(), Known::Free);
                if let Fate::Named(object) = &fate {
                    self.work.names.insert(
                        FullName { catalog: name.catalog.clone(), object: object.clone() },
                        Known::Table(id),
                    );
                }
                self.draft(id).fate = fate;
            }
            // A table whose metadata is lost, broken or beyond Tarn can still be dropped.
            Err(error)
                if fate == Fate::Dropped
                    && matches!(
                        error.kind(),
                        ErrorKind::FileNotFound | ErrorKind::Corrupt | ErrorKind::Unsupported
                    ) =>
            {
                let entry = self.view(&name.catalog).await?.get(&name.object).await?;
                self.work.others.swaps.push(Swap {
                    before: entry.map(|entry| (name.object.clone(), entry)),
                    after: None,
                });
                self.work.names.insert(name.clone(), Known::Free);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
