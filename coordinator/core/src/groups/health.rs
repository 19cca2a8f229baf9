//! What checks have shown of a group's members.
//!
//! All members are checked in one round, so that their checks share commits and their results can
//! be compared. Everything is counted in rounds and checks rather than in time, so a clock that
//! jumps changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use keylane_model::{Seq, Text, Time, stored_record, text};

/// After this many passes in a row, a member's earlier replacements no longer count against it.
const PASSES_TO_RECOVER: u32 = 10;
/// The most that is kept of why a check failed. Its outcome has the rest.
const WHY_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// The latest round, counted from 1, and when it began.
    pub round: u64,
    pub began: Option<Time>,
    /// The lowest index that the round has yet to reach.
    pub cursor: Option<u32>,
    /// Whether nothing has happened since the last judgement that calls for another.
    pub is_judged: bool,
    /// The last judgement spared a member because too few others pass.
    pub is_withheld: bool,
    /// The checks under way.
    pub checks: BTreeMap<u32, Seq>,
    /// The round in which each member passed, if that was its last result.
    pub passed: BTreeMap<u32, u64>,
    pub failing: BTreeMap<u32, Failing>,
    /// The indexes whose member is being replaced, until the new member is up.
    pub healing: BTreeSet<u32>,
    pub relapses: BTreeMap<u32, Relapses>,
    /// The version that was settled before, until a member passes at the one that is now. A rollout
    /// can be over before its first check.
    pub fallback: Option<Text>,
}

stored_record!(Health {} optional {
    1: round, 2: began, 3: cursor, 4: is_judged, 5: is_withheld, 6: checks, 7: passed, 8: failing,
    9: healing, 10: relapses, 11: fallback
});

#[derive(Clone, Debug, PartialEq)]
pub struct Failing {
    pub failures: u32,
    /// The round of the first of them.
    pub since: u64,
    pub why: String,
}

stored_record!(Failing { failures, since, why });

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Relapses {
    replaced: u32,
    passes: u32,
}

stored_record!(Relapses { replaced, passes });

impl Health {
    pub fn check(&self, index: u32) -> Option<Seq> {
        self.checks.get(&index).copied()
    }

    pub fn replaced(&self, index: u32) -> u32 {
        self.relapses.get(&index).map_or(0, |it| it.replaced)
    }

    pub(super) fn begin_round(&mut self, now: Time) {
        self.round += 1;
        (self.began, self.cursor, self.is_judged) = (Some(now), Some(0), false);
    }

    pub(super) fn pass(&mut self, index: u32) {
        self.failing.remove(&index);
        self.passed.insert(index, self.round);
        if let Some(relapses) = self.relapses.get_mut(&index) {
            relapses.passes += 1;
            if relapses.passes >= PASSES_TO_RECOVER {
                self.relapses.remove(&index);
            }
        }
    }

    pub(super) fn fail(&mut self, index: u32, error: &str, output: &str) {
        self.passed.remove(&index);
        self.relapses.entry(index).and_modify(|it| it.passes = 0);
        let last_line = output.lines().map(str::trim).rfind(|line| !line.is_empty());
        let why = last_line.map_or(error.into(), |line| format!("{error}: {line}"));
        let (failures, since) =
            self.failing.get(&index).map_or((0, self.round), |it| (it.failures, it.since));
        let (failures, why) = (failures.saturating_add(1), text::head(&why, WHY_BYTES).into());
        self.failing.insert(index, Failing { failures, since, why });
    }

    pub(super) fn heal(&mut self, index: u32) {
        self.healing.insert(index);
        self.relapses.insert(index, Relapses { replaced: self.replaced(index) + 1, passes: 0 });
    }

    /// The member has ended, or is down until it has, or its check is paused.
    pub(super) fn forget_results(&mut self, index: u32) {
        self.passed.remove(&index);
        self.failing.remove(&index);
    }

    /// The group no longer has `health`. Checks that are under way must still end.
    pub(super) fn clear(&mut self) {
        *self = Self { checks: std::mem::take(&mut self.checks), ..Self::default() };
    }
}
