//! Users, roles, grants, and the proofs of who one is.
//!
//! Authentication is on from the moment that `admin` has a password. Until then everyone is `admin`.

mod login;
mod rights;
mod rules;
mod scram;
mod store;

use std::sync::Arc;

use parking_lot::Mutex;

use self::login::Failures;
pub use self::login::Proof;
pub use self::rights::Rights;
pub use self::rules::{Grant, Privilege, Role, Rules, Scope};
pub use self::scram::{Exchange, Verifier};
use crate::error::Result;
use crate::state::State;

pub const ADMIN: &str = "admin";
/// The role that everyone has.
pub const PUBLIC: &str = "public";

pub struct Auth {
    state: State,
    latest: Mutex<Arc<Rules>>,
    failures: Failures,
    token_time: std::time::Duration,
}

impl std::fmt::Debug for Auth {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Auth").finish_non_exhaustive()
    }
}

impl Auth {
    pub async fn open(state: State, token_time: std::time::Duration) -> Result<Self> {
        let latest = Arc::new(store::load(&mut *state.begin_read().await?).await?).into();
        Ok(Self { state, latest, failures: Failures::new(), token_time })
    }

    fn remember(&self, rules: Rules) -> Arc<Rules> {
        let mut latest = self.latest.lock();
        if rules.version > latest.version {
            *latest = rules.into();
        }
        latest.clone()
    }

    pub async fn rules(&self) -> Result<Arc<Rules>> {
        let latest = self.latest.lock().clone();
        if !self.state.is_shared()
            || store::version(&mut *self.state.pool().acquire().await?).await? <= latest.version
        {
            return Ok(latest);
        }
        Ok(self.remember(store::load(&mut *self.state.begin_read().await?).await?))
    }

    pub fn id_of(&self, user: &str) -> Option<String> {
        Some(self.latest.lock().roles.get(user)?.id.clone())
    }

    pub async fn is_on(&self) -> Result<bool> {
        Ok(self.rules().await?.is_on())
    }

    pub async fn rights(&self, user: &str) -> Result<Rights> {
        Rights::of(self.rules().await?, user)
    }

    /// Makes all that `edit` does durable, or nothing. It must not be cancelled.
    pub async fn change(&self, edit: impl FnOnce(&mut Rules) -> Result<()>) -> Result<()> {
        let mut db = self.state.begin_write().await?;
        let mut before = self.latest.lock().clone();
        if store::version(&mut db).await? != before.version {
            before = store::load(&mut db).await?.into();
        }
        let mut after = Rules { version: before.version + 1, ..Rules::clone(&before) };
        edit(&mut after)?;
        store::save(&mut db, &before, &after).await?;
        db.commit().await.map_err(|error| err!(CommitUnknown, "catalog database: {error}"))?;
        self.remember(after);
        Ok(())
    }

    /// Ends the grants on `scope` and on all within it. What is new there is its `maker`'s.
    pub async fn reset_grants(&self, scope: Scope, maker: Option<&str>) -> Result<()> {
        let edit = |rules: &mut Rules| {
            rules.forget(&scope);
            if let Some(maker) = maker
                && rules.is_on()
            {
                rules.set_owner(scope, maker, String::new());
            }
            Ok(())
        };
        self.change(edit).await
    }

    /// Keeps the tokens that are out, if the password is the one that `admin` has already.
    pub async fn set_admin_password(&self, password: &str) -> Result<()> {
        if self.rules().await?.verifier(ADMIN).is_some_and(|known| known.matches(password)) {
            return Ok(());
        }
        let verifier = Verifier::new(password)?;
        self.change(|rules| rules.role_mut(ADMIN).map(|admin| admin.set_password(Some(verifier))))
            .await
    }
}
