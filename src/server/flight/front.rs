//! Flight's own calls. Each is authenticated here, and most then go on to Flight SQL's [`Service`].

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{Any, Command};
use arrow_flight::{
    Action, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, SchemaResult, Ticket,
};
use futures::{StreamExt, stream};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::actions::{CLOSE_SESSION, closed};
use super::connection::Connection;
use super::listings;
use super::service::{Reply, Service, connection, ipc, listing};
use super::socket::Caller;
use crate::auth::Proof;
use crate::sql::{Engine, Session};

pub struct Front(pub Arc<Engine>);

impl Front {
    fn identify<T>(
        &self,
        request: &Request<T>,
    ) -> impl Future<Output = Result<(String, Caller), Status>> + use<'_, T> {
        let proof = Proof::of_header(
            request.metadata().get("authorization").and_then(|value| value.to_str().ok()),
        );
        let caller = request.extensions().get::<Caller>().cloned();
        async move {
            let caller = caller.ok_or_else(|| Status::internal("the request has no connection"))?;
            Ok((self.0.auth.identify(proof, caller.from.0).await?, caller))
        }
    }

    /// Gives the request its user's session.
    async fn admit<T>(&self, mut request: Request<T>) -> Result<Request<T>, Status> {
        let (user, caller) = self.identify(&request).await?;
        let mut connections = caller.connections.lock();
        if !connections.contains_key(&user) {
            connections.insert(
                user.clone(),
                Connection::new(Session::open(&self.0, &user, &user, None)?).into(),
            );
        }
        request.extensions_mut().insert(connections[&user].clone());
        Ok(request)
    }
}

fn command_of(request: &Request<FlightDescriptor>) -> Option<Command> {
    Command::try_from(Any::decode(request.get_ref().cmd.clone()).ok()?).ok()
}

/// The crate would take each metadata command to a method of its own, and all are answered alike.
async fn flight_info(request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
    match command_of(&request).filter(listings::has_answer) {
        Some(command) => listing(command, request).await,
        None => Service.get_flight_info(request).await,
    }
}

#[tonic::async_trait]
impl FlightService for Front {
    type HandshakeStream = <Service as FlightService>::HandshakeStream;
    type ListFlightsStream = <Service as FlightService>::ListFlightsStream;
    type DoGetStream = <Service as FlightService>::DoGetStream;
    type DoPutStream = <Service as FlightService>::DoPutStream;
    type DoActionStream = <Service as FlightService>::DoActionStream;
    type ListActionsStream = <Service as FlightService>::ListActionsStream;
    type DoExchangeStream = <Service as FlightService>::DoExchangeStream;

    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        let (user, _) = self.identify(&request).await?;
        let (token, _) = self.0.auth.token_for(&user).await?;
        let header = format!("Bearer {token}")
            .parse()
            .map_err(|_| Status::internal("the token is no header"))?;
        let answer = HandshakeResponse { protocol_version: 0, payload: token.into() };
        let mut response = Response::new(stream::iter([Ok(answer)]).boxed());
        response.metadata_mut().insert("authorization", header);
        Ok(response)
    }

    /// A statement is described, and not run.
    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let request = self.admit(request).await?;
        let connection = connection(&request)?;
        let statement = match command_of(&request) {
            Some(Command::CommandStatementQuery(query)) => connection.parse(query.query).await?,
            Some(Command::CommandPreparedStatementQuery(query)) => {
                connection.statement(&query.prepared_statement_handle)?
            }
            _ => {
                return Ok(flight_info(request)
                    .await?
                    .map(|info| SchemaResult { schema: info.schema }));
            }
        };
        let bound = statement.parameters.first().into_iter().flatten();
        let types = bound.map(|value| Some(value.data_type().clone())).collect();
        let columns = connection.session.describe(&statement.parsed, types).await?.columns;
        Ok(Response::new(SchemaResult {
            schema: ipc(columns.as_deref().unwrap_or(&arrow::datatypes::Schema::empty()))?,
        }))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        flight_info(self.admit(request).await?).await
    }

    /// A flight is whole from the start, since its rows are computed as they are read.
    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        let info = self.get_flight_info(request).await?;
        Ok(info.map(|info| PollInfo {
            info: Some(info),
            progress: Some(1.0),
            ..PollInfo::default()
        }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        Service.do_get(self.admit(request).await?).await
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        Service.do_put(self.admit(request).await?).await
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        if request.get_ref().r#type == CLOSE_SESSION {
            let (user, caller) = self.identify(&request).await?;
            caller.connections.lock().remove(&user);
            return closed();
        }
        Service.do_action(self.admit(request).await?).await
    }

    async fn list_actions(&self, request: Request<Empty>) -> Reply<Self::ListActionsStream> {
        Service.list_actions(self.admit(request).await?).await
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        Service.list_flights(self.admit(request).await?).await
    }

    async fn do_exchange(
        &self,
        request: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        Service.do_exchange(self.admit(request).await?).await
    }
}
