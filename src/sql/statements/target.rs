//! The table that a statement writes rows to, and the branch.

use std::sync::Arc;

use super::Context;
use crate::auth::Privilege;
use crate::catalog::ObjectKind;
use crate::error::Result;
use crate::exec::{Origin, Source};
use crate::hudi::{Layout, Query};
use crate::iceberg::manifest::Format;
use crate::iceberg::properties::TableProperties;
use crate::iceberg::write::Destination;
use crate::iceberg::{Line, Table, Version};
use crate::sql::journal::Derivation;
use crate::sql::names::versioned;
use crate::sql::syntax::Name;
use crate::sql::transaction::{FullName, TableId};

#[derive(Debug, Clone)]
pub enum Handle {
    Iceberg(TableId),
    Hudi(Arc<Layout>),
}

#[derive(Debug, Clone)]
pub struct Written {
    pub handle: Handle,
    pub name: FullName,
    pub line: Line,
}

impl Context<'_> {
    pub(super) async fn written(&mut self, name: &Name, needed: &[Privilege]) -> Result<Written> {
        let (found, version) = match (self.find_table(&name.0).await?, versioned(&name.0)) {
            (Some(found), _) => (found, None),
            (None, Some((parts, version))) => {
                (self.table(&Name(parts.into())).await?, Some(version))
            }
            (None, None) => (self.table(name).await?, None),
        };
        if self.transaction.kind(&found).await? == Some(ObjectKind::Hudi) {
            if version.is_some() || self.settings.audit_line()? != Line::Main {
                bail!(
                    Unsupported,
                    "a Hudi table has no branches, and can't hold a write for audit"
                );
            }
            return Box::pin(self.written_hudi(found, needed)).await;
        }
        let (id, mut line) =
            (self.transaction.open(&found, needed).await?, self.settings.audit_line()?);
        if line != Line::Main && !self.transaction.draft(id).definition().is_audited() {
            self.notices.push(format!("table \"{found}\" lacks 'write.wap.enabled'='true', so this write is not held for audit"));
            line = Line::Main;
        }
        let named = match version {
            None => line.clone(),
            Some(branch @ Version::Branch(_)) => {
                self.transaction.current(id).await?.line_of(&branch).await?
            }
            Some(_) => bail!(
                InvalidQuery,
                "{name} is a tag or a snapshot, which can't change; write to a branch"
            ),
        };
        if line != Line::Main && line != named {
            bail!(
                InvalidArgument,
                "{name} is not where spark.wap.branch or spark.wap.id sends writes; RESET it first"
            );
        }
        Ok(Written { handle: Handle::Iceberg(id), name: found, line: named })
    }

    pub(super) async fn written_hudi(
        &mut self,
        name: FullName,
        needed: &[Privilege],
    ) -> Result<Written> {
        let table = match self.is_running {
            true => self.transaction.write_hudi(&name, needed).await?.table().await?,
            false => self.transaction.open_hudi(&name, needed).await?,
        };
        let layout = table.snapshot(&Query::default()).await.and_then(Layout::new);
        let layout = layout.map_err(|error| error.context(format!("table \"{name}\"")))?;
        Ok(Written { handle: Handle::Hudi(layout), name, line: Line::Main })
    }

    pub(super) fn destination(&mut self, table: &Table) -> Result<Destination> {
        self.note_format(&table.properties()?);
        Destination::new(table, &self.transaction.files)
    }

    pub(super) fn note_format(&mut self, properties: &TableProperties) {
        if properties.file_format == Format::Orc {
            self.notices.push(
                "'write.format.default' is ORC, which Tarn only reads; new files are Parquet"
                    .into(),
            );
        }
    }

    /// `origins` gives those of the columns that are written, among the sources that it is handed.
    pub(super) fn note_lineage(
        &mut self,
        written: &Written,
        kind: &'static str,
        origins: impl FnOnce(&[Source]) -> Vec<Origin>,
    ) {
        let table = self.definition_of(written);
        let columns = table.schema().as_struct().fields().iter().map(|field| &field.name);
        let derivation = Derivation::new(&written.name, kind, &self.named, columns, origins);
        self.transaction.derive(derivation);
    }

    /// An Iceberg table with the transaction's changes.
    pub(super) async fn rows_of(&mut self, id: TableId, line: &Line) -> Result<Table> {
        Ok(self.transaction.current(id).await?.on(line.clone()))
    }

    /// Its current schema, partitions and properties, with rows that may be out of date.
    pub(super) fn definition_of(&mut self, written: &Written) -> Table {
        match &written.handle {
            Handle::Iceberg(id) => {
                self.transaction.draft(*id).definition().on(written.line.clone())
            }
            Handle::Hudi(layout) => layout.table.clone(),
        }
    }
}
