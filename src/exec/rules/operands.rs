//! Matches operands before DataFusion's type coercion does, where it would fail or lose values.
//!
//! | One side | The other | Becomes |
//! |---|---|---|
//! | timestamp, time, UUID, binary, boolean | text | the first type, not nanoseconds or text |
//! | timestamp | date | the first type, not nanoseconds |
//! | number, date | a string literal | the first type, not text |
//! | float | decimal | double, since no decimal holds NaN or 1e300 |
//!
//! That goes for comparisons, and for the alternatives of a CASE, a COALESCE, a UNION or VALUES.
//! It also sends to Tarn's own conversion the casts that Arrow lacks, or would truncate.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    Cast, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union, Values, lit,
};
use datafusion::optimizer::AnalyzerRule;

use crate::exec::functions;
use crate::iceberg::types::UUID;
use crate::iceberg::{variant, zone};

#[derive(Debug)]
pub struct MatchOperands;

impl AnalyzerRule for MatchOperands {
    fn name(&self) -> &str {
        "match_operands"
    }

    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        let mut changed = false;
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let node = super::rewrite_exprs(node, rewrite)?.transform_data(|node| match node {
                LogicalPlan::Union(union) => unify_inputs(union, changed),
                LogicalPlan::Values(values) => unify_rows(values),
                other => Ok(Transformed::no(other)),
            })?;
            changed |= node.transformed;
            node.map_data(|node| if changed { node.recompute_schema() } else { Ok(node) })
        });
        Ok(rewritten?.data)
    }
}

fn rewrite(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let changed = match &mut expr {
        Expr::BinaryExpr(binary) if super::is_comparison(binary.op) => {
            unify(vec![&mut binary.left, &mut binary.right], schema)
        }
        Expr::Between(between) => {
            unify(vec![&mut between.expr, &mut between.low, &mut between.high], schema)
        }
        Expr::InList(list) => {
            unify(std::iter::once(&mut *list.expr).chain(&mut list.list).collect(), schema)
        }
        Expr::Case(case) => {
            let results =
                case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr);
            unify(results.map(|result| &mut **result).collect(), schema)
        }
        Expr::ScalarFunction(call)
            if ["coalesce", "nvl", "nullif", "greatest", "least"].contains(&call.name()) =>
        {
            unify(call.args.iter_mut().collect(), schema)
        }
        // It works in nanoseconds, and wraps around on a time that this cast refuses.
        Expr::ScalarFunction(call) if call.name() == "date_bin" && call.args.len() > 1 => {
            let own = type_of(&call.args[1], schema);
            let DataType::Timestamp(TimeUnit::Microsecond, zone) = own.clone() else {
                return Transformed::no(expr);
            };
            convert(&mut call.args[1], &own, DataType::Timestamp(TimeUnit::Nanosecond, zone));
            return Transformed::yes(Expr::Cast(Cast::new(Box::new(expr), own)));
        }
        // Of a duration, it would drop the fraction of a second.
        Expr::ScalarFunction(call)
            if let ("date_part", [Expr::Literal(part, _), value]) =
                (call.name(), &call.args[..])
                && part.to_string().eq_ignore_ascii_case("epoch")
                && let DataType::Duration(unit) = type_of(value, schema) =>
        {
            let ticks = Expr::Cast(Cast::new(Box::new(value.clone()), DataType::Int64));
            let ticks = Expr::Cast(Cast::new(Box::new(ticks), DataType::Float64));
            return Transformed::yes(ticks / lit(zone::per_second(&unit) as f64));
        }
        // Under a cast the digits are no literal, and the result's type would change when it is folded.
        Expr::ScalarFunction(call) if call.name() == "round" => match call.args.get_mut(1) {
            Some(Expr::Literal(digits @ ScalarValue::Int64(_), _)) => {
                digits.cast_to(&DataType::Int32).map(|narrow| *digits = narrow).is_ok()
            }
            _ => false,
        },
        Expr::Cast(Cast { expr: value, field })
            if is_own_cast(&type_of(value, schema), field.data_type()) =>
        {
            return Transformed::yes(functions::cast(
                std::mem::take(value),
                field.data_type().clone(),
            ));
        }
        _ => false,
    };
    Transformed::new_transformed(expr, changed)
}

/// `stale` says that the inputs' types may have changed since the union was planned.
fn unify_inputs(union: Union, stale: bool) -> Result<Transformed<LogicalPlan>> {
    let columns =
        |input: &Arc<LogicalPlan>| input.schema().columns().into_iter().map(Expr::Column).collect();
    let mut outputs: Vec<Vec<Expr>> = union.inputs.iter().map(columns).collect();
    let mut changed = stale;
    for at in 0..union.schema.fields().len() {
        let types: Vec<_> =
            union.inputs.iter().map(|input| input.schema().field(at).data_type()).collect();
        for ((input, output), own) in union.inputs.iter().zip(&mut outputs).zip(&types) {
            let is_literal =
                matches!(&**input, LogicalPlan::Projection(select) if is_literal(&select.expr[at]));
            if let Some(to) = types.iter().find_map(|other| yields_to(own, is_literal, other)) {
                let (qualifier, name) = output[at].qualified_name();
                convert(&mut output[at], own, to);
                output[at] = std::mem::take(&mut output[at]).alias_qualified(qualifier, name);
                changed = true;
            }
        }
    }
    if !changed {
        return Ok(Transformed::no(LogicalPlan::Union(union)));
    }
    let inputs = union
        .inputs
        .into_iter()
        .zip(outputs)
        .map(|(input, output)| LogicalPlanBuilder::from(input).project(output)?.build());
    let inputs = inputs.map(|input| input.map(Arc::new)).collect::<Result<_>>()?;
    Ok(Transformed::yes(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?)))
}

/// Planning has already cast a column of floats and decimals to a decimal, which is undone here.
fn unify_rows(mut values: Values) -> Result<Transformed<LogicalPlan>> {
    let nothing = DFSchema::empty();
    values.values.iter_mut().flatten().for_each(|cell| *cell = std::mem::take(cell).unalias());
    let was_float = |cell: &Expr| matches!(cell, Expr::Cast(cast) if type_of(&cast.expr, &nothing).is_floating());
    let coerced =
        |at: &usize| matches!(values.schema.field(*at).data_type(), DataType::Decimal128(_, 15..));
    let mixed = (0..values.schema.fields().len())
        .filter(coerced)
        .filter(|at| values.values.iter().any(|row| was_float(&row[*at])));
    let mixed: Vec<usize> = mixed.collect();
    if mixed.is_empty() {
        return Ok(Transformed::no(LogicalPlan::Values(values)));
    }
    for row in &mut values.values {
        for at in &mixed {
            let cell = match std::mem::take(&mut row[*at]) {
                Expr::Cast(cast) => cast.expr,
                other => Box::new(other),
            };
            row[*at] = Expr::Cast(Cast::new(cell, DataType::Float64));
        }
    }
    Ok(Transformed::yes(LogicalPlanBuilder::values(values.values)?.build()?))
}

pub fn type_of(operand: &Expr, schema: &DFSchema) -> DataType {
    operand.get_type(schema).unwrap_or(DataType::Null)
}

fn is_literal(operand: &Expr) -> bool {
    match operand {
        Expr::Alias(alias) => is_literal(&alias.expr),
        other => matches!(other, Expr::Literal(..)),
    }
}

pub fn is_own_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let is_plain_list = matches!(to, List(item) if !item.data_type().is_nested());
    let has_fraction = from.is_floating() || matches!(from, Decimal128(_, 1..));
    (from.is_string()
        && (matches!(to, &UUID | Binary | Timestamp(..) | Interval(_))
            || to.is_numeric()
            || is_plain_list))
        || (matches!(from, &UUID | Timestamp(..)) && to.is_string())
        || (has_fraction && to.is_integer())
        || (variant::is(from) != variant::is(to) && !from.is_null())
}

/// The type that an operand of type `own` takes beside one of type `other`, if it changes.
fn yields_to(own: &DataType, is_literal: bool, other: &DataType) -> Option<DataType> {
    use DataType::*;
    match other {
        Timestamp(..) | Time64(_) | &UUID | Binary | Boolean if own.is_string() => {
            Some(other.clone())
        }
        Date32 | Float32 | Float64 if own.is_string() && is_literal => Some(other.clone()),
        Int32 | Int64 if own.is_string() && is_literal => Some(Int64),
        _ if variant::is(other) && own.is_string() && is_literal => Some(other.clone()),
        Timestamp(..) if *own == Date32 => Some(other.clone()),
        Float32 | Float64 if own.is_decimal() => Some(Float64),
        _ => None,
    }
}

pub fn convert(operand: &mut Expr, own: &DataType, to: DataType) {
    let value = std::mem::take(operand);
    *operand = if is_own_cast(own, &to) {
        functions::cast(value, to)
    } else {
        Expr::Cast(Cast::new(Box::new(value), to))
    };
}

/// Converts the operands that yield to another's type, and says whether there were any.
pub fn unify(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let types: Vec<_> = operands.iter().map(|operand| type_of(operand, schema)).collect();
    let mut distinct: Vec<_> = types.iter().collect();
    distinct.sort();
    distinct.dedup();
    let mut changed = false;
    for (operand, own) in operands.into_iter().zip(&types) {
        let beside_decimal = distinct.iter().any(|other| other.is_decimal());
        match operand {
            // With the digits that it has: the other's type might round it.
            Expr::Literal(value, _) if beside_decimal && own.is_string() => {
                let number = value
                    .try_as_str()
                    .flatten()
                    .and_then(|text| crate::iceberg::literals::decimal(text).ok());
                let Some(number) = number.and_then(|row| ScalarValue::try_from_array(&row, 0).ok())
                else {
                    continue;
                };
                *value = number;
            }
            _ => match distinct.iter().find_map(|other| yields_to(own, is_literal(operand), other))
            {
                Some(to) => convert(operand, own, to),
                None => continue,
            },
        }
        changed = true;
    }
    changed
}
