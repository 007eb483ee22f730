//! INSERT: appending, overwriting, and replacing by key.

use std::collections::HashSet;

use arrow::array::ArrayRef;
use iceberg::spec::Transform;
use sqlparser::ast::{Ident, Query};

use super::hudi::Overwrite;
use super::target::{Handle, Written};
use super::upsert::{check_key, keyed, upsert, upserts};
use super::{Context, Done, Planned};
use crate::auth::Privilege;
use crate::error::Result;
use crate::exec::rows::{Action, Clause, Duplicates, Target, find_columns};
use crate::exec::{InsertColumns, Params, Planner};
use crate::hudi::Mode;
use crate::iceberg::commit::{Intent, Operation, RowStatement};
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::plan::plan_scan;
use crate::iceberg::predicate::{Predicate, Test};
use crate::iceberg::properties::RowLevel;
use crate::iceberg::value::Value;
use crate::iceberg::{Table, types};
use crate::sql::syntax::{Insert, OnConflict};

pub(super) struct PlannedInsert {
    written: Written,
    pub planned: Planned,
    /// `None` for a write by key.
    intent: Option<Intent>,
    /// For a Hudi table: how it is written, and the values of `PARTITION (…)`.
    mode: Mode,
    partition: Vec<(usize, ArrayRef)>,
}

impl Context<'_> {
    pub(super) async fn insert(&mut self, insert: &Insert) -> Result<Done> {
        if let Some((_, topic)) = self.find_connector(&insert.table, Privilege::Insert).await? {
            return Box::pin(self.insert_into_topic(insert, &topic)).await;
        }
        let planned = self.plan_insert(insert).await?;
        if self.streams.found.is_some() {
            return Box::pin(self.insert_as_pipeline(insert)).await;
        }
        self.run_insert(planned, "insert").await
    }

    pub(super) async fn plan_insert(&mut self, insert: &Insert) -> Result<PlannedInsert> {
        let written = self.written(&insert.table, &[Privilege::Insert]).await?;
        let table = self.definition_of(&written);
        let updates = match &insert.on_conflict {
            Some(on) => !matches!(on.clause.action, Action::Nothing),
            None => upserts(&written, &table)?,
        };
        let reads = insert.on_conflict.is_some() || !insert.returning.is_empty();
        let also = [
            (insert.overwrite, Privilege::Delete),
            (updates, Privilege::Update),
            (reads, Privilege::Select),
        ];
        for (_, needed) in also.into_iter().filter(|(is_needed, _)| *is_needed) {
            self.transaction.require(needed, &written.name.scope())?;
        }
        let (columns, static_filter) = self.insert_columns(insert, &table)?;
        let (mut rows, by_key) =
            (insert.rows.clone(), insert.on_conflict.is_some() || upserts(&written, &table)?);
        let mode = match &written.handle {
            Handle::Hudi(_) if insert.overwrite && insert.on_conflict.is_none() => Mode::Fresh,
            Handle::Hudi(layout) if by_key && !reads && layout.takes_blind_upserts().await? => {
                Mode::Blind
            }
            _ => Mode::Exact,
        };
        let partition = columns.constant.clone();
        let intent = match (insert.overwrite, by_key) {
            (true, true) if mode != Mode::Fresh => bail!(
                Unsupported,
                "INSERT OVERWRITE can't be combined with upserts or ON CONFLICT; TRUNCATE first"
            ),
            (true, _) if self.settings.overwrites_dynamically() => {
                Some(Intent::OverwritePartitions)
            }
            (true, _) => Some(Intent::OverwriteWhere(static_filter)),
            (false, _) => (!by_key).then_some(Intent::Append),
        };
        if !by_key && insert.returning.is_empty() {
            let plan = self.bind_query(&mut rows).await?.insert(rows, &table, &columns)?;
            return Ok(PlannedInsert {
                written,
                planned: Planned::Rows(plan),
                intent,
                mode,
                partition,
            });
        }

        let target = Target {
            columns,
            ..self
                .target(&written, (&insert.table, insert.alias.as_ref()), mode == Mode::Exact)
                .await?
        };
        let mut change = match &insert.on_conflict {
            Some(OnConflict {
                clause: clause @ Clause { action: Action::Nothing, .. }, ..
            }) => keyed(rows, Duplicates::FirstWins, Some(clause.clone())),
            Some(OnConflict { clause, .. }) => {
                keyed(rows, Duplicates::Refused, Some(clause.clone()))
            }
            None if by_key => upsert(rows, &target)?,
            None => keyed(rows, Duplicates::Kept, None),
        };
        if by_key {
            check_key(&target, insert.on_conflict.as_ref().map_or(&[], |on| &on.key))?;
        }
        change.returning = insert.returning.clone();
        let plan = self.bind_change(&mut change, &target).await?.row_change(&target, change)?;
        Ok(PlannedInsert { written, planned: Planned::Change(plan), intent, mode, partition })
    }

    /// Fills a table that was just created or replaced, from a query that is already bound.
    pub(super) async fn fill(
        &mut self,
        written: Written,
        planner: &Planner,
        rows: Query,
    ) -> Result<Done> {
        let table = self.definition_of(&written);
        let columns = InsertColumns {
            listed: (0..table.schema().as_struct().fields().len()).collect(),
            constant: Vec::new(),
        };
        let (planned, intent) = if upserts(&written, &table)? {
            let name = crate::sql::syntax::Name(vec![Ident::new("target")]);
            let target = Target { columns, ..self.target(&written, (&name, None), true).await? };
            (Planned::Change(planner.row_change(&target, upsert(rows, &target)?)?), None)
        } else {
            (Planned::Rows(planner.insert(rows, &table, &columns)?), Some(Intent::Append))
        };
        let (mode, partition) = (Mode::Exact, Vec::new());
        self.run_insert(PlannedInsert { written, planned, intent, mode, partition }, "ctas").await
    }

    /// Also gives the filter that the values of `PARTITION (…)` make.
    pub(super) fn insert_columns(
        &self,
        insert: &Insert,
        table: &Table,
    ) -> Result<(InsertColumns, Predicate)> {
        let (fields, spec) = (table.schema().as_struct().fields(), table.default_partitioning()?);
        let named: Vec<Ident> = insert.partition.iter().map(|(name, _)| name.clone()).collect();
        let (mut constant, mut filter) = (Vec::new(), Vec::new());
        for (at, (_, value)) in find_columns(fields, &named)?.into_iter().zip(&insert.partition) {
            let field = &fields[at];
            if !spec
                .columns
                .iter()
                .any(|c| c.field.source_id == field.id && c.field.transform == Transform::Identity)
            {
                bail!(
                    InvalidQuery,
                    "PARTITION names \"{}\", which is not an identity partition column",
                    field.name
                );
            }
            let Some(value) = value else { continue };
            let kind = types::query_field(field)?.data_type().clone();
            let value = match self.params {
                Params::Types(_) => arrow::array::new_null_array(&kind, 1),
                Params::Values(_) => {
                    self.settings.zone().convert(&self.constant(value)?, &kind, &field.name)?
                }
            };
            filter.push(Predicate::column(
                field.id,
                Value::at(&value, 0).map_or(Test::IsNull, |value| Test::In(vec![value])),
            ));
            constant.push((at, value));
        }
        let is_constant = |at: &usize| constant.iter().any(|(fixed, _)| fixed == at);
        let listed = match find_columns(fields, &insert.columns)? {
            none if none.is_empty() => (0..fields.len()).filter(|at| !is_constant(at)).collect(),
            listed if listed.iter().any(is_constant) => {
                bail!(DuplicateColumn, "a column is both in PARTITION and in the column list")
            }
            listed => listed,
        };
        Ok((InsertColumns { listed, constant }, Predicate::and(filter)))
    }

    async fn run_insert(
        &mut self,
        PlannedInsert { written, planned, intent, mode, partition }: PlannedInsert,
        kind: &'static str,
    ) -> Result<Done> {
        self.transaction.will_write(&written.name.catalog)?;
        let table = self.definition_of(&written);
        self.note_lineage(&written, kind, |sources| match &planned {
            Planned::Rows(plan) => plan.origins(sources),
            Planned::Change(plan) => plan.origins(sources),
        });
        let id = match &written.handle {
            Handle::Iceberg(id) => *id,
            Handle::Hudi(layout) => {
                let (table, operation) = ((&written.name, layout), layout.insert_operation());
                let overwrite = match intent {
                    Some(Intent::OverwritePartitions) => Overwrite::Written,
                    Some(Intent::OverwriteWhere(_)) => Overwrite::With(partition),
                    _ => return self.change_hudi(table, planned, (mode, operation)).await,
                };
                return self.overwrite_hudi(table, Some(planned), overwrite).await;
            }
        };
        let (files, done, intent) = match (planned, intent) {
            (Planned::Change(plan), None) => {
                return self.run_change(id, plan, RowStatement::Merge, RowLevel::BY_KEY).await;
            }
            (Planned::Change(plan), Some(intent)) => {
                let outcome =
                    plan.run(&self.destination(&table)?, RowLevel::BY_KEY.mode, &table).await?;
                (outcome.added, Done::with_returned(outcome.affected, outcome.returned), intent)
            }
            (Planned::Rows(plan), intent) => {
                let files = plan.write(&self.destination(&table)?).await?;
                let affected = files.iter().map(|file| file.record_count.unsigned_abs()).sum();
                (files, Done { affected, rows: None }, intent.unwrap_or(Intent::Append))
            }
        };
        let removes = match &intent {
            Intent::OverwriteWhere(filter) => {
                let rows = self.rows_of(id, &written.line).await?;
                let removes = self.note_emptied(&rows, filter, &files).await?;
                if !removes && files.is_empty() {
                    self.transaction.draft(id).note_read(&rows, filter.clone());
                }
                removes
            }
            _ => false,
        };
        if removes || !files.is_empty() {
            let overwrites = !matches!(intent, Intent::Append);
            self.transaction.push(id, [Operation::snapshot(&table, intent, files)]).await?;
            if overwrites {
                // Whether it can be done is known only once it is staged.
                self.transaction.current(id).await?;
            }
        }
        Ok(done)
    }

    /// Says how many partitions a static overwrite leaves empty, and whether it removes any file.
    async fn note_emptied(
        &mut self,
        table: &Table,
        filter: &Predicate,
        written: &[ContentFile],
    ) -> Result<bool> {
        let replaced = plan_scan(table, table.snapshot().map(AsRef::as_ref), filter).await?.tasks;
        let of_spec = replaced
            .iter()
            .filter(|task| task.file.spec_id == table.metadata().default_partition_spec_id());
        let mut emptied: HashSet<_> =
            of_spec.map(|task| (task.file.spec_id, &task.file.partition)).collect();
        for file in written {
            emptied.remove(&(file.spec_id, &file.partition));
        }
        if !table.default_partitioning()?.is_unpartitioned() {
            self.note_emptied_partitions(emptied.len());
        }
        Ok(!replaced.is_empty())
    }

    pub(super) fn note_emptied_partitions(&mut self, count: usize) {
        if count > 0 {
            self.notices.push(format!(
                "INSERT OVERWRITE emptied {count} partition(s) that it wrote no rows to; \
                 to keep such partitions, SET partition_overwrite_mode = dynamic"
            ));
        }
    }
}
