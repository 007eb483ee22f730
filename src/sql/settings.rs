//! A session's current names, and what SET and SHOW reach.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use self::Allowed::{Any, OneOf, Time};
use super::bind::ChangeRange;
use super::syntax::{Asked, Mode};
use crate::catalog::Temporary;
use crate::error::Result;
use crate::exec::{JoinStrategy, Spread, Tactics};
use crate::iceberg::Line;
use crate::iceberg::zone::Zone;
use crate::stream::{Connector, duration};

/// The settings that the Postgres protocol announces when a client connects.
pub const REPORTED_SETTINGS: &[(&str, &str)] = &[
    ("server_version", concat!("15.0 (Tarn ", env!("CARGO_PKG_VERSION"), ")")),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
];

const OVERWRITE_MODE: &str = "partition_overwrite_mode";
const WAP_BRANCH: &str = "spark.wap.branch";
const WAP_ID: &str = "spark.wap.id";
pub const SEARCH_PATH: &str = "search_path";
const ISOLATION: &str = "default_transaction_isolation";
const READ_ONLY: &str = "default_transaction_read_only";
const STATEMENT_TIME: &str = "statement_timeout";
const IDLE_TIME: &str = "idle_in_transaction_session_timeout";
const TIME_ZONE: &str = "timezone";
const OPTIMIZER: &str = "tarn.optimizer";
const DATA_CACHE: &str = "tarn.data_cache";
const DISTRIBUTE: &str = "tarn.distribute";
const CHECKPOINTS: &str = "execution.checkpointing.interval";
const MESSAGES: &str = "client_min_messages";

/// The values of a setting that Tarn can honour.
enum Allowed {
    Any,
    Time,
    OneOf(&'static str),
}

/// Each key that SET takes, with its default.
const SETTABLE: &[(&str, &str, Allowed)] = &[
    (OVERWRITE_MODE, "static", OneOf("static | dynamic")),
    (WAP_BRANCH, "", Any),
    (WAP_ID, "", Any),
    (
        ISOLATION,
        "repeatable read",
        OneOf("serializable | repeatable read | read committed | read uncommitted"),
    ),
    (READ_ONLY, "off", OneOf("on | off | true | false")),
    (STATEMENT_TIME, "0", Time),
    (IDLE_TIME, "0", Time),
    (MESSAGES, "notice", OneOf("notice | info | log | debug1 | warning | error")),
    (TIME_ZONE, "UTC", Any),
    (OPTIMIZER, "on", OneOf("on | off | true | false")),
    (DATA_CACHE, "on", OneOf("on | off | true | false")),
    (DISTRIBUTE, "auto", OneOf("auto | always | never")),
    (CHECKPOINTS, "1s", Any),
    ("application_name", "", Any),
    // The rest change nothing. They are here because clients set them, and Tarn already behaves so.
    ("bytea_output", "hex", OneOf("hex")),
    ("client_encoding", "UTF8", OneOf("utf8 | utf-8 | unicode")),
    ("datestyle", "ISO, MDY", OneOf("iso | iso, mdy | iso, ymd")),
    ("execution.checkpointing.mode", "exactly_once", OneOf("exactly_once")),
    ("execution.runtime-mode", "batch", OneOf("batch | streaming")),
    ("extra_float_digits", "1", OneOf("1 | 2 | 3")),
    ("intervalstyle", "postgres", OneOf("postgres")),
    ("jit", "off", OneOf("off")),
    ("lock_timeout", "0", OneOf("0")),
    ("password_encryption", "scram-sha-256", OneOf("scram-sha-256")),
    ("row_security", "off", OneOf("on | off")),
    ("spark.sql.iceberg.handle-timestamp-without-timezone", "true", OneOf("true | false")),
    ("sql-client.execution.result-mode", "table", OneOf("table | tableau | changelog")),
    ("standard_conforming_strings", "on", OneOf("on")),
    ("table.dynamic-table-options.enabled", "true", OneOf("true | false")),
];

#[derive(Debug, Clone)]
pub struct Settings {
    pub session: i32,
    pub user: String,
    pub catalog: String,
    pub namespace: String,
    /// The namespaces after the first in `search_path`.
    pub fallbacks: Vec<String>,
    /// There is none until the first temporary table.
    pub temporary: Option<Arc<Temporary>>,
    /// Its temporary connector tables.
    pub connectors: BTreeMap<String, Arc<Connector>>,
    /// The views of `create_changelog_view`.
    pub changelogs: BTreeMap<String, Arc<ChangeRange>>,
    changed: BTreeMap<&'static str, String>,
    /// The one that `changed` names.
    zone: Zone,
    /// What RESET goes back to: the settings with which the session began.
    first: Option<Arc<Settings>>,
    /// For each key that SET LOCAL has changed, the settings before.
    before_local: BTreeMap<String, Arc<Settings>>,
}

/// As in Postgres, a bare number is milliseconds.
fn time(text: &str) -> Option<Duration> {
    let (count, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let units =
        [("", 1), ("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
    let (_, ms) = units.into_iter().find(|(name, _)| *name == unit.trim())?;
    Some(Duration::from_millis(count.parse::<u32>().ok()?.checked_mul(ms)?.into()))
}

fn own_name(key: &str) -> &str {
    if key == "spark.sql.sources.partitionoverwritemode" { OVERWRITE_MODE } else { key }
}

impl Settings {
    pub fn new(session: i32, user: String, catalog: String, namespace: String) -> Self {
        let (fallbacks, temporary, changed, first, before_local) = Default::default();
        let mut settings = Self {
            session,
            user,
            catalog,
            namespace,
            fallbacks,
            temporary,
            connectors: BTreeMap::new(),
            changelogs: BTreeMap::new(),
            changed,
            zone: Zone::UTC,
            first,
            before_local,
        };
        settings.keep();
        settings
    }

    /// Makes these the settings that RESET goes back to.
    pub fn keep(&mut self) {
        self.first = Some(Arc::new(self.values()));
    }

    fn values(&self) -> Self {
        Self { temporary: None, first: None, before_local: BTreeMap::new(), ..self.clone() }
    }

    fn is(&self, key: &str, values: &[&str]) -> bool {
        self.given(key).is_some_and(|given| values.contains(&&*given.to_lowercase()))
    }

    fn time_limit(&self, key: &str) -> Option<Duration> {
        time(self.given(key)?).filter(|limit| !limit.is_zero())
    }

    pub fn statement_time(&self) -> Option<Duration> {
        self.time_limit(STATEMENT_TIME)
    }

    /// A session can only shorten the server's limit.
    pub fn idle_time(&self, of_server: Option<Duration>) -> Option<Duration> {
        self.time_limit(IDLE_TIME).into_iter().chain(of_server).min()
    }

    pub fn commit_interval(&self) -> Duration {
        self.given(CHECKPOINTS).and_then(duration).unwrap_or(Duration::from_secs(1))
    }

    pub fn drop_temporary(&mut self) {
        (self.temporary, self.connectors, self.changelogs) = Default::default();
    }

    pub fn application_name(&self) -> &str {
        self.given("application_name").unwrap_or_default()
    }

    pub fn zone_name(&self) -> &str {
        self.given(TIME_ZONE).unwrap_or("UTC")
    }

    pub fn zone(&self) -> Zone {
        self.zone
    }

    pub fn tactics(&self, joins: JoinStrategy) -> Tactics {
        let is_on = |key| !self.is(key, &["off", "false"]);
        Tactics { joins, tunes: is_on(OPTIMIZER), caches: is_on(DATA_CACHE), spread: self.spread() }
    }

    pub fn spread(&self) -> Spread {
        let named = [("always", Spread::Always), ("never", Spread::Never)];
        named
            .into_iter()
            .find(|(name, _)| self.is(DISTRIBUTE, &[name]))
            .map_or(Spread::Auto, |it| it.1)
    }

    pub fn is_settable(key: &str) -> bool {
        key == SEARCH_PATH || SETTABLE.iter().any(|(known, ..)| *known == key)
    }

    pub fn shows_notices(&self) -> bool {
        !self.is(MESSAGES, &["warning", "error"])
    }

    pub fn default_mode(&self) -> Mode {
        let read_only = self.is(READ_ONLY, &["on", "true"]);
        Mode { explicit: false, read_only, serializable: self.is(ISOLATION, &["serializable"]) }
    }

    pub fn set_default_mode(&mut self, asked: Asked) -> Result<()> {
        let read_only = asked.read_only.map(|is| (READ_ONLY, if is { "on" } else { "off" }));
        let isolation = asked
            .serializable
            .map(|is| (ISOLATION, if is { "serializable" } else { "repeatable read" }));
        read_only
            .into_iter()
            .chain(isolation)
            .try_for_each(|(key, value)| self.set(key, Some(value)))
    }

    pub fn overwrites_dynamically(&self) -> bool {
        self.is(OVERWRITE_MODE, &["dynamic"])
    }

    fn given(&self, key: &str) -> Option<&str> {
        self.changed.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Where the session reads and writes a table that has write-audit-publish turned on.
    pub fn audit_line(&self) -> Result<Line> {
        Ok(match (self.given(WAP_BRANCH), self.given(WAP_ID)) {
            (None, None) => Line::Main,
            (Some(branch), None) => Line::branch(branch),
            (None, Some(id)) => Line::Staged(id.into()),
            (Some(_), Some(_)) => {
                bail!(InvalidArgument, "{WAP_BRANCH} and {WAP_ID} are both set; RESET one")
            }
        })
    }

    /// No value resets it.
    pub fn set(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        let Some((key, _, allowed)) = SETTABLE.iter().find(|(known, ..)| *known == own_name(key))
        else {
            bail!(UndefinedObject, "there is no setting \"{key}\" that can be set");
        };
        match (value, allowed) {
            (None, _) => self.reset(key),
            (Some(value), _) if *key == TIME_ZONE => {
                let (zone, name) = Zone::parse(value)?;
                self.zone = zone;
                self.changed.insert(key, name);
            }
            (Some(value), _)
                if *key == CHECKPOINTS && duration(value).is_none_or(|it| it.is_zero()) =>
            {
                bail!(InvalidArgument, "{key} can't be '{value}'; give a time such as 500ms or 10s")
            }
            (Some(value), Time) if time(value).is_none() => {
                bail!(
                    InvalidArgument,
                    "{key} can't be '{value}'; give a time such as 500ms, 30s or 5min"
                )
            }
            (Some(value), OneOf(all))
                if !all.split(" | ").any(|one| one.eq_ignore_ascii_case(value)) =>
            {
                bail!(InvalidArgument, "{key} can't be '{value}'; Tarn supports {all}")
            }
            // It names only the style, and the order of fields stays.
            (Some(value), _) if *key == "datestyle" && value.eq_ignore_ascii_case("iso") => {}
            (Some(value), _) => _ = self.changed.insert(key, value.into()),
        }
        Ok(())
    }

    fn copy(&mut self, key: &str, from: &Self) {
        if key == SEARCH_PATH {
            (self.catalog, self.namespace) = (from.catalog.clone(), from.namespace.clone());
            self.fallbacks = from.fallbacks.clone();
        } else if key == TIME_ZONE {
            self.zone = from.zone;
        }
        self.changed.remove(key);
        self.changed
            .extend(from.changed.get_key_value(key).map(|(key, value)| (*key, value.clone())));
    }

    pub fn reset(&mut self, key: &str) {
        self.first.clone().iter().for_each(|first| self.copy(key, first));
    }

    pub fn reset_all(&mut self) {
        self.before_local.clear();
        SETTABLE.iter().map(|(key, ..)| *key).chain([SEARCH_PATH]).for_each(|key| self.reset(key));
    }

    /// Before SET LOCAL.
    pub fn restore_at_end(&mut self, key: &str) {
        let now = Arc::new(self.values());
        self.before_local.entry(own_name(key).into()).or_insert(now);
    }

    /// Before a plain SET, which outlasts an earlier SET LOCAL.
    pub fn keep_at_end(&mut self, key: &str) {
        self.before_local.remove(own_name(key));
    }

    pub fn end_transaction(&mut self) {
        for (key, before) in std::mem::take(&mut self.before_local) {
            self.copy(&key, &before);
        }
    }

    /// For a rollback.
    pub fn go_back_to(&mut self, earlier: Self) {
        *self = Self { temporary: self.temporary.take(), ..earlier };
    }

    pub fn all(&self) -> BTreeMap<String, String> {
        let path = std::iter::once(&self.namespace).chain(&self.fallbacks);
        let path = path.map(String::as_str).collect::<Vec<_>>().join(", ");
        let fixed = [
            ("default_table_access_method", "iceberg"),
            ("lc_collate", "C"),
            ("lc_ctype", "C"),
            ("max_identifier_length", "255"),
            ("max_index_keys", "32"),
            ("server_version_num", "150000"),
            ("transaction_isolation", "repeatable read"),
            ("transaction_read_only", "off"),
            (SEARCH_PATH, &path),
        ];
        let defaults = SETTABLE.iter().map(|(key, default, _)| (*key, *default));
        let changed = self.changed.iter().map(|(key, value)| (*key, value.as_str()));
        let all = REPORTED_SETTINGS.iter().copied().chain(fixed).chain(defaults).chain(changed);
        all.map(|(key, value)| (key.to_lowercase(), value.into())).collect()
    }

    pub fn get(&self, key: &str) -> Result<String> {
        self.all()
            .remove(own_name(key))
            .ok_or_else(|| err!(UndefinedObject, "there is no setting \"{key}\""))
    }
}
