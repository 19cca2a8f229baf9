//! The handle that every call to the broker goes through.

use std::{sync::Arc, time::Duration};

use keylane_config::Nats;
use keylane_model::{limits::MIN_PAYLOAD, subjects::Subjects};

use super::{
    error::BrokerError, events::Events, leader_proof::Claimants, nats_client::NatsClient,
    silence::Silence,
};

/// One connection to the broker, for one pipeline. Clones share it; it reconnects for ever.
#[derive(Clone)]
pub struct Broker {
    pub(super) client: NatsClient,
    pub(super) shared: Arc<ConnectionState>,
    pub(super) timeout: Duration,
}

pub(super) struct ConnectionState {
    pub nats: Nats,
    pub subjects: Subjects,
    pub api_prefix: String,
    pub events: Arc<Events>,
    pub silence: Arc<std::sync::Mutex<Silence>>,
    pub claimants: std::sync::Mutex<Claimants>,
}

impl Broker {
    pub fn client(&self) -> &NatsClient {
        &self.client
    }

    pub fn subjects(&self) -> &Subjects {
        &self.shared.subjects
    }

    /// The same connection, with another time-out for each request. The default is 5 s.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub fn is_connected(&self) -> bool {
        self.client.is_connected()
    }

    /// Fails while the connection is down. The client would queue a message and send it later, when
    /// it may no longer be wanted.
    pub fn require_connection(&self) -> Result<(), BrokerError> {
        self.is_connected().then_some(()).ok_or_else(BrokerError::disconnected)
    }

    /// The server sends an account's or a user's own limit only after connecting, so this check is
    /// reliable only once a request has been answered.
    pub(super) fn check_max_payload(&self) -> Result<(), BrokerError> {
        match self.client.max_payload() {
            MIN_PAYLOAD.. => Ok(()),
            most => Err(BrokerError::Unusable(format!(
                "the broker's max_payload is {most} bytes; \
                 raise it to at least {MIN_PAYLOAD} for the server, the account and the user"
            ))),
        }
    }

    /// Changes each time that the connection drops.
    pub fn disconnects(&self) -> tokio::sync::watch::Receiver<u64> {
        self.shared.events.disconnects.subscribe()
    }
}
