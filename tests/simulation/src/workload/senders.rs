//! Events: from outside, and from actions that feed their own source.

use keylane_model::{
    Body, DEFAULT_POOL, Event, Input, ObjectRef, ObjectStore, codec, header, wire::Task,
};
use serde::{Deserialize, Serialize};

use super::EDGE_POOL;
use crate::world::World;

/// Headers for the checkers: an event's place in INBOX, and that it was a dead letter.
pub const SERIAL: &str = "serial";
pub const REPLAYED: &str = "replayed";
pub const BAD_POOL: &str = "not a pool";

/// A body. Its defaults are those of the config's templates.
#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct Payload {
    pub parts: Vec<u32>,
    pub skip: bool,
    pub version: u32,
    pub value: u32,
    pub by: u32,
    pub delay: u32,
    pub pool: String,
    pub scale: f64,
    /// Its action sends two more like it.
    pub echo: bool,
}

impl Default for Payload {
    fn default() -> Self {
        let (skip, version, value, by, delay, scale, echo) = Default::default();
        let (parts, pool) = (vec![0], DEFAULT_POOL.into());
        Self { parts, skip, version, value, by, delay, pool, scale, echo }
    }
}

impl World {
    pub(super) fn send_burst(&mut self) {
        let sources = self.workload.first.rules.routes.values().map(|rule| rule.source.clone());
        let source = self.dice.any(sources).expect("there are routes");
        let source = if self.dice.percent(3) { "nowhere" } else { &source };
        let mut events = Vec::new();
        for _ in 0..self.dice.pick(&[1, 1, 3, 7]) {
            let payload = self.payload();
            events.push(self.event(source, &payload));
        }
        if self.dice.percent(15) {
            events.iter_mut().for_each(|event| self.store_body(event));
        } else if self.dice.percent(20) {
            // Ingest missed the ack, or the sender delivers again.
            let (again, pause) = (events.clone(), self.dice.millis(0..2500));
            self.after(pause, |world| world.store_events(again));
        }
        self.store_events(events);
    }

    /// An action has succeeded.
    pub fn echo(&mut self, task: &Task) {
        let Input { event, .. } = codec::decode(&task.inputs[0]).expect("the leader encoded it");
        let Body::Inline(body) = &event.body else { return };
        let Some(payload) = serde_json::from_slice(body).ok().filter(|it: &Payload| it.echo) else {
            return;
        };
        let mut events =
            vec![self.event(&event.source, &payload), self.event(&event.source, &payload)];
        for event in &mut events {
            event.headers.push((header::CAUSE.into(), task.cause.to_string()));
        }
        self.store_events(events);
    }

    fn payload(&mut self) -> Payload {
        let dice = &mut self.dice;
        let by = dice.within(0..3);
        Payload {
            parts: (0..dice.within(0..4)).collect(),
            skip: dice.percent(20),
            version: self.now.as_secs() as u32 + dice.within(0..4),
            // Writers that insist on their own value fight.
            value: if dice.percent(70) { by } else { dice.within(0..3) },
            by,
            delay: dice.pick(&[0, 200, 1500]),
            pool: dice.pick(&[DEFAULT_POOL, DEFAULT_POOL, EDGE_POOL, EDGE_POOL, BAD_POOL]).into(),
            scale: dice.pick(&[-7.0, -2.0, -1.0, 0.5, 1.0, 1.0, 2.0, 5.0]),
            echo: dice.percent(2),
        }
    }

    fn event(&mut self, source: &str, payload: &Payload) -> Event {
        self.workload.ids += 1;
        Event {
            source: source.into(),
            id: format!("e{}", self.workload.ids),
            key: Some(format!("k{}", self.dice.within(0..self.workload.keys))),
            headers: vec![(header::CONTENT_TYPE.into(), "application/json".into())],
            body: Body::Inline(serde_json::to_vec(payload).expect("plain data").into()),
            received: self.true_time(),
            wait: self.dice.percent(10).then_some(self.workload.ids),
            ..Event::default()
        }
    }

    fn store_body(&mut self, event: &mut Event) {
        let object = ObjectRef { store: ObjectStore::Bodies, name: self.dice.nonce() };
        self.broker.objects.insert(object, self.broker.body(&event.body).into_iter().collect());
        event.body = Body::Object { object, len: event.body.size() };
    }

    fn store_events(&mut self, mut events: Vec<Event>) {
        for event in &mut events {
            self.workload.stored += 1;
            event.headers.push((SERIAL.into(), self.workload.stored.to_string()));
            trace!(self, "INBOX {}: {} to {}", self.broker.inbox.last + 1, event.id, event.source);
        }
        self.append(|broker| &mut broker.inbox, events);
    }
}
