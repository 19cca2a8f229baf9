use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
    time::Instant,
};

use keylane_model::Safeguard;

use crate::{
    plan::Strain,
    runner::{Options, run, run_all},
};

const SEEDS: u64 = 110;
/// Any change to a service shifts every run, so a rare turn may first come after [`SEEDS`].
const MOST_SEEDS: u64 = 1000;

/// What the fixed seeds must run into, or they would prove less than they seem to. A stream's name
/// means that it was full.
const TURNS: &str = "done, failed, unrouted, invalid, loop, duplicate, filtered, stale, \
    unchanged, first, superseded, expired, cancelled, lease_lost, cap, writes_lost, contended, late result, \
    Held, Blocked, batch, shared, pinned, follow-up, replay, replay through intake, \
    snapshot loaded, snapshot compared, commit refused, outcome published twice, spooled, CONTROL, \
    overflow, interrupted, limit full, limit's rate, burst, breaker, probe, ramp, excused, \
    higher priority first, lower priority's turn, newcomer first, weighed shares, grace, \
    id recalled, merged, approved, rejected, reported, joined, incomplete, \
    healed, healing withheld, rolled back, \
    chain, ran ahead, link handed back, link cancelled, link lost, chain paused, chain gives way";

#[test]
fn every_promise_holds_on_the_fixed_seeds() {
    let (missed, mut failures) = (Mutex::new(BTreeSet::from_iter(TURNS.split(", "))), Vec::new());
    let is_needed = |seed: &u64| *seed < SEEDS || !missed.lock().unwrap().is_empty();
    run_all((0..MOST_SEEDS).take_while(is_needed), |_, result| match result {
        Ok(report) => missed.lock().unwrap().retain(|turn| !report.reached.contains(*turn)),
        Err(failure) => failures.push(failure.to_string()),
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    let missed = missed.into_inner().unwrap();
    assert!(missed.is_empty(), "no seed reaches {missed:?}");
}

/// Elsewhere the system's randomness is not replaced.
#[cfg(target_os = "linux")]
#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 6..10 {
        let report = || run(seed, Options::default()).unwrap_or_else(|failure| panic!("{failure}"));
        assert_eq!(report(), report());
    }
}

/// `KEYLANE_SEEDS` is one seed to trace, or a range such as `0..1000`.
#[test]
#[ignore = "`make simulate` runs it"]
fn given_seeds() {
    let seeds = std::env::var("KEYLANE_SEEDS").unwrap_or("0..1000".into());
    let number = |text: &str| text.parse::<u64>().expect("KEYLANE_SEEDS is N or FIRST..END");
    let Some((first, end)) = seeds.split_once("..") else {
        let sabotage = std::env::var("KEYLANE_SABOTAGE").ok().map(|name| {
            serde_json::from_value(name.into()).expect("KEYLANE_SABOTAGE names a safeguard")
        });
        return match run(number(&seeds), Options { trace: true, sabotage }) {
            Ok(report) => println!("{report:?}"),
            Err(failure) => panic!("{failure}"),
        };
    };
    let (began, end, mut turns) = (Instant::now(), number(end), BTreeMap::new());
    let (mut left, mut events, mut failures) = (end.saturating_sub(number(first)), 0, 0);
    run_all(number(first)..end, |seed, result| {
        match result {
            Ok(report) => {
                events += report.events;
                report.reached.into_iter().for_each(|turn| _ = turns.entry(turn).or_insert(seed));
            }
            Err(failure) => {
                println!("{failure}");
                failures += 1;
            }
        }
        left -= 1;
        if left % 1000 == 0 {
            let seconds = began.elapsed().as_secs_f64();
            println!("{left} seeds left: {events} events, {failures} failures, {seconds:.1} s");
        }
    });
    println!("a seed that reaches each turn: {turns:?}");
    assert_eq!(failures, 0);
}

/// Tries seeds until one fails with every one of `words`. On some, another promise breaks first.
fn is_caught(sabotage: Safeguard, strain: Strain, words: &[&str]) {
    is_caught_from(0, sabotage, strain, words);
}

fn is_caught_from(first: u64, sabotage: Safeguard, strain: Strain, words: &[&str]) {
    let options = Options { sabotage: Some(sabotage), ..Options::default() };
    let seeds = (first..).filter(|&seed| Strain::of(seed) == strain).take(SEEDS as usize);
    let mut failures = seeds.filter_map(|seed| run(seed, options).err());
    let caught = failures.find(|it| words.iter().all(|word| it.message.contains(word)));
    println!("{}", caught.unwrap_or_else(|| panic!("no seed fails with {words:?}")));
}

#[test]
fn a_missing_fence_check_is_caught() {
    is_caught(Safeguard::FenceCheck, Strain::Ordinary, &["P6"]);
}

#[test]
fn a_missing_compare_and_set_is_caught() {
    is_caught(Safeguard::CompareAndSet, Strain::Ordinary, &["P6"]);
}

#[test]
fn an_ack_before_its_result_is_caught() {
    is_caught(Safeguard::ResultBeforeAck, Strain::Ordinary, &["P1"]);
}

#[test]
fn an_id_that_is_not_deduplicated_is_caught() {
    is_caught(Safeguard::IdDedupe, Strain::Ordinary, &["P2"]);
}

#[test]
fn a_segment_that_is_not_looked_at_is_caught() {
    is_caught(Safeguard::SealedIds, Strain::Ordinary, &["P2"]);
}

#[test]
fn a_task_that_is_not_deduplicated_is_caught() {
    is_caught(Safeguard::TaskDedupe, Strain::Ordinary, &["P2"]);
}

#[test]
fn a_chain_that_runs_too_far_ahead_is_caught() {
    is_caught(Safeguard::ChainWait, Strain::BusyKeys, &["P2", "results ahead"]);
}

#[test]
fn a_chain_that_keeps_room_from_others_is_caught() {
    is_caught(Safeguard::ChainRecall, Strain::BusyKeys, &["P4", "keeps room"]);
}

#[test]
fn an_action_that_outlives_its_lease_is_caught() {
    is_caught(Safeguard::LeaseDeadline, Strain::Ordinary, &["P5"]);
}

#[test]
fn the_deadlock_on_a_full_control_is_caught() {
    is_caught(Safeguard::ControlRoom, Strain::Absence, &["P8", "CONTROL"]);
}

#[test]
fn the_deadlock_on_a_full_journal_is_caught() {
    is_caught(Safeguard::JournalRoom, Strain::Failures, &["P8", "JOURNAL"]);
}

#[test]
fn the_deadlock_on_a_full_aside_is_caught() {
    is_caught(Safeguard::AsideRoom, Strain::Misspelling, &["P8", "ASIDE"]);
}

#[test]
fn an_event_that_runs_unapproved_is_caught() {
    is_caught(Safeguard::Approval, Strain::Gates, &["runs unapproved"]);
}

#[test]
fn a_join_that_runs_twice_is_caught() {
    is_caught(Safeguard::JoinOnce, Strain::Gates, &["join", "used twice"]);
}

#[test]
fn a_key_that_is_stuck_in_silence_is_caught() {
    is_caught(Safeguard::StuckReport, Strain::Gates, &["on_stuck", "not reported"]);
}

#[test]
fn a_second_member_on_one_index_is_caught() {
    // Few seeds replace a member, so the search begins at one that does.
    is_caught_from(113, Safeguard::StopFirst, Strain::Ordinary, &["gets a second member"]);
}
