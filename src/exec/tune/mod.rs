//! What makes a plan quick without changing its result. `SET tarn.optimizer = off` skips it all.
//!
//! | Step | File |
//! |---|---|
//! | Counts and bounds are answered from manifests | `answers` |
//! | A subplan that is repeated is computed once | `share` |
//! | Joins are ordered, and build on their smaller side | `order`, by `estimate` |
//! | Scans take over their filters, and get the keys of joins | `nodes` |

mod answers;
mod estimate;
mod graph;
mod nodes;
mod order;
mod share;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Statistics};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_plan::ExecutionPlan;

use self::estimate::Estimate;
pub use self::nodes::UseOwnNodes;
use super::JoinStrategy;
use super::rules::has_node;
use crate::error::Result;

pub fn provider(scan: &TableScan) -> Result<Arc<dyn TableProvider>> {
    Ok(source_as_provider(&scan.source)?)
}

/// Two scans that compare equal may still read different tables.
fn address(scan: &TableScan) -> usize {
    Arc::as_ptr(&scan.source).addr()
}

/// What `find` makes of each node of a plan and of its subqueries, from the top down.
fn gather<T>(plan: &LogicalPlan, find: impl Fn(&LogicalPlan) -> Option<T>) -> Result<Vec<T>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|node| {
        found.extend(find(node));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

pub fn scans(plan: &LogicalPlan) -> Result<Vec<TableScan>> {
    gather(plan, |node| if let LogicalPlan::TableScan(it) = node { Some(it.clone()) } else { None })
}

/// `plan` has been through DataFusion's optimizer.
pub async fn physical(
    state: &SessionState,
    plan: LogicalPlan,
    joins: JoinStrategy,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut plan = answers::from_manifests(state, plan).await?;
    // What is shared is held in memory, which a second run has too little of and workers can't reach.
    while joins == JoinStrategy::Hash
        && state.config().get_extension::<super::stages::Staging>().is_none()
        && let Some(repeated) = share::find_repeated(&plan)?
    {
        let (ordered, estimate) = order::joins(state, repeated.clone(), joins).await?;
        if !share::fits(state, &ordered, &estimate) {
            break;
        }
        let once = state.query_planner().create_physical_plan(&ordered, state).await?;
        plan = share::replace(plan, &repeated, once, estimate)?;
    }
    if has_node(&plan, |node| matches!(node, LogicalPlan::Join(_)))? {
        plan = order::joins(state, plan, joins).await?.0;
    }
    Ok(state.query_planner().create_physical_plan(&plan, state).await?)
}

/// A guess at the share of a scan's rows that pass its filters.
pub fn selectivity(rows: &Statistics, schema: &SchemaRef, filters: &[Expr]) -> Result<f64> {
    let schema = DFSchema::try_from(schema.clone())?;
    let filter = conjunction(filters.iter().cloned().map(unnormalize_col));
    Ok(filter.map_or(1.0, |filter| Estimate::of(rows).selectivity(&filter, &schema)))
}

/// What is known of the rows of a scan, before its filters.
async fn scanned(state: &SessionState, scan: &TableScan) -> Result<Estimate> {
    let (source, projection) = (provider(scan)?, scan.projection.as_ref());
    if let Some(shared) = source.downcast_ref::<share::Shared>() {
        return Ok(shared.estimate.project(projection));
    }
    let Some(table) = source.downcast_ref::<super::TableScan>() else {
        let rows = source.scan(state, projection, &[], None).await?;
        return Ok(Estimate::of(&*rows.partition_statistics(None)?));
    };
    Ok(Estimate::of(&table.estimate(state, projection, &scan.filters).await?))
}
