//! Whether a plan can run on a stream, and where its columns come from.

use std::collections::BTreeSet;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Volatility};

use crate::error::Result;
use crate::exec::Source;
use crate::exec::rules::has_subquery;

pub struct Lineage {
    pub origins: Vec<Option<usize>>,
    pub computed: BTreeSet<usize>,
    pub is_repeatable: bool,
}

pub fn path_to(root: &LogicalPlan, stream: &Source) -> Result<Vec<usize>> {
    fn find(node: &LogicalPlan, stream: &Source) -> Option<Vec<usize>> {
        let mut inputs = node.inputs().into_iter().enumerate();
        let below = inputs.find_map(|(at, it)| Some([vec![at], find(it, stream)?].concat()));
        below.or(stream.is_scanned_by(node).then(Vec::new))
    }
    let mut scans = 0;
    root.apply_with_subqueries(|node| {
        scans += usize::from(stream.is_scanned_by(node));
        Ok(TreeNodeRecursion::Continue)
    })?;
    find(root, stream).filter(|_| scans == 1).ok_or_else(|| {
        err!(Unsupported, "an unbounded source can be read only once, and only in FROM")
    })
}

/// The lowest on the way, with its depth.
pub fn aggregate_on<'a>(root: &'a LogicalPlan, path: &[usize]) -> Option<(usize, &'a Aggregate)> {
    let (mut node, mut found) = (root, None);
    for (depth, at) in path.iter().enumerate() {
        if let LogicalPlan::Aggregate(aggregate) = node {
            found = Some((depth, aggregate));
        }
        node = node.inputs()[*at];
    }
    found
}

fn check(node: &LogicalPlan, side: usize) -> Result<()> {
    use JoinType::*;
    use LogicalPlan::*;
    let clause = match node {
        Projection(_) | Filter(_) | SubqueryAlias(_) | Unnest(_) => return Ok(()),
        Join(join) => match (join.join_type, side) {
            (Inner, _) | (Left | LeftSemi | LeftAnti, 0) | (Right | RightSemi | RightAnti, 1) => {
                return Ok(());
            }
            _ => "an outer join that keeps the rows of the other side",
        },
        Sort(_) => "ORDER BY",
        Limit(_) => "LIMIT or OFFSET",
        Distinct(_) => "DISTINCT or UNION",
        Window(_) => "a window function",
        Union(_) => "UNION",
        Aggregate(_) => "a second GROUP BY",
        _ => "this kind of query",
    };
    bail!(Unsupported, "{clause} needs the whole input, which an unbounded source never gives")
}

/// The end of `path` is taken for the stream.
pub fn lineage(node: &LogicalPlan, path: &[usize]) -> Result<Lineage> {
    let Some((side, below)) = path.split_first() else {
        let origins = (0..node.schema().fields().len()).map(Some).collect();
        return Ok(Lineage { origins, computed: BTreeSet::new(), is_repeatable: true });
    };
    check(node, *side)?;
    let input = node.inputs()[*side];
    let Lineage { origins: given, mut computed, mut is_repeatable } = lineage(input, below)?;
    let origin = |column: &_| given[input.schema().maybe_index_of_column(column)?];
    let copied = |value: &Expr| origin(value.clone().unalias_nested().data.try_as_col()?);
    let is_projection = matches!(node, LogicalPlan::Projection(_));
    for value in node.expressions().iter().filter(|it| !is_projection || copied(it).is_none()) {
        computed.extend(value.column_refs().into_iter().filter_map(origin));
        computed.extend(given.iter().flatten().filter(|_| has_subquery(value)));
        let varies = |part: &Expr| {
            Ok(matches!(part, Expr::ScalarFunction(call)
                if call.func.signature().volatility != Volatility::Immutable))
        };
        is_repeatable &= !has_subquery(value) && !value.exists(varies)?;
    }
    let columns = node.schema().columns();
    let origins = match node {
        LogicalPlan::Projection(projection) => projection.expr.iter().map(copied).collect(),
        LogicalPlan::SubqueryAlias(_) => given.clone(),
        LogicalPlan::Unnest(unnest) => {
            let is_kept = |name: &String| unnest.exec_columns.iter().all(|it| it.name != *name);
            columns.iter().map(|it| origin(it).filter(|_| is_kept(&it.name))).collect()
        }
        _ => columns.iter().map(origin).collect(),
    };
    is_repeatable &= !matches!(node, LogicalPlan::Join(_));
    Ok(Lineage { origins, computed, is_repeatable })
}
