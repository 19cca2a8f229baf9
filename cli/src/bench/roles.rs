//! The benchmark's other processes. Each ends when its stdin does, so none outlives the benchmark.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use axum::{Router, extract::State, http::StatusCode, routing::post};
use bytes::Bytes;
use keylane_executor::{Failure, Handlers, Task};
use keylane_model::DEFAULT_POOL;
use keylane_service::{
    broker::{Broker, Expect},
    clock::wall_clock,
    process,
    process::LogFormat,
    service::Service,
};
use tokio::net::TcpListener;

use super::baseline_names;
use crate::{args::Global, pipeline};

pub const SLOW_ACTION: Duration = Duration::from_millis(10);
const ANY_PORT: ([u8; 4], u16) = ([127, 0, 0, 1], 0);

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// The benchmark's own config; the global options name only the broker
    file: PathBuf,
    #[command(subcommand)]
    role: Role,
}

#[derive(clap::Subcommand, Clone, Copy, PartialEq)]
pub enum Role {
    Ingest,
    Coordinator,
    Executor {
        concurrency: u32,
    },
    BareIngest,
    /// What an `http` action calls.
    Target,
}

pub async fn work(global: &Global, args: WorkerArgs) -> Result<()> {
    process::init_logs(LogFormat::Json);
    let nats = pipeline::config(global)?.nats;
    let service = process::start_with(&args.file, move |own| *own = nats.clone())?;
    std::thread::spawn(|| {
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(0)
    });
    let name = format!("bench-{}", std::process::id());
    match args.role {
        Role::Ingest => {
            let data = args.file.with_file_name(name);
            keylane_ingest::run(service, keylane_ingest::Options { listen: ANY_PORT.into(), data })
                .await
        }
        Role::Coordinator => {
            keylane_coordinator::run(service, keylane_coordinator::Options { name }).await
        }
        Role::Executor { concurrency } => {
            let handlers = Handlers::default()
                .with("nothing", nothing)
                .with("slow", slow)
                .with("probe", probe);
            let (name, pool) = (Some(name), DEFAULT_POOL.into());
            keylane_executor::run(
                service,
                keylane_executor::Options { name, pool, slot: None, concurrency, handlers },
            )
            .await
        }
        Role::BareIngest => bare_ingest(service).await,
        Role::Target => {
            serve(Router::new().route("/", post(async |_: Bytes| StatusCode::OK))).await
        }
    }
}

async fn nothing(_: Task) -> Result<(), Failure> {
    Ok(())
}

async fn slow(_: Task) -> Result<(), Failure> {
    tokio::time::sleep(SLOW_ACTION).await;
    Ok(())
}

/// Logs when the action started. The benchmark runs on the same machine, so it can compare the
/// times.
async fn probe(_: Task) -> Result<(), Failure> {
    tracing::info!(at = wall_clock().0, "started");
    Ok(())
}

async fn bare_ingest(service: Service) -> Result<()> {
    async fn store(
        State((broker, subject)): State<(Broker, std::sync::Arc<str>)>,
        body: Bytes,
    ) -> StatusCode {
        let stored = broker.store(&subject, body, Expect::Anything).await;
        stored.map_or(StatusCode::SERVICE_UNAVAILABLE, |_| StatusCode::ACCEPTED)
    }
    let broker = Broker::connect(&service.config(), "bench").await?;
    let subject = baseline_names::subject(&broker, 0).into();
    serve(Router::new().route("/", post(store)).with_state((broker, subject))).await
}

async fn serve(router: Router) -> Result<()> {
    let listener = TcpListener::bind(std::net::SocketAddr::from(ANY_PORT)).await?;
    tracing::info!(addr = %listener.local_addr()?, "listening");
    Ok(axum::serve(listener, router).await?)
}
