//! Strings that own their bytes, for a statement that is run again to spill.
//!
//! A string view keeps alive, and is charged for, every buffer that any row of its batch came from.
//! After a sort or a shuffle that can be many times the batch, and more than a small limit allows.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};

/// Casts the string views of every scan to plain strings. The plan must not be analyzed yet.
pub fn with_plain_strings(plan: LogicalPlan) -> Result<LogicalPlan> {
    // A reference to an outer column carries its type with it.
    if super::has_node(&plan, LogicalPlan::contains_outer_reference)? {
        return Ok(plan);
    }
    let rewritten = plan.transform_up_with_subqueries(|node| {
        if !matches!(node, LogicalPlan::TableScan(_)) {
            return node.recompute_schema().map(Transformed::yes);
        }
        let columns = node.schema().iter().map(|(table, field)| {
            match (Expr::from((table, field)), field.data_type()) {
                (column, DataType::Utf8View) => {
                    cast(column, DataType::Utf8).alias_qualified(table.cloned(), field.name())
                }
                (column, _) => column,
            }
        });
        let columns: Vec<_> = columns.collect();
        LogicalPlanBuilder::from(node).project(columns)?.build().map(Transformed::yes)
    });
    Ok(rewritten?.data)
}
