//! Which events are ready, in which queue, and when to look at the others again.

use std::collections::{BTreeMap, BTreeSet};

use keylane_model::{Seq, Time};

use super::{
    ids::{QueueId, Ticket},
    queue::Queue,
};
use crate::collections::CowMap;

#[derive(Default)]
pub struct Queues {
    /// This is authoritative, and the other fields index it. There is an entry for each key that
    /// has an event ready, and a `BTreeMap` would leave half of its nodes' room unused.
    placed: CowMap<Seq, Placement>,
    ids: BTreeMap<Queue, QueueId>,
    queues: BTreeMap<QueueId, (Queue, u64)>,
    /// By ticket, so that keys take turns.
    events: BTreeMap<(QueueId, Ticket), Seq>,
    timers: BTreeSet<(Time, Seq)>,
    /// Queues that may have become empty. They stay until [`Self::take_empty`], so that an event
    /// which replaces the last one of its queue keeps that queue's turn.
    emptied: Vec<QueueId>,
    tickets: Ticket,
}

#[derive(Clone, Default)]
struct Placement {
    queue: Option<QueueId>,
    /// Its place in its queue. Without a queue, it is a place inherited from a superseded event.
    ticket: Option<Ticket>,
    timer: Option<Time>,
}

impl Queues {
    /// An event that stays ready keeps its place. Returns the id of `queue` if that is a new one.
    pub fn put(&mut self, seq: Seq, queue: Option<Queue>, timer: Option<Time>) -> Option<QueueId> {
        let mut placement = self.placed.remove(&seq).unwrap_or_default();
        if placement.timer != timer {
            placement.timer.map(|at| self.timers.remove(&(at, seq)));
            timer.map(|at| self.timers.insert((at, seq)));
            placement.timer = timer;
        }
        let mut new = None;
        let id = queue.map(|queue| {
            *self.ids.entry(queue).or_insert_with_key(|queue| {
                self.tickets += 1;
                self.queues.insert(QueueId(self.tickets), (queue.clone(), 0));
                *new.insert(QueueId(self.tickets))
            })
        });
        if id != placement.queue {
            self.dequeue(&mut placement);
            match id {
                Some(id) => self.enqueue(seq, id, &mut placement),
                None => placement.ticket = None,
            }
        }
        if placement.ticket.is_some() || timer.is_some() {
            self.placed.insert(seq, placement);
        }
        new
    }

    /// The event has started or ended, so it keeps no place.
    pub fn forget(&mut self, seq: Seq) {
        if let Some(mut placement) = self.placed.remove(&seq) {
            placement.timer.map(|at| self.timers.remove(&(at, seq)));
            self.dequeue(&mut placement);
        }
    }

    /// Gives an event's place to the one that supersedes it. A key that changes faster than its
    /// queue moves would otherwise never reach the front.
    pub fn pass_on(&mut self, seq: Seq, heir: Seq) {
        let ticket = self.placed.get(&seq).and_then(|placement| placement.ticket);
        self.forget(seq);
        let Some(ticket) = ticket else { return };
        let mut placement = self.placed.remove(&heir).unwrap_or_default();
        let queue = placement.queue;
        self.dequeue(&mut placement);
        placement.ticket = Some(placement.ticket.map_or(ticket, |own| own.min(ticket)));
        if let Some(id) = queue {
            self.enqueue(heir, id, &mut placement);
        }
        self.placed.insert(heir, placement);
    }

    fn enqueue(&mut self, seq: Seq, id: QueueId, placement: &mut Placement) {
        self.tickets += 1;
        self.events.insert((id, *placement.ticket.get_or_insert(self.tickets)), seq);
        self.queues.entry(id).and_modify(|(_, len)| *len += 1);
        placement.queue = Some(id);
    }

    fn dequeue(&mut self, placement: &mut Placement) {
        let Some(key @ (id, _)) = placement.queue.take().zip(placement.ticket) else { return };
        self.events.remove(&key);
        let (_, len) = self.queues.get_mut(&id).expect("it had this event");
        *len -= 1;
        self.emptied.extend((*len == 0).then_some(id));
    }

    /// Removes and returns one queue that has no event left.
    pub fn take_empty(&mut self) -> Option<(QueueId, Queue)> {
        while let Some(id) = self.emptied.pop() {
            if self.queues.get(&id).is_some_and(|(_, len)| *len == 0) {
                let (queue, _) = self.queues.remove(&id)?;
                self.ids.remove(&queue);
                return Some((id, queue));
            }
        }
        None
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn get(&self, id: QueueId) -> &Queue {
        &self.queues[&id].0
    }

    pub fn queue_of(&self, seq: Seq) -> Option<QueueId> {
        self.placed.get(&seq)?.queue
    }

    /// Each queue with the number of its events.
    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &Queue, u64)> {
        self.queues.iter().map(|(id, (queue, len))| (*id, queue, *len))
    }

    /// The queue's events, from the one that has been ready for longest.
    pub fn events(&self, id: QueueId) -> impl Iterator<Item = Seq> {
        self.events.range((id, 0)..=(id, Ticket::MAX)).map(|(_, seq)| *seq)
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn due(&self, now: Time) -> impl Iterator<Item = Seq> {
        self.timers.iter().take_while(move |(at, _)| *at <= now).map(|(_, seq)| *seq)
    }
}
