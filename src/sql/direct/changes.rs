//! The changes that such an engine asks for, each as one transaction.

use std::sync::Arc;

use iceberg::ViewUpdate;
use uuid::Uuid;

use super::{DirectCatalog, Loaded, existing, missing};
use crate::auth::Privilege;
use crate::catalog::{Entry, NamespaceChange, ObjectKind, ObjectName, Properties, Swap};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::commit::{Creation, Fate, Operation, Request, Turn};
use crate::iceberg::predicate::Predicate;
use crate::iceberg::view::{View, ViewCreation};
use crate::iceberg::{Table, metadata_file};
use crate::sql::parser::check_name;
use crate::sql::transaction::{FullName, Transaction};
use crate::storage::location;

/// How often a change is tried again after losing a race for a name.
const MAX_RERUNS: usize = 5;

#[derive(Debug)]
pub enum CatalogChange {
    CreateNamespace(String, Properties),
    AlterNamespace(NamespaceChange),
    DropNamespace(String),
    CreateTable(ObjectName, Box<Creation>),
    /// All or none.
    CommitTables(Vec<(ObjectName, Arc<Request>)>),
    CreateView(ObjectName, Box<ViewCreation>),
    CommitView {
        name: ObjectName,
        expected_uuids: Vec<Uuid>,
        updates: Vec<ViewUpdate>,
    },
    Register {
        kind: ObjectKind,
        name: ObjectName,
        metadata_location: String,
        overwrite: bool,
    },
    Rename {
        kind: ObjectKind,
        from: ObjectName,
        to: ObjectName,
    },
    Drop {
        kind: ObjectKind,
        name: ObjectName,
        purge: bool,
    },
}

impl DirectCatalog {
    /// The metadata that a table would have. Nothing is written until a commit creates it.
    pub async fn stage(&self, name: &ObjectName, creation: &Creation) -> Result<Loaded> {
        let table = new_table(&mut self.begin(), &self.full(name), creation).await?;
        for folder in ["data", "metadata"] {
            let folder = format!("{}/{folder}", table.metadata().location());
            table.io().storage().make_folder(&folder).await?;
        }
        Ok(Loaded { location: None, json: metadata_file::to_json(table.metadata())?.into() })
    }

    /// Gives the entries that it made or changed. It runs as a task of its own, so that a client
    /// that hangs up can't cancel a commit.
    pub async fn apply(&self, change: CatalogChange) -> Result<Vec<Entry>> {
        let catalog = self.clone();
        let run = async move {
            // A requirement that failed would only fail again, unless a compaction has just landed.
            let most = match change {
                CatalogChange::CommitTables(_) => catalog.engine.optimizing.is_on().into(),
                _ => MAX_RERUNS,
            };
            let mut reruns = 0;
            loop {
                let mut transaction = catalog.begin();
                catalog.prepare(&mut transaction, &change).await?;
                match transaction.commit(Turn::default()).await {
                    Err(error) if error.kind() == ErrorKind::Conflict && reruns < most => {
                        reruns += 1
                    }
                    swaps => return catalog.committed(swaps?).await,
                }
            }
        };
        self.engine.spawn(run).await?
    }

    /// Only a catalog that writes the metadata itself knows where it went.
    async fn committed(&self, swaps: Vec<Swap>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for (name, entry) in swaps.into_iter().filter_map(|swap| swap.after) {
            entries.push(match entry.is_written() {
                true => entry,
                false => existing(&mut self.begin(), entry.kind, &self.full(&name))
                    .await
                    .map_err(|error| err!(CommitUnknown, "{error}"))?,
            });
        }
        Ok(entries)
    }

    async fn prepare(&self, transaction: &mut Transaction, change: &CatalogChange) -> Result<()> {
        let io = &self.engine.io_of(&self.name)?;
        match change {
            CatalogChange::CreateNamespace(name, properties) => {
                name.split('.').try_for_each(check_name)?;
                transaction.create_namespace(&self.name, name, properties.clone()).await
            }
            CatalogChange::AlterNamespace(change) => {
                transaction.alter_namespace(&self.name, change.clone()).await
            }
            CatalogChange::DropNamespace(name) => {
                transaction.drop_namespace(&self.name, name).await
            }
            CatalogChange::CreateTable(name, creation) => {
                let table = new_table(transaction, &self.full(name), creation).await?;
                transaction.add(&self.full(name), table).map(drop)
            }
            CatalogChange::CommitTables(requests) => {
                for (name, request) in requests {
                    self.prepare_commit(transaction, &self.full(name), request).await?;
                }
                Ok(())
            }
            CatalogChange::CreateView(name, creation) => {
                let parent = vacancy(transaction, &self.full(name)).await?;
                transaction
                    .put_view(
                        &self.full(name),
                        &View::create(io, &parent, &name.name, (**creation).clone())?,
                    )
                    .await
            }
            CatalogChange::CommitView { name, expected_uuids, updates } => {
                let name = self.full(name);
                existing(transaction, ObjectKind::View, &name).await?;
                let view = transaction.load_view(&name, Privilege::Owner).await?;
                let uuid = view.metadata().uuid();
                if let Some(other) = expected_uuids.iter().find(|expected| **expected != uuid) {
                    bail!(
                        Conflict,
                        "Requirement failed: view \"{name}\" has the UUID {uuid}, not {other}"
                    );
                }
                transaction.put_view(&name, &view.updated(updates.clone())?).await
            }
            CatalogChange::Register { kind, name, metadata_location, overwrite } => {
                self.rights.require_external("registering")?;
                location::require_absolute(metadata_location)?;
                let name = self.full(name);
                if *overwrite && transaction.kind(&name).await? == Some(*kind) {
                    dispose(transaction, *kind, &name, Fate::Dropped).await?;
                }
                vacancy(transaction, &name).await?;
                let at_fault = |error: Error| err!(InvalidArgument, "{error}");
                match kind {
                    ObjectKind::Table => transaction
                        .add(&name, Table::open(io, metadata_location).await.map_err(at_fault)?)
                        .map(drop),
                    ObjectKind::Hudi => bail!(Unsupported, "a Hudi table is attached by SQL"),
                    ObjectKind::View => {
                        transaction
                            .put_view(
                                &name,
                                &View::of(io, &Entry::new(*kind, metadata_location))
                                    .await
                                    .map_err(at_fault)?,
                            )
                            .await
                    }
                }
            }
            CatalogChange::Rename { kind, from, to } => {
                existing(transaction, *kind, &self.full(from)).await?;
                vacancy(transaction, &self.full(to)).await?;
                dispose(transaction, *kind, &self.full(from), Fate::Named(to.clone())).await
            }
            CatalogChange::Drop { kind, name, purge } => {
                existing(transaction, *kind, &self.full(name)).await?;
                dispose(
                    transaction,
                    *kind,
                    &self.full(name),
                    if *purge { Fate::Purged } else { Fate::Dropped },
                )
                .await
            }
        }
    }

    async fn prepare_commit(
        &self,
        transaction: &mut Transaction,
        name: &FullName,
        request: &Arc<Request>,
    ) -> Result<()> {
        if request.creates() {
            if transaction.kind(name).await? == Some(ObjectKind::Table) {
                bail!(Conflict, "Requirement failed: table already exists: {}", name.object);
            }
            let parent = vacancy(transaction, name).await?;
            let table =
                request.created(&self.engine.io_of(&self.name)?, &parent, &name.object.name)?;
            let folder = table.metadata().location().to_owned();
            transaction.check_folder_of(name, &folder, table.metadata().uuid()).await?;
            // The client chose the UUID, and with it the folder.
            if !transaction.names_paths_freely()
                && metadata_file::is_table_folder(table.io(), &folder).await?
            {
                self.rights.require_external("taking over another table's folder")?;
            }
            let id = transaction.add(name, table)?;
            return transaction.check_files(id, None).await;
        }
        if transaction.kind(name).await? != Some(ObjectKind::Table) {
            return Err(missing(ObjectKind::Table, name));
        }
        // What the client's manifests do to rows can't be told without reading them all.
        let needed: &[_] = match request.only_adds_snapshots() {
            true => &[Privilege::Select, Privilege::Insert, Privilege::Update, Privilege::Delete],
            false => &[Privilege::Owner],
        };
        let id = transaction.open(name, needed).await?;
        let before = transaction.current(id).await?;
        if request.moves_a_tag(&before)? {
            transaction.require(Privilege::Owner, &name.scope())?;
        }
        let late = request.as_late_append(&before).await?;
        if late.is_some() {
            // Its client counts on no other write having come between.
            transaction.draft(id).note_read(&before, Predicate::True);
        }
        transaction.push(id, [late.unwrap_or(Operation::Requested(request.clone()))]).await?;
        if !request.only_adds_snapshots() {
            // For the DDL history. Whether it can be done is the commit's to say.
            transaction.current(id).await.ok();
        }
        transaction.check_files(id, Some(&before)).await
    }
}

/// Refuses a name that can't be given out. Gives the folder under which its object would go.
async fn vacancy(transaction: &mut Transaction, name: &FullName) -> Result<String> {
    check_name(&name.object.name)?;
    match transaction.kind(name).await? {
        Some(ObjectKind::Table | ObjectKind::Hudi) => {
            bail!(DuplicateTable, "table \"{name}\" already exists")
        }
        Some(ObjectKind::View) => bail!(DuplicateTable, "view \"{name}\" already exists"),
        None => transaction.parent_folder(name).await,
    }
}

async fn new_table(
    transaction: &mut Transaction,
    name: &FullName,
    creation: &Creation,
) -> Result<Table> {
    vacancy(transaction, name).await?;
    transaction.new_table(name, |io, parent| creation.table(io, parent, &name.object.name)).await
}

async fn dispose(
    transaction: &mut Transaction,
    kind: ObjectKind,
    name: &FullName,
    fate: Fate,
) -> Result<()> {
    match (kind, fate) {
        (ObjectKind::Table | ObjectKind::Hudi, fate) => transaction.dispose(name, fate).await,
        (ObjectKind::View, Fate::Named(to)) => transaction.move_view(name, Some(to)).await,
        (ObjectKind::View, _) => transaction.move_view(name, None).await,
    }
}
