//! Connecting: addresses, credentials, and whether the server will do.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions, ServerAddr};
use keylane_config::{Config, Nats};
use keylane_model::subjects::Subjects;

use super::{
    credentials::{Credentials, read_secret},
    error::BrokerError,
    events::Events,
    handle::{Broker, ConnectionState},
    nats_client::NatsClient,
    refusal,
    retry::Retry,
    silence::{Silence, choose_node},
};
use crate::host;

pub const OLDEST_SERVER: &str = "2.10.27";
const DEFAULT_URL: &str = "nats://127.0.0.1:4222";

/// Whether a server's version, such as `2.11.4` or `v2.12.0-RC.1`, is new enough.
pub fn is_supported_server(version: &str) -> bool {
    is_at_least(version, OLDEST_SERVER)
}

pub(super) fn is_at_least(version: &str, least: &str) -> bool {
    let numbers = |version: &str| -> Vec<u32> {
        let parts = version.trim_start_matches('v').split(['.', '-']).take(3);
        parts.map(|part| part.parse().unwrap_or(0)).collect()
    };
    numbers(version) >= numbers(least)
}

impl Broker {
    /// Connects and creates what is missing, waiting for the broker and saying so. It fails only
    /// on an error that retrying cannot fix.
    pub async fn open(config: &Config, purpose: &str) -> Result<Self, BrokerError> {
        let broker = retry_unless_fatal(|| Self::connect(config, purpose)).await?;
        retry_unless_fatal(|| broker.create_missing(config)).await?;
        Ok(broker)
    }

    /// Tries once to connect. `purpose` names the connection to the broker's operator.
    pub async fn connect(config: &Config, purpose: &str) -> Result<Self, BrokerError> {
        Self::dial(&config.nats, &Subjects::new(&config.name), purpose).await
    }

    /// A connection of its own to the same broker, waiting for it.
    pub async fn fork(&self, purpose: &str) -> Result<Self, BrokerError> {
        retry_unless_fatal(|| Self::dial(&self.shared.nats, self.subjects(), purpose)).await
    }

    async fn dial(nats: &Nats, subjects: &Subjects, purpose: &str) -> Result<Self, BrokerError> {
        if let Some(transport) = host::simulated().map(|host| host.connect()) {
            let unreachable = || BrokerError::Unreachable("cannot reach the broker".into());
            let transport = transport.ok_or_else(unreachable)?;
            let events = Events { disconnects: transport.disconnects(), ..Events::default() };
            let link = NatsClient::Simulated(transport);
            return Ok(Self::over(link, nats, subjects, events.into(), Arc::default()));
        }
        let servers = servers(nats)?;
        let events = Arc::new(Events::of(subjects));
        let (listener, name) = (events.clone(), format!("{} {purpose}", subjects.name()));
        let silence = Arc::default();
        let (chooser, watcher, watched) = (Arc::clone(&silence), events.clone(), name.clone());
        let options = with_tls(signing_in(nats, &servers)?, nats)
            .name(&name)
            // A silent connection is noticed after three pings: well within half a lease.
            .ping_interval(Duration::from_secs(1))
            .connection_timeout(Duration::from_secs(2))
            .reconnect_delay_callback(|tries| {
                Duration::from_millis(25 * tries.saturating_sub(1).min(10) as u64)
            })
            .reconnect_to_server_callback(move |nodes, _| {
                watcher.note_reconnects(&nodes, &watched);
                std::future::ready(choose_node(&chooser, &nodes))
            })
            .event_callback(move |event| {
                listener.handle(event, &name);
                std::future::ready(())
            });
        let servers = without_credentials(servers)?;
        let client =
            options.connect(&servers).await.map_err(|error| connect_error(&error, &servers))?;
        check_version(&client.server_info().version)?;
        let broker = Self::over(NatsClient::Nats(client), nats, subjects, events, silence);
        broker.check_max_payload()?;
        Ok(broker)
    }

    fn over(
        client: NatsClient,
        nats: &Nats,
        subjects: &Subjects,
        events: Arc<Events>,
        silence: Arc<Mutex<Silence>>,
    ) -> Self {
        let api_prefix = match &nats.domain {
            Some(domain) => format!("$JS.{domain}.API"),
            None => "$JS.API".into(),
        };
        let shared = ConnectionState {
            nats: nats.clone(),
            subjects: subjects.clone(),
            api_prefix,
            events,
            silence,
            claimants: Mutex::default(),
        };
        Self { client, shared: Arc::new(shared), timeout: Duration::from_secs(5) }
    }
}

async fn retry_unless_fatal<T, F: Future<Output = Result<T, BrokerError>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T, BrokerError> {
    let mut retry = Retry::new("waiting for the broker");
    loop {
        match attempt().await {
            Err(error) if !error.is_fatal() => retry.failed(&error).await,
            settled => return settled,
        }
    }
}

fn bad_url(cause: impl std::fmt::Display) -> BrokerError {
    // The URL itself may hold a password.
    BrokerError::Unusable(format!(
        "the broker's URL is not valid ({cause}); write nats://HOST:PORT"
    ))
}

fn servers(nats: &Nats) -> Result<Vec<ServerAddr>, BrokerError> {
    let mut lists = nats.urls.iter().map(read_secret).collect::<Result<Vec<_>, _>>()?;
    if lists.is_empty() {
        lists.push(DEFAULT_URL.into());
    }
    let urls = lists.iter().flat_map(|list| list.split(','));
    urls.map(|url| url.trim().parse().map_err(bad_url)).collect()
}

/// Removes credentials from the addresses, because the client logs them.
fn without_credentials(servers: Vec<ServerAddr>) -> Result<Vec<ServerAddr>, BrokerError> {
    let bare = |server: ServerAddr| {
        let mut url = server.into_inner();
        url.set_password(None).and(url.set_username("")).map_err(|()| bad_url("it has no host"))?;
        ServerAddr::from_url(url).map_err(bad_url)
    };
    servers.into_iter().map(bare).collect()
}

/// Reads the credentials now, and again for each connect.
fn signing_in(nats: &Nats, first: &[ServerAddr]) -> Result<ConnectOptions, BrokerError> {
    let (last, nats) = (Mutex::new((Credentials::read(nats, first)?, true)), nats.clone());
    Ok(ConnectOptions::with_auth_callback(move |nonce| {
        let (credentials, is_current) = &mut *last.lock().unwrap_or_else(PoisonError::into_inner);
        match servers(&nats).and_then(|servers| Credentials::read(&nats, &servers)) {
            Ok(new) => (*credentials, *is_current) = (new, true),
            Err(error) => {
                if std::mem::take(is_current) {
                    tracing::warn!(%error, "signing in with the credentials that were last read");
                }
            }
        }
        std::future::ready(credentials.answer(&nonce))
    }))
}

/// The client reads these files for each connect.
fn with_tls(mut options: ConnectOptions, nats: &Nats) -> ConnectOptions {
    let Some(tls) = &nats.tls else { return options };
    if tls.handshake_first {
        options = options.tls_first();
    }
    if let Some(ca) = &tls.ca {
        options = options.add_root_certificates(ca.clone());
    }
    if let Some(identity) = &tls.identity {
        options = options.add_client_certificate(identity.cert.clone(), identity.key.clone());
    }
    options.require_tls(true)
}

fn connect_error(error: &ConnectError, servers: &[ServerAddr]) -> BrokerError {
    let places: Vec<_> = servers.iter().map(|at| format!("{}:{}", at.host(), at.port())).collect();
    let (places, text) = (places.join(", "), error.to_string());
    let kind = if is_tls_refusal(error) { ConnectErrorKind::Tls } else { error.kind() };
    if let Some(advice) = refusal::explain(&text) {
        let message = format!("cannot connect to {places}: {advice}");
        // Room for a connection comes free when another client leaves.
        return match text.contains("connections exceeded") {
            true => BrokerError::Unreachable(message),
            false => BrokerError::Unusable(message),
        };
    }
    match kind {
        ConnectErrorKind::Configuration => bad_url("Keylane does not speak WebSocket"),
        ConnectErrorKind::Tls => BrokerError::Unusable(format!(
            "TLS with the broker at {places} failed ({error}); check nats.tls"
        )),
        // Such a server says nothing until the client begins TLS, and hangs up after a while.
        _ if kind == ConnectErrorKind::TimedOut || text.contains("expected INFO, got nothing") => {
            BrokerError::Unreachable(format!(
                "cannot reach the broker at {places} ({error}); check that it runs there, and if \
                 it has `handshake_first`, set that in nats.tls too"
            ))
        }
        _ => BrokerError::Unreachable(format!(
            "cannot reach the broker at {places} ({error}); start it, as `keylane dev` does, or \
             name it with --nats"
        )),
    }
}

/// The client calls most refused certificates, ours or the server's, an I/O error.
fn is_tls_refusal(error: &ConnectError) -> bool {
    let io =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    io.and_then(|io| io.get_ref()).is_some_and(|cause| cause.is::<rustls::Error>())
}

fn check_version(version: &str) -> Result<(), BrokerError> {
    if is_supported_server(version) {
        return Ok(());
    }
    Err(BrokerError::Unusable(format!(
        "the broker is nats-server {version}, and Keylane needs {OLDEST_SERVER} or newer; get one \
         from https://github.com/nats-io/nats-server/releases or with `brew install nats-server`"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        for version in ["2.10.27", "v2.11.0", "2.12.0-RC.1", "3.0.0"] {
            assert!(is_supported_server(version), "{version}");
        }
        for version in ["2.9.10", "2.10.9", "2.10.26", ""] {
            assert!(!is_supported_server(version), "{version}");
        }
    }
}
