//! The second pass: fitting column names to the tables that were resolved.
//!
//! The planner folds an unquoted name to lower case. Where a table has the column under another
//! spelling, the name is replaced by that spelling in quotes. And `*` is told to leave out the
//! hidden columns that a table offers because the statement names them elsewhere.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use sqlparser::ast::*;

use super::{TABLE_QUOTE, naming};
use crate::error::{Error, Result};
use crate::exec::Source;
use crate::sql::syntax::{fold, last_part};

/// Names by their lower case.
#[derive(Debug, Default)]
struct Spellings(HashMap<String, BTreeSet<String>>);

impl Spellings {
    fn add(&mut self, name: &str) {
        self.0.entry(name.to_lowercase()).or_default().insert(name.into());
    }

    fn add_field(&mut self, field: &Field) {
        self.add(field.name());
        match field.data_type() {
            DataType::Struct(members) => members.iter().for_each(|member| self.add_field(member)),
            DataType::List(inner) | DataType::Map(inner, _) => self.add_field(inner),
            _ => {}
        }
    }

    /// An exact match wins, then the name in lower case, then the only spelling there is.
    fn fit(&self, ident: &mut Ident) {
        let lower = ident.value.to_lowercase();
        let Some(known) = self.0.get(&lower).filter(|_| ident.quote_style.is_none()) else {
            return;
        };
        let only = known.first().filter(|_| known.len() == 1);
        if let Some(name) =
            known.get(&ident.value).or(known.get(&lower)).or(only).filter(|name| **name != lower)
        {
            *ident = Ident::with_quote('"', name);
        }
    }
}

#[derive(Default)]
pub struct FitColumns {
    /// By the planner's name for the table: its columns, and the hidden ones among them.
    tables: HashMap<Vec<String>, (Arc<Spellings>, Vec<String>)>,
    /// The columns of the table that each qualifier was last seen to stand for.
    qualified: HashMap<String, Arc<Spellings>>,
    /// The columns of the tables of each SELECT that is being visited, outermost first.
    selects: Vec<Vec<Arc<Spellings>>>,
    all: Spellings,
}

/// Every table in a FROM clause, those within parentheses too.
fn relations(from: &[TableWithJoins]) -> Vec<&TableFactor> {
    let direct = from.iter().flat_map(|item| {
        std::iter::once(&item.relation).chain(item.joins.iter().map(|join| &join.relation))
    });
    let nested = |factor| match factor {
        &TableFactor::NestedJoin { ref table_with_joins, alias: None } => {
            relations(std::slice::from_ref(table_with_joins))
        }
        other => vec![other],
    };
    direct.flat_map(nested).collect()
}

/// The name that qualifies a table's columns.
pub fn qualifier(factor: &TableFactor) -> Option<ObjectName> {
    use TableFactor::*;
    match factor {
        Table { name, alias: None, args: None, .. } => Some(name.clone()),
        Table { alias, .. }
        | Derived { alias, .. }
        | UNNEST { alias, .. }
        | NestedJoin { alias, .. }
        | Function { alias, .. } => Some(vec![alias.as_ref()?.name.clone()].into()),
        _ => None,
    }
}

fn constraint(join: &mut Join) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match &mut join.join_operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) => Some(on),
        Semi(on) | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on) | RightAnti(on) => {
            Some(on)
        }
        _ => None,
    }
}

impl FitColumns {
    fn learn(&mut self, source: &Source) -> Arc<Spellings> {
        let mut own = Spellings::default();
        for field in source.schema().fields() {
            own.add_field(field);
            self.all.add_field(field);
        }
        Arc::new(own)
    }

    pub fn add_table(&mut self, key: Vec<String>, source: &Source, hidden: Vec<String>) {
        let own = self.learn(source);
        self.tables.insert(key, (own, hidden));
    }

    pub fn add_target(&mut self, name: &[String], source: &Source) {
        let own = self.learn(source);
        self.qualified.extend(name.last().map(|last| (last.clone(), own.clone())));
        self.qualified.insert("excluded".into(), own);
    }

    fn table(&self, factor: &TableFactor) -> Option<&(Arc<Spellings>, Vec<String>)> {
        let TableFactor::Table { name, .. } = factor else { return None };
        let part = |part: &ObjectNamePart| {
            part.as_ident().filter(|ident| ident.quote_style == Some(TABLE_QUOTE)).map(fold)
        };
        self.tables.get(&name.0.iter().map(part).collect::<Option<Vec<_>>>()?)
    }

    fn note_qualifier(&mut self, factor: &TableFactor) {
        if let Some(name) = qualifier(factor).as_ref().and_then(last_part) {
            match self.table(factor).map(|(own, _)| own.clone()) {
                Some(own) => self.qualified.insert(name, own),
                None => self.qualified.remove(&name),
            };
        }
    }

    fn fit_name(&self, name: &mut ObjectName) {
        if let Some(ObjectNamePart::Identifier(last)) = name.0.last_mut() {
            self.all.fit(last);
        }
    }

    fn hide_columns(&self, select: &mut Select) -> Result<()> {
        let merges_columns =
            select.from.iter_mut().flat_map(|item| &mut item.joins).filter_map(constraint).fold(
                [false; 2],
                |seen, on| {
                    [
                        seen[0] || matches!(on, JoinConstraint::Using(_)),
                        seen[1] || matches!(on, JoinConstraint::Natural),
                    ]
                },
            );
        let hidden =
            |factor: &TableFactor| self.table(factor).map_or(&[][..], |(_, hidden)| hidden);
        let tables = relations(&select.from);
        if tables.iter().all(|factor| hidden(factor).is_empty()) {
            return Ok(());
        }
        let unsupported = || {
            err!(
                Unsupported,
                "with a hidden column such as _file, list a join's columns and join with ON"
            )
        };
        if merges_columns[1] {
            return Err(unsupported());
        }
        let star_of = |factor: &TableFactor, mut options: WildcardAdditionalOptions| {
            let mut names: Vec<_> =
                hidden(factor).iter().map(|name| Ident::with_quote('"', name)).collect();
            match (&mut options.opt_exclude, &mut options.opt_except) {
                (Some(ExcludeSelectItem::Single(own)), _) => {
                    names.extend(own.0.iter().filter_map(|p| p.as_ident().cloned()))
                }
                (Some(ExcludeSelectItem::Multiple(own)), _) => {
                    names.extend(own.iter().filter_map(|n| n.0.last()?.as_ident().cloned()))
                }
                (_, Some(own)) => names
                    .extend(own.additional_elements.iter().chain([&own.first_element]).cloned()),
                (None, None) => {}
            }
            options.opt_exclude = None;
            options.opt_except = names.pop().map(|first_element| ExceptSelectItem {
                first_element,
                additional_elements: names,
            });
            Ok(SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(
                    qualifier(factor).ok_or_else(unsupported)?,
                ),
                options,
            ))
        };
        let mut items = Vec::new();
        for item in std::mem::take(&mut select.projection) {
            match item {
                SelectItem::Wildcard(options)
                    if tables.len() > 1
                        && (merges_columns[0] || !options.to_string().is_empty()) =>
                {
                    return Err(unsupported());
                }
                SelectItem::Wildcard(options) => {
                    items.extend(
                        tables
                            .iter()
                            .map(|factor| star_of(factor, options.clone()))
                            .collect::<Result<Vec<_>>>()?,
                    );
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(ref name),
                    ref options,
                ) => {
                    let is_named = |factor: &&&TableFactor| {
                        qualifier(factor).as_ref().and_then(last_part) == last_part(name)
                    };
                    let own = tables
                        .iter()
                        .find(is_named)
                        .map(|factor| star_of(factor, options.clone()))
                        .transpose()?;
                    items.push(own.unwrap_or(item));
                }
                other => items.push(other),
            }
        }
        select.projection = items;
        Ok(())
    }
}

impl VisitorMut for FitColumns {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        relations(&select.from).into_iter().for_each(|factor| self.note_qualifier(factor));
        self.selects.push(
            relations(&select.from)
                .into_iter()
                .filter_map(|factor| Some(self.table(factor)?.0.clone()))
                .collect(),
        );
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } if alias.quote_style.is_some() => {
                    self.all.add(&alias.value)
                }
                // It must stay equal to the names that refer to it, which are fitted too.
                SelectItem::ExprWithAlias { alias, .. } => self.all.fit(alias),
                _ => {}
            }
        }
        for on in select.from.iter_mut().flat_map(|item| &mut item.joins).filter_map(constraint) {
            if let JoinConstraint::Using(names) = on {
                names.iter_mut().for_each(|name| self.fit_name(name));
            }
        }
        super::gather::flow(self.hide_columns(select))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.selects.pop();
        super::rewrites::qualify_using_columns(select);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        self.note_qualifier(factor);
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } = factor
        {
            alias.columns.iter_mut().for_each(|column| self.all.fit(&mut column.name));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let ctes = query.with.iter_mut().flat_map(|with| &mut with.cte_tables);
        ctes.flat_map(|cte| &mut cte.alias.columns)
            .for_each(|column| self.all.fit(&mut column.name));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        naming::name_columns(query);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Identifier(ident) => {
                let lower = ident.value.to_lowercase();
                let nearest = self
                    .selects
                    .last()
                    .into_iter()
                    .flatten()
                    .find(|table| table.0.contains_key(&lower));
                nearest.map_or(&self.all, |own| own).fit(ident);
            }
            Expr::CompoundIdentifier(parts) => {
                let table = parts[..parts.len() - 1]
                    .iter()
                    .position(|part| self.qualified.contains_key(&fold(part)));
                let own = table
                    .and_then(|at| self.qualified.get(&fold(&parts[at])))
                    .map_or(&self.all, |own| own);
                parts[table.map_or(0, |at| at + 1)..].iter_mut().for_each(|part| own.fit(part));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
