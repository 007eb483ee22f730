//! Running a row-level plan, as far as the files that its commit will list.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::sink::Sink;
use super::{LEADING_COLUMNS, RowPlan};
use crate::error::Result;
use crate::exec::Source;
use crate::exec::map::MapExec;
use crate::exec::scan::Approximation;
use crate::exec::write::Input;
use crate::exec::write::copy::Committed;
use crate::exec::write::job::{Job, Product, Returned, Task};
use crate::hudi;
use crate::iceberg::Table;
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::predicate::Predicate;
use crate::iceberg::properties::WriteMode;

use crate::iceberg::write::{Destination, RowRemoval};

pub struct RowOutcome {
    pub affected: u64,
    /// New data files, position deletes and vectors.
    pub added: Vec<ContentFile>,
    /// The data files that lose a row.
    pub touched: Vec<Arc<ContentFile>>,
    pub removed: Vec<Arc<ContentFile>>,
    pub returned: Returned,
}

impl RowPlan {
    /// `base` is the table as last committed, which differs from the target within a transaction.
    pub async fn run(self, to: &Destination, mode: WriteMode, base: &Table) -> Result<RowOutcome> {
        let committed = Committed::of(base);
        let optimized = self.plan.optimized()?;
        if self.only_deletes {
            self.scan.record().skip = self.whole_file_filter(&optimized)?;
        }
        let task =
            Task::Change { layout: self.layout.clone(), committed, returning: self.returning()? };
        let Product { files: mut added, mut noted, returned } =
            self.plan.perform(&optimized, Job { to: to.clone(), task }).await?;
        let (gone, mut affected) = (noted.take_gone(), noted.affected);
        let (tasks, skipped) = {
            let mut record = self.scan.record();
            (std::mem::take(&mut record.tasks), std::mem::take(&mut record.skipped))
        };
        let mut removal = RowRemoval::new(to, mode, &tasks, gone).await?;
        for task in skipped {
            let deleted = task.deletes.positions(&to.table, &task.file).await?.len();
            affected += task.file.record_count.unsigned_abs().saturating_sub(deleted);
            removal.remove_whole(&task);
        }
        let RowRemoval { touched, removed, deletes, to_copy } = removal;
        if !to_copy.is_empty() {
            let same_spec = to_copy.iter().all(|task| task.file.spec_id == to.spec_id);
            let input = if same_spec { Input::Copied } else { Input::Changed };
            let job = Job { to: to.clone(), task: Task::Copy { input, committed } };
            added.extend(job.copy(&self.plan.state, to_copy, self.plan.spreading.as_ref()).await?);
        }
        added.extend(deletes);
        Ok(RowOutcome { affected, added, touched, removed, returned })
    }

    /// Gives the files, the number of rows affected, and the rows of RETURNING.
    pub async fn run_hudi(
        self,
        to: Arc<hudi::Write>,
    ) -> Result<(Vec<hudi::Written>, u64, Returned)> {
        let sink = Arc::new(Mutex::new(Sink::new(self.layout.clone(), self.returning()?)?));
        let (rows, context) = (self.plan.runnable().await?, self.plan.state.task_ctx());
        let (noting, noted) = (sink.clone(), sink.clone());
        let written = if self.layout.writes_rows { self.layout.width } else { 0 };
        let places = (LEADING_COLUMNS..LEADING_COLUMNS + written).chain([3]);
        let schema = rows.schema().project(&Vec::from_iter(places))?.into();
        let rows = MapExec::over(rows, schema, move |batch| noting.lock().take(&batch));
        let gone = move || noted.lock().noted.take_gone();
        let files = if self.layout.writes_rows {
            crate::exec::write::hudi::write(context, rows, to, Some(Box::new(gone))).await?
        } else {
            execute_stream(rows, context)?.try_for_each(async |_| Ok(())).await?;
            to.run(Vec::new(), gone).await?
        };
        let mut sink = sink.lock();
        Ok((files, sink.noted.affected, sink.take_returned()?))
    }

    /// If the plan is no more than a filter on the target: what a file must satisfy in every row
    /// to be deleted unread.
    fn whole_file_filter(&self, plan: &LogicalPlan) -> Result<Option<Predicate>> {
        let target = Source::table(&self.scan);
        match plan {
            LogicalPlan::Projection(projection) => self.whole_file_filter(&projection.input),
            LogicalPlan::Filter(filter) if target.is_scanned_by(&filter.input) => {
                Ok(Some(self.scan.predicate(
                    &*self.plan.state,
                    &filter.predicate,
                    Approximation::Narrower,
                )?))
            }
            other => Ok(target.is_scanned_by(other).then_some(Predicate::True)),
        }
    }
}
