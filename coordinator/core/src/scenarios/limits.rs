//! Named limits, `burst` and breakers.

use std::time::Duration;

use keylane_model::{
    TenureId,
    wire::{Command, Verdict},
};

use super::world::{World, job};

const OTHER: &str = "[routes.other]\nexec = ['true']\n";

/// One event for each of the ids, on a key of the same name.
fn send_apart(world: &mut World, source: &str, ids: &str, body: &str) {
    ids.split(' ').for_each(|id| world.post(source, id, id, body));
}

fn numbered(prefix: &str, count: usize) -> String {
    Vec::from_iter((0..count).map(|number| format!("{prefix}{number}"))).join(" ")
}

#[test]
fn routes_share_a_limit_through_takeovers_and_reloads() {
    let config = |limits: &str, most: u32| {
        job(&format!("{limits}\n{OTHER}limits = ['api']\n[limits.api]\nconcurrency = {most}"))
    };
    let mut world = World::new(&config("limits = ['api']", 2));
    world.join(0, 9);
    send_apart(&mut world, "job", "a b", "{}");
    send_apart(&mut world, "other", "c d", "{}");
    world.restart();
    assert_eq!(world.running(), "a b");
    assert!(world.obstacle("c").detail.contains("the limit api"));

    // The tasks that took the limit give it back, though their route no longer names it.
    world.reload(&config("", 2));
    assert_eq!(world.running(), "a b");
    world.finish("a");
    assert_eq!(world.running(), "b c");
    world.reload(&config("", 3));
    assert_eq!(world.drain(), "b c d");
    assert!(world.core.is_at_rest());
}

#[test]
fn each_value_has_its_own_allowance_and_an_idle_one_is_forgotten() {
    let mut world = World::with(
        "limits = ['api']\n[limits.api]\nper = '{{ body.v }}'\nconcurrency = 1\nrate = '1/s'",
    );
    send_apart(&mut world, "job", "a b", r#"{"v":"x"}"#);
    send_apart(&mut world, "job", "c", r#"{"v":"y"}"#);
    assert_eq!(world.running(), "a c");
    assert!(world.obstacle("b").detail.contains(r#"the limit api for "x""#));
    let [limit] = &world.core.views().limits(Some("api"))[..] else { panic!() };
    let values =
        Vec::from_iter(limit.values.iter().map(|it| (it.value.as_deref(), it.running, it.waiting)));
    assert_eq!(values, [(Some("x"), 1, 1), (Some("y"), 1, 0)]);

    world.finish("a c");
    assert_eq!(world.why("b"), "rate");
    world.advance("1s");
    world.finish("b");
    world.advance("1s");
    world.core.tidy();
    world.commit();
    assert!(world.core.is_at_rest());
}

#[test]
fn a_burst_starts_at_once_and_then_the_rate_holds() {
    for rules in ["", "limits = ['api']\n[limits.api]\n"] {
        let mut world = World::with(&format!("{rules}rate = '2/s'\nburst = 3"));
        send_apart(&mut world, "job", "a b c d e f", "{}");
        world.restart();
        assert_eq!(world.running(), "a b c");
        world.advance("1s");
        assert_eq!(world.running(), "a b c d e");
    }
}

#[test]
fn a_faster_rate_applies_at_once() {
    let config = |rate| job(&format!("limits = ['api']\n[limits.api]\nrate = '{rate}'"));
    let mut world = World::new(&config("1/h"));
    world.join(0, 9);
    send_apart(&mut world, "job", "a b", "{}");
    world.reload(&config("1/s"));
    world.advance("1s");
    assert_eq!(world.running(), "a b");
}

#[test]
fn an_event_under_two_busy_limits_gets_both_and_none_deadlocks() {
    let route = |name, limits| format!("[routes.{name}]\nexec = ['true']\nlimits = {limits}\n");
    let routes = [
        route("x", "['x']"),
        route("y", "['y']"),
        route("xy", "['x', 'y']"),
        route("yx", "['y', 'x']"),
    ];
    let mut world =
        World::new(&(routes.concat() + "[limits.x]\nconcurrency = 1\n[limits.y]\nconcurrency = 1"));
    world.join(0, 9);
    for name in ["x", "y"] {
        send_apart(&mut world, name, &numbered(name, 50), "{}");
    }
    send_apart(&mut world, "xy", "both1", "{}");
    send_apart(&mut world, "yx", "both2", "{}");
    let order = world.drain();
    let early = Vec::from_iter(order.split(' ').take(20));
    assert!(early.contains(&"both1") && early.contains(&"both2"), "{order}");
    assert_eq!(order.split(' ').count(), 102);
    assert!(world.core.is_at_rest());
}

#[test]
fn an_event_that_waits_for_one_limit_takes_nothing_of_another() {
    let limits =
        "[limits.all]\nconcurrency = 2\n[limits.each]\nper = '{{ body.v }}'\nconcurrency = 1";
    let mut world = World::with(&format!("limits = ['all', 'each']\n{limits}"));
    send_apart(&mut world, "job", "slow x1 x2", r#"{"v":"x"}"#);
    for id in numbered("y", 20).split(' ') {
        send_apart(&mut world, "job", id, r#"{"v":"y"}"#);
        world.finish(id);
    }
    assert_eq!(world.running(), "slow");
}

#[test]
fn a_held_action_that_may_still_run_keeps_its_share() {
    let mut world =
        World::with("idempotent = false\nlimits = ['api']\n[limits.api]\nconcurrency = 1");
    send_apart(&mut world, "job", "a b", "{}");
    let lost = world.lose(TenureId(0));
    world.join(0, 9);
    world.restart();
    assert_eq!(world.running(), "");
    world.report(&lost[0], Verdict::Done);
    assert_eq!(world.running(), "b");
}

const BREAKER: &str = "breaker = { failures = 3, probe = '10s' }";

/// Fails all that runs, once a second, and returns what that was.
fn outage(world: &mut World, seconds: u32) -> Vec<String> {
    let mut calls = Vec::new();
    for _ in 0..seconds {
        while let Some(run) = world.runs.first().cloned() {
            world.fail(&run.name);
            calls.push(run.name);
        }
        world.advance("1s");
    }
    calls
}

#[test]
fn a_breaker_carries_a_route_through_an_outage_and_then_ramps_up() {
    for rules in ["", "limits = ['api']\n[limits.api]\n"] {
        let mut world = World::with(&format!("attempts = 2\n{rules}{BREAKER}"));
        send_apart(&mut world, "job", &numbered("e", 30), "{}");
        assert_eq!(outage(&mut world, 5).len(), 30);
        assert_eq!(world.why("e0"), "breaker");
        world.restart();

        let probes = outage(&mut world, 3600);
        assert!((350..=360).contains(&probes.len()), "{}", probes.len());
        assert!(probes.windows(2).all(|pair| pair[0] != pair[1]), "each probe is of another key");
        assert_eq!(world.ended(), "");
        assert_eq!(world.status().incidents.len(), 1);

        world.advance("10s");
        for running in [1, 2, 4, 8] {
            assert_eq!(world.runs.len(), running);
            world.finish(&world.running());
        }
        world.advance("1m");
        world.drain();
        assert_eq!((world.outcomes.len(), world.status().dead), (30, 0));
    }
}

#[test]
fn few_keys_outlast_an_outage_too() {
    let mut world = World::with("attempts = 2\nbreaker = { failures = 20, probe = '10s' }");
    send_apart(&mut world, "job", "a b", "{}");
    outage(&mut world, 600);
    assert_eq!((world.ended().as_str(), world.why("a").len()), ("", "breaker".len()));
}

#[test]
fn one_bad_event_neither_opens_a_breaker_nor_keeps_it_open() {
    let mut world = World::with(&format!("attempts = 9\nbackoff = {{ max = '1s' }}\n{BREAKER}"));
    send_apart(&mut world, "job", "bad", "{}");
    assert_eq!(outage(&mut world, 20).len(), 9);
    assert_eq!((world.ended().as_str(), world.status().incidents.len()), ("bad:failed", 0));

    send_apart(&mut world, "job", "worse good", "{}");
    outage(&mut world, 1);
    for _ in 0..60 {
        for name in world.running().split_whitespace() {
            if name == "good" { world.finish(name) } else { world.fail(name) }
        }
        world.advance("1s");
    }
    assert_eq!(world.ended(), "good:done worse:failed");
}

#[test]
fn retry_after_holds_back_the_others_until_it_passes_or_an_operator_resets_it() {
    let mut world = World::with(BREAKER);
    let slow_down = Verdict::Failed { retry_after: Some(Duration::from_secs(60)) };
    send_apart(&mut world, "job", "a b", "{}");
    world.answer("a", slow_down);
    world.finish("b");
    send_apart(&mut world, "job", "c d", "{}");
    world.advance("59s");
    assert_eq!(world.running(), "");
    assert_eq!(world.obstacle("c").remedy.unwrap(), "keylane limits reset job");
    world.advance("1s");
    assert_eq!(world.running(), "c");

    world.answer("c", slow_down);
    assert_eq!(world.command(Command::ResetLimit { name: "job".into() }).changed, 1);
    assert_eq!(world.running(), "d");
    assert!(!world.command(Command::ResetLimit { name: "nothing".into() }).ok);
}
