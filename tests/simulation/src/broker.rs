//! The broker as far as Keylane relies on it: streams, compare-and-set, purges and objects.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use keylane_core::{InputLocation, InputRef, State, journal, journal::Snapshots};
use keylane_executor::lease::StoredLease;
use keylane_model::{
    Body, Event, Input, ObjectRef, Text, codec,
    wire::{Control, Work},
};
use keylane_service::broker::Expect;

use crate::world::{Process, Step, World};

pub struct Stream<M> {
    pub messages: BTreeMap<u64, M>,
    pub last: u64,
    readers: Vec<(Process, Step)>,
}

impl<M> Default for Stream<M> {
    fn default() -> Self {
        Self { messages: BTreeMap::new(), last: 0, readers: Vec::new() }
    }
}

impl<M: Clone> Stream<M> {
    pub fn first(&self) -> u64 {
        self.messages.keys().next().copied().unwrap_or(self.last + 1)
    }

    pub fn purge_below(&mut self, floor: u64) {
        self.messages = self.messages.split_off(&floor);
    }

    pub fn read(&self, after: u64, most: u32) -> Vec<(u64, M)> {
        let messages = self.messages.range(after + 1..).take(most as usize);
        messages.map(|(seq, message)| (*seq, message.clone())).collect()
    }
}

/// A pool and a slot in it.
pub type Slot = (Text, u32);
pub type Which<M> = fn(&mut Broker) -> &mut Stream<M>;

#[derive(Default)]
pub struct Broker {
    pub inbox: Stream<Vec<Event>>,
    pub control: Stream<Control>,
    pub journal: Stream<Bytes>,
    pub work: Stream<(Slot, Work)>,
    /// The last entry on each lease's subject.
    pub leases: BTreeMap<Slot, StoredLease>,
    /// What the last entry that names snapshots says.
    pub snapshots: Option<Snapshots>,
    /// A body or a snapshot is one item; what was moved aside may be many.
    pub objects: BTreeMap<ObjectRef, Vec<Bytes>>,
}

impl Broker {
    pub fn input(&self, source: &InputRef) -> Option<Bytes> {
        source.input.clone().or_else(|| match source.location {
            InputLocation::Inbox { seq, item, .. } => {
                let event = self.inbox.messages.get(&seq)?[usize::from(item)].clone();
                Some(codec::encode(&Input { event, item: None }))
            }
            InputLocation::Aside { object, item } => {
                Some(self.objects.get(&InputLocation::aside(object))?[item as usize].clone())
            }
            InputLocation::Journal | InputLocation::Gone => None,
        })
    }

    pub fn body(&self, body: &Body) -> Option<Bytes> {
        match body {
            Body::Inline(bytes) => Some(bytes.clone()),
            Body::Object { object, .. } => Some(self.objects.get(object)?[0].clone()),
        }
    }
}

impl World {
    pub fn append<M>(&mut self, which: Which<M>, message: M) -> u64 {
        let stream = which(&mut self.broker);
        stream.last += 1;
        let seq = stream.last;
        stream.messages.insert(seq, message);
        for (reader, step) in std::mem::take(&mut stream.readers) {
            self.schedule(Duration::ZERO, Some(reader), step);
        }
        seq
    }

    /// Waits for messages behind `after`, and fetches some. `None` is an outage.
    pub fn read<M: Clone + 'static>(
        &mut self,
        me: Process,
        which: Which<M>,
        after: u64,
        reply: impl FnOnce(&mut Self, Option<Vec<(u64, M)>>) + 'static,
    ) {
        let fetch = move |world: &mut Self| {
            let most = world.dice.pick(&[1, 3, 100, 100]);
            world.call(me, move |world| which(&mut world.broker).read(after, most), reply);
        };
        match which(&mut self.broker) {
            stream if stream.last > after => fetch(self),
            stream => stream.readers.push((me, Box::new(fetch))),
        }
    }

    /// Returns its sequence, or on a mismatch the last entry of its lease.
    pub fn store_control(
        &mut self,
        control: Control,
        expect: Expect,
    ) -> Result<u64, Option<StoredLease>> {
        if let (Control::Lease(lease), Expect::LastOnSubject(expected)) = (&control, expect) {
            let slot = (lease.pool.clone(), lease.slot);
            let last = self.broker.leases.get(&slot);
            if last.map_or(0, |entry| entry.revision) != expected {
                return Err(last.cloned());
            }
            let revision = self.broker.control.last + 1;
            self.broker.leases.insert(slot, StoredLease { revision, lease: lease.clone() });
        }
        trace!(self, "CONTROL {}: {}", self.broker.control.last + 1, describe(&control));
        self.check.control_stored(&control);
        Ok(self.append(|broker| &mut broker.control, control))
    }
}

fn describe(control: &Control) -> String {
    match control {
        Control::Results { tenure, results } => {
            let results = results.iter().map(|it| (it.seq, it.fence, it.verdict));
            format!("tenure {tenure} reports (seq, fence, verdict) {:?}", Vec::from_iter(results))
        }
        Control::Lease(it) => {
            format!(
                "tenure {} of {} on {}/{}: {:?}",
                it.tenure, it.name, it.pool, it.slot, it.state
            )
        }
        Control::Command { command, .. } => format!("{command:?}"),
        Control::Rules { rules, .. } => format!("rules {}", rules.fingerprint()),
    }
}

pub fn snapshot_of(state: &State) -> Bytes {
    let mut bytes = Vec::new();
    journal::write_snapshot(state, &mut bytes).expect("it is written to memory");
    bytes.into()
}
