//! Keeps the schedule up to date, and gives ready events to executors that have room.

use std::collections::{BTreeMap, BTreeSet};

use keylane_model::{Reason, Seq, Text, Time};

use super::{
    readiness::{Queue, Readiness, WaitReason, readiness},
    schedule::{QueueId, Schedule},
    seats::{Seat, choose, seats},
};
use crate::{
    decider::Decider,
    fact::EventFact,
    groups::reconcile::reconcile,
    rules::{batch, block, coalesce, expire, route::RouteLimit},
    state::State,
    tasks::results,
};

/// How many events one step takes from its timers, and from a review of all events. This keeps a
/// million timers that are due at once, or a takeover, from holding up results.
const REVIEWS_PER_STEP: usize = 4096;
/// How many events one step ends. Each can uncover the next, so a whole lane that has expired would
/// otherwise make one commit, which may be larger than JOURNAL.
const ENDINGS_PER_STEP: usize = 4096;

/// Nothing here is stored. A new leader rebuilds it by reviewing every event.
pub struct Scheduler {
    schedule: Schedule,
    /// How far the review of every event has got.
    review_from: Option<Seq>,
    /// When a `rate` next lets a ready event start.
    rate_allows_at: Option<Time>,
    /// How many more events this step may end, and those that it had to leave for the next.
    endings_left: usize,
    left_to_end: Vec<Seq>,
    stopped: bool,
}

impl Scheduler {
    pub fn new() -> Self {
        let review_from = Some(Seq::default());
        Self {
            schedule: Schedule::default(),
            review_from,
            rate_allows_at: None,
            endings_left: 0,
            left_to_end: Vec::new(),
            stopped: false,
        }
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub fn review_all(&mut self) {
        self.review_from = Some(Seq::default());
    }

    pub fn stop(&mut self) {
        self.stopped = true;
    }

    pub fn deadline(&self, now: Time) -> Option<Time> {
        let review = (self.review_from.is_some() || !self.left_to_end.is_empty()).then_some(now);
        [review, self.rate_allows_at, self.schedule.next_timer()].into_iter().flatten().min()
    }

    pub fn settle(&mut self, decider: &mut Decider) {
        self.endings_left = ENDINGS_PER_STEP;
        decider.touch(std::mem::take(&mut self.left_to_end));
        decider.touch(self.schedule.due(decider.now).take(REVIEWS_PER_STEP));
        if let Some(from) = self.review_from {
            let events = decider.state().lanes().events().from(from).map(|(seq, _)| *seq);
            let seqs = Vec::from_iter(events.take(REVIEWS_PER_STEP + 1));
            self.review_from = seqs.get(REVIEWS_PER_STEP).copied();
            decider.touch(seqs.into_iter().take(REVIEWS_PER_STEP));
        }
        self.rate_allows_at = None;
        self.catch_up(decider);
        let tenures = decider.state().tenures();
        if self.stopped || !self.schedule.has_ready() || tenures.recovering().is_some() {
            return;
        }
        let mut seats = seats(tenures);
        let pools = Vec::from_iter(seats.keys().cloned());
        // A dispatch in one pool can make an event ready in a pool that was already filled.
        while self.schedule.has_ready() {
            let (decided, mut gave_way) = (decider.decided().len(), false);
            pools.iter().for_each(|pool| gave_way |= self.fill(decider, pool, &mut seats));
            self.catch_up(decider);
            if decider.decided().len() == decided && !gave_way {
                break;
            }
        }
    }

    /// Ending an event can let a group take a step, and a step is an event to review.
    fn catch_up(&mut self, decider: &mut Decider) {
        loop {
            self.review_touched(decider);
            reconcile(decider);
            if !decider.has_touched() {
                return;
            }
        }
    }

    fn review_touched(&mut self, decider: &mut Decider) {
        while decider.has_touched() {
            let mut touched = decider.take_touched();
            touched.sort_unstable();
            touched.dedup();
            for seq in touched {
                self.review(decider, seq);
            }
        }
    }

    /// Queues the event, sets its timer or ends it. Returns its queue if it is ready.
    fn review(&mut self, decider: &mut Decider, seq: Seq) -> Option<Queue> {
        let state = decider.state();
        let Some(record) = state.lanes().event(seq) else {
            self.schedule.remove(seq);
            return None;
        };
        if record.is_in_lane() && coalesce::is_unknown_newest(state, seq, record) {
            decider.record(EventFact::Newest(seq));
            return self.review(decider, seq);
        }
        let expires = expire::deadline(&state.routes()[record.route].rule, record);
        let (queue, timer) = match readiness(state, seq, record, decider.now) {
            Readiness::Ready(queue) => (Some(queue), expires),
            Readiness::Waiting(WaitReason::Until(_, at)) => {
                (None, Some(expires.map_or(at, |it| it.min(at))))
            }
            Readiness::Waiting(reason) => (None, expires.filter(|_| reason.can_expire())),
            Readiness::Over(_) if self.endings_left == 0 => {
                self.left_to_end.push(seq);
                (None, None)
            }
            Readiness::Over(ending) => {
                self.endings_left -= 1;
                if ending.reason == Some(Reason::Superseded)
                    && let Some(lane) = state.lanes().lane(&record.key)
                    && let Some(heir) = lane.newest(record.route)
                {
                    self.schedule.pass_on(seq, heir);
                    decider.touch([heir]);
                }
                if !block::instead_of(decider, seq, &ending) {
                    results::end(decider, seq, ending);
                }
                (None, None)
            }
        };
        self.schedule.put(seq, queue.clone(), timer);
        queue
    }

    /// A queue that cannot start is passed over, so that it delays no other (P4). Returns whether a
    /// queue gave way to another of its route, and so needs a second look.
    fn fill(
        &mut self,
        decider: &mut Decider,
        pool: &Text,
        seats: &mut BTreeMap<Text, Vec<Seat>>,
    ) -> bool {
        let (mut passed, mut gave_way) = (BTreeSet::new(), false);
        let mut free: u64 = seats[pool].iter().map(|seat| u64::from(seat.free)).sum();
        while free > 0
            && let Some((id @ (route, slot), seq)) = self.schedule.next(pool, &passed)
        {
            if let Some(limit) = decider.state().routes()[route].limit(decider.now) {
                if let RouteLimit::Rate(at) = limit {
                    self.rate_allows_at = Some(self.rate_allows_at.map_or(at, |it| it.min(at)));
                }
                passed.insert(id);
                continue;
            }
            if self.review(decider, seq) != Some(Queue { pool: pool.clone(), route, slot }) {
                continue;
            }
            let state = decider.state();
            if self.gives_way(state, pool, id, seats) {
                gave_way = true;
                passed.insert(id);
                continue;
            }
            let seats = seats.get_mut(pool).expect("pools come from the seats");
            let record = state.lanes().event(seq).expect("it is ready");
            let route = &state.routes()[route];
            let Some(seat) = choose(seats, &record.key, route, slot) else {
                passed.insert(id);
                continue;
            };
            seat.free -= 1;
            free -= 1;
            let batch = route.rule.batch.filter(|_| record.progress.is_none());
            let batch = batch.map(|rule| batch::gather(state, rule, record, decider.now));
            self.schedule.served(pool, id);
            decider.record(EventFact::Dispatched { seq, tenure: seat.tenure, batch });
            self.review_touched(decider);
        }
        gave_way
    }

    /// A route's `concurrency` and `rate` are shared by its pools and pinned slots. They go to the
    /// key that has been ready for longest, or else a flood in the first pool would take them all.
    fn gives_way(
        &self,
        state: &State,
        pool: &Text,
        id: QueueId,
        seats: &BTreeMap<Text, Vec<Seat>>,
    ) -> bool {
        let route = &state.routes()[id.0];
        if route.rule.concurrency.is_none() && route.rule.rate.is_none() {
            return false;
        }
        let own = self.schedule.ticket(pool, id);
        seats.iter().any(|(pool, seats)| {
            seats.iter().filter(|seat| seat.free > 0).any(|seat| {
                let other =
                    self.schedule.ticket(pool, (id.0, route.rule.pinned.then_some(seat.slot)));
                other.is_some() && other < own && seat.offer.runs(route)
            })
        })
    }
}
