//! Holds intake back while all executors are full and are finishing actions quickly.
//!
//! Events admitted then would only be offloaded and read back, which doubles their cost. Slow
//! actions never hold intake back, because rules such as coalescing must see new events without
//! waiting for a backlog.

/// This many cached inputs are enough to keep every executor busy.
const AHEAD: usize = 2048;
/// Executors count as quick when at least this many actions end in one tick.
const QUICK: usize = 500;
/// With at least this many, the executors may be quick, but held up by a leader that is busy with a
/// burst.
const PERHAPS_QUICK: usize = 50;

#[derive(Default)]
pub struct Backpressure {
    this_tick: usize,
    last_tick: usize,
    /// Whether a batch was admitted since the last commit.
    has_admitted: bool,
}

impl Backpressure {
    pub fn count_run(&mut self) {
        self.this_tick += 1;
    }

    pub fn tick(&mut self) {
        self.last_tick = std::mem::take(&mut self.this_tick);
    }

    pub fn note_admission(&mut self) {
        self.has_admitted = true;
    }

    pub fn note_commit(&mut self) {
        self.has_admitted = false;
    }

    /// Intake is held only if the `cached` events will have run within ten ticks. Until that is
    /// known it gets one batch for each commit, or a burst would be in before the first tick ends.
    pub fn holds_intake(&self, cached: usize) -> bool {
        let rate = self.last_tick.max(self.this_tick);
        let drains_soon = rate >= QUICK && cached < AHEAD + 10 * rate;
        cached >= AHEAD && (drains_soon || (rate >= PERHAPS_QUICK && self.has_admitted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_quick_executors_with_a_short_backlog_hold_intake() {
        let mut backpressure = Backpressure::default();
        (1..QUICK).for_each(|_| backpressure.count_run());
        assert!(!backpressure.holds_intake(AHEAD));
        backpressure.count_run();
        backpressure.tick();
        assert_eq!(
            [AHEAD - 1, AHEAD, 100 * AHEAD].map(|it| backpressure.holds_intake(it)),
            [false, true, false]
        );
        backpressure.tick();
        assert!(!backpressure.holds_intake(AHEAD));
    }

    #[test]
    fn executors_that_may_be_quick_let_one_batch_into_each_commit() {
        let mut backpressure = Backpressure::default();
        backpressure.note_admission();
        assert!(!backpressure.holds_intake(AHEAD));
        (0..PERHAPS_QUICK).for_each(|_| backpressure.count_run());
        assert_eq!([AHEAD - 1, AHEAD].map(|it| backpressure.holds_intake(it)), [false, true]);
        backpressure.note_commit();
        assert!(!backpressure.holds_intake(AHEAD));
    }
}
