//! DELETE, UPDATE and MERGE.

use arrow::datatypes::SchemaRef;
use sqlparser::ast::Ident;

use super::target::{Handle, Written};
use super::{Context, Done, Planned};
use crate::auth::Privilege;
use crate::error::Result;
use crate::exec::rows::{Action, RowPlan, Target};
use crate::exec::{InsertColumns, TableScan};
use crate::hudi;
use crate::iceberg::commit::{Intent, Operation, RowIntent, RowStatement};
use crate::iceberg::properties::{Isolation, RowLevel};
use crate::iceberg::read::{Batches, Column};
use crate::sql::Rows;
use crate::sql::syntax::{Change, Name, fold};
use crate::sql::transaction::TableId;

impl Done {
    pub(super) fn with_returned(affected: u64, returned: Option<(SchemaRef, Batches)>) -> Self {
        Self { affected, rows: returned.map(|(schema, batches)| Rows::new(&schema, batches)) }
    }
}

impl Context<'_> {
    /// Unless `shows_rows`, a Hudi table seems empty to the plan.
    pub(super) async fn target(
        &mut self,
        written: &Written,
        (name, alias): (&Name, Option<&Ident>),
        shows_rows: bool,
    ) -> Result<Target> {
        let (scan, table, key_ids) = match &written.handle {
            Handle::Iceberg(id) => {
                let table = self.rows_of(*id, &written.line).await?;
                let key = table.schema().identifier_field_ids().collect();
                (TableScan::new(name.to_string(), table.clone(), &Column::HIDDEN)?, table, key)
            }
            Handle::Hudi(layout) => {
                let rows =
                    if shows_rows { layout.snapshot.clone() } else { layout.snapshot.emptied() };
                let hidden = Vec::from_iter(Column::HIDDEN.into_iter().chain(hudi::meta_columns()));
                let key =
                    layout.key.iter().map(|at| layout.table.schema().as_struct().fields()[*at].id);
                (
                    TableScan::of_hudi(name.to_string(), rows, &hidden)?,
                    layout.table.clone(),
                    key.collect(),
                )
            }
        };
        let name = alias.map_or_else(|| name.folded(), |alias| vec![fold(alias)]);
        Ok(Target { scan, table, key_ids, name, columns: InsertColumns::default() })
    }

    pub(super) async fn plan_change(&mut self, change: &Change) -> Result<(Written, RowPlan)> {
        let needed = change.rows.clauses.iter().map(|clause| match clause.action {
            Action::Update(_) | Action::UpdateAll => Privilege::Update,
            Action::Insert { .. } | Action::InsertAll => Privilege::Insert,
            Action::Delete => Privilege::Delete,
            Action::Nothing => Privilege::Select,
        });
        let needed: Vec<_> = needed.chain([Privilege::Select]).collect();
        let written = self.written(&change.table, &needed).await?;
        let target = self.target(&written, (&change.table, change.alias.as_ref()), true).await?;
        let mut rows = change.rows.clone();
        Ok((written, self.bind_change(&mut rows, &target).await?.row_change(&target, rows)?))
    }

    pub(super) async fn change(&mut self, change: &Change) -> Result<Done> {
        let (written, plan) = self.plan_change(change).await?;
        self.transaction.will_write(&written.name.catalog)?;
        let table = self.definition_of(&written);
        let properties = table.properties()?;
        let mut settings = match change.statement {
            RowStatement::Delete => properties.delete,
            RowStatement::Update => properties.update,
            RowStatement::Merge => properties.merge,
        };
        if self.transaction.mode().serializable {
            settings.isolation = Isolation::Serializable;
        }
        if change.statement != RowStatement::Delete {
            let kind = if change.statement == RowStatement::Merge { "merge" } else { "update" };
            self.note_lineage(&written, kind, |sources| plan.origins(sources));
        }
        match &written.handle {
            Handle::Iceberg(id) => self.run_change(*id, plan, change.statement, settings).await,
            Handle::Hudi(layout) => {
                let operation =
                    if change.statement == RowStatement::Delete { "DELETE" } else { "UPSERT" };
                self.change_hudi(
                    (&written.name, layout),
                    Planned::Change(plan),
                    (hudi::Mode::Exact, operation),
                )
                .await
            }
        }
    }

    pub(super) async fn run_change(
        &mut self,
        id: TableId,
        plan: RowPlan,
        statement: RowStatement,
        settings: RowLevel,
    ) -> Result<Done> {
        let scan = plan.target().clone();
        let to = self.destination(scan.table())?;
        let draft = self.transaction.draft(id);
        let outcome = plan.run(&to, settings.mode, draft.base()).await?;
        if !outcome.added.is_empty() || !outcome.removed.is_empty() {
            let rows = RowIntent {
                statement,
                settings,
                filter: scan.filter(),
                touched: outcome.touched,
                removed: outcome.removed,
            };
            self.transaction
                .push(id, [Operation::snapshot(scan.table(), Intent::Rows(rows), outcome.added)])
                .await?;
        } else if settings.isolation == Isolation::Serializable {
            // Finding nothing to change is a read, on which the transaction's other writes may rest.
            draft.note_read(scan.table(), scan.filter());
        }
        Ok(Done::with_returned(outcome.affected, outcome.returned))
    }
}
