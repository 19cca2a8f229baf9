//! What the leader reads: CONTROL, INBOX, and dead letters to replay.

use std::time::Duration;

use keylane_core::{Arrival, InputLocation, InputRef, Position, StoredInput};
use keylane_model::{Event, Input, codec, plan::Plan, wire::Control};

use crate::{
    Sabotage,
    workload::REPLAYED,
    world::{Process, World},
};

const WHILE_FULL: Duration = Duration::from_millis(100);

impl World {
    pub(super) fn begin_reading(&mut self, me: Process) {
        self.read_control(me);
        self.read_inbox(me);
    }

    fn read_control(&mut self, me: Process) {
        let after = self.term(me).leader.control_position().seq;
        self.read(
            me,
            |broker| &mut broker.control,
            after,
            move |world, messages| {
                if world.term(me).resigning {
                    return;
                }
                if messages.is_none() {
                    world.term(me).leader.handle_outage();
                }
                for ((seq, mut control), next) in messages.into_iter().flatten().zip(after + 1..) {
                    if seq != next {
                        // Only a successor trims what this leader has not read.
                        return world.pump(me);
                    }
                    if world.sabotages(Sabotage::FenceCheck) {
                        world.refresh_fences(me, &mut control);
                    }
                    let (position, now) =
                        (Position { seq, ..Position::default() }, world.clocks(me));
                    world.term(me).leader.handle_control(Some(control), position, now);
                }
                world.pump(me);
                world.read_control(me);
            },
        );
    }

    fn refresh_fences(&mut self, me: Process, control: &mut Control) {
        let Control::Results { results, .. } = control else { return };
        for result in results {
            let record = self.term(me).leader.state().lanes().event(result.seq);
            let progress = record.and_then(|record| record.progress.as_ref());
            result.fence = progress.map_or(result.fence, |progress| progress.last.fence);
        }
    }

    fn read_inbox(&mut self, me: Process) {
        let leader = &self.term(me).leader;
        let from = leader.inbox_position();
        if !leader.takes_arrivals() {
            return self.sleep(me, WHILE_FULL, move |world| world.read_inbox(me));
        }
        let after = from.seq - u64::from(from.item.is_some());
        self.read(
            me,
            |broker| &mut broker.inbox,
            after,
            move |world, messages| {
                if world.term(me).resigning {
                    return;
                }
                for ((seq, events), next) in messages.into_iter().flatten().zip(after + 1..) {
                    let first = from.item.filter(|_| seq == from.seq).unwrap_or(0);
                    if seq != next || !world.take_in(me, seq, first, events) {
                        break;
                    }
                }
                world.pump(me);
                let pause = world.latency();
                world.sleep(me, pause, move |world| world.read_inbox(me));
            },
        );
    }

    /// Returns whether it got to the message's end: a commit may end inside one.
    fn take_in(&mut self, me: Process, seq: u64, first: u16, events: Vec<Event>) -> bool {
        let (routing, mut arrivals, mut rest) = (self.term(me).routing(), Vec::new(), None);
        for (event, item) in events.into_iter().zip(0..).skip(first.into()) {
            if item > first && self.dice.percent(10) {
                rest = Some(item);
                break;
            }
            let body = self.broker.body(&event.body);
            let plan = routing.plan(&event, &body.clone().unwrap_or_default());
            let arrival =
                self.prepare(event, plan, Some(InputLocation::Inbox { seq, item, stamp: 0 }));
            arrivals.push(Arrival { body_missing: body.is_none(), ..arrival });
        }
        let (position, now) =
            (Position { seq, item: rest, ..Position::default() }, self.clocks(me));
        self.term(me).leader.handle_arrivals(arrivals, position, now);
        rest.is_none()
    }

    pub(super) fn admit_follow_ups(&mut self, me: Process) {
        let routing = self.term(me).routing();
        let core = self.core(me);
        for (number, follow_up) in Vec::from_iter(core.state().follow_ups().iter().cloned()) {
            let (event, body) = follow_up.event();
            let plan = routing.plan(&event, &body);
            core.admit_follow_up(number, Arrival::inline(event, plan));
        }
    }

    pub(super) fn replay(&mut self, me: Process, source: InputRef, route: &str) {
        let input = self.broker.input(&source).and_then(|input| codec::decode(&input).ok());
        let Some(Input { mut event, item }) = input else {
            return drop(self.core(me).find_input(&source));
        };
        event.headers.insert(0, (REPLAYED.into(), source.seq.to_string()));
        let body = self.broker.body(&event.body).unwrap_or_default();
        let plan = self.term(me).routing().replan(route, &event, &body, item.as_ref());
        let arrival = self.prepare(event, plan, None);
        self.core(me).readmit(source.seq, arrival);
    }

    /// Elements, and whatever has no `place`, are stored aside.
    fn prepare(&mut self, event: Event, plan: Plan, location: Option<InputLocation>) -> Arrival {
        let (received, wait, body) = (event.received, event.wait, event.body.object());
        let (object, mut input) = (self.dice.nonce(), Input { event, item: None });
        let mut candidates = Vec::new();
        for mut candidate in plan.candidates {
            if self.sabotages(Sabotage::IdDedupe) {
                candidate.id = self.dice.nonce().to_string().into();
            }
            input.item = candidate.item.take();
            let bytes = codec::encode(&input);
            let location = location.filter(|_| input.item.is_none()).unwrap_or_else(|| {
                let pack = self.broker.objects.entry(InputLocation::aside(object)).or_default();
                pack.push(bytes.clone());
                InputLocation::Aside { object, item: pack.len() as u32 - 1 }
            });
            candidates.push((
                candidate,
                StoredInput { input: bytes, location, objects: Vec::from_iter(body) },
            ));
        }
        Arrival { received, wait, cause: plan.cause, body, body_missing: false, candidates }
    }
}
