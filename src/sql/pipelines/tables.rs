//! The tables that a pipeline makes, and fitting a query's result to a table that may have to grow.

use std::sync::Arc;

use arrow::datatypes::Schema;
use iceberg::spec::{NestedField, NestedFieldRef};

use super::definition::Filled;
use crate::auth::Privilege;
use crate::error::Result;
use crate::iceberg::define::Definition;
use crate::iceberg::evolve::{Change, ColumnChange, ColumnPath, Part};
use crate::iceberg::{Table, types};
use crate::sql::Engine;
use crate::sql::bind::shown_name;
use crate::sql::transaction::{FullName, TableId, Transaction};
use crate::stream::{Connector, widens};

/// A table's columns, each with its place in a query's result if it has one.
pub type Mapping = Vec<(NestedFieldRef, Option<usize>)>;

fn path(name: &str) -> ColumnPath {
    ColumnPath(vec![Part { name: name.into(), exact: true }])
}

/// It is never stored. It only gives a topic's rows the rules that a table's have.
pub fn topic_table(engine: &Engine, topic: &Connector) -> Result<Table> {
    let columns = topic.columns.iter().filter(|it| !topic.metadata.contains_key(&it.name)).cloned();
    let columns = columns
        .map(|it| NestedField { required: it.required || topic.key.contains(&it.name), ..it });
    let properties = [("format-version".into(), "3".into())].into();
    Definition { columns: columns.collect(), properties, ..Definition::default() }.create(
        &engine.io,
        &engine.data_dir,
        "topic",
    )
}

pub async fn create(
    transaction: &mut Transaction,
    name: &FullName,
    columns: Vec<NestedField>,
    key: &[String],
) -> Result<TableId> {
    if transaction.kind(name).await?.is_some() {
        bail!(DuplicateTable, "the pipeline needs to make table \"{name}\", which already exists");
    }
    let definition = Definition {
        columns,
        primary_key: key.iter().map(|it| path(it)).collect(),
        ..Definition::default()
    };
    let table = transaction
        .new_table(name, |io, parent| definition.create(io, parent, &name.object.name))
        .await;
    transaction.add(name, table.map_err(|error| error.context(format!("table \"{name}\"")))?)
}

/// Also gives the changes that the table needs to take all of the result.
pub fn mapping(
    table: &Table,
    filled: &[Filled],
    result: &Schema,
) -> Result<(Mapping, Vec<Change>)> {
    let fields = table.schema().as_struct().fields();
    let (mut mapping, mut changes): (Mapping, _) =
        (fields.iter().map(|it| (Arc::clone(it), None)).collect(), Vec::new());
    for (at, output) in result.fields().iter().enumerate() {
        let (known, name) =
            (filled.iter().find(|it| it.output == *output.name()), shown_name(output.name()));
        let kind = || types::from_arrow(output.data_type(), table.has_row_lineage());
        let place = match known {
            Some(known) => fields.iter().position(|field| field.id == known.field_id),
            None => {
                fields.iter().position(|field| field.name.to_lowercase() == name.to_lowercase())
            }
        };
        let Some(place) = place else {
            if known.is_some() {
                bail!(UndefinedColumn, "the target has lost the column that \"{name}\" went to");
            }
            let column = NestedField::optional(0, name, kind()?);
            changes.push(Change::Column(path(name), ColumnChange::Add(column, None)));
            continue;
        };
        let (field, is_taken) = (&fields[place], mapping[place].1.replace(at).is_some());
        if is_taken {
            bail!(
                DuplicateColumn,
                "the source's new column \"{name}\" has the name of one that the query fills"
            );
        } else if widens(&types::query_type(&field.field_type)?, output.data_type())
            && known.is_none_or(|known| known.kind != kind().ok())
        {
            changes.push(Change::Column(path(&field.name), ColumnChange::Retype(kind()?)));
        }
    }
    Ok((mapping, changes))
}

/// Changes the table as the result needs.
pub async fn fit(
    transaction: &mut Transaction,
    (id, name): (TableId, &FullName),
    filled: &[Filled],
    result: &Schema,
) -> Result<(Table, Mapping)> {
    for change in mapping(&transaction.current(id).await?, filled, result)?.1 {
        transaction.require(Privilege::Owner, &name.scope())?;
        let operations = change.operations(&transaction.current(id).await?).await?;
        transaction.push(id, operations).await?;
    }
    let table = transaction.current(id).await?;
    Ok((table.clone(), mapping(&table, filled, result)?.0))
}
