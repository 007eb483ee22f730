//! Scanning an Iceberg or a Hudi table.
//!
//! Planning prunes manifests and files. Running prunes files again by the filters that joins and
//! top-N sorts make on the way, then row groups and pages. Every core takes the next row group
//! from one queue, and filters its rows before it builds their columns.

mod cache;
mod group;
pub mod keys;
mod node;
mod packed;
mod portable;
mod queue;
mod shares;
mod sieve;
mod split;
mod statistics;
mod translate;
mod work;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result as DFResult, Statistics};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use iceberg::spec::NestedFieldRef;
use parking_lot::Mutex;

pub use self::cache::ColumnCache;
pub use self::node::ScanExec;
pub use self::portable::PortableScan;
pub use self::translate::Approximation;
pub use self::work::Work;
use super::stages::Staging;
use crate::error::Result;
use crate::hudi;
use crate::iceberg::plan::{FileTask, ScanPlan, plan_scan};
use crate::iceberg::predicate::Predicate;
use crate::iceberg::read::Column;
use crate::iceberg::{Pruner, Table};

/// A table as one statement reads it. It notes what was read, for the commit to validate.
#[derive(Debug)]
pub struct TableScan {
    name: String,
    /// For a Hudi table, its stand-in.
    table: Table,
    hudi: Option<Arc<hudi::Snapshot>>,
    columns: Vec<Column>,
    /// How many of them `*` gives.
    shown: usize,
    schema: SchemaRef,
    record: Mutex<Record>,
    /// Join ordering and the scan itself both ask for these.
    plans: Mutex<Vec<(Predicate, ScanPlan)>>,
}

#[derive(Debug, Default)]
pub(super) struct Record {
    filters: Vec<Predicate>,
    pub tasks: Vec<Arc<FileTask>>,
    /// Files that wholly match this are not read, and are put in `skipped`.
    pub skip: Option<Predicate>,
    pub skipped: Vec<Arc<FileTask>>,
}

impl TableScan {
    /// Offers the table's columns, and after them each of `hidden` that it has no column for.
    pub fn new(name: String, table: Table, hidden: &[Column]) -> Result<Arc<Self>> {
        let own = table.schema().as_struct();
        let is_partitioned = table.partitionings().any(|spec| !spec.columns.is_empty());
        let hidden = hidden.iter().filter(|column| {
            Column::HIDDEN.contains(column)
                && own.field_by_name(column.name()).is_none()
                && (is_partitioned || **column != Column::Partition)
        });
        Self::with(name, &table, None, own.fields(), hidden.cloned().collect())
    }

    /// Offers the table's own columns, and after them the meta columns among `hidden`.
    pub fn of_hudi(
        name: String,
        snapshot: Arc<hudi::Snapshot>,
        hidden: &[Column],
    ) -> Result<Arc<Self>> {
        let hidden = hidden.iter().filter_map(|request| snapshot.hidden_column(request)).collect();
        Self::with(
            name,
            snapshot.stand_in(),
            Some(snapshot.clone()),
            snapshot.own_columns(),
            hidden,
        )
    }

    fn with(
        name: String,
        table: &Table,
        hudi: Option<Arc<hudi::Snapshot>>,
        own: &[NestedFieldRef],
        hidden: Vec<Column>,
    ) -> Result<Arc<Self>> {
        let columns = Vec::from_iter(own.iter().cloned().map(Column::Field).chain(hidden));
        Ok(Arc::new(Self {
            name,
            schema: Column::schema(&columns, table)?,
            table: table.clone().leased(),
            hudi,
            columns,
            shown: own.len(),
            record: Mutex::default(),
            plans: Mutex::default(),
        }))
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn hudi(&self) -> Option<&Arc<hudi::Snapshot>> {
        self.hudi.as_ref()
    }

    /// The hidden columns that it offers.
    pub fn hidden(&self) -> &[Column] {
        &self.columns[self.shown..]
    }

    /// True of every row that has been looked for so far.
    pub fn filter(&self) -> Predicate {
        Predicate::or(self.record.lock().filters.iter().cloned())
    }

    pub(super) fn record(&self) -> parking_lot::MutexGuard<'_, Record> {
        self.record.lock()
    }

    /// The files that may hold rows that pass all of `filters`, and the predicate that chose them.
    pub(super) async fn plan(
        &self,
        state: &dyn Session,
        filters: &[Expr],
    ) -> Result<(Predicate, ScanPlan)> {
        let conjuncts =
            filters.iter().map(|filter| self.predicate(state, filter, Approximation::Wider));
        let predicate = Predicate::and(conjuncts.collect::<Result<Vec<_>>>()?);
        if let Some(known) = self.plans.lock().iter().find(|known| known.0 == predicate) {
            return Ok(known.clone());
        }
        let plan = match &self.hudi {
            Some(snapshot) => snapshot.plan(&predicate).await?,
            None => {
                plan_scan(&self.table, self.table.snapshot().map(AsRef::as_ref), &predicate).await?
            }
        };
        self.plans.lock().push((predicate.clone(), plan.clone()));
        Ok((predicate, plan))
    }

    /// What is known of the rows in the files that `filters` leave, with any counts from sketches.
    pub(super) async fn estimate(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
    ) -> Result<Statistics> {
        let ((_, plan), columns) = (self.plan(state, filters).await?, self.columns(projection));
        let schema = Column::schema(&columns, &self.table)?;
        Ok(statistics::statistics(&self.table, &plan.tasks, &columns, &schema, false))
    }

    /// Notes that the statement depends on the rows that `filter` is true of.
    pub(super) fn note_filter(&self, filter: Predicate) {
        self.record.lock().filters.push(filter);
    }

    fn columns(&self, projection: Option<&Vec<usize>>) -> Vec<Column> {
        match projection {
            Some(projection) => projection.iter().map(|at| self.columns[*at].clone()).collect(),
            None => self.columns.clone(),
        }
    }

    pub(super) fn predicate(
        &self,
        state: &dyn Session,
        filter: &Expr,
        side: Approximation,
    ) -> Result<Predicate> {
        let schema = DFSchema::try_from(self.schema.clone())?;
        // A filter with a subquery in it has no physical form yet, and so no translation.
        let physical = state.create_physical_expr(unnormalize_col(filter.clone()), &schema);
        Ok(physical
            .map_or(side.unknown(), |filter| translate::translate(&filter, &self.columns, side)))
    }
}

#[async_trait]
impl TableProvider for TableScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DFResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DFResult<Arc<dyn ExecutionPlan>> {
        let (predicate, mut plan) = self.plan(state, filters).await?;
        let mut record = self.record.lock();
        if let Some(skip) = &record.skip {
            let pruner = Pruner::new(&self.table, skip);
            // Only reading can tell how many rows equality deletes have left.
            let whole = |task: &Arc<FileTask>| {
                task.deletes.equality.is_empty() && pruner.must_match(&task.file)
            };
            (record.skipped, plan.tasks) = plan.tasks.into_iter().partition(whole);
        }
        record.filters.push(predicate.clone());
        record.tasks.extend(plan.tasks.iter().cloned());

        let (columns, config) = (self.columns(projection), state.config());
        let mut work =
            Work::new(&self.table, columns, plan, predicate, config.target_partitions())?;
        (work.name, work.hudi) = (self.name.clone(), self.hudi.clone());
        if let Some(staging) = config.get_extension::<Staging>() {
            work.plan_for_workers(staging.is_forced);
            work.selectivity = super::tune::selectivity(&work.statistics, &work.schema, filters)?;
        } else {
            work.offer(config, limit);
        }
        Ok(Arc::new(ScanExec::new(work).with_limit(limit)))
    }
}
