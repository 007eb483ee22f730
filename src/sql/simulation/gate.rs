//! A server's way to the catalog, at which its actors stop and wait to be picked.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use crate::catalog::{Catalog, Changes, Outcome, Properties, View};
use crate::error::Result;
use crate::storage::Storage;

/// Where an actor stands.
#[derive(Debug)]
pub enum Stop {
    Pause(oneshot::Sender<()>),
    /// It has read the catalog, and others may move before it can use what it read.
    View(oneshot::Sender<()>),
    /// The catalog has yet to get its commit.
    Request(Changes, oneshot::Sender<Result<Outcome>>),
    /// It has yet to hear the outcome.
    Reply(Result<Outcome>, oneshot::Sender<Result<Outcome>>),
}

#[derive(Debug)]
pub struct Gate {
    catalog: Arc<dyn Catalog>,
    stops: mpsc::UnboundedSender<Stop>,
}

impl Gate {
    /// Dropping the receiver and the stops that it gave is a crash: no call returns from then on.
    pub fn before(catalog: Arc<dyn Catalog>) -> (Arc<Self>, mpsc::UnboundedReceiver<Stop>) {
        let (stops, receiver) = mpsc::unbounded_channel();
        (Arc::new(Self { catalog, stops }), receiver)
    }

    pub async fn pause(&self) {
        self.stop(Stop::Pause).await
    }

    async fn stop<T>(&self, stop: impl FnOnce(oneshot::Sender<T>) -> Stop) -> T {
        let (resume, resumed) = oneshot::channel();
        self.stops.send(stop(resume)).ok();
        // Unlike a panic, it prints nothing.
        resumed.await.unwrap_or_else(|crash| std::panic::resume_unwind(Box::new(crash)))
    }
}

#[async_trait]
impl Catalog for Gate {
    fn storage(&self) -> &Arc<Storage> {
        self.catalog.storage()
    }

    fn folder(&self, namespace: &str, properties: &Properties) -> Result<String> {
        self.catalog.folder(namespace, properties)
    }

    async fn view(&self) -> Result<Arc<dyn View>> {
        let view = self.catalog.view().await;
        self.stop(Stop::View).await;
        view
    }

    async fn commit(&self, changes: &Changes) -> Result<Outcome> {
        self.stop(|reply| Stop::Request(changes.clone(), reply)).await
    }
}
