//! `ingest`, `coordinator` and `executor`: one service in a process of its own.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;
use clap::Args;
use keylane_model::DEFAULT_POOL;
use keylane_service::{process, service::Service};

use super::{
    admin_port::{serve_admin, serve_console},
    flags::{CONCURRENCY, LISTEN, Logs, concurrency_parser},
};
use crate::args::{self, Global};

#[derive(Args)]
pub struct IngestArgs {
    /// Where senders post events
    #[arg(long, env = "KEYLANE_INGEST_LISTEN", value_name = "ADDR", default_value = LISTEN, value_parser = args::address)]
    listen: SocketAddr,
    /// The folder of the spool; each ingest needs its own
    #[arg(long, env = "KEYLANE_INGEST_DATA", value_name = "DIR", default_value = ".keylane/spool")]
    data: PathBuf,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, env = "KEYLANE_INGEST_ADMIN", value_name = "ADDR", value_parser = args::address)]
    admin: Option<SocketAddr>,
    #[command(flatten)]
    logs: Logs,
}

#[derive(Args)]
pub struct CoordinatorArgs {
    /// Its name in status and logs [default: the host's name and the process id]
    #[arg(long, env = "KEYLANE_COORDINATOR_NAME", value_parser = args::key)]
    name: Option<keylane_model::Text>,
    /// Serve the console, /healthz, /readyz and /metrics here [default: 127.0.0.1:7071]
    #[arg(long, env = "KEYLANE_COORDINATOR_ADMIN", value_name = "ADDR", value_parser = args::address)]
    admin: Option<SocketAddr>,
    #[command(flatten)]
    logs: Logs,
}

#[derive(Args)]
pub struct ExecutorArgs {
    /// A name gets its old slot back after a restart [default: from the host's name]
    #[arg(long, env = "KEYLANE_EXECUTOR_NAME", value_parser = args::key)]
    name: Option<keylane_model::Text>,
    /// The pool to join
    #[arg(long, env = "KEYLANE_EXECUTOR_POOL", default_value = DEFAULT_POOL, value_parser = args::pool)]
    pool: String,
    /// Take this slot, and wait for it while another holds it
    #[arg(long, env = "KEYLANE_EXECUTOR_SLOT", value_name = "INDEX")]
    slot: Option<u32>,
    /// The most actions at once
    #[arg(long, env = "KEYLANE_EXECUTOR_CONCURRENCY", value_name = "N", default_value_t = CONCURRENCY, value_parser = concurrency_parser())]
    concurrency: u32,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, env = "KEYLANE_EXECUTOR_ADMIN", value_name = "ADDR", value_parser = args::address)]
    admin: Option<SocketAddr>,
    #[command(flatten)]
    logs: Logs,
}

pub async fn ingest(global: &Global, args: IngestArgs) -> Result<()> {
    let service = start(global, &args.logs)?;
    serve_admin(&service, args.admin).await?;
    let options = keylane_ingest::Options { listen: args.listen, data: args.data };
    keylane_ingest::run(service, options).await
}

pub async fn coordinator(global: &Global, args: CoordinatorArgs) -> Result<()> {
    let service = start(global, &args.logs)?;
    serve_console(&service, args.admin).await?;
    let name = args.name.map_or_else(process_name, |name| name.to_string());
    keylane_coordinator::run(service, keylane_coordinator::Options { name }).await
}

pub async fn executor(global: &Global, args: ExecutorArgs) -> Result<()> {
    let service = start(global, &args.logs)?;
    serve_admin(&service, args.admin).await?;
    let options = keylane_executor::Options {
        name: args.name.map(|name| name.to_string()),
        pool: args.pool,
        slot: args.slot,
        concurrency: args.concurrency,
        handlers: Default::default(),
    };
    keylane_executor::run(service, options).await
}

fn start(global: &Global, logs: &Logs) -> Result<Service> {
    logs.start();
    process::start(&global.config_path(), global.nats())
}

pub(super) fn process_name() -> String {
    format!("{}-{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id())
}
