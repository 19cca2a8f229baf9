//! A replay keeps its letters' order, and never takes a key back unless it is forced.

use keylane_model::{
    view::{PAGE_ROWS, Reply},
    wire::{Command, DeadFilter, replay::Standing},
};

use super::world::{World, job};

const NEWEST_ONLY: [&str; 5] = [
    "version = 'body.v'",
    "coalesce = true",
    "debounce = { quiet = '1s' }",
    "changed = '{{ body.v }}'",
    "version = 'body.v'\ncoalesce = true",
];

fn send(world: &mut World, version: u32) {
    world.post("job", "web", &format!("v{version}"), &format!(r#"{{"v":{version}}}"#));
    world.advance("2s");
}

fn replay(world: &mut World) -> Reply {
    world.command(Command::Replay(DeadFilter::default()))
}

fn force(world: &mut World) -> Reply {
    world.command(Command::Replay(DeadFilter { force: true, ..DeadFilter::default() }))
}

fn with_dead_v1(rules: &str) -> World {
    let mut world = World::with(rules);
    send(&mut world, 1);
    world.fail_for_good("v1");
    world
}

#[test]
fn an_overtaken_letter_is_left_alone_unless_it_is_forced() {
    for rules in NEWEST_ONLY {
        let mut world = with_dead_v1(rules);
        send(&mut world, 2);
        world.finish("v2");
        world.restart();
        let reply = replay(&mut world);
        assert!(!reply.ok && reply.message.contains("left 1 alone, overtaken"), "{rules}");
        assert_eq!((world.running(), world.status().dead), ("".into(), 1));
        assert_eq!((force(&mut world).changed, world.drain()), (1, "v1".into()));
    }
}

#[test]
fn a_letter_that_is_still_the_newest_runs() {
    for rules in NEWEST_ONLY {
        let mut world = with_dead_v1(rules);
        world.post("job", "other", "elsewhere", r#"{"v":7}"#);
        assert_eq!(replay(&mut world).message, "replayed 1 dead letter");
        world.fail_for_good("v1");
        assert_eq!(replay(&mut world).changed, 1, "{rules}");
    }
}

#[test]
fn a_forced_letter_supersedes_nothing_and_stays_old() {
    let mut world = with_dead_v1("version = 'body.v'\ncoalesce = true");
    (2..=3).for_each(|version| send(&mut world, version));
    assert!(!replay(&mut world).ok);
    force(&mut world);
    world.finish("v2 v3");
    world.fail_for_good("v1");
    assert_eq!(replay(&mut world).letters[0].standing, Standing::Overtaken);
}

#[test]
fn a_reload_does_not_make_a_waiting_replay_supersede_a_newer_event() {
    let mut world = with_dead_v1("");
    (2..=3).for_each(|version| send(&mut world, version));
    replay(&mut world);
    world.reload(&job("coalesce = true"));
    assert_eq!(world.drain(), "v2 v3 v1");
}

#[test]
fn a_dry_run_lists_and_changes_nothing() {
    let mut world = with_dead_v1("coalesce = true");
    send(&mut world, 2);
    world.fail_for_good("v2");
    let reply = world.command(Command::Replay(DeadFilter { dry_run: true, ..Default::default() }));
    let standings = Vec::from_iter(reply.letters.iter().map(|letter| letter.standing));
    assert_eq!(standings, [Standing::Overtaken, Standing::Current]);
    assert_eq!((reply.changed, world.running(), world.status().dead), (0, "".into(), 2));
}

#[test]
fn the_letters_of_one_batch_do_not_overtake_each_other() {
    let mut world = World::with("version = 'body.v'\nbatch = { size = 2, wait = '1m' }");
    (1..=2).for_each(|version| send(&mut world, version));
    world.fail_for_good("v1");
    assert_eq!((replay(&mut world).changed, world.run("v1").events), (2, 2));
}

#[test]
fn a_letter_from_before_its_route_coalesced_needs_force() {
    let mut world = with_dead_v1("");
    send(&mut world, 2);
    world.finish("v2");
    world.reload(&job("coalesce = true"));
    assert_eq!(replay(&mut world).letters[0].standing, Standing::Unsure);
    assert_eq!((force(&mut world).changed, world.drain()), (1, "v1".into()));
}

#[test]
fn a_letter_whose_key_was_forgotten_at_the_cap_needs_force() {
    let mut world = World::with("");
    world.capacity.keys = 4;
    world.reload(&job("coalesce = true"));
    send(&mut world, 1);
    world.fail_for_good("v1");
    send(&mut world, 2);
    ["a", "b", "c"].iter().for_each(|key| world.send(key, key));
    assert_eq!(replay(&mut world).letters[0].standing, Standing::Unsure);
}

#[test]
fn a_letter_that_is_rendered_again_is_judged_on_the_route_that_it_then_has() {
    for rules in NEWEST_ONLY {
        let mut world = World::new("[routes.other]\nexec = ['true']");
        send(&mut world, 1);
        world.post("job", "quiet", "alone", r#"{"v":1}"#);
        world.reload(&job(rules));
        world.join(0, 10);
        send(&mut world, 2);
        world.finish("v2");
        let counts = replay(&mut world).replay.unwrap();
        world.advance("2s");
        assert_eq!((counts.replayed, counts.overtaken, world.drain()), (1, 1, "alone".into()));
        force(&mut world);
        assert_eq!((world.drain(), world.status().dead), ("v1".into(), 0), "{rules}");
    }
}

#[test]
fn a_higher_version_runs_although_it_came_first() {
    let mut world = World::new("[routes.other]\nexec = ['true']");
    send(&mut world, 5);
    world.reload(&job("version = 'body.v'"));
    world.join(0, 10);
    send(&mut world, 2);
    replay(&mut world);
    assert_eq!(world.drain(), "v2 v5");
}

#[test]
fn letters_keep_their_order_whether_or_not_they_are_rendered_again() {
    let mut world = World::with("key = '{{ body.key }}'");
    for (id, body) in
        [("a", "{}"), ("b", r#"{"key":"web"}"#), ("c", "{}"), ("d", r#"{"key":"web"}"#)]
    {
        world.post("job", "-", id, body);
    }
    world.fail_for_good("b");
    world.fail_for_good("d");
    world.reload(&job("key = 'web'"));
    world.core.handle_command(99, Command::Replay(DeadFilter::default()));
    world.commit();
    world.restart();
    assert_eq!(world.running(), "");
    world.command(Command::Forget { key: "any".into() });
    assert_eq!(world.drain(), "a b c d");
}

#[test]
fn a_letter_that_died_twice_keeps_its_place_across_pages() {
    let mut world = World::with("");
    world.checks_state = false;
    let ids = Vec::from_iter((0..PAGE_ROWS + 5).map(|n| n.to_string()));
    for id in &ids {
        world.send("web", id);
        world.fail_for_good(id);
    }
    world.command(Command::Replay(DeadFilter { id: Some("0".into()), ..DeadFilter::default() }));
    world.fail_for_good("0");
    let rest = replay(&mut world).rest.unwrap();
    assert_eq!(world.command(Command::Replay(rest)).rest, None);
    assert_eq!(world.drain(), ids.join(" "));
}
