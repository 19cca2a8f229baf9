//! Keeping intake from running far ahead of executors that are quick, and all full.
//!
//! What it admitted would only be moved aside and read back, at twice the cost. Behind slow
//! actions it is never held, since its rules must not wait for a backlog.

/// Inputs at hand that keep every executor fed.
const AHEAD: usize = 2048;
/// Outcomes in a tick, from which on executors count as quick.
const QUICK: usize = 500;

#[derive(Default)]
pub struct Pace {
    this_tick: usize,
    last_tick: usize,
}

impl Pace {
    pub fn note_run(&mut self) {
        self.this_tick += 1;
    }

    pub fn tick(&mut self) {
        self.last_tick = std::mem::take(&mut self.this_tick);
    }

    /// Never for longer than it takes to run the `fresh` events, which is ten ticks at most.
    pub fn holds(&self, fresh: usize) -> bool {
        let pace = self.last_tick.max(self.this_tick);
        pace >= QUICK && (AHEAD..AHEAD + 10 * pace).contains(&fresh)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_quick_executors_with_a_short_backlog_hold_intake() {
        let mut pace = Pace::default();
        (1..QUICK).for_each(|_| pace.note_run());
        assert!(!pace.holds(AHEAD));
        pace.note_run();
        pace.tick();
        assert_eq!([AHEAD - 1, AHEAD, 100 * AHEAD].map(|it| pace.holds(it)), [false, true, false]);
        pace.tick();
        assert!(!pace.holds(AHEAD));
    }
}
