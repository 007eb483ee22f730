//! Spark's functions and operators that others can spell. None of these names is Postgres's.

use std::ops::ControlFlow;

use sqlparser::ast::*;

use super::date_patterns::{from_postgres, is_postgres_pattern, to_strftime};
use crate::error::Result;
use crate::sql::parser::parse_expr;
use crate::sql::syntax::fold;

const RENAMED: &[(&str, &str)] = &[
    ("any_value", "first_value"),
    ("approx_count_distinct", "approx_distinct"),
    ("ceiling", "ceil"),
    ("endswith", "ends_with"),
    ("explode", "unnest"),
    ("first", "first_value"),
    ("last", "last_value"),
    ("lcase", "lower"),
    ("sign", "signum"),
    ("startswith", "starts_with"),
    ("ucase", "upper"),
];

const CASTS: &[&str] = &[
    "bigint",
    "binary",
    "boolean",
    "date",
    "double",
    "float",
    "int",
    "smallint",
    "string",
    "timestamp",
    "tinyint",
];

/// By name and number of arguments. Each argument stands once, or nested calls would double in size
/// at every level.
const DEFINED: &[(&str, usize, &str)] = &[
    ("add_months", 2, "add_months(CAST($1 AS DATE), CAST($2 AS INT))"),
    ("date_add", 2, "date_add(CAST($1 AS DATE), CAST($2 AS INT))"),
    ("date_from_unix_date", 1, "date_add(DATE '1970-01-01', CAST($1 AS INT))"),
    ("date_sub", 2, "date_sub(CAST($1 AS DATE), CAST($2 AS INT))"),
    ("datediff", 2, "date_diff(CAST($1 AS DATE), CAST($2 AS DATE))"),
    ("dayofmonth", 1, "date_part('day', $1)"),
    ("dayofweek", 1, "CAST(date_part('dow', $1) + 1 AS INT)"),
    ("dayofyear", 1, "date_part('doy', $1)"),
    ("decimal", 1, "CAST($1 AS DECIMAL(10, 0))"),
    ("from_unixtime", 1, "to_char(to_timestamp_seconds($1), '%Y-%m-%d %H:%M:%S')"),
    ("isnan", 1, "isnan($1) IS TRUE"),
    ("isnotnull", 1, "$1 IS NOT NULL"),
    ("isnull", 1, "$1 IS NULL"),
    ("locate", 2, "strpos($2, $1)"),
    ("log1p", 1, "ln(1 + CAST($1 AS DOUBLE))"),
    ("map_contains_key", 2, "array_has(map_keys($1), $2)"),
    ("mod", 2, "$1 % $2"),
    ("sort_array", 1, "array_sort($1, 'ASC', 'NULLS FIRST')"),
    ("space", 1, "repeat(' ', $1)"),
    ("timestamp_micros", 1, "CAST(to_timestamp_micros($1) AS TIMESTAMP)"),
    ("timestamp_millis", 1, "CAST(to_timestamp_millis($1) AS TIMESTAMP)"),
    ("timestamp_seconds", 1, "CAST(to_timestamp_seconds($1) AS TIMESTAMP)"),
    ("try_divide", 2, "CAST($1 AS DOUBLE) / nullif(CAST($2 AS DOUBLE), 0)"),
    ("unix_timestamp", 0, "to_unixtime(now())"),
    ("unix_timestamp", 1, "to_unixtime(CAST($1 AS TIMESTAMPTZ))"),
    ("weekday", 1, "CAST((date_part('dow', $1) + 6) % 7 AS INT)"),
    ("weekofyear", 1, "date_part('week', $1)"),
];

pub fn expr(expr: &mut Expr) -> Result<()> {
    let replacement = match expr {
        Expr::RLike { negated, expr, pattern, .. } => {
            Some(fill(if *negated { "$1 !~ $2" } else { "$1 ~ $2" }, vec![&mut **expr, pattern])?)
        }
        // Arrow's cast cuts the fraction off, where CAST would round.
        Expr::BinaryOp { left, op: BinaryOperator::MyIntegerDivide, right } => {
            Some(fill("arrow_cast($1 / $2, 'Int64')", vec![&mut **left, right])?)
        }
        Expr::Struct { values, fields } if fields.is_empty() => {
            values.iter_mut().enumerate().for_each(|(at, value)| name_member(at, value));
            None
        }
        Expr::Function(function) => call(function)?,
        _ => None,
    };
    if let Some(replacement) = replacement {
        *expr = replacement;
    }
    Ok(())
}

/// In `struct(a, 1)`, a column keeps its name, and anything else is named for its place.
fn name_member(at: usize, value: &mut Expr) {
    let name = match &*value {
        Expr::Named { .. } => return,
        Expr::Identifier(column) => Some(fold(column)),
        Expr::CompoundIdentifier(parts) => parts.last().map(fold),
        _ => None,
    };
    let name = Ident::with_quote('"', name.unwrap_or_else(|| format!("col{}", at + 1)));
    *value =
        Expr::Named { expr: Box::new(std::mem::replace(value, Expr::value(Value::Null))), name };
}

fn call(function: &mut Function) -> Result<Option<Expr>> {
    let parts: Vec<_> =
        function.name.0.iter().map(|part| part.to_string().to_lowercase()).collect();
    let name = match &parts[..] {
        [only] => only.as_str(),
        [.., system, name] if system == "system" && parts.len() <= 3 => {
            function.name = vec![Ident::with_quote('"', format!("system.{name}"))].into();
            return Ok(None);
        }
        _ => return Ok(None),
    };
    if let Some((_, own)) = RENAMED.iter().find(|(theirs, _)| *theirs == name) {
        function.name = vec![Ident::new(*own)].into();
        return Ok(None);
    }
    let is_plain = function.filter.is_none()
        && function.over.is_none()
        && function.null_treatment.is_none()
        && function.within_group.is_empty();
    let FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses }) =
        &mut function.args
    else {
        return Ok(None);
    };
    let values = args.iter_mut().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    let Some(mut values) = values.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let definition = match (name, &mut values[..]) {
        // It stays a call, so that it keeps its FILTER and OVER.
        ("count_if", [condition]) => {
            **condition = fill("CASE WHEN $1 THEN 1 END", vec![condition])?;
            function.name = vec![Ident::new("count")].into();
            return Ok(None);
        }
        _ if !is_plain || !clauses.is_empty() => None,
        // DataFusion's `map` takes a list of keys and a list of values.
        ("map", [Expr::Array(_), Expr::Array(_)]) => None,
        ("map", _) => {
            function.name = vec![Ident::new("make_map")].into();
            return Ok(None);
        }
        (_, [_]) if CASTS.contains(&name) => Some(format!("CAST($1 AS {name})")),
        (
            "date_format" | "from_unixtime" | "to_char" | "to_date" | "to_timestamp"
            | "unix_timestamp",
            [_, pattern],
        ) => with_pattern(name, pattern)?.map(String::from),
        (_, values) => DEFINED
            .iter()
            .find(|(known, count, _)| (*known, *count) == (name, values.len()))
            .map(|found| found.2.into()),
    };
    definition.map(|definition| fill(&definition, values)).transpose()
}

/// Translates the pattern in place, and gives the function's definition.
fn with_pattern(function: &str, pattern: &mut Expr) -> Result<Option<&'static str>> {
    let Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(pattern), .. }) = pattern
    else {
        // These take strftime's.
        if matches!(function, "to_char" | "to_date" | "to_timestamp") {
            return Ok(None);
        }
        bail!(
            Unsupported,
            "the pattern of {function} must be written in the statement, in single quotes"
        );
    };
    let is_javas = !pattern.contains('%');
    let is_postgres =
        function == "to_char" || (function.starts_with("to_") && is_postgres_pattern(pattern));
    *pattern =
        if is_postgres && is_javas { from_postgres(pattern)? } else { to_strftime(pattern)? };
    let has_time = !is_javas || pattern.contains(['H', 'I']);
    Ok(match (function, has_time) {
        ("date_format", _) if is_javas => Some("to_char(CAST($1 AS TIMESTAMP), $2)"),
        ("to_char", _) if is_javas => Some("to_char(CAST($1 AS TIMESTAMP), $2)"),
        ("from_unixtime", _) => Some("to_char(to_timestamp_seconds($1), $2)"),
        ("to_timestamp", false) => Some("to_timestamp(CAST(to_date($1, $2) AS TIMESTAMP))"),
        ("unix_timestamp", false) => Some("to_unixtime(to_date($1, $2))"),
        ("unix_timestamp", true) => Some("to_unixtime($1, $2)"),
        _ => None,
    })
}

/// `definition`, with each `$n` replaced by a value, which is moved.
pub fn fill(definition: &str, mut values: Vec<&mut Expr>) -> Result<Expr> {
    let mut filled = parse_expr(definition)?;
    let _: ControlFlow<()> = visit_expressions_mut(&mut filled, |part| {
        if let Expr::Value(ValueWithSpan { value: Value::Placeholder(mark), .. }) = part
            && let Some(value) =
                mark[1..].parse::<usize>().ok().and_then(|number| values.get_mut(number - 1))
        {
            *part = std::mem::replace(*value, Expr::value(Value::Null));
        }
        ControlFlow::Continue(())
    });
    Ok(Expr::Nested(Box::new(filled)))
}
