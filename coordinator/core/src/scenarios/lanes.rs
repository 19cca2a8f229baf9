//! Order on a key, through retries and lost executors.

use std::time::Duration;

use keylane_model::{
    TenureId,
    wire::{Command, LeaseState, Settlement, Verdict},
};

use super::world::World;

const READER: &str = "[routes.read]\nexec = ['true']\nlock = 'shared'";

#[test]
fn a_key_runs_in_order_and_delays_no_other() {
    let mut world = World::with("");
    world.send("web", "a b c");
    world.send("db", "x");
    assert_eq!(world.running(), "a x");
    assert_eq!(world.why("web"), "running behind behind");
    world.restart();
    assert_eq!(world.drain(), "a x b c");
}

#[test]
fn shared_events_run_together_and_do_not_starve_an_exclusive_one() {
    let mut world = World::with(READER);
    for (source, id) in
        [("read", "r1"), ("read", "r2"), ("job", "w"), ("read", "r3"), ("read", "r4")]
    {
        world.post(source, "web", id, "");
    }
    assert_eq!(world.running(), "r1 r2");
    world.restart();
    world.finish("r2");
    assert_eq!(world.running(), "r1");
    world.finish("r1");
    assert_eq!(world.running(), "w");
    world.finish("w");
    assert_eq!(world.running(), "r3 r4");
}

#[test]
fn a_shared_event_in_backoff_still_keeps_an_exclusive_one_out() {
    let mut world = World::with(READER);
    world.post("read", "web", "r", "");
    world.send("web", "w");
    world.fail("r");
    assert_eq!(world.why("web"), "backoff behind");
}

#[test]
fn backoff_doubles_within_its_bounds_and_the_last_attempt_frees_the_key() {
    let mut world = World::with("attempts = 5\nbackoff = { min = '1s', max = '6s' }");
    world.send("web", "a b");
    for (least, most) in [(1000, 1250), (2000, 2500), (4000, 5000), (4800, 6000)] {
        let fence = world.run("a").task.fence;
        world.fail("a");
        world.restart();
        let obstacle = world.core.views().why(&"web".into()).events.remove(0).obstacle.unwrap();
        let pause = obstacle.until.unwrap().since(world.now());
        assert!((least..=most).contains(&pause.as_millis()), "{pause:?}");
        assert!(obstacle.detail.contains("exit 1"));
        world.advance(&format!("{}us", pause.as_micros() - 1));
        assert_eq!(world.running(), "");
        world.advance("1us");
        assert!(world.run("a").task.fence > fence);
    }
    world.fail("a");
    assert_eq!((world.ended(), world.running()), ("a:failed".into(), "b".into()));
    assert_eq!(world.outcomes[0].attempts, Some(5));
}

#[test]
fn retry_after_outlasts_the_backoff() {
    let mut world = World::with("");
    world.send("web", "a");
    world.answer("a", Verdict::Failed { retry_after: Some(Duration::from_secs(3600)) });
    world.advance("59m");
    assert_eq!(world.running(), "");
    world.advance("1m");
    assert_eq!(world.run("a").task.attempt, 2);
}

#[test]
fn a_blocked_key_waits_for_an_operator() {
    let mut world = World::with("on_failure = 'block'\nexpire = '1d'");
    world.send("web", "a b");
    world.fail_for_good("a");
    world.restart();
    world.advance("1h");
    assert_eq!(world.why("web"), "blocked behind");
    assert_eq!(world.obstacle("web").remedy.unwrap(), "keylane retry web");
    assert_eq!(world.status().blocked, 1);
    world.command(Command::Retry { key: "web".into() });
    assert_eq!(world.drain(), "a b");
    assert_eq!(world.status().blocked, 0);
}

#[test]
fn a_late_result_counts_until_the_event_goes_out_again() {
    let mut world = World::with("");
    world.send("web", "a b");
    let lost = world.lose(TenureId(0));
    world.report(&lost[0], Verdict::Done);
    assert_eq!(world.ended(), "a:done");

    let second = world.join(0, 1);
    let lost = world.lose(second);
    world.join(0, 1);
    world.report(&lost[0], Verdict::Done);
    assert_eq!((world.ended(), world.running()), ("".into(), "b".into()));
    assert_eq!(world.status().stale_results, 1);
}

#[test]
fn losses_use_no_attempts_but_the_third_is_fatal() {
    let mut world = World::with("attempts = 1");
    world.send("web", "a");
    for tenure in 0..3 {
        assert_eq!(world.running(), "a");
        world.lose(TenureId(tenure));
        world.join(0, 1);
    }
    assert_eq!(world.ended(), "a:lost");
}

#[test]
fn a_task_that_never_started_is_no_attempt() {
    let mut world = World::with("idempotent = false");
    world.send("web", "a");
    world.end_tenure(TenureId(0), LeaseState::Released { started_below: 0 });
    world.join(0, 1);
    assert_eq!(world.run("a").task.attempt, 1);
}

fn held() -> (World, super::world::Run) {
    let mut world = World::with("idempotent = false");
    world.send("web", "a b");
    let lost = world.lose(TenureId(0)).remove(0);
    world.join(0, 10);
    world.restart();
    assert_eq!(world.why("web"), "held behind");
    (world, lost)
}

#[test]
fn a_held_key_is_freed_by_its_survivor() {
    let (mut world, lost) = held();
    world.send("db", "x");
    assert_eq!(world.running(), "x");
    world.report(&lost, Verdict::Done);
    assert_eq!((world.ended(), world.running()), ("a:done".into(), "x b".into()));
    assert_eq!(world.status().held, 0);
}

#[test]
fn unlock_settles_a_held_key_and_makes_its_result_stale() {
    for (settlement, ended, running) in [
        (Settlement::Done, "a:done", "b"),
        (Settlement::Failed, "a:failed", "b"),
        (Settlement::Retry, "", "a"),
    ] {
        let (mut world, lost) = held();
        assert!(!world.command(Command::Cancel { id: "a".into() }).ok);
        assert_eq!(world.command(Command::Unlock { key: "web".into(), settlement }).changed, 1);
        world.report(&lost, Verdict::Done);
        assert_eq!((&*world.ended(), &*world.running()), (ended, running));
        assert_eq!(world.status().stale_results, 1);
    }
}
