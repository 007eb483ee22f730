//! Logging in, and the tokens that stand for a login.
//!
//! A token is a user and an end time, signed with a key of that user's. So it holds across restarts and
//! servers, and ends with the password.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD as BASE64, Engine};

use super::scram::{same, sign};
use super::{ADMIN, Auth, Exchange, Rules, Verifier};
use crate::error::Result;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// For each address and user, how many logins in a row have failed. Attempts take turns at the count.
pub struct Failures(moka::sync::Cache<(IpAddr, String), Arc<tokio::sync::Mutex<u32>>>);

impl Failures {
    pub fn new() -> Self {
        Self(
            moka::sync::Cache::builder()
                .max_capacity(100_000)
                .time_to_idle(Duration::from_secs(900))
                .build(),
        )
    }
}

pub enum Proof {
    None,
    Password { user: String, password: String },
    Token(String),
}

impl Proof {
    /// From the value of an `Authorization` header.
    pub fn of_header(header: Option<&str>) -> Self {
        let parse = || {
            let (scheme, value) = header?.split_once(' ')?;
            if scheme.eq_ignore_ascii_case("bearer") {
                return Some(Self::Token(value.trim().into()));
            }
            let bytes = BASE64_STANDARD_NO_PAD.decode(value.trim().trim_end_matches('=')).ok()?;
            let text = String::from_utf8(bytes).ok()?;
            let (user, password) =
                text.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
            Some(Self::Password { user: user.into(), password: password.into() })
        };
        parse().unwrap_or(Self::None)
    }
}

fn verifier_of(rules: &Rules, user: &str) -> Verifier {
    let secret = rules.roles.get(ADMIN).map_or("", |admin| &admin.token_key);
    rules
        .verifier(user)
        .cloned()
        .unwrap_or_else(|| Verifier::decoy(&sign(secret.as_bytes(), "decoy"), user))
}

fn token(rules: &Rules, user: &str, end_ms: i64) -> Option<String> {
    let role = rules.roles.get(user).filter(|role| role.verifier.is_some())?;
    let claim = format!("{}.{end_ms}", BASE64.encode(user));
    Some(format!("{claim}.{}", BASE64.encode(sign(role.token_key.as_bytes(), &claim))))
}

impl Auth {
    /// After failures, even the right password waits, so guesses side by side gain nothing.
    async fn attempt<T>(
        &self,
        from: IpAddr,
        user: &str,
        check: impl Future<Output = Option<T>>,
    ) -> Result<T> {
        let user: String = user.chars().take(255).collect();
        let failures = self.failures.0.get_with((from, user.clone()), Arc::default);
        let mut failures = failures.lock().await;
        if *failures > 0 {
            tokio::time::sleep(
                FIRST_DELAY.saturating_mul(1 << (*failures - 1).min(10)).min(LONGEST_DELAY),
            )
            .await;
        }
        let outcome = check.await;
        *failures = if outcome.is_some() { 0 } else { failures.saturating_add(1) };
        outcome.ok_or_else(|| {
            tracing::warn!(?user, %from, in_a_row = *failures, "a login failed");
            err!(WrongPassword, "password authentication failed for user \"{user}\"")
        })
    }

    /// The user that `proof` shows the client to be.
    pub async fn identify(&self, proof: Proof, from: IpAddr) -> Result<String> {
        let rules = self.rules().await?;
        match proof {
            _ if !rules.is_on() => Ok(ADMIN.into()),
            Proof::None => {
                bail!(LoginRefused, "this server needs a user and a password, or a token")
            }
            Proof::Password { user, password } => {
                let verifier = verifier_of(&rules, &user);
                let check = async {
                    tokio::task::spawn_blocking(move || verifier.matches(&password)).await
                };
                self.attempt(from, &user, async { check.await.ok().filter(|matches| *matches) })
                    .await?;
                Ok(user)
            }
            Proof::Token(given) => {
                let verify = || {
                    let mut parts = given.split('.');
                    let user = String::from_utf8(BASE64.decode(parts.next()?).ok()?).ok()?;
                    let end_ms = parts
                        .next()?
                        .parse()
                        .ok()
                        .filter(|end| *end > chrono::Utc::now().timestamp_millis())?;
                    same(token(&rules, &user, end_ms)?.as_bytes(), given.as_bytes()).then_some(user)
                };
                verify().ok_or_else(|| {
                    err!(LoginRefused, "the token has expired or is not valid; log in again")
                })
            }
        }
    }

    /// Also gives how long it holds. With authentication off, any token will do.
    pub async fn token_for(&self, user: &str) -> Result<(String, Duration)> {
        let end_ms = chrono::Utc::now()
            .timestamp_millis()
            .saturating_add(self.token_time.as_millis() as i64);
        Ok((token(&*self.rules().await?, user, end_ms).unwrap_or("none".into()), self.token_time))
    }

    pub async fn begin_scram(&self, user: &str, first: &str) -> Result<Exchange> {
        Exchange::new(verifier_of(&*self.rules().await?, user), first)
    }

    /// Gives the server's last message.
    pub async fn finish_scram(
        &self,
        exchange: Exchange,
        user: &str,
        from: IpAddr,
        last: &str,
    ) -> Result<String> {
        self.attempt(from, user, async { exchange.finish(last) }).await
    }
}
