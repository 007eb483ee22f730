//! The scan as a plan node.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result as DFResult, Statistics};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column as ColumnExpr;
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_dynamic_physical_expr;

use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::projection::EmbeddedProjection;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, SortOrderPushdownResult,
};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::group::GroupReader;
use super::keys::KeySlot;
use super::queue::Queue;
use super::sieve::{Filters, Sieve};
use super::split::Counters;
use super::work::Work;
use crate::exec::map::plain_properties;
use crate::exec::memory::limit_of;
use crate::iceberg::deletes::Reserve;
use crate::iceberg::read::Column;

/// One run of the scan, shared by its partitions.
struct Run {
    started: HashSet<usize>,
    queue: Arc<Mutex<Queue>>,
    /// Holds the memory of equality deletes, which stay loaded for as long as the plan lives.
    reserve: Arc<Reserve>,
}

#[derive(Clone)]
pub struct ScanExec {
    pub(super) work: Arc<Work>,
    pub(super) filters: Arc<Filters>,
    /// The columns that leave the scan, by their places among those that it decodes.
    pub(super) output: Arc<[usize]>,
    /// The column by whose bounds files are taken, and whether the greatest come first.
    pub(super) order: Option<(i32, bool)>,
    pub(super) limit: Option<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    run: Arc<Mutex<Option<Run>>>,
}

impl ScanExec {
    pub fn new(work: Work) -> Self {
        Self {
            filters: Arc::default(),
            output: (0..work.columns.len()).collect(),
            order: None,
            limit: None,
            properties: plain_properties(work.schema.clone(), work.partitions()),
            metrics: ExecutionPlanMetricsSet::new(),
            run: Arc::default(),
            work: Arc::new(work),
        }
    }

    pub fn work(&self) -> &Work {
        &self.work
    }

    /// The same scan of other rows.
    pub(super) fn of_work(&self, work: Work) -> Self {
        let properties = plain_properties(self.schema(), work.partitions());
        Self { work: work.into(), properties, ..self.fresh() }
    }

    /// The same scan, not yet run.
    fn fresh(&self) -> Self {
        Self { run: Arc::default(), ..self.clone() }
    }

    /// No partition gives more than `limit` rows.
    pub fn with_limit(self, limit: Option<usize>) -> Self {
        Self { limit, ..self }
    }

    /// With a filter added, unless the scan has a limit, which comes before any filter.
    fn filtered(&self, add: impl FnOnce(&mut Filters)) -> Option<Self> {
        let mut scan = self.limit.is_none().then(|| self.fresh())?;
        add(Arc::make_mut(&mut scan.filters));
        Some(scan)
    }

    /// Gives only the rows that pass `filter`, and of them only the columns of `projection`.
    pub fn with_filter(
        &self,
        filter: &Arc<dyn PhysicalExpr>,
        projection: Option<&[usize]>,
    ) -> DFResult<Option<Self>> {
        let filter = reassign_expr_columns(filter.clone(), &self.work.schema)?;
        let conjuncts = split_conjunction(&filter).into_iter().cloned();
        let scan = self.filtered(|all| all.conjuncts.extend(conjuncts));
        scan.map(|scan| scan.with_projection(projection.map(Vec::from))).transpose()
    }

    /// May leave out rows whose value in `column` is not among a join's keys.
    pub fn with_keys(&self, column: usize, keys: &Arc<KeySlot>) -> Option<Self> {
        self.filtered(|all| all.keys.push((self.output[column], keys.clone())))
    }

    /// Joins the current run. A partition that comes a second time starts the next, since a plan
    /// may be run again without being reset.
    fn join_run(
        &self,
        partition: usize,
        context: &TaskContext,
    ) -> (Arc<Mutex<Queue>>, Arc<Reserve>) {
        let queue = || {
            Arc::new(Mutex::new(Queue::new(
                &self.work,
                self.work.splits(self.order),
                limit_of(context.memory_pool()),
                self.limit.is_some(),
            )))
        };
        let mut run = self.run.lock();
        let run = run.get_or_insert_with(|| {
            let memory = MemoryConsumer::new("equality deletes").register(context.memory_pool());
            let reserve = Arc::new(move |bytes| Ok(memory.try_grow(bytes)?));
            Run { started: HashSet::new(), queue: queue(), reserve }
        });
        if !run.started.insert(partition) {
            (run.started, run.queue) = ([partition].into(), queue());
        }
        (run.queue.clone(), run.reserve.clone())
    }
}

impl EmbeddedProjection for ScanExec {
    fn with_projection(&self, projection: Option<Vec<usize>>) -> DFResult<Self> {
        let Some(projection) = projection else { return Ok(self.fresh()) };
        let output: Arc<[usize]> = projection.iter().map(|at| self.output[*at]).collect();
        let properties =
            plain_properties(self.work.schema.project(&output)?.into(), self.work.partitions());
        Ok(Self { output, properties, ..self.fresh() })
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Work { name, columns, plan, .. } = &*self.work;
        let columns: Vec<_> = columns.iter().map(Column::name).collect();
        write!(f, "{}: table={name}, columns=[{}], ", self.name(), columns.join(", "))?;
        write!(
            f,
            "manifests={}, manifests_pruned={}, ",
            plan.manifests_read, plan.manifests_pruned
        )?;
        write!(f, "files={}, files_pruned={}", plan.tasks.len(), plan.files_pruned)?;
        let Filters { conjuncts, keys, dynamic } = &*self.filters;
        if !conjuncts.is_empty() {
            write!(f, ", filter={}", conjunction(conjuncts.iter().cloned()))?;
        }
        if keys.len() + dynamic.len() > 0 {
            write!(f, ", dynamic_filters={}", keys.len() + dynamic.len())?;
        }
        self.limit.map_or(Ok(()), |limit| write!(f, ", limit={limit}"))
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        if self.work.hudi.is_some() { "HudiScan" } else { "IcebergScan" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DFResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// The sorts that made the filters are reset too, and no longer update them.
    fn reset_state(self: Arc<Self>) -> DFResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.filtered(|all| all.dynamic.clear()).unwrap_or_else(|| self.fresh())))
    }

    /// Files that may hold the first rows are read first, so that a top-N sort can skip the rest.
    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> DFResult<SortOrderPushdownResult<Arc<dyn ExecutionPlan>>> {
        let order = order.first().filter(|_| self.limit.is_none()).and_then(|first| {
            let at = first.expr.downcast_ref::<ColumnExpr>()?.index();
            let Column::Field(field) = &self.work.columns[*self.output.get(at)?] else {
                return None;
            };
            Some((field.id, first.options.descending))
        });
        Ok(match order {
            Some(_) => {
                SortOrderPushdownResult::Inexact { inner: Arc::new(Self { order, ..self.fresh() }) }
            }
            None => SortOrderPushdownResult::Unsupported,
        })
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> DFResult<Arc<Statistics>> {
        // Which partition reads what is decided as they run.
        let is_whole = partition.is_none() || self.properties.partitioning.partition_count() == 1;
        let all = self.work.statistics.clone().project(Some(&self.output.to_vec()));
        let is_exact = is_whole && self.limit.is_none() && self.filters.conjuncts.is_empty();
        Ok(Arc::new(if is_exact { all } else { all.to_inexact() }))
    }

    fn handle_child_pushdown_result(
        &self,
        _phase: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _config: &ConfigOptions,
    ) -> DFResult<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let filters = offered.parent_filters.iter().map(|offer| offer.filter.clone());
        let dynamic = (filters.filter(is_dynamic_physical_expr))
            .map(|filter| reassign_expr_columns(filter, &self.work.schema))
            .collect::<DFResult<Vec<_>>>()?;
        // The scan may drop rows by them but doesn't promise to, so every filter stays where it is.
        let answer = FilterPushdownPropagation::all_unsupported(offered);
        if dynamic.is_empty() {
            return Ok(answer);
        }
        Ok(match self.filtered(|all| all.dynamic.extend(dynamic)) {
            Some(scan) => answer.with_updated_node(Arc::new(scan)),
            None => answer,
        })
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DFResult<SendableRecordBatchStream> {
        let (queue, reserve) = self.join_run(partition, &context);
        let counters =
            Counters::new(|name| MetricBuilder::new(&self.metrics).counter(name, partition));
        let reader = Arc::new(GroupReader {
            work: self.work.clone(),
            filters: self.filters.clone(),
            sieve: Sieve::new(&self.filters, &self.work.schema)?.into(),
            output: self.output.clone(),
            schema: self.schema(),
            reserve,
            memory: context.memory_pool().clone(),
            counters,
            batch_rows: context.session_config().batch_size(),
            tally: Mutex::default(),
        });
        let batches =
            stream::iter(std::iter::from_fn(move || queue.lock().take(&reader))).flatten();
        let batches = Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.err_into()));
        Ok(Box::pin(LimitStream::new(
            batches,
            0,
            self.limit,
            BaselineMetrics::new(&self.metrics, partition),
        )))
    }
}
