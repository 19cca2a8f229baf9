//! The broker's side of storing: a connection that may not exist yet, and packs into INBOX.

use std::time::Duration;

use futures_util::future::try_join_all;
use keylane_model::{Body, Event, ObjectStore, codec, limits::INLINE_BODY, subjects::Asset};
use keylane_service::{
    broker::{Broker, BrokerError, Expect, Retry},
    random::new_object,
    service::Service,
};
use tokio::sync::watch;

use crate::pack;

#[derive(Clone)]
pub(crate) struct Inbox {
    /// `None` during the first try at connecting.
    link: watch::Sender<Option<Result<Broker, BrokerError>>>,
}

impl Inbox {
    pub fn new() -> Self {
        Self { link: watch::Sender::new(None) }
    }

    /// Connects and creates missing streams. A fatal error is returned only on the first try. After
    /// that, senders rely on this ingest, so it keeps spooling and retrying.
    pub async fn connect(&self, service: &Service) -> Result<Broker, BrokerError> {
        let mut retry = Retry::new("waiting for the broker");
        loop {
            let config = service.config();
            let opened = async {
                let broker = Broker::connect(&config, "ingest").await?;
                broker.create_missing(&config).await?;
                Ok::<_, BrokerError>(broker)
            };
            let opened = opened.await;
            let first = self.link.send_replace(Some(opened.clone())).is_none();
            match opened {
                Err(error) if !(first && error.is_fatal()) => retry.failed(&error).await,
                settled => return settled,
            }
        }
    }

    /// The connection, once there has been one. It reconnects by itself.
    pub async fn broker(&self) -> Broker {
        let mut link = self.link.subscribe();
        loop {
            if let Some(Ok(broker)) = &*link.borrow_and_update() {
                return broker.clone();
            }
            link.changed().await.expect("`self` holds the sender");
        }
    }

    /// Fails at once while the connection is down.
    pub async fn connected(&self) -> Result<Broker, BrokerError> {
        let mut link = self.link.subscribe();
        let link = link.wait_for(Option::is_some).await.ok().and_then(|link| link.clone());
        link.transpose()?.filter(Broker::is_connected).ok_or_else(disconnected)
    }

    /// Tries once to store the events. After an error, some or all of them may still have been
    /// stored.
    pub async fn store(&self, events: &[Event]) -> Result<(), BrokerError> {
        let broker = self.connected().await?;
        let mut disconnects = broker.disconnects();
        for events in pack::split(events) {
            tokio::select! {
                biased;
                stored = store_pack(&broker, events) => stored?,
                _ = disconnects.changed() => return Err(disconnected()),
            }
        }
        Ok(())
    }

    /// Tries until the events are stored, without repeating a pack that already is.
    pub async fn store_with_retries(
        &self,
        events: &[Event],
        service: &Service,
        mut failed: impl FnMut(),
    ) {
        let mut retry = Retry::new("the broker cannot take events yet");
        for events in pack::split(events) {
            let bytes: u64 = events.iter().map(pack::weight).sum();
            for tries in 1u64.. {
                let Err(error) = self.store(events).await else { break };
                failed();
                retry.failed(&error).await;
                if error.is_full() {
                    // Each try uploads the large bodies again.
                    tokio::time::sleep(Duration::from_millis(100 * (bytes >> 20))).await;
                }
                // A leader election gives the same error and ends by itself, so only every fourth
                // try recreates streams.
                if error.may_lack_stream() && tries % 4 == 0 {
                    let created = self.broker().await.create_deleted(&service.config()).await;
                    if let Err(error) = created {
                        retry.failed(&error).await;
                    }
                }
            }
        }
    }
}

/// Fails while the connection is down. The client would queue the message and send it later, when
/// it may no longer be wanted.
pub(crate) fn require_connection(broker: &Broker) -> Result<(), BrokerError> {
    broker.is_connected().then_some(()).ok_or_else(disconnected)
}

pub(crate) fn disconnected() -> BrokerError {
    BrokerError::Unreachable("the connection to the broker is down".into())
}

/// Adds the stream's name to an error, because the broker does not say which stream is full.
fn with_stream_name(mut error: BrokerError, broker: &Broker, asset: Asset) -> BrokerError {
    if let BrokerError::Api { description, .. } = &mut error {
        *description = format!("{description} in {}", broker.subjects().stream(asset));
    }
    error
}

async fn store_pack(broker: &Broker, events: &[Event]) -> Result<(), BrokerError> {
    let store = async |events: &[Event]| {
        let pack = codec::encode(events);
        let stored = broker.store(&broker.subjects().ingest(), pack, Expect::Anything).await;
        stored.map(drop).map_err(|error| with_stream_name(error, broker, Asset::Inbox))
    };
    if events.iter().all(|event| event.body.size() <= INLINE_BODY as u64) {
        return store(events).await;
    }
    // Use new object names on each try. An earlier try may have been stored and run, and its
    // objects deleted.
    let (mut events, mut objects, mut puts) = (events.to_vec(), Vec::new(), Vec::new());
    for event in &mut events {
        if let Body::Inline(body) = &event.body
            && body.len() > INLINE_BODY
        {
            let object = new_object(ObjectStore::Bodies);
            objects.push(object);
            puts.push(broker.put_object(object, body.clone()));
            event.body = Body::Object { object, len: event.body.size() };
        }
    }
    let error = match try_join_all(puts).await {
        Ok(_) => match store(&events).await {
            Err(error) if error.is_full() => error,
            // Even after a time-out the pack may be stored, and need its objects.
            other => return other,
        },
        Err(error) => with_stream_name(error, broker, Asset::Objects(ObjectStore::Bodies)),
    };
    for object in objects {
        // The coordinator deletes any object that is left behind here.
        if !error.is_full() || broker.delete_object(object).await.is_err() {
            break;
        }
    }
    Err(error)
}
