//! Computing an aggregate or a window once, where a plan has it twice or more.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as DFResult;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, displayable,
    execute_stream,
};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future, stream};

use super::estimate::Estimate;
use super::{address, gather, scans};
use crate::error::Result;
use crate::exec::batch_size::{compacted, held_bytes};
use crate::exec::memory::limit_of;
use crate::exec::rules::has_node;

/// A guess at the size of a value.
const VALUE_BYTES: f64 = 16.0;

fn sources(plan: &LogicalPlan) -> DFResult<Vec<usize>> {
    Ok(scans(plan)?.iter().map(address).collect())
}

/// The repeated subplan that is deepest in the plan, among those that repeat on their own account
/// and not as part of a larger one.
pub fn find_repeated(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let is_candidate =
        |node: &LogicalPlan| matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_));
    let varies = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::RecursiveQuery(_))
            || node.contains_outer_reference()
            || node.expressions().iter().any(Expr::is_volatile)
    };
    if gather(plan, |node| is_candidate(node).then_some(()))?.len() < 2 || has_node(plan, varies)? {
        return Ok(None);
    }
    let (mut seen, mut smallest) = (HashMap::new(), None::<(usize, LogicalPlan)>);
    plan.apply_with_subqueries(|node| {
        if is_candidate(node) && seen.insert((node.clone(), sources(node)?), ()).is_some() {
            let size = gather(node, |_| Some(()))?.len();
            smallest =
                smallest.take().filter(|it| it.0 <= size).or_else(|| Some((size, node.clone())));
            return Ok(TreeNodeRecursion::Jump);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(smallest.map(|(_, repeated)| repeated))
}

pub fn fits(state: &SessionState, plan: &LogicalPlan, estimate: &Estimate) -> bool {
    let bytes = estimate.rows * plan.schema().fields().len() as f64 * VALUE_BYTES;
    bytes <= limit_of(&state.runtime_env().memory_pool) as f64 / 8.0
}

/// Puts a scan of the result of `once` wherever the plan has `repeated`.
pub fn replace(
    plan: LogicalPlan,
    repeated: &LogicalPlan,
    once: Arc<dyn ExecutionPlan>,
    estimate: Estimate,
) -> Result<LogicalPlan> {
    let (columns, own_sources) = (repeated.schema(), sources(repeated)?);
    // Columns of different tables may have one name.
    let fields = columns.fields().iter().enumerate();
    let fields = fields
        .map(|(at, field)| field.as_ref().clone().with_name(format!("{at} {}", field.name())));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let shared =
        Shared { estimate, schema, once: Arc::new(Once { plan: once, rows: OnceLock::new() }) };
    let scan = LogicalPlanBuilder::scan("shared", provider_as_source(Arc::new(shared)), None)?;
    let named = scan.schema().columns().into_iter().zip(columns.iter());
    let named: Vec<_> = named
        .map(|(column, (table, field))| {
            Expr::Column(column).alias_qualified(table.cloned(), field.name())
        })
        .collect();
    let scan = scan.project(named)?.build()?;
    let replaced = plan.transform_down_with_subqueries(|node| {
        let is_same = node == *repeated && sources(&node)? == own_sources;
        Ok(if is_same { Transformed::yes(scan.clone()) } else { Transformed::no(node) })
    });
    Ok(replaced?.data)
}

type Rows = Arc<(Vec<RecordBatch>, MemoryReservation)>;

#[derive(Debug)]
struct Once {
    plan: Arc<dyn ExecutionPlan>,
    rows: OnceLock<future::Shared<BoxFuture<'static, Result<Rows>>>>,
}

async fn collect(plan: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> Result<Rows> {
    let memory = MemoryConsumer::new("a shared subquery").register(context.memory_pool());
    let (mut batches, mut rows) = (execute_stream(plan, context)?, Vec::new());
    while let Some(batch) = batches.try_next().await? {
        let batch = compacted(batch)?;
        memory.try_grow(held_bytes(&batch)?)?;
        rows.push(batch);
    }
    Ok(Arc::new((rows, memory)))
}

#[derive(Debug)]
pub struct Shared {
    pub estimate: Estimate,
    schema: SchemaRef,
    once: Arc<Once>,
}

#[async_trait]
impl TableProvider for Shared {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> DFResult<Arc<dyn ExecutionPlan>> {
        let columns =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(self.schema.project(&columns)?.into()),
            Partitioning::UnknownPartitioning(state.config().target_partitions()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Arc::new(SharedExec { once: self.once.clone(), columns, properties: properties.into() }))
    }
}

#[derive(Debug)]
struct SharedExec {
    once: Arc<Once>,
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedResult: computed once by")?;
        let plan = displayable(&*self.once.plan).indent(false).to_string();
        plan.lines().try_for_each(|line| write!(f, "\n    | {line}"))
    }
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        "SharedResult"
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

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DFResult<SendableRecordBatchStream> {
        let Once { plan, rows } = &*self.once;
        let rows = rows.get_or_init(|| collect(plan.clone(), context).boxed().shared()).clone();
        let (schema, columns) = (self.schema(), self.columns.clone());
        let partitions = self.properties.partitioning.partition_count();
        let share = rows.map_ok(move |rows| {
            stream::iter((partition..rows.0.len()).step_by(partitions)).map(move |at| {
                let (_, arrays, count) = rows.0[at].project(&columns)?.into_parts();
                let options = RecordBatchOptions::new().with_row_count(Some(count));
                Ok::<_, crate::error::Error>(RecordBatch::try_new_with_options(
                    schema.clone(),
                    arrays,
                    &options,
                )?)
            })
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            share.try_flatten_stream().err_into(),
        )))
    }
}
