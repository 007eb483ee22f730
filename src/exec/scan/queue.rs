//! The queue from which every partition of a scan takes its next split.
//!
//! A remote store answers slowly, so there the next few splits are fetched before they are taken.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::group::GroupReader;
use super::split::Split;
use super::work::Work;
use crate::error::{Error, Result};
use crate::iceberg::read::Batches;

const MAX_AHEAD: usize = 16;
const MAX_BYTES_AHEAD: usize = 512 << 20;

pub struct Queue {
    splits: std::vec::IntoIter<Split>,
    ahead: usize,
    fetching: VecDeque<SpawnedTask<Result<Batches>>>,
}

impl Queue {
    pub fn new(work: &Work, splits: Vec<Split>, memory: usize, is_limited: bool) -> Self {
        let (storage, tasks) = (work.table.io().storage(), &work.plan.tasks);
        let is_local = tasks.first().is_none_or(|task| storage.is_local(&task.file.path));
        let ahead = if is_local || is_limited {
            0
        } else {
            let largest =
                tasks.iter().map(|task| task.file.size as usize / task.splits().len()).max();
            ((memory / 8).min(MAX_BYTES_AHEAD) / largest.unwrap_or(0).max(1)).min(MAX_AHEAD)
        };
        Self { splits: splits.into_iter(), ahead, fetching: VecDeque::new() }
    }

    pub fn take(&mut self, reader: &Arc<GroupReader>) -> Option<Batches> {
        let taken = match self.fetching.pop_front() {
            Some(task) => {
                task.map_err(Error::from).and_then(std::future::ready).try_flatten_stream().boxed()
            }
            None => self.open_next(reader)?,
        };
        while self.fetching.len() < self.ahead
            && let Some(mut batches) = self.open_next(reader)
        {
            // The first batch needs all the bytes of its row group.
            let fetch = async move {
                Ok(stream::iter(batches.try_next().await?.map(Ok)).chain(batches).boxed())
            };
            self.fetching.push_back(SpawnedTask::spawn(fetch));
        }
        Some(taken)
    }

    fn open_next(&mut self, reader: &Arc<GroupReader>) -> Option<Batches> {
        Some(reader.clone().open(self.splits.next()?).try_flatten_stream().fuse().boxed())
    }
}
