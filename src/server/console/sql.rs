//! Statements over HTTP, with a line of JSON for each part of the answer.

use std::convert::Infallible;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Router};
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::auth::Rights;
use crate::error::Result;
use crate::iceberg::types::describe;
use crate::server::rest::{Refusal, Reply};
use crate::sql::{Engine, Session, TransactionStatus, text};

const MAX_REQUEST_BYTES: usize = 4 << 20;
const ROWS_PER_LINE: usize = 500;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    sql: String,
    #[serde(default)]
    parameters: Vec<Option<String>>,
    catalog: Option<String>,
}

struct Lines(mpsc::Sender<Result<String, Infallible>>);

impl Lines {
    /// A client that has hung up is noticed elsewhere.
    async fn send(&self, line: Json) {
        self.0.send(Ok(format!("{line}\n"))).await.ok();
    }
}

pub fn route() -> Router<Arc<Engine>> {
    Router::new().route("/api/sql", post(answer).layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES)))
}

async fn answer(
    State(engine): State<Arc<Engine>>,
    Extension(rights): Extension<Rights>,
    body: Bytes,
) -> Reply {
    let request: Request = serde_json::from_slice(&body).map_err(Refusal::bad_request)?;
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let lines = Lines(sender);
        tokio::select! {
            () = lines.0.closed() => {}
            outcome = run(&engine, &rights.user, request, &lines) => {
                let Err(error) = outcome else { return };
                let error = json!({"sqlstate": error.kind().sqlstate(), "message": error.to_string()});
                lines.send(json!({ "error": error })).await
            }
        }
    });
    let headers =
        [(header::CONTENT_TYPE, "application/x-ndjson"), (header::CACHE_CONTROL, "no-store")];
    Ok((headers, Body::from_stream(ReceiverStream::new(receiver))).into_response())
}

async fn run(engine: &Arc<Engine>, user: &str, request: Request, lines: &Lines) -> Result<()> {
    let session = Session::open(engine, user, user, request.catalog.as_deref())?;
    session.name_application("tarn-console").await?;
    let parameters =
        request.parameters.into_iter().map(|it| Arc::new(StringArray::from(vec![it])) as ArrayRef);
    let parameters = Vec::from_iter(parameters);
    for statement in session.parse(request.sql).await? {
        if statement.reads_client().is_some() {
            bail!(Unsupported, "COPY … FROM STDIN is not supported over HTTP");
        }
        let output = session.execute(&statement, parameters.clone()).await?;
        for notice in output.notices {
            lines.send(json!({ "notice": notice })).await;
        }
        let mut count = output.affected;
        if let Some(mut rows) = output.rows {
            let columns = rows.schema.fields().iter().map(|field| {
                json!({"name": field.name(), "type": describe(field.data_type()).to_uppercase()})
            });
            lines.send(json!({ "columns": Vec::from_iter(columns) })).await;
            let mut sent = 0;
            while let Some(batch) = rows.batches.try_next().await? {
                for start in (0..batch.num_rows()).step_by(ROWS_PER_LINE) {
                    let some = batch.slice(start, ROWS_PER_LINE.min(batch.num_rows() - start));
                    lines.send(json!({ "rows": text::rows(&some)? })).await;
                }
                sent += batch.num_rows() as u64;
            }
            count = count.max(sent);
        }
        lines.send(json!({ "done": output.command.tag(count) })).await;
    }
    if session.status() != TransactionStatus::Idle {
        bail!(InTransaction, "the request left a transaction open, so it was rolled back");
    }
    Ok(())
}
