//! A key's unfinished events, in the order in which they may start.

use std::collections::VecDeque;

use keylane_model::{Seq, Time, stored_record};
use serde::{Deserialize, Serialize};

use crate::rules::route::RouteId;

#[derive(Clone, Debug, Default)]
pub struct Lane {
    /// Ascending. The first `started` have been dispatched, and stay until they end.
    events: VecDeque<Seq>,
    started: u32,
    /// Whether the started ones are shared. If not, they are one task.
    shared: bool,
    /// How many are held or blocked. Nothing starts beside those, shared or not.
    pub(super) stuck: u32,
    /// Each route's newest event here.
    newest: Vec<(RouteId, Seq)>,
    /// At most one for each route. Nearly every lane has none.
    turns: Box<[Turn]>,
    /// Events up to this one may have run ahead on an executor that was lost. One of them may have
    /// killed it, and only the first with no stored result is blamed, so they do not run ahead
    /// again.
    pub(super) ran_ahead_to: Seq,
}

stored_record!(
    Lane { events, newest } optional { 1: started, 2: shared, 3: turns, 4: ran_ahead_to }
    derived { stuck }
);

/// A route's wait to run on a key, while its events go on superseding each other. It ends when one
/// of them starts, or when the newest ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub route: RouteId,
    /// The first of those events.
    pub since: Seq,
    /// When that event's `delay` ends, if the delay is a duration.
    pub due: Option<Time>,
    /// The route has waited long enough to keep one of its events.
    pub owed: bool,
    /// The event that keeps the route's place in the lane, although a newer one waits.
    pub kept: Option<Seq>,
}

impl Lane {
    pub(crate) fn restore(
        events: VecDeque<Seq>,
        started: u32,
        shared: bool,
        newest: Vec<(RouteId, Seq)>,
    ) -> Self {
        Self { events, started, shared, newest, ..Self::default() }
    }

    pub fn is_shared(&self) -> bool {
        self.shared
    }

    pub fn events(&self) -> &VecDeque<Seq> {
        &self.events
    }

    pub fn started(&self) -> impl Iterator<Item = Seq> {
        self.events.range(..self.started as usize).copied()
    }

    pub fn waiting(&self) -> impl ExactSizeIterator<Item = Seq> {
        self.events.range(self.started as usize..).copied()
    }

    /// The only event that may be dispatched for the first time.
    pub fn next(&self) -> Option<Seq> {
        self.waiting().next()
    }

    pub fn has_started(&self, seq: Seq) -> bool {
        self.next().is_none_or(|next| seq < next)
    }

    pub fn may_run_ahead(&self, seq: Seq) -> bool {
        seq > self.ran_ahead_to
    }

    /// Whether the next event may start beside those that have (P3).
    pub fn admits(&self, shared: bool) -> bool {
        self.started == 0 || (shared && self.shared && self.stuck == 0)
    }

    pub fn newest(&self, route: RouteId) -> Option<Seq> {
        self.newest.iter().find(|(own, _)| *own == route).map(|(_, seq)| *seq)
    }

    /// Each route's newest event.
    pub fn newest_of_each(&self) -> impl Iterator<Item = (RouteId, Seq)> {
        self.newest.iter().copied()
    }

    /// The event directly behind `seq`.
    pub fn behind(&self, seq: Seq) -> Option<Seq> {
        self.events.get(self.events.binary_search(&seq).ok()? + 1).copied()
    }

    pub fn turn(&self, route: RouteId) -> Option<Turn> {
        self.turns.iter().find(|turn| turn.route == route).copied()
    }

    pub(super) fn kept(&self) -> impl Iterator<Item = Seq> {
        self.turns.iter().filter_map(|turn| turn.kept)
    }

    pub(super) fn set_turn(&mut self, route: RouteId, turn: Option<Turn>) {
        if turn.is_some() || self.turn(route).is_some() {
            let others = self.turns.iter().filter(|turn| turn.route != route).copied();
            self.turns = others.chain(turn).collect();
        }
    }

    pub(super) fn rewind(&mut self, now: Time) {
        self.turns.iter_mut().for_each(|turn| turn.due = turn.due.map(|due| due.min(now)));
    }

    pub(super) fn push(&mut self, seq: Seq) {
        // Most lanes never hold a second event, and a queue would start with room for four.
        if self.events.capacity() == 0 {
            self.events.reserve_exact(1);
        }
        self.events.push_back(seq);
    }

    /// Returns the route's newest event until now.
    pub(super) fn set_newest(&mut self, route: RouteId, seq: Seq) -> Option<Seq> {
        match self.newest.iter_mut().find(|(own, _)| *own == route) {
            Some((_, newest)) => Some(std::mem::replace(newest, seq)),
            None => {
                self.newest.reserve_exact(1);
                self.newest.push((route, seq));
                None
            }
        }
    }

    pub(super) fn start(&mut self, route: RouteId, count: usize, shared: bool) {
        self.set_turn(route, None);
        let first = self.next();
        self.turns.iter_mut().for_each(|turn| turn.owed |= Some(turn.since) < first);
        self.started += count as u32;
        self.shared = shared;
    }

    pub(super) fn remove(&mut self, route: RouteId, seq: Seq) {
        let Ok(at) = self.events.binary_search(&seq) else { return };
        if self.newest(route) == Some(seq) {
            self.set_turn(route, None);
        }
        self.turns.iter_mut().for_each(|turn| turn.kept = turn.kept.filter(|&kept| kept != seq));
        self.events.remove(at);
        self.started -= u32::from(at < self.started as usize);
        self.newest.retain(|(_, newest)| *newest != seq);
        if self.events.capacity() > 4 * self.events.len() + 16 {
            self.events.shrink_to(2 * self.events.len());
        }
    }
}
