//! The end of a row-level plan. It notes which positions are gone, keeps the rows of RETURNING,
//! and passes on the rows to write.
//!
//! Its input is: clause number, `_file`, `_pos`, what is inherited, source row number; then the table's
//! columns if rows are written; then the columns of RETURNING.

use std::collections::HashMap;
use std::io::Seek;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Int32Type, Int64Type, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use super::{Action, LEADING_COLUMNS};
use crate::error::{Error, Result};
use crate::iceberg::portable::as_bitmap;
use crate::iceberg::read::Batches;

/// The rows of RETURNING wait for the commit, in a temporary file once they outgrow this.
const RETURNED_IN_MEMORY: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    None,
    Insert,
    Update,
    Delete,
    DuplicateKey,
}

impl Effect {
    pub fn of(action: &Action) -> Self {
        match action {
            Action::Update(_) | Action::UpdateAll => Self::Update,
            Action::Insert { .. } | Action::InsertAll => Self::Insert,
            Action::Delete => Self::Delete,
            Action::Nothing => Self::None,
        }
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Insert | Self::Update)
    }
}

/// Whether the join may match one target row more than once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Repeats {
    Allowed,
    Refused,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layout {
    /// By clause number.
    pub effects: Vec<Effect>,
    pub repeats: Repeats,
    /// An upsert replaces all the rows of a key, should the table hold several, by one.
    pub one_row_per_key: bool,
    pub writes_rows: bool,
    /// How many columns the table has.
    pub width: usize,
    /// The names of the columns of RETURNING.
    pub returning: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Positions {
    #[serde(with = "as_bitmap")]
    matched: RoaringTreemap,
    #[serde(with = "as_bitmap")]
    gone: RoaringTreemap,
}

/// What the rows that one sink has seen do to those of the table.
#[derive(Default, Serialize, Deserialize)]
pub struct Noted {
    files: HashMap<String, Positions>,
    pub affected: u64,
}

fn matched_twice() -> Error {
    err!(
        Cardinality,
        "a target row was matched by more than one source row; make the source unique on the join key"
    )
}

impl Noted {
    /// Two workers may have met the same row of the table.
    pub fn absorb(&mut self, other: Self) -> Result<()> {
        self.affected += other.affected;
        for (path, theirs) in other.files {
            let own = self.files.entry(path).or_default();
            if !own.matched.is_disjoint(&theirs.matched) {
                return Err(matched_twice());
            }
            self.affected -= own.gone.intersection_len(&theirs.gone);
            own.matched |= theirs.matched;
            own.gone |= theirs.gone;
        }
        Ok(())
    }

    /// The positions that are gone, by data file.
    pub fn take_gone(&mut self) -> HashMap<String, RoaringTreemap> {
        let gone = self.files.drain().map(|(path, file)| (path, file.gone));
        gone.filter(|(_, gone)| !gone.is_empty()).collect()
    }
}

pub struct Sink {
    layout: Layout,
    pub noted: Noted,
    written_source_rows: RoaringTreemap,
    returned: Option<(SchemaRef, StreamWriter<SpooledTempFile>)>,
}

impl Sink {
    pub fn new(layout: Layout, returning: Option<SchemaRef>) -> Result<Self> {
        let spool = |schema: SchemaRef| {
            StreamWriter::try_new(SpooledTempFile::new(RETURNED_IN_MEMORY), &schema)
                .map(|w| (schema, w))
        };
        let returned = returning.map(spool).transpose()?;
        Ok(Self {
            layout,
            noted: Noted::default(),
            written_source_rows: RoaringTreemap::new(),
            returned,
        })
    }

    /// Gives the rows to write: the table's columns, then what each inherits.
    pub fn take(&mut self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let (control, rest) = batch.columns().split_at(LEADING_COLUMNS);
        let effects = self.effects(control)?;
        let counts = |effect: &Effect| *effect != Effect::None;
        self.noted.affected += effects.iter().filter(|effect| counts(effect)).count() as u64;
        let (values, returned) =
            rest.split_at(if self.layout.writes_rows { self.layout.width } else { 0 });
        if let Some((schema, writer)) = &mut self.returned {
            let acted = BooleanArray::from(effects.iter().map(counts).collect::<Vec<_>>());
            let columns = returned
                .iter()
                .zip(schema.fields())
                .map(|(column, field)| cast(&filter(column, &acted)?, field.data_type()));
            writer.write(&RecordBatch::try_new(
                schema.clone(),
                columns.collect::<Result<_, _>>()?,
            )?)?;
        }
        let written = BooleanArray::from(Vec::from_iter(effects.iter().map(|it| it.writes())));
        Ok(values
            .iter()
            .chain([&control[3]])
            .map(|column| filter(column, &written))
            .collect::<Result<_, _>>()?)
    }

    /// What happens to each row, once those that repeat an earlier one are accounted for.
    fn effects(&mut self, control: &[ArrayRef]) -> Result<Vec<Effect>> {
        let (clauses, paths) =
            (cast(&control[0], &DataType::Int32)?, cast(&control[1], &DataType::Utf8View)?);
        let (positions, source_rows) =
            (control[2].as_primitive::<Int64Type>(), control[4].as_primitive::<Int64Type>());
        let rows = clauses
            .as_primitive::<Int32Type>()
            .iter()
            .zip(paths.as_string_view().iter().zip(positions))
            .zip(source_rows);
        let mut effects = Vec::with_capacity(clauses.len());
        let mut current: Option<(&str, &mut Positions)> = None;
        for ((clause, (path, position)), source_row) in rows {
            let mut effect = clause
                .and_then(|at| self.layout.effects.get(at as usize).copied())
                .unwrap_or(Effect::None);
            if effect == Effect::DuplicateKey {
                bail!(
                    Cardinality,
                    "ON CONFLICT DO UPDATE can't affect a row twice: two of the new rows have the same key"
                );
            }
            if let (Some(path), Some(position)) = (path, position) {
                let file = match current.take() {
                    Some((same, file)) if same == path => file,
                    _ => self.noted.files.entry(path.to_owned()).or_default(),
                };
                let position = position.cast_unsigned();
                if self.layout.repeats == Repeats::Refused && !file.matched.insert(position) {
                    return Err(matched_twice());
                }
                let is_news = effect != Effect::None && file.gone.insert(position);
                let is_replaced = source_row
                    .is_some_and(|row| !self.written_source_rows.insert(row.cast_unsigned()));
                if !is_news || is_replaced {
                    effect = Effect::None;
                }
                current = Some((path, file));
            }
            effects.push(effect);
        }
        Ok(effects)
    }

    pub fn take_returned(&mut self) -> Result<Option<(SchemaRef, Batches)>> {
        let Some((schema, writer)) = self.returned.take() else { return Ok(None) };
        let mut file = writer.into_inner()?;
        file.rewind()?;
        Ok(Some((
            schema,
            stream::iter(StreamReader::try_new_buffered(file, None)?).err_into().boxed(),
        )))
    }
}
