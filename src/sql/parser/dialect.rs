//! The SQL that queries and expressions are written in: sqlparser's generic dialect, less the
//! clauses of other systems that the planner would pass over in silence.

use std::any::TypeId;
use std::cell::Cell;
use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator, Expr, visit_expressions};
use sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::error::Result;

/// A step is an operand that is parsed or copied.
const STEPS_PER_BYTE: usize = 16;
const SPARE_STEPS: usize = 100_000;

thread_local!(static STEPS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) });

/// sqlparser reads `CAST(…)` and its like again as a call when they don't parse, so each level of
/// them doubles its work. Nothing can cancel a parse, so it gets steps in proportion to its text.
pub fn within_steps<T>(sql: &str, parse: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = STEPS_LEFT.replace(SPARE_STEPS + STEPS_PER_BYTE * sql.len());
    let parsed = parse();
    if STEPS_LEFT.replace(outer) == 0 {
        bail!(
            TooComplex,
            "the statement takes too long to parse; look for a mistake within deeply nested calls"
        );
    }
    parsed
}

/// Its error is the only one after which sqlparser tries no other reading.
fn step() -> Result<(), ParserError> {
    let left = STEPS_LEFT.get().saturating_sub(1);
    STEPS_LEFT.set(left);
    if left == 0 { Err(ParserError::RecursionLimitExceeded) } else { Ok(()) }
}

/// A dialect is only lent an operator's left side, so a chain of operators copies it at each link.
fn copy(left: &Expr) -> Result<Box<Expr>, ParserError> {
    let count = |_: &Expr| step().map_or_else(ControlFlow::Break, ControlFlow::Continue);
    match visit_expressions(left, count) {
        ControlFlow::Break(error) => Err(error),
        ControlFlow::Continue(()) => Ok(Box::new(left.clone())),
    }
}

#[derive(Debug)]
pub struct TarnDialect;

macro_rules! supported {
    ($($feature:ident)+) => {
        $(fn $feature(&self) -> bool {
            true
        })+
    };
}

impl Dialect for TarnDialect {
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '"' || c == '`'
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_' || c == '$'
    }

    /// As in Postgres, arithmetic comes before `||`.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let is_concat = parser.peek_token_ref().token == Token::StringConcat;
        is_concat.then(|| Ok(self.prec_value(Precedence::PlusMinus) - 1))
    }

    fn parse_prefix(&self, _: &mut Parser) -> Option<Result<Expr, ParserError>> {
        step().err().map(Err)
    }

    /// Spark's `DIV`; and `IS DISTINCT FROM`, for whose operand sqlparser takes all that follows,
    /// even past an AND.
    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        use Keyword::{DISTINCT, DIV, FROM, IS, NOT};
        if parser.parse_keyword(DIV) {
            return Some(parser.parse_subexpr(precedence).and_then(|right| {
                let (op, right) = (BinaryOperator::MyIntegerDivide, Box::new(right));
                Ok(Expr::BinaryOp { left: copy(left)?, op, right })
            }));
        }
        let test = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else {
            parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]).then_some(Expr::IsNotDistinctFrom)?
        };
        Some(
            parser
                .parse_subexpr(precedence)
                .and_then(|right| Ok(test(copy(left)?, Box::new(right)))),
        )
    }

    supported! {
        allow_extract_custom
        allow_extract_single_quotes
        support_map_literal_syntax
        supports_array_typedef_with_brackets
        supports_bitwise_shift_operators
        supports_dictionary_syntax
        supports_filter_during_aggregation
        supports_group_by_expr
        supports_left_associative_joins_without_parens
        supports_map_literal_with_angle_brackets
        supports_nested_comments
        supports_parens_around_table_factor
        supports_select_wildcard_except
        supports_select_wildcard_exclude
        supports_select_wildcard_replace
        supports_string_escape_constant
        supports_struct_literal
        supports_table_versioning
        supports_unicode_string_literal
        supports_values_as_table_factor
        supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg
    }
}
