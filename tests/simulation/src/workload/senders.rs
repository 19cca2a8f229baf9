//! Events: through the ingest, straight to INBOX, and from actions that feed their own source.

use std::time::Duration;

use async_nats::HeaderMap;
use keylane_model::{
    Body, DEFAULT_POOL, Event, header,
    wire::{Command, Target},
};
use keylane_service::transport::Outgoing;

use super::{
    config::{EDGE_POOL, MISSPELT},
    payload::{BAD_POOL, Payload},
};
use crate::{
    broker::Broker,
    check::Action,
    dice::Dice,
    plan::{DOWNTIME, Strain},
    services::INGEST,
    world::World,
};

/// One size that travels in its event, and one that becomes an object.
const LARGE: [usize; 2] = [24 << 10, 70 << 10];

impl World {
    pub fn plan_workload(&mut self) {
        trace!(self, "the config:\n{}", self.workload.files.first);
        // Other events would spoil most of the contests that a crowd's checkers can judge.
        for _ in 0..self.dice.within(if self.plan.strain.is_crowd() { 0..3 } else { 3..16 }) {
            self.during_storm(Self::send_burst);
        }
        // More than ASIDE holds, or than BODIES does.
        let (count, padding) = self.dice.pick(&[(26, LARGE[0]), (26, LARGE[0]), (20, LARGE[1])]);
        match self.plan.strain {
            Strain::Ordinary | Strain::Absence => {}
            Strain::Failures => self.during_storm(|world| world.flood("r0", 120, 0)),
            Strain::Misspelling => {
                self.during_storm(move |world| world.flood(MISSPELT, count, padding));
            }
            Strain::Tenants => self.plan_tenants(),
            Strain::Priorities => self.during_storm(|world| {
                let payload = |dice: &mut Dice| Payload {
                    priority: dice.pick(&[-1, 0, 5, 5, 5, 5]),
                    lasts: Some(20),
                    ..Payload::default()
                };
                let payloads = (0..70).map(|_| payload(&mut world.dice)).collect();
                world.spread(payloads);
            }),
            Strain::Downtime => self.at(DOWNTIME.start, |world| {
                let payloads = (0..12).map(|at| Payload { account: at % 2, ..Payload::default() });
                world.spread(payloads.collect());
            }),
            Strain::Gates => {
                for _ in 0..12 {
                    self.during_storm(Self::send_burst);
                }
                for _ in 0..40 {
                    self.during_storm(Self::decide);
                }
            }
            Strain::BusyKeys => self.plan_busy_keys(),
            Strain::Backlog => {
                let pause = Command::Pause(Target::Key("k0".into()));
                self.after(Duration::from_secs(1), |world| world.command(pause));
                self.during_storm(move |world| world.flood("r0", count, padding));
            }
        }
        self.plan_operator();
    }

    fn send_burst(&mut self) {
        let sources = self.workload.first.rules.routes.values().map(|rule| rule.source.clone());
        let source = self.dice.any(sources).expect("there are routes");
        let source = if self.dice.percent(3) { MISSPELT } else { &source };
        let large = self.dice.percent(self.plan.large);
        let padding = if large { self.dice.pick(&LARGE) } else { 0 };
        let mut events = Vec::new();
        for _ in 0..if large { 1 } else { self.dice.pick(&[1, 1, 3, 7]) } {
            let payload = self.payload();
            events.push(self.event(source, payload, padding));
        }
        if self.dice.percent(20) {
            // The sender delivers again.
            let (again, pause) = (events.clone(), self.dice.millis(0..2500));
            self.calm_from = self.calm_from.max(self.now + pause);
            self.after(pause, |world| world.post(again, false));
        }
        if self.dice.percent(30) {
            events.into_iter().for_each(|event| self.publish_directly(event));
        } else {
            self.post(events, true);
        }
    }

    /// All on one key, in requests of about 100 KB.
    fn flood(&mut self, source: &str, count: usize, padding: usize) {
        let mut event = |_| {
            let payload = Payload { parts: vec![0, 1, 2], ..Payload::default() };
            Event { key: Some("k0".into()), ..self.event(source, payload, padding) }
        };
        let events = Vec::from_iter((0..count).map(&mut event));
        for request in events.chunks(100_000 / (padding + 200)) {
            self.post(request.to_vec(), true);
        }
    }

    /// One tenant's flood comes first, and its actions may take longer. The other weighs more.
    fn plan_tenants(&mut self) {
        let (at, long) = (self.dice.millis(1000..5000), self.dice.pick(&[20, 60]));
        let of = |tenant, weight, lasts| Payload {
            tenant,
            weight,
            lasts: Some(lasts),
            ..Payload::default()
        };
        self.at(at, move |world| {
            world.spread([vec![of(1, 1, long); 45], vec![of(2, 4, 20); 75]].concat());
        });
        for tenant in 3..5 {
            let later = at + self.dice.millis(0..1500);
            self.at(later, move |world| world.spread(vec![of(tenant, 1, 20)]));
        }
    }

    /// Sends each to `r0` on a key of its own.
    pub(super) fn spread(&mut self, payloads: Vec<Payload>) {
        for payload in payloads {
            let event = self.event("r0", payload, 0);
            self.publish_directly(Event { key: Some(format!("c{}", event.id)), ..event });
        }
    }

    /// An action has succeeded.
    pub fn echo(&mut self, action: &Action) {
        let Some((source, payload)) = self.check.sent(action.seq).filter(|(_, it)| it.echo) else {
            return;
        };
        for _ in 0..2 {
            let mut event = self.event(&source, payload.clone(), 0);
            event.headers.push((header::CAUSE.into(), action.cause.to_string()));
            self.publish_directly(event);
        }
    }

    fn payload(&mut self) -> Payload {
        let dice = &mut self.dice;
        let by = dice.within(0..3);
        Payload {
            serial: 0,
            parts: (0..dice.within(0..4)).collect(),
            skip: dice.percent(20),
            version: self.now.as_secs() as u32 + dice.within(0..4),
            // Writers that insist on their own value fight.
            value: if dice.percent(70) { by } else { dice.within(0..3) },
            by,
            delay: dice.pick(&[0, 200, 1500]),
            pool: dice.pick(&[DEFAULT_POOL, DEFAULT_POOL, EDGE_POOL, EDGE_POOL, BAD_POOL]).into(),
            scale: dice.pick(&[-7.0, -2.0, -1.0, 0.5, 1.0, 1.0, 2.0, 5.0]),
            tenant: dice.within(0..3),
            weight: dice.pick(&[1, 1, 4]),
            priority: dice.pick(&[-1, 0, 0, 5]),
            account: dice.within(0..2),
            lasts: None,
            echo: dice.percent(2),
        }
    }

    pub(super) fn event(&mut self, source: &str, payload: Payload, padding: usize) -> Event {
        self.workload.ids += 1;
        let serial = self.workload.ids;
        Event {
            source: source.into(),
            id: format!("e{serial}"),
            key: Some(format!("k{}", self.dice.within(0..self.plan.keys))),
            headers: vec![(header::CONTENT_TYPE.into(), "application/json".into())],
            body: Body::Inline(Payload { serial, ..payload }.encode(padding).into()),
            received: self.true_time(),
            wait: self.dice.percent(10).then_some(serial),
            ..Event::default()
        }
    }

    /// A sender that finds no ingest, or is refused, gives up.
    pub(super) fn post(&mut self, events: Vec<Event>, is_first_delivery: bool) {
        let Some(ingest) = self.ingest.clone() else { return };
        self.workload.requests += 1;
        let place = is_first_delivery.then_some(self.workload.requests);
        let (ids, calls) =
            (Vec::from_iter(events.iter().map(|it| it.id.clone())), self.calls.clone());
        let answer = move |accepted: bool| {
            calls.push(move |world| {
                trace!(world, "the ingest's answer to {ids:?}: accepted = {accepted}");
                accepted.then(|| world.check.accepted(ids, place));
            });
        };
        self.hand(INGEST, move || drop(ingest.send((events, Box::new(answer)))));
    }

    fn publish_directly(&mut self, event: Event) {
        let Body::Inline(payload) = event.body else { unreachable!("senders store no objects") };
        let mut headers = HeaderMap::new();
        headers.insert(header::ID, event.id);
        headers.insert(header::KEY, event.key.unwrap_or_default());
        event.headers.into_iter().for_each(|(name, value)| headers.insert(name.as_str(), value));
        let subject = Broker::subjects().direct(&event.source).into();
        let message = Outgoing { subject, reply: None, headers: Some(headers), payload };
        self.broker.handle(&message, self.true_time());
        self.settle_broker();
    }
}
