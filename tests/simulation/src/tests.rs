use std::collections::BTreeSet;

use crate::{Options, Sabotage, run};

const SEEDS: u64 = 400;
/// Later seeds that have each found a fault, or reach a rare turn.
const CHOSEN: [u64; 5] = [1036, 1200, 2350, 30_159, 52_791];

/// What the fixed seeds must run into, or they would prove less than they seem to.
const TURNS: &str = "done, failed, lost, unrouted, invalid, loop, duplicate, filtered, stale, \
    unchanged, first, superseded, contended, expired, cancelled, lease_lost, stale_result, cap, \
    Held, Blocked, late result, batch, shared, pinned, follow-up, replay, replay through intake, \
    snapshot loaded, commit in parts, commit repeated, commit refused, outcome published twice";

#[test]
fn every_promise_holds_on_the_fixed_seeds() {
    let mut reached = BTreeSet::new();
    for seed in (0..SEEDS).chain(CHOSEN) {
        let report = run(seed, Options::default()).unwrap_or_else(|failure| panic!("{failure}"));
        reached.extend(report.reached);
    }
    let missed = Vec::from_iter(TURNS.split(", ").filter(|turn| !reached.contains(turn)));
    assert!(missed.is_empty(), "no seed reaches {missed:?}");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..5 {
        let [first, second] = [(); 2].map(|()| run(seed, Options::default()).unwrap());
        assert_eq!(first, second);
    }
}

fn is_caught(sabotage: Sabotage, promise: &str) {
    let options = Options { sabotage: Some(sabotage), ..Options::default() };
    // On some seeds another promise breaks first.
    let mut failures = (0..SEEDS).filter_map(|seed| run(seed, options).err());
    assert!(failures.any(|failure| failure.message.contains(promise)), "{promise} noticed nothing");
}

#[test]
fn a_missing_fence_check_is_caught() {
    is_caught(Sabotage::FenceCheck, "P6");
}

#[test]
fn a_missing_compare_and_set_is_caught() {
    is_caught(Sabotage::CompareAndSet, "P6");
}

#[test]
fn an_ack_before_its_result_is_caught() {
    is_caught(Sabotage::ResultBeforeAck, "P1");
}

#[test]
fn an_id_that_is_not_deduplicated_is_caught() {
    is_caught(Sabotage::IdDedupe, "P2");
}

#[test]
fn a_task_that_is_not_deduplicated_is_caught() {
    is_caught(Sabotage::TaskDedupe, "P2");
}

#[test]
fn an_action_that_outlives_its_lease_is_caught() {
    is_caught(Sabotage::LeaseDeadline, "P5");
}
