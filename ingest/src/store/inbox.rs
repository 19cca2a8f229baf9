//! The broker's side of storing: a connection that may not exist yet, and packs into INBOX.

use std::time::Duration;

use futures_util::future::try_join_all;
use keylane_model::{
    Body, Event, ObjectStore, codec,
    limits::{INLINE_BODY, PACK_BYTES},
    subjects::Asset,
};
use keylane_service::{
    broker::{Broker, BrokerError, Expect, Retry},
    random::new_object,
    service::Service,
};
use tokio::sync::watch;

use crate::pack;

/// At least what the broker adds to each chunk of a body.
const CHUNK_OVERHEAD: u64 = 160;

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
        link.transpose()?.filter(Broker::is_connected).ok_or_else(BrokerError::disconnected)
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
                _ = disconnects.changed() => return Err(BrokerError::disconnected()),
            }
        }
        Ok(())
    }

    /// Tries until the events are stored, without repeating a pack that already is.
    pub async fn store_with_retries(
        &self,
        mut events: &[Event],
        service: &Service,
        mut failed: impl FnMut(),
    ) {
        let mut retry = Retry::new("the broker cannot take events yet");
        loop {
            events = &events[self.store_fitting(events, service, &mut failed).await..];
            if events.is_empty() {
                return;
            }
            failed();
            retry.failed("BODIES is full").await;
        }
    }

    /// Stores events from the first on, and returns how many. It stops at a body for which BODIES
    /// has no room now, and outlasts every other failure.
    pub async fn store_fitting(
        &self,
        events: &[Event],
        service: &Service,
        mut failed: impl FnMut(),
    ) -> usize {
        let mut retry = Retry::new("the broker cannot take events yet");
        let (mut stored, mut tries) = (0, 0u64);
        while let Some(pack) = pack::split(&events[stored..]).next() {
            let error = match self.store_start(pack).await {
                Ok(0) => break,
                Ok(count) => {
                    (stored, tries) = (stored + count, 0);
                    continue;
                }
                Err(error) => error,
            };
            tries += 1;
            failed();
            retry.failed(&error).await;
            if error.is_full() {
                // Each try uploads the large bodies again.
                let bytes: u64 = pack.iter().map(pack::weight).sum();
                tokio::time::sleep(Duration::from_millis(100 * (bytes >> 20))).await;
            }
            // A leader election gives the same error and ends by itself, so only every fourth try
            // recreates streams.
            if error.may_lack_stream() && tries % 4 == 0 {
                let created = self.broker().await.create_deleted(&service.config()).await;
                if let Err(error) = created {
                    retry.failed(&error).await;
                }
            }
        }
        stored
    }

    /// Tries once to store as many of a pack's first events as BODIES has room for.
    async fn store_start(&self, pack: &[Event]) -> Result<usize, BrokerError> {
        let mut fitting = pack.len();
        if pack.iter().any(|event| room_in_bodies(event) > 0) {
            let broker = self.connected().await?;
            let stream = broker.subjects().stream(Asset::Objects(ObjectStore::Bodies));
            let info = broker.stream_info(&stream).await?;
            let (mut bytes, cap) = (info.state.bytes, info.cap().unwrap_or(u64::MAX));
            if room_in_bodies(&pack[0]) > cap {
                return self.store(&[without_body(&pack[0], cap)]).await.map(|()| 1);
            }
            let fits = pack.iter().map(room_in_bodies).take_while(|&room| {
                bytes += room;
                room == 0 || bytes <= cap
            });
            fitting = fits.count();
        }
        self.store(&pack[..fitting]).await.map(|()| fitting)
    }
}

fn room_in_bodies(event: &Event) -> u64 {
    match event.body.size() {
        size if size <= INLINE_BODY as u64 => 0,
        size => size + CHUNK_OVERHEAD * size.div_ceil(PACK_BYTES as u64),
    }
}

/// An event whose body is larger than all of BODIES. It ends as a dead letter that says so.
fn without_body(event: &Event, cap: u64) -> Event {
    let why = format!(
        "its body of {} bytes can never fit BODIES, whose cap is {cap}, and was dropped; raise \
         that cap or lower ingest.max_body, then send it again",
        event.body.size()
    );
    Event { body: Body::default(), flaw: Some(why), ..event.clone() }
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
