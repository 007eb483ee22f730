//! Change data capture: a database's tables as a snapshot, and then as its log.
//!
//! A table that is read whole skips the log's changes that its snapshot already had, and no commit
//! ends until the log has been read past that snapshot. So a position is never more than a place
//! in the log, and the shapes that the tables had there.

mod binlog;
mod binlog_values;
#[cfg(test)]
mod fuzz;
mod mysql;
mod mysql_catalog;
mod mysql_values;
mod pgoutput;
mod postgres;
mod postgres_catalog;
mod slot;
mod tracker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use iceberg::spec::{NestedField, Type};
use regex::Regex;
use serde::{Deserialize, Serialize};

pub use self::mysql::MySql;
pub use self::postgres::Postgres;
use super::connector::whole_match;
use super::{Connector, Given, Survey, Upstream};
use crate::error::Result;

const CONNECT_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Attribute {
    name: String,
    kind: Type,
    /// Its type in the database's words.
    native: String,
    /// MySQL's, for text.
    charset: Option<String>,
    /// Adding it gave the rows that were there a value.
    is_filled: bool,
    /// Postgres's number for it, and the transaction that last altered it.
    #[serde(default)]
    version: (i16, String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Shape {
    /// Postgres's oid.
    id: u32,
    columns: Vec<Attribute>,
    key: Vec<String>,
    has_old_rows: bool,
    /// Postgres's file for it, and those for its partitions.
    #[serde(default)]
    files: (u32, String),
}

/// The tables that are read, by name.
type Shapes = BTreeMap<String, Shape>;

/// The options that both databases have.
#[derive(Clone)]
struct Capture {
    connector: Connector,
    host: String,
    port: u16,
    user: String,
    password: String,
    database: String,
    tables: Regex,
    takes_snapshot: bool,
    has_tls: bool,
    evolves: bool,
}

impl Capture {
    fn new(connector: &Connector, given: &mut Given, usual_port: u16) -> Result<Self> {
        let tables = match connector.columns.is_empty() {
            true => given.take("table-name").unwrap_or(".*".into()),
            false => regex::escape(&given.require("table-name")?),
        };
        Ok(Self {
            connector: connector.clone(),
            host: given.require("hostname")?,
            port: given.parse("port")?.unwrap_or(usual_port),
            user: given.require("username")?,
            password: given.take("password").unwrap_or_default(),
            database: given.require("database-name")?,
            tables: whole_match("table-name", &tables)?,
            takes_snapshot: given.one_of("scan.startup.mode", &["initial", "latest-offset"])?
                == "initial",
            has_tls: given.one_of("ssl-mode", &["disable", "verify-full"])? != "disable",
            evolves: given.parse("schema.evolution")?.unwrap_or(true),
        })
    }

    fn is_mirror(&self) -> bool {
        self.connector.columns.is_empty()
    }

    /// Refuses tables that can't be followed.
    fn checked(&self, shapes: Shapes) -> Result<Shapes> {
        if let Some((name, _)) = shapes.iter().find(|(_, shape)| shape.key.is_empty()) {
            bail!(
                Unsupported,
                "the upstream table \"{name}\" has no primary key, so its changes can't be followed"
            );
        }
        if shapes.is_empty() {
            let name = self.connector.options.get("table-name").map_or(".*", String::as_str);
            bail!(
                UndefinedTable,
                "the database \"{}\" has no table \"{name}\" that the user sees",
                self.database
            );
        }
        Ok(shapes)
    }

    /// The name under which an upstream column is declared.
    fn declared(&self, upstream: &str) -> Option<&String> {
        let mut names = self.connector.columns.iter().map(|column| &column.name);
        names
            .clone()
            .find(|name| *name == upstream)
            .or_else(|| names.find(|name| name.eq_ignore_ascii_case(upstream)))
    }

    fn survey(&self, shapes: &Shapes) -> Result<Survey> {
        let Some((name, shape)) = shapes.first_key_value().filter(|_| !self.is_mirror()) else {
            let tables = shapes.iter().map(|(name, shape)| upstream(name, shape, false)).collect();
            return Ok(Survey { tables, ..Survey::default() });
        };
        for column in &self.connector.columns {
            if shape.columns.iter().all(|it| self.declared(&it.name) != Some(&column.name)) {
                bail!(
                    UndefinedColumn,
                    "the upstream table \"{name}\" has no column \"{}\" that it logs",
                    column.name
                );
            }
        }
        let key: Option<Vec<String>> =
            shape.key.iter().map(|name| self.declared(name).cloned()).collect();
        let own = &self.connector.key;
        let key = key.filter(|key| {
            own.is_empty() || (own.len() == key.len() && own.iter().all(|it| key.contains(it)))
        });
        let Some(key) = key else {
            bail!(
                InvalidArgument,
                "the table must have the upstream primary key, ({})",
                shape.key.join(", ")
            );
        };
        let lacks_old_rows =
            (!shape.has_old_rows).then(|| format!("set REPLICA IDENTITY FULL on \"{name}\""));
        Ok(Survey { key, lacks_old_rows, tables: Vec::new() })
    }
}

fn upstream(name: &str, shape: &Shape, is_new: bool) -> Arc<Upstream> {
    let columns =
        shape.columns.iter().map(|it| NestedField::optional(0, &it.name, it.kind.clone()));
    Arc::new(Upstream {
        name: name.into(),
        columns: columns.collect(),
        key: shape.key.clone(),
        is_new,
    })
}
