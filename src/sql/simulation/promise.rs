//! What a commit may do to the lake as it is now, by `docs/transactions.md`. Tarn may refuse more,
//! since it judges by files.

use super::lake::{Answer, Lake, Line, Row, Table};
use super::statement::{Action, FED, Statement};

/// A change for the pipeline's table: a key's new row, or with no row its removal.
pub type Record = (i64, Option<Row>);

/// What an actor is trying to commit. Versions are places in the list of all that the lake has been.
#[derive(Debug, Clone)]
pub enum Deed {
    Transaction {
        read: usize,
        statements: Vec<Statement>,
        is_serializable: bool,
    },
    /// It may be run again, so it may have read any version since.
    Lone {
        since: usize,
        statement: Statement,
    },
    Batch {
        position: u64,
        records: Vec<Record>,
    },
    Compaction {
        table: usize,
    },
    EqualityDelete {
        table: usize,
        k: i64,
        partition: Option<i64>,
    },
}

/// The lake after a commit, with the answer to its last statement; or the promise that it would break.
pub type Verdict = Result<(Lake, Answer), String>;

impl Deed {
    /// The commit must have done what one of these allows.
    pub fn verdicts(&self, versions: &[Lake]) -> Vec<Verdict> {
        let mut next = versions.last().unwrap().clone();
        match self {
            Self::Transaction { read, statements, is_serializable } => {
                return vec![commit(&versions[*read], statements, *is_serializable, &next)];
            }
            Self::Lone { since, statement } => {
                let read = versions[*since..].iter().rev();
                return read
                    .map(|read| commit(read, std::slice::from_ref(statement), false, &next))
                    .collect();
            }
            Self::Batch { position, .. } if *position != next.position => {
                return vec![Err(format!("batch {position} came after batch {}", next.position))];
            }
            Self::Batch { records, .. } => {
                let Table { main, has_key, .. } = &mut next.tables[FED];
                main.change(|rows| {
                    for (k, new) in records {
                        rows.retain(|row| !*has_key || row.k != *k);
                        rows.extend(new);
                    }
                });
                next.position += 1;
            }
            Self::Compaction { .. } => {}
            Self::EqualityDelete { table, k, partition } => {
                next.tables[*table].main.change(|rows| {
                    rows.retain(|row| row.k != *k || partition.is_some_and(|p| row.p != p))
                })
            }
        }
        vec![Ok((next, Answer::default()))]
    }

    /// The table whose files it rewrites, with no change to a row.
    pub fn compacts(&self) -> Option<usize> {
        match self {
            Self::Compaction { table }
            | Self::Lone {
                statement: Statement { table, action: Action::Rewrite(_), .. }, ..
            } => Some(*table),
            _ => None,
        }
    }

    /// A delete within a partition finds only the files of its own spec, which the model doesn't know.
    pub fn is_beyond_model(&self, now: &Lake) -> bool {
        matches!(self, Self::EqualityDelete { table, partition: Some(_), .. } if now.tables[*table].has_mixed_specs)
    }

    /// Expiry can free the spec of an insert, once the table has another.
    pub fn may_conflict(&self, later: &[Lake], has_expired: bool) -> bool {
        let statements = match self {
            Self::Transaction { statements, .. } => statements,
            Self::Lone { statement, .. } => std::slice::from_ref(statement),
            Self::Batch { position, .. } if *position != later[0].position => return true,
            _ => return later.len() > 1,
        };
        let is_disturbed = |it: &Statement| {
            let shape = |lake: &Lake| {
                let table = &lake.tables[it.table];
                let has_branch = it.is_on_branch && table.branch.is_some();
                (
                    table.generation,
                    table.added_columns,
                    has_branch,
                    has_expired && table.is_bucketed,
                )
            };
            match it.action {
                Action::Insert(_) => later.iter().any(|lake| shape(lake) != shape(&later[0])),
                _ => later.len() > 1,
            }
        };
        statements.iter().any(is_disturbed)
            && !statements.iter().all(|it| matches!(it.action, Action::Select(_)))
    }
}

/// One table under a transaction's statements.
struct Run<'a> {
    table: Table,
    answers: Vec<Answer>,
    /// Those that changed it.
    writes: Vec<&'a Statement>,
}

impl<'a> Run<'a> {
    fn of(lake: &Lake, at: usize, statements: &'a [Statement]) -> Result<Self, String> {
        let mut run =
            Self { table: lake.tables[at].clone(), answers: Vec::new(), writes: Vec::new() };
        for statement in statements.iter().filter(|it| it.table == at) {
            let before = run.table.clone();
            run.answers
                .push(run.table.run(statement).ok_or(format!("{statement:?} must be refused"))?);
            let after = Table { has_mixed_specs: before.has_mixed_specs, ..run.table.clone() };
            run.writes.extend((after != before).then_some(statement));
        }
        Ok(run)
    }

    fn has(&self, kind: fn(&Action) -> bool) -> bool {
        self.writes.iter().any(|it| kind(&it.action))
    }
}

pub fn changes_nothing(lake: &Lake, statements: &[Statement]) -> bool {
    (0..lake.tables.len())
        .all(|at| Run::of(lake, at, statements).is_ok_and(|run| run.writes.is_empty()))
}

fn require(holds: bool, broken: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| broken.into())
}

fn commit(read: &Lake, statements: &[Statement], is_serializable: bool, now: &Lake) -> Verdict {
    let (mut next, mut answer) = (now.clone(), Answer::default());
    let checks_all = is_serializable && !changes_nothing(read, statements);
    for (at, table) in next.tables.iter_mut().enumerate() {
        let run = Run::of(read, at, statements)?;
        if !run.writes.is_empty() {
            rebase(&read.tables[at], &run, table)?;
        }
        if checks_all || (table.is_serializable && !run.writes.is_empty()) {
            let again = Run::of(now, at, statements)?;
            let rows = |it: &Table| (it.main.rows.clone(), it.branch.clone().map(|line| line.rows));
            require(again.answers == run.answers, "what it read has changed")?;
            require(rows(&again.table) == rows(table), "no serial order gives its rows")?;
        }
        answer = run.answers.last().cloned().unwrap_or(answer);
    }
    Ok((next, answer))
}

/// Does to `now` what `run` did to `read`.
fn rebase(read: &Table, run: &Run, now: &mut Table) -> Result<(), String> {
    require(now.generation == read.generation, "the table was dropped")?;
    if run.has(Action::moves_references) {
        require(now.commits == read.commits, "references moved over another commit")?;
    }
    if run.has(Action::moves_references) || run.table.generation != read.generation {
        *now = Table { commits: now.commits, ..run.table.clone() };
        return Ok(());
    }
    require(now.added_columns == read.added_columns, "the columns have changed")?;
    require(now.is_v3 == read.is_v3 || !run.has(Action::changes_by_row), "the table was upgraded")?;
    if run.has(Action::alters) {
        require(
            (now.is_v3, now.is_bucketed) == (read.is_v3, read.is_bucketed),
            "the layout has changed",
        )?;
        let Table { added_columns, is_v3, is_bucketed, .. } = run.table;
        (now.added_columns, now.is_v3, now.is_bucketed) = (added_columns, is_v3, is_bucketed);
    }
    now.has_mixed_specs |= run.table.has_mixed_specs;
    for is_branch in [false, true] {
        let writes =
            run.writes.iter().filter(|it| it.action.is_of_rows() && it.is_on_branch == is_branch);
        let Some(only_inserts) = writes.map(|it| matches!(it.action, Action::Insert(_))).min()
        else {
            continue;
        };
        let (before, after) =
            (read.clone().line(is_branch).cloned(), run.table.clone().line(is_branch).cloned());
        let line = now.line(is_branch).ok_or("the branch was dropped")?;
        let (before, after) = before.zip(after).unwrap();
        require(only_inserts || line.descends_from(&before), "the table was rolled back")?;
        carry(&before, &after, line)?;
    }
    Ok(())
}

fn carry(before: &Line, after: &Line, now: &mut Line) -> Result<(), String> {
    let (gone, new) = (without(&before.rows, &after.rows), without(&after.rows, &before.rows));
    require(without(&gone, &now.rows).is_empty(), "an update was lost: another took the same row")?;
    now.change(|rows| *rows = [without(rows, &gone), new].concat());
    Ok(())
}

/// Each of `others` takes one equal row away.
fn without(rows: &[Row], others: &[Row]) -> Vec<Row> {
    let mut left = rows.to_vec();
    for other in others {
        left.iter().position(|row| row == other).map(|at| left.remove(at));
    }
    left
}
