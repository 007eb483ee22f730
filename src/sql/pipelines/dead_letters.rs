//! The table to which a pipeline sends the records that it can't take.

use arrow::array::RecordBatch;
use iceberg::spec::{NestedField, PrimitiveType};

use super::tables;
use super::writer::{Round, Writer};
use crate::auth::Privilege;
use crate::error::Result;
use crate::iceberg::cells::{self, row};
use crate::iceberg::commit::{Intent, Operation, Turn};
use crate::iceberg::write::Destination;
use crate::iceberg::{Table, types};
use crate::sql::transaction::{FullName, TableId, Transaction};
use crate::stream::Rejected;

fn columns() -> Vec<NestedField> {
    use PrimitiveType::*;
    let columns = [
        ("pipeline", String),
        ("position", String),
        ("error", String),
        ("record", Binary),
        ("failed_at", Timestamptz),
    ];
    columns.map(|(name, kind)| NestedField::optional(0, name, kind.into())).into()
}

pub async fn open(transaction: &mut Transaction, name: &FullName) -> Result<TableId> {
    if transaction.kind(name).await?.is_none() {
        return tables::create(transaction, name, columns(), &[]).await;
    }
    let (id, wanted) = (transaction.open(name, &[Privilege::Insert]).await?, columns());
    let own = transaction.draft(id).definition().schema().as_struct().fields();
    if !own
        .iter()
        .map(|it| (&it.name, &it.field_type))
        .eq(wanted.iter().map(|it| (&it.name, &it.field_type)))
    {
        bail!(TypeMismatch, "table \"{name}\" has other columns than a dead-letter table has");
    }
    Ok(id)
}

fn batch(table: &Table, pipeline: &str, rejected: &[Rejected]) -> Result<RecordBatch> {
    let now = table.io().now_ms() * 1000;
    let rows = rejected
        .iter()
        .map(|it| row![pipeline, &it.place, it.error.to_string(), &it.record[..], now]);
    cells::batch(&types::query_schema(table.schema())?, &Vec::from_iter(rows))
}

impl Writer<'_> {
    /// Writes the round's bad records so far, and gives their number.
    pub async fn write_rejected(&self, round: &mut Round) -> Result<usize> {
        let rejected = std::mem::take(&mut round.rejected);
        let Some(name) = self.job.definition.dead_letters.as_ref().filter(|_| !rejected.is_empty())
        else {
            return Ok(0);
        };
        // No commit is atomic with a Hudi table's, so they go first, and may come twice.
        let mut own = match self.job.hudi_target() {
            Some(_) => Some(self.job.begin().await?),
            None => None,
        };
        let transaction = own.as_mut().unwrap_or(&mut round.transaction);
        let id = open(transaction, name).await?;
        let table = transaction.draft(id).definition().clone();
        let (rows, to) = (
            batch(&table, &self.job.name, &rejected)?,
            Destination::new(&table, &transaction.files)?,
        );
        let files = self.job.engine().executor.write(&rows, &to).await?;
        transaction.push(id, [Operation::snapshot(&table, Intent::Append, files)]).await?;
        if let Some(own) = own {
            self.job.engine().spawn(own.commit(Turn::default())).await??;
        }
        Ok(rejected.len())
    }
}
