//! Relays a [`Query`] or a [`Command`] to the active coordinator, and its answer back.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State, rejection::JsonRejection},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use keylane_model::{
    view::{Query, Reply},
    wire::{Author, Command, Request},
};
use keylane_service::{
    broker::Broker, client, client::ClientError, random::nonce, service::Service,
};
use serde_json::{json, value::RawValue};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

/// Room for a key and an id in which every byte is escaped.
const REQUEST_BYTES: usize = 16 << 10;
const REQUESTS_AT_ONCE: usize = 64;

struct Relay {
    service: Service,
    /// Connected when the console is first used.
    broker: OnceCell<Broker>,
    permits: Semaphore,
}

pub(super) struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    fn unavailable(message: impl ToString) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, message: message.to_string() }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self::unavailable(error)
    }
}

impl From<JsonRejection> for Failure {
    fn from(rejection: JsonRejection) -> Self {
        Self { status: rejection.status(), message: rejection.body_text() }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.message }))).into_response()
    }
}

pub(super) fn routes(service: Service) -> Router {
    let relay =
        Relay { service, broker: OnceCell::new(), permits: Semaphore::new(REQUESTS_AT_ONCE) };
    Router::new()
        .route("/api/query", post(query))
        .route("/api/command", post(command))
        .route_layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .with_state(Arc::new(relay))
}

impl Relay {
    async fn acquire(&self) -> Result<(&Broker, SemaphorePermit<'_>), Failure> {
        let permit = (self.permits.try_acquire())
            .map_err(|_| Failure::unavailable("the console has too many requests; try again"))?;
        let config = self.service.config();
        let broker = self.broker.get_or_try_init(|| Broker::connect(&config, "console")).await;
        let broker = broker.map_err(Failure::unavailable)?;
        if !broker.is_connected() {
            return Err(Failure::unavailable("the broker cannot be reached"));
        }
        Ok((broker, permit))
    }
}

async fn query(
    State(relay): State<Arc<Relay>>,
    query: Result<Json<Query>, JsonRejection>,
) -> Result<Json<Box<RawValue>>, Failure> {
    let Json(query) = query?;
    let (broker, _permit) = relay.acquire().await?;
    Ok(Json(client::query(broker, &query).await?))
}

async fn command(
    State(relay): State<Arc<Relay>>,
    command: Result<Json<Command>, JsonRejection>,
) -> Result<Json<Reply>, Failure> {
    let Json(command) = command?;
    let (broker, _permit) = relay.acquire().await?;
    let author = Author { who: "console".into(), claimed: false, reason: None };
    Ok(Json(client::command(broker, Request { command, author, run: nonce() }).await?))
}
