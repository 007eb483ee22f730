//! The clauses that sqlparser accepts and DataFusion would drop. Each is refused, or rewritten to
//! something that is honoured.

use std::ops::ControlFlow;

use sqlparser::ast::*;

use crate::error::Result;
use crate::sql::syntax::{fold, last_part};

fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => bail!(Unsupported, "{clause} is not supported"),
        None => Ok(()),
    }
}

fn number(text: impl Into<String>) -> Expr {
    Expr::value(Value::Number(text.into(), false))
}

fn body(of: &SetExpr) -> Result<()> {
    match of {
        SetExpr::SetOperation { op, set_quantifier, left, right } => {
            // The planner would keep or drop all the copies of a row, not count them.
            refuse([(
                *op != SetOperator::Union && *set_quantifier == SetQuantifier::All,
                "EXCEPT ALL or INTERSECT ALL",
            )])?;
            body(left).and(body(right))
        }
        SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_) => Ok(()),
        _ => refuse([(true, "a statement other than SELECT or VALUES within a query")]),
    }
}

pub fn query(query: &mut Query) -> Result<()> {
    body(&query.body)?;
    refuse([
        (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
        (query.for_clause.is_some(), "FOR XML or FOR JSON"),
        (query.settings.is_some() || query.format_clause.is_some(), "SETTINGS or FORMAT"),
        (
            query.fetch.as_ref().is_some_and(|fetch| fetch.percent || fetch.with_ties),
            "FETCH with PERCENT or WITH TIES",
        ),
    ])?;
    if let Some(fetch) = query.fetch.take() {
        let offset = match query.limit_clause.take() {
            None => None,
            Some(LimitClause::LimitOffset { limit: None, offset, .. }) => offset,
            Some(_) => bail!(Syntax, "a query can't have both LIMIT and FETCH"),
        };
        let limit = Some(fetch.quantity.unwrap_or_else(|| number("1")));
        query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
    }
    Ok(())
}

pub fn select(select: &Select) -> Result<()> {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    refuse([
        (select.into.is_some(), "SELECT INTO (write CREATE TABLE … AS)"),
        (!modifiers.is_empty(), "GROUP BY … WITH (write GROUP BY ROLLUP (…))"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (select.prewhere.is_some() || !select.connect_by.is_empty(), "PREWHERE or CONNECT BY"),
        (
            uses_merged_column(select),
            "the merged column of a RIGHT or FULL JOIN with USING or NATURAL (write coalesce(a.id, b.id))",
        ),
        (select.exclude.is_some(), "EXCLUDE after a select list"),
    ])
}

pub fn table(table: &TableFactor) -> Result<()> {
    match table {
        TableFactor::Table {
            with_hints,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_hints,
            ..
        } => refuse([
            (sample.is_some(), "TABLESAMPLE"),
            (*with_ordinality, "WITH ORDINALITY"),
            (!partitions.is_empty(), "PARTITION after a table in a query (filter with WHERE)"),
            (
                !with_hints.is_empty() || !index_hints.is_empty() || json_path.is_some(),
                "a table hint",
            ),
        ]),
        TableFactor::Derived { sample, .. } => refuse([(sample.is_some(), "TABLESAMPLE")]),
        TableFactor::Function { with_ordinality, .. } => {
            refuse([(*with_ordinality, "WITH ORDINALITY")])
        }
        _ => Ok(()),
    }
}

pub fn expr(expr: &Expr) -> Result<()> {
    match expr {
        Expr::Function(function) => {
            let is_limit = |clause: &FunctionArgumentClause| {
                matches!(clause, FunctionArgumentClause::Limit(_))
            };
            let has_limit = matches!(&function.args, FunctionArguments::List(list) if list.clauses.iter().any(is_limit));
            refuse([
                (function.parameters != FunctionArguments::None, "a second list of arguments"),
                (has_limit, "LIMIT among a function's arguments"),
            ])
        }
        Expr::SimilarTo { .. } => {
            refuse([(true, "SIMILAR TO (write LIKE, or ~ with a regular expression)")])
        }
        // It is a power in Postgres, and an exclusive or in Spark.
        Expr::BinaryOp { op: BinaryOperator::BitwiseXor, .. } => {
            refuse([(true, "the operator ^ (for a power, write power(a, b))")])
        }
        _ => Ok(()),
    }
}

/// Whether the select uses a column that a RIGHT or FULL JOIN merges, which the planner takes from
/// the left side even where that is null.
fn uses_merged_column(select: &Select) -> bool {
    use JoinOperator::*;
    let joins = select.from.iter().flat_map(|item| &item.joins);
    let mut outer = joins.filter_map(|join| {
        if let Right(on) | RightOuter(on) | FullOuter(on) = &join.join_operator {
            Some(on)
        } else {
            None
        }
    });
    outer.any(|on| {
        let JoinConstraint::Using(names) = on else { return *on == JoinConstraint::Natural };
        let is_merged =
            |ident: &Ident| names.iter().any(|name| last_part(name) == Some(fold(ident)));
        let mention = visit_expressions(select, |expr| match expr {
            Expr::Identifier(ident) if is_merged(ident) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        mention.is_break()
            || select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)))
    })
}
