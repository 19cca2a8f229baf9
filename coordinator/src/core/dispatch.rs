//! From standing to task: what is reviewed, and what goes to which slot.

use std::collections::{BTreeMap, BTreeSet};

use keylane_model::{Reason, Seq, Text};

use super::{
    Core,
    fact::Fact,
    rules::{batch, expire},
    schedule::Turn,
    slots::{Seat, choose},
    standing::{Hindrance, Limit, Queue, Standing},
};

/// Events that one step takes from its timers, and from a review of all, so that neither a
/// million due at once nor a takeover holds up results.
const REVIEWS_PER_STEP: usize = 4096;

impl Core {
    /// Does all that is due. Call it before each commit, and again by [`Core::deadline`].
    pub fn settle(&mut self) {
        self.changes.touched.extend(self.schedule.due(self.now).take(REVIEWS_PER_STEP));
        if let Some(from) = self.review_from {
            let mut seqs = self.state.events.from(from).map(|(seq, _)| *seq);
            self.changes.touched.extend(seqs.by_ref().take(REVIEWS_PER_STEP));
            self.review_from = seqs.next();
        }
        self.paced_until = None;
        self.catch_up();
        if self.schedule.has_ready() && self.state.recovering.is_none() && !self.resigning {
            let mut seats = self.state.seats();
            let pools = Vec::from_iter(seats.keys().cloned());
            // What happens in one pool can make an event ready in one that has had its turn.
            while self.schedule.has_ready() {
                let (decided, mut gave_way) = (self.facts.len(), false);
                pools.iter().for_each(|pool| gave_way |= self.fill(pool, &mut seats));
                self.catch_up();
                if self.facts.len() == decided && !gave_way {
                    break;
                }
            }
        }
    }

    /// Follows every change to its end, since each of these can call for the others.
    fn catch_up(&mut self) {
        loop {
            self.review_touched();
            self.admit_follow_ups();
            self.reconcile_groups();
            if self.changes.touched.is_empty() && self.changes.follow_ups.is_empty() {
                return;
            }
        }
    }

    fn review_touched(&mut self) {
        while !self.changes.touched.is_empty() {
            let mut touched = std::mem::take(&mut self.changes.touched);
            touched.sort_unstable();
            touched.dedup();
            for seq in touched {
                self.review(seq);
            }
        }
    }

    /// Puts an event where its standing says, and returns its queue if it is ready.
    fn review(&mut self, seq: Seq) -> Option<Queue> {
        let Some(record) = self.state.events.get(&seq) else {
            self.schedule.place(seq, None, None);
            return None;
        };
        let expires = expire::deadline(&self.state.route(record.route).rule, record);
        let (queue, timer) = match self.state.standing(seq, record, self.now) {
            Standing::Ready(queue) => (Some(queue), expires),
            Standing::Waiting(Hindrance::Until(_, at)) => {
                (None, Some(expires.map_or(at, |it| it.min(at))))
            }
            Standing::Waiting(hindrance) => (None, expires.filter(|_| hindrance.can_expire())),
            Standing::Over(ending) => {
                if ending.reason == Some(Reason::Superseded)
                    && let Some(lane) = self.state.lanes.get(&record.key)
                    && let Some(heir) = lane.newest(record.route)
                {
                    self.schedule.pass_on(seq, heir);
                    self.changes.touched.push(heir);
                }
                self.end(seq, ending);
                (None, None)
            }
        };
        self.schedule.place(seq, queue.clone(), timer);
        queue
    }

    /// A queue that cannot start is passed over, so it delays no other (P4). Returns whether one
    /// gave way to another of its route, and so needs a second look.
    fn fill(&mut self, pool: &Text, seats: &mut BTreeMap<Text, Vec<Seat>>) -> bool {
        let (mut passed, mut gave_way) = (BTreeSet::new(), false);
        let mut free: u64 = seats[pool].iter().map(|seat| u64::from(seat.free)).sum();
        while free > 0
            && let Some((turn @ (route, slot), seq)) = self.schedule.next(pool, &passed)
        {
            if let Some(limit) = self.state.route(route).limit(self.now) {
                if let Limit::Rate(at) = limit {
                    self.paced_until = Some(self.paced_until.map_or(at, |other| other.min(at)));
                }
                passed.insert(turn);
                continue;
            }
            if self.review(seq) != Some(Queue { pool: pool.clone(), route, slot }) {
                continue;
            }
            if self.gives_way(pool, turn, seats) {
                gave_way = true;
                passed.insert(turn);
                continue;
            }
            let seats = seats.get_mut(pool).expect("pools come from the seats");
            let record = self.state.events.get(&seq).expect("it is ready");
            let route = self.state.route(route);
            let Some(seat) = choose(seats, &record.key, &route.name, slot) else {
                passed.insert(turn);
                continue;
            };
            seat.free -= 1;
            free -= 1;
            let batch = route.rule.batch.filter(|_| record.progress.is_none()).map(|rule| {
                batch::gather(&self.state, rule, self.state.lane(record), record, self.now)
            });
            self.schedule.served(pool, turn);
            self.record(Fact::Dispatched { seq, tenure: seat.tenure, batch });
            self.review_touched();
        }
        gave_way
    }

    /// A route's `concurrency` and `rate` are shared by its pools and pinned slots. They go to the
    /// key that has been ready for longest, or the first pool's flood would take them all.
    fn gives_way(&self, pool: &Text, turn: Turn, seats: &BTreeMap<Text, Vec<Seat>>) -> bool {
        let route = self.state.route(turn.0);
        if route.rule.concurrency.is_none() && route.rule.rate.is_none() {
            return false;
        }
        let own = self.schedule.ticket(pool, turn);
        seats.iter().any(|(pool, seats)| {
            seats.iter().filter(|seat| seat.free > 0).any(|seat| {
                let turn = (turn.0, route.rule.pinned.then_some(seat.slot));
                let other = self.schedule.ticket(pool, turn);
                other.is_some() && other < own && seat.offer.runs(&route.name)
            })
        })
    }
}
