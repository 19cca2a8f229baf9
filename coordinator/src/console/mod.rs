//! The web console: a page and its scripts, and the API that they and other programs use.
//!
//! - It gets all its data through the broker, so it works on a standby too.
//! - [`access`] checks each request for the page and the API.
//! - The scripts build nodes and never parse markup, so a sender's text stays text.

mod access;
mod api;
mod assets;
mod security_headers;

use std::{net::SocketAddr, sync::Arc};

use axum::{Router, middleware, routing::get};
use keylane_config::User;
use keylane_service::service::{Service, UsageError};

use self::access::Access;
pub use self::api::openapi;

/// The console's routes, for the admin port that is bound to `listen`.
pub fn console(service: Service, listen: SocketAddr) -> anyhow::Result<Router> {
    let loopback = listen.ip().to_canonical().is_loopback();
    let config = service.config();
    for User { name, tokens, .. } in &config.users {
        let table = if &**name == User::CONSOLE {
            "console".into()
        } else {
            format!("console.users.{name}")
        };
        for token in tokens {
            token.read().map_err(|why| UsageError(format!("[{table}] token: {why}")))?;
        }
    }
    if config.users.is_empty() && !loopback {
        tracing::warn!(
            addr = %listen,
            "the console is off, because it is reachable beyond loopback; set [console] token"
        );
    }
    let access = Arc::new(Access { config: service.config.clone(), loopback });
    let api = api::routes(service)
        .route_layer(middleware::from_fn_with_state(access.clone(), access::api));
    let page = get(assets::page).layer(middleware::from_fn_with_state(access, access::page));
    Ok(Router::new()
        .route("/", page)
        .route("/assets/{*name}", get(assets::file))
        .merge(api)
        .route_layer(middleware::map_response(security_headers::add)))
}
