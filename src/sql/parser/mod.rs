//! The statement parser. No one dialect has Spark's, Flink's and Postgres's spellings together, so
//! statements are parsed here, and sqlparser parses the queries and expressions within them.

mod access;
mod alter_table;
mod columns;
mod copy;
mod create_table;
mod cursor;
mod definitions;
mod dialect;
mod dml;
#[cfg(test)]
mod fuzz;
mod layout;
mod optimizing;
mod parsed;
mod postgres;
mod prepared;
mod respell;
mod session;
mod streams;
mod tokens;
mod upkeep;
mod views;

use sqlparser::ast::{Expr, Query};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use self::cursor::Cursor;
pub(super) use self::cursor::check_name;
pub(super) use self::definitions::{Body, Definition, parse_definitions};
use self::dialect::within_steps;
pub(super) use self::layout::RewriteOrder;
pub use self::parsed::Parsed;
pub(super) use self::postgres::{RESERVED_WORDS, quote_ident};
pub(super) use self::respell::VERSION_MARK;
use self::respell::respell;
pub(super) use self::streams::{HINT_MARK, SUBSCRIBE_MARK, parse_hint};
use self::tokens::Source;
pub use self::tokens::split;
use super::syntax::{Control, Name, Statement, fold};
use crate::catalog::Properties;
use crate::error::Result;
use crate::iceberg::evolve::IfExists;

const NAMESPACE: &[&str] = &["SCHEMA", "DATABASE", "NAMESPACE"];
const MAX_SHOWN_CHARS: usize = 4096;

/// Every statement of `sql`, or the first error.
pub fn parse(sql: &str) -> Result<Vec<Parsed>> {
    let (mut source, mut whole) = (Source::new(sql), Source::new(sql));
    let parse_one = |mut tokens: Vec<TokenWithSpan>| {
        source.end = tokens.last().map_or(Location::empty(), |last| last.span.end);
        whole.end = source.end;
        let text = whole.from(tokens.first().map_or(Location::empty(), |first| first.span.start));
        let (parameters, outline) =
            (tokens::number_parameters(&mut tokens)?, tokens::outline(&tokens));
        let mut cursor = Cursor::new(respell(tokens));
        let mut statement = cursor.statement(&mut source, parameters)?;
        if !cursor.at_end() {
            return Err(cursor.expected("the end of the statement"));
        }
        if parameters > 0 && matches!(statement, Statement::View { .. }) {
            bail!(Unsupported, "a view's query can't have parameters");
        }
        if let Statement::Insert(insert) = &mut statement
            && !matches!(*insert.rows.body, sqlparser::ast::SetExpr::Values(_))
        {
            insert.text = text.into();
        }
        let text: String = match cursor.is_private {
            true => statement.command().tag(0),
            false => text.chars().take(MAX_SHOWN_CHARS).collect(),
        };
        // Those of PREPARE belong to the statement within.
        let parameters =
            if matches!(statement, Statement::Prepare { .. }) { 0 } else { parameters };
        Ok(Parsed { statement, parameters, outline, text: text.into() })
    };
    within_steps(sql, || tokens::statements(sql)?.into_iter().map(parse_one).collect())
}

/// A piece of SQL that was given as a string, all of which `item` must take.
fn parse_whole<T>(text: &str, item: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    within_steps(text, || {
        let mut statements = tokens::statements(text)?.into_iter();
        let mut cursor = Cursor::new(respell(statements.next().unwrap_or_default()));
        let parsed = item(&mut cursor)?;
        if !cursor.at_end() || statements.next().is_some() {
            return Err(cursor.expected("the end of the text"));
        }
        Ok(parsed)
    })
}

pub(super) fn parse_expr(text: &str) -> Result<Expr> {
    parse_whole(text, Cursor::expr)
}

pub(super) fn parse_query(text: &str) -> Result<Query> {
    parse_whole(text, Cursor::query)
}

pub(super) fn parse_order(text: &str) -> Result<RewriteOrder> {
    parse_whole(text, Cursor::rewrite_order)
}

pub(super) fn parse_name(text: &str) -> Result<Name> {
    parse_whole(text, Cursor::name).map_err(|_| err!(InvalidArgument, "'{text}' is not a name"))
}

impl Cursor {
    fn statement(&mut self, source: &mut Source<'_>, parameters: usize) -> Result<Statement> {
        if let Some(access) = self.access()? {
            Ok(Statement::Access(access.into()))
        } else if let Some(statement) = self.pipeline_statement(source)? {
            Ok(statement)
        } else if let Some(statement) = self.optimizing()? {
            Ok(Statement::Optimizing(statement))
        } else if self.take("EXPLAIN") {
            self.explain()
        } else if self.take("CREATE") {
            self.create(source)
        } else if self.take("REPLACE TABLE") {
            self.create_table(IfExists::ReplaceOrFail, false)
        } else if self.take("DROP") {
            self.drop_something()
        } else if self.take("ALTER TABLE") {
            self.alter_table()
        } else if self.take("ALTER VIEW") {
            self.alter_view(source)
        } else if self.take("COMMENT ON") {
            self.comment_on()
        } else if self.take("TRUNCATE") {
            self.take("TABLE");
            let names = self.list(Self::name)?;
            self.refuse(&["PARTITION"], "TRUNCATE …")?;
            Ok(Statement::Truncate(names))
        } else if let Some(statement) = self.upkeep()? {
            Ok(statement)
        } else if self.take("COPY") {
            self.copy()
        } else if let Some(statement) = self.prepared_or_cursor(parameters)? {
            Ok(statement)
        } else if let Some(control) = self.control()? {
            Ok(Statement::Control(control))
        } else if let Some(statement) = self.session_statement()? {
            Ok(statement)
        } else {
            self.refuse(&["ALTER"], "this kind of")?;
            self.query_or_dml()
        }
    }

    fn explain(&mut self) -> Result<Statement> {
        let (mut analyze, mut verbose) =
            (self.take("ANALYZE"), self.take_any(&["VERBOSE", "EXTENDED"]));
        if *self.peek(0) == Token::LParen && !self.opens_query() {
            self.parenthesized(|cursor| {
                let option = cursor.text()?.to_uppercase();
                *match option.as_str() {
                    "ANALYZE" => &mut analyze,
                    "VERBOSE" => &mut verbose,
                    _ => bail!(Unsupported, "the EXPLAIN option {option} is not supported"),
                } = true;
                Ok(())
            })?;
        }
        Ok(Statement::Explain { analyze, verbose, statement: Box::new(self.query_or_dml()?) })
    }

    /// Whether the parenthesis that comes next has a query in it.
    fn opens_query(&self) -> bool {
        *self.peek(1) == Token::LParen
            || ["SELECT", "WITH", "VALUES"].iter().any(|word| self.is_word_at(1, word))
    }

    fn create(&mut self, source: &mut Source<'_>) -> Result<Statement> {
        let views = [
            ("OR REPLACE VIEW", IfExists::Replace),
            ("VIEW IF NOT EXISTS", IfExists::Skip),
            ("VIEW", IfExists::Fail),
        ];
        if let Some((_, if_exists)) = views.into_iter().find(|(words, _)| self.take(words)) {
            return self.create_view(if_exists, source);
        }
        for (words, is_temporary) in [
            ("TABLE", false),
            ("TEMP TABLE", true),
            ("TEMPORARY TABLE", true),
            ("LOCAL TEMPORARY TABLE", true),
        ] {
            if self.take(&format!("OR REPLACE {words}")) {
                return self.create_table(IfExists::Replace, is_temporary);
            } else if self.take(words) {
                let if_exists =
                    if self.take("IF NOT EXISTS") { IfExists::Skip } else { IfExists::Fail };
                return self.create_table(if_exists, is_temporary);
            }
        }
        let is_catalog = self.take("CATALOG");
        self.is_private = is_catalog;
        if !is_catalog && !self.take_any(NAMESPACE) {
            self.take("OR REPLACE");
            let others = [
                "TEMP",
                "TEMPORARY",
                "EXTERNAL",
                "GLOBAL",
                "RECURSIVE",
                "MATERIALIZED",
                "INDEX",
                "UNIQUE",
                "FUNCTION",
            ];
            self.refuse(&others, "CREATE")?;
            return Err(self.expected("TABLE, VIEW, SCHEMA, CATALOG or PIPELINE"));
        }
        let if_not_exists = self.take("IF NOT EXISTS");
        let mut name = if is_catalog { Name(vec![self.ident()?]) } else { self.name()? };
        let mut properties = Properties::new();
        for (words, key) in [("COMMENT", "comment"), ("LOCATION", "location")] {
            properties
                .extend(self.after(words, Self::string)?.map(|value| (key.to_owned(), value)));
        }
        if self.take_any(&["WITH DBPROPERTIES", "WITH PROPERTIES", "WITH"]) {
            self.properties(&mut properties)?;
        }
        Ok(match is_catalog {
            true => {
                Statement::CreateCatalog { name: name.0.swap_remove(0), if_not_exists, properties }
            }
            false => Statement::CreateNamespace { name, if_not_exists, properties },
        })
    }

    /// A view is not tied to what it reads, so for a table or a view CASCADE and RESTRICT mean the same.
    fn drop_something(&mut self) -> Result<Statement> {
        if self.take("TABLE") {
            let (if_exists, names) = (self.take("IF EXISTS"), self.list(Self::name)?);
            self.take_any(&["CASCADE", "RESTRICT"]);
            Ok(Statement::DropTables { names, if_exists, purge: self.take("PURGE") })
        } else if self.take("VIEW") {
            let (if_exists, names) = (self.take("IF EXISTS"), self.list(Self::name)?);
            self.take_any(&["CASCADE", "RESTRICT"]);
            Ok(Statement::DropViews { names, if_exists })
        } else if self.take("CATALOG") {
            let (if_exists, name) = (self.take("IF EXISTS"), self.ident()?);
            self.refuse(&["CASCADE"], "DROP CATALOG …")?;
            Ok(Statement::DropCatalog { name, if_exists })
        } else if self.take_any(NAMESPACE) {
            let (if_exists, name) = (self.take("IF EXISTS"), self.name()?);
            Ok(Statement::DropNamespace {
                name,
                if_exists,
                cascade: !self.take("RESTRICT") && self.take("CASCADE"),
            })
        } else {
            self.refuse(&["MATERIALIZED", "INDEX", "FUNCTION"], "DROP")?;
            Err(self.expected("TABLE, VIEW, SCHEMA, CATALOG or PIPELINE"))
        }
    }

    fn control(&mut self) -> Result<Option<Control>> {
        let savepoint = |cursor: &mut Self| {
            cursor.take("SAVEPOINT");
            cursor.ident().map(|name| fold(&name))
        };
        let control = if self.take_any(&["BEGIN", "START TRANSACTION"]) {
            self.take_any(&["WORK", "TRANSACTION"]);
            Control::Begin(self.transaction_mode()?)
        } else if self.take_any(&["COMMIT", "END"]) {
            self.take_any(&["WORK", "TRANSACTION"]);
            Control::Commit
        } else if self.take_any(&["ROLLBACK", "ABORT"]) {
            self.take_any(&["WORK", "TRANSACTION"]);
            self.after("TO", savepoint)?.map_or(Control::Rollback, Control::RollbackTo)
        } else if self.sees("SAVEPOINT") {
            Control::Savepoint(savepoint(self)?)
        } else if self.take("RELEASE") {
            Control::Release(savepoint(self)?)
        } else {
            return Ok(None);
        };
        Ok(Some(control))
    }
}
