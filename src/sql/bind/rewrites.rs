//! Spellings that DataFusion lacks or reads otherwise, rewritten to ones that it has.

use std::collections::HashMap;
use std::ops::ControlFlow;

use sqlparser::ast::*;

use super::spark::fill;
use crate::error::Result;
use crate::exec::Params;
use crate::sql::parser::parse_expr;
use crate::sql::settings::Settings;
use crate::sql::statements::Context;
use crate::sql::syntax::{call_of, fold, last_part};

/// Rewrites the expressions whose meaning is the session's, or differs from DataFusion's.
pub fn expr(expr: &mut Expr, context: &Context<'_>) -> Result<()> {
    let settings = &*context.settings;
    let text = |text: String| Expr::value(Value::SingleQuotedString(text));
    let replacement = match expr {
        Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) => number_type(digits)
            .map(|data_type| Expr::Cast {
                kind: CastKind::Cast,
                expr: text(digits.clone()).into(),
                data_type,
                array: false,
                format: None,
            }),
        Expr::Identifier(word)
            if word.quote_style.is_none() && word.value.to_lowercase().starts_with("current_") =>
        {
            session_value(&word.value, settings).map(text)
        }
        Expr::Function(function) => {
            let name = function.name.to_string().to_lowercase();
            match name.as_str() {
                "current_setting" => {
                    return current_setting(function, context).map(|value| *expr = value);
                }
                "pg_backend_pid" => {
                    return parse_expr(&format!("CAST({} AS INT)", settings.session))
                        .map(|id| *expr = id);
                }
                "array" if !matches!(function.args, FunctionArguments::Subquery(_)) => {
                    function.name = vec![Ident::new("make_array")].into()
                }
                "year" | "quarter" | "month" | "day" | "hour" | "minute" => {
                    if let FunctionArguments::List(list) = &mut function.args {
                        list.args.insert(
                            0,
                            FunctionArg::Unnamed(FunctionArgExpr::Expr(text(name.clone()))),
                        );
                        function.name = vec![Ident::new("date_part")].into();
                    }
                }
                "localtimestamp" => {
                    return parse_expr("CAST(now() AS TIMESTAMP)").map(|call| *expr = call);
                }
                "gen_random_uuid" => {
                    return parse_expr("CAST(uuid() AS UUID)").map(|call| *expr = call);
                }
                _ => {}
            }
            let has_arguments =
                matches!(&function.args, FunctionArguments::List(list) if !list.args.is_empty());
            session_value(&name, settings).filter(|_| !has_arguments).map(text)
        }
        Expr::AtTimeZone { timestamp, time_zone } => {
            Some(call("timezone", [(**time_zone).clone(), (**timestamp).clone()]))
        }
        Expr::Substring {
            expr: value,
            substring_from: Some(pattern),
            substring_for: None,
            special: false,
            ..
        } if is_text(pattern, &context.params) => {
            let groups = call("regexp_match", [(**value).clone(), (**pattern).clone()]);
            Some(call("array_element", [groups, Expr::value(Value::Number("1".into(), false))]))
        }
        // The planner takes only a backslash, so the pattern is respelled with that.
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            if let Some(escape) = escape_char
                .take()
                .and_then(|given| given.into_string())
                .filter(|given| given != "\\")
            {
                let escaped = match escape.chars().count() {
                    0 => r"()(\\)".into(),
                    1 => format!(r"(?s){}(.)|(\\)", regex::escape(&escape)),
                    _ => bail!(InvalidArgument, "the ESCAPE of a LIKE must be one character"),
                };
                let arguments = [
                    (**pattern).clone(),
                    text(escaped),
                    text(r"\${1}${2}".into()),
                    text("g".into()),
                ];
                **pattern = call("regexp_replace", arguments);
            }
            None
        }
        // After a subscript, the planner takes a member's name only as a string.
        Expr::CompoundFieldAccess { access_chain, .. } => {
            for access in
                access_chain.iter_mut().skip_while(|access| matches!(access, AccessExpr::Dot(_)))
            {
                if let AccessExpr::Dot(Expr::Identifier(member)) = access {
                    *access = AccessExpr::Dot(text(fold(member)));
                }
            }
            None
        }
        _ => None,
    };
    if let Some(replacement) = replacement {
        *expr = replacement;
    }
    Ok(())
}

fn call<const N: usize>(function: &str, arguments: [Expr; N]) -> Expr {
    let arguments = arguments.map(|value| FunctionArg::Unnamed(FunctionArgExpr::Expr(value)));
    call_of(vec![Ident::new(function)].into(), arguments.into())
}

/// Whether it is a string, or a parameter that is known to be one.
fn is_text(value: &Expr, params: &Params) -> bool {
    let Expr::Value(ValueWithSpan { value, .. }) = value else { return false };
    match value {
        Value::Placeholder(mark) => {
            let at = mark[1..].parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            at.and_then(|at| params.type_of(at)).is_some_and(|kind| kind.is_string())
        }
        other => matches!(other, Value::SingleQuotedString(_)),
    }
}

/// With a second argument of true, a setting that doesn't exist is null.
fn current_setting(call: &Function, context: &Context<'_>) -> Result<Expr> {
    let arguments =
        if let FunctionArguments::List(list) = &call.args { &list.args[..] } else { &[] };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(key)), rest @ ..] = arguments else {
        bail!(UndefinedFunction, "current_setting takes the name of a setting");
    };
    let key = match context.text_of(key, "the name of a setting") {
        // It may be a parameter, which has no value yet.
        Err(_) if matches!(context.params, Params::Types(_)) => {
            return parse_expr("CAST(NULL AS STRING)");
        }
        key => key?,
    };
    match context.setting(&key.to_lowercase()) {
        Err(_) if rest.iter().any(|flag| flag.to_string().eq_ignore_ascii_case("true")) => {
            parse_expr("CAST(NULL AS STRING)")
        }
        value => Ok(Expr::value(Value::SingleQuotedString(value?))),
    }
}

/// The type of a number that the planner would give another. As in Spark, one with an exponent is
/// a double.
fn number_type(digits: &str) -> Option<DataType> {
    if digits.contains(['e', 'E'])
        || digits.trim_start_matches('0').bytes().filter(u8::is_ascii_digit).count() > 38
    {
        return Some(DataType::DoublePrecision);
    }
    digits
        .parse::<u64>()
        .is_ok_and(|number| number > 1 << 63)
        .then_some(DataType::Decimal(ExactNumberInfo::Precision(20)))
}

fn session_value(name: &str, settings: &Settings) -> Option<String> {
    Some(match name.to_lowercase().as_str() {
        "current_catalog" | "current_database" => settings.catalog.clone(),
        "current_schema" => settings.namespace.clone(),
        "current_user" | "session_user" | "current_role" | "user" => settings.user.clone(),
        "version" => format!("PostgreSQL {}", settings.get("server_version").ok()?),
        _ => return None,
    })
}

/// Turns each `(a, b) [NOT] IN (subquery)` that is a whole condition of a WHERE into an EXISTS.
pub fn row_memberships(condition: &mut Expr) -> Result<()> {
    let mut parts = vec![condition];
    while let Some(part) = parts.pop() {
        match part {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                parts.extend([&mut **left, &mut **right])
            }
            Expr::Nested(inner) => parts.push(inner),
            Expr::InSubquery { expr, subquery, negated } => {
                let Expr::Tuple(row) = &mut **expr else { continue };
                *part = membership(row, subquery, *negated)?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// The row and the subquery are moved in, since a syntax tree doesn't always parse as it prints.
fn membership(row: &mut [Expr], subquery: &mut Query, negated: bool) -> Result<Expr> {
    let names: Vec<_> = (0..row.len()).map(|at| format!("\"member {at}\"")).collect();
    let equal: Vec<_> =
        names.iter().enumerate().map(|(at, name)| format!("{name} = (${})", at + 1)).collect();
    let (names, equal) = (names.join(", "), equal.join(" AND "));
    let rows = format!("SELECT 1 FROM (SELECT 1) AS \"listed rows\" ({names}) WHERE");
    let definition = match negated {
        true => format!("NOT EXISTS ({rows} ({equal}) IS NOT FALSE)"),
        false => format!("EXISTS ({rows} {equal})"),
    };
    let mut test = fill(&definition, row.iter_mut().collect())?;
    if let Expr::Nested(exists) = &mut test
        && let Expr::Exists { subquery: outer, .. } = &mut **exists
        && let SetExpr::Select(select) = &mut *outer.body
        && let Some(only) = select.from.first_mut()
        && let TableFactor::Derived { subquery: listed, .. } = &mut only.relation
    {
        std::mem::swap(&mut **listed, subquery);
        return Ok(test);
    }
    bail!(Internal, "{definition} has no place for its subquery")
}

/// The planner applies a recursive CTE's column list too late for the CTE's own use of the names,
/// so they are put on its first SELECT.
pub fn name_recursive_columns(with: &mut With) {
    for cte in with.cte_tables.iter_mut().filter(|_| with.recursive) {
        let mut first = &mut *cte.query.body;
        while let SetExpr::SetOperation { left, .. } = first {
            first = left;
        }
        let SetExpr::Select(select) = first else { continue };
        for (item, column) in select.projection.iter_mut().zip(&cte.alias.columns) {
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                *item =
                    SelectItem::ExprWithAlias { expr: expr.clone(), alias: column.name.clone() };
            }
        }
    }
}

/// The planner finds the column of an inner or left `JOIN … USING` ambiguous in a WHERE, so it is
/// qualified there by a table that has its value.
pub fn qualify_using_columns(select: &mut Select) {
    let mut owners = HashMap::new();
    for item in &select.from {
        for (at, join) in item.joins.iter().enumerate() {
            use JoinOperator::*;
            let (names, owner) = match &join.join_operator {
                Join(JoinConstraint::Using(names)) | Inner(JoinConstraint::Using(names)) => {
                    (names, &join.relation)
                }
                Left(JoinConstraint::Using(names)) | LeftOuter(JoinConstraint::Using(names))
                    if at == 0 =>
                {
                    (names, &item.relation)
                }
                _ => continue,
            };
            let owner = super::columns::qualifier(owner)
                .and_then(|name| name.0.last()?.as_ident().cloned());
            owners.extend(names.iter().filter_map(|name| Some((last_part(name)?, owner.clone()?))));
        }
    }
    if !owners.is_empty() {
        let _: ControlFlow<()> =
            VisitMut::visit(&mut select.selection, &mut Qualify { owners, depth: 0 });
    }
}

struct Qualify {
    owners: HashMap<String, Ident>,
    /// Within a subquery, the name may be one of its own columns.
    depth: usize,
}

impl VisitorMut for Qualify {
    type Break = ();

    fn pre_visit_query(&mut self, _query: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _query: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (Expr::Identifier(column), 0) = (&*expr, self.depth)
            && let Some(owner) = self.owners.get(&fold(column))
        {
            *expr = Expr::CompoundIdentifier(vec![owner.clone(), column.clone()]);
        }
        ControlFlow::Continue(())
    }
}
