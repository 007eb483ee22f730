//! Picks who moves next, and what becomes of each commit: it arrives, is refused, comes late, loses
//! its reply, or its server crashes.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;

use super::Trace;
use super::actors::{Actor, Attempt, Role};
use super::gate::{Gate, Stop};
use super::promise::Deed;
use super::statement::{Action, Statement};
use super::taste::Taste;
use super::world::{World, open_engine};
use crate::catalog::{Changes, DEFAULT_CATALOG, Outcome};
use crate::error::Result;
use crate::sql::Engine;

/// An actor that takes so long to come to its next stop never will.
const PATIENCE: Duration = Duration::from_secs(120);

struct Piece {
    name: String,
    attempt: Arc<Mutex<Attempt>>,
    stop: Option<Stop>,
    /// How often it is picked. Slow actors are overtaken by many commits.
    pace: u32,
}

struct Server {
    engine: Arc<Engine>,
    stops: UnboundedReceiver<Stop>,
    actors: JoinSet<()>,
    pieces: Vec<Piece>,
    /// The piece that holds a table's turn. No other may go on to wait for one, out of sight.
    holder: Option<usize>,
}

struct Schedule {
    world: Arc<World>,
    rng: StdRng,
    servers: Vec<Server>,
    late: Option<Late>,
}

/// A commit that is still on its way, though its sender has been told that no reply came.
struct Late {
    changes: Changes,
    deed: Deed,
    server: usize,
    sender: Arc<Mutex<Attempt>>,
}

pub async fn run(seed: u64, trace: Trace) {
    let mut rng = StdRng::seed_from_u64(seed);
    let is_solitary = rng.random_bool(0.4);
    let taste = Taste::of(seed, &mut rng);
    let world = Arc::new(World::new(&mut rng, taste, is_solitary, trace).await);
    let mut servers = Vec::new();
    for at in 0..if is_solitary { 1 } else { 2 } {
        servers.push(Server::start(at, &world, &mut rng).await);
    }
    let mut schedule = Schedule { world, rng, servers, late: None };
    for _ in 0..schedule.world.taste.moves() {
        schedule.advance().await;
    }
    for server in schedule.servers {
        server.crash().await;
    }
    schedule.world.close().await;
}

impl Server {
    async fn start(at: usize, world: &Arc<World>, rng: &mut StdRng) -> Self {
        let engine = open_engine(world.folder.path(), rng.random_bool(0.7)).await;
        let (gate, stops) = Gate::before(world.catalog.clone());
        engine.catalogs.replace(DEFAULT_CATALOG, gate.clone());
        let mut server =
            Self { engine, stops, actors: JoinSet::new(), pieces: Vec::new(), holder: None };
        for role in world.taste.roles(rng) {
            let (name, attempt) = (
                format!("{role:?} {at}.{}", server.pieces.len()),
                Arc::<Mutex<Attempt>>::default(),
            );
            let actor = Actor {
                name: name.clone(),
                server: at,
                world: world.clone(),
                engine: server.engine.clone(),
                gate: gate.clone(),
                attempt: attempt.clone(),
                rng: StdRng::from_rng(rng),
            };
            server.actors.spawn(actor.play(role));
            let stop = Some(server.next_stop().await);
            let pace =
                *if role == Role::Client { &[2, 4, 8] } else { &[1, 2, 4] }.choose(rng).unwrap();
            server.pieces.push(Piece { name, attempt, stop, pace });
        }
        server
    }

    async fn next_stop(&mut self) -> Stop {
        tokio::select! {
            stop = self.stops.recv() => stop.unwrap(),
            failed = self.actors.join_next() => std::panic::resume_unwind(failed.unwrap().unwrap_err().into_panic()),
            () = tokio::time::sleep(PATIENCE) => panic!("an actor hangs"),
        }
    }

    fn may_move(&self, at: usize) -> bool {
        self.holder.is_none_or(|holder| holder == at)
            || self.pieces[at].attempt.lock().deed.is_none()
    }

    async fn crash(mut self) {
        self.actors.abort_all();
        drop((self.stops, self.pieces));
        self.actors.shutdown().await;
        self.engine.close().await;
    }
}

impl Schedule {
    async fn advance(&mut self) {
        if let Some(late) = self.late.take_if(|_| self.rng.random_bool(0.2)) {
            // A sender that is still looking for its commit may find it.
            let is_awaited = std::mem::take(&mut late.sender.lock().is_delayed);
            let attempt = if is_awaited { late.sender } else { Arc::default() };
            let _ = self
                .deliver("a late commit", late.server, &late.changes, &late.deed, &attempt)
                .await;
        }
        let pieces = self.servers.iter().enumerate().flat_map(|(place, server)| {
            let free = server.pieces.iter().enumerate().filter(|(at, _)| server.may_move(*at));
            free.map(move |(at, piece)| (place, at, piece.pace))
        });
        let (place, at, _) =
            *Vec::from_iter(pieces).choose_weighted(&mut self.rng, |it| it.2).unwrap();
        let piece = &mut self.servers[place].pieces[at];
        let (stop, name, attempt) =
            (piece.stop.take().unwrap(), piece.name.clone(), piece.attempt.clone());
        if self.rng.random_bool(if matches!(stop, Stop::Pause(_) | Stop::View(_)) {
            0.001
        } else {
            0.015
        }) {
            self.world.note(format!("server {place} -> crashed"));
            drop(stop);
            self.servers.remove(place).crash().await;
            return self
                .servers
                .insert(place, Server::start(place, &self.world, &mut self.rng).await);
        }
        match stop {
            Stop::Pause(resume) | Stop::View(resume) => resume.send(()).unwrap(),
            Stop::Reply(outcome, resume) => resume.send(outcome).unwrap(),
            Stop::Request(changes, resume) => {
                let outcome = self.answer(&name, place, changes, &attempt).await;
                return self.servers[place].pieces[at].stop = Some(Stop::Reply(outcome, resume));
            }
        }
        let server = &mut self.servers[place];
        let stop = server.next_stop().await;
        if matches!(stop, Stop::View(_)) {
            attempt.lock().seen = self.world.version();
        }
        server.pieces[at].stop = Some(stop);
        server.holder = server.holder.or(Some(at)).filter(|_| server.engine.locks.are_any_held());
    }

    async fn answer(
        &mut self,
        name: &str,
        server: usize,
        changes: Changes,
        attempt: &Arc<Mutex<Attempt>>,
    ) -> Result<Outcome> {
        let deed = attempt.lock().deed.clone().expect("it commits what it never meant to");
        let fault = self.rng.random_range(0..40);
        attempt.lock().is_sabotaged |= fault < 4 || deed.is_beyond_model(&self.world.now());
        match fault {
            0 => {
                self.world.note(format!("{name} -> refused"));
                bail!(Unreachable, "the catalog is down")
            }
            // Orphan removal can't know of its files, which in a solitary world may be made old.
            1 if self.late.is_none() && !self.world.is_solitary => {
                self.world.note(format!("{name} -> delayed"));
                attempt.lock().is_delayed = true;
                self.late = Some(Late { changes, deed, server, sender: attempt.clone() });
            }
            1..4 => {
                let _ = self.deliver(name, server, &changes, &deed, attempt).await?;
                self.world.note(format!("{name} -> reply lost"));
            }
            _ => return self.deliver(name, server, &changes, &deed, attempt).await,
        }
        bail!(CommitUnknown, "no reply came")
    }

    async fn deliver(
        &self,
        name: &str,
        server: usize,
        changes: &Changes,
        deed: &Deed,
        attempt: &Mutex<Attempt>,
    ) -> Result<Outcome> {
        if deed.is_beyond_model(&self.world.now()) {
            bail!(Unreachable, "the model could not say what this would do");
        }
        let Some(answers) = self.world.commit(changes, deed).await? else {
            self.world.note(format!("{name} -> lost a race"));
            return Ok(Outcome::LostRace);
        };
        self.world.note(format!("{name} -> landed"));
        if matches!(
            deed,
            Deed::Lone { statement: Statement { action: Action::Expire { .. }, .. }, .. }
        ) {
            self.world.expiries.lock().push((server, self.world.version()));
        }
        assert!(attempt.lock().answers.replace(answers).is_none(), "{name} landed twice");
        Ok(Outcome::Committed)
    }
}
