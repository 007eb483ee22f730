//! A join's build side, with a chain of rows for each key.
//!
//! Each row's keys become one 64-bit code. Integer keys whose ranges fit together give a code that
//! is equal only for equal keys, and if the codes are dense they index the chains directly. Other
//! keys are hashed, and rows with equal codes are compared.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, DynComparator, RecordBatch, make_comparator};
use datafusion::execution::memory_pool::MemoryReservation;

use super::Spec;
use crate::error::Result;
use crate::exec::integers::{Integers, wide, with_codes};
use crate::exec::scan::keys::{hashes, scatter};

/// The most that a row's code, link, mark and share of the heads come to.
pub const BYTES_PER_ROW: usize = 32;
pub const MAX_ROWS: usize = 1 << 31;
/// The code of a row that can match nothing.
const NO_KEY: u64 = u64::MAX;
/// Codes index the chains directly if there are no more than this, or than six for each row.
const FEW_CODES: u64 = 1 << 18;

pub struct Table {
    pub rows: RecordBatch,
    keys: Vec<ArrayRef>,
    /// For exact codes: each key's least value, and the size of its range.
    ranges: Option<Vec<(i64, u64)>>,
    nulls_equal: bool,
    /// `None` if a code is its own place among `heads`.
    codes: Option<Vec<u64>>,
    /// Rows are counted from 1 here and in `next`, and 0 ends a chain.
    heads: Vec<u32>,
    next: Vec<u32>,
    has_chains: bool,
    /// Empty unless the result depends on it.
    matched: Vec<AtomicBool>,
    _memory: MemoryReservation,
}

/// How far the rows of one batch have been looked up.
pub struct Lookup {
    codes: Vec<u64>,
    /// For each row, where in its chain to go on.
    links: Vec<u32>,
    comparators: Vec<DynComparator>,
    row: usize,
}

/// Which of a probe row's matches are of interest.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    All,
    First,
    /// All, unless the first is marked: the others are then marked too, or about to be.
    Unmarked,
}

fn ranges(keys: &[ArrayRef]) -> Option<(Vec<(i64, u64)>, u64)> {
    let range = |key: &ArrayRef| {
        let (least, most) = Integers::of(key)?.range().unwrap_or((0, 0));
        Some((least, most.abs_diff(least).checked_add(1)?))
    };
    let ranges: Vec<_> = keys.iter().map(range).collect::<Option<_>>()?;
    let count = ranges.iter().try_fold(1u64, |count, (_, size)| count.checked_mul(*size))?;
    Some((ranges, count))
}

impl Table {
    pub fn new(
        spec: &Spec,
        rows: RecordBatch,
        keys: Vec<ArrayRef>,
        memory: MemoryReservation,
    ) -> Result<Self> {
        let count = rows.num_rows();
        if count > MAX_ROWS {
            bail!(OutOfMemory, "a join has more than {MAX_ROWS} rows with one key");
        }
        let (ranges, size) = ranges(&keys).filter(|_| !spec.nulls_equal).unzip();
        let direct = size.filter(|size| *size <= FEW_CODES.max(count as u64 * 6));
        let marks = spec.marks_build_rows();
        let mut table = Self {
            rows,
            keys,
            ranges,
            nulls_equal: spec.nulls_equal,
            codes: direct.is_none().then(Vec::new),
            // Directly, the last head stands for every code that is out of range.
            heads: vec![0; direct.map_or(count * 2, |size| size as usize) + 1],
            next: vec![0; count],
            has_chains: false,
            matched: (0..if marks { count } else { 0 }).map(|_| false.into()).collect(),
            _memory: memory,
        };
        let codes = table.encode(&table.keys, count)?;
        for (row, code) in codes.iter().enumerate().rev().filter(|(_, code)| **code != NO_KEY) {
            let place = table.place(*code);
            let earlier = std::mem::replace(&mut table.heads[place], row as u32 + 1);
            table.next[row] = earlier;
            table.has_chains |= earlier != 0;
        }
        table.codes = table.codes.map(|_| codes);
        Ok(table)
    }

    #[inline]
    fn place(&self, code: u64) -> usize {
        match self.codes {
            None => code.min(self.heads.len() as u64 - 1) as usize,
            Some(_) => ((u128::from(scatter(code)) * self.heads.len() as u128) >> 64) as usize,
        }
    }

    fn encode(&self, keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
        let mut codes = match &self.ranges {
            None => hashes(keys, 0)?.into_iter().map(|hash| hash >> 1).collect(),
            Some(ranges) => {
                let mut codes = vec![0; rows];
                for (key, &(least, size)) in keys.iter().zip(ranges) {
                    let key = Integers::of(key)
                        .ok_or_else(|| err!(Internal, "join keys differ in type"))?;
                    with_codes!(&key.codes, values => for (code, value) in codes.iter_mut().zip(values) {
                        let digit = wide(*value).wrapping_sub(least) as u64;
                        let is_known = digit < size && *code != NO_KEY;
                        *code = if is_known { *code * size + digit } else { NO_KEY };
                    });
                }
                codes
            }
        };
        for nulls in keys.iter().filter(|_| !self.nulls_equal).filter_map(|key| key.logical_nulls())
        {
            (!nulls.inner()).set_indices().for_each(|row| codes[row] = NO_KEY);
        }
        Ok(codes)
    }

    pub fn look_up(&self, keys: &[ArrayRef], rows: usize) -> Result<Lookup> {
        let codes = self.encode(keys, rows)?;
        let compared = self.keys.iter().zip(keys).filter(|_| self.ranges.is_none());
        let comparators = compared.map(|(own, key)| make_comparator(own, key, Default::default()));
        Ok(Lookup {
            // In a loop of their own, these loads wait for memory side by side.
            links: codes.iter().map(|code| self.heads[self.place(*code)]).collect(),
            comparators: comparators.collect::<Result<_, _>>()?,
            codes,
            row: 0,
        })
    }

    /// About `limit` more pairs of a row of the table and a row of the batch, or `None` at the end.
    pub fn pairs(
        &self,
        lookup: &mut Lookup,
        wanted: Wanted,
        limit: usize,
    ) -> Option<[Vec<u32>; 2]> {
        let Lookup { codes, links, comparators, row } = lookup;
        if *row == links.len() {
            return None;
        }
        if self.codes.is_none() && (!self.has_chains || wanted == Wanted::First) {
            let (mut own, mut theirs, mut count) = (vec![0; links.len()], vec![0; links.len()], 0);
            for (row, link) in links.iter().enumerate() {
                (own[count], theirs[count]) = (link.wrapping_sub(1), row as u32);
                count += usize::from(*link != 0);
            }
            *row = links.len();
            own.truncate(count);
            theirs.truncate(count);
            return Some([own, theirs]);
        }
        let (mut own, mut theirs) = (Vec::with_capacity(limit), Vec::with_capacity(limit));
        for at in *row..links.len() {
            let mut link = links[at];
            while link != 0 {
                if own.len() == limit {
                    (*row, links[at]) = (at, link);
                    return Some([own, theirs]);
                }
                let candidate = link as usize - 1;
                link = self.next[candidate];
                if self.codes.as_ref().is_some_and(|own| own[candidate] != codes[at])
                    || !comparators.iter().all(|compare| compare(candidate, at).is_eq())
                {
                    continue;
                }
                if wanted == Wanted::Unmarked && self.is_matched(candidate) {
                    break;
                }
                own.push(candidate as u32);
                theirs.push(at as u32);
                if wanted == Wanted::First {
                    break;
                }
            }
        }
        *row = links.len();
        Some([own, theirs])
    }

    pub fn mark(&self, rows: &[u32]) {
        if !self.matched.is_empty() {
            // A store that changes nothing would still take the line from the other cores.
            let unmarked = rows.iter().filter(|row| !self.is_matched(**row as usize));
            unmarked.for_each(|row| self.matched[*row as usize].store(true, Relaxed));
        }
    }

    pub fn is_matched(&self, row: usize) -> bool {
        self.matched[row].load(Relaxed)
    }
}
