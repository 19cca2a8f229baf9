//! The admin port: `/healthz`, `/readyz` and `/metrics`.

use std::{io, net::SocketAddr, sync::OnceLock, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;

use crate::service::Health;

/// Every histogram is of seconds: from a commit's millisecond to a day in a lane.
const BUCKETS: [f64; 18] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0,
    900.0, 3600.0, 86400.0,
];

static METRICS: OnceLock<PrometheusHandle> = OnceLock::new();

/// Starts to record metrics, unless the program has a recorder of its own.
pub fn record_metrics() {
    let Ok(builder) = PrometheusBuilder::new().set_buckets(&BUCKETS) else { return };
    let recorder = builder.build_recorder();
    let handle = recorder.handle();
    if metrics::set_global_recorder(recorder).is_err() {
        return;
    }
    let handle = METRICS.get_or_init(|| handle);
    metrics::describe_gauge!("keylane_build_info", "Always 1; the label holds the version.");
    metrics::gauge!("keylane_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    // Samples pile up until they are folded into buckets, also where nobody scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            handle.run_upkeep();
        }
    });
}

/// Binds the admin port and logs where.
pub async fn bind(addr: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(addr).await?;
    tracing::info!(service = "admin", addr = %listener.local_addr()?, "listening");
    Ok(listener)
}

/// Serves until it is dropped, so that probes are answered all through a drain.
pub async fn serve(listener: TcpListener, health: Health, extra: Router) {
    let ready = move || async move {
        match health.complaints() {
            complaints if complaints.is_empty() => (StatusCode::OK, "ready\n".into()),
            complaints => (StatusCode::SERVICE_UNAVAILABLE, complaints.join("\n") + "\n"),
        }
    };
    let metrics = || async {
        let text = METRICS.get().map(PrometheusHandle::render).unwrap_or_default();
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
