//! The planner rules that Tarn adds to DataFusion's.

mod correlations;
mod divisors;
mod fences;
mod floats;
mod in_lists;
mod maps;
mod null_safe_keys;
mod operands;
mod operators;
mod overflow;
mod plain_strings;
mod subqueries;
mod variants;
mod zones;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::optimizer::{Analyzer, Optimizer, OptimizerRule};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

pub use self::maps::Spread;
pub use self::null_safe_keys::with_null_safe_keys;
pub use self::plain_strings::with_plain_strings;
pub use self::subqueries::has_subquery;

/// DataFusion's rule that chooses how to join.
pub const JOIN_SELECTION: &str = "join_selection";

pub fn register(builder: &mut SessionStateBuilder) {
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(operators::PlanOperators));
    let mut analyzer = Analyzer::new();
    analyzer.rules.insert(0, Arc::new(operands::MatchOperands));
    analyzer.rules.insert(0, Arc::new(subqueries::RewriteSubqueries));
    analyzer.rules.push(Arc::new(zones::UseSessionZone));
    analyzer.rules.push(Arc::new(overflow::CheckOverflow));
    analyzer.rules.push(Arc::new(floats::OrderFloats));
    analyzer.rules.push(Arc::new(maps::SpreadConstants));
    analyzer.rules.push(Arc::new(variants::RefuseComparisons));
    *builder.analyzer() = Some(analyzer);

    let mut optimizer = Optimizer::new();
    let own: [Arc<dyn OptimizerRule + Send + Sync>; 2] = [
        Arc::new(in_lists::SimplifyApartFromLists::default()),
        Arc::new(null_safe_keys::ExtractPlainKeys::default()),
    ];
    for rule in &mut optimizer.rules {
        *rule = own.iter().find(|own| own.name() == rule.name()).unwrap_or(rule).clone();
    }
    *builder.optimizer() = Some(optimizer);

    let mut physical = PhysicalOptimizer::new();
    let place = physical.rules.iter().position(|rule| rule.name() == JOIN_SELECTION).unwrap_or(0);
    physical.rules.insert(place + 1, Arc::new(fences::FenceJoins));
    *builder.physical_optimizers() = Some(physical);
}

/// Rewrites every expression of one plan node from the leaves up, keeping the names of its columns.
fn rewrite_exprs(
    node: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Transformed<Expr>,
) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let rewrite_named = |root: Expr| {
        let name = names.save(&root);
        Ok(root
            .transform_up(|expr| Ok(rewrite(expr, &schema)))?
            .update_data(|root| name.restore(root)))
    };
    // Each member of a grouping set is a column.
    node.map_expressions(|root| match root {
        Expr::GroupingSet(_) => root.map_children(rewrite_named),
        root => rewrite_named(root),
    })
}

/// Whether a node of the plan, or of a subquery in it, passes `test`.
pub fn has_node(plan: &LogicalPlan, test: impl Fn(&LogicalPlan) -> bool) -> Result<bool> {
    let walk = plan.apply_with_subqueries(|node| {
        Ok(if test(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(walk == TreeNodeRecursion::Stop)
}

pub fn is_comparison(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}
