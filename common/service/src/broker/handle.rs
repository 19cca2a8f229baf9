//! The handle that every call to the broker goes through.

use std::{sync::Arc, time::Duration};

use keylane_config::Nats;
use keylane_model::subjects::Subjects;

use super::{events::Events, link::Link, silence::Silence};

/// One connection to the broker, for one pipeline. Clones share it; it reconnects for ever.
#[derive(Clone)]
pub struct Broker {
    pub(super) client: Link,
    pub(super) shared: Arc<Connection>,
    pub(super) timeout: Duration,
}

pub(super) struct Connection {
    pub nats: Nats,
    pub subjects: Subjects,
    pub api_prefix: String,
    pub events: Arc<Events>,
    pub silence: Arc<std::sync::Mutex<Silence>>,
}

impl Broker {
    pub fn client(&self) -> &Link {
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

    /// Changes each time that the connection drops.
    pub fn disconnects(&self) -> tokio::sync::watch::Receiver<u64> {
        self.shared.events.disconnects.subscribe()
    }
}
