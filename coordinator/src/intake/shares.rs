//! Limits how long one source's costly events may hold up the events of other sources.
//!
//! Sources share keys, and an event's key is not known until it is rendered. So no event may
//! overtake a costly one, and the only way to shorten the wait is to do less for those ahead. A
//! source that has used up its share gets only the work that each event's size accounts for.

use std::collections::HashMap;

use keylane_config::budget::EVENT_STEPS;

/// How many steps a source may take in one round, beyond what its events' sizes account for.
const SHARE: u64 = EVENT_STEPS;

/// A round starts with its first charge, and ends when all that was queued then has passed.
#[derive(Default)]
pub struct Shares {
    used: HashMap<String, u64>,
    left_in_round: usize,
}

impl Shares {
    /// `queued` counts the events that have not passed yet, including the one that took `steps`.
    pub fn charge(&mut self, source: &str, steps: u64, queued: usize) {
        if self.left_in_round == 0 {
            self.left_in_round = queued;
        }
        *self.used.entry(source.to_owned()).or_default() += steps;
    }

    pub fn is_used_up(&self, source: &str) -> bool {
        self.used.get(source).is_some_and(|&used| used >= SHARE)
    }

    pub fn note_passed(&mut self) {
        if self.left_in_round == 1 {
            self.used.clear();
        }
        self.left_in_round = self.left_in_round.saturating_sub(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_one_sources_and_returns_once_those_who_waited_have_passed() {
        let mut shares = Shares::default();
        shares.charge("bulk", SHARE - 1, 3);
        shares.note_passed();
        assert!(!shares.is_used_up("bulk"));
        shares.charge("bulk", 1, 100);
        shares.note_passed();
        assert!(shares.is_used_up("bulk") && !shares.is_used_up("deploy"));
        shares.note_passed();
        assert!(!shares.is_used_up("bulk"));
    }
}
