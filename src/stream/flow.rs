//! From a source's changes, through a query, to changes of its target.
//!
//! If the target's key is the source's, passed on as it is, a retraction needs only that key and
//! skips the query. Otherwise it is run through the query, to find the row that its insert made.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat_batches, interleave, take};
use arrow::datatypes::Schema;
use iceberg::spec::NestedFieldRef;

use super::changes::{Faults, isolating};
use super::{Changes, Kind, Rejected};
use crate::error::Result;
use crate::exec::RowWise;
use crate::iceberg::read::default_row;
use crate::iceberg::types;
use crate::iceberg::zone::Zone;

pub struct Flow<'a> {
    pub query: &'a RowWise,
    /// The target's columns, each with its column of the query's result if it has one.
    pub columns: Vec<(NestedFieldRef, Option<usize>)>,
    /// Places among `columns`.
    pub key: Vec<usize>,
    /// Places among the source's columns.
    pub source_key: Vec<usize>,
    pub zone: Zone,
    pub keeps_bad_records: bool,
}

impl Flow<'_> {
    /// The source's column that a column of the target is a copy of.
    fn origin(&self, at: usize) -> Option<usize> {
        self.query.origins[self.columns[at].1?]
    }

    pub fn passes_key_on(&self) -> bool {
        let origins: Option<BTreeSet<_>> = self.key.iter().map(|at| self.origin(*at)).collect();
        !self.key.is_empty() && origins == Some(self.source_key.iter().copied().collect())
    }

    /// Refuses what can't follow updates and deletes.
    pub fn check_retractions(&self, lacks_old_rows: Option<&str>) -> Result<()> {
        match lacks_old_rows {
            _ if self.passes_key_on() => Ok(()),
            Some(reason) => bail!(
                Unsupported,
                "the query groups, or doesn't pass the source's key on as the target's, so it needs \
                 the old rows of updates and deletes; {reason}"
            ),
            None if self.query.is_repeatable => Ok(()),
            None => bail!(
                Unsupported,
                "a query that joins or calls now() or random() can follow updates and deletes only \
                 if it passes the source's primary key on as the target's, and doesn't group"
            ),
        }
    }

    /// Runs the query, halving the rows until those that it refuses stand alone.
    async fn results(
        &self,
        changes: &Changes,
        faults: &mut Faults,
    ) -> Result<(RecordBatch, Vec<u32>)> {
        let all: Range<usize> = 0..changes.kinds.len();
        let (mut stretches, mut results, mut sources) = (vec![all], Vec::new(), Vec::new());
        while let Some(rows) =
            stretches.pop().filter(|_| self.keeps_bad_records || faults.is_empty())
        {
            match self.query.run(&changes.rows.slice(rows.start, rows.len())).await {
                Ok((result, from)) => {
                    results.push(result);
                    sources.extend(from.into_iter().map(|row| row + rows.start as u32));
                }
                Err(error) if !error.is_of_value() || rows.is_empty() => return Err(error),
                Err(error) if rows.len() == 1 => _ = faults.insert(rows.start, error),
                Err(_) => {
                    let middle = rows.start + rows.len() / 2;
                    stretches.extend([middle..rows.end, rows.start..middle]);
                }
            }
        }
        Ok((concat_batches(&self.query.schema, &results)?, sources))
    }

    /// `values` in the type of a column. `sources` has the source's row of each.
    fn converted(
        &self,
        at: usize,
        values: &ArrayRef,
        sources: &[u32],
        faults: &mut Faults,
    ) -> Result<ArrayRef> {
        let (field, mut own) = (types::query_field(&self.columns[at].0)?, Faults::new());
        let part = |start, length| {
            self.zone.convert(&values.slice(start, length), field.data_type(), field.name())
        };
        let converted = isolating(0..values.len(), field.data_type(), &part, &mut own)?;
        own.into_iter()
            .for_each(|(row, error)| _ = faults.entry(sources[row] as usize).or_insert(error));
        Ok(converted)
    }

    /// The columns of the target that a source's left-out values go to, by the source's row.
    fn unchanged(&self, changes: &Changes) -> Result<BTreeSet<(usize, usize)>> {
        let mut unchanged = BTreeSet::new();
        for (row, column) in &changes.unchanged {
            let copies = Vec::from_iter(
                (0..self.columns.len()).filter(|at| self.origin(*at) == Some(*column)),
            );
            if self.query.computed.contains(column) || (!copies.is_empty() && !self.passes_key_on())
            {
                let name = changes.rows.schema_ref().field(*column).name();
                return Err(lacking(name).context((changes.places)(*row)));
            }
            unchanged.extend(copies.into_iter().map(|at| (*row, at)));
        }
        Ok(unchanged)
    }

    /// Gives rows in the target's columns, and adds those that it refuses to `rejected`.
    pub async fn apply(&self, changes: &Changes, rejected: &mut Vec<Rejected>) -> Result<Changes> {
        let (by_key, mut faults) = (self.passes_key_on(), Faults::new());
        if changes.kinds.iter().any(|kind| *kind != Kind::Insert) {
            let is_bare = changes.kinds.iter().any(|kind| kind.lacks_old_row());
            self.check_retractions(is_bare.then_some("a change came without its old row"))?;
        }
        let unchanged = self.unchanged(changes)?;
        let is_run = |row: &usize| !by_key || !changes.kinds[*row].retracts();
        let run = Vec::from_iter((0..changes.kinds.len()).filter(is_run));
        let mut of_run = Faults::new();
        let (results, sources) =
            self.results(&changes.filter(|row| is_run(&row))?, &mut of_run).await?;
        faults.extend(of_run.into_iter().map(|(row, error)| (run[row], error)));
        let made = Vec::from_iter(sources.into_iter().map(|row| run[row as usize] as u32));

        // An update whose new row the query drops must still remove the old one.
        let removes = |row: &u32| {
            by_key
                && changes.kinds[*row as usize] != Kind::Insert
                && made.binary_search(row).is_err()
        };
        let removed = Vec::from_iter((0..changes.kinds.len() as u32).filter(removes));
        let parts = [&made, &removed];
        let mut order = Vec::from_iter(
            (0..2).flat_map(|part| (0..parts[part].len()).map(move |at| (part, at))),
        );
        let source = |(part, at): (usize, usize)| parts[part][at] as usize;
        order.sort_by_key(|place| source(*place));
        let kinds = Vec::from_iter(order.iter().map(|place| match changes.kinds[source(*place)] {
            kind if place.0 == 1 && !kind.retracts() => Kind::KeyDelete,
            kind => kind,
        }));

        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (at, (column, output)) in self.columns.iter().enumerate() {
            let field = types::query_field(column)?.with_nullable(true);
            let mut values = match output {
                Some(output) => self.converted(at, results.column(*output), &made, &mut faults)?,
                None => {
                    let default =
                        default_row(column, column.write_default.as_ref(), field.data_type())?;
                    take(&default, &UInt32Array::from_value(0, made.len()), None)?
                }
            };
            let is_key = self.key.contains(&at);
            if !removed.is_empty() {
                let gone = match self.origin(at) {
                    Some(origin) => {
                        let given = take(
                            changes.rows.column(origin),
                            &UInt32Array::from(removed.clone()),
                            None,
                        )?;
                        let mut ignored = Faults::new();
                        self.converted(
                            at,
                            &given,
                            &removed,
                            if is_key { &mut faults } else { &mut ignored },
                        )?
                    }
                    None => new_null_array(field.data_type(), removed.len()),
                };
                values = interleave(&[&values, &gone], &order)?;
            }
            let nulls =
                values.nulls().filter(|_| column.required || is_key).map(|nulls| !nulls.inner());
            for row in nulls.iter().flat_map(|nulls| nulls.set_indices()) {
                let from = source(order[row]);
                if (is_key || order[row].0 == 0) && !unchanged.contains(&(from, at)) {
                    let null = || {
                        err!(NotNull, "null value in column \"{}\", which is NOT NULL", column.name)
                    };
                    faults.entry(from).or_insert_with(null);
                }
            }
            fields.push(field);
            columns.push(values);
        }

        let sources: Arc<[usize]> = order.iter().map(|place| source(*place)).collect();
        let of_row = |(row, from): (usize, &usize)| {
            unchanged.range((*from, 0)..(*from + 1, 0)).map(move |(_, at)| (row, *at))
        };
        let (places, own) = (changes.places.clone(), sources.clone());
        let all = Changes {
            rows: RecordBatch::try_new(Schema::new(fields).into(), columns)?,
            unchanged: sources
                .iter()
                .enumerate()
                .filter(|(row, _)| !unchanged.is_empty() && !kinds[*row].retracts())
                .flat_map(of_row)
                .collect(),
            kinds,
            places: Arc::new(move |row| places(own[row])),
        };
        let good = all.filter(|row| faults.is_empty() || !faults.contains_key(&sources[row]))?;
        self.reject(changes, faults, rejected)?;
        Ok(good)
    }

    /// Adds the rows that have `faults` to `rejected`, or fails unless it keeps bad records.
    pub fn reject(
        &self,
        changes: &Changes,
        faults: Faults,
        rejected: &mut Vec<Rejected>,
    ) -> Result<()> {
        for (row, error) in faults {
            match changes.reject(row, error) {
                bad if self.keeps_bad_records => rejected.push(bad),
                bad => return Err(bad.into_error()),
            }
        }
        Ok(())
    }
}

pub fn lacking(column: &str) -> crate::error::Error {
    err!(
        Unsupported,
        "an update left out the large value of column \"{column}\", which the query needs; \
         set REPLICA IDENTITY FULL upstream"
    )
}
