//! Gives ready events to executors that have room, as far as their limits allow.

use keylane_model::{Seq, Text, Time};

use super::{
    chainer::Chainer,
    gate::{Conditions, Gate},
    ids::QueueId,
    queue::Queue,
    schedule::Schedule,
    seats::Seats,
};
use crate::{
    decider::Decider, fact::EventFact, groups::reconcile::reconcile, limits::key::LimitKey,
    rules::batch, state::State, tasks::suspects::Isolation,
};

/// How many events one step takes from its timers, and from a review of all events. This keeps a
/// million timers that are due at once, or a takeover, from holding up results.
const REVIEWS_PER_STEP: usize = 4096;

pub struct Scheduler {
    schedule: Schedule,
    chainer: Chainer,
    /// How far the review of every event has got.
    review_from: Option<Seq>,
    /// Whether the last round kept a seat free for an event that must run alone.
    reserved_a_seat: bool,
    stopped: bool,
}

impl Scheduler {
    pub fn new() -> Self {
        let (schedule, review_from) = (Schedule::default(), Some(Seq::default()));
        Self {
            schedule,
            chainer: Chainer::default(),
            review_from,
            reserved_a_seat: false,
            stopped: false,
        }
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Reviews one event now, which otherwise waits for [`Scheduler::settle`].
    pub fn review(&mut self, decider: &mut Decider, seq: Seq) {
        self.schedule.review(decider, seq);
    }

    /// Anything may have changed, as after a reload.
    pub fn review_all(&mut self) {
        self.review_from = Some(Seq::default());
        self.schedule.traffic.release_where(|_| true);
        self.schedule.traffic.wake_all();
    }

    pub fn stop(&mut self) {
        self.stopped = true;
    }

    /// Call it about once a second.
    pub fn charge_running(&mut self, now: Time) {
        self.schedule.charges.charge_running(&mut self.schedule.traffic.lines, now);
    }

    pub fn deadline(&self, state: &State, now: Time) -> Option<Time> {
        let gates = self.schedule.traffic.next_timer().filter(|_| self.dispatches(state));
        let review = (self.review_from.is_some() || self.schedule.has_more_to_end()).then_some(now);
        [review, gates, self.schedule.queues.next_timer()].into_iter().flatten().min()
    }

    /// An action of this key has succeeded quickly, and more of its events wait.
    pub fn note_quick(&mut self, key: Text) {
        self.chainer.note_quick(key);
    }

    pub fn settle(&mut self, decider: &mut Decider) {
        self.start_what_can(decider);
        // Until the review has ended, the queues do not show all who wait for room.
        let dispatches = self.dispatches(decider.state()) && self.review_from.is_none();
        self.chainer.settle(decider, &self.schedule.traffic, dispatches);
    }

    fn start_what_can(&mut self, decider: &mut Decider) {
        self.schedule.begin_step(decider);
        decider.touch(self.schedule.queues.due(decider.now).take(REVIEWS_PER_STEP));
        if let Some(from) = self.review_from {
            let events = decider.state().lanes().events().from(from).map(|(seq, _)| *seq);
            let seqs = Vec::from_iter(events.take(REVIEWS_PER_STEP + 1));
            self.review_from = seqs.get(REVIEWS_PER_STEP).copied();
            decider.touch(seqs.into_iter().take(REVIEWS_PER_STEP));
        }
        self.catch_up(decider);
        self.schedule.traffic.wake_due(decider.now);
        let is_idle = self.schedule.queues.is_empty() && !self.schedule.traffic.is_stale();
        if is_idle || !self.dispatches(decider.state()) {
            return;
        }
        let mut seats = Seats::of(decider.state());
        self.reserve_seats(decider.state(), &mut seats);
        let pools = Vec::from_iter(seats.pools().cloned());
        // A dispatch in one pool can make an event ready in a pool that was already filled.
        loop {
            self.refresh(decider, &seats);
            let mut moved = false;
            pools.iter().for_each(|pool| moved |= self.fill(decider, pool, &mut seats));
            self.catch_up(decider);
            if !moved {
                let Schedule { queues, traffic, .. } = &mut self.schedule;
                traffic.release_where(|id| queues.get(id).named_limits.is_empty());
                if !traffic.is_stale() {
                    return;
                }
            }
        }
    }

    fn dispatches(&self, state: &State) -> bool {
        !self.stopped && state.tenures().recovering().is_none()
    }

    /// Follows up on all facts so far. Ending an event can let a group take a step, and a step is an
    /// event to review.
    fn catch_up(&mut self, decider: &mut Decider) {
        loop {
            self.schedule.review_touched(decider);
            reconcile(decider);
            if !decider.has_touched() {
                break;
            }
        }
        let (traffic, openings) = (&mut self.schedule.traffic, decider.take_openings());
        if openings.stalled || openings.executors {
            // Whoever has reserved a limit may now wait for long, and must not keep others waiting.
            traffic.release_where(|_| true);
        }
        if openings.executors {
            traffic.wake_seats();
        } else if !openings.limits.is_empty() {
            traffic.wake_rooms();
        }
        openings.limits.into_iter().for_each(|key| traffic.wake(Gate::Limit(key)));
    }

    fn reserve_seats(&mut self, state: &State, seats: &mut Seats) {
        let traffic = &mut self.schedule.traffic;
        let reserved_before = std::mem::take(&mut self.reserved_a_seat);
        for gate in traffic.waiting_to_run_alone() {
            if let Gate::Room(pool, need) = gate {
                seats.reserve(pool, need, state.routes());
                self.reserved_a_seat = true;
            }
        }
        if reserved_before {
            traffic.wake_rooms();
        }
    }

    fn refresh(&mut self, decider: &Decider, seats: &Seats) {
        let conditions = Conditions { state: decider.state(), seats, now: decider.now };
        self.schedule.traffic.refresh(&self.schedule.queues, conditions);
    }

    /// Takes queues in their turn while the pool has room. Returns whether it took any.
    fn fill(&mut self, decider: &mut Decider, pool: &Text, seats: &mut Seats) -> bool {
        let mut moved = false;
        while seats.has_room(pool)
            && let Some(id) = self.schedule.traffic.first(pool)
        {
            moved = true;
            let seq = self.schedule.queues.events(id).next().expect("an empty queue is removed");
            self.schedule.review(decider, seq);
            if self.schedule.queues.queue_of(seq) == Some(id) {
                let queue = self.schedule.queues.get(id).clone();
                let state = decider.state();
                let weight =
                    state.tenants().weight_of(state.lanes().event(seq).expect("it is ready"));
                let conditions = Conditions { state, seats, now: decider.now };
                if self.schedule.traffic.admit(id, &queue, weight, conditions) {
                    self.start(decider, seq, id, &queue, weight, seats);
                } else if queue.need.isolation == Isolation::Alone {
                    self.reserve_seats(decider.state(), seats);
                }
            }
            self.schedule.review_touched(decider);
            self.refresh(decider, seats);
        }
        moved
    }

    fn start(
        &mut self,
        decider: &mut Decider,
        seq: Seq,
        id: QueueId,
        queue: &Queue,
        weight: u32,
        seats: &mut Seats,
    ) {
        let (state, now) = (decider.state(), decider.now);
        let record = state.lanes().event(seq).expect("it is ready");
        let tenure = seats.take(&queue.pool, &record.key, &queue.need, state.routes());
        let tenure = tenure.expect("it was admitted");
        let rule = &state.routes()[record.route].rule;
        let batch = rule.batch.filter(|_| record.progress.is_none());
        let batch = batch.map(|rule| batch::gather(state, rule, record, now));
        // A route counts its own tasks and starts, so only its breaker needs an allowance.
        let needs_allowance = |key: &LimitKey| key.limit().is_some() || rule.breaker.is_some();
        let limits = Vec::from_iter(queue.limits().filter(needs_allowance));

        decider.record(EventFact::Dispatched { seq, tenure, batch });
        if !limits.is_empty() {
            decider.record(EventFact::Limited { seq, limits });
        }
        let conditions = Conditions { state: decider.state(), seats, now };
        let charges = self.schedule.traffic.serve(id, queue, weight, conditions);
        self.schedule.charges.start(seq, charges, now);
    }
}
