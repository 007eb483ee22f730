//! Turns at committing to a table, within one process.
//!
//! The catalog's swap is what makes a commit safe. The turns make it fair: writers wait in line
//! where they would otherwise race, lose and retry until some give up.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};
use uuid::Uuid;

/// A table as one catalog has it. A commit through this server's own REST catalog takes the table's
/// turn twice, once under each catalog's name.
pub type Seat = (String, Uuid);

#[derive(Debug, Default)]
pub struct TableLocks(parking_lot::Mutex<HashMap<Seat, Weak<Mutex<()>>>>);

/// The tables whose turn is held, until this is dropped.
#[derive(Debug, Default)]
pub struct Turn(BTreeMap<Seat, OwnedMutexGuard<()>>);

impl TableLocks {
    /// Waits for all of `tables`. Everyone takes them in one order and holds nothing else while
    /// waiting, so there is no deadlock.
    pub async fn take(&self, tables: BTreeSet<Seat>, held: Turn) -> Turn {
        if tables.iter().all(|table| held.0.contains_key(table)) {
            return held;
        }
        drop(held);
        let mut turn = Turn::default();
        for table in tables {
            turn.0.insert(table.clone(), self.lock_of(table).lock_owned().await);
        }
        turn
    }

    #[cfg(test)]
    pub fn are_any_held(&self) -> bool {
        self.0.lock().values().any(|lock| lock.strong_count() > 0)
    }

    fn lock_of(&self, table: Seat) -> Arc<Mutex<()>> {
        let mut locks = self.0.lock();
        locks.get(&table).and_then(Weak::upgrade).unwrap_or_else(|| {
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = Arc::default();
            locks.insert(table, Arc::downgrade(&lock));
            lock
        })
    }
}
