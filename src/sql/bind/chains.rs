//! Regrouping long chains of `AND`, `OR` and `UNION ALL` as balanced trees. DataFusion walks all
//! that lies under each link, so a chain as the parser builds it costs the square of its length.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, Expr, Query, SetExpr, SetOperator, SetQuantifier, Value, Values, VisitorMut,
};

/// Shorter chains are left as they were written.
const LONG: usize = 16;
const UNION: SetOperator = SetOperator::Union;
const ALL: SetQuantifier = SetQuantifier::All;

pub struct Balance;

/// `last_first` is the operands from right to left.
fn balanced<T>(mut last_first: Vec<T>, link: &impl Fn(T, T) -> T) -> T {
    if last_first.len() == 1 {
        return last_first.remove(0);
    }
    let left = last_first.split_off(last_first.len() / 2);
    link(balanced(left, link), balanced(last_first, link))
}

fn union_all(left: SetExpr, right: SetExpr) -> SetExpr {
    SetExpr::SetOperation { op: UNION, set_quantifier: ALL, left: left.into(), right: right.into() }
}

impl VisitorMut for Balance {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let Expr::BinaryOp { op: link @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr
        else {
            return ControlFlow::Continue(());
        };
        let link = link.clone();
        let spine = std::iter::successors(Some(&*expr), |part| match part {
            Expr::BinaryOp { left, op, .. } if *op == link => Some(&**left),
            _ => None,
        });
        if spine.take(LONG + 1).count() > LONG {
            let (mut rest, mut operands) =
                (std::mem::replace(expr, Expr::value(Value::Null)), Vec::new());
            loop {
                match rest {
                    Expr::BinaryOp { left, op, right } if op == link => {
                        operands.push(*right);
                        rest = *left;
                    }
                    first => break operands.push(first),
                }
            }
            *expr = balanced(operands, &|left: Expr, right: Expr| Expr::BinaryOp {
                left: left.into(),
                op: link.clone(),
                right: right.into(),
            });
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let spine = std::iter::successors(Some(&*query.body), |part| match part {
            SetExpr::SetOperation { op: UNION, set_quantifier: ALL, left, .. } => Some(&**left),
            _ => None,
        });
        if spine.take(LONG + 1).count() > LONG {
            let nothing = Values { explicit_row: false, value_keyword: false, rows: Vec::new() };
            let mut rest = std::mem::replace(&mut *query.body, SetExpr::Values(nothing));
            let mut operands = Vec::new();
            while let SetExpr::SetOperation { op: UNION, set_quantifier: ALL, left, right } = rest {
                operands.push(*right);
                rest = *left;
            }
            // The last branch stays on top, since a recursive query is split there.
            let last = operands.remove(0);
            operands.push(rest);
            *query.body = union_all(balanced(operands, &union_all), last);
        }
        ControlFlow::Continue(())
    }
}
