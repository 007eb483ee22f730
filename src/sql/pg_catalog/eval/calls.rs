//! Calls: of the functions in the `.sql` files, of those that give rows, and of any other.

use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName};

use super::expressions::list_of_rows;
use super::from::{Named, Scope};
use super::{Binder, Env, Relation, Term, uses_of};
use crate::error::Result;
use crate::iceberg::cells::Cell;
use crate::sql::parser::{Body, Definition};
use crate::sql::pg_catalog::definitions::{Key, PRIVATE, key};
use crate::sql::pg_catalog::kinds::{self, Type};
use crate::sql::syntax::idents;

/// `count(*)` has none.
pub fn arguments(list: &[FunctionArg]) -> Result<Vec<&Expr>> {
    let given = list.iter().filter(|one| **one != FunctionArg::Unnamed(FunctionArgExpr::Wildcard));
    let each = given.map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(value),
        other => bail!(Unsupported, "the argument {other} is not supported here"),
    });
    each.collect()
}

impl Binder<'_> {
    pub(super) fn function_key(&self, name: &ObjectName) -> Result<Key> {
        key(&idents(name))
            .filter(|key| key.0 != PRIVATE || self.is_trusted)
            .ok_or_else(|| err!(UndefinedFunction, "function {name} does not exist"))
    }

    fn defined(&self, key: &Key, count: usize) -> Option<&'static Definition> {
        self.definitions.functions.get(key)?.iter().find(|one| one.columns.len() == count)
    }

    pub(super) fn call(&mut self, call: &Function, whole: &Expr) -> Result<Term> {
        let key = self.function_key(&call.name)?;
        let list = match &call.args {
            FunctionArguments::Subquery(rows) => return list_of_rows(self.query(rows)?),
            FunctionArguments::None => return self.borrowed(whole),
            FunctionArguments::List(list) => list,
        };
        if let Some(term) = self.over_rows(&key.1, call, list)? {
            return Ok(term);
        }
        if call.over.is_some()
            || call.filter.is_some()
            || !call.within_group.is_empty()
            || !list.clauses.is_empty()
            || list.duplicate_treatment.is_some()
        {
            bail!(Unsupported, "{call} is not supported in a query on the catalogs");
        }
        let given = arguments(&list.args)?;
        if let Some(rows) = self.rows_of_call(&key, &given)? {
            return self.spread(rows);
        }
        match self.defined(&key, given.len()) {
            Some(definition) => {
                let given = self.exprs(given)?;
                self.value_of(definition, given)
            }
            None => self.native(&key, &given)?.map_or_else(|| self.borrowed(whole), Ok),
        }
    }

    /// `None` if `facts.sql` has no such function.
    pub(super) fn private_call(&mut self, name: &str, argument: Term) -> Result<Option<Term>> {
        let definition = self.defined(&(PRIVATE, name.into()), 1);
        definition.map(|definition| self.value_of(definition, vec![argument])).transpose()
    }

    /// Binds a definition's body, which sees `scopes` and none of the statement's.
    pub(super) fn within<T>(
        &mut self,
        scopes: Vec<Scope>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = (
            std::mem::replace(&mut self.scopes, scopes),
            std::mem::replace(&mut self.is_trusted, true),
        );
        let bound = bind(self);
        (self.scopes, self.is_trusted) = outer;
        bound
    }

    /// The arguments as the parameters' types, the slot that they go in, and the scope that names them.
    fn pass(
        &mut self,
        definition: &Definition,
        given: Vec<Term>,
    ) -> Result<(Vec<Term>, usize, Scope)> {
        let (slot, mut values, mut columns) = (self.slot(), Vec::new(), Vec::new());
        for (at, ((name, kind), value)) in definition.columns.iter().zip(given).enumerate() {
            let value = match kinds::of_sql(kind)? {
                Type::ANYELEMENT => value,
                kind => self.cast(value, &kind)?,
            };
            columns.push((name.clone(), Term::column(value.kind.clone(), slot, at)));
            values.push(value);
        }
        let tables = vec![Named::new(String::new(), columns)];
        Ok((values, slot, Scope { tables, ..Scope::default() }))
    }

    fn value_of(&mut self, definition: &Definition, given: Vec<Term>) -> Result<Term> {
        let Body::Value(body) = &definition.body else {
            bail!(Internal, "{} gives rows", definition.name)
        };
        let (values, slot, scope) = self.pass(definition, given)?;
        let body = self.within(vec![scope], |own| own.expr(body))?;
        Ok(Term::lazy(body.kind.clone(), values, move |values, env| {
            env.rows[slot] = Some(env.values(values)?.into());
            body.value(env)
        }))
    }

    /// `None` unless the function is one that gives rows.
    pub(super) fn rows_of_call(&mut self, key: &Key, given: &[&Expr]) -> Result<Option<Relation>> {
        if let Some(definition @ Definition { body: Body::Rows(body), .. }) =
            self.defined(key, given.len())
        {
            let given = self.exprs(given.iter().copied())?;
            let (values, slot, scope) = self.pass(definition, given)?;
            let body = self.within(vec![scope], |own| own.query(body))?;
            return Ok(Some(Relation::new(body.columns.clone(), uses_of(&values), move |env| {
                env.rows[slot] = Some(env.values(&values)?.into());
                Ok(body.rows(env)?.to_vec())
            })));
        }
        match (key.1.as_str(), given.len()) {
            ("unnest", 1..) => self.unnest(given).map(Some),
            ("generate_series", 2 | 3) => self.series(given).map(Some),
            _ => Ok(None),
        }
    }

    pub(super) fn unnest(&mut self, arrays: &[&Expr]) -> Result<Relation> {
        let arrays = self.exprs(arrays.iter().copied())?;
        let columns = arrays.iter().map(|array| match kinds::element(&array.kind) {
            Some(element) => Ok(("unnest".into(), element.clone())),
            None => bail!(TypeMismatch, "unnest needs an array, not {}", array.kind),
        });
        Ok(Relation::new(columns.collect::<Result<_>>()?, uses_of(&arrays), move |env| {
            let arrays = env.values(&arrays)?;
            let count = arrays.iter().map(|array| array.members().len()).max().unwrap_or(0);
            let item =
                |array: &Cell, at: usize| array.members().get(at).cloned().unwrap_or(Cell::Null);
            (0..count)
                .map(|at| env.keep(arrays.iter().map(|array| item(array, at)).collect()))
                .collect()
        }))
    }

    fn series(&mut self, given: &[&Expr]) -> Result<Relation> {
        let given = self.exprs(given.iter().copied())?;
        let (kind, ends) = self.unify(given)?;
        if !matches!(kind, Type::INT2 | Type::INT4 | Type::INT8) {
            bail!(Unsupported, "generate_series takes whole numbers in a query on the catalogs");
        }
        Ok(Relation::new(
            vec![("generate_series".into(), kind)],
            uses_of(&ends),
            move |env: &mut Env| {
                let numbers = env.values(&ends)?.iter().map(Cell::int).collect::<Option<Vec<_>>>();
                let (first, last, step) = match numbers.as_deref() {
                    Some([_, _, 0]) => bail!(InvalidArgument, "the step of a series can't be zero"),
                    Some(&[first, last]) => (first, last, 1),
                    Some(&[first, last, step]) => (first, last, step),
                    _ => return Ok(Vec::new()),
                };
                std::iter::successors(Some(first), |number| number.checked_add(step))
                    .take_while(|number| if step > 0 { *number <= last } else { *number >= last })
                    .map(|number| env.keep(vec![number.into()]))
                    .collect()
            },
        ))
    }
}
