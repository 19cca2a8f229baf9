//! Which events are ready, and when to look at the others again.
//!
//! This is derived from the state and never stored: a new leader fills it a little at a time. It
//! may be out of date, so dispatch asks for an event's readiness again before it acts.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use keylane_model::{Seq, Text, Time};

use super::readiness::Queue;
use crate::{collections::CowMap, rules::route::RouteId};

/// A queue within its pool.
pub type QueueId = (RouteId, Option<u32>);

#[derive(Default)]
pub struct Schedule {
    /// This is the record, and the other fields index it. There is an entry for each key that has
    /// an event ready, and a `BTreeMap` would leave half of its nodes' room unused.
    placed: CowMap<Seq, Placement>,
    pools: BTreeMap<Text, Pool>,
    timers: BTreeSet<(Time, Seq)>,
    tickets: u64,
    /// The queue that was joined last. The next event most likely joins it too, and shares this.
    last_joined: Option<Arc<Queue>>,
}

#[derive(Clone, Default)]
struct Placement {
    queue: Option<(Arc<Queue>, u64)>,
    timer: Option<Time>,
    /// The ticket of an event that this one superseded, for when it is ready itself.
    inherited: Option<u64>,
}

#[derive(Default)]
struct Pool {
    /// Events by ticket, so that keys take turns. None is empty.
    queues: BTreeMap<QueueId, BTreeMap<u64, Seq>>,
    /// Queues take turns too, so that one route's flood starves no other.
    last_served: Option<QueueId>,
}

impl Schedule {
    /// An event that stays in its queue keeps its place there.
    pub fn put(&mut self, seq: Seq, queue: Option<Queue>, timer: Option<Time>) {
        let old = self.placed.remove(&seq).unwrap_or_default();
        if old.timer != timer {
            old.timer.map(|at| self.timers.remove(&(at, seq)));
            timer.map(|at| self.timers.insert((at, seq)));
        }
        let mut inherited = old.inherited;
        let queue = match (old.queue, queue) {
            (Some((old, ticket)), Some(new)) if *old == new => Some((old, ticket)),
            (old, new) => {
                if let Some((old, ticket)) = old {
                    self.dequeue(&old, ticket);
                }
                new.map(|new| self.enqueue(new, seq, inherited.take()))
            }
        };
        if queue.is_some() || timer.is_some() || inherited.is_some() {
            self.placed.insert(seq, Placement { queue, timer, inherited });
        }
    }

    /// Forgets an event that has ended.
    pub fn remove(&mut self, seq: Seq) {
        self.put(seq, None, None);
        self.placed.remove(&seq);
    }

    /// Gives an event's place in its queue to the one that supersedes it. A key that changes
    /// faster than its queue moves would otherwise never reach the front. The heir must then be
    /// [`put`](Self::put) again.
    pub fn pass_on(&mut self, seq: Seq, heir: Seq) {
        let Some(ticket) = self.take_ticket(seq) else { return };
        let earliest = self.take_ticket(heir).map_or(ticket, |own| own.min(ticket));
        let placement = self.placed.remove(&heir).unwrap_or_default();
        self.placed.insert(heir, Placement { inherited: Some(earliest), ..placement });
    }

    fn take_ticket(&mut self, seq: Seq) -> Option<u64> {
        let placement = self.placed.get_mut(&seq)?;
        let Some((queue, ticket)) = placement.queue.take() else {
            return placement.inherited.take();
        };
        self.dequeue(&queue, ticket);
        Some(ticket)
    }

    fn enqueue(&mut self, queue: Queue, seq: Seq, inherited: Option<u64>) -> (Arc<Queue>, u64) {
        self.tickets += 1;
        let ticket = inherited.unwrap_or(self.tickets);
        let pool = self.pools.entry(queue.pool.clone()).or_default();
        pool.queues.entry((queue.route, queue.slot)).or_default().insert(ticket, seq);
        let same = self.last_joined.take().filter(|last| **last == queue);
        (self.last_joined.insert(same.unwrap_or_else(|| Arc::new(queue))).clone(), ticket)
    }

    fn dequeue(&mut self, queue: &Queue, ticket: u64) {
        let Some(pool) = self.pools.get_mut(&queue.pool) else { return };
        let id = (queue.route, queue.slot);
        if let Some(events) = pool.queues.get_mut(&id)
            && events.remove(&ticket).is_some()
            && events.is_empty()
        {
            pool.queues.remove(&id);
        }
        if pool.queues.is_empty() {
            self.pools.remove(&queue.pool);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.pools.is_empty()
    }

    /// The first event of the pool's next queue that is not `passed`.
    pub fn next(&self, pool: &Text, passed: &BTreeSet<QueueId>) -> Option<(QueueId, Seq)> {
        let pool = self.pools.get(pool)?;
        let later = pool.queues.range((pool.last_served.map_or(Unbounded, Excluded), Unbounded));
        let (id, events) = later.chain(&pool.queues).find(|(id, _)| !passed.contains(id))?;
        Some((*id, *events.values().next()?))
    }

    /// The ticket of a queue's first event. A lower one has been ready for longer.
    pub fn ticket(&self, pool: &Text, id: QueueId) -> Option<u64> {
        self.pools.get(pool)?.queues.get(&id)?.keys().next().copied()
    }

    pub fn served(&mut self, pool: &Text, id: QueueId) {
        if let Some(pool) = self.pools.get_mut(pool) {
            pool.last_served = Some(id);
        }
    }

    pub fn queues(&self) -> impl Iterator<Item = (&Text, RouteId, &BTreeMap<u64, Seq>)> {
        self.pools.iter().flat_map(|(name, pool)| {
            pool.queues.iter().map(move |((route, _), events)| (name, *route, events))
        })
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn due(&self, now: Time) -> impl Iterator<Item = Seq> {
        self.timers.iter().take_while(move |(at, _)| *at <= now).map(|(_, seq)| *seq)
    }
}
