//! A planned statement, and the ways to run it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::Optimizer;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};

use super::stages::{self, Spread, Spreading, Staging};
use super::write::job::{Job, Product, Task};
use super::{Planner, params, rules, tune};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::read::Batches;
use crate::iceberg::write::Destination;

/// How long a second run waits for the aborted tasks of the first to let go of their memory.
const RELEASE_TIME: std::time::Duration = std::time::Duration::from_millis(100);
/// How many workers one statement may lose.
const MAX_LOSSES: usize = 8;

/// Hash joins are faster. Sort-merge joins need less memory where one key has very many rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum JoinStrategy {
    #[default]
    Hash,
    SortMerge,
}

/// Counts the attempts at one statement, none of which has left anything behind.
#[derive(Debug, Default)]
pub struct Reruns {
    losses: usize,
}

impl Reruns {
    /// Whether another attempt may get past `error`. It may need other `joins`.
    pub fn allow(&mut self, error: &Error, joins: &mut JoinStrategy) -> bool {
        match error.kind() {
            ErrorKind::OutOfMemory => {
                std::mem::replace(joins, JoinStrategy::SortMerge) == JoinStrategy::Hash
            }
            ErrorKind::WorkerLost => {
                self.losses += 1;
                self.losses <= MAX_LOSSES
            }
            _ => false,
        }
    }
}

/// The choices in how a statement runs, none of which changes its result.
#[derive(Debug, Clone, Copy)]
pub struct Tactics {
    pub joins: JoinStrategy,
    /// Whether to apply the rules of `tune`.
    pub tunes: bool,
    /// Whether to use the cache of decoded columns.
    pub caches: bool,
    pub spread: Spread,
}

impl Default for Tactics {
    fn default() -> Self {
        Self { joins: JoinStrategy::Hash, tunes: true, caches: true, spread: Spread::Auto }
    }
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub(super) state: Arc<SessionState>,
    pub(super) logical: LogicalPlan,
    pub(super) joins: JoinStrategy,
    pub(super) tunes: bool,
    /// `None` if it must run in this process.
    pub(super) spreading: Option<Spreading>,
    /// Of the parameters that are not in `logical`.
    pub(super) param_types: BTreeMap<usize, DataType>,
}

impl Plan {
    pub(super) fn new(planner: &Planner, logical: LogicalPlan) -> Result<Self> {
        Ok(Self {
            state: planner.state.clone(),
            logical: planner.params.bind(logical)?,
            joins: planner.tactics.joins,
            tunes: planner.tactics.tunes,
            spreading: planner.spreading.clone(),
            param_types: BTreeMap::new(),
        })
    }

    /// Rows keep their natural order.
    pub fn in_one_partition(mut self) -> Self {
        Arc::make_mut(&mut self.state).config_mut().options_mut().execution.target_partitions = 1;
        Self { joins: JoinStrategy::Hash, spreading: None, ..self }
    }

    /// The columns of the result, after type coercion.
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(self.analyzed()?.schema().inner().clone())
    }

    /// The types that the statement implies for its parameters, by index.
    pub fn param_types(&self) -> Result<BTreeMap<usize, DataType>> {
        Ok(params::infer(&self.logical)?.into_iter().chain(self.param_types.clone()).collect())
    }

    pub(super) fn optimized(&self) -> Result<LogicalPlan> {
        let is_distinct = |node: &LogicalPlan| matches!(node, LogicalPlan::RecursiveQuery(query) if query.is_distinct);
        if !rules::has_node(&self.logical, is_distinct)? {
            return Ok(match self.joins {
                JoinStrategy::Hash => self.state.optimize(&self.logical)?,
                JoinStrategy::SortMerge => {
                    self.state.optimize(&rules::with_plain_strings(self.logical.clone())?)?
                }
            });
        }
        // Pruning columns would change which rows a recursive UNION takes for duplicates.
        let rules =
            self.state.optimizers().iter().filter(|rule| rule.name() != "optimize_projections");
        Ok(Optimizer::with_rules(rules.cloned().collect()).optimize(
            self.analyzed()?,
            &*self.state,
            |_, _| {},
        )?)
    }

    pub(super) fn analyzed(&self) -> Result<LogicalPlan> {
        Ok(self.state.analyzer().execute_and_check(
            self.logical.clone(),
            self.state.config_options(),
            |_, _| {},
        )?)
    }

    /// The workers to run on, if any, for a plan whose rows are written `to` a table or not.
    async fn staging(
        &self,
        optimized: &LogicalPlan,
        to: Option<&Destination>,
    ) -> Result<Option<Staging>> {
        match &self.spreading {
            Some(spreading) => spreading.for_plan(&self.state, optimized, to).await,
            None => Ok(None),
        }
    }

    /// What gives the rows here, from workers or not.
    pub(super) async fn runnable(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let optimized = self.optimized()?;
        let staging = self.staging(&optimized, None).await?;
        let physical = self.physical_of(&optimized, staging.as_ref()).await?;
        Ok(staging.map_or(physical.clone(), |staging| staging.query(physical)))
    }

    /// With `staging`, it is made to be cut into stages.
    async fn physical_of(
        &self,
        optimized: &LogicalPlan,
        staging: Option<&Staging>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut state = SessionState::clone(&self.state);
        staging.iter().for_each(|staging| staging.prepare(state.config_mut()));
        let options = &mut state.config_mut().options_mut().optimizer;
        options.prefer_hash_join = self.joins == JoinStrategy::Hash;
        if self.joins == JoinStrategy::SortMerge {
            tokio::time::sleep(RELEASE_TIME).await;
            // DataFusion plans a hash join for a single partition, whatever is preferred.
            let partitions = &mut state.config_mut().options_mut().execution.target_partitions;
            *partitions = staging.map_or(2, |it| it.partitions().max(2));
        }
        let plan = rules::with_null_safe_keys(optimized.clone(), &state)?;
        if self.tunes {
            return tune::physical(&state, plan, self.joins).await;
        }
        Ok(state.query_planner().create_physical_plan(&plan, &state).await?)
    }

    /// Finishes planning now, and runs as the stream is read. Before its first row, a query starts
    /// again if it has lost a worker; and if it runs out of memory, with joins that spill.
    pub async fn stream(mut self) -> Result<Batches> {
        let (mut physical, mut reruns) = (self.runnable().await?, Reruns::default());
        let run = async move {
            loop {
                let mut batches =
                    execute_stream(physical, self.state.task_ctx())?.map_err(Error::from);
                match batches.next().await {
                    Some(Err(error)) if reruns.allow(&error, &mut self.joins) => drop(batches),
                    first => return Ok::<_, Error>(stream::iter(first).chain(batches).boxed()),
                }
                physical = self.runnable().await?;
            }
        };
        Ok(stream::once(run).try_flatten().boxed())
    }

    /// The physical plan as text. With `analyze` it is run first, and shows what each step did.
    pub async fn explain(&self, analyze: bool, verbose: bool) -> Result<String> {
        let physical = self.runnable().await?;
        if analyze {
            execute_stream(physical.clone(), self.state.task_ctx())?
                .try_for_each(async |_| Ok(()))
                .await?;
        }
        let display = if analyze {
            DisplayableExecutionPlan::with_metrics
        } else {
            DisplayableExecutionPlan::new
        };
        let text = display(&*physical).set_show_statistics(verbose).indent(verbose).to_string()
            + &stages::explain(&physical, analyze).await?;
        Ok(if verbose { format!("{}\n{text}", self.optimized()?.display_indent()) } else { text })
    }

    /// Writes the rows as data files. The plan must give the table's columns, in order.
    pub async fn write(&self, to: &Destination) -> Result<Vec<ContentFile>> {
        let job = Job { to: to.clone(), task: Task::Insert };
        Ok(self.perform(&self.optimized()?, job).await?.files)
    }

    /// Does `job` with the rows, on workers or not.
    pub(super) async fn perform(&self, optimized: &LogicalPlan, job: Job) -> Result<Product> {
        let staging = self.staging(optimized, Some(&job.to)).await?;
        let rows = self.physical_of(optimized, staging.as_ref()).await?;
        job.perform(&self.state, rows, staging.as_ref()).await
    }
}
