//! Operators and subscripts as they are planned: an interval times a number, the places of a
//! quotient, a date plus a time, and `||`.
//!
//! A select list is type-checked while it is planned, which is before any analyzer rule runs. So
//! operands are matched here too, as in [`super::operands`].

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr,
};
use datafusion::logical_expr::{Expr, GetFieldAccess};
use sqlparser::ast::BinaryOperator;

use super::operands::{convert, is_own_cast, type_of, unify};
use crate::exec::functions;
use crate::iceberg::types::map_fields;

#[derive(Debug)]
pub struct PlanOperators;

impl ExprPlanner for PlanOperators {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        let RawBinaryExpr { op, left, right } = &mut expr;
        if !matches!(
            op,
            Eq | NotEq
                | Lt
                | LtEq
                | Gt
                | GtEq
                | Spaceship
                | Plus
                | Minus
                | Multiply
                | Divide
                | StringConcat
        ) {
            return Ok(PlannerResult::Original(expr));
        }
        let types = [&*left, &*right].map(|operand| type_of(operand, schema));
        let is_arithmetic = matches!(op, Plus | Minus | Multiply | Divide);
        let [is_interval, is_number] =
            [|own: &DataType| matches!(own, DataType::Interval(_)), DataType::is_numeric]
                .map(|is: fn(&DataType) -> bool| types.iter().position(is));
        if let (Multiply, Some(at), Some(_)) = (&op, is_interval, is_number) {
            let (interval, factor) =
                if at == 0 { (expr.left, expr.right) } else { (expr.right, expr.left) };
            return Ok(PlannerResult::Planned(functions::Operation::Scaled.of(interval, factor)));
        }
        if *op == StringConcat {
            for (operand, own) in [left, right].into_iter().zip(&types) {
                if is_own_cast(own, &DataType::Utf8) && types.iter().any(DataType::is_string) {
                    convert(operand, own, DataType::Utf8);
                }
            }
        } else if !is_arithmetic || types.iter().any(DataType::is_numeric) {
            unify(vec![left, right], schema);
            if *op == Divide {
                widen_dividend(left, &type_of(right, schema), schema);
            }
        } else if types[0] == DataType::Date32 && may_have_time(right, &types[1]) {
            convert(left, &types[0], DataType::Timestamp(TimeUnit::Microsecond, None));
        } else if types[1] == DataType::Date32 && may_have_time(left, &types[0]) {
            convert(right, &types[1], DataType::Timestamp(TimeUnit::Microsecond, None));
        }
        Ok(PlannerResult::Original(expr))
    }

    /// A map's subscript takes the type of its keys.
    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::ListIndex { key } = &mut access.field_access
            && let Ok((keys, _)) = map_fields(&type_of(&access.expr, schema))
        {
            match &mut **key {
                Expr::Literal(value, _) => *value = value.cast_to(keys.data_type())?,
                other => convert(other, &DataType::Null, keys.data_type().clone()),
            }
        }
        Ok(PlannerResult::Original(access))
    }
}

/// Arrow gives a quotient four more decimal places than its dividend. This makes it ten in all,
/// where 38 digits leave room.
fn widen_dividend(dividend: &mut Expr, divisor: &DataType, schema: &DFSchema) {
    let digits = |kind: &DataType| match kind {
        DataType::Decimal128(precision, scale @ 0..) => Some((*precision as i8, *scale)),
        other => other.is_integer().then_some((20, 0)),
    };
    let own = type_of(dividend, schema);
    if let (Some((precision, scale)), Some((_, divisor_scale))) = (digits(&own), digits(divisor))
        && (own.is_decimal() || divisor.is_decimal())
        && let more @ 1.. = (6 - scale).min(34 - precision - divisor_scale)
    {
        convert(dividend, &own, DataType::Decimal128((precision + more) as u8, scale + more));
    }
}

/// Whether it is an interval that isn't plainly whole days. Added to a date, it gives a timestamp.
fn may_have_time(operand: &Expr, own: &DataType) -> bool {
    let is_days = matches!(operand, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(days)), _) if days.nanoseconds == 0);
    matches!(own, DataType::Interval(_)) && !is_days
}
