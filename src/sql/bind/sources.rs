//! Resolving each table reference to something that can be read.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use sqlparser::ast::{Expr, Ident};

use super::gather::{AsOf, Reference, Relation};
use crate::auth::Privilege;
use crate::catalog::ObjectKind;
use crate::error::{Error, Result};
use crate::exec::{Params, Source, TableScan};
use crate::iceberg::inspect::MetadataTable;
use crate::iceberg::predicate::Predicate;
use crate::iceberg::read::Column;
use crate::iceberg::types::timestamptz;
use crate::iceberg::value::Value;
use crate::iceberg::{Table, Version};
use crate::sql::files::{Format, Options, Reading};
use crate::sql::names::versioned;
use crate::sql::statements::Context;
use crate::sql::syntax::Name;
use crate::sql::transaction::FullName;

pub struct Resolved {
    pub source: Source,
    /// Tells it from every other source.
    pub label: String,
    /// The names of the columns that `*` must leave out.
    pub hidden: Vec<String>,
}

impl Resolved {
    pub(super) fn plain(source: Source, label: String) -> Self {
        Self { source, label, hidden: Vec::new() }
    }

    pub(super) fn scan(scan: &std::sync::Arc<TableScan>, label: String) -> Self {
        Self {
            source: Source::table(scan),
            label,
            hidden: scan.hidden().iter().map(|column| column.name().into()).collect(),
        }
    }
}

impl Context<'_> {
    /// A table offers those of the `hidden` columns that it has.
    pub(super) async fn resolve(
        &mut self,
        reference: &Reference,
        hidden: &[Column],
    ) -> Result<Resolved> {
        let version =
            reference.version.as_ref().map(|as_of| self.version(as_of)).transpose()?.flatten();
        let label = match &reference.to {
            Relation::Named(name) if reference.version.is_none() => name.to_string(),
            Relation::Hinted(name, _) => format!("{name} with its hint"),
            Relation::Subscription(name, _) => format!("SUBSCRIBE {name}"),
            _ => String::new(),
        };
        if let Some((_, stream)) = self
            .streams
            .given
            .as_ref()
            .filter(|it| it.0 == label && self.views.innermost_home().is_none())
        {
            return Ok(Resolved::plain(stream.clone(), label));
        }
        match &reference.to {
            Relation::Changes(arguments) => {
                Ok(Resolved::plain(self.table_changes(arguments).await?, label))
            }
            Relation::Hinted(name, options) => {
                let table = self.table(name).await?;
                let connector = match self.transaction.kind(&table).await? {
                    Some(ObjectKind::Hudi) => self.hudi_stream(&table, options).await?,
                    _ => Some(self.hinted(name, options).await?),
                };
                let Some(connector) = connector else {
                    return self.resolve_table(&table, version, hidden).await;
                };
                Ok(Resolved::plain(self.named_source(table, label.clone(), connector)?, label))
            }
            Relation::Subscription(name, start) => {
                let connector = self.subscription(name, start.as_ref()).await?;
                Ok(Resolved::plain(self.connector_source(label.clone(), connector)?, label))
            }
            Relation::Named(name) => self.resolve_name(name, version, hidden).await,
            Relation::IcebergPath(path) => {
                self.transaction.rights.require_external("iceberg_scan")?;
                let path = self.text_of(path, "a path")?;
                let mut table = Table::open(&self.engine.io, &path).await?;
                if let Some(version) = &version {
                    table = table.as_of(version).await?;
                }
                Ok(Resolved::scan(&TableScan::new(path.clone(), table, hidden)?, path))
            }
            Relation::Hudi(function, arguments) => {
                self.resolve_hudi_call((*function, arguments), version, hidden).await
            }
            Relation::TextFiles(format, pattern, options) => {
                self.resolve_files(*format, pattern, options).await
            }
            Relation::ParquetFiles(pattern) => {
                let pattern = self.text_of(pattern, "a path")?;
                let files = self
                    .files(&pattern, &Options::new(&[], Some(&pattern), Some(Format::Parquet))?)
                    .await?;
                Ok(Resolved::plain(
                    Source::parquet(&self.engine.executor, self.engine.io.storage(), &files)
                        .await?,
                    pattern,
                ))
            }
        }
    }

    async fn resolve_files(
        &mut self,
        format: Format,
        pattern: &Expr,
        options: &[(String, Expr)],
    ) -> Result<Resolved> {
        let given = options.iter().map(|(key, value)| {
            Ok((key.clone(), array_value_to_string(&self.constant(value)?, 0)?))
        });
        let (given, pattern) =
            (given.collect::<Result<Vec<_>>>()?, self.text_of(pattern, "a path")?);
        let reading =
            Reading::new(Options::new(&given, Some(&pattern), Some(format))?.into(), None);
        let files = self.files(&pattern, &reading.options).await?;
        let (storage, threads) = (self.engine.io.storage().clone(), self.engine.executor.threads());
        let schema = reading.infer(storage.clone(), files.clone()).await?;
        self.notices.append(&mut reading.notices.lock());
        let read = {
            let schema = schema.clone();
            move || reading.files(storage.clone(), files.clone(), schema.clone(), threads)
        };
        Ok(Resolved::plain(Source::streamed(schema, read)?, pattern))
    }

    /// The value of a constant that must be text.
    pub(in crate::sql) fn text_of(&self, argument: &Expr, what: &str) -> Result<String> {
        let value = self.constant(argument)?;
        let text =
            value.data_type().is_string().then(|| arrow::compute::cast(&value, &DataType::Utf8));
        let text = text
            .transpose()?
            .and_then(|text| text.as_string::<i32>().iter().next()?.map(String::from));
        text.ok_or_else(|| {
            err!(InvalidArgument, "expected {what} in single quotes, found {argument}")
        })
    }

    /// `None` for a parameter that has no value yet, so that the table is described as it is now.
    fn version(&self, as_of: &AsOf) -> Result<Option<Version>> {
        let (AsOf::Version(expr) | AsOf::Time(expr)) = as_of;
        let value = match self.constant(expr) {
            Err(_) if matches!(self.params, Params::Types(_)) => return Ok(None),
            value => value?,
        };
        let as_type = |kind: DataType| {
            Ok::<_, Error>(Value::at(&self.settings.zone().convert(&value, &kind, "AS OF")?, 0))
        };
        let kind = value.data_type();
        let version = match as_of {
            AsOf::Version(_) if kind.is_string() => as_type(DataType::Utf8)?.and_then(|name| {
                Some(Version::Named(String::from_utf8_lossy(name.as_bytes()?).into()))
            }),
            AsOf::Version(_) if !kind.is_integer() => None,
            AsOf::Version(_) => {
                as_type(DataType::Int64)?.and_then(|id| id.as_int()).map(Version::Snapshot)
            }
            // As in Spark, a number is seconds since 1970.
            AsOf::Time(_) if kind.is_numeric() => {
                let ms = as_type(DataType::Decimal128(18, 3))?;
                if let Some(Value::Decimal(ms)) = ms {
                    Some(Version::TimeMs(ms as i64))
                } else {
                    None
                }
            }
            AsOf::Time(_) => as_type(timestamptz())?
                .and_then(|at| Some(Version::TimeMs(at.as_int()?.div_euclid(1000)))),
        };
        match version {
            None if matches!(self.params, Params::Values(_)) => {
                bail!(
                    InvalidArgument,
                    "AS OF needs a snapshot id, a branch, a tag or a time, and found {expr}"
                )
            }
            version => Ok(version),
        }
    }

    async fn resolve_table(
        &mut self,
        name: &FullName,
        version: Option<Version>,
        hidden: &[Column],
    ) -> Result<Resolved> {
        match self.transaction.kind(name).await? {
            Some(ObjectKind::View) if version.is_none() => {
                return Ok(Resolved::plain(self.expand_view(name).await?, name.to_string()));
            }
            Some(ObjectKind::Hudi) => return self.resolve_hudi(name, version, hidden).await,
            _ => {}
        }
        let id = self.transaction.open(name, &[Privilege::Select]).await?;
        let table = self.transaction.current(id).await?;
        let table = match version {
            Some(version) => {
                table.as_of(&version).await.map_err(|e| e.context(format!("table \"{name}\"")))?
            }
            None if table.is_audited() => table.on(self.settings.audit_line()?),
            None => table,
        };
        let scan = TableScan::new(name.to_string(), table, hidden)?;
        self.scans.push((id, scan.clone()));
        self.named.push((name.clone(), Source::table(&scan)));
        Ok(Resolved::scan(&scan, name.to_string()))
    }

    async fn resolve_metadata(
        &mut self,
        name: &FullName,
        kind: MetadataTable,
        version: Option<Version>,
    ) -> Result<Resolved> {
        let id = self.transaction.open(name, &[Privilege::Select]).await?;
        let mut table = self.transaction.current(id).await?;
        if let Some(version) = &version {
            if kind == MetadataTable::Refs {
                bail!(
                    Unsupported,
                    "refs can't be read AS OF an earlier version: a table keeps no history of them"
                );
            }
            table = table.on(table.line_of(version).await?);
        }
        if matches!(self.params, Params::Values(_)) {
            self.transaction.draft(id).note_read(&table, Predicate::True);
        }
        let (schema, table) = (kind.schema(&table)?, table.leased());
        let source =
            Source::streamed(schema.clone(), move || kind.scan(table.clone(), schema.clone()))?;
        Ok(Resolved::plain(source, format!("{name} {kind:?}")))
    }

    /// The longest prefix of the name that is a table wins; what is left names a metadata table or
    /// a version.
    async fn resolve_name(
        &mut self,
        name: &Name,
        version: Option<Version>,
        hidden: &[Column],
    ) -> Result<Resolved> {
        if let Some(loaded) = self.loaded.clone() {
            return Ok(Resolved::plain(loaded, name.to_string()));
        }
        let outside = match self.catalog_table(&name.0).await? {
            None => self.outside_lake(name).await?,
            rows => rows,
        };
        if let Some(source) = outside {
            if version.is_some() {
                bail!(Unsupported, "AS OF needs an Iceberg table, and {name} is not one");
            }
            return Ok(Resolved::plain(source, name.to_string()));
        }
        if let Some(found) = self.find_table(&name.0).await? {
            let is_plain = version.is_none() && self.views.innermost_home().is_none();
            let kind = self.transaction.kind(&found).await?;
            if is_plain
                && kind == Some(ObjectKind::Hudi)
                && self.streams.usage != super::StreamUse::None
                && let Some(connector) = self.hudi_stream(&found, &Default::default()).await?
            {
                let source = self.named_source(found, name.to_string(), connector)?;
                return Ok(Resolved::plain(source, name.to_string()));
            } else if is_plain && kind != Some(ObjectKind::View) {
                self.streams.first_table.get_or_insert_with(|| (name.to_string(), found.clone()));
            }
            return self.resolve_table(&found, version, hidden).await;
        }
        if let Some(rows) = self.resolve_hudi_metadata(&name.0, version.clone()).await? {
            return Ok(rows);
        }
        if let Some((parts, kind)) = split_metadata(&name.0, MetadataTable::named)
            && let Some(found) = self.find_table(&parts).await?
        {
            return self.resolve_metadata(&found, kind, version).await;
        }
        if let Some((parts, named)) = versioned(&name.0)
            && let Some(found) = self.find_table(parts).await?
        {
            if version.is_some() {
                bail!(InvalidQuery, "{name} names a version already, so it can't have AS OF too");
            }
            return self.resolve_table(&found, Some(named), hidden).await;
        }
        if let ([schema, table], None) = (&name.folded()[..], &version)
            && schema == "system"
        {
            self.reads_system_table = true;
            let rows = self.engine.system_table(table, &self.transaction.rights).await?;
            return Ok(Resolved::plain(Source::batch(rows)?, name.to_string()));
        }
        bail!(UndefinedTable, "table \"{name}\" does not exist")
    }

    /// The columns of anything that a query can name.
    pub(in crate::sql) async fn columns_of(
        &mut self,
        name: &Name,
    ) -> Result<arrow::datatypes::SchemaRef> {
        self.streams.usage = super::StreamUse::Insert;
        Ok(self.resolve_name(name, None, &[]).await?.source.schema())
    }
}

/// Splits `t.snapshots` or `"t$snapshots"` into the table's name and the metadata table.
pub(super) fn split_metadata<T>(
    parts: &[Ident],
    named: fn(&str) -> Option<T>,
) -> Option<(Vec<Ident>, T)> {
    let (last, table) = parts.split_last()?;
    match last.value.rsplit_once('$') {
        Some((own, kind)) => {
            Some(([table, &[Ident { value: own.into(), ..last.clone() }]].concat(), named(kind)?))
        }
        None => Some((table.into(), named(&last.value).filter(|_| !table.is_empty())?)),
    }
}
