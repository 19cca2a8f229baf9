//! Moves the spool's events to INBOX, each key's in order.
//!
//! An event whose body has no room in BODIES is parked, and so is each later event that shares a
//! key with a parked one. All others pass them. Parked events leave in their own order.

use std::{collections::HashSet, io, sync::Arc, time::Duration};

use keylane_model::{Digest, Event};
use keylane_service::{broker::Retry, service::Service};
use tokio::time::{Instant, sleep_until};

use super::{
    held_keys::{HeldKeys, KeyFinder},
    inbox::Inbox,
    shared_spool::{DRAIN_BYTES, SharedSpool},
};
use crate::{blocking, log_throttle::LogThrottle, spool::Prefix};

/// How often BODIES is looked at while the first parked event does not fit.
const ROOM_CHECK_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Drain {
    spool: Arc<SharedSpool>,
    inbox: Inbox,
    service: Service,
    /// Known once an event had to be compared with the parked ones, and until none is parked.
    held: Option<(Arc<KeyFinder>, HeldKeys)>,
    front: Option<ParkedFront>,
    next_room_check: Instant,
    parking: LogThrottle,
}

/// The oldest parked events, read from the spool and still in it.
struct ParkedFront {
    events: Vec<Event>,
    prefix: Prefix,
    /// How many of them are in INBOX.
    stored: usize,
}

impl Drain {
    pub fn new(spool: Arc<SharedSpool>, inbox: Inbox, service: Service) -> Self {
        let (next_room_check, parking) = (Instant::now(), LogThrottle::default());
        Self { spool, inbox, service, held: None, front: None, next_room_check, parking }
    }

    /// Runs for ever.
    pub async fn run(mut self) {
        let mut retry = Retry::new("cannot read the spool");
        let unconfirmed = LogThrottle::default();
        loop {
            if let Some((pending, prefix)) = self.spool.take_pending() {
                match pending.await {
                    Ok(()) => self.remove_incoming(prefix).await,
                    Err(error) if unconfirmed.is_due() => {
                        tracing::warn!(%error, "the broker never confirmed some events, so they are sent again");
                    }
                    Err(_) => {}
                }
            } else if let Err(error) = self.step().await {
                self.spool.set_flowing(false);
                retry.failed(&error).await;
            }
        }
    }

    /// Stores some events of each queue, or waits until there may be some to store.
    async fn step(&mut self) -> io::Result<()> {
        let level = self.spool.level();
        if level.has_parked && Instant::now() >= self.next_room_check {
            self.store_parked().await?;
        }
        if level.has_incoming {
            self.store_incoming().await?;
        } else if !level.has_parked {
            self.spool.filled().await;
        } else if Instant::now() < self.next_room_check {
            self.spool.set_flowing(false);
            tokio::select! {
                () = self.spool.filled() => {}
                () = sleep_until(self.next_room_check) => {}
            }
        }
        Ok(())
    }

    /// Stores events from the first on, until one has no room for its body. Returns how many.
    async fn store_fitting(&self, events: &[Event]) -> usize {
        self.inbox.store_fitting(events, &self.service, || self.spool.set_flowing(false)).await
    }

    async fn remove_incoming(&self, prefix: Prefix) {
        self.spool.set_flowing(true);
        self.spool.access(move |spool| spool.incoming.remove(prefix)).await;
    }

    async fn store_parked(&mut self) -> io::Result<()> {
        let front = match self.front.take() {
            Some(front) => Some(front),
            None => (self.spool.access(|spool| spool.parked.peek(DRAIN_BYTES)).await?)
                .map(|(events, prefix)| ParkedFront { events, prefix, stored: 0 }),
        };
        if let Some(mut front) = front {
            let stored = self.store_fitting(&front.events[front.stored..]).await;
            front.stored += stored;
            self.held.iter_mut().for_each(|(_, held)| held.note_stored(stored));
            if front.stored < front.events.len() {
                (self.front, self.next_room_check) =
                    (Some(front), Instant::now() + ROOM_CHECK_EVERY);
            } else {
                self.spool.set_flowing(true);
                self.spool.access(move |spool| spool.parked.remove(front.prefix)).await;
            }
        }
        self.held.take_if(|_| !self.spool.level().has_parked);
        Ok(())
    }

    async fn store_incoming(&mut self) -> io::Result<()> {
        let peeked = self.spool.access(|spool| spool.incoming.peek(DRAIN_BYTES)).await?;
        let Some((mut events, prefix)) = peeked else { return Ok(()) };
        if !self.spool.level().has_parked {
            events.drain(..self.store_fitting(&events).await);
        }
        if !events.is_empty() {
            let waiting = self.store_passing(events).await?;
            self.park(waiting).await;
        }
        self.remove_incoming(prefix).await;
        Ok(())
    }

    /// Stores the events that may pass the parked ones. Returns the others, each with its keys.
    async fn store_passing(&mut self, events: Vec<Event>) -> io::Result<Vec<(Event, Vec<Digest>)>> {
        self.learn_held_keys().await?;
        let (finder, held) = self.held.as_ref().expect("just learnt");
        let mut rest = with_keys(finder.clone(), events).await;
        let mut waiting: Vec<(Event, Vec<Digest>)> = Vec::new();
        while !rest.is_empty() {
            let mut behind =
                HashSet::<Digest>::from_iter(waiting.iter().flat_map(|it| it.1.clone()));
            let passes = Vec::from_iter(rest.iter().map(|(_, keys)| {
                let waits = held.holds_any(keys) || keys.iter().any(|key| behind.contains(key));
                behind.extend(keys.iter().filter(|_| waits));
                !waits
            }));
            let passing = Vec::from_iter((0..rest.len()).filter(|&at| passes[at]));
            let events = Vec::from_iter(passing.iter().map(|&at| rest[at].0.clone()));
            // An event that found no room waits too, so those after it are judged again.
            let unstored = passing.get(self.store_fitting(&events).await).copied();
            let judged = rest.drain(..unstored.map_or(rest.len(), |at| at + 1)).enumerate();
            let left = judged.filter(|&(at, _)| !passes[at] || Some(at) == unstored);
            waiting.extend(left.map(|(_, event)| event));
        }
        Ok(waiting)
    }

    /// Goes on until the events are parked, or stored after all.
    async fn park(&mut self, waiting: Vec<(Event, Vec<Digest>)>) {
        let (mut events, mut keys): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
        let mut retry = Retry::new("cannot write to the spool");
        while !events.is_empty() {
            let copy = events.clone();
            let Err(error) = self.spool.access(move |spool| spool.parked.append(&copy)).await
            else {
                if let Some((_, held)) = &mut self.held {
                    keys.iter().for_each(|keys| held.note_parked(keys));
                }
                if self.parking.is_due() {
                    tracing::warn!(
                        "BODIES is full, so large bodies and their keys wait in the spool"
                    );
                }
                return;
            };
            // A full disk must be able to drain, though nothing passes meanwhile.
            self.spool.set_flowing(false);
            let read = self.store_parked().await;
            if !self.spool.level().has_parked {
                let stored = self.store_fitting(&events).await;
                events.drain(..stored);
                keys.drain(..stored);
            }
            retry.failed(&read.err().unwrap_or(error)).await;
        }
    }

    /// Reads all parked events for their keys, unless those are known under the config in force.
    async fn learn_held_keys(&mut self) -> io::Result<()> {
        let config = self.service.config();
        if self.held.as_ref().is_some_and(|(finder, _)| finder.config.rules == config.rules) {
            return Ok(());
        }
        let finder = Arc::new(blocking::run(move || KeyFinder::new(config)).await);
        let mut held = HeldKeys::default();
        for file in 0.. {
            let read = self.spool.access(move |spool| spool.parked.read_file(file)).await?;
            let Some(events) = read else { break };
            with_keys(finder.clone(), events).await.iter().for_each(|it| held.note_parked(&it.1));
        }
        held.note_stored(self.front.as_ref().map_or(0, |front| front.stored));
        self.held = Some((finder, held));
        Ok(())
    }
}

async fn with_keys(finder: Arc<KeyFinder>, events: Vec<Event>) -> Vec<(Event, Vec<Digest>)> {
    blocking::run(move || {
        let keys = Vec::from_iter(events.iter().map(|event| finder.keys(event)));
        events.into_iter().zip(keys).collect()
    })
    .await
}
