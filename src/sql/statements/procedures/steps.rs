//! Committing a rewrite, as one step or as several, and counting what it did.

use std::collections::HashMap;
use std::ops::Range;

use futures::future::BoxFuture;

use super::Subject;
use crate::auth::Privilege;
use crate::error::{ErrorKind, Result};
use crate::iceberg::Table;
use crate::iceberg::commit::{Operation, Turn};
use crate::iceberg::maintain::options::RewriteOptions;
use crate::iceberg::write::FileLog;
use crate::sql::statements::Context;

/// Rewrites the groups in a range, logging its files, and gives what swaps them in.
type Step<'a> = dyn Fn(Range<usize>, FileLog) -> BoxFuture<'a, Result<Operation>> + Sync + 'a;

/// What the commits of a rewrite did.
#[derive(Default)]
pub struct Tally {
    /// The sums of their summaries' counts.
    counts: HashMap<String, i64>,
    /// The groups whose commit lost a conflict.
    pub failed: Vec<usize>,
}

impl Tally {
    pub fn add(&mut self, after: &Table) {
        for (key, count) in
            after.snapshot().into_iter().flat_map(|head| &head.summary().additional_properties)
        {
            *self.counts.entry(key.clone()).or_default() += count.parse::<i64>().unwrap_or(0);
        }
    }

    pub fn of(&self, key: &str) -> i64 {
        self.counts.get(key).copied().unwrap_or(0)
    }
}

impl Context<'_> {
    /// Runs all the groups as one step of this transaction or, with partial progress, as several
    /// that each commit on their own.
    pub(super) async fn in_steps(
        &mut self,
        subject: &Subject,
        groups: usize,
        options: &RewriteOptions,
        step: &Step<'_>,
    ) -> Result<Tally> {
        let (mut tally, mut failures) = (Tally::default(), 0);
        let (commits, max_failures) = match options.partial {
            _ if groups == 0 => return Ok(tally),
            Some(partial) => partial,
            None => {
                let operation = step(0..groups, self.transaction.files.clone()).await?;
                self.transaction.push(subject.id, [operation]).await?;
                tally.add(&self.transaction.current(subject.id).await?);
                return Ok(tally);
            }
        };
        let size = groups.div_ceil(commits);
        for start in (0..groups).step_by(size) {
            let (range, mut own) = (start..groups.min(start + size), self.transaction.fork());
            let (id, operation) = (
                own.open(&subject.name, &[Privilege::Owner]).await?,
                step(range.clone(), own.files.clone()).await?,
            );
            own.push(id, [operation]).await?;
            let after = own.current(id).await?;
            // A task of its own, since a commit must not be cancelled.
            match self.engine.spawn(own.commit(Turn::default())).await? {
                Ok(_) => tally.add(&after),
                Err(error) if error.kind() == ErrorKind::Conflict && failures < max_failures => {
                    self.notices.push(format!("part of the rewrite was given up: {error}"));
                    tally.failed.extend(range);
                    failures += 1;
                }
                Err(error) => return Err(error.context("the steps before this one stay committed")),
            }
        }
        Ok(tally)
    }
}
