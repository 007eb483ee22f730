//! Row-level deletes: which apply to a data file, and what they hold ("Scan Planning" in the spec).
//!
//! | Kind | Applies to a data file when |
//! |---|---|
//! | Deletion vector | it names the file, and data sequence ≤ delete sequence |
//! | Position deletes | the same, or they share its partition; but never beside a vector |
//! | Equality deletes | they share its partition or have none, and data sequence < delete sequence |

mod dense;
mod equality;
mod positions;
mod resolve;
pub mod vector;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::equality::{EqualityDeletes, Reserve};
pub use self::positions::{positions_by_file, stored_positions};
pub use self::resolve::resolve;
use super::Table;
use super::manifest::{Content, ContentFile, Entry};
use super::partition::Tuple;
use crate::error::Result;

/// The deletes that apply to one data file.
#[derive(Debug, Clone, Default)]
pub struct Deletes {
    /// One deletion vector, or any number of position delete files.
    pub positions: Vec<Arc<ContentFile>>,
    pub equality: Vec<Arc<EqualityDeletes>>,
    /// Positions that the running statement removes.
    pub pending: Option<Arc<roaring::RoaringTreemap>>,
}

impl Deletes {
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty() && self.equality.is_empty() && self.pending.is_none()
    }

    /// The rows that they remove, as far as metadata tells.
    pub fn known_rows(&self) -> i64 {
        let own = self.positions.iter().filter(|file| file.sole_target().is_some());
        own.map(|file| file.record_count).sum()
    }

    /// Equal for two sets of stored deletes only if they remove the same rows of a file.
    pub fn identity(&self) -> Option<String> {
        let positions =
            self.positions.iter().map(|it| format!(" {}#{:?}", it.path, it.content_offset));
        let equality = self.equality.iter().map(|deletes| deletes.identity().to_owned());
        (!self.is_empty() && self.pending.is_none()).then(|| positions.chain(equality).collect())
    }
}

type Partition = (i32, Tuple);

pub struct DeleteIndex<'a> {
    table: &'a Table,
    /// Keyed by `Storage::identity`, since a moved table's files may spell one path in two ways.
    by_file: HashMap<String, Vec<Entry>>,
    by_partition: HashMap<Partition, Vec<Entry>>,
    /// Under `None` are those that apply to every partition.
    equality: HashMap<Option<Partition>, Vec<Arc<EqualityDeletes>>>,
}

impl<'a> DeleteIndex<'a> {
    pub fn new(table: &'a Table, entries: Vec<Entry>) -> Result<Self> {
        let mut index = Self {
            table,
            by_file: HashMap::new(),
            by_partition: HashMap::new(),
            equality: HashMap::new(),
        };
        let mut by_key = HashMap::<_, Vec<Entry>>::new();
        for entry in entries {
            let file = entry.file.clone();
            let partition = || (file.spec_id, file.partition.clone());
            match (file.content, file.sole_target()) {
                (Content::Data, _) => {
                    bail!(Corrupt, "a delete manifest lists the data file {}", file.path)
                }
                (Content::EqualityDeletes, _) => {
                    let scope =
                        (!table.partitioning(file.spec_id)?.is_unpartitioned()).then(partition);
                    by_key.entry((scope, file.equality_ids.clone())).or_default().push(entry);
                }
                (_, Some(target)) => index
                    .by_file
                    .entry(table.io().storage().identity(target))
                    .or_default()
                    .push(entry),
                (_, None) if file.is_vector() => {
                    bail!(Corrupt, "a vector in {} names no data file", file.path)
                }
                (_, None) => index.by_partition.entry(partition()).or_default().push(entry),
            }
        }
        for ((scope, ids), entries) in by_key {
            index
                .equality
                .entry(scope)
                .or_default()
                .push(Arc::new(EqualityDeletes::new(ids, entries)));
        }
        Ok(index)
    }

    pub fn for_file(&self, file: &ContentFile, sequence: i64) -> Result<Deletes> {
        if self.by_file.is_empty() && self.by_partition.is_empty() && self.equality.is_empty() {
            return Ok(Deletes::default());
        }
        let partition = (file.spec_id, file.partition.clone());
        let own = self.by_file.get(&self.table.io().storage().identity(&file.path));
        let candidates = own.into_iter().chain(self.by_partition.get(&partition)).flatten();
        let (vectors, files): (Vec<_>, Vec<_>) = (candidates
            .filter(|entry| sequence <= entry.sequence))
        .map(|entry| entry.file.clone())
        .partition(|file| file.is_vector());
        if vectors.len() > 1 {
            bail!(
                Corrupt,
                "{} has {} deletion vectors; at most one is allowed",
                file.path,
                vectors.len()
            );
        }
        let equality = [None, Some(partition)]
            .into_iter()
            .filter_map(|scope| self.equality.get(&scope))
            .flatten();
        Ok(Deletes {
            positions: if vectors.is_empty() { files } else { vectors },
            equality: equality
                .filter(|deletes| sequence < deletes.newest_sequence())
                .cloned()
                .collect(),
            pending: None,
        })
    }
}
