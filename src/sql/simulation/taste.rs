//! What a run is made of. An even seed has a mix of everything. An odd seed keeps to a theme, in
//! which a few things that rarely meet are all that happens.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::actors::Role::{self, *};
use super::statement::{FED, TABLES};
use Kind::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Select,
    Insert,
    Delete,
    Update,
    Merge,
    Upsert,
    Overwrite,
    Truncate,
    AddColumn,
    Bucket,
    Upgrade,
    Branch,
    Mark,
    RollBack,
    Rewrite,
    Expire,
    RemoveOrphans,
    Recreate,
}

const KINDS: usize = Recreate as usize + 1;

/// The statements, and who takes part besides the clients. What is named twice is twice as common.
type Theme = (&'static [Kind], &'static [Role]);

const THEMES: &[Theme] = &[
    (&[Insert, Recreate], &[]),
    (&[Insert, Branch], &[]),
    (&[Insert, Bucket, Bucket, Bucket, Expire, Expire, Expire, Truncate], &[]),
    (&[Insert, Bucket, Overwrite], &[]),
    (&[Merge, Delete], &[]),
    (&[Rewrite], &[Stranger; 5]),
    (&[Select], &[Optimizer, Stranger, Stranger, Stranger, Stranger]),
    (&[Insert, Delete, Delete], &[Optimizer]),
    (&[Insert, Insert, Upgrade], &[Optimizer]),
    (&[Mark, RollBack, RollBack, RollBack, Delete, Delete, Delete], &[Optimizer; 2]),
    (&[Mark, RollBack], &[Optimizer, Stranger]),
    (&[Select, Update, Expire], &[]),
    (&[Insert, RemoveOrphans], &[]),
];

pub struct Taste {
    theme: Option<Theme>,
    likings: [u32; KINDS],
}

impl Taste {
    pub fn of(seed: u64, rng: &mut StdRng) -> Self {
        let theme = (seed % 2 == 1).then(|| THEMES[seed as usize / 2 % THEMES.len()]);
        Self { theme, likings: std::array::from_fn(|_| *[1, 1, 4, 4, 24].choose(rng).unwrap()) }
    }

    /// A theme's meetings come early, while the table is simple.
    pub fn moves(&self) -> usize {
        if self.theme.is_some() { 120 } else { 300 }
    }

    /// A query is always possible, so that a client has something to do.
    pub fn weight(&self, kind: Kind, usual: u32) -> u32 {
        let Some((kinds, _)) = self.theme else { return usual * self.likings[kind as usize] };
        100 * kinds.iter().filter(|it| **it == kind).count() as u32 + u32::from(kind == Select)
    }

    pub fn recreates(&self, rng: &mut StdRng) -> bool {
        let chance = |(kinds, _): Theme| if kinds.contains(&Recreate) { 0.3 } else { 0.0 };
        rng.random_bool(self.theme.map_or(0.04, chance))
    }

    pub fn table(&self, rng: &mut StdRng) -> usize {
        if self.theme.is_some() { 1 - FED } else { rng.random_range(0..TABLES.len()) }
    }

    /// One server's actors.
    pub fn roles(&self, rng: &mut StdRng) -> Vec<Role> {
        let mut roles = vec![Client, Client];
        roles.extend(rng.random_bool(0.6).then_some(Client));
        match self.theme {
            Some((_, own)) => roles.extend(own),
            None => roles
                .extend([Pipeline, Optimizer, Stranger].iter().filter(|_| rng.random_bool(0.6))),
        }
        roles
    }
}
