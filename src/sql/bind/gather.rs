//! The first pass: finding the tables that a statement reads, and the hidden columns that it uses.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use sqlparser::ast::*;

use super::hudi::HudiFunction;
use super::views::check_expansions;
use super::{TABLE_QUOTE, clauses, naming, rewrites};
use crate::catalog::Properties;
use crate::error::{Error, Result};
use crate::iceberg::read::Column;
use crate::sql::files::Format;
use crate::sql::parser::{HINT_MARK, SUBSCRIBE_MARK, VERSION_MARK, parse_hint};
use crate::sql::syntax::{Name, fold, idents};

#[derive(Debug, Clone, PartialEq)]
pub struct Reference {
    pub to: Relation,
    /// What follows AS OF.
    pub version: Option<AsOf>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum AsOf {
    Version(Expr),
    Time(Expr),
}

impl AsOf {
    /// The parser wraps the value in a call, whose name says what it is.
    fn of(version: TableVersion) -> Result<Self> {
        if let TableVersion::ForSystemTimeAsOf(Expr::Nested(call)) = &version
            && let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) =
                &**call
            && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))] = &list.args[..]
        {
            let by_version = name
                .0
                .last()
                .and_then(ObjectNamePart::as_ident)
                .is_some_and(|mark| mark.value == VERSION_MARK);
            return Ok(if by_version {
                Self::Version(value.clone())
            } else {
                Self::Time(value.clone())
            });
        }
        bail!(Unsupported, "{version} is not supported; write VERSION AS OF or TIMESTAMP AS OF")
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Relation {
    Named(Name),
    /// `iceberg_scan(path)`
    IcebergPath(Expr),
    /// `hudi_scan(path)` and its like, with their arguments.
    Hudi(HudiFunction, Vec<Expr>),
    /// `read_parquet(pattern)`
    ParquetFiles(Expr),
    /// `read_csv(pattern, option => value, …)` or `read_json`
    TextFiles(Format, Expr, Vec<(String, Expr)>),
    /// `table_changes(table, from, to)`
    Changes(Vec<Expr>),
    /// A table with the options of Flink's hint.
    Hinted(Name, Properties),
    /// With the snapshot to start after.
    Subscription(Name, Option<Expr>),
}

/// What a query's plan holds. That of a common table expression is copied to each place that
/// names it, so a short statement can have a huge one.
#[derive(Default, Clone)]
pub struct Copies {
    /// By place in [`Gather::references`].
    pub of_references: BTreeMap<usize, usize>,
    pub of_expressions: usize,
}

impl Copies {
    fn add(&mut self, other: &Self) -> Result<()> {
        for (at, copies) in &other.of_references {
            *self.of_references.entry(*at).or_default() += copies;
        }
        self.of_expressions += other.of_expressions;
        check_expansions(self.of_expressions)
    }
}

/// One query, with the common table expressions of its WITH.
#[derive(Default)]
struct Scope {
    names: Vec<String>,
    is_recursive: bool,
    /// Of those that have been visited.
    bodies: Vec<Copies>,
    own: Copies,
}

pub struct Gather {
    scopes: Vec<Scope>,
    /// How many subqueries have been given an alias.
    unnamed: usize,
    /// Each under the name by which the planner will ask for it.
    pub references: Vec<(Vec<String>, Reference)>,
    pub hidden: Vec<Column>,
}

/// `name => value`, or as DuckDB has it `name = value`.
fn option(argument: &FunctionArg) -> Result<(String, Expr)> {
    match argument {
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
        | FunctionArg::ExprNamed {
            name: Expr::Identifier(name),
            arg: FunctionArgExpr::Expr(value),
            ..
        } => Ok((fold(name), value.clone())),
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        })) if let Expr::Identifier(name) = &**left => Ok((fold(name), (**right).clone())),
        other => bail!(InvalidArgument, "expected an option like header => true, found {other}"),
    }
}

/// Empty if any has a name.
fn unnamed(arguments: &[FunctionArg]) -> Vec<Expr> {
    let values = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
        _ => None,
    });
    values.collect::<Option<_>>().unwrap_or_default()
}

/// The calls that read a table's changes. The parser makes all but `table_changes`.
fn stream(name: &Name, function: &str, arguments: &[FunctionArg]) -> Result<Option<Relation>> {
    let values = unnamed(arguments);
    Ok(Some(match &values[..] {
        [Expr::Identifier(mark), Expr::Value(text)] if mark.value == HINT_MARK => Relation::Hinted(
            name.clone(),
            parse_hint(&text.value.clone().into_string().unwrap_or_default())?,
        ),
        [Expr::Identifier(mark), start @ ..] if mark.value == SUBSCRIBE_MARK => {
            Relation::Subscription(name.clone(), start.first().cloned())
        }
        _ if function == "table_changes" => Relation::Changes(values),
        _ => return Ok(None),
    }))
}

pub fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl Gather {
    pub fn new(with: Option<&With>) -> Self {
        let mut gather =
            Self { scopes: Vec::new(), unnamed: 0, references: Vec::new(), hidden: Vec::new() };
        gather.enter(with);
        gather
    }

    fn enter(&mut self, with: Option<&With>) {
        let names: Vec<_> = with
            .iter()
            .flat_map(|with| &with.cte_tables)
            .map(|cte| fold(&cte.alias.name))
            .collect();
        let is_recursive = with.is_some_and(|with| with.recursive);
        self.scopes.push(Scope { names, is_recursive, ..Scope::default() });
    }

    /// Ends the innermost query, or at last the statement.
    pub fn copies(&mut self) -> Copies {
        self.scopes.pop().map(|scope| scope.own).unwrap_or_default()
    }

    fn count(&mut self, copies: &Copies) -> Result<()> {
        self.scopes.last_mut().map_or(Ok(()), |scope| scope.own.add(copies))
    }

    /// What one naming of a common table expression adds; `None` if `name` is not one. Unless its
    /// WITH is recursive, each sees only those before it.
    fn cte(&self, name: &Name) -> Option<Copies> {
        let [only] = &name.folded()[..] else { return None };
        let body = self.scopes.iter().rev().find_map(|scope| {
            let body = scope.bodies.get(scope.names.iter().position(|name| name == only)?);
            body.cloned().or(scope.is_recursive.then(Copies::default))
        })?;
        Some(Copies { of_expressions: body.of_expressions + 1, ..body })
    }

    fn table(&mut self, table: &mut TableFactor) -> Result<()> {
        clauses::table(table)?;
        // With no alias between them, DataFusion takes two equal select lists for one.
        if let TableFactor::Derived { alias: alias @ None, .. } = table {
            self.unnamed += 1;
            let name = Ident::with_quote('"', format!("subquery {}", self.unnamed));
            *alias = Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        let TableFactor::Table { name: written, alias, args, version, .. } = table else {
            return Ok(());
        };
        let name = Name(idents(written));
        let Some(last) = name.0.last().cloned() else {
            bail!(Syntax, "{written} is not a table name")
        };
        let version = version.take().map(AsOf::of).transpose()?;
        let is_timeless = || match version {
            Some(_) => bail!(Unsupported, "AS OF needs an Iceberg table, and {name} is not one"),
            None => Ok(()),
        };
        let to = match (args.as_ref().map(|args| &args.args[..]), name.to_string().as_str()) {
            (None, _) => match self.cte(&name) {
                Some(copies) => return is_timeless().and(self.count(&copies)),
                None => Relation::Named(name.clone()),
            },
            (Some(arguments), function)
                if let Some(stream) = stream(&name, function, arguments)? =>
            {
                is_timeless()?;
                stream
            }
            (Some(arguments), function) if let Some(function) = HudiFunction::named(function) => {
                Relation::Hudi(function, unnamed(arguments))
            }
            (Some([FunctionArg::Unnamed(FunctionArgExpr::Expr(path))]), "iceberg_scan") => {
                Relation::IcebergPath(path.clone())
            }
            (Some([FunctionArg::Unnamed(FunctionArgExpr::Expr(path))]), "read_parquet") => {
                is_timeless()?;
                Relation::ParquetFiles(path.clone())
            }
            (
                Some([FunctionArg::Unnamed(FunctionArgExpr::Expr(path)), options @ ..]),
                function @ ("read_csv" | "read_json"),
            ) => {
                is_timeless()?;
                let format = if function == "read_csv" { Format::Csv } else { Format::Json };
                Relation::TextFiles(
                    format,
                    path.clone(),
                    options.iter().map(option).collect::<Result<_>>()?,
                )
            }
            (Some(_), "iceberg_scan" | "read_parquet" | "read_csv" | "read_json") => {
                bail!(InvalidArgument, "{name} takes one argument, a path")
            }
            (Some(_), _) if name.0.len() > 1 => {
                bail!(UndefinedFunction, "table function {name} does not exist")
            }
            (Some(_), _) => {
                naming::name_series(alias, &last);
                return is_timeless();
            }
        };
        // The planner takes names of up to three parts. Anything else gets a made-up one.
        let mut key = name.folded();
        if args.take().is_some() || key.len() > 3 || version.is_some() {
            key = vec![format!("{name} #{}", self.references.len())];
            alias.get_or_insert(TableAlias {
                explicit: true,
                name: last,
                columns: Vec::new(),
                at: None,
            });
        }
        *written =
            key.iter().map(|part| Ident::with_quote(TABLE_QUOTE, part)).collect::<Vec<_>>().into();
        let reference = (key, Reference { to, version });
        let at =
            self.references.iter().position(|known| *known == reference).unwrap_or_else(|| {
                self.references.push(reference);
                self.references.len() - 1
            });
        self.count(&Copies { of_references: [(at, 1)].into(), of_expressions: 0 })
    }
}

impl VisitorMut for Gather {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        query.with.iter_mut().for_each(rewrites::name_recursive_columns);
        self.enter(query.with.as_ref());
        flow(clauses::query(query))
    }

    /// The first queries within a WITH's scope are the bodies of its expressions, in order.
    fn post_visit_query(&mut self, _query: &mut Query) -> ControlFlow<Error> {
        let copies = self.copies();
        match self.scopes.last_mut() {
            Some(outer) if outer.bodies.len() < outer.names.len() => outer.bodies.push(copies),
            _ => return flow(self.count(&copies)),
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(
            clauses::select(select)
                .and(select.selection.iter_mut().try_for_each(rewrites::row_memberships)),
        )
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.table(table))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let parts = match expr {
            Expr::Identifier(only) => std::slice::from_ref(only),
            Expr::CompoundIdentifier(parts) => parts,
            _ => &[][..],
        };
        for part in parts.iter().filter(|part| part.value.starts_with('_')) {
            let hidden = Column::HIDDEN.into_iter().find(|column| column.name() == fold(part));
            let hidden = hidden.or_else(|| crate::hudi::meta_column(&fold(part)));
            self.hidden.extend(hidden.filter(|column| !self.hidden.contains(column)));
        }
        flow(clauses::expr(expr))
    }
}
