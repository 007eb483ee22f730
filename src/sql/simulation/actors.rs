//! Those who change the tables. Each checks what it is told against the model.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, new_null_array};
use parking_lot::Mutex;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::gate::Gate;
use super::lake::{Answer, Row};
use super::promise::{Deed, Record, changes_nothing};
use super::statement::{self, Action, FED, KEYS, PARTITIONS, Statement, TABLES};
use super::world::{World, connect, execute, sorted_rows};
use crate::auth::{ADMIN, Rights};
use crate::catalog::{DEFAULT_CATALOG, DEFAULT_NAMESPACE, ObjectName};
use crate::error::{ErrorKind, Result};
use crate::iceberg::commit::{Intent, Operation, RowIntent, RowStatement, Turn};
use crate::iceberg::manifest::{Content, ContentFile};
use crate::iceberg::predicate::Predicate;
use crate::iceberg::value::Value;
use crate::iceberg::write::{DataWriter, Destination};
use crate::optimize::plan::Kind as Depth;
use crate::sql::pipelines::job::Job;
use crate::sql::pipelines::writer::Writer;
use crate::sql::syntax::Mode;
use crate::sql::transaction::{FullName, Transaction};
use crate::sql::{Engine, Session};
use crate::stream::{Changes, Kind};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Client,
    Pipeline,
    Optimizer,
    /// Another engine, which writes equality deletes.
    Stranger,
}

/// What an actor and the schedule tell each other of the work in hand.
#[derive(Debug, Default)]
pub struct Attempt {
    /// There is none while it can't commit, and so needs no table's turn.
    pub deed: Option<Deed>,
    /// The last version that it has got from the catalog.
    pub seen: usize,
    /// Once it has landed, the answers that its client may get.
    pub answers: Option<Vec<Answer>>,
    pub is_sabotaged: bool,
    pub is_delayed: bool,
}

pub struct Actor {
    pub name: String,
    pub server: usize,
    pub world: Arc<World>,
    pub engine: Arc<Engine>,
    pub gate: Arc<Gate>,
    pub attempt: Arc<Mutex<Attempt>>,
    pub rng: StdRng,
}

pub fn full_name(table: &str) -> FullName {
    FullName { catalog: DEFAULT_CATALOG.into(), object: ObjectName::new(DEFAULT_NAMESPACE, table) }
}

impl Actor {
    pub async fn play(mut self, role: Role) {
        loop {
            self.gate.pause().await;
            match role {
                Role::Client if self.rng.random() => self.lone_statement().await,
                Role::Client => self.transaction().await,
                Role::Pipeline => self.feed().await,
                Role::Optimizer => self.optimize().await,
                Role::Stranger => self.delete_by_equality().await,
            }
        }
    }

    /// It stops once more, since the schedule may have to wait for a turn on its behalf. Gives the
    /// version at which it goes on.
    async fn intend(&self, deed: Deed) -> usize {
        self.attempt.lock().deed = Some(deed);
        self.gate.pause().await;
        self.world.version()
    }

    /// Checks an outcome against what became of the commit. Gives the answers that fit, if it landed.
    fn conclude<T>(&self, since: usize, outcome: &Result<T>) -> Option<Vec<Answer>> {
        let Attempt { deed, answers, is_sabotaged, .. } = std::mem::take(&mut *self.attempt.lock());
        let Err(error) = outcome else { return answers };
        self.world.note(format!("{} fails -> {:?}", self.name, error.kind()));
        let versions = self.world.versions.lock();
        let is_fair = match (error.kind(), &deed) {
            (ErrorKind::CommitUnknown, _) => is_sabotaged,
            _ if answers.is_some() => false,
            (ErrorKind::Unreachable, _) => is_sabotaged,
            (ErrorKind::Conflict, Some(deed)) => {
                let has_expired = self.world.expiries.lock().iter().any(|it| it.1 > since);
                deed.may_conflict(&versions[since..], has_expired)
            }
            // These servers share only the catalog, so neither knows what the other reads.
            (ErrorKind::FileNotFound, _) => {
                self.world.expiries.lock().iter().any(|it| it.0 != self.server && it.1 > since)
            }
            (_, Some(Deed::Lone { statement, .. })) => versions[since..]
                .iter()
                .any(|lake| lake.tables[statement.table].clone().run(statement).is_none()),
            _ => false,
        };
        assert!(
            is_fair,
            "{} had no cause to fail (landed: {}): {error}",
            self.name,
            answers.is_some()
        );
        None
    }

    async fn send(&self, session: &Session, statement: &Statement) -> Result<Answer> {
        let sql = statement.sql(&self.world.definitions[statement.table]);
        self.world.note(format!("{}: {sql}", self.name));
        let (batches, _, affected) = execute(session, &sql).await?;
        Ok(match statement.action {
            Action::Select(_) => Answer { rows: sorted_rows(&batches), affected: 0 },
            Action::Truncate => Answer::default(),
            _ => Answer { rows: Vec::new(), affected },
        })
    }

    async fn lone_statement(&mut self) {
        let statement =
            Statement::random(&mut self.rng, &self.world.taste, &self.world.now(), true);
        let since = self.world.version();
        self.intend(Deed::Lone { since, statement: statement.clone() }).await;
        let _removal =
            matches!(statement.action, Action::RemoveOrphans).then(|| self.world.age_files());
        let outcome = self.send(&connect(&self.engine), &statement).await;
        let landed = self.conclude(since, &outcome);
        let Ok(answer) = outcome else { return };
        let answers = landed.unwrap_or_else(|| {
            let (versions, alone) = (self.world.versions.lock(), std::slice::from_ref(&statement));
            let unchanged = versions[since..].iter().filter(|lake| changes_nothing(lake, alone));
            unchanged
                .filter_map(|lake| lake.tables[statement.table].clone().run(&statement))
                .collect()
        });
        assert!(answers.contains(&answer), "{} got {answer:?}, not one of {answers:?}", self.name);
        if matches!(statement.action, Action::Expire { .. } | Action::RemoveOrphans) {
            self.world.verify(TABLES[statement.table]).await;
        }
    }

    async fn transaction(&mut self) {
        let (session, is_serializable) = (connect(&self.engine), self.rng.random_bool(0.3));
        let begin = if is_serializable { "BEGIN ISOLATION LEVEL SERIALIZABLE" } else { "BEGIN" };
        self.world.note(format!("{}: {begin}", self.name));
        // Listing the tables takes its view, and is no read of any.
        execute(&session, &format!("{begin}; SHOW TABLES")).await.unwrap();
        let read = self.attempt.lock().seen;
        let (mut own, mut statements) = (self.world.versions.lock()[read].clone(), Vec::new());
        let recreates = self.world.taste.recreates(&mut self.rng);
        for _ in 0..if recreates { 1 } else { self.rng.random_range(1..=3) } {
            let mut statement = Statement::random(&mut self.rng, &self.world.taste, &own, false);
            if recreates {
                let action = Action::Recreate(statement::rows(&mut self.rng, None));
                statement = Statement { table: 1 - FED, is_on_branch: false, action };
            }
            let outcome = self.send(&session, &statement).await;
            if outcome.is_err() {
                self.conclude(read, &outcome);
                return execute(&session, "ROLLBACK").await.map(drop).unwrap();
            }
            assert_eq!(
                outcome.ok(),
                own.tables[statement.table].run(&statement),
                "{} left its view",
                self.name
            );
            statements.push(statement);
            self.gate.pause().await;
        }
        let is_idle = changes_nothing(&self.world.versions.lock()[read], &statements);
        self.intend(Deed::Transaction { read, statements, is_serializable }).await;
        self.world.note(format!("{}: COMMIT", self.name));
        let outcome = execute(&session, "COMMIT").await;
        let has_landed = self.conclude(read, &outcome).is_some();
        assert!(outcome.is_err() || has_landed || is_idle, "{}'s commit was lost", self.name);
    }

    /// One attempt of the pipeline, up to its first error. Every server runs it, as no lease would allow.
    async fn feed(&mut self) {
        let mut job = Job::of(&self.engine, &self.world.pipeline).unwrap();
        job.actor.user_id = self.engine.auth.id_of(ADMIN);
        job.definition.tuning.index_bytes = *[0, 1 << 20, 1 << 20].choose(&mut self.rng).unwrap();
        let since = self.world.version();
        let opened = Writer::open(&job).await;
        self.conclude(since, &opened);
        let Ok(mut writer) = opened else { return };
        loop {
            let (position, has_key) =
                (writer.position.as_u64().unwrap_or(0), self.world.now().tables[FED].has_key);
            let partition = self.rng.random_bool(0.3).then(|| self.rng.random_range(0..PARTITIONS));
            let rows = statement::rows(&mut self.rng, partition).into_iter();
            let records = Vec::from_iter(
                rows.map(|row| (row.k, Some(row).filter(|_| !has_key || row.v % 4 > 0))),
            );
            let since = self.intend(Deed::Batch { position, records: records.clone() }).await;
            self.world.note(format!("{}: batch {position}: {records:?}", self.name));
            let outcome = async {
                let mut round = writer.begin(self.rng.random()).await?;
                writer.write(&mut round, None, &changes(&records, has_key)).await?;
                let staged = writer.finish(round, (position + 1).into()).await?;
                self.gate.pause().await;
                writer.commit(staged).await
            };
            let outcome = Box::pin(outcome).await;
            let has_landed = self.conclude(since, &outcome).is_some();
            if outcome.is_err() {
                return;
            }
            assert!(has_landed, "{}'s batch was lost", self.name);
        }
    }

    async fn optimize(&mut self) {
        let table = self.world.taste.table(&mut self.rng);
        let name = TABLES[table];
        let depth = *[Depth::Minor, Depth::Major, Depth::Full].choose(&mut self.rng).unwrap();
        let since = self.intend(Deed::Compaction { table }).await;
        self.world.note(format!("{}: {depth:?} of {name}", self.name));
        let outcome = self.engine.optimize_once(full_name(name), depth).await;
        self.conclude(
            since,
            &outcome.or_else(|it| if it.kind() == ErrorKind::Cancelled { Ok(()) } else { Err(it) }),
        );
    }

    async fn delete_by_equality(&mut self) {
        let (table, k) = (self.world.taste.table(&mut self.rng), self.rng.random_range(0..KEYS));
        let is_local = !self.world.now().tables[table].has_mixed_specs && self.rng.random();
        let partition = is_local.then_some(k % PARTITIONS);
        let since = self.intend(Deed::EqualityDelete { table, k, partition }).await;
        self.world.note(format!("{}: key {k} of {} in {partition:?}", self.name, TABLES[table]));
        let outcome = async {
            let mut transaction = Transaction::new(
                self.engine.clone(),
                Rights::of_server("stranger"),
                Mode::default(),
            );
            let id = transaction.open(&full_name(TABLES[table]), &[]).await?;
            let mut to = Destination::new(&transaction.current(id).await?, &transaction.files)?;
            to.spec_id = is_local.into();
            if to.table.metadata().partition_spec_by_id(to.spec_id).is_none() {
                return Ok(Vec::new());
            }
            transaction.push(id, [equality_delete(&to, k, partition).await?]).await?;
            transaction.commit(Turn::default()).await
        };
        self.conclude(since, &Box::pin(outcome).await);
    }
}

fn changes(records: &[Record], has_key: bool) -> Changes {
    let column = |value: fn(Row) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter(records.iter().map(|(_, row)| row.map(value))))
    };
    let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(records.iter().map(|it| it.0)));
    let columns =
        [("k", keys, true), ("p", column(|row| row.p), true), ("v", column(|row| row.v), true)];
    let kind = |(_, row): &Record| match (row, has_key) {
        (None, _) => Kind::KeyDelete,
        (_, true) => Kind::Upsert,
        (_, false) => Kind::Insert,
    };
    Changes {
        rows: RecordBatch::try_from_iter_with_nullable(columns).unwrap(),
        kinds: records.iter().map(kind).collect(),
        unchanged: Vec::new(),
        places: Arc::new(|row| row.to_string()),
    }
}

/// A data file serves as the delete file, of which only the key's column is read.
async fn equality_delete(to: &Destination, k: i64, partition: Option<i64>) -> Result<Operation> {
    let mut writer = DataWriter::new(to, false, usize::MAX)?;
    let mut columns =
        Vec::from_iter(writer.schema().fields().iter().map(|it| new_null_array(it.data_type(), 1)));
    columns[0] = Arc::new(Int64Array::from(vec![k]));
    let batch = RecordBatch::try_new(writer.schema().clone(), columns)?;
    writer.write(partition.map(|p| Some(Value::Int(p))).into_iter().collect(), &batch).await?;
    let relabel =
        |file| ContentFile { content: Content::EqualityDeletes, equality_ids: vec![1], ..file };
    let (statement, settings, (touched, removed)) =
        (RowStatement::Delete, to.properties.delete, Default::default());
    let intent =
        Intent::Rows(RowIntent { statement, settings, filter: Predicate::False, touched, removed });
    Ok(Operation::snapshot(
        &to.table,
        intent,
        writer.finish().await?.into_iter().map(relabel).collect(),
    ))
}
