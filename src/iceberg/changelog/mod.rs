//! The rows that commits removed and added.
//!
//! A step's changes are the live rows of one snapshot that the other lacks, found by comparing
//! their files and deletes. So it doesn't matter how a writer expressed them, and the two snapshots
//! need not be neighbours.

mod difference;
mod history;
mod net;
mod pairing;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub use self::history::{Step, steps_between, steps_since};
use super::Table;
use super::deletes::Reserve;
use super::read::{Batches, Column};
use crate::error::Result;

pub const CHANGE_TYPE: &str = "_change_type";

/// Makes a claim on memory, which lasts until it is dropped.
pub type Claims = Arc<dyn Fn() -> Arc<Reserve> + Send + Sync>;
/// Rows in the table's current columns, each with its kind.
pub type Changed = BoxStream<'static, Result<(RecordBatch, Vec<ChangeType>)>>;
/// The rows that a step may remove, or those that it may add. Each call reads them anew.
pub type Side = Arc<dyn Fn() -> Batches + Send + Sync>;
type Sides = dyn Fn(Step) -> BoxFuture<'static, Result<[Option<Side>; 2]>> + Send + Sync;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeType {
    Insert,
    Delete,
    UpdateBefore,
    UpdateAfter,
}

impl ChangeType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Delete => "DELETE",
            Self::UpdateBefore => "UPDATE_BEFORE",
            Self::UpdateAfter => "UPDATE_AFTER",
        }
    }
}

/// A table, and how to read its changes.
#[derive(Clone)]
pub struct Changelog {
    pub table: Table,
    /// The columns by which deletes and inserts pair up as updates. It may be empty.
    pub key: Vec<usize>,
    pub claims: Claims,
    /// For a table of another format, for which `table` only stands in.
    pub sides: Option<Arc<Sides>>,
}

impl Changelog {
    pub fn new(table: Table, claims: Claims) -> Self {
        Self { key: table.key_columns(), table, claims, sides: None }
    }

    fn columns(&self) -> Vec<Column> {
        self.table.schema().as_struct().fields().iter().cloned().map(Column::Field).collect()
    }

    /// That of [`Self::labelled`].
    pub fn schema(&self) -> Result<SchemaRef> {
        let mut fields = Column::schema(&self.columns(), &self.table)?.fields().to_vec();
        for (name, kind) in [
            (CHANGE_TYPE, DataType::Utf8),
            ("_change_ordinal", DataType::Int32),
            ("_commit_snapshot_id", DataType::Int64),
        ] {
            if fields.iter().any(|field| field.name() == name) {
                bail!(DuplicateColumn, "the table has a column \"{name}\" of its own");
            }
            fields.push(Field::new(name, kind, true).into());
        }
        Ok(Schema::new(fields).into())
    }

    /// The changes of `steps`, which are numbered from `first`.
    pub fn labelled(&self, steps: Vec<Step>, first: i32) -> Result<Batches> {
        let (log, schema) = (self.clone(), self.schema()?);
        let of_step = move |(ordinal, step): (i32, Step)| {
            let schema = schema.clone();
            log.changes(step).map(move |changed| {
                let (rows, types) = changed?;
                let labels: [ArrayRef; 3] = [
                    Arc::new(StringArray::from_iter_values(types.iter().map(|it| it.name()))),
                    Arc::new(Int32Array::from_value(ordinal, types.len())),
                    Arc::new(Int64Array::from(vec![step.after; types.len()])),
                ];
                Ok(RecordBatch::try_new(schema.clone(), [rows.columns(), &labels].concat())?)
            })
        };
        Ok(stream::iter((first..).zip(steps)).flat_map(of_step).boxed())
    }

    pub fn changes(&self, step: Step) -> Changed {
        stream::once(self.clone().difference(step)).try_flatten().boxed()
    }
}
