//! The keys of `[groups.*]`.

use super::actions::{ActionKeys, RunKeys};
use crate::file::{
    table::{choices, joined_table, tables},
    types::{Count, Duration, List, Required, Scalar, Text},
};

const MEMBERS: u32 = 100_000;
/// A day, in milliseconds.
const LONGEST_EVERY: u64 = 24 * 3600 * 1000;

tables! {
    struct GroupKeys {
        /// The fewest members. Default: 0.
        min: Count<0, MEMBERS>,
        /// The most members. Default: the number of `hosts`.
        max: Count<1, MEMBERS>,
        /// The members on the first run. Default: `min`.
        count: Count<0, MEMBERS>,
        /// The version on the first run. Default: v1.
        version: Scalar,
        /// Each member gets one of its own, and keeps it.
        hosts: List<Text>,
        /// Members being started, stopped or replaced at once. Default: 1.
        parallel: Count<1, MEMBERS>,
        /// The action that starts a member.
        start: Required<StepKeys>,
        /// The action that stops a member.
        stop: Required<StepKeys>,
        /// The action that checks a member. One that keeps failing it is replaced.
        health: HealthKeys,
        /// rollback: a failed rollout goes back to the last settled version. Default: halt.
        on_failure: GroupFailureChoice,
        /// The source that is told when the group halts.
        on_halted: Text,
        /// The source that is told when the group has settled after a change.
        on_settled: Text,
    }

    struct CheckKeys {
        /// The time from one round of checks to the next. Default: 10s.
        every: Duration<10, LONGEST_EVERY>,
        /// Failed checks in a row after which a member is replaced. Default: 3.
        failures: Count<1, 1000>,
    }
}

choices! {
    enum GroupFailureChoice { Halt = "halt", Rollback = "rollback" }
}

joined_table! {
    struct HealthKeys {
        check: CheckKeys,
        run: RunKeys,
        action: ActionKeys,
    }
}

joined_table! {
    struct StepKeys {
        run: RunKeys,
        action: ActionKeys,
    }
}
