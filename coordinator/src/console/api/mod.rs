//! `/api/v1/`, and the two endpoints of release 0.1.
//!
//! Each endpoint is declared once, in [`reports`] or [`controls`]. Its route, its checks and its part
//! of the OpenAPI document all come from that.

mod call;
mod controls;
mod endpoint;
mod failure;
mod inputs;
mod openapi;
mod released;
mod reports;
mod request;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::StatusCode,
    routing::{any, get},
};
use keylane_service::service::Service;
use serde_json::Value;

pub(super) use self::{call::Caller, failure::Failure};
use self::{
    call::Relay,
    endpoint::{Api, PREFIX},
};

/// Room for a selection and a reason in which every byte is escaped.
const REQUEST_BYTES: usize = 64 << 10;

fn declare() -> Api {
    let mut api = Api::new();
    reports::declare(&mut api);
    controls::declare(&mut api);
    api
}

/// The OpenAPI document of `/api/v1/`.
pub fn openapi() -> Value {
    openapi::document(declare())
}

/// Each request must carry its [`Caller`].
pub(super) fn routes(service: Service) -> Router {
    let endpoints = declare().endpoints.into_iter();
    let router = endpoints.fold(released::routes(), |router, endpoint| {
        router.route(&format!("{PREFIX}{}", endpoint.path), request::route(endpoint))
    });
    let document = async || {
        let mut document = openapi();
        document["servers"] = serde_json::json!([{ "url": "../.." }]);
        axum::Json(document)
    };
    let unknown = async || {
        let why =
            "there is no such endpoint; see /api/v1/openapi.json, and write a `/` in a key as %2F";
        Failure::new(StatusCode::NOT_FOUND, why)
    };
    router
        .route(&format!("{PREFIX}openapi.json"), get(document))
        .route(PREFIX, any(unknown))
        .route(&format!("{PREFIX}{{*rest}}"), any(unknown))
        .route_layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .with_state(Arc::new(Relay::new(service)))
}
