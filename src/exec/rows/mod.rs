//! Row-level changes. One plan serves DELETE, UPDATE, MERGE and upserts:
//!
//! scan the target with `_file` and `_pos` → join the source → choose each row's clause →
//! (effect, position, new row) → [`sink`].
//!
//! The scan reads only the columns that the statement uses. In copy-on-write mode, a second pass
//! then copies what is left of the files that lost a row.

mod join;
mod plan;
mod run;
pub(super) mod sink;
mod syntax;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{Column as ColumnName, TableReference};
use datafusion::logical_expr::Expr;
use iceberg::spec::NestedFieldRef;

use self::sink::Layout;
pub use self::syntax::{Action, Clause, Duplicates, RowChange, RowSource, When};
pub use self::values::{find_columns, find_name};
use super::{InsertColumns, Plan, TableScan};
use crate::error::Result;
use crate::iceberg::Table;

pub(super) const CLAUSE: &str = "chosen clause";

/// Those of the plan that come before the new row.
const LEADING_COLUMNS: usize = 5;

/// The table that a statement changes.
#[derive(Debug, Clone)]
pub struct Target {
    /// It offers `_file` and `_pos`.
    pub scan: Arc<TableScan>,
    /// Its definition.
    pub table: Table,
    /// The ids of the fields of its key.
    pub key_ids: Vec<i32>,
    /// What the statement calls it.
    pub name: Vec<String>,
    /// For keyed rows: where their values go.
    pub columns: InsertColumns,
}

impl Target {
    fn reference(&self) -> Result<TableReference> {
        Ok(match &self.name[..] {
            [.., catalog, schema, table] => TableReference::full(&**catalog, &**schema, &**table),
            [schema, table] => TableReference::partial(&**schema, &**table),
            [table] => TableReference::bare(&**table),
            [] => bail!(Internal, "a table has no name"),
        })
    }

    fn column(&self, name: &str) -> Result<Expr> {
        Ok(Expr::Column(ColumnName::new(Some(self.reference()?), name)))
    }

    fn fields(&self) -> &[NestedFieldRef] {
        self.table.schema().as_struct().fields()
    }

    /// The columns of the primary key.
    pub fn key(&self) -> Vec<&str> {
        self.fields()
            .iter()
            .filter(|field| self.key_ids.contains(&field.id))
            .map(|field| field.name.as_str())
            .collect()
    }
}

#[derive(Debug)]
pub struct RowPlan {
    plan: Plan,
    inner: Option<Box<Plan>>,
    scan: Arc<TableScan>,
    layout: Layout,
    /// A DELETE with no RETURNING, whose WHERE alone decides which rows go.
    only_deletes: bool,
}

impl RowPlan {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn target(&self) -> &Arc<TableScan> {
        &self.scan
    }

    /// Those of the columns of the rows that it writes.
    pub fn origins(&self, sources: &[super::Source]) -> Vec<super::Origin> {
        match &self.inner {
            Some(rows) => rows.origins(sources),
            None if self.layout.writes_rows => {
                self.plan.origins(sources).split_off(LEADING_COLUMNS)
            }
            None => Vec::new(),
        }
    }

    pub fn param_types(&self) -> Result<BTreeMap<usize, DataType>> {
        let mut types = self.plan.param_types()?;
        types.extend(self.inner.as_deref().map(Plan::param_types).transpose()?.unwrap_or_default());
        Ok(types)
    }

    /// The columns of RETURNING, if there is one.
    pub fn returning(&self) -> Result<Option<SchemaRef>> {
        if self.layout.returning.is_empty() {
            return Ok(None);
        }
        let schema = self.plan.schema()?;
        let fields = schema.fields().iter().rev().zip(self.layout.returning.iter().rev()).rev();
        let fields =
            fields.map(|(field, name)| field.as_ref().clone().with_name(name).with_nullable(true));
        Ok(Some(Arc::new(Schema::new(fields.collect::<Vec<_>>()))))
    }
}
