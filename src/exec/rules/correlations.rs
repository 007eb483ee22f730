//! Turns an aggregate that is correlated by any condition into one that is correlated by equality,
//! which is all that DataFusion can make a join of.
//!
//! The subquery is joined to the distinct outer values that it refers to, and its condition tests
//! those. Each outer row then picks its own values by their text, which tells nulls apart too.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery,
    binary_expr, cast, ident, lit,
};

fn is_joinable(condition: &Expr, inner: &DFSchema) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
        return !condition.contains_outer();
    };
    let picks = |own: &Expr, outer: &Expr| {
        let own = if let Expr::Cast(cast) = own { &*cast.expr } else { own };
        let is_float = |it: &Expr| it.get_type(inner).is_ok_and(|kind| kind.is_floating());
        matches!(own, Expr::Column(_))
            && !outer.any_column_refs()
            && !is_float(own)
            && !is_float(outer)
    };
    !condition.contains_outer() || picks(left, right) || picks(right, left)
}

/// Whether a second run of the plan gives the same rows, whatever query it stands in.
fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let varies = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Window(_))
            || node.expressions().iter().any(Expr::is_volatile)
    };
    Ok(!super::has_node(plan, varies)? && plan.all_out_ref_exprs().is_empty())
}

fn text(value: Expr) -> Expr {
    let marked = binary_expr(lit("="), Operator::StringConcat, cast(value, DataType::Utf8));
    coalesce(vec![marked, lit("")])
}

/// `outer` is the input of the node that the scalar subquery stands in.
pub fn by_equality(subquery: &Subquery, outer: &LogicalPlan) -> Result<Option<Subquery>> {
    let rewritten = LogicalPlan::clone(&subquery.subquery).transform_down(|node| {
        let LogicalPlan::Filter(filter) = &node else { return Ok(Transformed::no(node)) };
        let conditions = split_conjunction(&filter.predicate);
        let references = node.all_out_ref_exprs();
        let column = |reference: &Expr| match reference {
            Expr::OuterReferenceColumn(_, column) if outer.schema().has_column(column) => {
                Some(Expr::Column(column.clone()))
            }
            _ => None,
        };
        let columns: Option<Vec<_>> = references.iter().map(column).collect();
        let is_needed = conditions.iter().any(|it| !is_joinable(it, filter.input.schema()))
            && !super::has_subquery(&filter.predicate)
            && filter.input.all_out_ref_exprs().is_empty();
        let Some(columns) = columns.filter(|_| is_needed) else { return Ok(Transformed::no(node)) };
        if !is_repeatable(outer)? {
            return Ok(Transformed::no(node));
        }
        let (value, key) =
            (|at: usize| format!("outer value {at}"), |at: usize| format!("outer key {at}"));
        let chosen = columns.into_iter().enumerate();
        let chosen =
            chosen.flat_map(|(at, it)| [it.clone().alias(value(at)), text(it).alias(key(at))]);
        let values =
            LogicalPlanBuilder::from(outer.clone()).project(chosen)?.distinct()?.build()?;
        let condition = filter.predicate.clone().transform(|part| {
            Ok(match references.iter().position(|reference| *reference == part) {
                Some(at) => Transformed::yes(ident(value(at))),
                None => Transformed::no(part),
            })
        })?;
        let picks =
            references.iter().enumerate().map(|(at, it)| ident(key(at)).eq(text(it.clone())));
        let own = filter.input.schema().columns().into_iter().map(Expr::Column);
        let plan = LogicalPlanBuilder::from(filter.input.clone())
            .cross_join(values)?
            .filter(condition.data)?
            .filter(conjunction(picks).unwrap_or(lit(true)))?
            .project(own)?;
        Ok(Transformed::new(plan.build()?, true, TreeNodeRecursion::Jump))
    })?;
    Ok(rewritten.transformed.then(|| subquery.with_plan(Arc::new(rewritten.data))))
}
