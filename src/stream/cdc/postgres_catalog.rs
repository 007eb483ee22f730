//! Connecting to Postgres, and what it says of its tables and its log.

use std::fmt;

use iceberg::spec::{ListType, NestedField, PrimitiveType, Type};
use serde::{Deserialize, Serialize};
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{Kind, Type as PgType};
use tokio_postgres::{Client, Config};

use super::{Attribute, CONNECT_TIME, Capture, Shapes};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::tls::postgres_tls;

/// Values travel as text, in the snapshot and in the log.
const SETTINGS: &str = "-c DateStyle=ISO -c TimeZone=UTC -c bytea_output=hex -c extra_float_digits=3 \
    -c IntervalStyle=postgres -c row_security=off -c statement_timeout=0 -c synchronous_commit=local";

const COLUMNS: &str = "
    SELECT c.oid, c.relname::text, c.relreplident::text, a.attname::text, a.atttypid, a.atttypmod,
           format_type(a.atttypid, a.atttypmod), a.atthasdef OR a.atthasmissing OR a.attidentity <> '',
           coalesce(a.attnum = ANY (k.conkey), false), a.attnum, a.xmin::text,
           coalesce(pg_relation_filenode(c.oid), 0::oid),
           (SELECT coalesce(string_agg(pg_relation_filenode(relid)::text, ',' ORDER BY relid), '')
            FROM pg_partition_tree(c.oid) WHERE isleaf AND c.relkind = 'p'),
           EXISTS (SELECT FROM pg_attribute g WHERE g.attrelid = c.oid AND g.attgenerated <> '' AND NOT g.attisdropped
                   AND (g.attnum = ANY (k.conkey)
                        OR c.relreplident = 'f' AND current_setting('server_version_num')::int >= 180000))
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
    LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p' AND NOT k.condeferrable
    WHERE n.nspname = $1::text AND c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence = 'p'
    ORDER BY c.oid, a.attnum";

/// A place in the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

impl TryFrom<String> for Lsn {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let parsed = text.parse::<tokio_postgres::types::PgLsn>();
        parsed
            .map(|lsn| Self(lsn.into()))
            .map_err(|_| err!(Protocol, "'{text}' is no place in Postgres's log"))
    }
}

/// The transactions that a snapshot sees.
#[derive(Clone)]
pub struct Visibility {
    end: u32,
    running: Vec<u32>,
}

impl Visibility {
    /// From `pg_current_snapshot()`.
    pub fn parse(text: &str) -> Result<Self> {
        let ids = text
            .split([':', ','])
            .filter(|id| !id.is_empty())
            .map(|id| id.parse::<u64>().map(|id| id as u32));
        match ids.collect::<Result<Vec<_>, _>>().as_deref() {
            Ok([_, end, running @ ..]) => Ok(Self { end: *end, running: running.into() }),
            _ => bail!(Protocol, "'{text}' is no snapshot of Postgres"),
        }
    }

    /// Ids wrap around.
    pub fn sees(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.end).cast_signed() < 0 && !self.running.contains(&xid)
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
            return err!(Unreachable, "Postgres: {error}{}", cause.unwrap_or_default());
        };
        let kind = match refusal.code().code() {
            "42501" => ErrorKind::Forbidden,
            "42710" => ErrorKind::DuplicateObject,
            "3D000" => ErrorKind::UndefinedObject,
            "55000" | "0A000" => ErrorKind::Unsupported,
            code if code.starts_with("28") => ErrorKind::LoginRefused,
            _ => ErrorKind::Unreachable,
        };
        Self::new(kind, format!("Postgres: {}", refusal.message()))
    }
}

pub async fn connect(capture: &Capture) -> Result<Client> {
    let mut config = Config::new();
    config.host(&capture.host).port(capture.port).dbname(&capture.database);
    config
        .user(&capture.user)
        .password(&capture.password)
        .application_name("tarn")
        .options(SETTINGS);
    config.ssl_mode(if capture.has_tls { SslMode::Require } else { SslMode::Disable });
    config.keepalives_idle(CONNECT_TIME * 3).tcp_user_timeout(CONNECT_TIME * 6);
    let connected = tokio::time::timeout(CONNECT_TIME, config.connect(postgres_tls()?)).await;
    let (client, connection) =
        connected.map_err(|_| err!(Unreachable, "Postgres doesn't answer"))??;
    tokio::spawn(connection);
    Ok(client)
}

/// The one value of a query, as text.
pub async fn ask(client: &Client, expression: &str) -> Result<String> {
    Ok(client.query_one(&format!("SELECT ({expression})::text"), &[]).await?.try_get(0)?)
}

fn kind_of(oid: u32, modifier: i32) -> Type {
    use PrimitiveType::*;
    let Some(known) = PgType::from_oid(oid) else { return String.into() };
    let (precision, scale) = ((modifier - 4) >> 16, (modifier - 4) & 0xffff);
    match known {
        PgType::BOOL => Boolean,
        PgType::INT2 | PgType::INT4 => Int,
        PgType::INT8 | PgType::OID => Long,
        PgType::FLOAT4 => Float,
        PgType::FLOAT8 => Double,
        PgType::NUMERIC if (1..=38).contains(&precision) && scale <= precision => {
            Decimal { precision: precision as u32, scale: scale as u32 }
        }
        PgType::DATE => Date,
        PgType::TIME => Time,
        PgType::TIMESTAMP => Timestamp,
        PgType::TIMESTAMPTZ => Timestamptz,
        PgType::UUID => Uuid,
        PgType::BYTEA => Binary,
        _ => match known.kind() {
            Kind::Array(item) => {
                let item = NestedField::list_element(0, kind_of(item.oid(), modifier), false);
                return Type::List(ListType::new(item.into()));
            }
            _ => String,
        },
    }
    .into()
}

pub async fn describe(client: &Client, capture: &Capture, schema: &str) -> Result<Shapes> {
    let mut shapes = Shapes::new();
    for row in client.query(COLUMNS, &[&schema]).await? {
        let (table, identity, name): (String, String, String) =
            (row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
        if !capture.tables.is_match(&table) {
            continue;
        } else if !matches!(identity.as_str(), "d" | "f") {
            bail!(
                Unsupported,
                "the upstream table \"{table}\" needs REPLICA IDENTITY DEFAULT or FULL"
            );
        } else if row.try_get(13)? {
            // The log lacks it, and from version 18 Postgres would refuse the table's own updates.
            bail!(
                Unsupported,
                "the upstream table \"{table}\" has a generated column in its key or replica identity"
            );
        }
        let shape = shapes.entry(table).or_default();
        (shape.id, shape.has_old_rows) = (row.try_get(0)?, identity == "f");
        shape.files = (row.try_get(11)?, row.try_get(12)?);
        shape.key.extend(row.try_get::<_, bool>(8)?.then(|| name.clone()));
        let kind = kind_of(row.try_get(4)?, row.try_get(5)?);
        shape.columns.push(Attribute {
            name,
            kind,
            native: row.try_get(6)?,
            charset: None,
            is_filled: row.try_get(7)?,
            version: (row.try_get(9)?, row.try_get(10)?),
        });
    }
    capture.checked(shapes)
}
