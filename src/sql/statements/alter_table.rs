//! ALTER TABLE, and a column's DEFAULT.

use std::ops::ControlFlow;

use iceberg::spec::{Literal, NestedField};
use sqlparser::ast::{Expr, visit_expressions};

use super::Context;
use crate::auth::Privilege;
use crate::catalog::ObjectKind;
use crate::error::Result;
use crate::iceberg::evolve::{self, Change, ColumnChange};
use crate::iceberg::{convert, defaults, types};
use crate::sql::syntax::{Alteration, Name};

impl Context<'_> {
    pub(super) async fn alter_table(
        &mut self,
        name: &Name,
        if_exists: bool,
        alterations: &[Alteration],
    ) -> Result<()> {
        let Some(found) = self.table_if_exists(name, if_exists).await? else { return Ok(()) };
        self.transaction.will_write(&found.catalog)?;
        if let [Alteration { change: Change::Column(path, ColumnChange::Comment(comment)), .. }] =
            alterations
            && self.transaction.kind(&found).await? == Some(ObjectKind::View)
        {
            let view = self.transaction.load_view(&found, Privilege::Owner).await?;
            let id = path.field(view.metadata().current_schema())?.id;
            return self
                .transaction
                .put_view(&found, &view.with_comment(id, comment.clone(), self.engine.io.now_ms())?)
                .await;
        }
        if self.transaction.kind(&found).await? == Some(ObjectKind::Hudi) {
            return Box::pin(self.alter_hudi(&found, alterations)).await;
        }
        let id = self.transaction.open(&found, &[Privilege::Owner]).await?;
        let only_columns = alterations.iter().all(|each| matches!(each.change, Change::Column(..)));
        let base = self.transaction.current(id).await?;
        let (mut table, mut pending) = (base.clone(), None);
        for Alteration { change, default, is_optional, .. } in alterations {
            let mut change = change.clone();
            if let Change::Column(path, change) = &mut change {
                let (existing, adds) =
                    (path.field(table.schema()), matches!(change, ColumnChange::Add(..)));
                if *is_optional && existing.is_ok() == adds {
                    let state = if adds { "already exists" } else { "does not exist" };
                    self.notices.push(format!("column \"{path}\" {state}, skipping"));
                    continue;
                }
                match (change, default) {
                    (ColumnChange::Add(field, _), Some(value)) => {
                        field.write_default = self.default_value(value, field)?
                    }
                    (ColumnChange::Default(new), Some(value)) => {
                        *new = self.default_value(value, &*existing?)?
                    }
                    _ => {}
                }
            }
            let operations = change.operations(&table).await?;
            if only_columns {
                for operation in operations {
                    table = operation.preview(&table, &base)?;
                    pending = Some(evolve::in_one_schema(
                        pending.into_iter().chain([operation]).collect(),
                    ));
                }
            } else {
                self.transaction.push(id, operations).await?;
                table = self.transaction.current(id).await?;
            }
        }
        self.transaction.push(id, pending).await
    }

    /// Iceberg stores a value, so a function such as `now()` would be frozen where it should be
    /// called for each row.
    pub(super) fn default_value(
        &self,
        value: &Expr,
        column: &NestedField,
    ) -> Result<Option<Literal>> {
        let varies = visit_expressions(value, |part| match part {
            Expr::Function(_)
            | Expr::Identifier(_)
            | Expr::CompoundIdentifier(_)
            | Expr::Subquery(_) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        if varies.is_break() {
            bail!(
                Unsupported,
                "the DEFAULT of column \"{}\" must be a constant, and is {value}",
                column.name
            );
        }
        let value = self.constant(value)?;
        match column.field_type.as_primitive_type() {
            _ if value.logical_null_count() > 0 => Ok(None),
            Some(kind) => {
                let to = types::primitive_type(kind);
                convert::check(value.data_type(), &to, &column.name)?;
                defaults::literal(
                    &self.settings.zone().convert(&value, &to, &column.name)?,
                    kind,
                    &column.name,
                )
                .map(Some)
            }
            None => bail!(
                Unsupported,
                "column \"{}\" is {}, which can't have a DEFAULT",
                column.name,
                types::sql_name(&column.field_type)
            ),
        }
    }
}
