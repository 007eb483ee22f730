//! A walk up a plan that estimates each node's rows, and rearranges joins by what it finds.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, JoinType, NullEquality, Result as DFResult};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, FetchType, Join, LogicalPlan, Projection, TableScan};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;

use super::estimate::{Estimate, Spread, key_counts};
use super::graph::{Graph, MAX_RELATIONS};
use super::{address, scanned, scans};
use crate::error::Result;
use crate::exec::JoinStrategy;
use crate::exec::rules::has_node;

type Estimated = (LogicalPlan, Estimate);

/// The plan, with the same columns, and its estimate.
pub async fn joins(
    state: &SessionState,
    plan: LogicalPlan,
    strategy: JoinStrategy,
) -> Result<Estimated> {
    let scans = scans(&plan)?;
    let estimates =
        futures::future::try_join_all(scans.iter().map(|it| scanned(state, it))).await?;
    let is_recursive = has_node(&plan, |node| matches!(node, LogicalPlan::RecursiveQuery(_)))?;
    let (plan, estimate) =
        Walk { scans: scans.into_iter().zip(estimates).collect(), strategy }.visit(plan)?;
    if is_recursive {
        // Pruning columns would change which rows a recursive UNION takes for duplicates.
        return Ok((plan, estimate));
    }
    let prune = Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]);
    Ok((prune.optimize(plan, state, |_, _| {})?, estimate))
}

struct Walk {
    scans: Vec<(TableScan, Estimate)>,
    strategy: JoinStrategy,
}

/// Inner joins that can be taken in any order, with the filters and choices of columns among them.
#[derive(Default)]
struct Region<'a> {
    relations: Vec<&'a LogicalPlan>,
    equalities: Vec<(Expr, Expr)>,
    conditions: Vec<Expr>,
}

fn is_region(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(join) => {
            join.join_type == JoinType::Inner
                && join.null_equality == NullEquality::NullEqualsNothing
                && !plan.expressions().iter().any(Expr::is_volatile)
        }
        LogicalPlan::Filter(filter) => !filter.predicate.is_volatile() && is_region(&filter.input),
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().all(|expr| matches!(expr, Expr::Column(_)))
                && is_region(&projection.input)
        }
        _ => false,
    }
}

impl<'a> Region<'a> {
    fn add(&mut self, plan: &'a LogicalPlan) {
        if !is_region(plan) {
            return self.relations.push(plan);
        }
        plan.inputs().into_iter().for_each(|input| self.add(input));
        let condition = match plan {
            LogicalPlan::Join(join) => {
                self.equalities.extend(join.on.iter().cloned());
                join.filter.clone()
            }
            LogicalPlan::Filter(filter) => Some(filter.predicate.clone()),
            _ => None,
        };
        self.conditions.extend(condition.into_iter().flat_map(split_conjunction_owned));
    }

    /// A choice of columns may have hidden one that has the name of another.
    fn is_unambiguous(&self) -> bool {
        let columns = || self.relations.iter().flat_map(|relation| relation.schema().iter());
        let bare: HashSet<_> =
            columns().filter(|it| it.0.is_none()).map(|it| it.1.name()).collect();
        let mut seen = HashSet::new();
        columns().all(|(table, field)| {
            let table = table.map(|table| table.table());
            seen.insert((table, field.name())) && (table.is_none() || !bare.contains(field.name()))
        })
    }
}

/// The columns of `schema`, in its order.
fn restore((plan, estimate): Estimated, schema: &DFSchemaRef) -> DFResult<Estimated> {
    let columns: Vec<_> = schema.columns().into_iter().map(Expr::Column).collect();
    let spreads = columns.iter().map(|column| estimate.spread(column, plan.schema())).collect();
    let plan = LogicalPlan::Projection(Projection::try_new(columns, Arc::new(plan))?);
    Ok((plan, Estimate { columns: spreads, ..estimate }))
}

impl Walk {
    fn visit(&self, plan: LogicalPlan) -> DFResult<Estimated> {
        if is_region(&plan) {
            let plan = plan
                .clone()
                .transform_down(|node| {
                    Ok(match is_region(&node) {
                        true => Transformed::yes(self.visit_own_subqueries(node)?),
                        false => Transformed::new(node, false, TreeNodeRecursion::Jump),
                    })
                })?
                .data;
            let mut region = Region::default();
            region.add(&plan);
            if region.relations.len() <= MAX_RELATIONS && region.is_unambiguous() {
                let relations = region.relations.into_iter().map(|it| self.visit(it.clone()));
                let relations = relations.collect::<DFResult<_>>()?;
                let graph = Graph::new(relations, region.equalities, region.conditions);
                return restore(graph.solve()?, plan.schema());
            }
        }
        let mut inputs = Vec::new();
        let plan = plan.map_children(|input| {
            let (input, estimate) = self.visit(input)?;
            inputs.push(estimate);
            Ok(Transformed::yes(input))
        })?;
        match self.visit_own_subqueries(plan.data)? {
            LogicalPlan::Join(join) => self.two_way(join, [&inputs[0], &inputs[1]]),
            plan => {
                let mut estimate = self.estimate(&plan, inputs)?;
                estimate
                    .columns
                    .resize(plan.schema().fields().len(), Spread::unknown(estimate.rows));
                Ok((plan, estimate))
            }
        }
    }

    fn visit_own_subqueries(&self, plan: LogicalPlan) -> DFResult<LogicalPlan> {
        Ok(plan.map_subqueries(|subquery| Ok(Transformed::yes(self.visit(subquery)?.0)))?.data)
    }

    /// A join that keeps its place, and may change sides.
    fn two_way(&self, join: Join, [left, right]: [&Estimate; 2]) -> DFResult<Estimated> {
        use JoinType::*;
        let counts = join.on.iter().map(|(own, theirs)| {
            let spreads = [
                (left.spread(own, join.left.schema()), left.rows),
                (right.spread(theirs, join.right.schema()), right.rows),
            ];
            key_counts(&spreads).into_iter().fold(1.0, f64::max)
        });
        let pairs = left.rows * right.rows / counts.fold(1.0, f64::max);
        let both = [&left.columns[..], &right.columns].concat();
        let (rows, mut columns) = match join.join_type {
            Inner => (pairs, both),
            Left => (pairs.min(left.rows.max(right.rows)).max(left.rows), both),
            Right => (pairs.min(left.rows.max(right.rows)).max(right.rows), both),
            Full => (left.rows + right.rows, both),
            LeftSemi => (pairs.min(left.rows), left.columns.clone()),
            RightSemi => (pairs.min(right.rows), right.columns.clone()),
            LeftAnti | LeftMark => (left.rows, left.columns.clone()),
            RightAnti | RightMark => (right.rows, right.columns.clone()),
        };
        columns.resize(join.schema.fields().len(), Spread::unknown(rows));
        let estimate = Estimate { rows, columns }.with_rows(rows);
        if self.strategy != JoinStrategy::Hash || join.null_aware || left.weight() <= right.weight()
        {
            return Ok((LogicalPlan::Join(join), estimate));
        }
        let swapped = Join::try_new(
            join.right,
            join.left,
            join.on.into_iter().map(|(left, right)| (right, left)).collect(),
            join.filter,
            join.join_type.swap(),
            join.join_constraint,
            join.null_equality,
            false,
        )?;
        Ok((restore((LogicalPlan::Join(swapped), estimate.clone()), &join.schema)?.0, estimate))
    }

    fn estimate(&self, plan: &LogicalPlan, inputs: Vec<Estimate>) -> DFResult<Estimate> {
        let all_rows = inputs.iter().map(|input| input.rows).sum();
        let Some(input) = inputs.into_iter().next() else {
            let known = self.scans.iter().find(|(scan, _)| {
                matches!(plan, LogicalPlan::TableScan(own) if address(own) == address(scan) && own == scan)
            });
            let rows = if let LogicalPlan::Values(it) = plan { it.values.len() } else { 1 };
            return Ok(known.map_or(Estimate::unknown(rows as f64, 0), |known| known.1.clone()));
        };
        let spreads = |exprs: &[Expr]| -> Vec<Spread> {
            exprs.iter().map(|expr| input.spread(expr, plan.inputs()[0].schema())).collect()
        };
        Ok(match plan {
            LogicalPlan::Filter(filter) => {
                let rows = input.rows * input.selectivity(&filter.predicate, filter.input.schema());
                input.with_rows(rows)
            }
            LogicalPlan::Projection(it) => Estimate { columns: spreads(&it.expr), ..input },
            LogicalPlan::Aggregate(aggregate) => match aggregate.group_expr[..] {
                [Expr::GroupingSet(_)] => Estimate::unknown(input.rows, 0),
                _ => {
                    let columns = spreads(&aggregate.group_expr);
                    let groups = columns.iter().map(Spread::distinct).product::<f64>();
                    Estimate { rows: groups.min(input.rows), columns }
                }
            },
            LogicalPlan::Limit(limit) => match limit.get_fetch_type()? {
                FetchType::Literal(Some(most)) => {
                    let rows = input.rows.min(most as f64);
                    input.with_rows(rows)
                }
                _ => input,
            },
            LogicalPlan::Union(_) => {
                let scale = all_rows / input.rows;
                let wider = |it: &Spread| Spread { table_rows: it.table_rows * scale, ..*it };
                Estimate { rows: all_rows, columns: input.columns.iter().map(wider).collect() }
            }
            LogicalPlan::Unnest(_) | LogicalPlan::RecursiveQuery(_) => {
                Estimate::unknown(input.rows * 10.0, 0)
            }
            _ => input,
        })
    }
}
