//! The commit loop against a catalog that loses races, refuses, and loses replies.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use async_trait::async_trait;
use iceberg::spec::{NestedField, PrimitiveType};
use parking_lot::Mutex;

use crate::catalog::{Catalog, Catalogs, Changes, ObjectName, Outcome, Properties, View};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::commit::{Draft, Intent, Operation, RowIntent, RowStatement, commit};
use crate::iceberg::define::Definition;
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::plan::plan_scan;
use crate::iceberg::predicate::Predicate;
use crate::iceberg::write::{DataWriter, DeleteWriter, Destination, FileLog};
use crate::iceberg::{Io, Table, verify};
use crate::state::State;
use crate::storage::Storage;

/// What happens to the next commit.
#[derive(Debug)]
enum Mishap {
    /// This draft is committed first.
    Rival(Box<Draft>),
    ReplyLost,
    /// No reply comes, and the request is kept to be applied later.
    Delayed,
    Refused,
}

#[derive(Debug)]
struct Lake {
    folder: tempfile::TempDir,
    io: Arc<Io>,
    real: Arc<dyn Catalog>,
    mishaps: Mutex<VecDeque<Mishap>>,
    delayed: Mutex<Option<Changes>>,
}

#[async_trait]
impl Catalog for Lake {
    fn storage(&self) -> &Arc<Storage> {
        self.real.storage()
    }

    fn folder(&self, namespace: &str, properties: &Properties) -> Result<String> {
        self.real.folder(namespace, properties)
    }

    async fn view(&self) -> Result<Arc<dyn View>> {
        self.real.view().await
    }

    async fn commit(&self, changes: &Changes) -> Result<Outcome> {
        let mishap = self.mishaps.lock().pop_front();
        match mishap {
            None => return self.real.commit(changes).await,
            Some(Mishap::Rival(draft)) => {
                commit(&*self.real, &Changes::default(), &[*draft]).await?;
                return self.real.commit(changes).await;
            }
            Some(Mishap::Refused) => return Err(Error::new(ErrorKind::Io, "refused")),
            Some(Mishap::ReplyLost) => {
                assert!(matches!(self.real.commit(changes).await?, Outcome::Committed))
            }
            Some(Mishap::Delayed) => *self.delayed.lock() = Some(changes.clone()),
        }
        Err(Error::new(ErrorKind::CommitUnknown, "no reply"))
    }
}

fn name(table: &str) -> ObjectName {
    ObjectName::new("public", table)
}

impl Lake {
    /// With the empty tables `a` and `b`.
    async fn new(format_version: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let warehouse = format!("file://{}/warehouse", folder.path().display());
        let storage = Arc::new(Storage::new(&Default::default()).unwrap());
        let state = State::open(folder.path(), None).await.unwrap();
        let catalogs =
            Catalogs::open(state, storage.clone(), warehouse.clone(), &Default::default())
                .await
                .unwrap();
        let io = Arc::new(Io::new(storage, 1 << 20));
        let lake = Self {
            folder,
            io,
            real: catalogs.get("lake").unwrap(),
            mishaps: Mutex::default(),
            delayed: Mutex::default(),
        };
        let properties = [("format-version", format_version), ("commit.retry.min-wait-ms", "0")];
        let definition = Definition {
            columns: vec![NestedField::optional(0, "id", PrimitiveType::Long.into())],
            properties: properties.map(|(key, value)| (key.into(), value.into())).into(),
            ..Definition::default()
        };
        let created = ["a", "b"]
            .map(|t| Draft::added(name(t), definition.create(&lake.io, &warehouse, t).unwrap()));
        lake.run(&created).await.unwrap();
        lake
    }

    async fn run(&self, drafts: &[Draft]) -> Result<()> {
        commit(self, &Changes::default(), drafts).await.map(drop)
    }

    async fn table(&self, table: &str) -> Table {
        let entry = self.view().await.unwrap().get(&name(table)).await.unwrap().unwrap();
        Table::load(&self.io, &entry.metadata_location).await.unwrap()
    }

    async fn draft(
        &self,
        table: &str,
        operation: impl AsyncFnOnce(&Destination) -> Operation,
    ) -> Draft {
        let base = self.table(table).await;
        let mut draft = Draft::existing(name(table), base.clone());
        draft
            .push(operation(&Destination::new(&base, &FileLog::default()).unwrap()).await)
            .await
            .unwrap();
        draft
    }

    async fn append(&self, table: &str, rows: i64) -> Draft {
        self.draft(table, async |to| {
            let mut writer = DataWriter::new(to, false, usize::MAX).unwrap();
            let ids = Arc::new(Int64Array::from_iter_values(0..rows));
            let batch = RecordBatch::try_new(writer.schema().clone(), vec![ids]).unwrap();
            writer.write(Vec::new(), &batch).await.unwrap();
            Operation::snapshot(&to.table, Intent::Append, writer.finish().await.unwrap())
        })
        .await
    }

    /// Deletes the first row of the first file of `a`, and removes that file too if `also_remove`.
    async fn delete_first_row(&self, also_remove: bool) -> Draft {
        let file = self.files("a").await.remove(0);
        self.draft("a", async |to| {
            let mut writer = DeleteWriter::new(to);
            writer.write(&file, &[0].into()).await.unwrap();
            let (statement, settings, touched) =
                (RowStatement::Delete, to.properties.delete, vec![file.clone()]);
            let removed = if also_remove { touched.clone() } else { Vec::new() };
            let intent =
                RowIntent { statement, settings, filter: Predicate::True, touched, removed };
            Operation::snapshot(&to.table, Intent::Rows(intent), writer.finish().await.unwrap())
        })
        .await
    }

    /// The live data files of a table, which must be sound.
    async fn files(&self, table: &str) -> Vec<Arc<ContentFile>> {
        let table = self.table(table).await;
        let faults = verify::verify(&table).await.unwrap();
        assert!(faults.is_empty(), "{faults:?}");
        let plan =
            plan_scan(&table, table.snapshot().map(AsRef::as_ref), &Predicate::True).await.unwrap();
        plan.tasks.iter().map(|task| task.file.clone()).collect()
    }

    async fn rows(&self, table: &str) -> Vec<i64> {
        self.files(table).await.iter().map(|file| file.record_count).collect()
    }

    fn metadata_files(&self) -> usize {
        glob::glob(&format!("{}/**/metadata/*", self.folder.path().display())).unwrap().count()
    }

    fn expect(&self, mishap: Mishap) {
        self.mishaps.lock().push_back(mishap);
    }
}

/// A manifest, a manifest list and a metadata file.
const FILES_PER_APPEND: usize = 3;

#[tokio::test]
async fn a_lost_race_is_retried_with_fresh_row_ids_and_leaves_no_litter() {
    let lake = Lake::new("3").await;
    let before = lake.metadata_files();
    lake.expect(Mishap::Rival(lake.append("a", 10).await.into()));
    lake.run(&[lake.append("a", 5).await]).await.unwrap();
    let numbered: Vec<_> =
        lake.files("a").await.iter().map(|file| (file.first_row_id, file.record_count)).collect();
    assert_eq!(numbered, [(Some(0), 10), (Some(10), 5)]);
    assert_eq!(lake.metadata_files(), before + 2 * FILES_PER_APPEND);
}

#[tokio::test]
async fn losing_five_races_is_a_conflict_and_commits_to_neither_table() {
    let lake = Lake::new("2").await;
    for _ in 0..5 {
        lake.expect(Mishap::Rival(lake.append("b", 1).await.into()));
    }
    let error =
        lake.run(&[lake.append("a", 7).await, lake.append("b", 7).await]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert_eq!((lake.rows("a").await, lake.rows("b").await), (vec![], vec![1; 5]));
}

#[tokio::test]
async fn validation_runs_again_on_a_retry() {
    let lake = Lake::new("3").await;
    lake.run(&[lake.append("a", 5).await]).await.unwrap();
    lake.expect(Mishap::Rival(lake.delete_first_row(false).await.into()));
    let error = lake.run(&[lake.delete_first_row(false).await]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert_eq!(lake.rows("a").await, [5]);
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_found_and_lands_once() {
    let lake = Lake::new("2").await;
    lake.expect(Mishap::ReplyLost);
    lake.run(&[lake.append("a", 5).await]).await.unwrap();
    assert_eq!(lake.rows("a").await, [5]);
}

#[tokio::test]
async fn an_unknown_outcome_deletes_nothing_so_a_late_request_lands_whole() {
    let lake = Lake::new("2").await;
    lake.expect(Mishap::Delayed);
    let error = lake.run(&[lake.append("a", 5).await]).await.unwrap_err();
    assert_eq!((error.kind(), lake.rows("a").await), (ErrorKind::CommitUnknown, vec![]));
    let late = lake.delayed.lock().take().unwrap();
    assert!(matches!(lake.real.commit(&late).await.unwrap(), Outcome::Committed));
    assert_eq!(lake.rows("a").await, [5]);
}

#[tokio::test]
async fn a_refused_commit_deletes_its_metadata_files() {
    let lake = Lake::new("2").await;
    let before = lake.metadata_files();
    lake.expect(Mishap::Refused);
    assert_eq!(lake.run(&[lake.append("a", 5).await]).await.unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(lake.metadata_files(), before);
}

#[tokio::test]
async fn one_commit_cannot_both_remove_a_file_and_delete_from_it() {
    let lake = Lake::new("2").await;
    lake.run(&[lake.append("a", 5).await]).await.unwrap();
    let error = lake.run(&[lake.delete_first_row(true).await]).await.unwrap_err();
    assert!(error.to_string().contains("both removes"), "{error}");
}

#[tokio::test]
async fn position_deletes_are_refused_once_the_table_is_upgraded() {
    let lake = Lake::new("2").await;
    lake.run(&[lake.append("a", 5).await]).await.unwrap();
    let staged = lake.delete_first_row(false).await;
    let upgrade = iceberg::TableUpdate::UpgradeFormatVersion {
        format_version: iceberg::spec::FormatVersion::V3,
    };
    lake.run(&[lake.draft("a", async |_| Operation::Alter(vec![upgrade])).await]).await.unwrap();
    assert_eq!(lake.run(&[staged]).await.unwrap_err().kind(), ErrorKind::Conflict);

    // The first snapshot after the upgrade numbers the old rows.
    lake.run(&[lake.delete_first_row(false).await]).await.unwrap();
    assert_eq!(lake.files("a").await[0].first_row_id, Some(0));
}

#[tokio::test]
async fn a_view_does_not_see_later_commits() {
    let lake = Lake::new("2").await;
    let view = lake.view().await.unwrap();
    let before = view.get(&name("a")).await.unwrap();
    lake.run(&[lake.append("a", 5).await]).await.unwrap();
    assert_eq!(view.get(&name("a")).await.unwrap(), before);
    assert_ne!(lake.view().await.unwrap().get(&name("a")).await.unwrap(), before);
}
