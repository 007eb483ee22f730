//! One SELECT: its rows are joined, grouped, numbered, spread, projected, sorted and made distinct.

use std::collections::{BTreeMap, HashSet};

use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, OrderByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind,
};
use tokio_postgres::types::Field;

use super::aggregates::{Aggregate, Numbering, Order};
use super::from::Scope;
use super::joins::{self, Joins, Step};
use super::{Binder, Env, Relation, Row, Term, outside, uses_of};
use crate::error::Result;
use crate::iceberg::cells::Cell;
use crate::sql::bind::name_of;
use crate::sql::pg_catalog::kinds::{Kind, Type};
use crate::sql::syntax::{fold, last_part};

/// As in Postgres.
const MAX_COLUMNS: usize = 1664;

/// Values that are computed before the select list, which reads them as the columns of a slot.
pub struct Ahead<T> {
    slot: usize,
    all: Vec<T>,
}

impl<T> Ahead<T> {
    pub fn add(&mut self, kind: Type, one: T) -> Term {
        self.all.push(one);
        Term::column(kind, self.slot, self.all.len() - 1)
    }
}

pub struct Extras {
    pub aggregates: Ahead<Aggregate>,
    pub numberings: Ahead<Numbering>,
    /// The calls in the select list that give rows.
    sets: Ahead<Relation>,
}

/// Joined rows, each as what some slots held.
pub struct Frames<'a> {
    slots: &'a [usize],
    all: Vec<Vec<Option<Row>>>,
}

impl Frames<'_> {
    fn empty(&self) -> Self {
        Self { slots: self.slots, all: Vec::new() }
    }

    fn note(&mut self, env: &mut Env) -> Result<()> {
        self.all.push(self.slots.iter().map(|slot| env.rows[*slot].clone()).collect());
        env.count((self.slots.len() + 2) * size_of::<Row>())
    }

    fn restore(&self, at: usize, env: &mut Env) {
        for (place, slot) in self.slots.iter().enumerate() {
            env.rows[*slot] = self.all.get(at).and_then(|frame| frame[place].clone());
        }
    }

    pub fn each(
        &self,
        env: &mut Env,
        mut visit: impl FnMut(usize, &mut Env) -> Result<()>,
    ) -> Result<()> {
        (0..self.all.len()).try_for_each(|at| {
            self.restore(at, env);
            visit(at, env)
        })
    }
}

struct Selection {
    steps: Vec<Step>,
    slots: Vec<usize>,
    extras: Extras,
    /// `None` unless it aggregates.
    groups: Option<Vec<Term>>,
    having: Option<Term>,
    outputs: Vec<Term>,
    order: Order,
    distinct_on: Option<Vec<Term>>,
}

impl Selection {
    fn grouped<'a>(&self, frames: Frames<'a>, keys: &[Term], env: &mut Env) -> Result<Frames<'a>> {
        let mut groups = BTreeMap::from_iter(keys.is_empty().then(|| (Vec::new(), frames.empty())));
        frames.each(env, |_, env| {
            groups.entry(env.values(keys)?).or_insert_with(|| frames.empty()).note(env)
        })?;
        let (mut kept, aggregates) = (frames.empty(), &self.extras.aggregates);
        for group in groups.values() {
            let values =
                aggregates.all.iter().map(|one| one.of(group, env)).collect::<Result<_>>()?;
            group.restore(0, env);
            env.rows[aggregates.slot] = Some(env.keep(values)?);
            if self.having.as_ref().map_or(Ok(Some(true)), |test| test.truth(env))? == Some(true) {
                kept.note(env)?;
            }
        }
        Ok(kept)
    }

    fn rows(&self, env: &mut Env) -> Result<Vec<Row>> {
        let mut frames = Frames { slots: &self.slots, all: Vec::new() };
        joins::run(&self.steps, env, &mut |env| frames.note(env))?;
        if let Some(keys) = &self.groups {
            frames = self.grouped(frames, keys, env)?;
        }
        let Extras { numberings, sets, .. } = &self.extras;
        let numbers =
            numberings.all.iter().map(|one| one.of(&frames, env)).collect::<Result<Vec<_>>>()?;
        let mut rows = Vec::new();
        frames.each(env, |at, env| {
            env.rows[numberings.slot] =
                Some(numbers.iter().map(|column| column[at].into()).collect());
            let spread = sets.all.iter().map(|set| set.rows(env)).collect::<Result<Vec<_>>>()?;
            for at in 0..spread.iter().map(|set| set.len()).max().unwrap_or(1) {
                let values = spread.iter().map(|set| match set.get(at).map(|row| &row[..]) {
                    None => Cell::Null,
                    Some([only]) => only.clone(),
                    Some(record) => Cell::Nested(record.into()),
                });
                env.rows[sets.slot] = Some(values.collect());
                let identity =
                    self.distinct_on.as_ref().map(|terms| env.values(terms)).transpose()?;
                let row = env.values(&self.outputs)?;
                rows.push((env.values(&self.order.keys)?, (identity, env.keep(row)?)));
            }
            Ok(())
        })?;
        let mut seen = HashSet::new();
        let is_first = |(identity, row): (Option<Vec<Cell>>, Row)| {
            identity.is_none_or(|own| seen.insert(own)).then_some(row)
        };
        Ok(self.order.sorted(rows).filter_map(is_first).collect())
    }
}

impl Binder<'_> {
    /// `what` is the call that needs them.
    pub(super) fn extras(&mut self, what: &str) -> Result<&mut Extras> {
        let extras = self.scopes.last_mut().and_then(|scope| scope.extras.as_mut());
        extras.ok_or_else(|| err!(Grouping, "{what} is not allowed here"))
    }

    /// A call in the select list that gives rows. Several columns make a record.
    pub(super) fn spread(&mut self, rows: Relation) -> Result<Term> {
        let kind = match &rows.columns[..] {
            [(_, only)] => only.clone(),
            all => {
                let fields = all.iter().map(|(name, kind)| Field::new(name.clone(), kind.clone()));
                Type::new(
                    "record".into(),
                    Type::RECORD.oid(),
                    Kind::Composite(fields.collect()),
                    String::new(),
                )
            }
        };
        Ok(self.extras("a function that gives rows")?.sets.add(kind, rows))
    }

    pub(super) fn select(&mut self, select: &Select, order: &[OrderByExpr]) -> Result<Relation> {
        if select.qualify.is_some()
            || select.top.is_some()
            || !select.sort_by.is_empty()
            || !select.cluster_by.is_empty()
            || !select.lateral_views.is_empty()
        {
            bail!(Unsupported, "a query on the catalogs takes only Postgres's clauses");
        }
        let first = self.slots;
        self.scopes.push(Scope::default());
        let joins = self.joins(&select.from, select.selection.as_ref())?;
        self.project(first, joins, Some(select), order)
    }

    pub(super) fn sorted(&mut self, rows: Relation, order: &[OrderByExpr]) -> Result<Relation> {
        let first = self.slots;
        self.scopes.push(Scope::default());
        let joins = self.enter(String::new(), rows, None)?;
        self.project(first, joins, None, order)
    }

    fn star(&mut self, table: Option<String>) -> Result<Vec<(String, Term)>> {
        let tables = &self.scope()?.tables;
        let meant: Vec<_> = tables
            .iter()
            .filter(|own| table.as_ref().is_none_or(|name| own.name == *name))
            .collect();
        match table {
            Some(name) if meant.is_empty() => {
                bail!(UndefinedTable, "there is no table \"{name}\" in FROM")
            }
            None if meant.is_empty() || meant.iter().any(|own| !own.merged.is_empty()) => {
                bail!(Unsupported, "* needs a FROM without USING in a query on the catalogs")
            }
            _ => Ok(meant.into_iter().flat_map(|own| own.columns.clone()).collect()),
        }
    }

    fn outputs(&mut self, items: &[SelectItem]) -> Result<Vec<(String, Term)>> {
        let mut outputs = Vec::new();
        for item in items {
            if outputs.len() > MAX_COLUMNS {
                bail!(TooComplex, "a query on the catalogs may select {MAX_COLUMNS} columns");
            }
            match item {
                SelectItem::UnnamedExpr(expr) => outputs.push((name_of(expr), self.expr(expr)?)),
                SelectItem::ExprWithAlias { expr, alias } => {
                    outputs.push((fold(alias), self.expr(expr)?))
                }
                SelectItem::Wildcard(options) if options.to_string().is_empty() => {
                    outputs.extend(self.star(None)?)
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) if options.to_string().is_empty() => outputs.extend(self.star(last_part(table))?),
                other => bail!(Unsupported, "{other} is not supported in a query on the catalogs"),
            }
        }
        Ok(outputs)
    }

    /// An output column by its number or name, or else an expression.
    fn key(&mut self, expr: &Expr, outputs: &[(String, Term)]) -> Result<Term> {
        match expr {
            Expr::Value(number) if let Ok(number) = number.to_string().parse::<usize>() => {
                let output = outputs.get(number.wrapping_sub(1));
                output.map(|(_, term)| term.clone()).ok_or_else(|| {
                    err!(InvalidQuery, "position {number} is not in the select list")
                })
            }
            Expr::Identifier(name)
                if let Some((_, term)) = outputs.iter().find(|(own, _)| *own == fold(name)) =>
            {
                Ok(term.clone())
            }
            other => self.expr(other),
        }
    }

    /// Ends the innermost scope, whose slots start at `first`. No `select` means `SELECT *`.
    fn project(
        &mut self,
        first: usize,
        joins: Joins,
        select: Option<&Select>,
        order: &[OrderByExpr],
    ) -> Result<Relation> {
        self.scope()?.extras = Some(Extras {
            aggregates: Ahead { slot: self.slot(), all: Vec::new() },
            numberings: Ahead { slot: self.slot(), all: Vec::new() },
            sets: Ahead { slot: self.slot(), all: Vec::new() },
        });
        let outputs = match select {
            Some(select) => self.outputs(&select.projection)?,
            None => self.star(None)?,
        };
        let keys = order.iter().map(|key| self.key(&key.expr, &outputs)).collect::<Result<_>>()?;
        let order = Order::new(keys, order);
        let having = select.and_then(|select| select.having.as_ref());
        let having = having.map(|test| self.typed(test, &Type::BOOL)).transpose()?;
        let groups = match select.map(|select| &select.group_by) {
            None => Vec::new(),
            Some(GroupByExpr::All(_)) => {
                bail!(Unsupported, "GROUP BY ALL is not supported in a query on the catalogs")
            }
            // Here an input column comes before an output column of its name.
            Some(GroupByExpr::Expressions(keys, _)) => (keys.iter())
                .map(|key| match key {
                    Expr::Identifier(_) => self.expr(key).or_else(|_| self.key(key, &outputs)),
                    _ => self.key(key, &outputs),
                })
                .collect::<Result<_>>()?,
        };
        let distinct_on = match select.and_then(|select| select.distinct.as_ref()) {
            None | Some(Distinct::All) => None,
            Some(Distinct::Distinct) => {
                Some(outputs.iter().map(|(_, term)| term.clone()).collect())
            }
            Some(Distinct::On(keys)) => {
                Some(keys.iter().map(|key| self.key(key, &outputs)).collect::<Result<Vec<_>>>()?)
            }
        };
        let Some(Scope { extras: Some(extras), tables, .. }) = self.scopes.pop() else {
            bail!(Internal, "a SELECT has lost its scope")
        };

        let (columns, outputs): (_, Vec<_>) =
            outputs.into_iter().map(|(name, term)| ((name, term.kind.clone()), term)).unzip();
        let mut uses = uses_of(
            outputs.iter().chain(&order.keys).chain(&having).chain(distinct_on.iter().flatten()),
        );
        uses.extend(extras.numberings.all.iter().flat_map(Numbering::uses));
        uses.extend(extras.sets.all.iter().flat_map(|set| set.uses.clone()));
        let aggregates =
            !groups.is_empty() || having.is_some() || !extras.aggregates.all.is_empty();
        let grouped = uses_of(&groups);
        for table in tables.iter().filter(|_| aggregates) {
            let is_in = |set: &super::Uses, term: &Term| term.uses.is_subset(set);
            let has_key =
                table.columns.iter().any(|(name, term)| name == "oid" && is_in(&grouped, term));
            if let Some((name, _)) = table
                .columns
                .iter()
                .find(|(_, term)| !has_key && is_in(&uses, term) && !is_in(&grouped, term))
            {
                bail!(Grouping, "column \"{name}\" must be in GROUP BY or in an aggregate");
            }
        }
        uses.extend(
            extras
                .aggregates
                .all
                .iter()
                .flat_map(Aggregate::uses)
                .chain(grouped)
                .chain(joins.uses()),
        );

        let slots = [joins.slots(), vec![extras.aggregates.slot]].concat();
        let (steps, groups) = (joins.into_steps()?, aggregates.then_some(groups));
        let selection =
            Selection { steps, slots, extras, groups, having, outputs, order, distinct_on };
        Ok(Relation::new(columns, outside(uses, first), move |env| selection.rows(env)))
    }
}
