//! A pipeline whose target is a Hudi table. Its position is in each commit's extra metadata.
//!
//! The first position is committed when the pipeline is made. So a table with none has lost it, and
//! the pipeline stops rather than read its source again.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::job::Job;
use super::tables::Mapping;
use super::writer::{Round, Writer};
use super::{Target, tables};
use crate::auth::Privilege;
use crate::error::Result;
use crate::exec::RowWise;
use crate::hudi::{self, Layout, Query};
use crate::iceberg::evolve::{Change, ColumnChange};
use crate::iceberg::progress::Marker;
use crate::sql::transaction::Transaction;
use crate::stream::sink::write_hudi;
use crate::stream::{Changes, Faults, isolating};

impl Job {
    pub(super) fn hudi_target(&self) -> Option<&Target> {
        Some(self.definition.goal.target()).filter(|target| target.is_hudi)
    }

    pub(super) async fn hudi_layout(
        &self,
        transaction: &mut Transaction,
        target: &Target,
    ) -> Result<Arc<Layout>> {
        let table = transaction.open_hudi(&target.name, &[Privilege::Insert]).await?;
        Layout::new(table.snapshot(&Query::default()).await?)
    }

    pub(super) fn is_keyed_in(&self, layout: &Layout) -> bool {
        layout.upserts() || (!layout.key.is_empty() && self.reader.gives_changes())
    }

    pub(super) fn hudi_marker(&self, table: &hudi::Table) -> Result<Marker> {
        let Some(text) = table.position(&self.id) else {
            bail!(
                HistoryLost,
                "no active commit of table {} has the pipeline's position: it is another table, or \
                 another engine has archived them",
                self.definition.goal.target().name
            );
        };
        serde_json::from_str(text)
            .map_err(|error| err!(Corrupt, "a pipeline's position can't be read: {error}"))
    }

    /// With no marker, it takes the pipeline's out.
    pub(super) async fn mark_hudi(
        &self,
        transaction: &mut Transaction,
        marker: Option<&Marker>,
    ) -> Result<()> {
        let draft = transaction
            .write_hudi(&self.definition.goal.target().name, &[Privilege::Insert])
            .await?;
        draft.set_position(&self.id, marker.map(serde_json::to_string).transpose()?);
        Ok(())
    }
}

impl Writer<'_> {
    /// Adds the columns that the result has and the table lacks.
    async fn fit_hudi(
        &self,
        round: &mut Round,
        target: &Target,
        result: &RowWise,
    ) -> Result<(Arc<Layout>, Mapping)> {
        let layout = self.job.hudi_layout(&mut round.transaction, target).await?;
        let (columns, changes) = tables::mapping(&layout.table, &target.columns, &result.schema)?;
        if changes.is_empty() {
            return Ok((layout, columns));
        }
        for change in &changes {
            let draft = round.transaction.write_hudi(&target.name, &[Privilege::Owner]).await?;
            match change {
                Change::Column(_, ColumnChange::Add(column, _)) => {
                    draft.add_column(column, false)?
                }
                _ => bail!(
                    Unsupported,
                    "a column of the source has grown wider, and a Hudi table's can't"
                ),
            }
        }
        let layout = self.job.hudi_layout(&mut round.transaction, target).await?;
        let columns = tables::mapping(&layout.table, &target.columns, &result.schema)?.0;
        Ok((layout, columns))
    }

    pub(super) async fn write_hudi(
        &self,
        round: &mut Round,
        target: &Target,
        result: &RowWise,
        changes: &Changes,
    ) -> Result<()> {
        let (layout, columns) = self.fit_hudi(round, target, result).await?;
        let (job, is_keyed) = (self.job, self.job.is_keyed_in(&layout));
        job.require_writing(&round.transaction, &target.name, is_keyed)?;
        let key = if is_keyed { layout.key.clone() } else { Vec::new() };
        let flow = job.flow(result, columns, key, &job.definition.source_key);
        let made = flow.apply(changes, &mut round.rejected).await?;

        // A row may yet have no record key or partition path.
        let (mut faults, paths) =
            (Faults::new(), |start, length| layout.paths(made.rows.slice(start, length).columns()));
        isolating(0..made.kinds.len(), &DataType::Utf8, &paths, &mut faults)?;
        faults.retain(|row, _| layout.is_key_local() || !made.kinds[*row].retracts());
        let good = made.filter(|row| !faults.contains_key(&row))?;
        flow.reject(&made, faults, &mut round.rejected)?;
        let executor = &job.engine().executor;
        let means = executor.hudi_means(&round.transaction.files);
        let draft = round.transaction.write_hudi(&target.name, &[]).await?;
        write_hudi((executor, means), (draft, &layout), &good, is_keyed).await
    }

    pub(super) async fn truncate_hudi(&self, round: &mut Round, target: &Target) -> Result<()> {
        let layout = self.job.hudi_layout(&mut round.transaction, target).await?;
        let draft = round.transaction.write_hudi(&target.name, &[Privilege::Delete]).await?;
        draft.replace("INSERT_OVERWRITE_TABLE", &layout.slices_with(&[])?).await
    }
}
