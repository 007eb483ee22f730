//! Runs each file of `sql-tests/` against a server of its own, once over each protocol, and once
//! more with every statement forced onto three workers.
//!
//! Values are compared as Postgres's text, which is what the stock `sqllogictest` CLI sees.
//! `SLT=word` runs only the files whose names have that word.

use std::path::PathBuf;

use arrow_flight::error::FlightError;
use arrow_flight::sql::client::FlightSqlServiceClient;
use async_trait::async_trait;
use futures::TryStreamExt;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use tokio_postgres::SimpleQueryMessage;
use tonic::transport::Channel;

use crate::server::Server;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    sqlstate: Option<String>,
    message: String,
}

enum Client {
    Postgres(tokio_postgres::Client),
    Flight(Box<FlightSqlServiceClient<Channel>>),
}

type Output = DBOutput<DefaultColumnType>;

fn cell(value: Option<&str>) -> String {
    value.map_or("NULL", |text| if text.is_empty() { "(empty)" } else { text }).into()
}

fn rows(width: usize, rows: Vec<Vec<String>>) -> Output {
    DBOutput::Rows { types: vec![DefaultColumnType::Any; width], rows }
}

async fn over_postgres(
    client: &tokio_postgres::Client,
    sql: &str,
) -> Result<Output, tokio_postgres::Error> {
    let (mut width, mut found, mut count) = (None, Vec::new(), 0);
    for message in client.simple_query(sql).await? {
        match message {
            SimpleQueryMessage::RowDescription(columns) => width = Some(columns.len()),
            SimpleQueryMessage::Row(row) => {
                found.push((0..row.len()).map(|at| cell(row.get(at))).collect())
            }
            SimpleQueryMessage::CommandComplete(rows) => count = rows,
            _ => {}
        }
    }
    Ok(width.map_or(DBOutput::StatementComplete(count), |width| rows(width, found)))
}

async fn over_flight(
    client: &mut FlightSqlServiceClient<Channel>,
    sql: &str,
) -> Result<Output, FlightError> {
    let info = client.execute(sql.into(), None).await?;
    let (announced, mut found) = (info.clone().try_decode_schema()?, Vec::new());
    let mut batches = client.do_get(info.endpoint[0].ticket.clone().unwrap()).await?;
    while let Some(batch) = batches.try_next().await? {
        assert_eq!(
            *batch.schema(),
            announced,
            "the streamed schema is not the announced one: {sql}"
        );
        let columns: Vec<_> =
            batch.columns().iter().map(|column| tarn::to_text(column).unwrap()).collect();
        for row in 0..batch.num_rows() {
            found.push(columns.iter().map(|column| cell(column[row].as_deref())).collect());
        }
    }
    Ok(match announced.fields().len() {
        0 => DBOutput::StatementComplete(info.total_records.try_into().unwrap()),
        width => rows(width, found),
    })
}

#[async_trait]
impl AsyncDB for Client {
    type Error = Refusal;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<Output, Refusal> {
        match self {
            Self::Postgres(client) => over_postgres(client, sql).await.map_err(|error| Refusal {
                sqlstate: error.code().map(|code| code.code().into()),
                message: error
                    .as_db_error()
                    .map_or(error.to_string(), |refusal| refusal.message().into()),
            }),
            Self::Flight(client) => over_flight(client, sql).await.map_err(|error| {
                let message = if let FlightError::Tonic(status) = &error {
                    status.message().into()
                } else {
                    error.to_string()
                };
                let sqlstate = message
                    .rsplit_once("(SQLSTATE ")
                    .map(|(_, code)| code.trim_end_matches(')').into());
                Refusal { sqlstate, message }
            }),
        }
    }

    async fn shutdown(&mut self) {}

    fn error_sql_state(error: &Refusal) -> Option<String> {
        error.sqlstate.clone()
    }
}

async fn connect_postgres(server: &Server) -> Client {
    let url = format!("postgres://admin@{}/lake", server.pg);
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    Client::Postgres(client)
}

async fn connect_flight(server: &Server) -> Client {
    let channel =
        Channel::from_shared(format!("http://{}", server.flight)).unwrap().connect().await.unwrap();
    Client::Flight(Box::new(FlightSqlServiceClient::new(channel)))
}

async fn connect_to_distribute(server: &Server) -> Client {
    let mut client = connect_postgres(server).await;
    client.run("SET tarn.distribute = always").await.unwrap();
    client
}

async fn run_all(workers: usize, connect: impl AsyncFn(&Server) -> Client) {
    let wanted = std::env::var("SLT").unwrap_or_default();
    let files = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/sql-tests/**/*.slt"))
        .unwrap()
        .map(Result::unwrap);
    let files: Vec<PathBuf> = files
        .filter(|file| file.file_name().unwrap().to_string_lossy().contains(&wanted))
        .collect();
    assert!(!files.is_empty(), "no file in sql-tests matches");
    let mut failures = Vec::new();
    for file in files {
        let server = Server::start(workers);
        let mut runner = Runner::new(|| async { Ok(connect(&server).await) });
        if workers > 0 {
            runner.add_label("workers");
        }
        for record in sqllogictest::parse_file(&file).unwrap() {
            failures.extend(
                runner.run_async(record).await.err().map(|error| error.display(false).to_string()),
            );
        }
    }
    assert!(failures.is_empty(), "{} records failed:\n\n{}", failures.len(), failures.join("\n"));
}

#[tokio::test]
async fn sql_tests_pass_over_postgres() {
    run_all(0, connect_postgres).await;
}

#[tokio::test]
async fn sql_tests_pass_over_flight() {
    run_all(0, connect_flight).await;
}

#[tokio::test]
async fn sql_tests_pass_on_three_workers() {
    run_all(3, connect_to_distribute).await;
}
