//! The web console: a page and its scripts, and the API that they and other programs use.
//!
//! - It gets all its data through the broker, so it works on a standby too.
//! - The [`guard`] checks requests for the page and the API, and adds security headers to answers.
//! - The scripts build nodes and never parse markup, so a sender's text stays text.

mod api;
mod assets;
mod guard;

use std::{net::SocketAddr, sync::Arc};

use axum::{Router, middleware, routing::get};
use keylane_config::User;
use keylane_service::service::{Service, UsageError};

pub use self::api::openapi;
use self::guard::Guard;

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
    let guard = Arc::new(Guard { config: service.config.clone(), loopback });
    let api =
        api::routes(service).route_layer(middleware::from_fn_with_state(guard.clone(), guard::api));
    let page = get(assets::page).layer(middleware::from_fn_with_state(guard, guard::page));
    Ok(Router::new()
        .route("/", page)
        .route("/assets/{*name}", get(assets::file))
        .merge(api)
        .route_layer(middleware::map_response(guard::add_security_headers)))
}
