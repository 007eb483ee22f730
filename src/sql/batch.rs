//! Running one INSERT of one row for many rows of parameters, so that they share a file.

use std::borrow::Cow;
use std::ops::ControlFlow;

use arrow::array::ArrayRef;
use sqlparser::ast::{Expr, SetExpr, Value, Values, visit_expressions_mut};

use super::syntax::{Insert, Statement, has_subquery};

/// How many values one run takes.
const MAX_VALUES: usize = 200_000;

/// Its one row, if inserting several at once is the same as inserting each in turn.
pub fn only_row(statement: &Statement) -> Option<(&Insert, &Values)> {
    let Statement::Insert(insert) = statement else { return None };
    let (rows, SetExpr::Values(values)) = (&insert.rows, &*insert.rows.body) else { return None };
    let is_plain = !insert.overwrite
        && insert.partition.is_empty()
        && insert.on_conflict.is_none()
        && insert.returning.is_empty()
        && (rows.with.is_none() && rows.order_by.is_none() && rows.limit_clause.is_none());
    (is_plain && values.rows.len() == 1 && !has_subquery(values)).then_some((insert, values))
}

/// The statements to run, each with its parameters.
pub fn runs<'a>(
    statement: &'a Statement,
    parameters: &'a [Vec<ArrayRef>],
) -> impl Iterator<Item = (Cow<'a, Statement>, Vec<ArrayRef>)> {
    let row = only_row(statement).filter(|_| parameters.len() > 1);
    let width = row.map(|(_, values)| values.rows[0].content.len().max(parameters[0].len()));
    let at_once = width.map_or(1, |width| (MAX_VALUES / width.max(1)).max(1));
    parameters.chunks(at_once).map(move |rows| {
        let repeated = row.map(|(insert, values)| Cow::Owned(repeated(insert, values, rows)));
        (repeated.unwrap_or(Cow::Borrowed(statement)), rows.concat())
    })
}

fn repeated(insert: &Insert, values: &Values, parameters: &[Vec<ArrayRef>]) -> Statement {
    let (mut all, mut before) = (Values { rows: Vec::new(), ..values.clone() }, 0);
    for row in parameters {
        let mut next = values.clone();
        let _: ControlFlow<()> = visit_expressions_mut(&mut next, |expr| {
            if let Expr::Value(value) = expr
                && let Value::Placeholder(name) = &mut value.value
                && let Ok(number) = name[1..].parse::<usize>()
            {
                *name = format!("${}", before + number);
            }
            ControlFlow::Continue(())
        });
        all.rows.append(&mut next.rows);
        before += row.len();
    }
    let mut insert = insert.clone();
    *insert.rows.body = SetExpr::Values(all);
    Statement::Insert(insert.into())
}
