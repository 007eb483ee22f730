//! The memory limit, shared among the operators of all running statements.
//!
//! Operators that can spill are made to do so while part of the limit is still free, because
//! spilling itself takes memory that can't spill: to sort what is written, and to merge it back.
//!
//! A sort merges twice, under one consumer's name. While its sorter lives it merges what the sorter
//! holds and has reserved for, and a refusal would fail the statement. Afterwards it merges spilled
//! runs, asking for one more until it is refused.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use parking_lot::Mutex;

use super::scan::ColumnCache;

const SORT_MERGE: &str = "ExternalSorterMerge";

thread_local! {
    /// A sort registers its sorter and then its merge, with no wait between.
    static LAST_SPILLER: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug)]
pub struct Pool {
    limit: usize,
    usage: Mutex<Usage>,
    /// For one statement's pool: that of them all.
    outer: Option<Arc<dyn MemoryPool>>,
    /// Has what is left of the limit.
    cache: Option<Arc<ColumnCache>>,
}

#[derive(Debug, Default)]
struct Usage {
    total: usize,
    spillers: HashSet<usize>,
    /// Each sort's merge with its sorter, by consumer id.
    merges: HashMap<usize, usize>,
}

pub fn limit_of(pool: &Arc<dyn MemoryPool>) -> usize {
    if let MemoryLimit::Finite(limit) = pool.memory_limit() { limit } else { usize::MAX }
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { limit, usage: Mutex::default(), outer: None, cache: None }
    }

    pub fn beside(cache: Arc<ColumnCache>, limit: usize) -> Self {
        Self { cache: Some(cache), ..Self::new(limit) }
    }

    fn set_total(&self, usage: &mut Usage, total: usize) {
        usage.total = total;
        self.cache.iter().for_each(|cache| cache.fit(self.limit.saturating_sub(total)));
    }

    pub fn within(outer: Arc<dyn MemoryPool>, limit: usize) -> Self {
        let limit = limit.min(limit_of(&outer));
        Self { outer: Some(outer), ..Self::new(limit) }
    }

    fn grants(&self, usage: &Usage, reservation: &MemoryReservation, additional: usize) -> bool {
        let (consumer, held) = (reservation.consumer(), reservation.size());
        let (total, own) = (usage.total.saturating_add(additional), held + additional);
        match usage.merges.get(&consumer.id()) {
            Some(sorter) if usage.spillers.contains(sorter) => true,
            // Two runs are the least that it can merge.
            Some(_) => {
                let has_enough =
                    held >= self.limit / 4 / usage.merges.len() && held >= 2 * additional;
                !has_enough && total <= self.limit
            }
            None => {
                // Past half the limit, one that can spill keeps to an equal share of that half. One
                // that holds little has just spilled or is spilling, and has nothing more to give up.
                let share = self.limit / 2 / usage.spillers.len().max(1);
                let should_spill = consumer.can_spill() && held > share / 2 && own > share;
                // A sort that has spilled needs a little to go on with.
                let is_needed = !usage.spillers.is_empty() && own > self.limit / 32;
                let kept_free = if is_needed { self.limit / 8 } else { 0 };
                total <= self.limit - kept_free && !(should_spill && total > self.limit / 2)
            }
        }
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a memory limit of {}", bytesize::ByteSize(self.limit as u64))
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "tarn"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.outer.iter().for_each(|outer| outer.register(consumer));
        if consumer.can_spill() {
            self.usage.lock().spillers.insert(consumer.id());
            LAST_SPILLER.set(consumer.id());
        } else if consumer.name().starts_with(SORT_MERGE) {
            self.usage.lock().merges.insert(consumer.id(), LAST_SPILLER.get());
        }
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.outer.iter().for_each(|outer| outer.unregister(consumer));
        let mut usage = self.usage.lock();
        usage.spillers.remove(&consumer.id());
        usage.merges.remove(&consumer.id());
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.outer.iter().for_each(|outer| outer.grow(reservation, additional));
        let usage = &mut *self.usage.lock();
        self.set_total(usage, usage.total + additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.outer.iter().for_each(|outer| outer.shrink(reservation, shrink));
        let usage = &mut *self.usage.lock();
        self.set_total(usage, usage.total - shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let usage = &mut *self.usage.lock();
        if additional > 0 && !self.grants(usage, reservation, additional) {
            return resources_err!(
                "{} can't get {additional} more bytes under {self}",
                reservation.consumer().name()
            );
        }
        self.outer.iter().try_for_each(|outer| outer.try_grow(reservation, additional))?;
        self.set_total(usage, usage.total + additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.usage.lock().total
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    const MIB: usize = 1 << 20;

    fn sort(pool: &Arc<dyn MemoryPool>) -> (MemoryReservation, MemoryReservation) {
        let sorter = MemoryConsumer::new("ExternalSorter[0]").with_can_spill(true).register(pool);
        (sorter, MemoryConsumer::new("ExternalSorterMerge[0]").register(pool))
    }

    #[test]
    fn a_merge_of_spilled_runs_leaves_room_for_another_sort_to_spill() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Pool::new(64 * MIB));
        let ((finished, from_disk), (sorter, in_memory)) = (sort(&pool), sort(&pool));
        drop(finished);
        while from_disk.try_grow(MIB).is_ok() {}
        assert_eq!(from_disk.size(), 8 * MIB);
        while sorter.try_grow(MIB).is_ok() {}
        assert_eq!(sorter.size(), 32 * MIB);
        assert!(in_memory.try_grow(sorter.size()).is_ok());
    }
}
