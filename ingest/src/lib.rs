//! The ingest: takes events from HTTP senders and from bridges, and stores them in INBOX.
//!
//! Its invariants:
//! - An event has its id before the first try at storing it, so a repeat is a duplicate.
//! - A sender is answered only once the broker has the event, or the spool has it on disk.
//! - Events reach INBOX in the order in which this ingest accepted them.
//! - No credential is stored or logged.
//!
//! This crate is internal to Keylane and has no stable API.

mod access;
mod blocking;
mod bridge;
mod http;
mod log_throttle;
mod metrics;
mod pack;
mod spool;
mod store;
pub mod store_only;
#[cfg(test)]
mod test_support;

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Context;
pub use bridge::remove_bridge_consumers;
pub use http::openapi_paths;
use keylane_service::{
    clock::wall_clock,
    missing_secrets::MissingSecrets,
    service::{Running, Service},
};
use spool::Spool;
use store::Store;
use tokio::{net::TcpSocket, task::JoinSet};

const HEALTH_PART: &str = "ingest";
/// Connections that the kernel holds for us during a burst.
const BACKLOG: u32 = 4096;

#[derive(Clone, Debug)]
pub struct Options {
    pub listen: SocketAddr,
    /// The spool is the folder `spool` in it.
    pub data: PathBuf,
}

/// Runs until the service has drained.
pub fn run(service: Service, options: Options) -> Running {
    Box::pin(serve(service, options))
}

async fn serve(service: Service, options: Options) -> anyhow::Result<()> {
    service.health.not_ready(HEALTH_PART, "starting");
    metrics::describe();
    let loopback = options.listen.ip().to_canonical().is_loopback();
    let missing = MissingSecrets::new("source");
    let settings = http::Settings::watch(&service, loopback, missing.clone())?;
    let folder = options.data.join("spool");
    let spool = blocking::run(move || Spool::open(&folder)).await?;
    let listener = listen(options.listen).with_context(|| {
        format!("cannot listen on {}; give --listen another address", options.listen)
    })?;
    let address = listener.local_addr()?;

    let mut tasks = JoinSet::new();
    let store = Store::start(spool, &service, &mut tasks);
    service.health.ready(HEALTH_PART);
    tracing::info!(service = "ingest", addr = %address, "listening");

    let refusals = http::Refusals::default();
    let serving = async {
        let handler =
            http::RequestHandler::new(settings, store.clone(), refusals.clone(), options.data);
        http::serve(listener, handler, &service).await;
        Ok(())
    };
    let bridging = async {
        if let Some(broker) = service.drain.run_until_cancelled(store.inbox.connect(&service)).await
        {
            let broker = broker?;
            let (stall, refusals) = (store.stall.clone(), refusals.clone());
            let config = service.config.clone();
            broker.announce_with(&service, "ingest", &address.to_string(), move |presence| {
                presence.stall = stall.borrow().clone();
                presence.refusals = refusals.list(wall_clock());
                presence.missing_secrets = missing.to_announce();
                presence.schedules = bridge::schedules(&config.borrow(), wall_clock());
            });
            bridge::run(&service, &broker, &store).await;
        }
        anyhow::Ok(())
    };
    let work = async {
        tokio::try_join!(serving, bridging)?;
        store.finish().await;
        Ok(())
    };
    tokio::select! {
        result = work => result,
        () = service.abort.cancelled() => Ok(()),
        Some(Err(error)) = tasks.join_next() => Err(error).context("storing events failed"),
    }
}

fn listen(address: SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
