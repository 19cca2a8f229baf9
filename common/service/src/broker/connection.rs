//! Connecting: addresses, credentials, and whether the server will do.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions, ServerAddr};
use keylane_config::{Config, Nats, Secret};
use keylane_model::{limits::MIN_PAYLOAD, subjects::Subjects};
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;

use super::{
    error::BrokerError,
    events::Events,
    handle::{Broker, Connection},
    link::Link,
    retry::Retry,
    silence::{Silence, choose_node},
};
use crate::host;

pub const OLDEST_SERVER: &str = "2.10.27";
const DEFAULT_URL: &str = "nats://127.0.0.1:4222";

/// Whether a server's version, such as `2.11.4` or `v2.12.0-RC.1`, is new enough.
pub fn is_supported_server(version: &str) -> bool {
    let numbers = |version: &str| -> Vec<u32> {
        let parts = version.trim_start_matches('v').split(['.', '-']).take(3);
        parts.map(|part| part.parse().unwrap_or(0)).collect()
    };
    numbers(version) >= numbers(OLDEST_SERVER)
}

impl Broker {
    /// Connects and creates what is missing, waiting for the broker and saying so. It fails only
    /// for what waiting cannot mend.
    pub async fn open(config: &Config, purpose: &str) -> Result<Self, BrokerError> {
        let broker = retry_unless_fatal(|| Self::connect(config, purpose)).await?;
        retry_unless_fatal(|| broker.create_missing(config)).await?;
        Ok(broker)
    }

    /// One try at connecting. `purpose` names the connection to the broker's operator.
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
            let link = Link::Simulated(transport);
            return Ok(Self::over(link, nats, subjects, events.into(), Arc::default()));
        }
        let servers = servers(nats)?;
        let events = Arc::new(Events::default());
        let (listener, name) = (events.clone(), format!("{} {purpose}", subjects.name()));
        let silence = Arc::default();
        let chooser = Arc::clone(&silence);
        let options = credentials(nats, &servers)
            .await?
            .name(&name)
            // A silent connection is noticed after three pings: well within half a lease.
            .ping_interval(Duration::from_secs(1))
            .connection_timeout(Duration::from_secs(2))
            .reconnect_delay_callback(|tries| {
                Duration::from_millis(25 * tries.saturating_sub(1).min(10) as u64)
            })
            .reconnect_to_server_callback(move |nodes, _| {
                std::future::ready(choose_node(&chooser, &nodes))
            })
            .event_callback(move |event| {
                listener.handle(event, &name);
                std::future::ready(())
            });
        let servers = without_credentials(servers)?;
        let client =
            options.connect(&servers).await.map_err(|error| connect_error(&error, &servers))?;
        check_server(&client.server_info())?;
        Ok(Self::over(Link::Nats(client), nats, subjects, events, silence))
    }

    fn over(
        client: Link,
        nats: &Nats,
        subjects: &Subjects,
        events: Arc<Events>,
        silence: Arc<Mutex<Silence>>,
    ) -> Self {
        let api_prefix = match &nats.domain {
            Some(domain) => format!("$JS.{domain}.API"),
            None => "$JS.API".into(),
        };
        let shared = Connection {
            nats: nats.clone(),
            subjects: subjects.clone(),
            api_prefix,
            events,
            silence,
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

fn read(secret: &Secret) -> Result<String, BrokerError> {
    let value = secret.read().map_err(|error| BrokerError::Unusable(format!("[nats]: {error}")))?;
    Ok(value.expose_secret().to_owned())
}

fn bad_url(cause: impl std::fmt::Display) -> BrokerError {
    // The URL itself may hold a password.
    BrokerError::Unusable(format!(
        "the broker's URL is not valid ({cause}); write nats://HOST:PORT"
    ))
}

fn servers(nats: &Nats) -> Result<Vec<ServerAddr>, BrokerError> {
    let mut lists = nats.urls.iter().map(read).collect::<Result<Vec<_>, _>>()?;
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

async fn credentials(nats: &Nats, servers: &[ServerAddr]) -> Result<ConnectOptions, BrokerError> {
    let mut options = ConnectOptions::new();
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let in_url = servers.iter().find_map(|server| Some((server.username()?, server.password())));
    match (&nats.user, in_url) {
        (Some(user), _) => {
            let password = nats.password.as_ref().map(read).transpose()?;
            options = options.user_and_password(read(user)?, password.unwrap_or_default());
        }
        (None, Some((user, Some(password)))) => {
            options = options.user_and_password(decode(user), decode(password));
        }
        (None, Some((token, None))) => options = options.token(decode(token)),
        (None, None) => {}
    }
    if let Some(token) = &nats.token {
        options = options.token(read(token)?);
    }
    if let Some(seed) = &nats.nkey {
        options = options.nkey(read(seed)?);
    }
    if let Some(path) = &nats.creds {
        options = options.credentials_file(path).await.map_err(|error| {
            BrokerError::Unusable(format!("cannot use nats.creds {}: {error}", path.display()))
        })?;
    }
    if let Some(tls) = &nats.tls {
        options = options.require_tls(true);
        if let Some(ca) = &tls.ca {
            options = options.add_root_certificates(ca.clone());
        }
        if let Some(identity) = &tls.identity {
            options = options.add_client_certificate(identity.cert.clone(), identity.key.clone());
        }
    }
    Ok(options)
}

fn connect_error(error: &ConnectError, servers: &[ServerAddr]) -> BrokerError {
    let places: Vec<_> = servers.iter().map(|at| format!("{}:{}", at.host(), at.port())).collect();
    let places = places.join(", ");
    match if is_tls_refusal(error) { ConnectErrorKind::Tls } else { error.kind() } {
        ConnectErrorKind::Configuration => bad_url("Keylane does not speak WebSocket"),
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            BrokerError::Unusable(format!(
                "the broker at {places} refused the credentials ({error}); \
                 check creds, nkey, user, password or token under [nats]"
            ))
        }
        ConnectErrorKind::Tls => BrokerError::Unusable(format!(
            "TLS with the broker at {places} failed ({error}); check nats.tls"
        )),
        _ => BrokerError::Unreachable(format!(
            "cannot reach the broker at {places} ({error}); start it, or name it with --nats"
        )),
    }
}

/// The client calls most refused certificates, ours or the server's, an I/O error.
fn is_tls_refusal(error: &ConnectError) -> bool {
    let io =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    io.and_then(|io| io.get_ref()).is_some_and(|cause| cause.is::<rustls::Error>())
}

fn check_server(server: &async_nats::ServerInfo) -> Result<(), BrokerError> {
    if !is_supported_server(&server.version) {
        return Err(BrokerError::Unusable(format!(
            "the broker is nats-server {}, and Keylane needs {OLDEST_SERVER} or newer; get one from \
             https://github.com/nats-io/nats-server/releases or with `brew install nats-server`",
            server.version
        )));
    }
    if server.max_payload < MIN_PAYLOAD {
        return Err(BrokerError::Unusable(format!(
            "the broker's max_payload is {} bytes; raise it to at least {MIN_PAYLOAD}",
            server.max_payload
        )));
    }
    Ok(())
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
