//! An INSERT as a row-level change: when it matches rows by key, and what it then does with them.

use std::collections::HashSet;

use sqlparser::ast::{Ident, Query};

use super::target::{Handle, Written};
use crate::error::Result;
use crate::exec::rows::{
    Action, Clause, Duplicates, RowChange, RowSource, Target, When, find_columns,
};
use crate::iceberg::Table;
use crate::sql::parser::parse_expr;
use crate::sql::syntax::spell;

/// Rows that go to `table` as a row-level change: matched by key, or there only for RETURNING.
pub fn keyed(rows: Query, duplicates: Duplicates, on_match: Option<Clause>) -> RowChange {
    let insert = Clause::always(When::NotMatchedByTarget, Action::InsertAll);
    let source = RowSource::Keyed { rows: Box::new(rows), duplicates };
    RowChange {
        with: None,
        source,
        clauses: on_match.into_iter().chain([insert]).collect(),
        returning: Vec::new(),
    }
}

pub fn upsert(rows: Query, target: &Target) -> Result<RowChange> {
    let (table, mut clause) = (&target.table, Clause::always(When::Matched, Action::UpdateAll));
    let weighs_stored_rows = target.scan.hudi().is_none_or(|it| it.merges_by_event());
    if let (Some(at), Some(own), true) =
        (table.ordering_column()?, target.name.last(), weighs_stored_rows)
    {
        let [own, column] = [own, &table.schema().as_struct().fields()[at].name]
            .map(|it| spell(&Ident::with_quote('"', it)));
        clause.condition = Some(parse_expr(&format!(
            "{own}.{column} IS NULL OR excluded.{column} >= {own}.{column}"
        ))?);
    }
    Ok(keyed(rows, Duplicates::LastWins, Some(clause)))
}

pub fn upserts(written: &Written, table: &Table) -> Result<bool> {
    Ok(match &written.handle {
        Handle::Iceberg(_) => {
            table.properties()?.upsert && table.schema().identifier_field_ids().len() > 0
        }
        Handle::Hudi(layout) => layout.upserts(),
    })
}

/// Refuses a write by key unless the key is known, is at the top level, and is the one `named`.
pub fn check_key(target: &Target, named: &[Ident]) -> Result<()> {
    let schema = target.table.schema();
    let key: HashSet<i32> = target.key_ids.iter().copied().collect();
    if key.is_empty() {
        bail!(InvalidQuery, "ON CONFLICT needs a table with a PRIMARY KEY");
    }
    if target.key().len() != key.len() {
        bail!(Unsupported, "writing by key is not supported where the key is within a struct");
    }
    let fields = schema.as_struct().fields();
    if !named.is_empty()
        && find_columns(fields, named)?.iter().map(|at| fields[*at].id).collect::<HashSet<_>>()
            != key
    {
        bail!(InvalidQuery, "ON CONFLICT must name the primary key, ({})", target.key().join(", "));
    }
    Ok(())
}
