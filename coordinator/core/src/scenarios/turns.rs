//! Under steady change every route of a key runs, and in the key's order.

use std::collections::BTreeMap;

use keylane_model::wire::Verdict;

use super::world::World;

/// The routes `a`, `b` and so on, with these rules.
fn routes(rules: &[&str]) -> String {
    let route = |(rules, name)| format!("[routes.{name}]\nexec = ['true']\n{rules}\n");
    rules.iter().zip('a'..).map(route).collect()
}

/// Sends to the sources in turn, each second for 80 seconds, while an action takes four seconds.
/// Returns the longest time in seconds for which one of the `routes` did not start.
fn longest_gap(world: &mut World, sources: &str, routes: &str) -> u32 {
    let mut last_starts = BTreeMap::from_iter(routes.split(' ').map(|route| (route, 0)));
    let (mut started, mut longest) = (BTreeMap::new(), 0);
    for second in 0..80 {
        for (at, source) in sources.split(' ').enumerate() {
            world.post(source, "web", &format!("{source}{second}.{at}"), "{}");
        }
        world.advance("1s");
        for run in world.runs.clone() {
            if let Some(at) = started.get(&run.task.seq) {
                if at + 3 <= second {
                    world.report(&run, Verdict::Done);
                }
                continue;
            }
            assert!(started.keys().all(|&earlier| earlier < run.task.seq), "out of order");
            started.insert(run.task.seq, second);
            last_starts.get_mut(&*run.task.route).into_iter().for_each(|last| *last = second);
        }
        longest = last_starts.values().fold(longest, |longest, last| longest.max(second - last));
        if second == 15 {
            world.restart();
        }
    }
    longest
}

#[test]
fn two_coalescing_routes_both_run_whatever_their_other_rules() {
    let others = [
        "",
        "delay = '3s'",
        "cooldown = '3s'",
        "rate = '1/5s'",
        "expire = '10s'",
        "lock = 'shared'",
        "debounce = { quiet = '2s', max = '6s' }",
    ];
    for (a, b) in others.iter().flat_map(|a| others.map(|b| (a, b))) {
        let rules = |rules: &str, source| {
            let coalesce = if rules.starts_with("debounce") { "" } else { "coalesce = true" };
            format!("source = '{source}'\n{coalesce}\n{rules}")
        };
        for (second_source, sources) in [("a", "a"), ("b", "a b b")] {
            let mut world = World::new(&routes(&[&rules(a, "a"), &rules(b, second_source)]));
            world.checks_state = false;
            world.join(0, 100);
            let gap = longest_gap(&mut world, sources, "a b");
            assert!(gap <= 30, "a route waited {gap} s with {a:?} and {b:?}, from {sources}");
            assert!(world.status().waiting <= 6, "{a:?} and {b:?} no longer coalesce");
        }
    }
}

#[test]
fn the_busiest_of_three_routes_runs_too() {
    let mut world = World::new(&routes(&["coalesce = true"; 3]));
    world.join(0, 100);
    assert!(longest_gap(&mut world, "c a c b c", "a b c") <= 20);
}

#[test]
fn a_coalescing_follow_up_runs_while_its_cause_keeps_coming() {
    let mut world = World::new(&routes(&["coalesce = true\non_done = 'b'", "coalesce = true"]));
    world.join(0, 100);
    assert!(longest_gap(&mut world, "a", "b") <= 20);
}

#[test]
fn a_route_that_never_goes_quiet_starves_no_other() {
    for other in ["coalesce = true", "batch = { size = 100, wait = '2s' }", "expire = '9s'"] {
        let other = format!("source = 'a'\n{other}");
        let mut world = World::new(&routes(&["debounce = { quiet = '5s' }", &other]));
        world.join(0, 100);
        assert!(longest_gap(&mut world, "a", "b") <= 20, "{other}");
        assert!(world.outcomes.iter().all(|it| &*it.route == "b" || it.reason.is_some()));
    }
}

#[test]
fn a_delay_does_not_put_a_coalescing_route_off_for_ever() {
    let mut world = World::new(&routes(&["coalesce = true\ndelay = '10s'"]));
    world.join(0, 100);
    assert!(longest_gap(&mut world, "a", "a") <= 21);
    let waited = |it: &keylane_model::Outcome| Some(it.started?.since(it.received).as_secs());
    assert!(world.outcomes.iter().filter_map(waited).all(|seconds| seconds >= 10));
}

#[test]
fn a_key_whose_routes_supersede_in_turn_keeps_its_place_in_the_queue() {
    let mut world = World::new(&routes(&["coalesce = true"; 2]));
    for (source, key, id) in [("a", "web", "a1"), ("b", "web", "b1"), ("a", "other", "later")] {
        world.post(source, key, id, "{}");
    }
    ["a", "b"].iter().for_each(|source| world.post(source, "web", &format!("{source}2"), "{}"));
    world.join(0, 1);
    assert_eq!(world.running(), "a2");
}

#[test]
fn a_batch_that_another_route_cuts_short_does_not_wait() {
    let mut world = World::new(&routes(&["batch = { size = 4, wait = '1h' }", ""]));
    for (source, id) in [("a", "a1"), ("b", "b1"), ("a", "a2")] {
        world.post(source, "web", id, "{}");
    }
    world.join(0, 100);
    assert_eq!(world.drain(), "a1 b1");
}

#[test]
fn of_a_burst_behind_one_action_each_route_runs_only_its_newest() {
    let mut world = World::new(&routes(&["coalesce = true", "coalesce = true\nsource = 'a'"]));
    world.join(0, 100);
    (1..=5).for_each(|n| world.post("a", "web", &n.to_string(), "{}"));
    assert_eq!(world.drain(), "1 5 5");
}

#[test]
fn a_kept_event_gives_way_to_a_newer_one_directly_behind_it() {
    let mut world = World::new(&routes(&["coalesce = true", ""]));
    world.join(0, 100);
    for (source, id) in [("a", "a1"), ("a", "a2"), ("b", "b1"), ("a", "a3")] {
        world.post(source, "web", id, "{}");
    }
    world.finish("a1");
    world.post("a", "web", "a4", "{}");
    assert_eq!(world.drain(), "b1 a4");
}
