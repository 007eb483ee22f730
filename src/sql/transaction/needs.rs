//! What the queries and transactions of all servers still need, which cleanup must spare.
//!
//! Cleanup reads its table first and asks then. Whoever begins after the question sees that version
//! or a later one, and so needs nothing that it would remove.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Footprint, FullName, Transaction};
use crate::cluster::Audience;
use crate::error::{ErrorKind, Result};
use crate::iceberg::Table;
use crate::iceberg::maintain::expire::Seen;
use crate::iceberg::maintain::orphans::Needed;
use crate::sql::Engine;
use crate::sql::peers::Question;

/// One server's.
#[derive(Serialize, Deserialize)]
pub struct Needs {
    /// Those of any table that queries and streams read.
    snapshots: Vec<i64>,
    /// The ids of the pipelines that those are for.
    pipelines: Vec<String>,
    /// Of the table that was asked about.
    versions: Vec<Seen>,
}

impl Engine {
    fn footprints_but(&self, own: Option<&Footprint>) -> Vec<std::sync::Arc<Footprint>> {
        let all = self.footprints.survey().into_iter();
        all.filter(|other| own.is_none_or(|own| !std::ptr::eq(&**other, own))).collect()
    }

    async fn versions_seen(
        &self,
        name: &FullName,
        table: Uuid,
        own: Option<&Footprint>,
    ) -> Result<Vec<Seen>> {
        let mut versions = Vec::new();
        for other in self.footprints_but(own) {
            if let (Some(entry), Ok(io)) = (other.sees(name, table), self.io_of(&name.catalog)) {
                match Table::of(&io, &entry).await {
                    // Its transaction can't read it either.
                    Err(error) if error.kind() == ErrorKind::FileNotFound => {}
                    version => versions.push(Seen::of(&version?).await?),
                }
            }
        }
        Ok(versions)
    }

    /// The answer to another server.
    pub(in crate::sql) async fn needs(&self, table: Option<(FullName, Uuid)>) -> Result<Needs> {
        let versions = match table {
            Some((name, id)) => self.versions_seen(&name, id, None).await?,
            None => Vec::new(),
        };
        // In this order, a transaction that has just become a query is in one or both.
        Ok(Needs {
            versions,
            pipelines: self.pipelines.with_leases(),
            snapshots: self.io.leased_snapshots(),
        })
    }

    pub(in crate::sql) fn needed_files(&self, own: Option<&Footprint>) -> Vec<Needed> {
        self.footprints_but(own).iter().map(|other| other.needed_files()).collect()
    }
}

impl Transaction {
    /// Leases here what is leased there, and gives the versions of `table` that are seen there.
    pub(super) async fn heed_other_servers(
        &mut self,
        table: Option<(FullName, Uuid)>,
    ) -> Result<Vec<Seen>> {
        let engine = self.engine.clone();
        engine.servers.settle().await?;
        let all: Vec<Needs> = engine.servers.ask(Audience::All, &Question::Needs(table)).await?;
        let heeded = HashSet::from_iter(all.iter().flat_map(|it| &it.pipelines));
        let unheeded = engine.pipelines.snapshots_but(&engine, &heeded).await?;
        let read = all.iter().flat_map(|it| &it.snapshots).chain(&unheeded);
        self.leases.extend(read.map(|id| engine.io.lease(*id)));
        Ok(all.into_iter().flat_map(|needs| needs.versions).collect())
    }

    /// The versions of a table that other transactions see.
    pub async fn seen_by_others(&mut self, name: &FullName, table: &Table) -> Result<Vec<Seen>> {
        let id = table.metadata().uuid();
        let mut seen = self.heed_other_servers(Some((name.clone(), id))).await?;
        seen.extend(self.engine.versions_seen(name, id, Some(&self.footprint)).await?);
        Ok(seen)
    }

    pub async fn needed_by_others(&self) -> Result<Vec<Needed>> {
        self.engine.servers.settle().await?;
        let mut all: Vec<Vec<Needed>> =
            self.engine.servers.ask(Audience::All, &Question::Files).await?;
        all.push(self.engine.needed_files(Some(&self.footprint)));
        Ok(all.concat())
    }
}
