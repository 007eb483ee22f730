//! Naming output columns as Postgres does: `count`, `?column?`, and the same name twice if need be.
//!
//! The planner wants names to be unique, so a name may carry a suffix that clients never see.

use std::collections::HashSet;

use sqlparser::ast::*;

use crate::sql::syntax::{fold, last_part};

/// Starts the suffix. No name may have a control character in it.
const SUFFIX: char = '\u{1}';

pub fn shown_name(planned: &str) -> &str {
    planned.split(SUFFIX).next().unwrap_or(planned)
}

/// For the column at place `at`.
pub fn unique_name(name: &str, at: usize) -> String {
    format!("{name}{SUFFIX}{at}")
}

fn own_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(only) => Some(fold(only)),
        Expr::CompoundIdentifier(parts) => parts.last().map(fold),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => own_name(inner),
        Expr::CompoundFieldAccess { root, access_chain } => match access_chain.last() {
            Some(AccessExpr::Dot(member)) => own_name(member),
            _ => own_name(root),
        },
        Expr::Function(function) => last_part(&function.name),
        Expr::Case { .. } => Some("case".into()),
        Expr::Array(_) => Some("array".into()),
        Expr::Exists { .. } => Some("exists".into()),
        Expr::Extract { .. } => Some("extract".into()),
        Expr::Substring { .. } => Some("substring".into()),
        _ => None,
    }
}

pub fn name_of(expr: &Expr) -> String {
    own_name(expr).unwrap_or_else(|| "?column?".into())
}

pub fn name_columns(query: &mut Query) {
    let is_ordered = query.order_by.is_some();
    let mut bodies = vec![&mut *query.body];
    while let Some(body) = bodies.pop() {
        match body {
            SetExpr::Select(select) => name_select(select, is_ordered),
            SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, &mut **right]),
            _ => {}
        }
    }
}

fn name_select(select: &mut Select, is_ordered: bool) {
    let has_star = select
        .projection
        .iter()
        .any(|item| matches!(item, SelectItem::Wildcard(o) if o.to_string().is_empty()));
    // A later clause might mean the input column of the same name.
    let may_shadow = is_ordered || has_star || select.having.is_some() || select.qualify.is_some();
    let is_column = |expr: &Expr| matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    let is_derived =
        |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(expr) if !is_column(expr));
    let mut items: Vec<_> = select.projection.iter_mut().enumerate().collect();
    // Names that were written come first.
    items.sort_by_key(|(_, item)| is_derived(item));
    let mut taken = HashSet::new();
    for (at, item) in items {
        let (expr, name, needs_suffix) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, fold(alias), false),
            // `unnest` of a struct gives several columns, with names of their own.
            SelectItem::UnnamedExpr(expr) if own_name(expr).as_deref() == Some("unnest") => {
                continue;
            }
            SelectItem::UnnamedExpr(expr) => {
                let name = name_of(expr);
                let needs_suffix = match &*expr {
                    column if is_column(column) => has_star && !name.starts_with('_'),
                    Expr::Function(_) => has_star,
                    _ => may_shadow || name == "?column?",
                };
                (expr, name, needs_suffix)
            }
            _ => continue,
        };
        let alias = match needs_suffix || !taken.insert(name.clone()) {
            true => unique_name(&name, at),
            false
                if matches!(expr, Expr::Identifier(_))
                    && name_of(expr) == name
                    && !name.starts_with("current_") =>
            {
                continue;
            }
            false => name,
        };
        *item = SelectItem::ExprWithAlias {
            expr: std::mem::replace(expr, Expr::value(Value::Null)),
            alias: Ident::with_quote('"', alias),
        };
    }
}

/// Gives each item its name as an alias.
pub fn name_items(items: &mut [SelectItem]) {
    for item in items {
        match item {
            SelectItem::ExprWithAlias { alias, .. } => *alias = Ident::with_quote('"', fold(alias)),
            SelectItem::UnnamedExpr(expr) => {
                *item = SelectItem::ExprWithAlias {
                    alias: Ident::with_quote('"', name_of(expr)),
                    expr: expr.clone(),
                };
            }
            _ => {}
        }
    }
}

/// Names the one column of `range` or `generate_series`: `id` as in Spark, and as in Postgres the
/// alias or else the function's name.
pub fn name_series(alias: &mut Option<TableAlias>, function: &Ident) {
    let alias = alias.get_or_insert(TableAlias {
        explicit: true,
        name: function.clone(),
        columns: Vec::new(),
        at: None,
    });
    let name = match fold(function).as_str() {
        "range" => Ident::new("id"),
        "generate_series" => alias.name.clone(),
        _ => return,
    };
    if alias.columns.is_empty() {
        alias.columns.push(TableAliasColumnDef { name, data_type: None });
    }
}
