//! A hash join that tells scans its keys, and spills when its build side outgrows memory.
//!
//! All partitions probe one table, so neither side is shuffled. The probe side starts only once the
//! table is built, and the partition that finishes last gives the build side's unmatched rows.

mod build;
mod probe;
mod spill;
mod table;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType, NullEquality, Result as DFResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::projection::EmbeddedProjection;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, execute_stream,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;

use self::build::{Built, Run};
use super::scan::keys::KeySlot;
use crate::error::Result;

/// What a join computes. The build side is the left.
#[derive(Debug, Clone)]
pub struct Spec {
    pub kind: JoinType,
    pub on: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    pub nulls_equal: bool,
    pub output: Vec<ColumnIndex>,
    /// Where to leave a filter of the values of the key at each place.
    pub slots: Vec<(usize, Arc<KeySlot>)>,
    filter: Option<JoinFilter>,
    schema: SchemaRef,
    build_schema: SchemaRef,
}

impl Spec {
    fn keys(&self, batch: &RecordBatch, side: JoinSide) -> Result<Vec<ArrayRef>> {
        let keys = self.on.iter().map(|on| if side == JoinSide::Left { &on.0 } else { &on.1 });
        keys.map(|key| Ok(key.evaluate(batch)?.into_array(batch.num_rows())?)).collect()
    }

    /// Whether a row of the probe side that matches nothing has no part in the result.
    pub fn drops_unmatched_probes(&self) -> bool {
        use JoinType::*;
        !matches!(self.kind, Right | Full | RightAnti | RightMark)
    }

    /// Whether the result depends on which rows of the build side have been matched.
    fn marks_build_rows(&self) -> bool {
        use JoinType::*;
        matches!(self.kind, Left | Full | LeftSemi | LeftAnti | LeftMark)
    }
}

type Building = Shared<BoxFuture<'static, Result<Arc<Built>>>>;

pub struct JoinExec {
    pub spec: Arc<Spec>,
    pub build: Arc<dyn ExecutionPlan>,
    pub probe: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// With the number of partitions that have it. The last takes it away, so that the table is
    /// freed when they end.
    building: Mutex<Option<(Building, usize)>>,
}

impl JoinExec {
    pub fn new(
        spec: Arc<Spec>,
        build: Arc<dyn ExecutionPlan>,
        probe: Arc<dyn ExecutionPlan>,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(spec.schema.clone()),
            Partitioning::UnknownPartitioning(probe.output_partitioning().partition_count()),
            EmissionType::Both,
            Boundedness::Bounded,
        );
        let (metrics, building) = Default::default();
        Self { spec, build, probe, properties: properties.into(), metrics, building }
    }

    /// `None` for what only DataFusion's join does: `NOT IN`, and nested keys.
    pub fn like(join: &HashJoinExec) -> Option<Self> {
        let (build, probe) = (join.left().schema(), join.right().schema());
        let is_plain = |(left, right): &(PhysicalExprRef, PhysicalExprRef)| {
            let kinds = left.data_type(&build).ok().zip(right.data_type(&probe).ok());
            kinds.is_some_and(|(left, right)| left == right && !left.is_nested() && !left.is_null())
        };
        if join.null_aware || join.contains_projection() || !join.on().iter().all(is_plain) {
            return None;
        }
        let spec = Spec {
            kind: *join.join_type(),
            on: join.on().to_vec(),
            nulls_equal: join.null_equality() == NullEquality::NullEqualsNull,
            output: build_join_schema(&build, &probe, join.join_type()).1,
            slots: Vec::new(),
            filter: join.filter().cloned(),
            schema: join.schema(),
            build_schema: build,
        };
        Some(Self::new(spec.into(), join.left().clone(), join.right().clone()))
    }

    /// DataFusion's join of the same kind on the same terms, over inputs that may have more columns.
    pub fn plain(
        &self,
        build: Arc<dyn ExecutionPlan>,
        probe: Arc<dyn ExecutionPlan>,
    ) -> DFResult<HashJoinExec> {
        let Spec { kind, on, nulls_equal, filter, .. } = &*self.spec;
        let nulls = if *nulls_equal {
            NullEquality::NullEqualsNull
        } else {
            NullEquality::NullEqualsNothing
        };
        let mode = PartitionMode::CollectLeft;
        HashJoinExec::try_new(
            build,
            probe,
            on.clone(),
            filter.clone(),
            kind,
            None,
            mode,
            nulls,
            false,
        )
    }

    /// The reverse of [`Self::plain`].
    pub fn of_plain(
        join: &HashJoinExec,
        output: &[ColumnIndex],
        slots: Vec<(usize, Arc<KeySlot>)>,
    ) -> Result<Self> {
        let unlike = || err!(Internal, "a join can't be made again");
        let whole = Self::like(join).ok_or_else(unlike)?;
        let places = output.iter().map(|it| whole.spec.output.iter().position(|own| own == it));
        let mut own =
            whole.with_projection(Some(places.collect::<Option<_>>().ok_or_else(unlike)?))?;
        Arc::make_mut(&mut own.spec).slots = slots;
        Ok(own)
    }

    fn building(&self, context: &Arc<TaskContext>) -> Building {
        let partitions = self.properties.partitioning.partition_count();
        let mut state = self.building.lock();
        let (building, taken) = state.take().unwrap_or_else(|| {
            let spilled_rows = MetricBuilder::new(&self.metrics).spilled_rows(0);
            let run = Run { spec: self.spec.clone(), context: context.clone(), spilled_rows };
            let input = self.build.clone();
            let build = async move {
                let rows = execute_stream(input, run.context.clone())?.err_into().boxed();
                Built::collect(run, rows, partitions, 0).await
            };
            (build.boxed().shared(), 0)
        });
        *state = (taken + 1 < partitions).then(|| (building.clone(), taken + 1));
        building
    }
}

impl EmbeddedProjection for JoinExec {
    fn with_projection(&self, projection: Option<Vec<usize>>) -> DFResult<Self> {
        let mut spec = Spec::clone(&self.spec);
        if let Some(projection) = projection {
            spec.output = projection.iter().map(|at| spec.output[*at].clone()).collect();
            spec.schema = spec.schema.project(&projection)?.into();
        }
        Ok(Self::new(spec.into(), self.build.clone(), self.probe.clone()))
    }
}

impl fmt::Debug for JoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for JoinExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let on: Vec<_> =
            self.spec.on.iter().map(|(left, right)| format!("{left} = {right}")).collect();
        write!(f, "HashJoin: type={}, on=[{}]", self.spec.kind, on.join(", "))?;
        self.spec.filter.iter().try_for_each(|filter| write!(f, ", filter={}", filter.expression()))
    }
}

impl ExecutionPlan for JoinExec {
    fn name(&self) -> &str {
        "HashJoin"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.build, &self.probe]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false, true]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DFResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(self.spec.clone(), children[0].clone(), children[1].clone())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DFResult<SendableRecordBatchStream> {
        let (input, metrics) = (self.probe.clone(), BaselineMetrics::new(&self.metrics, partition));
        let joined = self.building(&context).and_then(async move |built| {
            let open = move || Ok(input.execute(partition, context)?.err_into().boxed());
            built.join(open)
        });
        let counted = (joined.try_flatten_stream())
            .inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted.err_into())))
    }
}
