//! Statements, as the parser gives them. Queries and expressions within them are sqlparser's.

mod access;
mod command;
mod optimizing;
mod streams;

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use sqlparser::ast::{self, Expr, Ident, Query, SelectItem};

pub use self::access::{Access, RoleOptions, Securable};
pub use self::optimizing::Optimizing;
pub use self::streams::{CreateConnector, PipelineCommand, Work};
use super::files::Options;
use crate::catalog::{ObjectKind, Properties};
use crate::exec::rows::{Clause, RowChange};
use crate::iceberg::commit::RowStatement;
use crate::iceberg::define::Definition;
use crate::iceberg::evolve::{self, ColumnPath, IfExists, Part};
use crate::iceberg::types;

/// A dotted name, as written.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name(pub Vec<Ident>);

/// The name that an identifier gives to something new: unquoted, it folds to lower case.
pub fn fold(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_lowercase() }
}

/// Text that parses as the same identifier. `Display` takes some quotes for escaped already.
pub fn spell(ident: &Ident) -> String {
    match ident.quote_style {
        Some(_) => types::in_quotes(&ident.value),
        None => ident.value.clone(),
    }
}

pub fn part(ident: &Ident) -> Part {
    Part { name: ident.value.clone(), exact: ident.quote_style.is_some() }
}

pub fn idents(name: &ast::ObjectName) -> Vec<Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

/// Folded.
pub fn last_part(name: &ast::ObjectName) -> Option<String> {
    name.0.last()?.as_ident().map(fold)
}

impl Name {
    pub fn folded(&self) -> Vec<String> {
        self.0.iter().map(fold).collect()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.folded().join("."))
    }
}

#[derive(Debug, Clone)]
pub enum Statement {
    Query(Box<Query>),
    Explain {
        analyze: bool,
        verbose: bool,
        statement: Box<Statement>,
    },
    Insert(Box<Insert>),
    Change(Box<Change>),
    CreateTable(Box<CreateTable>),
    DropTables {
        names: Vec<Name>,
        if_exists: bool,
        purge: bool,
    },
    RenameTable {
        from: Name,
        to: Name,
        if_exists: bool,
    },
    AlterTable {
        name: Name,
        if_exists: bool,
        alterations: Vec<Alteration>,
    },
    Truncate(Vec<Name>),
    View {
        name: Name,
        change: ViewChange,
    },
    DropViews {
        names: Vec<Name>,
        if_exists: bool,
    },
    Upkeep {
        table: Name,
        job: Upkeep,
    },
    CreateCatalog {
        name: Ident,
        if_not_exists: bool,
        properties: Properties,
    },
    DropCatalog {
        name: Ident,
        if_exists: bool,
    },
    CreateNamespace {
        name: Name,
        if_not_exists: bool,
        properties: Properties,
    },
    DropNamespace {
        name: Name,
        if_exists: bool,
        cascade: bool,
    },
    UseCatalog(Ident),
    Use(Name),
    Show(Show),
    /// No value resets the setting; no key resets them all.
    Set {
        key: Option<String>,
        value: Option<String>,
        /// It lasts to the end of the transaction.
        is_local: bool,
    },
    Call {
        name: Name,
        arguments: Vec<(Option<Ident>, Expr)>,
    },
    Control(Control),
    /// No name means all.
    Deallocate(Option<String>),
    Prepare {
        name: String,
        prepared: Arc<Prepared>,
    },
    Execute {
        name: String,
        arguments: Vec<Expr>,
    },
    Declare {
        name: String,
        query: Box<Statement>,
        is_held: bool,
    },
    /// FETCH, or with no rows MOVE.
    Fetch {
        cursor: String,
        count: usize,
        gives_rows: bool,
    },
    /// No name means all.
    Close(Option<String>),
    Discard(Discarded),
    /// With its tag. It undoes what no session can do, as a pool does to a connection it takes back.
    Undo(&'static str),
    Kill(Box<Expr>),
    Access(Box<Access>),
    CopyFrom(Box<CopyFrom>),
    /// With no file, to the client.
    CopyTo {
        rows: Box<Query>,
        file: Option<String>,
        options: Arc<Options>,
    },
    /// Arrow batches from the client, for a table that may have to be created.
    Ingest(Box<Ingest>),
    Optimizing(Optimizing),
    CreateConnector(Box<CreateConnector>),
    Pipeline {
        name: String,
        command: Box<PipelineCommand>,
    },
}

#[derive(Debug)]
pub struct Prepared {
    pub statement: Statement,
    /// One for each parameter, where it is stated.
    pub types: Vec<Option<DataType>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Discarded {
    All,
    TemporaryTables,
    /// Plans or sequences, of which a session keeps none.
    Caches(&'static str),
}

#[derive(Debug, Clone)]
pub struct CopyFrom {
    pub table: Name,
    pub columns: Vec<Ident>,
    /// With none, from the client.
    pub file: Option<String>,
    pub options: Arc<Options>,
}

#[derive(Debug, Clone)]
pub struct Ingest {
    pub catalog: Option<String>,
    pub namespace: Option<String>,
    pub table: String,
    pub is_temporary: bool,
    pub creates: bool,
    /// `Skip` appends to the table that is there.
    pub if_exists: IfExists,
}

#[derive(Debug, Clone)]
pub struct Insert {
    pub table: Name,
    pub alias: Option<Ident>,
    pub overwrite: bool,
    /// `PARTITION (a = 1, b)`.
    pub partition: Vec<(Ident, Option<Expr>)>,
    pub columns: Vec<Ident>,
    pub rows: Query,
    pub on_conflict: Option<OnConflict>,
    pub returning: Vec<SelectItem>,
    /// As it was written, if it may start a pipeline.
    pub text: Arc<str>,
}

#[derive(Debug, Clone)]
pub struct OnConflict {
    pub key: Vec<Ident>,
    pub clause: Clause,
}

/// DELETE, UPDATE or MERGE.
#[derive(Debug, Clone)]
pub struct Change {
    pub statement: RowStatement,
    pub table: Name,
    pub alias: Option<Ident>,
    pub rows: RowChange,
}

#[derive(Debug, Clone)]
pub struct CreateTable {
    pub name: Name,
    pub if_exists: IfExists,
    pub is_temporary: bool,
    /// With none, it is its catalog's.
    pub format: Option<TableFormat>,
    /// The columns that are timestamps with at most three places.
    pub millis: Vec<String>,
    pub definition: Definition,
    pub defaults: Defaults,
    pub rows: Option<Query>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TableFormat {
    Iceberg,
    Hudi(crate::hudi::Spelling),
}

/// A column's `DEFAULT`, which is worked out when its statement runs.
pub type Defaults = Vec<(String, Expr)>;

#[derive(Debug, Clone)]
pub struct Alteration {
    pub change: evolve::Change,
    /// For the column that it adds, or whose default it sets.
    pub default: Option<Expr>,
    /// `IF EXISTS` or `IF NOT EXISTS` on a column.
    pub is_optional: bool,
    /// The column that it adds is a timestamp with at most three places.
    pub is_millis: bool,
}

#[derive(Debug, Clone)]
pub enum ViewChange {
    Define(Box<ViewQuery>, IfExists),
    Rename(Name),
    Properties { set: Properties, unset: Vec<String> },
}

#[derive(Debug, Clone)]
pub struct ViewQuery {
    /// Each with its comment. With none, the query names them.
    pub columns: Vec<(Ident, Option<String>)>,
    pub properties: Properties,
    /// As it was written.
    pub sql: String,
}

/// OPTIMIZE, VACUUM and ANALYZE, which are short for procedures.
#[derive(Debug, Clone)]
pub enum Upkeep {
    Optimize { filter: Option<Box<Expr>>, z_order: Vec<ColumnPath> },
    Vacuum { retain_ms: Option<i64>, dry_run: bool },
    Analyze(Vec<Part>),
}

#[derive(Debug, Clone)]
pub enum Show {
    Catalogs {
        like: Option<String>,
    },
    Namespaces {
        catalog: Option<Ident>,
        like: Option<String>,
    },
    Objects {
        kind: ObjectKind,
        namespace: Option<Name>,
        like: Option<String>,
    },
    Pipelines,
    CurrentCatalog,
    CreateCatalog(Ident),
    CurrentNamespace,
    Columns {
        table: Name,
        extended: bool,
    },
    CreateTable(Name),
    TableProperties(Name),
    /// No key means all.
    Setting(Option<String>),
}

#[derive(Debug, Clone)]
pub enum Control {
    Begin(Asked),
    /// SET TRANSACTION
    Mode(Asked),
    /// SET SESSION CHARACTERISTICS
    SessionMode(Asked),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Mode {
    /// It began with BEGIN.
    pub explicit: bool,
    pub read_only: bool,
    /// Validate the tables that are only read, too.
    pub serializable: bool,
}

/// What a statement says of a [`Mode`].
#[derive(Debug, Clone, Copy, Default)]
pub struct Asked {
    pub read_only: Option<bool>,
    pub serializable: Option<bool>,
}

impl Asked {
    pub fn over(self, mode: Mode) -> Mode {
        let read_only = self.read_only.unwrap_or(mode.read_only);
        Mode { read_only, serializable: self.serializable.unwrap_or(mode.serializable), ..mode }
    }
}

pub fn has_subquery(tree: &impl ast::Visit) -> bool {
    let found = ast::visit_expressions(tree, |expr| match expr {
        Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

pub fn call_of(name: ast::ObjectName, args: Vec<ast::FunctionArg>) -> Expr {
    let list = ast::FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() };
    Expr::Function(ast::Function {
        name,
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        args: ast::FunctionArguments::List(list),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
