//! A key's unfinished events, in the order in which they may start.

use std::collections::VecDeque;

use keylane_model::{Seq, stored_record};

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
}

stored_record!(Lane { events, newest } optional { 1: started, 2: shared } derived { stuck });

impl Lane {
    pub(crate) fn restore(
        events: VecDeque<Seq>,
        started: u32,
        shared: bool,
        newest: Vec<(RouteId, Seq)>,
    ) -> Self {
        Self { events, started, shared, stuck: 0, newest }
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

    /// Whether the next event may start beside those that have (P3).
    pub fn admits(&self, shared: bool) -> bool {
        self.started == 0 || (shared && self.shared && self.stuck == 0)
    }

    pub fn newest(&self, route: RouteId) -> Option<Seq> {
        self.newest.iter().find(|(own, _)| *own == route).map(|(_, seq)| *seq)
    }

    /// Returns the route's newest event until now.
    pub(super) fn push(&mut self, route: RouteId, seq: Seq) -> Option<Seq> {
        self.events.push_back(seq);
        match self.newest.iter_mut().find(|(own, _)| *own == route) {
            Some((_, newest)) => Some(std::mem::replace(newest, seq)),
            None => {
                self.newest.reserve_exact(1);
                self.newest.push((route, seq));
                None
            }
        }
    }

    pub(super) fn start(&mut self, count: usize, shared: bool) {
        self.started += count as u32;
        self.shared = shared;
    }

    pub(super) fn remove(&mut self, seq: Seq) {
        let Ok(at) = self.events.binary_search(&seq) else { return };
        self.events.remove(at);
        self.started -= u32::from(at < self.started as usize);
        self.newest.retain(|(_, newest)| *newest != seq);
        if self.events.capacity() > 4 * self.events.len() + 16 {
            self.events.shrink_to(2 * self.events.len());
        }
    }
}
