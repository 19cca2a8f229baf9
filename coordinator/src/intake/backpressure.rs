//! Holds intake back while all executors are full and are finishing actions quickly.
//!
//! Events admitted then would only be offloaded and read back, which doubles their cost. Slow
//! actions never hold intake back, because rules such as coalescing must see new events without
//! waiting for a backlog.

/// This many cached inputs are enough to keep every executor busy.
const AHEAD: usize = 2048;
/// Executors count as quick when at least this many actions end in one tick.
const QUICK: usize = 500;

#[derive(Default)]
pub struct Backpressure {
    this_tick: usize,
    last_tick: usize,
}

impl Backpressure {
    pub fn count_run(&mut self) {
        self.this_tick += 1;
    }

    pub fn tick(&mut self) {
        self.last_tick = std::mem::take(&mut self.this_tick);
    }

    /// Intake is held only if the `cached` events will have run within ten ticks.
    pub fn holds_intake(&self, cached: usize) -> bool {
        let rate = self.last_tick.max(self.this_tick);
        rate >= QUICK && (AHEAD..AHEAD + 10 * rate).contains(&cached)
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
}
