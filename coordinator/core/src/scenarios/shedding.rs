//! Output gives way before intake stops and before dead letters are dropped.

use keylane_model::wire::{DeadFilter, TaskResult, Verdict};

use super::world::{World, job};

/// Fails each running task with 2,000 bytes of output.
fn fail_all(world: &mut World, verdict: Verdict) {
    for run in std::mem::take(&mut world.runs) {
        let result = TaskResult { output: "x".repeat(2000), ..run.result(verdict) };
        world.core.handle_result(run.tenure, &result);
        world.advance("0s");
    }
}

/// The size of the output of each attempt that `why` shows.
fn outputs(world: &World, key: &str) -> Vec<usize> {
    let event = world.core.views().why(&key.into()).events.remove(0);
    event.earlier.iter().map(|attempt| attempt.output.len()).collect()
}

fn retrying(keys: usize, waiting_bytes: u64) -> World {
    let config = job("backoff = { min = '10s', max = '10s' }");
    let mut world = World::new(&config);
    world.capacity.waiting_bytes = waiting_bytes;
    world.reload(&config);
    world.join(0, 100);
    (0..keys).for_each(|n| world.send(&format!("k{n}"), &format!("e{n}")));
    for _ in 0..3 {
        world.advance("20s");
        fail_all(&mut world, Verdict::Failed { retry_after: None });
        assert!(!world.core.state().is_full());
    }
    world.restart();
    world
}

#[test]
fn with_room_every_attempt_keeps_its_output() {
    assert_eq!(outputs(&retrying(10, 100_000), "k0"), [2000; 3]);
}

#[test]
fn earlier_attempts_go_first_and_from_the_oldest_event() {
    let world = retrying(10, 65_000);
    assert_eq!((outputs(&world, "k0"), outputs(&world, "k9")), (vec![2000], vec![2000; 3]));
    assert!(world.status().incidents[0].detail.contains("old output of failed attempts"));
}

#[test]
fn the_latest_output_goes_last_and_its_error_stays() {
    let world = retrying(50, 40_000);
    assert_eq!((outputs(&world, "k0"), outputs(&world, "k49")), (vec![0], vec![2000]));
    assert_eq!(world.core.views().why(&"k0".into()).events[0].earlier[0].error, "exit 1");
}

#[test]
fn dead_letters_lose_their_output_before_any_is_dropped() {
    let mut world = World::new(&job(""));
    world.capacity.dead_bytes = 60_000;
    world.reload(&job(""));
    world.join(0, 100);
    (0..50).for_each(|n| world.send(&format!("k{n}"), &format!("e{n}")));
    fail_all(&mut world, Verdict::FailedForGood);
    world.restart();
    let dead = world.core.views().dead_page(&DeadFilter::default(), 100, false).rows;
    assert_eq!(dead.len(), 50);
    assert!(dead[0].output.is_none() && dead[49].output.is_some());
    assert!(world.outcomes.iter().all(|outcome| outcome.output.is_some()));
}
