//! The model's tables, and what each statement does to them when nothing else runs. It knows rows,
//! and nothing of files.

use super::statement::{Action, Filter, Statement};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub k: i64,
    pub p: i64,
    pub v: i64,
}

/// What a branch or a tag names.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Line {
    /// Sorted.
    pub rows: Vec<Row>,
    /// The rows that it had before, oldest first.
    pub past: Vec<Vec<Row>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table {
    /// Tells it from earlier tables of its name.
    pub generation: u32,
    pub commits: u32,
    pub has_key: bool,
    pub is_serializable: bool,
    pub is_v3: bool,
    pub added_columns: usize,
    pub is_bucketed: bool,
    /// Whether any file may have been written while it was bucketed.
    pub has_mixed_specs: bool,
    pub main: Line,
    pub branch: Option<Line>,
    pub mark: Option<Line>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Lake {
    pub tables: [Table; 2],
    /// How many batches the pipeline has committed.
    pub position: u64,
}

/// What a client is told.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Answer {
    pub rows: Vec<Row>,
    pub affected: u64,
}

impl Filter {
    pub fn holds(self, row: &Row) -> bool {
        match self {
            Self::All => true,
            Self::Key(k) => row.k == k,
            Self::Partition(p) => row.p == p,
            Self::KeyBelow(k) => row.k < k,
            Self::OddValue => row.v % 2 == 1,
        }
    }
}

impl Line {
    pub fn change(&mut self, change: impl FnOnce(&mut Vec<Row>)) {
        let before = self.rows.clone();
        change(&mut self.rows);
        self.rows.sort();
        if self.rows != before {
            self.past.push(before);
        }
    }

    pub fn descends_from(&self, earlier: &Self) -> bool {
        self.past.starts_with(&earlier.past)
            && self.past.get(earlier.past.len()).unwrap_or(&self.rows) == &earlier.rows
    }
}

impl Table {
    pub fn line(&mut self, is_branch: bool) -> Option<&mut Line> {
        if is_branch { self.branch.as_mut() } else { Some(&mut self.main) }
    }

    /// `None` if the statement must be refused.
    pub fn run(&mut self, statement: &Statement) -> Option<Answer> {
        let mut answer = Answer::default();
        match &statement.action {
            Action::AddColumn(_) => self.added_columns += 1,
            Action::Bucket(wanted) if *wanted == self.is_bucketed => return None,
            Action::Bucket(wanted) => self.is_bucketed = *wanted,
            Action::Upgrade => self.is_v3 = true,
            Action::Branch(wanted) if *wanted == self.branch.is_some() => return None,
            Action::Branch(wanted) => self.branch = wanted.then(|| self.main.clone()),
            Action::Mark => self.mark = Some(self.main.clone()),
            Action::RollBack => self.main = self.mark.clone()?,
            Action::Recreate(rows) => {
                let Self { generation, commits, has_key, is_serializable, .. } = *self;
                let generation = generation + 1;
                *self = Self { generation, commits, has_key, is_serializable, ..Self::default() };
                self.main.change(|own| own.extend(rows));
                answer.affected = rows.len() as u64;
            }
            Action::Rewrite(_) | Action::Expire { .. } | Action::RemoveOrphans => {}
            action => {
                self.line(statement.is_on_branch)?.change(|rows| answer = on_rows(action, rows))
            }
        }
        self.has_mixed_specs |= self.is_bucketed && statement.action.is_of_rows();
        Some(answer)
    }
}

fn on_rows(action: &Action, rows: &mut Vec<Row>) -> Answer {
    let affected = match action {
        Action::Select(filter) => {
            return Answer {
                rows: rows.iter().copied().filter(|row| filter.holds(row)).collect(),
                affected: 0,
            };
        }
        Action::Insert(new) => {
            rows.extend(new);
            new.len()
        }
        Action::Delete(filter) => rows.extract_if(.., |row| filter.holds(row)).count(),
        Action::Update { filter, add, move_to } => {
            (rows.iter_mut().filter(|row| filter.holds(row)))
                .map(|row| *row = Row { k: row.k, p: move_to.unwrap_or(row.p), v: row.v + add })
                .count()
        }
        Action::Merge { rows: new, partition, updates } => merge(rows, new, *partition, *updates),
        Action::Upsert(new) => merge(rows, new, None, true),
        Action::Overwrite { rows: new, .. } => {
            rows.retain(|row| row.p != new[0].p);
            rows.extend(new);
            new.len()
        }
        _ => {
            rows.clear();
            0
        }
    };
    Answer { rows: Vec::new(), affected: affected as u64 }
}

fn merge(rows: &mut Vec<Row>, source: &[Row], partition: Option<i64>, updates: bool) -> usize {
    let mut affected = 0;
    for new in source {
        let matches = |row: &Row| row.k == new.k && partition.is_none_or(|p| row.p == p);
        if !rows.iter().any(matches) {
            rows.push(*new);
            affected += 1;
        } else if updates {
            affected +=
                rows.iter_mut().filter(|row| matches(row)).map(|row| row.v += new.v).count();
        }
    }
    affected
}
