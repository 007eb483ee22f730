//! Compaction of a merge-on-read table, which is planned and run in one instant.

use serde_json::json;

use super::{COMPACT, Draft};
use crate::error::Result;
use crate::hudi::{Gone, Layout, Means, Mode, Query, Slice, Written};
use crate::storage::location;

impl Draft {
    /// Merges the logs of the chosen slices into new base files, and gives both. The draft can do
    /// nothing else.
    pub async fn compact(
        &mut self,
        mut choose: impl FnMut(&Slice) -> bool,
        means: Means,
    ) -> Result<(Vec<Slice>, Vec<Written>)> {
        let layout = Layout::new(self.base.snapshot(&Query::default()).await?)?;
        let logged = layout.snapshot.slices.iter().filter(|slice| !slice.logs.is_empty());
        let slices = Vec::from_iter(logged.filter(|slice| choose(slice)).cloned());
        if let Some(other) = self.base.timeline.pending().next() {
            bail!(
                InUse,
                "another engine's write {} is unfinished, and its logs would be lost",
                other.time
            );
        } else if self.makes_instant() {
            bail!(InTransaction, "this transaction has changed the table; COMMIT first");
        } else if slices.is_empty() {
            return Ok(Default::default());
        }
        let plan = slices.iter().map(|slice| {
            let logs = Vec::from_iter(slice.logs.iter().map(|log| location::file_name(&log.path)));
            json!({
                "baseInstantTime": slice.instant(), "fileId": slice.file_id, "deltaFilePaths": logs,
                "dataFilePath": slice.base.as_ref().map(|base| location::file_name(&base.path)),
                "partitionPath": slice.partition_path, "metrics": {},
            })
        });
        self.pending.announce("compaction", plan.collect()).await?;
        self.operation = Some(COMPACT);
        let all = Gone::from_iter(slices.iter().map(|it| (it.path().into(), Default::default())));
        let writer = self.writer(&layout, Mode::Compact, means).await?;
        self.files = writer.run(Vec::new(), move || all).await?;
        Ok((slices, self.files.clone()))
    }
}
