//! What an endpoint works with: who calls, and the way to the active coordinator.

use std::sync::Arc;

use axum::http::StatusCode;
use keylane_config::Role;
use keylane_model::{
    Protocol, Text,
    view::{Query, Reply},
    wire::{Author, Command},
};
use keylane_service::{
    broker::Broker,
    client::{self, ClientError},
    controls::{self, ControlError, Replay},
    service::Service,
};
use serde::de::DeserializeOwned;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use super::failure::Failure;

const REQUESTS_AT_ONCE: usize = 64;
/// Each sorts up to a million events in memory.
const REPLAYS_AT_ONCE: usize = 2;

#[derive(Clone)]
pub struct Caller {
    pub name: Text,
    pub role: Role,
}

pub struct Relay {
    service: Service,
    /// Connected when it is first used.
    broker: OnceCell<Broker>,
    /// Readers have places of their own, so that they cannot keep an operator out.
    reading: Arc<Semaphore>,
    operating: Arc<Semaphore>,
    replays: Semaphore,
}

impl Relay {
    pub fn new(service: Service) -> Self {
        let [reading, operating] = [(); 2].map(|()| Arc::new(Semaphore::new(REQUESTS_AT_ONCE)));
        let replays = Semaphore::new(REPLAYS_AT_ONCE);
        Self { service, broker: OnceCell::new(), reading, operating, replays }
    }
}

pub struct Call {
    pub caller: Caller,
    pub broker: Broker,
    reason: Option<Text>,
    relay: Arc<Relay>,
    _place: OwnedSemaphorePermit,
}

impl Call {
    pub async fn begin(
        relay: Arc<Relay>,
        caller: Caller,
        reason: Option<Text>,
    ) -> Result<Self, Failure> {
        let places = match caller.role {
            Role::Read => &relay.reading,
            Role::Operate => &relay.operating,
        };
        let place = (places.clone().try_acquire_owned())
            .map_err(|_| Failure::unavailable("the console has too many requests; try again"))?;
        let config = relay.service.config();
        let broker = relay.broker.get_or_try_init(|| Broker::connect(&config, "console")).await;
        let broker = broker.map_err(Failure::unavailable)?.clone();
        if !broker.is_connected() {
            return Err(Failure::unavailable("the broker cannot be reached"));
        }
        Ok(Self { caller, broker, reason, relay, _place: place })
    }

    pub async fn ask<T: DeserializeOwned>(&self, query: Query) -> Result<T, Failure> {
        Ok(client::query_newer(&self.broker, &query).await?)
    }

    /// Fails on a coordinator of release 0.1, which would take no notice of a newer filter.
    pub async fn expect_newer(&self) -> Result<(), Failure> {
        self.ask::<Protocol>(Query::Protocol).await.map(drop)
    }

    /// No command can be sent without an author, so this is where the role is checked.
    pub fn author(&self) -> Result<Author, Failure> {
        let Caller { name, role } = &self.caller;
        match role {
            Role::Operate => {
                Ok(Author { who: name.clone(), claimed: false, reason: self.reason.clone() })
            }
            Role::Read => Err(Failure::new(
                StatusCode::FORBIDDEN,
                format!("the user {name} may only read; a control needs role = \"operate\""),
            )),
        }
    }

    pub async fn order(&self, command: Command) -> Result<Reply, Failure> {
        Ok(controls::run(&self.broker, command, &self.author()?, |_| {}).await?)
    }

    pub async fn replay(&self, replay: Replay) -> Result<Reply, Failure> {
        // A dry run sends no command.
        let author = if replay.dry_run { Author::unknown() } else { self.author()? };
        let _turn = (self.relay.replays.try_acquire())
            .map_err(|_| Failure::unavailable("other replays are under way; try again"))?;
        match controls::replay(&self.broker, replay, &author, |_| {}).await {
            // Such as for a route without `keep`.
            Err(ControlError::Client(ClientError::Refused(message))) => {
                Ok(Reply { message, ..Reply::default() })
            }
            result => Ok(result?),
        }
    }
}
