//! The endpoints of release 0.1, which relay one [`Query`] or one step of a [`Command`] as it is.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::{State, rejection::JsonRejection},
    routing::post,
};
use keylane_model::{
    view::{Query, Reply},
    wire::{Command, Request},
};
use keylane_service::{client, random::nonce};
use serde_json::value::RawValue;

use super::{
    call::{Call, Caller, Relay},
    failure::Failure,
};

pub fn routes() -> Router<Arc<Relay>> {
    Router::new().route("/api/query", post(query)).route("/api/command", post(command))
}

async fn query(
    State(relay): State<Arc<Relay>>,
    Extension(caller): Extension<Caller>,
    query: Result<Json<Query>, JsonRejection>,
) -> Result<Json<Box<RawValue>>, Failure> {
    let Json(query) = query?;
    let call = Call::begin(relay, caller, None).await?;
    Ok(Json(client::query(&call.broker, &query).await.map_err(Failure::unavailable)?))
}

async fn command(
    State(relay): State<Arc<Relay>>,
    Extension(caller): Extension<Caller>,
    command: Result<Json<Command>, JsonRejection>,
) -> Result<Json<Reply>, Failure> {
    let Json(command) = command?;
    let call = Call::begin(relay, caller, None).await?;
    let request = Request { command, author: call.author()?, run: nonce() };
    Ok(Json(client::command(&call.broker, request).await.map_err(Failure::unavailable)?))
}
