//! The things that a ready event may have to wait for.

use keylane_model::{Text, Time};

use super::{
    queue::Queue,
    seats::{SeatNeed, Seats},
};
use crate::{
    limits::{
        headroom::{Hold, UNLIMITED, headroom},
        key::LimitKey,
    },
    state::State,
};

/// In this order, so that the gates which any result may open come first in a map.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    /// The pool's executors that could run the event are busy.
    Room(Text, SeatNeed),
    /// No executor of the pool could run it, even with room.
    Executor(Text, SeatNeed),
    Limit(LimitKey),
}

/// Why a gate lets nothing pass.
#[derive(Clone, Copy)]
pub struct Closed {
    /// When it opens by itself.
    pub until: Option<Time>,
    /// Whether it is merely busy, so that it is sure to open again.
    pub moving: bool,
}

impl From<Hold> for Closed {
    fn from(hold: Hold) -> Self {
        Self { until: hold.until(), moving: hold.is_moving() }
    }
}

/// All that decides whether a gate is open.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub state: &'a State,
    pub seats: &'a Seats,
    pub now: Time,
}

impl Conditions<'_> {
    /// How many tasks are sure to be able to pass the gate now.
    pub fn headroom(&self, gate: &Gate) -> Result<u32, Closed> {
        let routes = self.state.routes();
        let is_open = match gate {
            Gate::Limit(key) => return Ok(headroom(self.state, key, self.now)?),
            Gate::Executor(pool, need) => self.seats.could_run(pool, need, routes),
            // With its executors gone it is open, so that its queues find out and move on.
            Gate::Room(pool, need) => {
                self.seats.can_start(pool, need, routes)
                    || !self.seats.could_run(pool, need, routes)
            }
        };
        if is_open { Ok(UNLIMITED) } else { Err(Closed { until: None, moving: false }) }
    }

    /// The gate that keeps the queue's events from every executor, if there is one.
    pub fn seat_gate(&self, Queue { pool, need, .. }: &Queue) -> Option<Gate> {
        let routes = self.state.routes();
        if self.seats.can_start(pool, need, routes) {
            None
        } else if self.seats.could_run(pool, need, routes) {
            Some(Gate::Room(pool.clone(), *need))
        } else {
            Some(Gate::Executor(pool.clone(), *need))
        }
    }
}
