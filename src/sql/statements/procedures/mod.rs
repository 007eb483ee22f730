//! CALL, and OPTIMIZE, VACUUM and ANALYZE, which are short for procedures.
//!
//! A procedure is part of the transaction that calls it, unless it deletes files at once or commits
//! in steps.

mod arguments;
mod changelog;
mod cleanup;
mod history;
mod import;
mod rewrite;
mod signatures;
mod statistics;
mod steps;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use sqlparser::ast::{Expr, Ident};

pub use self::arguments::Arguments;
pub use self::signatures::Procedure;
use super::Context;

use crate::auth::Privilege;
use crate::catalog::ObjectKind;
use crate::error::Result;
use crate::iceberg::cells::{self, Cell, row};
use crate::iceberg::{Table, verify};
use crate::sql::parser::parse_name;
use crate::sql::syntax::{Name, Upkeep};
use crate::sql::transaction::{FullName, TableId};

type Rows = Vec<Vec<Cell>>;

/// The table that a procedure works on, on its main branch.
struct Subject {
    name: FullName,
    id: TableId,
    table: Table,
}

pub fn upkeep_schema(job: &Upkeep) -> Option<SchemaRef> {
    match job {
        Upkeep::Optimize { .. } => Some(Procedure::RewriteDataFiles.schema()),
        Upkeep::Vacuum { .. } => {
            let orphans = ("deleted_orphan_files_count", DataType::Int64);
            Some(cells::schema(Procedure::ExpireSnapshots.columns().into_iter().chain([orphans])))
        }
        Upkeep::Analyze(_) => None,
    }
}

impl Context<'_> {
    pub(super) async fn call(
        &mut self,
        name: &Name,
        given: &[(Option<Ident>, Expr)],
    ) -> Result<RecordBatch> {
        let procedure = Procedure::named(name)?;
        let catalog = match &name.0[..] {
            [catalog, _, _] => self.catalog(catalog)?,
            _ => self.settings.catalog.clone(),
        };
        let rows = async {
            let arguments = self.arguments(procedure, given)?;
            Box::pin(self.run_procedure(procedure, &catalog, &arguments)).await
        };
        cells::batch(&procedure.schema(), &rows.await.map_err(|error| error.context(name))?)
    }

    async fn run_procedure(
        &mut self,
        procedure: Procedure,
        catalog: &str,
        arguments: &Arguments,
    ) -> Result<Rows> {
        use Procedure::*;
        if matches!(procedure, RegisterTable | Snapshot | Migrate | AddFiles | RewriteTablePath) {
            self.transaction.rights.require_external("this procedure")?;
        }
        match procedure {
            RegisterTable => return self.register_table(catalog, arguments).await,
            Snapshot => return self.snapshot_folder(catalog, arguments).await,
            Migrate => return self.migrate_folder(catalog, arguments).await,
            _ => {}
        }
        let table = parse_name(&arguments.require::<String>("table")?)?;
        if procedure.is_hudis() {
            let name = match catalog == self.settings.catalog {
                true => self.table(&table).await?,
                false => self.procedure_table(catalog, table).await?.0,
            };
            return self.call_on_hudi(procedure, &name, arguments).await;
        }
        let (name, _) = self.procedure_table(catalog, table).await?;
        let only_reads = matches!(procedure, AncestorsOf | CreateChangelogView | VerifyTable);
        let subject = self
            .subject(name, if only_reads { Privilege::Select } else { Privilege::Owner })
            .await?;
        if !only_reads {
            self.transaction.will_write(&subject.name.catalog)?;
        }
        match procedure {
            AncestorsOf => history::ancestors(&subject.table, arguments),
            CreateChangelogView => self.create_changelog_view(&subject, arguments).await,
            FastForward => self.fast_forward(&subject, arguments).await,
            ExpireSnapshots => self.expire_snapshots(&subject, arguments).await,
            RemoveOrphanFiles => self.remove_orphan_files(&subject, arguments).await,
            RewriteDataFiles => self.rewrite_data_files(&subject, arguments).await,
            RewriteManifests => self.rewrite_manifests(&subject, arguments).await,
            RewritePositionDeleteFiles => self.rewrite_delete_files(&subject, arguments).await,
            AddFiles => self.add_files(&subject, arguments).await,
            ComputeTableStats => self.compute_table_stats(&subject, arguments).await,
            ComputePartitionStats => self.compute_partition_stats(&subject, arguments).await,
            RewriteTablePath => self.rewrite_table_path(&subject, arguments).await,
            VerifyTable => {
                let faults = verify::verify(&subject.table.leased()).await?.into_iter();
                Ok(faults.map(|fault| row![fault.check, fault.path, fault.detail]).collect())
            }
            _ => self.move_main(procedure, &subject, arguments).await,
        }
    }

    pub(super) async fn upkeep(
        &mut self,
        name: &Name,
        job: &Upkeep,
    ) -> Result<Option<RecordBatch>> {
        let name = self.table(name).await?;
        self.transaction.will_write(&name.catalog)?;
        if self.transaction.kind(&name).await? == Some(ObjectKind::Hudi) {
            let row = Box::pin(self.hudi_upkeep(&name, job)).await?;
            return upkeep_schema(job).map(|schema| cells::batch(&schema, &[row])).transpose();
        }
        let subject = self.subject(name, Privilege::Owner).await?;
        let rows = match job {
            Upkeep::Optimize { filter, z_order } => {
                Box::pin(self.optimize(&subject, filter.as_deref(), z_order)).await?
            }
            Upkeep::Vacuum { retain_ms, dry_run } => {
                Box::pin(self.vacuum(&subject, *retain_ms, *dry_run)).await?
            }
            Upkeep::Analyze(columns) => Box::pin(self.analyze(&subject, None, columns)).await?,
        };
        upkeep_schema(job).map(|schema| cells::batch(&schema, &rows)).transpose()
    }

    async fn subject(&mut self, name: FullName, needed: Privilege) -> Result<Subject> {
        let id = self.transaction.open(&name, &[needed]).await?;
        Ok(Subject { table: self.transaction.current(id).await?, name, id })
    }

    /// A bare name is in the default namespace of the procedure's catalog. Also says whether it is
    /// taken.
    async fn procedure_table(
        &mut self,
        catalog: &str,
        Name(mut parts): Name,
    ) -> Result<(FullName, bool)> {
        let table = parts.remove(parts.len() - 1);
        if parts.is_empty() {
            let usual = self.engine.catalogs.default_namespace(catalog);
            if self.settings.catalog == catalog && self.settings.namespace != usual {
                self.notices.push(format!(
                    "a procedure takes the bare name {table} to be in {usual}, whatever USE chose"
                ));
            }
            parts.push(Ident::with_quote('"', usual));
        }
        let namespace = self.namespace_from(catalog.into(), &parts).await?;
        self.table_in(namespace, &table).await
    }

    /// Refuses a job that needs the table's files and sequence numbers to be final.
    fn require_committed(&mut self, subject: &Subject) -> Result<()> {
        if self.transaction.draft(subject.id).is_changed() {
            bail!(
                InTransaction,
                "this transaction has changed table \"{}\"; COMMIT first",
                subject.name
            );
        }
        Ok(())
    }
}
