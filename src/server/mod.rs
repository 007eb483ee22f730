//! The listeners. Each translates one protocol to calls on a session, and decides nothing.

mod cluster;
mod console;
mod flight;
mod http;
mod listener;
mod postgres;
mod rest;
mod worker;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use self::listener::Listener;
pub use self::worker::WorkerListener;
use crate::config::Config;
use crate::error::Result;
use crate::sql::Engine;

/// How long running statements get to finish once the server is told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(30);
/// Of the Postgres protocol or Flight.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Listeners that are bound, so that their addresses are known and connections queue.
pub struct Server {
    pg: Listener,
    flight: Listener,
    http: Listener,
}

#[derive(Debug, Clone, Copy)]
pub struct Addresses {
    pub pg: SocketAddr,
    pub flight: SocketAddr,
    pub http: SocketAddr,
}

impl Server {
    /// `is_guarded` says that authentication is on.
    pub async fn bind(config: &Config, is_guarded: bool) -> Result<Self> {
        Ok(Self {
            pg: Listener::bind("pg", config.pg, "postgresql", config, is_guarded).await?,
            flight: Listener::bind("flight", config.flight, "h2", config, is_guarded).await?,
            http: Listener::bind("http", config.http, "http/1.1", config, is_guarded).await?,
        })
    }

    pub fn addresses(&self) -> Result<Addresses> {
        Ok(Addresses {
            pg: self.pg.address()?,
            flight: self.flight.address()?,
            http: self.http.address()?,
        })
    }

    /// Serves until `stop`. Then it accepts nothing new, and waits for what is running.
    pub async fn run(self, engine: Arc<Engine>, stop: CancellationToken) -> Result<()> {
        engine.start_pipelines();
        engine.start_optimizing().await;
        let listeners = async {
            tokio::try_join!(
                postgres::serve(self.pg, engine.clone(), stop.clone()),
                flight::serve(self.flight, engine.clone(), stop.clone()),
                http::serve(self.http, engine.clone(), stop.clone()),
            )
        };
        let deadline = async {
            stop.cancelled().await;
            engine.end_streams();
            tokio::time::sleep(DRAIN_TIME).await;
        };
        tokio::select! {
            drained = listeners => drained.map(|_| ())?,
            () = deadline => tracing::warn!("cancelling the statements that are still running"),
        }
        Ok(())
    }
}
