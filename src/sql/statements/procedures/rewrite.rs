//! Rewriting data files, position delete files and manifests.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use iceberg::spec::Transform;
use sqlparser::ast::{Expr, SetExpr, Value, visit_expressions_mut};

use super::arguments::Arguments;
use super::steps::Tally;
use super::{Rows, Subject};
use crate::error::Result;
use crate::iceberg::Table;
use crate::iceberg::cells::row;
use crate::iceberg::evolve::{ColumnPath, Term, bind_order};
use crate::iceberg::maintain::options::{self, Files, RewriteOptions};
use crate::iceberg::maintain::{compact, delete_files};
use crate::iceberg::predicate::Predicate;
use crate::iceberg::properties::Distribution;
use crate::iceberg::write::{Destination, FileLog, Order, ZColumn};
use crate::sql::parser::{RewriteOrder, parse_expr, parse_order, parse_query};
use crate::sql::statements::Context;
use crate::sql::transaction::FullName;

enum Strategy {
    BinPack,
    Sort(Order),
    /// By field id.
    ZOrder(Vec<i32>),
}

impl Strategy {
    fn z_order(table: &Table, columns: &[ColumnPath]) -> Result<Self> {
        let term =
            |column: &ColumnPath| Term { transform: Transform::Identity, column: column.clone() };
        let ids =
            columns.iter().map(|column| Ok(term(column).source(table.schema(), "z-order")?.id));
        Ok(Self::ZOrder(ids.collect::<Result<_>>()?))
    }
}

impl Context<'_> {
    pub(super) async fn rewrite_data_files(
        &mut self,
        subject: &Subject,
        arguments: &Arguments,
    ) -> Result<Rows> {
        let table = &subject.table;
        let order =
            arguments.get::<String>("sort_order")?.as_deref().map(parse_order).transpose()?;
        let strategy = match (
            arguments.get::<String>("strategy")?.map(|name| name.to_lowercase()).as_deref(),
            order,
        ) {
            (None | Some("binpack"), None) => Strategy::BinPack,
            (None | Some("sort"), Some(RewriteOrder::Z(columns))) => {
                Strategy::z_order(table, &columns)?
            }
            (None | Some("sort"), Some(RewriteOrder::Keys(keys))) => {
                Strategy::Sort(Order::by(table, bind_order(table.schema(), &keys)?.fields))
            }
            (Some("sort"), None) if Order::of(table) != Order::None => {
                Strategy::Sort(Order::of(table))
            }
            (Some("sort"), None) => {
                bail!(InvalidArgument, "the table has no sort order, so give sort_order")
            }
            (Some("binpack"), _) => {
                bail!(InvalidArgument, "the strategy binpack takes no sort_order")
            }
            (Some(other), _) => {
                bail!(InvalidArgument, "strategy is '{other}'; expected binpack or sort")
            }
        };
        let filter = filter_argument(table, arguments)?;
        self.compact(subject, strategy, filter, arguments.or_default("options")?).await
    }

    /// Two small files are reason enough.
    pub(super) async fn optimize(
        &mut self,
        subject: &Subject,
        filter: Option<&Expr>,
        z_order: &[ColumnPath],
    ) -> Result<Rows> {
        let (strategy, option) = match (z_order, Order::of(&subject.table)) {
            ([], Order::None) => (Strategy::BinPack, ("min-input-files", "2")),
            ([], order) => (Strategy::Sort(order), ("min-input-files", "2")),
            _ => (Strategy::z_order(&subject.table, z_order)?, ("rewrite-all", "true")),
        };
        self.compact(
            subject,
            strategy,
            filter.cloned(),
            [(option.0.into(), option.1.into())].into(),
        )
        .await
    }

    async fn compact(
        &mut self,
        subject: &Subject,
        strategy: Strategy,
        filter: Option<Expr>,
        given: BTreeMap<String, String>,
    ) -> Result<Rows> {
        let mut properties = subject.table.properties()?;
        self.note_format(&properties);
        let (table, executor, spread) =
            (&subject.table, &self.engine.executor, self.settings.spread());
        let mut options =
            self.rewrite_options(subject, given, Files::Data, properties.target_file_size as i64)?;
        options.sorts = !matches!(strategy, Strategy::BinPack);
        let spec_id = options.output_spec.unwrap_or(table.metadata().default_partition_spec_id());
        table
            .partitioning(spec_id)
            .map_err(|_| err!(InvalidArgument, "the table has no partition spec {spec_id}"))?;
        properties.target_file_size = options.target_size as usize;
        let groups =
            compact::plan(table, &self.file_filter(&subject.name, filter).await?, &options).await?;

        // A sort has every core and the memory limit to itself.
        let at_once = if matches!(strategy, Strategy::BinPack) {
            options.concurrency.min(executor.capacity(spread) * 2)
        } else {
            1
        };
        let (properties, groups, strategy, options) =
            (&Arc::new(properties), &groups, &strategy, &options);
        let rewrite = |at: usize, log: FileLog| async move {
            let mut to = Destination::new(table, &log)?;
            (to.properties, to.spec_id, to.distribution) =
                (properties.clone(), spec_id, Distribution::Range);
            to.order = match strategy {
                Strategy::BinPack => Order::None,
                Strategy::Sort(order) => order.clone(),
                Strategy::ZOrder(ids) => {
                    Order::Z(ids.iter().map(|id| ZColumn::over(table, &groups[at], *id)).collect())
                }
            };
            executor.compact(groups[at].clone(), to, spread).await
        };
        let step = |range: Range<usize>, log: FileLog| {
            let step = async move {
                let written = stream::iter(range.clone())
                    .map(|at| rewrite(at, log.clone()))
                    .buffered(at_once);
                compact::replace(
                    table,
                    &groups[range].concat(),
                    written.try_concat().await?,
                    options,
                )
                .await
            };
            step.boxed()
        };
        let mut tally = self.in_steps(subject, groups.len(), options, &step).await?;
        if groups.is_empty()
            && options.remove_dangling
            && let Some(operation) = compact::drop_dangling(table).await?
        {
            self.transaction.push(subject.id, [operation]).await?;
            tally.add(&self.transaction.current(subject.id).await?);
        }
        let bytes = |group: &compact::Group| group.iter().map(|task| task.file.size).sum::<i64>();
        let failed = || tally.failed.iter().map(|at| &groups[*at]);
        Ok(vec![row![
            tally.of("deleted-data-files"),
            tally.of("added-data-files"),
            groups.iter().map(bytes).sum::<i64>() - failed().map(bytes).sum::<i64>(),
            failed().map(|group| group.len() as i64).sum::<i64>(),
            tally.of("removed-delete-files"),
        ]])
    }

    pub(super) async fn rewrite_delete_files(
        &mut self,
        subject: &Subject,
        arguments: &Arguments,
    ) -> Result<Rows> {
        let table = &subject.table;
        let options = self.rewrite_options(
            subject,
            arguments.or_default("options")?,
            Files::Deletes,
            delete_files::TARGET_SIZE,
        )?;
        let filter = self.file_filter(&subject.name, filter_argument(table, arguments)?).await?;
        let (groups, at_once) =
            (&delete_files::plan(table, &filter, &options).await?, options.concurrency);
        let step = |range: Range<usize>, log: FileLog| {
            let step = async move {
                let to = Destination::new(table, &log)?;
                let written =
                    stream::iter(range.clone()).map(|at| groups[at].write(&to)).buffered(at_once);
                Ok(delete_files::replace(table, &groups[range], written.try_concat().await?))
            };
            step.boxed()
        };
        let tally = self.in_steps(subject, groups.len(), &options, &step).await?;
        let counts = [
            "removed-delete-files",
            "added-delete-files",
            "removed-files-size",
            "added-files-size",
        ];
        Ok(vec![counts.map(|key| tally.of(key).into()).into()])
    }

    pub(super) async fn rewrite_manifests(
        &mut self,
        subject: &Subject,
        arguments: &Arguments,
    ) -> Result<Rows> {
        let (by, mut tally) = (arguments.or_default::<Vec<String>>("sort_by")?, Tally::default());
        if let Some(operation) =
            compact::cluster_manifests(&subject.table, arguments.get("spec_id")?, &by).await?
        {
            self.transaction.push(subject.id, [operation]).await?;
            tally.add(&self.transaction.current(subject.id).await?);
        }
        Ok(vec![row![tally.of("manifests-replaced"), tally.of("manifests-created")]])
    }

    fn rewrite_options(
        &mut self,
        subject: &Subject,
        given: BTreeMap<String, String>,
        files: Files,
        default_size: i64,
    ) -> Result<RewriteOptions> {
        subject.table.require_writable()?;
        self.require_committed(subject)?;
        let idle = given.keys().filter(|key| options::SPARK_ONLY.contains(&key.as_str()));
        self.notices.extend(idle.map(|key| format!("the option '{key}' has no effect in Tarn")));
        let options = RewriteOptions::parse(&given.into_iter().collect(), files, default_size)?;
        if options.partial.is_some() {
            self.transaction.require_alone("a rewrite with partial progress")?;
        }
        Ok(options)
    }

    /// What a query with this condition would prune files by.
    pub(in crate::sql) async fn file_filter(
        &mut self,
        name: &FullName,
        condition: Option<Expr>,
    ) -> Result<Predicate> {
        if condition.is_none() {
            return Ok(Predicate::True);
        }
        let mut query =
            parse_query(&format!("SELECT 1 FROM {} VERSION AS OF 'main'", name.spelled()))?;
        if let SetExpr::Select(select) = &mut *query.body {
            select.selection = condition;
        }
        self.plan_query(&query).await?.explain(false, false).await?;
        // No row is read, so the commit has no read to validate.
        Ok(std::mem::take(&mut self.scans)
            .first()
            .map_or(Predicate::True, |(_, scan)| scan.filter()))
    }
}

/// Spark's examples put strings in double quotes, so there one that names no column is a string.
fn filter_argument(table: &Table, arguments: &Arguments) -> Result<Option<Expr>> {
    let mut filter = arguments.get::<String>("where")?.as_deref().map(parse_expr).transpose()?;
    let _: ControlFlow<()> = visit_expressions_mut(&mut filter, |part| {
        if let Expr::Identifier(word) = part
            && word.quote_style == Some('"')
            && table.schema().field_by_name(&word.value).is_none()
        {
            *part = Expr::value(Value::SingleQuotedString(word.value.clone()));
        }
        ControlFlow::Continue(())
    });
    Ok(filter)
}
