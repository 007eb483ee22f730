//! COPY, with its options in parentheses or as Postgres 8 had them.

use std::sync::Arc;

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::parse_query;
use crate::error::Result;
use crate::sql::files::Options;
use crate::sql::syntax::{CopyFrom, Statement, spell};

impl Cursor {
    pub(super) fn copy(&mut self) -> Result<Statement> {
        let rows = if self.take_token(&Token::LParen) {
            let rows = self.query()?;
            self.expect_token(&Token::RParen)?;
            rows
        } else {
            let (table, columns) = (self.name()?, self.maybe_parenthesized(Self::ident)?);
            if self.take("FROM") {
                let (file, given) = (self.copied_file("STDIN")?, self.copy_options()?);
                self.refuse(&["WHERE"], "COPY …")?;
                let options = Arc::new(Options::new(&given, file.as_deref(), None)?);
                return Ok(Statement::CopyFrom(CopyFrom { table, columns, file, options }.into()));
            }
            let spelled =
                |names: &[_], between| names.iter().map(spell).collect::<Vec<_>>().join(between);
            let columns = if columns.is_empty() { "*".into() } else { spelled(&columns, ", ") };
            parse_query(&format!("SELECT {columns} FROM {}", spelled(&table.0, ".")))?
        };
        self.expect("TO")?;
        let (file, given) = (self.copied_file("STDOUT")?, self.copy_options()?);
        Options::check_for_writing(&given)?;
        if file.is_none() && given.iter().any(|(key, _)| key == "compression") {
            bail!(Unsupported, "COPY TO STDOUT can't compress");
        }
        let options = Arc::new(Options::new(&given, file.as_deref(), None)?);
        Ok(Statement::CopyTo { rows: rows.into(), file, options })
    }

    fn copied_file(&mut self, stream: &str) -> Result<Option<String>> {
        self.refuse(&["PROGRAM"], "COPY …")?;
        (!self.take(stream)).then(|| self.string()).transpose()
    }

    fn option_value(&mut self) -> Result<String> {
        match self.peek(0).clone() {
            Token::Mul => Ok(self.inner.next_token().to_string()),
            Token::EscapedStringLiteral(text) => {
                self.inner.advance_token();
                Ok(text)
            }
            _ => self.text(),
        }
    }

    fn copy_options(&mut self) -> Result<Vec<(String, String)>> {
        self.take("WITH");
        let mut options = self.maybe_parenthesized(|cursor| {
            cursor.refuse(&["FORCE_NULL", "FORCE_NOT_NULL"], "COPY …")?;
            let key = cursor.folded()?;
            let is_flag = matches!(cursor.peek(0), Token::Comma | Token::RParen);
            Ok((key, if is_flag { "true".into() } else { cursor.option_value()? }))
        })?;
        while !self.at_end() && !self.sees("WHERE") {
            self.refuse(&["FORCE NULL", "FORCE NOT NULL"], "COPY …")?;
            let key = if self.take("FORCE QUOTE") { "force_quote".into() } else { self.folded()? };
            options.push(match &*key {
                "csv" | "binary" => ("format".into(), key),
                "header" | "freeze" => (key, "true".into()),
                _ => {
                    self.take("AS");
                    (key, self.option_value()?)
                }
            });
        }
        Ok(options)
    }
}
