//! Seeded runs of concurrent transactions, pipelines, optimizing, expiry and crashes, checked
//! against a model of what `docs/transactions.md` promises.
//!
//! Real engines work on real files, but only one actor moves at a time. It goes on until its next
//! statement or its next call of the catalog, and then the seed picks who is next, and what becomes
//! of each commit. So a seed replays a run. Calls of the storage are neither interleaved nor failed.
//!
//! | Module | Its one job |
//! |---|---|
//! | `taste` | What a run is made of |
//! | `statement` | What clients ask for, as SQL |
//! | `lake` | What each statement does when it runs alone |
//! | `promise` | What a commit may do when others have come first |
//! | `actors` | The clients, the pipeline, the optimizer and another engine |
//! | `gate` | Stopping an actor at the catalog |
//! | `world` | The tables, and the model that they must match |
//! | `schedule` | Who moves next, and the faults |

mod actors;
mod gate;
mod lake;
mod promise;
mod schedule;
mod statement;
mod taste;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;

/// What happened, in words that are the same whenever a seed is run.
type Trace = Arc<Mutex<Vec<String>>>;

fn run(seed: u64) -> Vec<String> {
    let trace = Trace::default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let run = || runtime.block_on(Box::pin(schedule::run(seed, trace.clone())));
    let has_passed = catch_unwind(AssertUnwindSafe(run)).is_ok();
    let trace = trace.lock().clone();
    assert!(has_passed, "{}\nreplay it with SEEDS={seed}..{}", trace.join("\n"), seed + 1);
    trace
}

/// `SEEDS` is a range, such as `0..10000`.
fn seeds() -> Range<u64> {
    let range = std::env::var("SEEDS").unwrap_or("0..10".into());
    let (first, end) = range.split_once("..").expect("SEEDS is a range, such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_commit_keeps_the_promises() {
    let (left, counts) = (Mutex::new(seeds()), Mutex::new(BTreeMap::<String, u64>::new()));
    let work = || {
        while let Some(seed) = { left.lock().next() } {
            let trace = catch_unwind(|| run(seed)).inspect_err(|_| *left.lock() = 0..0).unwrap();
            for (_, outcome) in trace.iter().filter_map(|line| line.split_once(" -> ")) {
                *counts.lock().entry(outcome.into()).or_default() += 1;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            std::thread::Builder::new()
                .stack_size(super::STACK_BYTES)
                .spawn_scoped(scope, work)
                .unwrap();
        }
    });
    let counts = counts.into_inner();
    println!("{} seeds: {counts:#?}", seeds().count());
    for outcome in ["landed", "Conflict", "crashed"] {
        assert!(seeds().count() < 10 || counts.contains_key(outcome), "nothing was {outcome}");
    }
}

#[test]
fn a_seed_replays_its_run() {
    let replay = || seeds().take(2).for_each(|seed| assert_eq!(run(seed), run(seed)));
    std::thread::Builder::new()
        .stack_size(super::STACK_BYTES)
        .spawn(replay)
        .unwrap()
        .join()
        .unwrap();
}
