//! `tarn sql`: running statements in this process or on a server, with the same output.

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use arrow::datatypes::DataType;
use futures::{TryStreamExt, pin_mut, stream};
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, SimpleQueryMessage};

use super::flags::SqlFlags;
use super::print::{Format, Kind, Printer};
use super::{Failure, shell};
use crate::auth::ADMIN;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::sql::{Command, Engine, Rows, Session, TransactionStatus, files, parser, text};
use crate::storage::tls::postgres_tls;

pub enum Client {
    Local(Arc<Engine>, Session),
    Remote(tokio_postgres::Client),
}

fn statement_failure(error: Error) -> Failure {
    Failure(format!("{error} (SQLSTATE {})", error.kind().sqlstate()))
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        Self(match (error.as_db_error(), std::error::Error::source(&error)) {
            (Some(refusal), _) => {
                format!("{} (SQLSTATE {})", refusal.message(), refusal.code().code())
            }
            (_, Some(cause)) => format!("{error}: {cause}"),
            _ => error.to_string(),
        })
    }
}

pub async fn run(flags: &SqlFlags, config: &Config) -> Result<(), Failure> {
    let scripts = match &flags.file {
        Some(file) => vec![
            std::fs::read_to_string(file)
                .map_err(|error| Error::from(error).context(file.display()))?,
        ],
        None if flags.command.is_empty() && !std::io::stdin().is_terminal() => {
            vec![
                std::io::read_to_string(std::io::stdin())
                    .map_err(|error| Error::from(error).context("standard input"))?,
            ]
        }
        None => flags.command.clone(),
    };
    let client = Client::connect(flags.url.as_deref(), config).await?;
    let ran = async {
        if scripts.is_empty() {
            return shell::run(&client, flags.format).await;
        }
        for script in &scripts {
            let (statements, last) = parser::split(script.trim_start_matches('\u{feff}'));
            for sql in statements.into_iter().chain([last]) {
                client.run(sql, flags.format).await?;
            }
        }
        Ok(())
    };
    let ran = ran.await;
    client.close(ran.is_ok()).await;
    ran
}

impl Client {
    async fn connect(url: Option<&str>, config: &Config) -> Result<Self, Failure> {
        let Some(url) = url else {
            let engine = Engine::open(config).await?;
            let session = Session::open(&engine, ADMIN, ADMIN, None)?;
            return Ok(Self::Local(engine, session));
        };
        let mut options: tokio_postgres::Config = url.parse()?;
        if options.get_user().is_none() {
            options.user(ADMIN);
        }
        if let (None, Ok(password)) = (options.get_password(), std::env::var("PGPASSWORD")) {
            options.password(password);
        }
        let (client, mut connection) = options.connect(postgres_tls()?).await?;
        tokio::spawn(
            stream::poll_fn(move |context| connection.poll_message(context)).try_for_each(
                async |message| {
                    if let AsyncMessage::Notice(notice) = message {
                        eprintln!("notice: {}", notice.message());
                    }
                    Ok(())
                },
            ),
        );
        Ok(Self::Remote(client))
    }

    /// Unless `is_done`, a result may still be on its way, and nothing can be asked behind it.
    async fn close(self, is_done: bool) {
        let in_transaction = match self {
            Self::Local(engine, session) => {
                let status = session.status();
                drop(session);
                engine.close().await;
                status != TransactionStatus::Idle
            }
            // The client library doesn't tell the status, but a savepoint needs a transaction.
            Self::Remote(client) => {
                is_done && client.batch_execute("SAVEPOINT closing").await.is_ok()
            }
        };
        if in_transaction {
            eprintln!("notice: the open transaction was rolled back");
        }
    }

    pub async fn cancel(&self) {
        match self {
            Self::Local(_, session) => session.cancel(),
            Self::Remote(client) => {
                if let Ok(tls) = postgres_tls() {
                    client.cancel_token().cancel_query(tls).await.ok();
                }
            }
        }
    }

    /// Runs at most one statement, and prints its rows or else its command tag.
    pub async fn run(&self, sql: &str, format: Format) -> Result<(), Failure> {
        let run = async {
            match self {
                Self::Local(_, session) => {
                    run_local(session, sql, format).await.map_err(statement_failure)
                }
                Self::Remote(client) => run_remote(client, sql, format).await,
            }
        };
        let tag = super::progress::show_during(run).await?;
        if let Some(tag) = tag.filter(|_| format == Format::Table) {
            writeln!(std::io::stdout(), "{tag}").map_err(Error::from)?;
        }
        Ok(())
    }
}

async fn run_local(session: &Session, sql: &str, format: Format) -> Result<Option<String>> {
    let Some(parsed) = session.prepare(sql.into()).await? else { return Ok(None) };
    let output = session.execute(&parsed, Vec::new()).await?;
    output.notices.iter().for_each(|notice| eprintln!("notice: {notice}"));
    let Some(mut rows) = output.rows else { return Ok(Some(output.command.tag(output.affected))) };
    if let Command::Copy(Some(options)) = output.command {
        return print_copy(rows, options).await.map(|()| None);
    }
    let mut printer = Printer::new(
        format,
        rows.schema
            .fields()
            .iter()
            .map(|f| (f.name().clone(), local_kind(f.data_type())))
            .collect(),
    );
    while let Some(batch) = rows.batches.try_next().await? {
        for row in text::rows(&batch)? {
            printer.row(row)?;
        }
    }
    Ok(printer.finish().map(|()| None)?)
}

async fn print_copy(mut rows: Rows, options: Arc<files::Options>) -> Result<()> {
    if options.format == files::Format::Binary {
        bail!(Unsupported, "the binary format needs a Postgres connection; use --url");
    }
    let lines = files::Lines(options);
    let mut text = lines.header(&rows.schema).unwrap_or_default();
    while let Some(batch) = rows.batches.try_next().await? {
        lines.each(&batch, |line| text += line)?;
        std::io::stdout().write_all(std::mem::take(&mut text).as_bytes())?;
    }
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// The simple protocol gives values as text, and preparing first gives their types.
async fn run_remote(
    client: &tokio_postgres::Client,
    sql: &str,
    format: Format,
) -> Result<Option<String>, Failure> {
    let parsed = parser::parse(sql).ok().and_then(|mut parsed| parsed.pop());
    if parsed.as_ref().is_some_and(|parsed| parsed.reads_client().is_some()) {
        return Err(statement_failure(err!(
            Unsupported,
            "COPY FROM STDIN needs a Postgres client, such as psql"
        )));
    } else if let Some(Command::Copy(Some(_))) = parsed.as_ref().map(|parsed| parsed.command()) {
        let mut pieces = std::pin::pin!(client.copy_out(sql).await?);
        while let Some(piece) = pieces.try_next().await? {
            std::io::stdout().write_all(&piece).map_err(Error::from)?;
        }
        return Ok(None);
    }
    let columns: Vec<_> = client
        .prepare(sql)
        .await?
        .columns()
        .iter()
        .map(|c| (c.name().to_owned(), remote_kind(c.type_())))
        .collect();
    let mut printer = (!columns.is_empty()).then(|| Printer::new(format, columns));
    let (messages, mut affected) = (client.simple_query_raw(sql).await?, 0);
    pin_mut!(messages);
    while let Some(message) = messages.try_next().await? {
        match (message, &mut printer) {
            (SimpleQueryMessage::Row(row), Some(printer)) => {
                printer
                    .row((0..row.len()).map(|at| row.get(at).map(String::from)).collect())
                    .map_err(Error::from)?;
            }
            (SimpleQueryMessage::CommandComplete(count), _) => affected = count,
            _ => {}
        }
    }
    match printer {
        Some(printer) => Ok(printer.finish().map(|()| None).map_err(Error::from)?),
        // The client library keeps only the count from a command tag.
        None => Ok(parsed.map(|parsed| parsed.command().tag(affected))),
    }
}

fn local_kind(data_type: &DataType) -> Kind {
    match data_type {
        DataType::Boolean => Kind::Boolean,
        other if other.is_numeric() => Kind::Number,
        other if text::is_json(other) => Kind::Json,
        DataType::List(item) => Kind::Array(local_kind(item.data_type()).into()),
        _ => Kind::Text,
    }
}

fn remote_kind(kind: &Type) -> Kind {
    match (kind, kind.kind()) {
        (&Type::BOOL, _) => Kind::Boolean,
        (
            &Type::INT2
            | &Type::INT4
            | &Type::INT8
            | &Type::FLOAT4
            | &Type::FLOAT8
            | &Type::NUMERIC,
            _,
        ) => Kind::Number,
        (&Type::JSON, _) => Kind::Json,
        (_, tokio_postgres::types::Kind::Array(element)) => {
            Kind::Array(remote_kind(element).into())
        }
        _ => Kind::Text,
    }
}
