//! Finding the tables whose commits this server didn't make: those from before its start, and
//! those of other engines and servers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Memo;
use super::consent::catalog_says;
use crate::catalog::ObjectKind;
use crate::error::Result;
use crate::sql::Engine;
use crate::sql::transaction::FullName;

const POLL_INTERVAL: &str = "self-optimizing.poll-interval";
const USUAL_POLL_MS: u32 = 60_000;
/// Also how soon a new catalog is noticed.
const TICK: Duration = Duration::from_secs(1);

pub fn poll_ms(engine: &Engine, catalog: &str) -> u32 {
    let given = engine.catalogs.options(catalog).and_then(|it| it.parse::<u32>(POLL_INTERVAL));
    given.ok().flatten().unwrap_or(USUAL_POLL_MS)
}

/// Each catalog is swept by a task of its own, so that one that is down holds up no other.
pub async fn sweep(engine: Arc<Engine>) {
    let mut sweeps = HashMap::<String, (Instant, AbortOnDropHandle<()>)>::new();
    loop {
        let names = engine.catalogs.names();
        sweeps.retain(|name, (next, task)| {
            names.contains(name) && (!task.is_finished() || Instant::now() < *next)
        });
        for catalog in names {
            let wait = Duration::from_millis(poll_ms(&engine, &catalog).into());
            let engine = engine.clone();
            sweeps.entry(catalog.clone()).or_insert_with(|| {
                let task = tokio::spawn(async move {
                    if let Err(error) = sweep_catalog(&engine, &catalog).await {
                        tracing::warn!(catalog, %error, "a catalog's tables can't be listed for self-optimizing");
                    }
                });
                (Instant::now() + wait, AbortOnDropHandle::new(task))
            });
        }
        tokio::time::sleep(TICK).await;
    }
}

/// Those of a catalog's tables that may be looked after.
pub async fn candidates(engine: &Arc<Engine>, catalog: &str) -> Result<Vec<FullName>> {
    let is_swept =
        engine.catalogs.is_built_in(catalog) || engine.catalogs.get(catalog)?.holds_hudi();
    if !is_swept && catalog_says(engine, catalog)? != Some(true) {
        let memos = engine.journal.all::<Memo>().await?.into_iter();
        let polled = memos.filter(|it| it.scope.catalog == catalog && it.body.is_polled);
        return Ok(polled
            .map(|it| FullName::new(catalog, &it.scope.namespace, &it.name))
            .collect());
    }
    let (mut transaction, mut names) = (engine.as_optimizer(), Vec::new());
    for namespace in transaction.namespaces(catalog, None).await? {
        let objects = transaction.objects(catalog, &namespace).await?.into_iter();
        names.extend(
            objects
                .filter(|it| it.1 != ObjectKind::View)
                .map(|it| FullName::new(catalog, &namespace, &it.0)),
        );
    }
    Ok(names)
}

async fn sweep_catalog(engine: &Arc<Engine>, catalog: &str) -> Result<()> {
    let (names, mut transaction) = (candidates(engine, catalog).await?, engine.as_optimizer());
    for name in names {
        let Some(entry) = transaction.entry(&name).await? else { continue };
        let file = Some(entry.metadata_location);
        let is_new = {
            let mut tables = engine.optimizing.tables.lock();
            std::mem::replace(&mut tables.entry(name.clone()).or_default().swept, file.clone())
                != file
        };
        if is_new {
            engine.optimizing.hear(name);
        }
    }
    Ok(())
}
