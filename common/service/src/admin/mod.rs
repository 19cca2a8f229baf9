//! The admin port: `/healthz`, `/readyz` and `/metrics`.

mod recorder;

use std::{io, net::SocketAddr};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
pub use recorder::record_metrics;
use tokio::net::TcpListener;

use crate::service::Health;

/// Binds the admin port and logs where.
pub async fn bind(addr: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(addr).await?;
    tracing::info!(service = "admin", addr = %listener.local_addr()?, "listening");
    Ok(listener)
}

/// Serves until it is dropped, so that probes are answered all through a drain.
pub async fn serve(listener: TcpListener, health: Health, extra: Router) {
    let ready = move || async move {
        match health.problems() {
            problems if problems.is_empty() => (StatusCode::OK, "ready\n".into()),
            problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
        }
    };
    let metrics = || async {
        let text = recorder::render();
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
    };
    let router = Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .merge(extra);
    if let Err(error) = axum::serve(listener, router).await {
        tracing::error!(%error, "the admin port stopped");
    }
}
