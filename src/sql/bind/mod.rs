//! Binding: making a syntax tree ready for DataFusion's planner.
//!
//! A first pass ([`gather`]) finds the tables and refuses the clauses that the planner would
//! ignore. Each table is then resolved once, to the version that the transaction sees. A second
//! pass ([`columns`]) fits column names to those tables, and names the output columns.

mod chains;
mod clauses;
mod columns;
mod date_patterns;
mod gather;
mod hudi;
mod naming;
mod rewrites;
mod sources;
mod spark;
mod streams;
mod views;

use std::ops::ControlFlow;

use arrow::array::ArrayRef;
use sqlparser::ast::{
    Expr, Query, Select, VisitMut, VisitorMut, With, visit_expressions, visit_expressions_mut,
};

use self::columns::FitColumns;
use self::gather::Gather;
pub use self::hudi::Streaming;
pub use self::naming::{name_of, shown_name, unique_name};
pub use self::streams::{ChangeRange, StreamUse, Streams, Unbounded};
pub use self::views::Expansion;
use super::statements::Context;
use crate::error::{Error, Result};
use crate::exec::rows::{RowChange, RowSource, Target};
use crate::exec::{Planner, Source, Sources};

/// Marks the names of real tables, as against those of common table expressions. The parser never
/// gives this quote, and the planner takes a name in any quotes as it stands.
const TABLE_QUOTE: char = '[';

fn finished(flow: ControlFlow<Error>) -> Result<()> {
    flow.break_value().map_or(Ok(()), Err)
}

/// Refuses the clauses that [`gather`] does, and names columns before their expressions are rewritten.
struct Tableless;

impl VisitorMut for Tableless {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        gather::flow(clauses::query(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        naming::name_items(&mut select.projection);
        gather::flow(clauses::select(select))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        gather::flow(clauses::expr(expr))
    }
}

impl Context<'_> {
    pub(super) async fn bind_query(&mut self, query: &mut Query) -> Result<Planner> {
        self.bind(query, None, None).await
    }

    pub(super) async fn bind_change(
        &mut self,
        change: &mut RowChange,
        target: &Target,
    ) -> Result<Planner> {
        change.with.iter_mut().for_each(rewrites::name_recursive_columns);
        if let RowSource::Filter { condition: Some(condition), .. } = &mut change.source {
            rewrites::row_memberships(condition)?;
        }
        let with = change.with.clone();
        let planner = self.bind(change, with.as_ref(), Some(target)).await?;
        naming::name_items(&mut change.returning);
        Ok(planner)
    }

    /// The value of an expression that reads no table, as one row.
    pub(super) fn constant(&self, expr: &Expr) -> Result<ArrayRef> {
        let mut expr = expr.clone();
        finished(visit_expressions(&expr, |part| gather::flow(clauses::expr(part))))?;
        self.rewrite(&mut expr)?;
        self.planner(Sources::new()).constant(expr)
    }

    pub(super) fn planner(&self, sources: Sources) -> Planner {
        Planner::new(
            &self.engine.executor,
            sources,
            self.params.clone(),
            self.settings.tactics(self.joins),
            self.settings.zone(),
        )
    }

    /// The part of binding that doesn't depend on tables.
    pub(super) fn respell_for_catalogs(&self, query: &mut Query) -> Result<()> {
        finished(query.visit(&mut Tableless))?;
        self.rewrite(query)
    }

    fn rewrite(&self, tree: &mut impl VisitMut) -> Result<()> {
        _ = tree.visit(&mut chains::Balance);
        finished(visit_expressions_mut(tree, |expr| {
            gather::flow(spark::expr(expr).and_then(|()| rewrites::expr(expr, self)))
        }))
    }

    /// `with` is a WITH that `tree` starts with and that belongs to no query in it.
    async fn bind(
        &mut self,
        tree: &mut impl VisitMut,
        with: Option<&With>,
        target: Option<&Target>,
    ) -> Result<Planner> {
        let mut gather = Gather::new(with);
        finished(tree.visit(&mut gather))?;
        let copies = gather.copies();
        self.views.add(copies.of_expressions)?;
        let Gather { references, hidden, .. } = gather;

        let (mut sources, mut fit) = (Sources::new(), FitColumns::default());
        let mut labels = std::collections::HashMap::new();
        for (at, (key, reference)) in references.into_iter().enumerate() {
            let uses = copies.of_references.get(&at).unwrap_or(&1);
            let views_before = self.views.count();
            let resolved = self.resolve(&reference, &hidden).await?;
            // A view is planned once, but its plan is copied to each place that names it.
            self.views.add((self.views.count() - views_before) * (uses - 1))?;
            if labels
                .insert(key.clone(), resolved.label.clone())
                .is_some_and(|other| other != resolved.label)
            {
                bail!(
                    Ambiguous,
                    "\"{}\" is used for two tables whose names differ only in case; quote them",
                    key.join(".")
                );
            }
            fit.add_table(key.clone(), &resolved.source, resolved.hidden);
            sources.insert(key, resolved.source);
        }
        if let Some(target) = target {
            fit.add_target(&target.name, &Source::table(&target.scan));
        }
        finished(tree.visit(&mut fit))?;
        self.rewrite(tree)?;
        Ok(self.planner(sources))
    }
}
