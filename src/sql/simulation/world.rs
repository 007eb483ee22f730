//! The real tables beside the model. After each commit, a server that takes no other part reads them.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use bytesize::ByteSize;
use futures::TryStreamExt;
use parking_lot::Mutex;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::Trace;
use super::lake::{Answer, Lake, Row, Table};
use super::promise::Deed;
use super::statement::{self, Action, FED, Statement, TABLES};
use super::taste::Taste;
use crate::auth::ADMIN;
use crate::catalog::{Catalog, Changes, DEFAULT_CATALOG, Outcome};
use crate::config::Config;
use crate::error::Result;
use crate::sql::{Engine, Session};
use crate::stream::store::StoredPipeline;

pub struct World {
    pub trace: Trace,
    pub folder: tempfile::TempDir,
    pub catalog: Arc<dyn Catalog>,
    /// All that the lake has been.
    pub versions: Mutex<Vec<Lake>>,
    /// For each expiry, the server that made it and the version that it gave.
    pub expiries: Mutex<Vec<(usize, usize)>>,
    /// The SQL that makes each table.
    pub definitions: [String; 2],
    pub pipeline: StoredPipeline,
    pub taste: Taste,
    /// Whether no file can be in use but by the transactions of one server.
    pub is_solitary: bool,
    removals: Arc<()>,
    judge: Arc<Engine>,
}

/// What can be read of a table.
#[derive(Debug, PartialEq)]
struct Sight {
    added_columns: usize,
    /// `main`, the branch and the tag.
    rows: [Option<Vec<Row>>; 3],
}

impl Sight {
    fn of(table: &Table) -> Self {
        let lines = [Some(&table.main), table.branch.as_ref(), table.mark.as_ref()];
        Self {
            added_columns: table.added_columns,
            rows: lines.map(|line| line.map(|it| it.rows.clone())),
        }
    }
}

/// Caches can hide that a file has gone.
pub async fn open_engine(within: &Path, has_caches: bool) -> Arc<Engine> {
    let data_dir = tempfile::tempdir_in(within).unwrap().keep();
    let mut config = Config { data_dir, threads: 1.try_into().ok(), ..Config::default() };
    if !has_caches {
        (config.cache_size, config.data_cache) = (ByteSize(0), Some(ByteSize(0)));
    }
    Engine::open(&config).await.unwrap()
}

pub fn connect(engine: &Arc<Engine>) -> Session {
    Session::open(engine, ADMIN, ADMIN, None).unwrap()
}

/// Gives the rows of all the statements, the width of the last that has any, and how many they changed.
pub async fn execute(session: &Session, sql: &str) -> Result<(Vec<RecordBatch>, usize, u64)> {
    let (mut batches, mut width, mut affected) = (Vec::new(), 0, 0);
    for statement in session.parse(sql.into()).await? {
        let output = session.execute(&statement, Vec::new()).await?;
        affected += output.affected;
        if let Some(rows) = output.rows {
            width = rows.schema.fields().len();
            batches.extend(rows.batches.try_collect::<Vec<_>>().await?);
        }
    }
    Ok((batches, width, affected))
}

pub fn sorted_rows(batches: &[RecordBatch]) -> Vec<Row> {
    let mut rows = Vec::new();
    for batch in batches {
        let [k, p, v] = [0, 1, 2].map(|at| batch.column(at).as_primitive::<Int64Type>());
        rows.extend((0..batch.num_rows()).map(|at| Row {
            k: k.value(at),
            p: p.value(at),
            v: v.value(at),
        }));
    }
    rows.sort();
    rows
}

/// The first spec has no fields, so that an equality delete can be for all partitions.
fn definition(rng: &mut StdRng, name: &str, table: &Table) -> String {
    let level = if table.is_serializable { "serializable" } else { "snapshot" };
    let modes = ["delete", "update", "merge"].map(|kind| {
        let mode = ["copy-on-write", "merge-on-read"].choose(rng).unwrap();
        format!("'write.{kind}.mode' = '{mode}', 'write.{kind}.isolation-level' = '{level}'")
    });
    format!(
        "CREATE TABLE {name} (k BIGINT NOT NULL, p BIGINT, v BIGINT{}) TBLPROPERTIES ({}, 'format-version' = '2', \
         'commit.retry.min-wait-ms' = '0', 'commit.retry.num-retries' = '100', \
         'commit.manifest.min-count-to-merge' = '{}'); ALTER TABLE {name} ADD PARTITION FIELD p",
        if table.has_key { ", PRIMARY KEY (k) NOT ENFORCED" } else { "" },
        modes.join(", "),
        [2, 100].choose(rng).unwrap(),
    )
}

impl World {
    pub async fn new(rng: &mut StdRng, taste: Taste, is_solitary: bool, trace: Trace) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (judge, mut lake) = (open_engine(folder.path(), true).await, Lake::default());
        let definitions = [0, 1].map(|at| {
            let table = &mut lake.tables[at];
            (table.has_key, table.is_serializable) = (rng.random_bool(0.7), rng.random_bool(0.6));
            definition(rng, TABLES[at], table)
        });
        let session = connect(&judge);
        for (at, table) in lake.tables.iter_mut().enumerate() {
            let start = [
                Action::Recreate(statement::rows(rng, None)),
                Action::Insert(statement::rows(rng, Some(0))),
            ];
            let more = [Action::Upgrade, Action::Bucket(true)]
                .map(|it| rng.random_bool(0.3).then_some(it));
            for action in start.into_iter().chain(more.into_iter().flatten()) {
                let statement = Statement { table: at, is_on_branch: false, action };
                let sql = statement.sql(&definitions[at]);
                table.run(&statement).unwrap();
                execute(&session, &sql).await.unwrap();
                trace.lock().push(sql);
            }
        }
        // It only defines the pipeline, whose batches the actors make up.
        let key = if lake.tables[FED].has_key { ", PRIMARY KEY (k) NOT ENFORCED" } else { "" };
        let sql = format!(
            "CREATE TABLE feed (k BIGINT NOT NULL, p BIGINT, v BIGINT{key}); \
             CREATE PIPELINE feeding AS INSERT INTO {} SELECT * FROM feed",
            TABLES[FED]
        );
        execute(&session, &sql).await.unwrap();
        Self {
            catalog: judge.catalogs.get(DEFAULT_CATALOG).unwrap(),
            pipeline: judge.pipelines.store.pipelines().await.unwrap().remove(0),
            versions: vec![lake].into(),
            expiries: Mutex::default(),
            removals: Arc::default(),
            taste,
            trace,
            folder,
            definitions,
            is_solitary,
            judge,
        }
    }

    pub fn note(&self, line: String) {
        self.trace.lock().push(line);
    }

    pub fn version(&self) -> usize {
        self.versions.lock().len() - 1
    }

    pub fn now(&self) -> Lake {
        self.versions.lock().last().unwrap().clone()
    }

    /// Sends a commit to the catalog. If it lands, gives the answers that its client may then get.
    pub async fn commit(&self, changes: &Changes, deed: &Deed) -> Result<Option<Vec<Answer>>> {
        let row_ids = self.row_ids(deed).await;
        if let Outcome::LostRace = self.catalog.commit(changes).await? {
            return Ok(None);
        }
        let later_ids = self.row_ids(deed).await;
        assert!(
            row_ids.iter().all(|it| later_ids.contains(it)),
            "{row_ids:?} became {later_ids:?}"
        );
        let changed = changes.swaps.iter().filter(|swap| swap.before != swap.after);
        let names =
            Vec::from_iter(changed.filter_map(|swap| swap.after.as_ref()).map(|it| &*it.0.name));
        let (before, mut sights) = (self.now(), Vec::new());
        for (name, table) in TABLES.iter().zip(&before.tables) {
            sights.push(if names.contains(name) {
                self.look_at(name).await
            } else {
                Sight::of(table)
            });
        }
        let verdicts = deed.verdicts(&self.versions.lock());
        let fitting = verdicts
            .iter()
            .flatten()
            .filter(|(lake, _)| lake.tables.each_ref().map(Sight::of) == *sights);
        let (lakes, answers): (Vec<_>, Vec<_>) = fitting.cloned().unzip();
        let Some(mut next) = lakes.into_iter().next() else {
            let allowed = verdicts
                .iter()
                .map(|it| it.as_ref().map(|it| it.0.tables.each_ref().map(Sight::of)));
            panic!("{deed:?}\ngave {sights:?},\nbut the model says {:?}", Vec::from_iter(allowed));
        };
        for ((name, table), before) in TABLES.iter().zip(&mut next.tables).zip(&before.tables) {
            table.commits += u32::from(names.contains(name));
            table.has_mixed_specs |= names.contains(name)
                && before.is_bucketed
                && !matches!(deed, Deed::EqualityDelete { .. });
        }
        self.versions.lock().push(next);
        Ok(Some(answers))
    }

    /// The rows that must keep their ids through `deed`, each with its id as its value.
    async fn row_ids(&self, deed: &Deed) -> Vec<Row> {
        let Some(table) = deed.compacts().filter(|at| self.now().tables[*at].is_v3) else {
            return Vec::new();
        };
        let sql = format!("SELECT k, p, _row_id FROM {} WHERE _row_id IS NOT NULL", TABLES[table]);
        sorted_rows(&execute(&connect(&self.judge), &sql).await.unwrap().0)
    }

    async fn look_at(&self, name: &str) -> Sight {
        let (session, mut sight) =
            (connect(&self.judge), Sight { added_columns: 0, rows: Default::default() });
        let view = self.catalog.view().await.unwrap();
        let entry = view.get(&super::actors::full_name(name).object).await.unwrap().unwrap();
        let table = crate::iceberg::Table::of(&self.judge.io, &entry).await.unwrap();
        for (rows, reference) in sight.rows.iter_mut().zip(["main", "side", "mark"]) {
            if table.metadata().snapshot_for_ref(reference).is_some() {
                let sql = format!("SELECT * FROM {name} VERSION AS OF '{reference}'");
                let (batches, width, _) = execute(&session, &sql).await.unwrap();
                (*rows, sight.added_columns) =
                    (Some(sorted_rows(&batches)), sight.added_columns.max(width - 3));
            }
        }
        sight
    }

    /// The judge's caches could hide a file that has gone, but `verify_table` looks for each.
    pub async fn verify(&self, name: &str) {
        let sql = format!("CALL system.verify_table('{name}')");
        let (faults, ..) = execute(&connect(&self.judge), &sql).await.unwrap();
        assert!(faults.iter().all(|batch| batch.num_rows() == 0), "{name} is unsound: {faults:?}");
    }

    /// Makes every file old enough to be taken for an orphan, so that only Tarn's checks spare it.
    /// A removal holds what this gives. It takes less than a day, so meanwhile no file grows old.
    pub fn age_files(&self) -> Arc<()> {
        if !self.is_solitary || Arc::strong_count(&self.removals) > 1 {
            return self.removals.clone();
        }
        let long_ago = SystemTime::now() - Duration::from_secs(7 * 86_400);
        let files =
            glob::glob(&format!("{}/*/warehouse/**/*", self.folder.path().display())).unwrap();
        for file in files.flatten().filter_map(|path| std::fs::File::open(path).ok()) {
            file.set_modified(long_ago).unwrap();
        }
        self.removals.clone()
    }

    pub async fn close(&self) {
        for name in TABLES {
            self.verify(name).await;
        }
        self.judge.close().await;
    }
}
