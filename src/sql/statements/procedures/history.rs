//! The procedures that move a branch, or list its past.

use iceberg::spec::MAIN_BRANCH;

use super::arguments::{Arguments, Time};
use super::{Procedure, Rows, Subject};
use crate::error::Result;
use crate::iceberg::cells::row;
use crate::iceberg::commit::Operation;
use crate::iceberg::maintain::history;
use crate::iceberg::predicate::Predicate;
use crate::iceberg::{Line, Table};
use crate::sql::statements::Context;

pub fn ancestors(table: &Table, arguments: &Arguments) -> Result<Rows> {
    let given = arguments.get("snapshot_id")?.map(|id| table.require_snapshot(id)).transpose()?;
    let ancestors =
        table.ancestors(given.or(table.snapshot()).map(|snapshot| snapshot.snapshot_id()));
    Ok(ancestors.map(|snapshot| row![snapshot.snapshot_id(), snapshot.timestamp_ms()]).collect())
}

impl Context<'_> {
    /// A rollback or a cherry-pick.
    pub(super) async fn move_main(
        &mut self,
        procedure: Procedure,
        subject: &Subject,
        arguments: &Arguments,
    ) -> Result<Rows> {
        let table = &subject.table;
        let picked = match procedure {
            Procedure::CherrypickSnapshot => Some(arguments.require("snapshot_id")?),
            Procedure::PublishChanges => {
                Some(history::staged_as(table, &arguments.require::<String>("wap_id")?)?)
            }
            _ => None,
        };
        let mut branches = vec![MAIN_BRANCH.to_owned()];
        let operations = match (procedure, picked) {
            (_, Some(id)) => history::cherry_pick(table, id).await?,
            (Procedure::RollbackToSnapshot, _) => {
                history::roll_back(table, arguments.require("snapshot_id")?).await?
            }
            (Procedure::RollbackToTimestamp, _) => {
                history::roll_back_to_time(table, arguments.require::<Time>("timestamp")?.0).await?
            }
            _ => {
                let to = match (arguments.get("snapshot_id")?, arguments.get::<String>("ref")?) {
                    (Some(id), None) => id,
                    (None, Some(name)) => {
                        let reference = table.require_ref(&name).await?;
                        branches.extend(reference.is_branch().then_some(name));
                        reference.snapshot_id
                    }
                    _ => bail!(InvalidArgument, "give either snapshot_id or ref"),
                };
                history::move_branch(table, MAIN_BRANCH, to).await?
            }
        };
        self.push_move(subject, operations, &branches).await?;
        Ok(vec![row![
            picked.or(table.snapshot_id()),
            self.transaction.current(subject.id).await?.snapshot_id()
        ]])
    }

    pub(super) async fn fast_forward(
        &mut self,
        subject: &Subject,
        arguments: &Arguments,
    ) -> Result<Rows> {
        let (branch, to): (String, String) =
            (arguments.require("branch")?, arguments.require("to")?);
        let head = |table: &Table| {
            table.metadata().snapshot_for_ref(&branch).map(|head| head.snapshot_id())
        };
        let operations = history::fast_forward(&subject.table, &branch, &to).await?;
        let mut branches = vec![branch.clone()];
        branches.extend(subject.table.require_ref(&to).await?.is_branch().then_some(to));
        self.push_move(subject, operations, &branches).await?;
        Ok(vec![row![
            &branch,
            head(&subject.table),
            head(&self.transaction.current(subject.id).await?)
        ]])
    }

    /// Finding nothing to move is a read of `branches`, on which the transaction's other writes may rest.
    async fn push_move(
        &mut self,
        subject: &Subject,
        operations: Vec<Operation>,
        branches: &[String],
    ) -> Result<()> {
        for branch in branches.iter().filter(|_| operations.is_empty()) {
            let table = subject.table.on(Line::branch(branch));
            self.transaction.draft(subject.id).note_read(&table, Predicate::True);
        }
        self.transaction.push(subject.id, operations).await
    }
}
