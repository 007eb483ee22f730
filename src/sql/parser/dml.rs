//! Queries, INSERT, UPDATE, DELETE and MERGE.

use sqlparser::ast::{
    Expr, Ident, SelectItem, TableWithJoins, With, helpers::attached_token::AttachedToken,
};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::error::Result;
use crate::exec::rows::{Action, Clause, RowChange, RowSource, When};
use crate::iceberg::commit::RowStatement;
use crate::sql::syntax::{Change, Insert, Name, OnConflict, Statement};

const DML: [&str; 4] = ["INSERT", "UPDATE", "DELETE", "MERGE"];

impl Cursor {
    pub(super) fn query_or_dml(&mut self) -> Result<Statement> {
        let with = if self.with_leads_to_dml() { Some(self.with()?) } else { None };
        if self.take("INSERT") {
            return self.insert(with);
        }
        let (statement, (table, alias), source, clauses) = if self.take("DELETE") {
            self.expect("FROM")?;
            let target = self.target()?;
            let source = RowSource::Filter {
                tables: self.tables_after("USING")?,
                condition: self.after("WHERE", Self::expr)?,
            };
            (
                RowStatement::Delete,
                target,
                source,
                vec![Clause::always(When::Matched, Action::Delete)],
            )
        } else if self.take("UPDATE") {
            let target = self.target()?;
            self.expect("SET")?;
            let clause = Clause::always(When::Matched, self.assignments()?);
            let source = RowSource::Filter {
                tables: self.tables_after("FROM")?,
                condition: self.after("WHERE", Self::expr)?,
            };
            (RowStatement::Update, target, source, vec![clause])
        } else if self.take("MERGE") {
            self.take("INTO");
            let target = self.target()?;
            self.expect("USING")?;
            let table = Box::new(self.inner.parse_table_and_joins()?);
            self.expect("ON")?;
            (
                RowStatement::Merge,
                target,
                RowSource::Merge { table, on: self.expr()? },
                self.merge_clauses()?,
            )
        } else if *self.peek(0) == Token::LParen
            || ["SELECT", "WITH", "VALUES", "SUBSCRIBE"].iter().any(|word| self.sees(word))
        {
            return Ok(Statement::Query(Box::new(self.query()?)));
        } else {
            return Err(self.expected("a statement"));
        };
        let rows = RowChange { with, source, clauses, returning: self.returning()? };
        Ok(Statement::Change(Box::new(Change { statement, table, alias, rows })))
    }

    /// Whether a WITH comes next, and what follows its last parenthesis is DML.
    fn with_leads_to_dml(&self) -> bool {
        let mut depth = 0;
        let start = self.inner.index();
        let tokens = (start..)
            .map(|at| &self.inner.token_at(at).token)
            .take_while(|token| **token != Token::EOF);
        self.sees("WITH")
            && tokens.zip(start + 1..).any(|(token, next)| {
                depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
                let is_dml = |word: &str| DML.iter().any(|dml| dml.eq_ignore_ascii_case(word));
                depth == 0
                    && *token == Token::RParen
                    && is_dml(&self.inner.token_at(next).token.to_string())
            })
    }

    fn with(&mut self) -> Result<With> {
        self.expect("WITH")?;
        let recursive = self.take("RECURSIVE");
        let cte_tables = self.list(|cursor| Ok(cursor.inner.parse_cte()?))?;
        Ok(With { with_token: AttachedToken::empty(), recursive, cte_tables })
    }

    fn target(&mut self) -> Result<(Name, Option<Ident>)> {
        let name = self.name()?;
        let goes_on = ["USING", "WHERE", "SET", "RETURNING", "LIMIT", "ORDER"]
            .iter()
            .any(|word| self.sees(word));
        let has_alias = self.take("AS") || (matches!(self.peek(0), Token::Word(_)) && !goes_on);
        Ok((name, has_alias.then(|| self.ident()).transpose()?))
    }

    fn tables_after(&mut self, word: &str) -> Result<Vec<TableWithJoins>> {
        let tables = self.after(word, |cursor| {
            cursor.list(|cursor| Ok(cursor.inner.parse_table_and_joins()?))
        })?;
        Ok(tables.unwrap_or_default())
    }

    fn returning(&mut self) -> Result<Vec<SelectItem>> {
        let items = self.after("RETURNING", |cursor| {
            cursor.list(|cursor| Ok(cursor.inner.parse_select_item()?))
        })?;
        Ok(items.unwrap_or_default())
    }

    /// What follows SET: `a = 1, s.x = 2, (b, c) = (3, 4)`.
    fn assignments(&mut self) -> Result<Action> {
        let groups = self.list(|cursor| {
            let several = *cursor.peek(0) == Token::LParen;
            let names = if several { cursor.parenthesized(Self::name)? } else { vec![cursor.name()?] };
            cursor.expect_token(&Token::Eq)?;
            if several && cursor.opens_query() {
                bail!(Unsupported, "assigning several columns from one subquery is not supported; use UPDATE … FROM");
            }
            let values: Vec<Expr> = if several { cursor.parenthesized(Self::expr)? } else { vec![cursor.expr()?] };
            if names.len() != values.len() {
                bail!(Syntax, "SET has {} values for {} columns", values.len(), names.len());
            }
            Ok(names.into_iter().map(|name| name.0).zip(values))
        })?;
        Ok(Action::Update(groups.into_iter().flatten().collect()))
    }

    fn merge_clauses(&mut self) -> Result<Vec<Clause>> {
        let (mut clauses, mut unconditional) = (Vec::<Clause>::new(), Vec::<When>::new());
        while clauses.is_empty() || self.sees("WHEN") {
            self.expect("WHEN")?;
            let when = if self.take("NOT MATCHED BY SOURCE") {
                When::NotMatchedBySource
            } else if self.take_any(&["NOT MATCHED BY TARGET", "NOT MATCHED"]) {
                When::NotMatchedByTarget
            } else {
                self.expect("MATCHED").map(|()| When::Matched)?
            };
            if unconditional.contains(&when) {
                bail!(
                    Syntax,
                    "a WHEN clause can never be reached, since an earlier one of its kind has no condition"
                );
            }
            let condition = self.after("AND", Self::expr)?;
            unconditional.extend(condition.is_none().then_some(when));
            self.expect("THEN")?;
            clauses.push(Clause { when, condition, action: self.merge_action(when)? });
        }
        Ok(clauses)
    }

    fn merge_action(&mut self, when: When) -> Result<Action> {
        if self.take("DO NOTHING") {
            return Ok(Action::Nothing);
        }
        if when == When::NotMatchedByTarget {
            self.expect("INSERT")?;
            if self.take_token(&Token::Mul) {
                return Ok(Action::InsertAll);
            }
            let columns = self.maybe_parenthesized(|cursor| {
                cursor.name().map(|mut name| name.0.swap_remove(name.0.len() - 1))
            })?;
            self.expect("VALUES")?;
            return Ok(Action::Insert { columns, values: self.parenthesized(Self::expr)? });
        }
        if self.take("DELETE") {
            return Ok(Action::Delete);
        }
        if !self.take("UPDATE SET") {
            return Err(self.expected("UPDATE SET, DELETE or DO NOTHING"));
        }
        if when == When::Matched && self.take_token(&Token::Mul) {
            Ok(Action::UpdateAll)
        } else {
            self.assignments()
        }
    }

    fn insert(&mut self, with: Option<With>) -> Result<Statement> {
        let overwrite = self.take("OVERWRITE");
        if !self.take("INTO") && !overwrite {
            return Err(self.expected("INTO or OVERWRITE"));
        }
        self.take("TABLE");
        let (table, alias) = (self.name()?, self.after("AS", Self::ident)?);
        let static_value = |cursor: &mut Self| {
            Ok((cursor.ident()?, cursor.take_token(&Token::Eq).then(|| cursor.expr()).transpose()?))
        };
        let partition = self
            .after("PARTITION", |cursor| cursor.parenthesized(static_value))?
            .unwrap_or_default();
        let columns =
            if self.opens_query() { Vec::new() } else { self.maybe_parenthesized(Self::ident)? };
        self.refuse(&["BY NAME", "DEFAULT VALUES", "REPLACE WHERE", "OVERRIDING"], "INSERT …")?;
        let mut rows = self.query()?;
        if with.is_some() && std::mem::replace(&mut rows.with, with).is_some() {
            bail!(Unsupported, "an INSERT can have one WITH, before or after the table's name");
        }
        let on_conflict = self.after("ON CONFLICT", Self::on_conflict)?;
        let returning = self.returning()?;
        Ok(Statement::Insert(Box::new(Insert {
            text: Default::default(),
            table,
            alias,
            overwrite,
            partition,
            columns,
            rows,
            on_conflict,
            returning,
        })))
    }

    fn on_conflict(&mut self) -> Result<OnConflict> {
        let key = self.maybe_parenthesized(Self::ident)?;
        self.refuse(&["ON CONSTRAINT", "WHERE"], "ON CONFLICT …")?;
        if self.take("DO NOTHING") {
            return Ok(OnConflict { key, clause: Clause::always(When::Matched, Action::Nothing) });
        }
        self.expect("DO UPDATE SET")?;
        let action = self.assignments()?;
        Ok(OnConflict {
            key,
            clause: Clause {
                when: When::Matched,
                action,
                condition: self.after("WHERE", Self::expr)?,
            },
        })
    }
}
