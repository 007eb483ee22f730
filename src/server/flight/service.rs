//! Flight SQL's calls, as calls on a session.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, Schema};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::*;
use arrow_flight::{
    Action, FlightDescriptor, FlightEndpoint, FlightInfo, IpcMessage, SchemaAsIpc, Ticket,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use prost::Message;
use tonic::{Request, Response, Status};

use super::connection::{Connection, Prepared};
use super::{actions, ingest, listings};
use crate::error::{Error, ErrorKind};
use crate::iceberg::types::UUID;
use crate::sql::{Output, Rows};

pub type Reply<T> = Result<Response<T>, Status>;

pub struct Service;

pub fn connection<T>(request: &Request<T>) -> Result<Arc<Connection>, Status> {
    request
        .extensions()
        .get::<Arc<Connection>>()
        .cloned()
        .ok_or_else(|| Status::internal("the request has no connection"))
}

/// Marks UUID columns with Arrow's extension type.
pub fn tag_uuids(schema: &Schema) -> Schema {
    let uuid = HashMap::from([("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())]);
    let tag = |field: &Field| {
        field.clone().with_metadata(if *field.data_type() == UUID {
            uuid.clone()
        } else {
            HashMap::new()
        })
    };
    Schema::new(schema.fields().iter().map(|field| tag(field)).collect::<Vec<_>>())
}

pub fn ipc(schema: &Schema) -> Result<Bytes, Error> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(&tag_uuids(schema), &IpcWriteOptions::default()))?.0)
}

/// `total` is how many rows were affected, or -1 if that is not known.
fn flight(
    connection: &Connection,
    rows: Rows,
    total: i64,
    request: Request<FlightDescriptor>,
) -> Reply<FlightInfo> {
    let schema = ipc(&rows.schema)?;
    let ticket = TicketStatementQuery { statement_handle: connection.issue_ticket(rows) };
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket.as_any().encode_to_vec()));
    let info = FlightInfo::new()
        .with_endpoint(endpoint)
        .with_descriptor(request.into_inner())
        .with_total_records(total);
    Ok(Response::new(FlightInfo { schema, ordered: true, ..info }))
}

fn output_flight(
    connection: &Connection,
    output: Output,
    request: Request<FlightDescriptor>,
) -> Reply<FlightInfo> {
    match output.rows {
        Some(rows) => flight(connection, rows, -1, request),
        None => {
            let nothing =
                Rows { schema: Arc::new(Schema::empty()), batches: stream::empty().boxed() };
            flight(connection, nothing, output.affected as i64, request)
        }
    }
}

pub async fn listing(command: Command, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
    let connection = connection(&request)?;
    let batch = listings::answer(&connection.session, command).await?;
    flight(
        &connection,
        Rows { schema: batch.schema(), batches: stream::iter([Ok(batch)]).boxed() },
        -1,
        request,
    )
}

/// A query that is sent as an update still runs to its end, so that its errors are seen.
async fn affected(output: Output) -> Result<i64, Status> {
    if let Some(rows) = output.rows {
        rows.count().await?;
    }
    Ok(output.affected as i64)
}

/// The statement with the rows of parameter values that `request` streams, if it streams any.
async fn with_parameters(
    statement: Prepared,
    request: Request<PeekableFlightDataStream>,
) -> Result<Prepared, Status> {
    let messages =
        request.into_inner().try_filter(|data| future::ready(!data.data_header.is_empty()));
    let mut batches = FlightRecordBatchStream::new_from_flight_data(messages.err_into());
    let mut rows: Vec<Vec<ArrayRef>> = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        rows.extend((0..batch.num_rows()).map(|row| batch.slice(row, 1).columns().to_vec()));
    }
    let is_bound = batches.schema().is_some_and(|schema| !schema.fields().is_empty());
    Ok(if is_bound { Prepared { parameters: Arc::new(rows), ..statement } } else { statement })
}

/// A savepoint's id is its name, which is ours and so safe to put in SQL once it has this shape.
fn savepoint_name(id: &[u8]) -> Result<String, Status> {
    let id = uuid::Uuid::from_slice(id)
        .map_err(|_| err!(UndefinedSavepoint, "that is not a savepoint id"))?;
    Ok(format!("\"{id}\""))
}

#[tonic::async_trait]
impl FlightSqlService for Service {
    type FlightService = Self;

    async fn get_flight_info_statement(
        &self,
        query: CommandStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        let connection = connection(&request)?;
        connection.check_transaction(query.transaction_id.as_ref())?;
        output_flight(&connection, connection.run_sql(query.query).await?, request)
    }

    async fn get_flight_info_prepared_statement(
        &self,
        query: CommandPreparedStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        let connection = connection(&request)?;
        let output =
            connection.run(&connection.statement(&query.prepared_statement_handle)?).await?;
        output_flight(&connection, output, request)
    }

    async fn do_get_statement(
        &self,
        ticket: TicketStatementQuery,
        request: Request<Ticket>,
    ) -> Reply<<Self as FlightService>::DoGetStream> {
        let Rows { schema, batches } = connection(&request)?.redeem(&ticket.statement_handle)?;
        let batches = batches.map_err(|error| FlightError::from(Status::from(error)));
        let encoded = FlightDataEncoderBuilder::new()
            .with_schema(Arc::new(tag_uuids(&schema)))
            .build(batches);
        Ok(Response::new(encoded.err_into().boxed()))
    }

    async fn do_put_statement_update(
        &self,
        update: CommandStatementUpdate,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        let connection = connection(&request)?;
        connection.check_transaction(update.transaction_id.as_ref())?;
        affected(connection.run_sql(update.query).await?).await
    }

    async fn do_put_prepared_statement_query(
        &self,
        query: CommandPreparedStatementQuery,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<DoPutPreparedStatementResult, Status> {
        let (connection, handle) = (connection(&request)?, query.prepared_statement_handle);
        let bound = with_parameters(connection.statement(&handle)?, request).await?;
        Ok(DoPutPreparedStatementResult {
            prepared_statement_handle: Some(connection.keep(Some(handle), bound)),
        })
    }

    async fn do_put_prepared_statement_update(
        &self,
        update: CommandPreparedStatementUpdate,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        let connection = connection(&request)?;
        let bound =
            with_parameters(connection.statement(&update.prepared_statement_handle)?, request)
                .await?;
        affected(connection.run(&bound).await?).await
    }

    async fn do_action_create_prepared_statement(
        &self,
        query: ActionCreatePreparedStatementRequest,
        request: Request<Action>,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        let connection = connection(&request)?;
        connection.check_transaction(query.transaction_id.as_ref())?;
        let statement = connection.parse(query.query).await?;
        let mut result = ActionCreatePreparedStatementResult::default();
        match connection.session.try_describe(&statement.parsed, Vec::new()).await {
            Ok(description) => {
                let fields = (1..)
                    .zip(description.parameters)
                    .map(|(number, kind): (u32, _)| Field::new(format!("${number}"), kind, true));
                result.parameter_schema = ipc(&Schema::new(fields.collect::<Vec<_>>()))?;
                result.dataset_schema =
                    ipc(description.columns.as_deref().unwrap_or(&Schema::empty()))?;
            }
            // Values come with their types, which may fit where our guess at them didn't.
            Err(error)
                if statement.parsed.parameters() > 0
                    && error.kind() != ErrorKind::UndefinedTable => {}
            Err(error) => {
                connection.session.fail();
                return Err(error.into());
            }
        }
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: connection.keep(None, statement),
            ..result
        })
    }

    async fn do_action_close_prepared_statement(
        &self,
        query: ActionClosePreparedStatementRequest,
        request: Request<Action>,
    ) -> Result<(), Status> {
        connection(&request)?.close(&query.prepared_statement_handle);
        Ok(())
    }

    async fn do_action_begin_transaction(
        &self,
        _query: ActionBeginTransactionRequest,
        request: Request<Action>,
    ) -> Result<ActionBeginTransactionResult, Status> {
        Ok(ActionBeginTransactionResult { transaction_id: connection(&request)?.begin().await? })
    }

    async fn do_action_end_transaction(
        &self,
        query: ActionEndTransactionRequest,
        request: Request<Action>,
    ) -> Result<(), Status> {
        let (connection, commit) =
            (connection(&request)?, query.action() == EndTransaction::Commit);
        match connection.check_transaction(Some(&query.transaction_id)) {
            // A failed commit has ended it already, and clients follow that with a rollback.
            Err(error) if !commit && error.kind() == ErrorKind::NoTransaction => return Ok(()),
            checked => checked?,
        }
        let output = connection.run_sql(if commit { "COMMIT" } else { "ROLLBACK" }.into()).await?;
        if commit && output.command.tag(0) != "COMMIT" {
            return Err(err!(
                TransactionAborted,
                "the transaction was rolled back, since a statement in it had failed"
            )
            .into());
        }
        Ok(())
    }

    async fn do_action_begin_savepoint(
        &self,
        query: ActionBeginSavepointRequest,
        request: Request<Action>,
    ) -> Result<ActionBeginSavepointResult, Status> {
        let (connection, savepoint_id) =
            (connection(&request)?, Bytes::copy_from_slice(uuid::Uuid::new_v4().as_bytes()));
        connection.check_transaction(Some(&query.transaction_id))?;
        connection.run_sql(format!("SAVEPOINT {}", savepoint_name(&savepoint_id)?)).await?;
        Ok(ActionBeginSavepointResult { savepoint_id })
    }

    async fn do_action_end_savepoint(
        &self,
        query: ActionEndSavepointRequest,
        request: Request<Action>,
    ) -> Result<(), Status> {
        const RELEASE: i32 = 1;
        let verb = if query.action == RELEASE { "RELEASE" } else { "ROLLBACK TO" };
        connection(&request)?
            .run_sql(format!("{verb} {}", savepoint_name(&query.savepoint_id)?))
            .await?;
        Ok(())
    }

    async fn do_put_statement_ingest(
        &self,
        command: CommandStatementIngest,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        Ok(ingest::load(&*connection(&request)?, command, request.into_inner()).await?)
    }

    async fn do_action_cancel_query(
        &self,
        query: ActionCancelQueryRequest,
        request: Request<Action>,
    ) -> Result<ActionCancelQueryResult, Status> {
        actions::cancel(&*connection(&request)?, actions::decode(&query.info)?)?;
        Ok(ActionCancelQueryResult { result: arrow_flight::CancelStatus::Cancelled.into() })
    }

    async fn do_action_fallback(
        &self,
        request: Request<Action>,
    ) -> Reply<<Self as FlightService>::DoActionStream> {
        actions::perform(&*connection(&request)?, request.into_inner()).await
    }

    async fn list_custom_actions(&self) -> Option<Vec<Result<arrow_flight::ActionType, Status>>> {
        Some(
            actions::NAMES
                .map(|name| {
                    Ok(arrow_flight::ActionType { r#type: name.into(), description: String::new() })
                })
                .into(),
        )
    }

    async fn register_sql_info(&self, _id: i32, _result: &SqlInfo) {}
}
