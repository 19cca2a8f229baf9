//! Tenants, priority, `backlog` and `interrupt`.

use std::{collections::BTreeMap, time::Duration};

use keylane_model::{Time, wire::Verdict};

use super::world::{World, job};

const TENANTS: &str = "tenant = '{{ body.t }}'\nweight = 'body.w | default(1)'\n";

fn with_room(rules: &str, room: u32) -> World {
    let mut world = World::new(&job(rules));
    world.join(0, room);
    world
}

/// Events of one tenant, with the ids `TENANT-0` and up, spread over `keys` keys.
fn flood(world: &mut World, tenant: &str, weight: u32, events: usize, keys: usize) {
    for number in 0..events {
        let body = format!(r#"{{"t":"{tenant}","w":{weight}}}"#);
        let (key, id) = (format!("{tenant}/{}", number % keys), format!("{tenant}-{number}"));
        world.admit(world.event("job", &key, &id, &body));
    }
    world.commit();
}

/// Runs for a minute with each tenant's actions taking its own time, and returns the share of the
/// running time that `a` got, in percent.
fn share_of_a(world: &mut World, millis: [u64; 2]) -> u64 {
    world.checks_state = false;
    let length = |name: &str| Duration::from_millis(millis[usize::from(!name.starts_with('a'))]);
    let (mut ends, mut used) = (BTreeMap::<String, Time>::new(), [0; 2]);
    let (end, mut tidied) = (world.now() + Duration::from_secs(60), world.now());
    while world.now() < end {
        for run in &world.runs {
            ends.entry(run.name.clone()).or_insert(world.now() + length(&run.name));
        }
        let (name, at) =
            ends.iter().min_by_key(|(_, at)| **at).map(|(it, at)| (it.clone(), *at)).unwrap();
        world.advance(&format!("{}us", at.since(world.now()).as_micros()));
        if at.since(tidied).as_secs() > 0 {
            tidied = at;
            world.core.tidy();
        }
        used[usize::from(!name.starts_with('a'))] += length(&name).as_millis() as u64;
        ends.remove(&name);
        world.finish(&name);
    }
    100 * used[0] / (used[0] + used[1])
}

#[test]
fn a_small_tenant_takes_the_next_room_beside_a_flood() {
    for rules in ["", "concurrency = 2", "limits = ['api']\n[limits.api]\nconcurrency = 2"] {
        let mut world =
            with_room(&format!("{TENANTS}{rules}"), if rules.is_empty() { 2 } else { 9 });
        flood(&mut world, "big", 1000, 200, 200);
        world.finish("big-0 big-1");
        flood(&mut world, "small", 1, 1, 1);
        assert!(world.obstacle("big/9").detail.contains(r#"tenant "small" is next"#), "{rules}");
        world.finish("big-2");
        assert_eq!(world.running(), "big-3 small-0", "{rules}");
    }
}

#[test]
fn busy_tenants_get_running_time_by_weight_whatever_their_actions_take() {
    let cases = [
        // Room, further rules, the weight and keys of `a`, both lengths, and the share of `a`.
        (8, "", 1, 50, [2000, 200], 50),
        (8, "", 3, 50, [200, 2000], 75),
        (1, "", 1, 1, [1000, 100], 50),
        (99, "concurrency = 4", 1, 50, [1000, 100], 50),
        (99, "concurrency = 4", 4, 50, [200, 200], 80),
    ];
    for (room, rules, weight, keys, millis, expected) in cases {
        let mut world = with_room(&format!("{TENANTS}{rules}"), room);
        flood(&mut world, "a", weight, 2000, keys);
        flood(&mut world, "b", 1, 2000, 50);
        let share = share_of_a(&mut world, millis);
        assert!(share.abs_diff(expected) <= expected / 20, "{share}% for {expected}%: {millis:?}");
    }
}

#[test]
fn a_tenant_s_latest_weight_counts_for_events_that_already_wait() {
    let mut world = with_room(TENANTS, 4);
    flood(&mut world, "a", 1, 2000, 50);
    flood(&mut world, "b", 1, 2000, 50);
    world.post("job", "a/0", "a-last", r#"{"t":"a","w":3}"#);
    world.restart();
    assert!(share_of_a(&mut world, [200, 200]).abs_diff(75) <= 3);
}

#[test]
fn an_endless_supply_of_new_tenants_starves_no_busy_one() {
    let mut world = with_room(TENANTS, 1);
    flood(&mut world, "busy", 1, 5, 5);
    (0..100).for_each(|number| flood(&mut world, &format!("new{number}"), 1, 1, 1));
    let order = world.drain();
    assert!(order.split(' ').take(40).any(|name| name == "busy-4"), "{order}");
    assert!(world.core.is_at_rest());
}

#[test]
fn priority_orders_keys_and_never_a_key_s_events() {
    let mut world = with_room("priority = 'body.p | default(0)'", 1);
    world.send("x", "running");
    world.post("job", "low", "low", r#"{"p":-1}"#);
    world.send("plain", "plain");
    world.send("hot", "before");
    world.post("job", "hot", "hotfix", r#"{"p":10}"#);
    assert!(world.obstacle("plain").detail.contains("priority 10 is next"));
    world.restart();
    assert_eq!(world.drain(), "running before hotfix plain low");
}

#[test]
fn lower_priorities_get_one_start_in_twenty_and_none_of_them_starves() {
    for (rules, room) in [("", 1), ("concurrency = 1", 9)] {
        let mut world = with_room(&format!("priority = 'body.p'\n{rules}"), room);
        for (name, priority, events) in [("high", 9, 100), ("mid", 5, 10), ("low", 1, 1)] {
            for key in (0..events).map(|number| format!("{name}{number}")) {
                world.post("job", &key, &key, &format!(r#"{{"p":{priority}}}"#));
            }
        }
        let order = world.drain();
        let order = Vec::from_iter(order.split(' ').take(60));
        let lower = |starts: &[&str]| starts.iter().filter(|it| !it.starts_with("high")).count();
        assert!(order[1..].windows(20).all(|starts| lower(starts) == 1), "{order:?}");
        assert!(order.contains(&"low0"), "{order:?}");
    }
}

#[test]
fn urgent_events_that_come_one_at_a_time_starve_nothing() {
    let mut world = with_room("priority = 'body'", 1);
    world.post("job", "first", "first", "0");
    world.post("job", "low", "low", "0");
    let starts = Vec::from_iter((0..20).map(|number| format!("high{number}")).map(|id| {
        world.post("job", &id, &id, "9");
        world.finish(&world.running());
        world.running()
    }));
    assert_eq!(starts[18..], ["high18", "low"]);
}

#[test]
fn past_its_backlog_a_tenant_s_or_key_s_events_are_dead_and_can_come_again() {
    let mut world = with_room(&format!("{TENANTS}backlog = 2"), 1);
    flood(&mut world, "a", 1, 1, 9);
    flood(&mut world, "b", 1, 3, 9);
    assert_eq!(world.ended(), "b-2:overflow");
    assert_eq!(world.outcomes[0].tenant.as_deref(), Some("b"));
    world.drain();
    world.post("job", "b/2", "b-2", r#"{"t":"b"}"#);
    assert_eq!(world.running(), "b-2");

    let mut world = World::with("backlog = 1");
    world.send("web", "a b c");
    world.send("api", "d");
    assert_eq!(world.ended(), "c:overflow");

    let mut world = World::with("backlog = 1\ncoalesce = true");
    world.send("web", "a b c");
    assert_eq!(world.ended(), "b:superseded");
}

#[test]
fn an_interrupt_stops_the_older_event_and_the_newer_waits_until_it_has() {
    let mut world = World::with("interrupt = true");
    world.send("web", "a b c");
    assert!(world.run("a").cancelled);
    assert!(world.obstacle("web").detail.contains("never finishes"));
    world.restart();
    assert_eq!((world.running().as_str(), world.ended().as_str()), ("a", "b:superseded"));
    world.answer("a", Verdict::Cancelled);
    assert_eq!((world.running().as_str(), world.ended().as_str()), ("c", "a:superseded"));

    world.fail("c");
    world.send("web", "d");
    assert_eq!((world.running().as_str(), world.ended().as_str()), ("d", "c:superseded"));
}

#[test]
fn an_interrupted_event_never_runs_again_and_counts_if_it_finished_first() {
    let mut world = World::with("interrupt = true");
    world.send("web", "a b");
    world.fail("a");
    world.send("web", "c");
    world.finish("b");
    world.send("web", "d");
    world.lose(keylane_model::TenureId(0));
    world.join(0, 9);
    assert_eq!(world.ended(), "a:superseded b:done c:superseded");
    assert_eq!(world.drain(), "d");
}
