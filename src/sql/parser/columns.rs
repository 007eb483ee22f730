//! A column's type and options.

use iceberg::spec::{ListType, MapType, NestedField, StructType, Type};
use sqlparser::ast::{ArrayElemTypeDef, DataType, Expr};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::dialect::TarnDialect;
use crate::error::Result;
use crate::exec::sql_types;
use crate::iceberg::evolve::ColumnPath;
use crate::iceberg::types::MAX_TYPE_DEPTH;
use crate::sql::syntax::{fold, part};

impl Cursor {
    pub(super) fn column_path(&mut self) -> Result<ColumnPath> {
        Ok(ColumnPath(self.name()?.0.iter().map(part).collect()))
    }

    /// A type with its `NOT NULL` and comment.
    pub(super) fn column_type(&mut self, name: &str) -> Result<NestedField> {
        TypeReader { cursor: self, closed: 0, depth: 0 }.field(name)
    }

    /// Whether the type that comes next is a timestamp with at most three places.
    pub(super) fn sees_millis(&self) -> bool {
        matches!(
            [0, 1, 2].map(|ahead| self.peek(ahead)),
            [Token::Word(name), Token::LParen, Token::Number(places, _)]
                if name.value.to_lowercase().starts_with("timestamp") && matches!(places.parse(), Ok(0..=3u8))
        )
    }

    /// A type with its options, and its DEFAULT.
    pub(super) fn column_definition(&mut self, name: &str) -> Result<(NestedField, Option<Expr>)> {
        let (mut column, mut default) = (self.column_type(name)?, None);
        self.column_options(&mut column, &mut default)?;
        Ok((column, default))
    }

    pub(super) fn column_options(
        &mut self,
        column: &mut NestedField,
        default: &mut Option<Expr>,
    ) -> Result<()> {
        self.field_options(column)?;
        if default.is_none() {
            *default = self.after("DEFAULT", Self::default_value)?;
            self.field_options(column)?;
        }
        self.refuse(&["UNIQUE", "CHECK", "REFERENCES", "GENERATED", "COLLATE"], "the column option")
    }

    /// It ends before any comparison, so that NOT NULL may follow.
    pub(super) fn default_value(&mut self) -> Result<Expr> {
        Ok(self.inner.parse_subexpr(TarnDialect.prec_value(Precedence::Eq))?)
    }

    fn field_options(&mut self, field: &mut NestedField) -> Result<()> {
        loop {
            if self.take("NOT NULL") {
                field.required = true;
            } else if self.take("COMMENT") || matches!(self.peek(0), Token::SingleQuotedString(_)) {
                field.doc = Some(self.string()?);
            } else if !self.take("NULL") {
                return Ok(());
            }
        }
    }
}

struct TypeReader<'a> {
    cursor: &'a mut Cursor,
    /// Closing brackets that were taken early, as part of a `>>`.
    closed: usize,
    depth: usize,
}

impl TypeReader<'_> {
    fn field(&mut self, name: &str) -> Result<NestedField> {
        self.depth += 1;
        if self.depth > MAX_TYPE_DEPTH {
            bail!(TooComplex, "a type nests more than {MAX_TYPE_DEPTH} deep");
        }
        let mut field = NestedField::optional(0, name, self.kind()?);
        self.depth -= 1;
        if self.closed == 0 {
            self.cursor.field_options(&mut field)?;
        } else if self.depth == 0 {
            bail!(Syntax, "syntax error: the type of \"{name}\" has a > too many");
        }
        Ok(field)
    }

    fn kind(&mut self) -> Result<Type> {
        let kind = if self.cursor.take("ARRAY") {
            let close = self.open()?;
            let element = self.field("element")?;
            self.close(&close)?;
            Type::List(ListType::new(element.into()))
        } else if self.cursor.take("MAP") {
            let close = self.open()?;
            let key = NestedField { required: true, ..self.field("key")? };
            self.refuse_closed("a comma")?;
            self.cursor.expect_token(&Token::Comma)?;
            let value = self.field("value")?;
            self.close(&close)?;
            Type::Map(MapType::new(key.into(), value.into()))
        } else if self.cursor.take_any(&["STRUCT", "ROW"]) {
            let (close, mut members) = (self.open()?, Vec::new());
            while members.is_empty() || (self.closed == 0 && self.cursor.take_token(&Token::Comma))
            {
                let name = fold(&self.cursor.ident()?);
                self.cursor.take_token(&Token::Colon);
                members.push(self.field(&name)?.into());
            }
            self.close(&close)?;
            Type::Struct(StructType::new(members))
        } else if self.cursor.take("TIMESTAMP WITH LOCAL TIME ZONE") {
            iceberg::spec::PrimitiveType::Timestamptz.into()
        } else {
            plain_type(&self.cursor.inner.parse_data_type()?, self.depth)?
        };
        Ok(kind)
    }

    /// Gives the bracket that closes it.
    fn open(&mut self) -> Result<Token> {
        if self.cursor.take_token(&Token::LParen) {
            return Ok(Token::RParen);
        }
        self.cursor.expect_token(&Token::Lt).map(|()| Token::Gt)
    }

    fn refuse_closed(&self, expected: &str) -> Result<()> {
        if self.closed > 0 {
            bail!(Syntax, "syntax error: expected {expected} in a type, found >");
        }
        Ok(())
    }

    fn close(&mut self, bracket: &Token) -> Result<()> {
        if *bracket == Token::RParen {
            self.refuse_closed(")")?;
        }
        if self.closed > 0 {
            self.closed -= 1;
        } else if *bracket == Token::Gt && self.cursor.take_token(&Token::ShiftRight) {
            self.closed += 1;
        } else {
            self.cursor.expect_token(bracket)?;
        }
        Ok(())
    }
}

/// A primitive type, or Postgres's `type[]`.
fn plain_type(sql: &DataType, depth: usize) -> Result<Type> {
    match sql {
        DataType::Array(ArrayElemTypeDef::SquareBracket(element, None))
            if depth < MAX_TYPE_DEPTH =>
        {
            Ok(Type::List(ListType::new(
                NestedField::list_element(0, plain_type(element, depth + 1)?, false).into(),
            )))
        }
        _ => sql_types::simple(sql)?
            .ok_or_else(|| err!(Unsupported, "a column can't have the type {sql}")),
    }
}
