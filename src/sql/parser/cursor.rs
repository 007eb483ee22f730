//! The small steps that the statement grammars are made of.

use sqlparser::ast::{Expr, Ident, Query};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::dialect::TarnDialect;
use super::tokens::MAX_NESTING;
use crate::catalog::Properties;
use crate::error::{Error, Result};
use crate::sql::syntax::Name;

const MAX_NAME_BYTES: usize = 255;

pub fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        bail!(Syntax, "a name must have 1 to {MAX_NAME_BYTES} bytes and no control characters");
    }
    Ok(())
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::RecursionLimitExceeded => {
                err!(TooComplex, "the statement nests more than {MAX_NESTING} deep")
            }
            ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                err!(Syntax, "syntax error: {text}")
            }
        }
    }
}

pub struct Cursor {
    pub inner: Parser<'static>,
    /// The statement may hold a secret, so errors don't quote it.
    pub is_private: bool,
}

impl Cursor {
    pub fn new(tokens: Vec<TokenWithSpan>) -> Self {
        Self {
            inner: Parser::new(&TarnDialect)
                .with_recursion_limit(MAX_NESTING * 2)
                .with_tokens_with_locations(tokens),
            is_private: false,
        }
    }

    /// No token is white space, so it needn't walk there as sqlparser's own would.
    pub fn peek(&self, ahead: usize) -> &Token {
        &self.inner.token_at(self.inner.index() + ahead).token
    }

    pub fn is_word_at(&self, ahead: usize, word: &str) -> bool {
        matches!(self.peek(ahead), Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
    }

    /// Whether these words, which are separated by spaces, come next.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.is_word_at(ahead, word))
    }

    /// Takes these words if they come next.
    pub fn take(&mut self, words: &str) -> bool {
        let found = self.sees(words);
        if found {
            words.split(' ').for_each(|_| self.inner.advance_token());
        }
        found
    }

    pub fn take_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.take(words))
    }

    pub fn take_token(&mut self, token: &Token) -> bool {
        self.inner.consume_token(token)
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = self.inner.peek_token_ref();
        match &found.token {
            Token::EOF => err!(Syntax, "syntax error: expected {what}, but the statement ends"),
            _ if self.is_private => {
                err!(Syntax, "syntax error: expected {what}{}", found.span.start)
            }
            token => {
                err!(Syntax, "syntax error: expected {what}, found {token}{}", found.span.start)
            }
        }
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.take_token(token) { Ok(()) } else { Err(self.expected(&token.to_string())) }
    }

    pub fn at_end(&self) -> bool {
        *self.peek(0) == Token::EOF
    }

    /// Refuses a clause that is valid SQL but that Tarn can't honour, if one comes next.
    pub fn refuse(&self, clauses: &[&str], place: &str) -> Result<()> {
        match clauses.iter().find(|words| self.sees(words)) {
            Some(words) => {
                bail!(Unsupported, "{}", format!("{place} {words} is not supported").trim_start())
            }
            None => Ok(()),
        }
    }

    pub fn ident(&mut self) -> Result<Ident> {
        if !matches!(self.peek(0), Token::Word(_)) {
            return Err(self.expected("a name"));
        }
        let ident = self.inner.parse_identifier()?;
        check_name(&ident.value)?;
        Ok(ident)
    }

    pub fn name(&mut self) -> Result<Name> {
        self.separated(&Token::Period, Self::ident).map(Name)
    }

    pub fn string(&mut self) -> Result<String> {
        let Token::SingleQuotedString(text) = self.peek(0).clone() else {
            return Err(self.expected("a string in single quotes"));
        };
        self.inner.advance_token();
        Ok(text)
    }

    pub fn expr(&mut self) -> Result<Expr> {
        Ok(self.inner.parse_expr()?)
    }

    pub fn query(&mut self) -> Result<Query> {
        if self.take("SUBSCRIBE") { self.subscription() } else { Ok(*self.inner.parse_query()?) }
    }

    /// What follows these words, if they come next.
    pub fn after<T>(
        &mut self,
        words: &str,
        item: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(words).then(|| item(self)).transpose()
    }

    fn separated<T>(
        &mut self,
        by: &Token,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take_token(by) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.separated(&Token::Comma, item)
    }

    pub fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.list(item)?;
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }

    /// Like [`Self::parenthesized`], but empty if no parenthesis comes next.
    pub fn maybe_parenthesized<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        if *self.peek(0) == Token::LParen { self.parenthesized(item) } else { Ok(Vec::new()) }
    }

    /// A list with or without parentheses.
    pub fn listed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if *self.peek(0) == Token::LParen { self.parenthesized(item) } else { self.list(item) }
    }

    pub fn whole_number(&mut self, least: i64) -> Result<i64> {
        if !matches!(self.peek(0), Token::Number(..) | Token::Minus) {
            return Err(self.expected("a number"));
        }
        let text = self.text()?;
        match text.parse() {
            Ok(number) if number >= least => Ok(number),
            Ok(_) => bail!(InvalidArgument, "expected a number from {least}, found {text}"),
            Err(_) => {
                bail!(InvalidArgument, "expected a whole number that fits a bigint, found {text}")
            }
        }
    }

    /// A number from `least`, and DAYS, HOURS or MINUTES.
    pub fn duration_ms(&mut self, least: i64) -> Result<i64> {
        let count = self.whole_number(least)?;
        let units = [("DAY", 86_400_000), ("HOUR", 3_600_000), ("MINUTE", 60_000)];
        let Some((unit, ms)) =
            units.iter().find(|(unit, _)| self.take_any(&[&format!("{unit}S"), unit]))
        else {
            return Err(self.expected("DAYS, HOURS or MINUTES"));
        };
        count
            .checked_mul(*ms)
            .ok_or_else(|| err!(InvalidArgument, "{count} {unit}S is too long a time"))
    }

    /// A key or value of a property or setting: a string, a number, or words joined by `.` or `-`.
    pub fn text(&mut self) -> Result<String> {
        let mut text = if self.take_token(&Token::Minus) { "-".to_owned() } else { String::new() };
        loop {
            match self.peek(0) {
                Token::SingleQuotedString(part) | Token::Number(part, _) => text += part,
                Token::Word(word) => text += &word.value,
                _ => return Err(self.expected("a name or a value")),
            }
            self.inner.advance_token();
            if !matches!(self.peek(0), Token::Period | Token::Minus) {
                return Ok(text);
            }
            text += &self.inner.next_token().to_string();
        }
    }

    /// `('key' = 'value', …)`, added to `properties`.
    pub fn properties(&mut self, properties: &mut Properties) -> Result<()> {
        self.parenthesized(|cursor| {
            let key = cursor.text()?;
            cursor.take_token(&Token::Eq);
            match properties.insert(key.clone(), cursor.text()?) {
                Some(_) => bail!(Syntax, "the property '{key}' is given more than once"),
                None => Ok(()),
            }
        })?;
        Ok(())
    }
}
