//! The broker, as Keylane uses it.
//!
//! This speaks JetStream's API over plain requests, since Keylane needs what async-nats's layer
//! hides: the server's own error codes, messages that the client cannot parse, and time-outs that
//! it sets call by call.

mod api;
mod assets;
mod caps;
mod connection;
mod error;
mod message;
mod objects;
mod presence;
mod reader;
mod retry;
mod silence;

use std::{sync::Arc, time::Duration};

pub use api::{Expect, Lookup, StreamInfo, StreamState};
pub use connection::{OLDEST_SERVER, is_supported_server};
pub use error::{BrokerError, code};
use keylane_config::Nats;
use keylane_model::subjects::Subjects;
pub use message::StoredMessage;
pub use presence::ANNOUNCE_EVERY;
pub use reader::Reader;
pub use retry::Retry;

/// One connection to the broker, for one pipeline. Clones share it; it reconnects for ever.
#[derive(Clone)]
pub struct Broker {
    client: async_nats::Client,
    shared: Arc<Shared>,
    timeout: Duration,
}

struct Shared {
    nats: Nats,
    subjects: Subjects,
    api_prefix: String,
    events: Arc<connection::Events>,
    silence: Arc<std::sync::Mutex<silence::Silence>>,
}

impl Broker {
    pub fn client(&self) -> &async_nats::Client {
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
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// Changes each time that the connection drops.
    pub fn disconnects(&self) -> tokio::sync::watch::Receiver<u64> {
        self.shared.events.disconnects.subscribe()
    }
}
