//! Planning a row-level statement: the clause that each joined row takes, and its new values.

use datafusion::common::{Column as ColumnName, ScalarValue};
use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use datafusion::sql::planner::PlannerContext;
use sqlparser::ast::{SelectItem, SelectItemQualifiedWildcardKind};

use super::join::{Joined, KEY_RANK, SOURCE_ROW};
use super::sink::{Effect, Layout, Repeats};
use super::values::{ClauseValues, find_name};
use super::{CLAUSE, Clause, Duplicates, RowChange, RowPlan, RowSource, Target, When};
use crate::error::Result;
use crate::exec::{Plan, Planner};
use crate::iceberg::read::Column;

/// `CASE WHEN … END` that may have no branch.
fn case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    if branches.is_empty() {
        return otherwise;
    }
    let branches =
        branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then))).collect();
    Expr::Case(Case::new(None, branches, Some(Box::new(otherwise))))
}

fn all_columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// The columns of `chosen`, with the target's replaced. Each clause has its values in `rows`, and
/// whether its rows are written or returned in `are_shown`.
fn with_new_values(
    target: &Target,
    chosen: &LogicalPlan,
    rows: &[Vec<Option<Expr>>],
    are_shown: &[bool],
    is_filter: bool,
) -> Result<Vec<Expr>> {
    let mut new_values = all_columns(chosen);
    for (at, field) in target.fields().iter().enumerate() {
        let old = target.column(&field.name)?;
        let mut branches = (0i32..)
            .zip(rows)
            .filter_map(|(clause, row)| Some((ident(CLAUSE).eq(lit(clause)), row[at].clone()?)));
        let new = if is_filter {
            branches.next().map(|(_, value)| value)
        } else if are_shown.iter().zip(rows).all(|(is_shown, row)| row[at].is_some() || !*is_shown)
        {
            // No row that is written or returned keeps its old value, so that need not be read.
            let branches: Vec<_> =
                branches.map(|(when, then)| (when.into(), then.into())).collect();
            (!branches.is_empty()).then(|| Expr::Case(Case::new(None, branches, None)))
        } else {
            Some(case(branches.collect(), old.clone()))
        };
        if let Some(new) = new.filter(|new| *new != old)
            && let Some(slot) = new_values.iter_mut().find(|column| **column == old)
        {
            *slot = new.alias_qualified(Some(target.reference()?), &field.name);
        }
    }
    Ok(new_values)
}

/// The columns that [`super::sink`] takes.
fn sink_input(
    target: &Target,
    layout: &Layout,
    returned: Vec<(String, Expr)>,
    is_filter: bool,
) -> Result<Vec<Expr>> {
    let null = || lit(ScalarValue::Int64(None));
    // What a new row takes over from the one that it replaces: its file group, or its id.
    let inherited = match target.scan.hudi() {
        Some(_) => Some(Column::File),
        None => target.table.has_row_lineage().then_some(Column::RowId),
    };
    let inherited = inherited.filter(|_| layout.writes_rows);
    let mut output = vec![
        ident(CLAUSE),
        target.column(Column::File.name())?,
        target.column(Column::Position.name())?,
        inherited.map_or(Ok(null()), |column| target.column(column.name()))?,
        if layout.one_row_per_key { ident(SOURCE_ROW) } else { null() },
    ];
    if layout.writes_rows {
        output.extend(
            target
                .fields()
                .iter()
                .map(|field| target.column(&field.name))
                .collect::<Result<Vec<_>>>()?,
        );
    }
    // A row that no clause acts on isn't returned, so it must not raise an error either.
    let acting = (0i32..)
        .zip(&layout.effects)
        .filter(|(_, effect)| **effect != Effect::None)
        .map(|(at, _)| lit(at));
    let acted = ident(CLAUSE).in_list(acting.chain([lit(-1)]).collect(), false);
    output.extend(returned.into_iter().map(|(_, value)| match value {
        value if is_filter || matches!(value, Expr::Column(_)) => value,
        value => {
            Expr::Case(Case::new(None, vec![(Box::new(acted.clone()), Box::new(value))], None))
        }
    }));
    let named = output.into_iter().enumerate();
    Ok(named.map(|(at, value)| value.alias(format!("output {at}"))).collect())
}

impl Planner {
    pub fn row_change(&self, target: &Target, change: RowChange) -> Result<RowPlan> {
        if ![Column::File, Column::Position]
            .iter()
            .all(|column| target.scan.hidden().contains(column))
        {
            bail!(
                Unsupported,
                "rows can't be changed in a table that has its own column _file or _pos"
            );
        }
        let RowChange { with, source, clauses, returning } = change;
        let mut context = self.context_with(with)?;
        let (is_filter, duplicates) = match &source {
            RowSource::Filter { .. } => (true, None),
            RowSource::Merge { .. } => (false, None),
            RowSource::Keyed { duplicates, .. } => (false, Some(*duplicates)),
        };
        let kinds: Vec<_> = clauses.iter().map(|clause| clause.when).collect();
        let mut effects: Vec<_> = clauses.iter().map(|clause| Effect::of(&clause.action)).collect();
        let acts_on_matches = kinds
            .iter()
            .zip(&effects)
            .any(|(when, effect)| *when == When::Matched && *effect != Effect::None);
        let joined = self.join(target, source, &kinds, &mut context)?;

        let (mut choice, rows) = self.clauses(target, &joined, clauses, is_filter, &mut context)?;
        if duplicates == Some(Duplicates::Refused) {
            choice = case(vec![(ident(KEY_RANK).gt(lit(1u64)), lit(effects.len() as i32))], choice);
            effects.push(Effect::DuplicateKey);
        }
        let chosen = all_columns(&joined.both).into_iter().chain([choice.alias(CLAUSE)]);
        let chosen = LogicalPlanBuilder::from(joined.both.clone()).project(chosen)?.build()?;

        // From here on the target's columns hold the row's new values, which RETURNING sees.
        let shows =
            |effect: Effect| effect.writes() || (effect == Effect::Delete && !returning.is_empty());
        let are_shown = Vec::from_iter(effects.iter().copied().map(shows));
        let mut new_values = with_new_values(target, &chosen, &rows, &are_shown, is_filter)?;
        if duplicates.is_some() {
            let is_hidden = |column: &ColumnName| {
                column.relation.as_ref().is_some_and(|r| r.table() == "excluded")
                    && column.name != SOURCE_ROW
            };
            new_values.retain(|value| !value.try_as_col().is_some_and(is_hidden));
        }
        let changed = LogicalPlanBuilder::from(chosen).project(new_values)?.build()?;

        let returned = self.returning(target, &changed, returning, &mut context)?;
        let layout = Layout {
            writes_rows: effects.iter().any(|effect| effect.writes()),
            repeats: match (is_filter && effects == [Effect::Delete]) || !acts_on_matches {
                true => Repeats::Allowed,
                false => Repeats::Refused,
            },
            one_row_per_key: duplicates == Some(Duplicates::LastWins),
            width: target.fields().len(),
            returning: returned.iter().map(|(name, _)| name.clone()).collect(),
            effects,
        };
        let output = sink_input(target, &layout, returned, is_filter)?;
        let plan = Plan::new(self, LogicalPlanBuilder::from(changed).project(output)?.build()?)?;
        let only_deletes =
            is_filter && layout.effects == [Effect::Delete] && layout.returning.is_empty();
        Ok(RowPlan {
            only_deletes,
            plan,
            inner: joined.inner.map(Box::new),
            scan: target.scan.clone(),
            layout,
        })
    }

    /// The number of the clause that a joined row takes, or null; and each clause's values.
    fn clauses(
        &self,
        target: &Target,
        joined: &Joined,
        clauses: Vec<Clause>,
        is_filter: bool,
        context: &mut PlannerContext,
    ) -> Result<(Expr, Vec<Vec<Option<Expr>>>)> {
        let (mut tests, mut rows) = (Vec::new(), Vec::new());
        for (number, clause) in (0i32..).zip(clauses) {
            let scope = match clause.when {
                When::Matched => &joined.both,
                When::NotMatchedByTarget => joined.source.as_ref().unwrap_or(&joined.both),
                When::NotMatchedBySource => &joined.target,
            };
            let condition = clause
                .condition
                .map_or(Ok(lit(true)), |condition| self.expr(condition, scope, context))?;
            tests.push((clause.when, condition, lit(number)));
            rows.push(
                ClauseValues {
                    planner: self,
                    target,
                    scope,
                    source: joined.source.as_ref(),
                    context,
                }
                .of(clause.action)?,
            );
        }
        if is_filter {
            return Ok((lit(0i32), rows));
        }
        // Nested, so that a condition is only ever evaluated on its own kind of row.
        let first_of = |kind: When| {
            let own = tests
                .iter()
                .filter(|(when, ..)| *when == kind)
                .map(|(_, test, number)| (test.clone(), number.clone()));
            case(own.collect(), lit(ScalarValue::Int32(None)))
        };
        let one_sided = vec![
            (target.column(Column::Position.name())?.is_null(), first_of(When::NotMatchedByTarget)),
            (ident(SOURCE_ROW).is_null(), first_of(When::NotMatchedBySource)),
        ];
        Ok((case(one_sided, first_of(When::Matched)), rows))
    }

    fn returning(
        &self,
        target: &Target,
        row: &LogicalPlan,
        items: Vec<SelectItem>,
        context: &mut PlannerContext,
    ) -> Result<Vec<(String, Expr)>> {
        let mut returned = Vec::new();
        for item in items {
            let whole_target = match &item {
                SelectItem::Wildcard(options) => options.to_string().is_empty(),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) => {
                    let last = name.0.last().and_then(|part| part.as_ident());
                    let own = target.name.last().map(String::as_str).into_iter();
                    options.to_string().is_empty()
                        && last.is_some_and(|last| find_name(own, last).is_some())
                }
                _ => false,
            };
            match item {
                _ if whole_target => {
                    for field in target.fields() {
                        returned.push((field.name.clone(), target.column(&field.name)?));
                    }
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    returned.push((alias.value, self.expr(expr, row, context)?))
                }
                other => bail!(Unsupported, "RETURNING {other} is not supported; name the columns"),
            }
        }
        Ok(returned)
    }
}
