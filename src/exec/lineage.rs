//! Which columns of its sources each column of a plan's result is computed from.

use std::collections::BTreeSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use super::{Plan, Source};

/// Each is a source's place among those given, and its column.
pub type Origin = BTreeSet<(usize, String)>;

impl Plan {
    pub fn origins(&self, sources: &[Source]) -> Vec<Origin> {
        of_plan(&self.logical, sources)
    }
}

fn of_plan(plan: &LogicalPlan, sources: &[Source]) -> Vec<Origin> {
    let inputs = Vec::from_iter(plan.inputs().into_iter().map(|it| (it, of_plan(it, sources))));
    let value = |expr: &Expr| of_expr(expr, &inputs, sources);
    let at = |at: usize| inputs.iter().filter_map(|it| it.1.get(at)).flatten().cloned().collect();
    let width = plan.schema().fields().len();
    match plan {
        LogicalPlan::TableScan(_) => {
            let place = sources.iter().position(|it| it.is_scanned_by(plan));
            let names = plan.schema().fields().iter().map(|field| field.name());
            names.map(|name| place.map(|at| (at, name.clone())).into_iter().collect()).collect()
        }
        LogicalPlan::Projection(projection) => projection.expr.iter().map(value).collect(),
        LogicalPlan::Distinct(Distinct::On(on)) => on.select_expr.iter().map(value).collect(),
        LogicalPlan::Aggregate(aggregate) => {
            let keys = grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
            let mut columns = Vec::from_iter(keys.into_iter().map(value));
            columns.resize(width - aggregate.aggr_expr.len(), Origin::new());
            columns.into_iter().chain(aggregate.aggr_expr.iter().map(value)).collect()
        }
        LogicalPlan::Window(window) => {
            let kept = (0..width - window.window_expr.len()).map(at);
            kept.chain(window.window_expr.iter().map(value)).collect()
        }
        LogicalPlan::Unnest(unnest) => unnest.dependency_indices.iter().copied().map(at).collect(),
        LogicalPlan::Join(_) => {
            plan.schema().columns().into_iter().map(|it| value(&Expr::Column(it))).collect()
        }
        _ => (0..width).map(at).collect(),
    }
}

fn of_expr(expr: &Expr, inputs: &[(&LogicalPlan, Vec<Origin>)], sources: &[Source]) -> Origin {
    let mut origin = Origin::new();
    let walk = expr.apply(|part| {
        match part {
            // It chooses among a MERGE's clauses, as a filter would.
            Expr::Column(column) if column.name == super::rows::CLAUSE => {}
            Expr::Column(column) => {
                let found = inputs.iter().find_map(|(input, origins)| {
                    origins.get(input.schema().maybe_index_of_column(column)?)
                });
                origin.extend(found.into_iter().flatten().cloned());
            }
            Expr::ScalarSubquery(inner) => {
                origin.extend(of_plan(&inner.subquery, sources).into_iter().flatten())
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    });
    walk.map_or_else(|_| Origin::new(), |_| origin)
}
