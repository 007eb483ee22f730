//! Checking a new pipeline, and setting up all that it needs.

use std::sync::Arc;

use iceberg::spec::NestedField;

use super::definition::Filled;
use super::job::Job;
use super::{Definition, Goal, Target, dead_letters, delayed, tables, topic_table};
use crate::auth::Privilege;
use crate::error::{ErrorKind, Result};
use crate::exec::{Grouping, RowWise, StreamPlan};
use crate::iceberg::progress::Marker;
use crate::iceberg::{Table, convert, types};
use crate::sql::Engine;
use crate::sql::transaction::Transaction;
use crate::stream::{Producer, Survey};

pub struct Proposal {
    /// With none, it is named after its target.
    pub name: Option<String>,
    pub definition: Definition,
    /// The places of the target's columns that the query fills.
    pub listed: Vec<usize>,
}

/// Gives its name, and perhaps a notice.
pub async fn create(
    engine: Arc<Engine>,
    Proposal { name, definition, listed }: Proposal,
) -> Result<(String, Option<String>)> {
    let id = uuid::Uuid::new_v4().simple().to_string();
    let name = name.unwrap_or_else(|| {
        format!("insert_{}_{}", definition.goal.target().name.object.name, &id[..6])
    });
    let job = Job::new(&engine, name.clone(), id, definition)?;
    let made = set_up(&job, &listed).await.map_err(|error| job.scrub(error));
    if made.is_err() {
        engine.pipelines.store.drop_pipeline(&job.id).await.ok();
    }
    let started = engine.pipelines.reconcile(&engine).await;
    made.map(|()| (name, started.err().map(delayed)))
}

async fn set_up(job: &Job, listed: &[usize]) -> Result<()> {
    let (env, mut definition) = (job.env(), job.definition.clone());
    let (survey, mut transaction) = (job.reader.survey(&env).await?, job.begin().await?);
    definition.source_key = survey.key.clone();
    match &mut definition.goal {
        Goal::Mirror(first) => {
            for upstream in survey.tables.iter().rev() {
                let name = first.beside(&upstream.name);
                let id = tables::create(
                    &mut transaction,
                    &name,
                    upstream.columns.clone(),
                    &upstream.key,
                )
                .await?;
                *first = Target::new(name, transaction.draft(id).definition());
            }
        }
        goal => check_query(job, &mut transaction, goal, listed, &survey).await?,
    }
    if let Some(name) = &definition.dead_letters {
        if definition
            .goal
            .tables()
            .iter()
            .any(|it| it.name.catalog != name.catalog || it.name == *name)
        {
            bail!(
                InvalidArgument,
                "the dead-letter table must be another table in the target's catalog"
            );
        }
        dead_letters::open(&mut transaction, name).await?;
    }
    definition.start = job.reader.start(&env).await?;
    let store = async {
        transaction.commit(Default::default()).await?;
        if job.hudi_target().is_some() {
            let (mut transaction, first) =
                (job.begin().await?, Marker::new(0, definition.start.clone()));
            job.mark_hudi(&mut transaction, Some(&first)).await?;
            transaction.commit(Default::default()).await?;
        }
        match job
            .engine()
            .pipelines
            .store
            .add_pipeline(&job.name, &job.id, &serde_json::to_string(&definition)?)
            .await?
        {
            true => Ok(()),
            false => bail!(DuplicateObject, "pipeline \"{}\" already exists", job.name),
        }
    };
    let stored = store.await;
    // After an unknown outcome the pipeline may need its source, until its row is certainly gone.
    if let Err(error) = &stored
        && (error.kind() != ErrorKind::CommitUnknown
            || job.engine().pipelines.store.drop_pipeline(&job.id).await.is_ok())
    {
        job.reader
            .release(&env)
            .await
            .unwrap_or_else(|error| tracing::warn!(%error, "a source was not released"));
    }
    stored
}

fn filled(result: &RowWise, table: &Table, listed: &[usize]) -> Result<Vec<Filled>> {
    let (fields, outputs) = (table.schema().as_struct().fields(), result.schema.fields());
    if outputs.len() != listed.len() {
        bail!(Syntax, "INSERT has {} values for {} columns", outputs.len(), listed.len());
    }
    let mut unlisted = fields.iter().enumerate().filter(|(at, _)| !listed.contains(at));
    if let Some((_, field)) =
        unlisted.find(|(_, field)| field.required && field.write_default.is_none())
    {
        bail!(NotNull, "the query gives no value for column \"{}\", which is NOT NULL", field.name);
    }
    let pairs = outputs.iter().zip(listed).map(|(output, at)| {
        let field = &fields[*at];
        convert::check(output.data_type(), types::query_field(field)?.data_type(), &field.name)?;
        let kind = types::from_arrow(output.data_type(), table.has_row_lineage()).ok();
        Ok(Filled { output: output.name().clone(), kind, field_id: field.id })
    });
    pairs.collect()
}

async fn check_query(
    job: &Job,
    transaction: &mut Transaction,
    goal: &mut Goal,
    listed: &[usize],
    survey: &Survey,
) -> Result<()> {
    let source = &job.definition.source;
    let StreamPlan { result, grouping } = job.plan(transaction, source.schema()?).await?;
    let (target, table, key, takes_changes) = match goal {
        Goal::Topic(target, topic) if grouping.is_none() => {
            let producer = Producer::new(topic)?;
            (
                target,
                topic_table(job.engine(), topic)?,
                producer.upsert_key().to_vec(),
                producer.takes_changes(),
            )
        }
        Goal::Table { target, .. } if target.is_hudi => {
            if grouping.is_some() {
                bail!(Unsupported, "a pipeline that groups needs an Iceberg table as its target");
            }
            let layout = job.hudi_layout(transaction, target).await?;
            let is_keyed = job.is_keyed_in(&layout);
            job.require_writing(transaction, &target.name, is_keyed)?;
            (
                target,
                layout.table.clone(),
                if is_keyed { layout.key.clone() } else { Vec::new() },
                is_keyed,
            )
        }
        Goal::Table { target, totals } => {
            let (_, table) = job.open(transaction, target).await?;
            table.require_writable()?;
            table.ordering_column()?;
            if let Some(grouping) = &grouping {
                *totals = Some(create_totals(job, transaction, target, grouping).await?);
            }
            let key = if job.is_keyed(&table, grouping.is_some())? {
                table.key_columns()
            } else {
                Vec::new()
            };
            job.require_writing(transaction, &target.name, !key.is_empty())?;
            let takes_changes = !key.is_empty();
            (target, table, key, takes_changes)
        }
        _ => bail!(Unsupported, "a pipeline that groups needs a lake table as its target"),
    };
    if source.lake.as_ref().is_some_and(|lake| lake.uuid == target.uuid) {
        bail!(Unsupported, "a pipeline can't read the changes of its own target");
    }
    target.columns = filled(&result, &table, listed)?;
    let mapping = tables::mapping(&table, &target.columns, &result.schema)?.0;
    let mut last = job.flow(&result, mapping, key, &survey.key);
    if let Some(grouping) = &grouping {
        last.source_key = Vec::from_iter(0..grouping.keys);
        if !last.passes_key_on() {
            bail!(
                Unsupported,
                "a pipeline with GROUP BY needs a target whose primary key is the grouped columns"
            );
        }
        last = job.flow(&grouping.shares, Vec::new(), Vec::new(), &[]);
    }
    // A lake table may only ever be appended to. Unless it and the target have keys, it is judged by
    // the changes that come.
    if job.reader.gives_changes()
        && (source.lake.is_none() || (takes_changes && !survey.key.is_empty()))
    {
        if !takes_changes {
            bail!(
                Unsupported,
                "the source updates and deletes rows, so the target needs a primary key, upsert-kafka or debezium-json"
            );
        }
        last.check_retractions(survey.lacks_old_rows.as_deref())?;
    }
    Ok(())
}

async fn create_totals(
    job: &Job,
    transaction: &mut Transaction,
    target: &Target,
    grouping: &Grouping,
) -> Result<Target> {
    let fields = grouping.shares.schema.fields();
    let columns = fields.iter().map(|it| {
        Ok(NestedField::optional(0, it.name(), types::from_arrow(it.data_type(), false)?))
    });
    let key = Vec::from_iter(fields[..grouping.keys].iter().map(|field| field.name().clone()));
    let name = target.beside(&format!("{}_state_{}", target.name.object.name, job.name));
    transaction.require(Privilege::Create, &name.namespace_scope())?;
    let id = tables::create(transaction, &name, columns.collect::<Result<_>>()?, &key).await?;
    Ok(Target::new(name, transaction.draft(id).definition()))
}
