//! Random statements, and their SQL. Keys and partitions are few, so that writers often meet.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::lake::{Lake, Row};
use super::taste::{Kind, Taste};

pub const TABLES: [&str; 2] = ["a", "b"];
/// The table that the pipeline writes to. It is never rolled back or dropped.
pub const FED: usize = 1;
pub const KEYS: i64 = 12;
pub const PARTITIONS: i64 = 3;

const UPKEEP: &[&str] = &[
    "rewrite_data_files('$', options => map('rewrite-all', 'true'))",
    "rewrite_data_files('$', options => map('rewrite-all', 'true', 'use-starting-sequence-number', 'false'))",
    "rewrite_data_files('$', options => map('rewrite-all', 'true', 'remove-dangling-deletes', 'true'))",
    "rewrite_position_delete_files('$', options => map('rewrite-all', 'true'))",
    "rewrite_manifests('$')",
];

#[derive(Debug, Clone, Copy)]
pub enum Filter {
    All,
    Key(i64),
    Partition(i64),
    KeyBelow(i64),
    /// No file can be pruned by it.
    OddValue,
}

#[derive(Debug, Clone)]
pub enum Action {
    Select(Filter),
    Insert(Vec<Row>),
    Delete(Filter),
    Update {
        filter: Filter,
        add: i64,
        move_to: Option<i64>,
    },
    Merge {
        rows: Vec<Row>,
        partition: Option<i64>,
        updates: bool,
    },
    Upsert(Vec<Row>),
    /// The rows are of one partition.
    Overwrite {
        rows: Vec<Row>,
        is_dynamic: bool,
    },
    Truncate,
    AddColumn(u32),
    /// Adds or drops a second partition field.
    Bucket(bool),
    Upgrade,
    /// Makes or drops the branch.
    Branch(bool),
    /// Moves the tag to `main`.
    Mark,
    /// Moves `main` to the tag.
    RollBack,
    /// Drops the table, and makes another with these rows.
    Recreate(Vec<Row>),
    Rewrite(&'static str),
    Expire {
        frees_specs: bool,
    },
    RemoveOrphans,
}

#[derive(Debug, Clone)]
pub struct Statement {
    pub table: usize,
    pub is_on_branch: bool,
    pub action: Action,
}

/// Of different keys.
pub fn rows(rng: &mut StdRng, partition: Option<i64>) -> Vec<Row> {
    let count = rng.random_range(1..=4);
    let keys = (0..KEYS).choose_multiple(rng, count).into_iter();
    keys.map(|k| Row {
        k,
        p: partition.unwrap_or(k % PARTITIONS),
        v: rng.random_range(1..1_000_000),
    })
    .collect()
}

impl Filter {
    fn random(rng: &mut StdRng) -> Self {
        match rng.random_range(0..10) {
            0 => Self::All,
            1..5 => Self::Key(rng.random_range(0..KEYS)),
            5..7 => Self::Partition(rng.random_range(0..PARTITIONS)),
            7..9 => Self::KeyBelow(rng.random_range(1..KEYS / 2)),
            _ => Self::OddValue,
        }
    }

    fn sql(self) -> String {
        match self {
            Self::All => "true".into(),
            Self::Key(k) => format!("k = {k}"),
            Self::Partition(p) => format!("p = {p}"),
            Self::KeyBelow(k) => format!("k < {k}"),
            Self::OddValue => "v % 2 = 1".into(),
        }
    }
}

impl Statement {
    /// One that suits `lake`, and may be part of a transaction if it isn't `alone`.
    pub fn random(rng: &mut StdRng, taste: &Taste, lake: &Lake, alone: bool) -> Self {
        let at = taste.table(rng);
        let (table, partition) = (&lake.tables[at], rng.random_range(0..PARTITIONS));
        let (filter, maybe) = (Filter::random(rng), rng.random_bool(0.4).then_some(partition));
        // What it replaces depends on the specs, which a rerun might find changed.
        let is_dynamic = !alone && !table.is_bucketed && !table.has_mixed_specs && rng.random();
        let add = rng.random_range(1..1_000_000);
        let merge =
            Action::Merge { rows: rows(rng, maybe), partition: maybe, updates: rng.random() };
        let overwrite = Action::Overwrite { rows: rows(rng, Some(partition)), is_dynamic };
        let kinds = [
            Some((Kind::Select, 18, Action::Select(filter))),
            Some((Kind::Insert, 18, Action::Insert(rows(rng, maybe)))),
            Some((Kind::Delete, 15, Action::Delete(filter))),
            Some((Kind::Update, 21, Action::Update { filter, add, move_to: maybe })),
            Some((Kind::Merge, 15, merge)),
            table.has_key.then(|| (Kind::Upsert, 6, Action::Upsert(rows(rng, None)))),
            Some((Kind::Overwrite, 12, overwrite)),
            Some((Kind::Truncate, 1, Action::Truncate)),
            Some((Kind::AddColumn, 2, Action::AddColumn(rng.random()))),
            Some((Kind::Bucket, 6, Action::Bucket(!table.is_bucketed))),
            (!table.is_v3).then_some((Kind::Upgrade, 3, Action::Upgrade)),
            Some((Kind::Branch, 6, Action::Branch(table.branch.is_none()))),
            Some((Kind::Mark, 4, Action::Mark)),
            (at != FED && table.mark.is_some()).then_some((Kind::RollBack, 10, Action::RollBack)),
            alone.then(|| (Kind::Rewrite, 24, Action::Rewrite(UPKEEP.choose(rng).unwrap()))),
            alone.then(|| {
                (Kind::Expire, 9, Action::Expire { frees_specs: at != FED && rng.random() })
            }),
            alone.then_some((Kind::RemoveOrphans, 3, Action::RemoveOrphans)),
        ];
        let kinds = Vec::from_iter(kinds.into_iter().flatten());
        let action = kinds.choose_weighted(rng, |it| taste.weight(it.0, it.1)).unwrap().2.clone();
        let is_on_branch = action.is_of_rows() && table.branch.is_some() && rng.random_bool(0.3);
        Self { table: at, is_on_branch, action }
    }

    /// `create` makes the table anew.
    pub fn sql(&self, create: &str) -> String {
        let name = TABLES[self.table];
        let target = if self.is_on_branch { format!("{name}.branch_side") } else { name.into() };
        let values = |rows: &[Row]| {
            let rows = rows.iter().map(|Row { k, p, v }| format!("({k}, {p}, {v})"));
            format!("VALUES {}", Vec::from_iter(rows).join(", "))
        };
        match &self.action {
            Action::Select(filter) => {
                format!("SELECT k, p, v FROM {target} WHERE {}", filter.sql())
            }
            Action::Insert(rows) => format!("INSERT INTO {target} (k, p, v) {}", values(rows)),
            Action::Delete(filter) => format!("DELETE FROM {target} WHERE {}", filter.sql()),
            Action::Update { filter, add, move_to } => {
                let moved = move_to.map(|p| format!(", p = {p}")).unwrap_or_default();
                format!("UPDATE {target} SET v = v + {add}{moved} WHERE {}", filter.sql())
            }
            Action::Merge { rows, partition, updates } => format!(
                "MERGE INTO {target} t USING ({}) s (k, p, v) ON t.k = s.k{} {}\
                 WHEN NOT MATCHED THEN INSERT (k, p, v) VALUES (s.k, s.p, s.v)",
                values(rows),
                partition.map(|p| format!(" AND t.p = {p}")).unwrap_or_default(),
                if *updates { "WHEN MATCHED THEN UPDATE SET v = t.v + s.v " } else { "" },
            ),
            Action::Upsert(rows) => format!(
                "INSERT INTO {target} AS t (k, p, v) {} ON CONFLICT (k) DO UPDATE SET v = t.v + excluded.v",
                values(rows)
            ),
            Action::Overwrite { rows, is_dynamic: true } => format!(
                "SET partition_overwrite_mode = dynamic; INSERT OVERWRITE {target} (k, p, v) {}; \
                 RESET partition_overwrite_mode",
                values(rows)
            ),
            Action::Overwrite { rows, is_dynamic: false } => format!(
                "INSERT OVERWRITE {target} PARTITION (p = {}) (k, v) SELECT k, v FROM ({}) s (k, p, v)",
                rows[0].p,
                values(rows)
            ),
            Action::Truncate => format!("TRUNCATE {target}"),
            Action::AddColumn(n) => format!("ALTER TABLE {name} ADD COLUMN c{n} INT"),
            Action::Bucket(true) => format!("ALTER TABLE {name} ADD PARTITION FIELD bucket(2, k)"),
            Action::Bucket(false) => {
                format!("ALTER TABLE {name} DROP PARTITION FIELD bucket(2, k)")
            }
            Action::Upgrade => {
                format!("ALTER TABLE {name} SET TBLPROPERTIES ('format-version' = '3')")
            }
            Action::Branch(true) => format!("ALTER TABLE {name} CREATE BRANCH side"),
            Action::Branch(false) => format!("ALTER TABLE {name} DROP BRANCH side"),
            Action::Mark => format!("ALTER TABLE {name} CREATE OR REPLACE TAG mark"),
            Action::RollBack => {
                format!("CALL system.set_current_snapshot('{name}', ref => 'mark')")
            }
            Action::Recreate(rows) => {
                format!(
                    "DROP TABLE IF EXISTS {name}; {create}; INSERT INTO {name} {}",
                    values(rows)
                )
            }
            Action::Rewrite(call) => format!("CALL system.{}", call.replace('$', name)),
            Action::Expire { frees_specs } => format!(
                "CALL system.expire_snapshots('{name}', older_than => now() + INTERVAL '1' DAY, \
                 clean_expired_metadata => {frees_specs})"
            ),
            Action::RemoveOrphans => format!("CALL system.remove_orphan_files('{name}')"),
        }
    }
}

impl Action {
    pub fn is_of_rows(&self) -> bool {
        self.changes_by_row()
            || matches!(
                self,
                Self::Select(_) | Self::Insert(_) | Self::Overwrite { .. } | Self::Truncate
            )
    }

    pub fn changes_by_row(&self) -> bool {
        matches!(self, Self::Delete(_) | Self::Update { .. } | Self::Merge { .. } | Self::Upsert(_))
    }

    pub fn alters(&self) -> bool {
        matches!(self, Self::AddColumn(_) | Self::Bucket(_) | Self::Upgrade)
    }

    pub fn moves_references(&self) -> bool {
        matches!(self, Self::Branch(_) | Self::Mark | Self::RollBack)
    }
}
