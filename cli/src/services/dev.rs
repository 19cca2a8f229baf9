//! `keylane dev`: the three services in one process, over a broker of its own.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use keylane_config::{Nats, Secret};
use keylane_model::DEFAULT_POOL;
use keylane_service::{
    process,
    service::{Running, Service},
};
use tokio_util::sync::CancellationToken;

use super::{
    admin_port::serve_console,
    flags::{CONCURRENCY, LISTEN, Logs, concurrency_parser},
    nats_server::NatsServer,
    single::process_name,
};
use crate::{
    args::{self, Global},
    pipeline::load_config,
};

/// How long the services get to stop their actions once their broker is gone.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct DevArgs {
    /// The folder for the broker's streams and the spool
    #[arg(long, env = "KEYLANE_DEV_DATA", value_name = "DIR", default_value = ".keylane")]
    data: PathBuf,
    /// Where senders post events
    #[arg(long, env = "KEYLANE_DEV_LISTEN", value_name = "ADDR", default_value = LISTEN, value_parser = args::address)]
    listen: SocketAddr,
    /// Start a nats-server here [default: 127.0.0.1:4222, unless --nats or the config names a broker]
    #[arg(long, env = "KEYLANE_DEV_BROKER", value_name = "ADDR", value_parser = args::address)]
    broker: Option<SocketAddr>,
    /// Serve the console, /healthz, /readyz and /metrics here [default: 127.0.0.1:7071]
    #[arg(long, env = "KEYLANE_DEV_ADMIN", value_name = "ADDR", value_parser = args::address)]
    admin: Option<SocketAddr>,
    /// The most actions at once
    #[arg(long, env = "KEYLANE_DEV_CONCURRENCY", value_name = "N", default_value_t = CONCURRENCY, value_parser = concurrency_parser())]
    concurrency: u32,
    /// Let the broker ack before it syncs to disk: faster, but a power cut loses events
    #[arg(long, env = "KEYLANE_DEV_NO_SYNC", value_parser = clap::builder::FalseyValueParser::new())]
    no_sync: bool,
    #[command(flatten)]
    logs: Logs,
}

pub async fn dev(global: &Global, args: DevArgs) -> Result<()> {
    let names_broker = !load_config(global)?.nats.urls.is_empty() || global.nats().is_some();
    args.logs.start();
    create_data(&args.data)?;
    if names_broker && args.broker.is_none() {
        tracing::info!("using the broker that is named; --broker starts one instead");
        return run_all(process::start(&global.config_path(), global.nats())?, &args).await;
    }

    let addr = args.broker.unwrap_or((Ipv4Addr::LOCALHOST, 4222).into());
    let mut server = NatsServer::start(addr, &args.data, !args.no_sync).await?;
    let url = Secret::Literal(server.url().into());
    let result = async {
        // The config's credentials, TLS, domain and replicas do not apply to the local broker.
        let service = process::start_with(&global.config_path(), move |nats| {
            *nats =
                Nats { urls: vec![url.clone()], inbox_size: nats.inbox_size, ..Nats::default() };
        })?;
        let mut services = std::pin::pin!(run_all(service.clone(), &args));
        tokio::select! {
            result = &mut services => result,
            () = server.exited() => {
                service.drain.cancel();
                service.abort.cancel();
                let _ = tokio::time::timeout(STOP_TIMEOUT, services).await;
                Err(anyhow!("nats-server has exited; start `keylane dev` again to go on"))
            }
        }
    };
    let result = result.await;
    server.stop().await;
    result
}

fn create_data(data: &Path) -> Result<()> {
    if data.is_dir() {
        return Ok(());
    }
    std::fs::create_dir_all(data)
        .and_then(|()| std::fs::write(data.join(".gitignore"), "*\n"))
        .with_context(|| format!("cannot create {}; pick another --data", data.display()))
}

/// Runs the three services, and drains them one after another. The executor goes first, because its
/// actions may still send events. The coordinator goes last, so that it records every result.
async fn run_all(service: Service, args: &DevArgs) -> Result<()> {
    serve_console(&service, args.admin).await?;
    let [executor, ingest, coordinator] =
        [(); 3].map(|()| Service { drain: CancellationToken::new(), ..service.clone() });
    let drains = [&executor, &ingest, &coordinator].map(|part| part.drain.clone());
    let executor_options = keylane_executor::Options {
        name: Some("dev".into()),
        pool: DEFAULT_POOL.into(),
        slot: None,
        concurrency: args.concurrency,
        handlers: Default::default(),
    };
    let ingest_options =
        keylane_ingest::Options { listen: args.listen, data: args.data.join("spool") };
    let coordinator_options = keylane_coordinator::Options { name: process_name() };
    let parts = [
        spawn(&service, keylane_executor::run(executor, executor_options)),
        spawn(&service, keylane_ingest::run(ingest, ingest_options)),
        spawn(&service, keylane_coordinator::run(coordinator, coordinator_options)),
    ];
    service.drain.cancelled().await;
    let mut result = Ok(());
    for (drain, part) in drains.into_iter().zip(parts) {
        drain.cancel();
        result = result.and(part.await.unwrap_or_else(|panic| Err(panic.into())));
    }
    result
}

/// A service that ends, for whatever reason, drains the others.
fn spawn(all: &Service, part: Running) -> tokio::task::JoinHandle<Result<()>> {
    let drain_all = all.drain.clone().drop_guard();
    tokio::spawn(async move {
        let _drain_all = drain_all;
        part.await
    })
}
