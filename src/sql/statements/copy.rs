//! COPY, and Flight's bulk ingest. Loading is an INSERT, so it upserts and commits as one does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sqlparser::ast::{Ident, Query};

use super::{Context, Done};
use crate::auth::Privilege;
use crate::error::Result;
use crate::exec::Source;
use crate::exec::rows::{find_columns, find_name};
use crate::iceberg::evolve::IfExists;
use crate::iceberg::read::Batches;
use crate::iceberg::types;
use crate::sql::files::{Format, Options, Reading, Sent, write_file};
use crate::sql::output::plain;
use crate::sql::parser::parse_query;
use crate::sql::syntax::{CopyFrom, CreateTable, Ingest, Insert, Name, spell};

fn exactly(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

fn once(schema: SchemaRef, batches: Batches) -> Result<Source> {
    let unread = Mutex::new(Some(batches));
    let again = || stream::iter([Err(err!(Internal, "the client's rows were read twice"))]).boxed();
    Source::streamed(schema, move || unread.lock().take().unwrap_or_else(again))
}

impl Context<'_> {
    /// The columns that it loads, in the types that clients know.
    pub(super) async fn copied_columns(
        &mut self,
        table: &Name,
        listed: &[Ident],
    ) -> Result<SchemaRef> {
        let written = self.written(table, &[Privilege::Insert]).await?;
        let table = self.definition_of(&written);
        let all = table.schema().as_struct().fields();
        let places = if listed.is_empty() {
            Vec::from_iter(0..all.len())
        } else {
            find_columns(all, listed)?
        };
        let fields = places.into_iter().map(|at| {
            let field = types::query_field(&all[at])?;
            Ok(field.clone().with_data_type(plain(field.data_type())))
        });
        Ok(Schema::new(fields.collect::<Result<Vec<_>>>()?).into())
    }

    /// The files that a pattern or a folder stands for.
    pub(in crate::sql) async fn files(
        &self,
        pattern: &str,
        options: &Options,
    ) -> Result<Vec<String>> {
        self.transaction.rights.require_external("reading a file")?;
        let storage = self.engine.io.storage();
        let (mut files, folder) =
            (storage.glob(pattern).await?, format!("{}/", storage.identity(pattern)));
        files.retain(|file| file.strip_prefix(&folder).is_none_or(|below| options.takes(below)));
        if files.is_empty() {
            bail!(FileNotFound, "no file matches {pattern}");
        }
        Ok(files)
    }

    pub(super) async fn copy_from(&mut self, copy: &CopyFrom) -> Result<Done> {
        let (schema, options) =
            (self.copied_columns(&copy.table, &copy.columns).await?, &copy.options);
        let schema = self.settings.zone().schema(&schema);
        let reading = Reading::new(options.clone(), Some(schema.clone()));
        let (storage, threads) = (self.engine.io.storage().clone(), self.engine.executor.threads());
        let source = match (&copy.file, self.feed.take().map(|feed| feed.into_sent())) {
            (Some(pattern), _) if options.format == Format::Parquet => {
                let files = self.files(pattern, options).await?;
                let source = Source::parquet(&self.engine.executor, &storage, &files).await?;
                return self
                    .load_by_name(
                        &copy.table,
                        source,
                        Some(&*schema).filter(|_| !copy.columns.is_empty()),
                    )
                    .await;
            }
            (Some(pattern), _) => {
                let (files, reading) = (self.files(pattern, options).await?, reading.clone());
                Source::streamed(schema.clone(), move || {
                    reading.files(storage.clone(), files.clone(), schema.clone(), threads)
                })?
            }
            (None, Some(Sent::Bytes(pieces))) => {
                once(schema.clone(), reading.sent(pieces, schema, threads)?)?
            }
            (None, Some(Sent::Batches(schema, batches))) => once(schema, batches)?,
            (None, None) => {
                bail!(Unsupported, "COPY FROM STDIN needs a Postgres client, such as psql")
            }
        };
        let done = self.load_by_name(&copy.table, source, None).await?;
        self.notices.append(&mut reading.notices.lock());
        Ok(done)
    }

    /// Takes the source's columns that are `wanted`, or else all.
    async fn load_by_name(
        &mut self,
        table: &Name,
        source: Source,
        wanted: Option<&Schema>,
    ) -> Result<Done> {
        let (given, own) = (source.schema(), self.copied_columns(table, &[]).await?);
        let find = |among: &Schema, name: &str| {
            let at = find_name(
                among.fields().iter().map(|field| field.name().as_str()),
                &Ident::new(name),
            );
            at.map(|at| exactly(among.field(at).name()))
        };
        let (mut columns, mut selected) = (Vec::new(), Vec::new());
        for name in wanted.unwrap_or(&given).fields().iter().map(|field| field.name()) {
            columns.push(find(&own, name).ok_or_else(|| {
                err!(UndefinedColumn, "table \"{table}\" has no column \"{name}\"")
            })?);
            let column = find(&given, name)
                .ok_or_else(|| err!(UndefinedColumn, "the file has no column \"{name}\""))?;
            selected.push(spell(&column));
        }
        self.loaded = Some(source);
        let insert = Insert {
            table: table.clone(),
            alias: None,
            overwrite: false,
            partition: Vec::new(),
            columns,
            rows: parse_query(&format!("SELECT {} FROM loaded", selected.join(", ")))?,
            on_conflict: None,
            returning: Vec::new(),
            text: Arc::default(),
        };
        self.insert(&insert).await
    }

    pub(super) async fn ingest(&mut self, ingest: &Ingest) -> Result<Done> {
        let Some(Sent::Batches(schema, batches)) = self.feed.take().map(|feed| feed.into_sent())
        else {
            bail!(InvalidArgument, "there are no rows to ingest");
        };
        let namespace = ingest
            .namespace
            .clone()
            .or_else(|| Some(self.engine.catalogs.default_namespace(ingest.catalog.as_ref()?)));
        let parts = [ingest.catalog.as_deref(), namespace.as_deref(), Some(&*ingest.table)];
        let name = Name(parts.into_iter().flatten().map(exactly).collect());
        name.0.iter().try_for_each(|part| crate::sql::parser::check_name(&part.value))?;
        let found = self.find_table(&name.0).await?;
        let found = found
            .filter(|found| !ingest.is_temporary || found.catalog == crate::catalog::TEMPORARY);
        let source = once(schema, batches)?;
        match (found, ingest.if_exists) {
            (None, _) if !ingest.creates => {
                bail!(UndefinedTable, "table \"{name}\" does not exist")
            }
            (Some(_), IfExists::Skip) => self.load_by_name(&name, source, None).await,
            (_, if_exists) => {
                self.loaded = Some(source);
                let rows = Some(parse_query("SELECT * FROM loaded")?);
                let (definition, defaults) = Default::default();
                let if_exists =
                    if if_exists == IfExists::Skip { IfExists::Fail } else { if_exists };
                self.create_table(&CreateTable {
                    format: None,
                    millis: Vec::new(),
                    name,
                    if_exists,
                    is_temporary: ingest.is_temporary,
                    definition,
                    defaults,
                    rows,
                })
                .await
            }
        }
    }

    pub(super) async fn copy_to(
        &mut self,
        query: &Query,
        file: Option<&str>,
        options: &Arc<Options>,
    ) -> Result<Done> {
        let Some(file) = file else { return Ok(self.query(query).await?.into()) };
        self.transaction.rights.require_external("writing a file")?;
        let storage = self.engine.io.storage().clone();
        let path = storage.identity(file);
        let is_data_dir = |folder: &str| {
            (storage.resolved(folder) + "/").starts_with(&format!("{}/", self.engine.data_dir))
        };
        if storage.is_local(file)
            && path.match_indices('/').skip(3).any(|(at, _)| is_data_dir(&path[..at]))
        {
            bail!(Forbidden, "COPY can't write to {file}, which is in the server's data folder");
        }
        let mut rows = self.query(query).await?.in_zone(self.settings.zone());
        let count = Arc::new(AtomicU64::new(0));
        let counter = count.clone();
        let tally = move |batch: &arrow::array::RecordBatch| {
            _ = counter.fetch_add(batch.num_rows() as u64, Ordering::Relaxed)
        };
        rows.batches = rows.batches.inspect_ok(tally).boxed();
        write_file(&storage, file, rows, options).await?;
        Ok(Done { affected: count.load(Ordering::Relaxed), rows: None })
    }
}
