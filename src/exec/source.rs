//! The things that a query can read from.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::datasource::{ViewTable, provider_as_source, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::NestedFieldRef;
use object_store::ObjectStoreExt;

use super::functions::{assign, session_zone};
use super::{Executor, Plan, TableScan};
use crate::error::{Error, Result};
use crate::iceberg::read::Batches;
use crate::iceberg::types;
use crate::storage::{Object, Storage};

#[derive(Debug, Clone)]
pub struct Source(pub(super) Arc<dyn TableProvider>);

impl Source {
    pub fn table(scan: &Arc<TableScan>) -> Self {
        Self(scan.clone())
    }

    /// The result of a query, with the columns at these places under the names and types given.
    pub fn view<'a>(
        plan: Plan,
        columns: impl Iterator<Item = (usize, &'a NestedFieldRef)>,
    ) -> Result<Self> {
        let (coerced, zone) = (plan.schema()?, session_zone(plan.state.config_options())?);
        // With no alias between them, DataFusion takes two equal select lists for one.
        let rows = LogicalPlanBuilder::from(plan.logical).alias("view")?;
        let (schema, given) = (rows.schema().clone(), rows.schema().columns());
        let columns = columns.map(|(at, column)| {
            let value = Expr::Column(given[at].clone());
            let now = types::from_arrow(coerced.field(at).data_type(), true)?;
            let is_same = types::sql_name(&now) == types::sql_name(&column.field_type);
            Ok(if is_same { value } else { assign(value, column, &schema, zone)? }
                .alias(&column.name))
        });
        let plan = rows.project(columns.collect::<Result<Vec<_>>>()?)?.build()?;
        Ok(Self(Arc::new(ViewTable::new(plan, None))))
    }

    /// Those of its rows whose text in `column` sorts after `bound`.
    pub fn above(self, column: &str, bound: &str) -> Result<Self> {
        let all = LogicalPlanBuilder::scan("rows", provider_as_source(self.0), None)?;
        let plan = all.filter(ident(column).gt(lit(bound)))?.build()?;
        Ok(Self(Arc::new(ViewTable::new(plan, None))))
    }

    /// Rows that `open` streams, each time they are read.
    pub fn streamed(
        schema: SchemaRef,
        open: impl Fn() -> Batches + Send + Sync + 'static,
    ) -> Result<Self> {
        let partition = Arc::new(Streamed { schema: schema.clone(), open: Box::new(open) });
        Ok(Self(Arc::new(StreamingTable::try_new(schema, vec![partition])?)))
    }

    /// Stands in a plan for rows that are given later; see [`Plan::over_stream`].
    pub fn absent(schema: SchemaRef) -> Result<Self> {
        let refusal = || err!(Unsupported, "this statement can't read an unbounded source");
        Self::streamed(schema, move || stream::iter([Err(refusal())]).boxed())
    }

    pub fn batch(batch: RecordBatch) -> Result<Self> {
        Self::streamed(batch.schema(), move || stream::iter([Ok(batch.clone())]).boxed())
    }

    /// Plain Parquet files as one table, which has every column that any of them has.
    pub async fn parquet(executor: &Executor, storage: &Storage, files: &[String]) -> Result<Self> {
        let state = executor.start();
        let (mut urls, mut schemas) = (Vec::new(), Vec::new());
        let mut options = ParquetFormat::default().options().clone();
        // Nanoseconds would wrap around after the year 2262.
        options.global.coerce_int96 = Some("us".into());
        let format = ParquetFormat::default().with_options(options.clone());
        for file in files {
            let Object { store, path, .. } = storage.object(file)?;
            // DataFusion knows a store by a host. An Azure container is no part of that.
            let identity = storage.identity(file);
            let host = hex::encode(identity.split('/').take(3).collect::<String>());
            let mut url = url::Url::parse(&format!("store://x{host}"))
                .map_err(|error| err!(Internal, "{error}"))?;
            state.runtime_env().register_object_store(&url, store.clone());
            url.path_segments_mut()
                .into_iter()
                .for_each(|mut url| _ = url.extend(path.as_ref().split('/')));
            let (url, object) = (ListingTableUrl::try_new(url, None)?, store.head(&path).await?);
            let schema = format.infer_schema(&state, &store, &[object]).await;
            schemas.push(Arc::unwrap_or_clone(
                schema.map_err(|error| Error::from(error).context(file))?,
            ));
            urls.push(url);
        }
        let merged = arrow::datatypes::Schema::try_merge(schemas).map_err(|error| {
            err!(TypeMismatch, "the files disagree on a column's type: {error}")
        })?;
        // A column may be missing from some of the files.
        let fields = merged.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(arrow::datatypes::Schema::new(fields.collect::<Vec<_>>()));

        // Parquet's bounds leave NaN out, and DataFusion would prune by them all the same.
        let trust_bounds =
            !schema.flattened_fields().iter().any(|field| field.data_type().is_floating());
        (options.global.pruning, options.global.enable_page_index) = (trust_bounds, trust_bounds);
        let listing = ListingOptions::new(Arc::new(format.with_options(options)))
            .with_file_extension("")
            .with_collect_stat(trust_bounds)
            .with_target_partitions(state.config().target_partitions());
        let config = ListingTableConfig::new_with_multi_paths(urls)
            .with_listing_options(listing)
            .with_schema(schema);
        Ok(Self(Arc::new(ListingTable::try_new(config)?)))
    }

    pub fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    /// Whether `node` is a scan of this very source.
    pub(super) fn is_scanned_by(&self, node: &LogicalPlan) -> bool {
        let LogicalPlan::TableScan(scan) = node else { return false };
        source_as_provider(&scan.source).is_ok_and(|scanned| Arc::ptr_eq(&scanned, &self.0))
    }
}

pub(super) struct Streamed {
    pub schema: SchemaRef,
    pub open: Box<dyn Fn() -> Batches + Send + Sync>,
}

impl fmt::Debug for Streamed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Streamed").finish_non_exhaustive()
    }
}

impl PartitionStream for Streamed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), (self.open)().err_into()))
    }
}
