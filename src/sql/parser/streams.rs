//! Pipelines, SUBSCRIBE, and Flink's hint that reads a table as a stream.

use std::sync::LazyLock;

use regex::Regex;
use sqlparser::ast::Query;
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::tokens::Source;
use super::{parse_query, parse_whole};
use crate::catalog::Properties;
use crate::error::Result;
use crate::sql::syntax::{PipelineCommand, Statement, Work, spell};

/// Both are read as the first argument of a call of the table.
pub const HINT_MARK: &str = "streaming hint";
pub const SUBSCRIBE_MARK: &str = "subscription to changes";

/// For an Iceberg table, or for a Hudi table. Any other hint is a comment.
static HINT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let options = r"'streaming'\s*=\s*'true'|'read\.(streaming\.|start-commit)";
    Regex::new(&format!(r"(?is)^\+\s*OPTIONS\s*\(.*({options})")).ok()
});

/// The tokens that stand for a comment, if it is that hint.
pub fn hint(comment: &str) -> Option<[Token; 5]> {
    (comment.starts_with('+') && HINT.as_ref()?.is_match(comment)).then(|| {
        let (mark, text) = (Token::make_word(HINT_MARK, Some('"')), comment[1..].into());
        [Token::LParen, mark, Token::Comma, Token::SingleQuotedString(text), Token::RParen]
    })
}

pub fn parse_hint(text: &str) -> Result<Properties> {
    let mut options = Properties::new();
    parse_whole(text, |cursor| {
        cursor.expect("OPTIONS").and_then(|()| cursor.properties(&mut options))
    })?;
    Ok(options)
}

impl Cursor {
    /// What follows SUBSCRIBE.
    pub(super) fn subscription(&mut self) -> Result<Query> {
        let name = Vec::from_iter(self.name()?.0.iter().map(spell)).join(".");
        let start =
            self.after("FROM VERSION", Self::expr)?.map(|id| format!(", {id}")).unwrap_or_default();
        parse_query(&format!("SELECT * FROM {name}(\"{SUBSCRIBE_MARK}\"{start})"))
    }

    /// Whether the option 'connector' is among the tokens to come.
    pub(super) fn sees_connector(&self) -> bool {
        let rest = (self.inner.index()..).map(|at| &self.inner.token_at(at).token);
        let mut rest = rest.take_while(|token| **token != Token::EOF);
        rest.any(|token| matches!(token, Token::SingleQuotedString(text) if text == "connector"))
    }

    pub(super) fn pipeline_statement(
        &mut self,
        source: &mut Source<'_>,
    ) -> Result<Option<Statement>> {
        let (name, command) = if self.take("CREATE PIPELINE") {
            let (if_not_exists, name, mut options) =
                (self.take("IF NOT EXISTS"), self.folded()?, Properties::new());
            self.after("WITH", |cursor| cursor.properties(&mut options))?;
            self.expect("AS")?;
            (name, PipelineCommand::Create { if_not_exists, options, work: self.work(source)? })
        } else if self.take("ALTER PIPELINE") {
            let (name, from_snapshot) = (self.folded()?, self.take("RESUME FROM SNAPSHOT"));
            if from_snapshot || self.take("RESUME") {
                (name, PipelineCommand::Resume { from_snapshot })
            } else {
                (
                    name,
                    self.take("PAUSE")
                        .then_some(PipelineCommand::Pause)
                        .ok_or_else(|| self.expected("PAUSE or RESUME"))?,
                )
            }
        } else if self.take("DROP PIPELINE") {
            let if_exists = self.take("IF EXISTS");
            (self.folded()?, PipelineCommand::Drop { if_exists })
        } else {
            return Ok(None);
        };
        Ok(Some(Statement::Pipeline { name, command: command.into() }))
    }

    fn work(&mut self, source: &mut Source<'_>) -> Result<Work> {
        if self.take("MIRROR DATABASE") {
            let mut options = Properties::new();
            self.is_private = true;
            self.expect("WITH")?;
            self.properties(&mut options)?;
            self.expect("INTO")?;
            return Ok(Work::Mirror { options, namespace: self.name()? });
        }
        let (start, expected) =
            (self.inner.peek_token_ref().span.start, self.expected("INSERT or MIRROR DATABASE"));
        let Statement::Insert(mut insert) = self.query_or_dml()? else { return Err(expected) };
        insert.text = source.from(start).into();
        Ok(Work::Insert(insert))
    }
}
