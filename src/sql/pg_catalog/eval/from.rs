//! FROM: what its items are, and the names that they bring into scope.

use sqlparser::ast::{
    BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor,
    TableWithJoins,
};

use super::calls::arguments;
use super::joins::{Condition, Joins};
use super::select::Extras;
use super::{Binder, Relation, Term};
use crate::error::Result;
use crate::iceberg::cells::Cell;
use crate::sql::parser::Body;
use crate::sql::pg_catalog::definitions::{Key, PRIVATE, key};
use crate::sql::pg_catalog::facts::oid_of_definition;
use crate::sql::pg_catalog::kinds::{self, Type};
use crate::sql::syntax::{Name, call_of, fold, idents, last_part};

/// In one FROM.
const MAX_TABLES: usize = 100;

/// An item of a FROM.
pub struct Named {
    pub name: String,
    pub columns: Vec<(String, Term)>,
    /// The columns that USING has merged into another item's.
    pub merged: Vec<String>,
    /// Its `tableoid`.
    oid: Option<i64>,
}

impl Named {
    pub fn new(name: String, columns: Vec<(String, Term)>) -> Self {
        Self { name, columns, merged: Vec::new(), oid: None }
    }
}

/// The names of one WITH or one SELECT.
#[derive(Default)]
pub struct Scope {
    pub ctes: Vec<(String, Relation)>,
    pub tables: Vec<Named>,
    /// There are none until the select list.
    pub extras: Option<Extras>,
}

pub fn renamed(mut rows: Relation, alias: &TableAlias) -> Result<Relation> {
    if alias.columns.len() > rows.columns.len() {
        bail!(
            InvalidQuery,
            "{} has {} columns, but more are named",
            alias.name,
            rows.columns.len()
        );
    }
    rows.columns
        .iter_mut()
        .zip(&alias.columns)
        .for_each(|((name, _), new)| *name = fold(&new.name));
    Ok(rows)
}

fn find(tables: &[Named], table: Option<&str>, column: &str) -> Result<Option<Term>> {
    let is_meant = |own: &&Named| {
        table.map_or(!own.merged.iter().any(|name| name == column), |name| own.name == name)
    };
    let mut found = tables.iter().filter(is_meant).flat_map(|own| {
        let oid =
            own.oid.filter(|_| column == "tableoid").map(|oid| Term::constant(Type::OID, oid));
        own.columns
            .iter()
            .filter(|(name, _)| name == column)
            .map(|(_, term)| term.clone())
            .chain(oid)
    });
    match (found.next(), found.next()) {
        (first, None) => Ok(first),
        _ => bail!(Ambiguous, "column reference \"{column}\" is ambiguous"),
    }
}

impl Binder<'_> {
    pub(super) fn scope(&mut self) -> Result<&mut Scope> {
        self.scopes.last_mut().ok_or_else(|| err!(Internal, "no query is being bound"))
    }

    pub(super) fn column(&self, parts: &[Ident]) -> Result<Term> {
        let name = Name(parts.into());
        let folded = name.folded();
        let (table, column) = match &folded[..] {
            [.., table, column] => (Some(table.as_str()), column.as_str()),
            only => (None, only.first().map_or("", String::as_str)),
        };
        let mut found = self.scopes.iter().rev().map(|scope| find(&scope.tables, table, column));
        found
            .find_map(Result::transpose)
            .unwrap_or_else(|| bail!(UndefinedColumn, "column \"{name}\" does not exist"))
    }

    /// The whole of a FROM, with the conditions of its WHERE.
    pub(super) fn joins(
        &mut self,
        from: &[TableWithJoins],
        filter: Option<&Expr>,
    ) -> Result<Joins> {
        let mut all = Joins::default();
        for item in from {
            all.append(self.joined(item)?);
        }
        filter.map_or(Ok(()), |filter| self.conditions(filter, &mut all.conditions))?;
        Ok(all)
    }

    fn conditions(&mut self, expr: &Expr, all: &mut Vec<Condition>) -> Result<()> {
        match expr {
            Expr::Nested(inner) => self.conditions(inner, all)?,
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                self.conditions(left, all)?;
                self.conditions(right, all)?;
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                all.push(Condition::equal(self.pair(left, right)?))
            }
            other => all.push(Condition::other(self.typed(other, &Type::BOOL)?)),
        }
        Ok(())
    }

    fn joined(&mut self, item: &TableWithJoins) -> Result<Joins> {
        use JoinOperator::*;
        let start = self.scope()?.tables.len();
        let mut left = self.factor(&item.relation)?;
        for join in &item.joins {
            let (middle, operator) = (self.scope()?.tables.len(), &join.join_operator);
            let mut right = self.factor(&join.relation)?;
            let (Join(on) | Inner(on) | CrossJoin(on) | Left(on) | LeftOuter(on) | Right(on)
            | RightOuter(on)) = operator
            else {
                bail!(Unsupported, "{join} is not supported in a query on the catalogs")
            };
            let is_right = matches!(operator, Right(_) | RightOuter(_));
            if is_right {
                std::mem::swap(&mut left, &mut right);
            }
            match on {
                JoinConstraint::None => {}
                JoinConstraint::On(condition) => {
                    self.conditions(condition, &mut right.conditions)?
                }
                JoinConstraint::Using(names) if !is_right => {
                    for name in names.iter().flat_map(idents) {
                        right.conditions.push(self.using(&fold(&name), start, middle)?);
                    }
                }
                _ => bail!(Unsupported, "{join} is not supported in a query on the catalogs"),
            }
            match operator {
                Join(_) | Inner(_) | CrossJoin(_) => left.append(right),
                _ => left.append_optional(right),
            }
        }
        Ok(left)
    }

    fn using(&mut self, name: &str, start: usize, middle: usize) -> Result<Condition> {
        let (left, right) = self.scope()?.tables[start..].split_at_mut(middle - start);
        let Some(pair) = [find(left, None, name)?, find(right, None, name)?].into_iter().collect()
        else {
            bail!(UndefinedColumn, "column \"{name}\" of USING is not on both sides")
        };
        right.iter_mut().for_each(|table| table.merged.push(name.into()));
        self.comparable(pair).map(Condition::equal)
    }

    fn factor(&mut self, factor: &TableFactor) -> Result<Joins> {
        let (mut oid, own_name) = (None, |name: &ObjectName| last_part(name).unwrap_or_default());
        let (name, rows, alias) = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joined(table_with_joins);
            }
            TableFactor::Table { name, args: None, alias, version: None, sample: None, .. } => {
                let rows;
                (rows, oid) = self.named(&idents(name))?;
                (own_name(name), rows, alias)
            }
            TableFactor::Table {
                name,
                args: Some(sqlparser::ast::TableFunctionArgs { args, .. }),
                alias,
                with_ordinality,
                version: None,
                sample: None,
                ..
            }
            | TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                let rows = match self.rows_of_call(&self.function_key(name)?, &arguments(args)?)? {
                    Some(rows) => rows,
                    None => {
                        let value = self.expr(&call_of(name.clone(), args.clone()))?;
                        let column = vec![(own_name(name), value.kind.clone())];
                        Relation::new(column, value.uses.clone(), move |env| {
                            Ok(vec![[value.value(env)?].into()])
                        })
                    }
                };
                (own_name(name), function_rows(rows, alias, *with_ordinality), alias)
            }
            TableFactor::UNNEST {
                array_exprs, alias, with_ordinality, with_offset: false, ..
            } => {
                let rows = self.unnest(&Vec::from_iter(array_exprs))?;
                ("unnest".into(), function_rows(rows, alias, *with_ordinality), alias)
            }
            TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let unseen =
                    if *lateral { Vec::new() } else { std::mem::take(&mut self.scope()?.tables) };
                let rows = self.query(subquery)?;
                self.scope()?.tables.extend(unseen);
                (String::new(), rows, alias)
            }
            other => bail!(Unsupported, "{other} is not supported in a query on the catalogs"),
        };
        let (name, rows) = match alias {
            Some(alias) => (fold(&alias.name), renamed(rows, alias)?),
            None => (name, rows),
        };
        self.enter(name, rows, oid)
    }

    /// Puts `rows` in the innermost scope.
    pub(super) fn enter(
        &mut self,
        name: String,
        rows: Relation,
        oid: Option<i64>,
    ) -> Result<Joins> {
        self.count(rows.columns.len())?;
        if self.scope()?.tables.len() == MAX_TABLES {
            bail!(TooComplex, "a query on the catalogs may join {MAX_TABLES} tables");
        }
        let slot = self.slot();
        let columns = rows.columns.iter().enumerate();
        let columns =
            columns.map(|(at, (name, kind))| (name.clone(), Term::column(kind.clone(), slot, at)));
        self.scope()?.tables.push(Named { oid, ..Named::new(name, columns.collect()) });
        Ok(Joins::of(slot, rows))
    }

    fn named(&mut self, parts: &[Ident]) -> Result<(Relation, Option<i64>)> {
        let mut ctes = self.scopes.iter().rev().flat_map(|scope| scope.ctes.iter().rev());
        if let [only] = parts
            && let Some((_, rows)) = ctes.find(|(name, _)| *name == fold(only))
        {
            return Ok((rows.clone(), None));
        }
        let known = key(parts).filter(|key| key.0 != PRIVATE || self.is_trusted);
        let Some((key, definition)) =
            known.and_then(|key| self.definitions.relations.get_key_value(&key))
        else {
            bail!(UndefinedTable, "table \"{}\" does not exist", Name(parts.into()))
        };
        let rows = match (self.bound.get(key), &definition.body) {
            (Some(rows), _) => rows.clone(),
            (None, Body::Rows(query)) => self.within(Vec::new(), |own| own.query(query))?,
            (None, _) => {
                let columns = definition
                    .columns
                    .iter()
                    .map(|(name, kind)| Ok((name.clone(), kinds::of_sql(kind)?)));
                stated_rows(key, columns.collect::<Result<_>>()?)
            }
        };
        self.bound.insert(key.clone(), rows.clone());
        Ok((rows, Some(oid_of_definition(key, definition))))
    }
}

/// A table outside `facts.sql` is empty.
fn stated_rows((schema, name): &'static Key, columns: Vec<(String, Type)>) -> Relation {
    let width = columns.len();
    Relation::new(columns, Default::default(), move |env| {
        let rows = env.facts.remove(name).filter(|_| *schema == PRIVATE).unwrap_or_default();
        if rows.iter().any(|row| row.len() != width) {
            bail!(Internal, "the rows of {schema}.{name} don't fit its columns");
        }
        Ok(rows.into_iter().map(Into::into).collect())
    })
}

/// A function's only column takes its alias for a name.
fn function_rows(mut rows: Relation, alias: &Option<TableAlias>, is_numbered: bool) -> Relation {
    if let ([(name, _)], Some(alias)) = (&mut rows.columns[..], alias) {
        *name = fold(&alias.name);
    }
    if !is_numbered {
        return rows;
    }
    let columns = [&rows.columns[..], &[("ordinality".into(), Type::INT8)]].concat();
    Relation::new(columns, rows.uses.clone(), move |env| {
        let given = rows.rows(env)?;
        (1i64..)
            .zip(&*given)
            .map(|(number, row)| env.keep([&row[..], &[Cell::from(number)]].concat()))
            .collect()
    })
}
