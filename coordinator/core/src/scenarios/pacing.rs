//! When a waiting event runs: `coalesce`, `debounce`, `batch`, `delay`, `expire`, `cooldown`,
//! `concurrency` and `rate`, and whose turn it is.

use super::world::{World, job};

const OTHER: &str = "[routes.other]\nexec = ['true']";

#[test]
fn coalesce_runs_the_newest_and_leaves_other_routes_alone() {
    let mut world = World::with(&format!("coalesce = true\n{OTHER}"));
    world.send("web", "a b");
    world.post("other", "web", "x", "");
    world.restart();
    world.send("web", "c d");
    assert_eq!(world.ended(), "b:superseded c:superseded");
    assert_eq!(world.drain(), "a x d");
}

#[test]
fn coalesce_supersedes_an_event_in_backoff() {
    let mut world = World::with("coalesce = true");
    world.send("web", "a");
    world.fail("a");
    world.send("web", "b c");
    world.fail("b");
    assert_eq!((world.ended(), world.running()), ("a:superseded b:superseded".into(), "c".into()));
}

#[test]
fn a_key_that_keeps_changing_keeps_its_turn() {
    let mut world = World::with("coalesce = true\nconcurrency = 1");
    world.send("first", "a");
    world.send("hot", "h1");
    world.send("calm", "c");
    world.send("hot", "h2 h3");
    assert_eq!(world.drain(), "a h3 c");
}

#[test]
fn debounce_waits_for_quiet() {
    let mut world = World::with("debounce = { quiet = '5s' }");
    world.send("web", "a");
    world.advance("4s");
    world.send("web", "b");
    world.restart();
    world.advance("4s");
    assert_eq!((world.ended(), world.why("web")), ("a:superseded".into(), "debounce".into()));
    world.advance("1s");
    assert_eq!(world.running(), "b");
}

#[test]
fn debounce_runs_an_endless_burst_once_per_max() {
    let mut world = World::with("debounce = { quiet = '5s', max = '10s' }");
    let mut ran = Vec::new();
    for second in 1..=25 {
        world.send("web", &second.to_string());
        world.advance("1s");
        ran.extend(world.drain().parse::<u32>());
    }
    assert_eq!(ran, [10, 20]);
}

#[test]
fn a_batch_goes_when_full_or_when_its_wait_is_over() {
    let mut world = World::with("batch = { size = 3, wait = '1s' }");
    world.send("web", "a b");
    assert_eq!(world.why("web"), "batch behind");
    world.send("web", "c d");
    assert_eq!((world.run("a").events, world.status().running), (3, 3));
    world.restart();
    world.finish("a");
    assert_eq!((world.ended(), world.running()), ("a:done b:done c:done".into(), "".into()));
    world.advance("1s");
    assert!(world.run("d").task.batch);
}

#[test]
fn a_batch_stops_at_another_route_and_is_retried_as_it_was() {
    let mut world = World::with(&format!("batch = {{ size = 9, wait = '1m' }}\n{OTHER}"));
    world.send("web", "a b");
    world.post("other", "web", "x", "");
    world.fail("a");
    world.send("web", "c");
    world.advance("2s");
    assert_eq!(world.run("a").events, 2);
    world.fail_for_good("a");
    assert_eq!((world.ended(), world.running()), ("a:failed b:failed".into(), "x".into()));
}

#[test]
fn a_delayed_event_holds_those_behind_it() {
    let mut world = World::with("delay = '{{ body }}'");
    world.post("job", "web", "late", "1m");
    world.post("job", "web", "now", "0s");
    world.post(
        "job",
        "db",
        "dated",
        &(world.now() + std::time::Duration::from_secs(30)).to_string(),
    );
    world.restart();
    assert_eq!(world.why("web"), "delay behind");
    world.advance("59s");
    assert_eq!(world.drain(), "dated");
    world.advance("1s");
    assert_eq!(world.drain(), "late now");
}

#[test]
fn what_waits_too_long_expires_but_not_what_runs() {
    let mut world = World::with("expire = '1m'");
    world.send("web", "a b");
    world.advance("30s");
    world.send("web", "c");
    world.restart();
    world.advance("30s");
    assert_eq!(world.ended(), "b:expired");
    world.fail("a");
    assert_eq!((world.ended(), world.running()), ("a:expired".into(), "c".into()));
}

#[test]
fn a_delay_does_not_count_towards_expiry() {
    let mut world = World::with("delay = '1h'\nexpire = '1m'");
    world.send("web", "a");
    world.advance("1h");
    assert_eq!(world.running(), "a");
}

#[test]
fn cooldown_counts_from_the_end_and_only_on_its_key() {
    let mut world = World::with("cooldown = '5m'\ncoalesce = true");
    world.send("web", "a");
    world.advance("10m");
    world.finish("a");
    world.restart();
    world.send("web", "b");
    world.send("db", "x");
    world.advance("299s");
    world.send("web", "c");
    assert_eq!((world.why("web"), world.running()), ("cooldown".into(), "x".into()));
    world.advance("1s");
    assert_eq!(world.running(), "x c");
}

#[test]
fn concurrency_is_exact_over_executors_and_a_backoff_takes_none() {
    let mut world = World::with("concurrency = 2");
    world.join(1, 100);
    ["a", "b", "c", "d"].iter().for_each(|key| world.send(key, key));
    world.restart();
    assert_eq!((world.running(), world.why("c")), ("a b".into(), "concurrency".into()));
    world.fail("a");
    assert_eq!(world.running(), "b c");
}

#[test]
fn no_window_holds_more_starts_than_the_rate() {
    let mut world = World::with("rate = '10/s'");
    world.join(1, 100);
    (0..50).for_each(|n| world.send(&n.to_string(), &n.to_string()));
    assert_eq!(world.why("49"), "rate");
    for _ in 0..10 {
        world.advance("500ms");
        world.restart();
    }
    world.drain();
    let starts: Vec<_> = world.outcomes.iter().map(|outcome| outcome.started.unwrap()).collect();
    assert_eq!(starts.len(), 50);
    assert!(starts.windows(11).all(|window| window[10].since(window[0]).as_secs() >= 1));
}

#[test]
fn keys_and_routes_take_turns() {
    let mut world = World::new(&job(OTHER));
    world.send("a", "a1 a2");
    world.send("b", "b1 b2");
    world.send("c", "c1");
    world.post("other", "x", "x1", "");
    world.post("other", "y", "y1", "");
    world.join(0, 1);
    assert_eq!(world.drain(), "a1 x1 b1 y1 c1 a2 b2");
}

#[test]
fn one_pool_s_flood_does_not_use_up_the_route_s_limit() {
    let mut world = World::new(&job("pool = '{{ body }}'\nconcurrency = 1"));
    world.join_pool("east", 0, 10);
    world.join_pool("west", 0, 10);
    let events = [("n", "north"), ("e1", "east"), ("e2", "east"), ("w", "west"), ("e3", "east")];
    events.iter().for_each(|(id, pool)| world.post("job", id, id, pool));
    assert_eq!(world.drain(), "e1 e2 w e3");
}
