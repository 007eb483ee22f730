//! Queries and EXPLAIN.

use arrow::datatypes::{DataType, SchemaRef};
use sqlparser::ast::Query;

use super::{Context, Planned};
use crate::error::Result;
use crate::exec::Plan;
use crate::iceberg::cells::{self, row};
use crate::sql::Rows;
use crate::sql::pg_catalog::Offer;
use crate::sql::syntax::Statement;

pub fn explain_schema() -> SchemaRef {
    cells::schema([("QUERY PLAN", DataType::Utf8)])
}

impl Context<'_> {
    pub(in crate::sql) async fn plan_query(&mut self, query: &Query) -> Result<Plan> {
        let reason = match self.offer_to_catalogs(query).await? {
            Offer::Planned(plan) => return Ok(*plan),
            Offer::Declined(reason) => reason,
        };
        let mut query = query.clone();
        let plan = self.bind_query(&mut query).await.and_then(|planner| planner.query(query));
        plan.map_err(|error| reason.unwrap_or(error))
    }

    pub(super) async fn query(&mut self, query: &Query) -> Result<Rows> {
        let plan = self.plan_query(query).await?;
        if let Some(stream) = self.streams.found.take() {
            self.is_endless = true;
            return self.endless(plan, stream).await;
        }
        Ok(Rows::new(&*plan.schema()?, plan.stream().await?))
    }

    pub(super) async fn explain(
        &mut self,
        statement: &Statement,
        analyze: bool,
        verbose: bool,
    ) -> Result<Rows> {
        if analyze && !matches!(statement, Statement::Query(_)) {
            bail!(Unsupported, "EXPLAIN ANALYZE is supported for queries only");
        }
        let text = match self.plan(statement).await? {
            Some(Planned::Rows(plan)) => plan.explain(analyze, verbose).await?,
            Some(Planned::Change(plan)) => plan.plan().explain(analyze, verbose).await?,
            None => bail!(Unsupported, "this statement has no plan to explain"),
        };
        let lines: Vec<_> =
            text.replace(char::from(1), "#").lines().map(|line| row![line]).collect();
        Ok(Rows::of(cells::batch(&explain_schema(), &lines)?))
    }
}
