//! Telling a query on the catalogs from any other.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, ObjectName, Query, TableFactor, Visit, Visitor};

use super::definitions::{Definitions, definitions, key};
use super::{eval, kinds};
use crate::error::Result;
use crate::sql::syntax::{fold, idents};

struct Search<'a> {
    definitions: &'a Definitions,
    catalog: &'a str,
    ctes: Vec<String>,
    has_found: bool,
}

impl Search<'_> {
    fn note_call(&mut self, name: &ObjectName) {
        self.has_found |= key(&idents(name)).is_some_and(|key| {
            // DataFusion has an `array_remove` too.
            key.1 != "array_remove"
                && (self.definitions.functions.contains_key(&key) || eval::is_native(&key.1))
        });
    }
}

/// It breaks off at a user's table.
impl Visitor for Search<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.ctes.extend(
            query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| fold(&cte.alias.name)),
        );
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        match table {
            TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } => {
                self.note_call(name)
            }
            TableFactor::Table { name, .. } => match &idents(name)[..] {
                [only] if self.ctes.contains(&fold(only)) => {}
                [catalog, _, _] if fold(catalog) != self.catalog => return ControlFlow::Break(()),
                parts if self.definitions.relation(parts).is_some() => self.has_found = true,
                _ => return ControlFlow::Break(()),
            },
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Function(call) => self.note_call(&call.name),
            Expr::Cast { data_type, .. } if !self.has_found => {
                let spelled = data_type.to_string().to_lowercase();
                let may_be = spelled.starts_with("reg")
                    || ["oid", "oid[]", "name", "\"char\""].contains(&&*spelled);
                self.has_found = may_be && kinds::by_name(&spelled).is_some();
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// Whether it names a table, function or type of the catalogs of `catalog`, and no other table.
pub fn reads_only_catalogs(query: &Query, catalog: &str) -> Result<bool> {
    let mut search =
        Search { definitions: definitions()?, catalog, ctes: Vec::new(), has_found: false };
    Ok(query.visit(&mut search).is_continue() && search.has_found)
}
