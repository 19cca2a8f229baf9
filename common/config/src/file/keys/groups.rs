//! The keys of `[groups.*]`.

use super::actions::{ActionKeys, RunKeys};
use crate::file::{
    table::{joined_table, tables},
    types::{Count, List, Required, Scalar, Text},
};

const MEMBERS: u32 = 100_000;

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
    }
}

joined_table! {
    struct StepKeys {
        run: RunKeys,
        action: ActionKeys,
    }
}
