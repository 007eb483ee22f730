//! The servers that share a Postgres state, and the leases by which one does a job for all.
//!
//! A server's *term* lasts while it renews its row. Any other may delete a row that has run out,
//! and its leases go with it. A server that can't renew in time ends its term by itself, and one
//! that is too stalled to notice is stopped by the lease's [`Fence`].

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sqlx::AnyPool;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::workers::Sighting;
use super::{Workers, host_name, process_name};
use crate::error::{Error, Result};
use crate::state::{Fence, State};

/// The database's clock, in milliseconds.
pub(super) const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";
/// How many times a row is renewed, and the others' are read, in the time of a lease.
const BEATS: u32 = 8;

#[derive(Debug)]
pub struct Servers {
    pub(super) state: State,
    workers: Arc<Workers>,
    seat: String,
    card: Mutex<Card>,
    term: Mutex<Term>,
    others: Mutex<Vec<Listed>>,
}

/// What a server says of itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub name: String,
    /// Its HTTP listener's, if it has one.
    pub address: Option<String>,
    pub started_micros: i64,
    workers: Vec<Sighting>,
}

#[derive(Debug, Clone)]
pub struct Listed {
    pub card: Card,
    pub is_own: bool,
    pub leases: Vec<String>,
}

#[derive(Debug, Clone)]
struct Term {
    id: String,
    /// For renewals.
    pool: AnyPool,
    renewed: Instant,
    /// By then, others that lost touch when this server did are back.
    settled: Instant,
    over: CancellationToken,
}

#[derive(Debug, Clone)]
pub struct Lease {
    /// `None` where no other server can have the same state.
    pub fence: Option<Fence>,
    /// Ends with the term.
    pub over: CancellationToken,
}

pub(super) fn out_of_touch() -> Error {
    err!(Unreachable, "this server was out of touch with the others; try again")
}

impl Term {
    fn new(state: &State, unsettled: Duration) -> Self {
        let (id, now) = (Uuid::new_v4().to_string(), Instant::now());
        Self {
            id,
            pool: state.own_pool(),
            renewed: now,
            settled: now + unsettled,
            over: Default::default(),
        }
    }
}

impl Servers {
    pub async fn join(state: State, workers: Arc<Workers>, data_dir: &str) -> Result<Self> {
        let card = Card {
            name: process_name(),
            started_micros: chrono::Utc::now().timestamp_micros(),
            ..Card::default()
        };
        let (seat, term) =
            (format!("{} {data_dir}", host_name()), Term::new(&state, Duration::ZERO).into());
        let own = Self { state, workers, seat, card: card.into(), term, others: Mutex::default() };
        if own.state.is_shared() {
            // Whoever had the data folder before is dead, so its leases needn't run out first.
            let evict = sqlx::query("DELETE FROM servers WHERE seat = $1").bind(&own.seat);
            evict.execute(own.state.pool()).await?;
            own.begin_term(Duration::ZERO).await?;
            own.look_around().await?;
        }
        Ok(own)
    }

    pub fn set_address(&self, address: String) {
        self.card.lock().address = Some(address);
    }

    pub(super) fn id(&self) -> String {
        self.term.lock().id.clone()
    }

    pub fn lease_time(&self) -> Duration {
        self.workers.settings.lease()
    }

    fn body(&self) -> Result<String> {
        let card = Card { workers: self.workers.heard(), ..self.card.lock().clone() };
        Ok(serde_json::to_string(&card)?)
    }

    async fn begin_term(&self, unsettled: Duration) -> Result<()> {
        self.leave().await?;
        let (term, length) = (Term::new(&self.state, unsettled), self.lease_time().as_millis());
        let sql = format!("INSERT INTO servers VALUES ($1, $2, {NOW} + {length}, $3)");
        let insert = sqlx::query(&sql).bind(&term.id).bind(&self.seat).bind(self.body()?);
        insert.execute(self.state.pool()).await?;
        *self.term.lock() = term;
        Ok(())
    }

    async fn renew(&self, term: &Term) -> Result<()> {
        let (start, length) = (Instant::now(), self.lease_time().as_millis());
        let sql =
            format!("UPDATE servers SET until_ms = {NOW} + {length}, body = $2 WHERE id = $1");
        let update = sqlx::query(&sql).bind(&term.id).bind(self.body()?);
        match update.execute(&term.pool).await?.rows_affected() {
            0 => term.over.cancel(),
            _ => self.term.lock().renewed = start,
        }
        Ok(())
    }

    async fn beat(&self) -> Result<()> {
        let term = self.term.lock().clone();
        let left = self.lease_time().saturating_sub(term.renewed.elapsed());
        if !left.is_zero()
            && !term.over.is_cancelled()
            && let Ok(renewed) = timeout(left, self.renew(&term)).await
        {
            return renewed;
        }

        term.over.cancel();
        if let Ok(begun) = timeout(self.lease_time(), self.begin_term(self.lease_time())).await {
            begun?;
            tracing::warn!(
                "this server was out of touch with the state database, and has joined again"
            );
        }
        Ok(())
    }

    async fn look_around(&self) -> Result<()> {
        let evict = format!("DELETE FROM servers WHERE until_ms < {NOW} AND id <> $1");
        sqlx::query(&evict).bind(self.id()).execute(self.state.pool()).await?;
        let others = Vec::from_iter(self.all().await?.into_iter().filter(|it| !it.is_own));
        *self.workers.told.lock() = others.iter().flat_map(|it| it.card.workers.clone()).collect();
        *self.others.lock() = others;
        Ok(())
    }

    /// Keeps this server's row, and its view of the others. It never returns.
    pub async fn stay(&self) {
        // Deleting a row may wait for its server's last commit, and a renewal must not.
        tokio::join!(self.repeat(|| self.beat()), self.repeat(|| self.look_around()));
    }

    async fn repeat<F: Future<Output = Result<()>>>(&self, chore: impl Fn() -> F) {
        loop {
            sleep(self.lease_time() / BEATS).await;
            if let Ok(Err(error)) = timeout(self.lease_time() * 3, chore()).await {
                tracing::debug!(%error, "the table of servers can't be kept up");
            }
        }
    }

    /// Waits for the next term if this one has run out.
    pub(super) async fn in_touch(&self) -> Result<()> {
        for _ in 0..BEATS {
            let Term { renewed, over, .. } = self.term.lock().clone();
            if !self.state.is_shared()
                || (!over.is_cancelled() && renewed.elapsed() < self.lease_time())
            {
                return Ok(());
            }
            sleep(self.lease_time() / BEATS).await;
        }
        Err(out_of_touch())
    }

    /// After an outage of the state database, waits for the others to be listed again.
    pub async fn settle(&self) -> Result<()> {
        self.in_touch().await?;
        let settled = self.term.lock().settled;
        tokio::time::sleep_until(settled).await;
        Ok(())
    }

    /// Frees its leases at once.
    pub async fn leave(&self) -> Result<()> {
        if self.state.is_shared() {
            let delete = sqlx::query("DELETE FROM servers WHERE id = $1").bind(self.id());
            delete.execute(self.state.pool()).await?;
        }
        Ok(())
    }

    pub async fn all(&self) -> Result<Vec<Listed>> {
        if !self.state.is_shared() {
            let card = self.card.lock().clone();
            return Ok(vec![Listed { card, is_own: true, leases: Vec::new() }]);
        }
        let sql = "SELECT id, body,
                     (SELECT coalesce(json_agg(name ORDER BY name), '[]')::text FROM leases WHERE holder = id)
                   FROM servers ORDER BY seat";
        let rows: Vec<(String, String, String)> =
            sqlx::query_as(sql).fetch_all(self.state.pool()).await?;
        let listed = |(id, body, leases): (String, String, String)| {
            // One of another version may describe itself in another way.
            let (told, is_own) = (serde_json::from_str(&body).unwrap_or_default(), id == self.id());
            let card = if is_own { self.card.lock().clone() } else { told };
            Ok(Listed { card, is_own, leases: serde_json::from_str(&leases)? })
        };
        rows.into_iter().map(listed).collect()
    }

    /// As of a moment ago, as the next is.
    pub fn has_others(&self) -> bool {
        !self.others.lock().is_empty()
    }

    /// That of the other server that holds a lease.
    pub fn address_of_holder(&self, lease: &str) -> Option<String> {
        let others = self.others.lock();
        others.iter().find(|it| it.leases.iter().any(|held| held == lease))?.card.address.clone()
    }

    /// `None` while another server has it.
    pub async fn take(&self, lease: &str) -> Result<Option<Lease>> {
        let Term { id, over, .. } = self.term.lock().clone();
        if !self.state.is_shared() {
            return Ok(Some(Lease { fence: None, over }));
        } else if over.is_cancelled() {
            return Ok(None);
        }
        let sql = "WITH new AS (
                     INSERT INTO leases SELECT $1, id FROM servers WHERE id = $2
                     ON CONFLICT DO NOTHING RETURNING name
                   )
                   SELECT name FROM new UNION SELECT name FROM leases WHERE name = $1 AND holder = $2";
        let held = sqlx::query(sql).bind(lease).bind(&id).fetch_optional(self.state.pool()).await?;
        Ok(held.map(|_| Lease { fence: Some(Fence { lease: lease.into(), holder: id }), over }))
    }

    pub async fn release(&self, lease: &str) -> Result<()> {
        if self.state.is_shared() {
            let delete = sqlx::query("DELETE FROM leases WHERE name = $1 AND holder = $2");
            delete.bind(lease).bind(self.id()).execute(self.state.pool()).await?;
        }
        Ok(())
    }

    /// For a commit that the state database has no part in.
    pub async fn check(&self, fence: &Fence) -> Result<()> {
        fence.check(&mut *self.state.pool().acquire().await?).await?
    }
}
