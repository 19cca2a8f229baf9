//! Opens a service's admin port, which on a coordinator also serves the console.

use std::{
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use anyhow::{Context, Result};
use keylane_service::{admin, service::Service};
use tokio::net::TcpListener;

const CONSOLE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7071);

async fn bind_admin(addr: SocketAddr) -> Result<TcpListener> {
    admin::bind(addr)
        .await
        .with_context(|| format!("cannot listen on {addr}; pick another --admin"))
}

pub async fn serve_admin(service: &Service, addr: Option<SocketAddr>) -> Result<()> {
    if let Some(addr) = addr {
        let listener = bind_admin(addr).await?;
        tokio::spawn(admin::serve(listener, service.health.clone(), axum::Router::new()));
    }
    Ok(())
}

/// Serves a coordinator's admin port. A port in use is an error only if `--admin` named it.
pub async fn serve_console(service: &Service, addr: Option<SocketAddr>) -> Result<()> {
    let listener = match addr {
        Some(addr) => bind_admin(addr).await?,
        None => match admin::bind(CONSOLE).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                tracing::warn!(
                    addr = %CONSOLE,
                    "the admin port is taken, perhaps by another coordinator; \
                     going on without console and metrics, which --admin puts elsewhere"
                );
                return Ok(());
            }
            bound => bound.with_context(|| format!("cannot listen on {CONSOLE}; set --admin"))?,
        },
    };
    let addr = listener.local_addr()?;
    let console = keylane_coordinator::console(service.clone(), addr)?;
    if addr.ip().is_loopback() {
        tracing::info!(url = %format_args!("http://{addr}"), "the console is open");
    }
    tokio::spawn(admin::serve(listener, service.health.clone(), console));
    Ok(())
}
