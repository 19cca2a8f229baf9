//! Adds up each second's figures for the console's charts.

use keylane_core::{Point, journal::Leader};
use keylane_model::{Outcome, view::Status};

/// It holds what is not in the charts yet.
#[derive(Default)]
pub struct Sampler(Point);

impl Sampler {
    pub fn note_arrivals(&mut self, count: u64) {
        self.0.arrived += count;
    }

    pub fn note_outcome(&mut self, outcome: &Outcome) {
        self.0.finished += 1;
        if let Some(started) = outcome.first_started() {
            self.0.waited = self.0.waited.saturating_add(started.since(outcome.received));
            self.0.started += 1;
        }
    }

    /// Call it once a second. While JOURNAL has no room for the point, it goes on growing.
    pub fn sample(&mut self, status: &Status, leader: &mut Leader) {
        self.0.seconds += 1;
        (self.0.waiting, self.0.running) = (status.waiting, status.running);
        if leader.chart(self.0) {
            self.0 = Point::default();
        }
    }
}
