//! Only real changes run: dedupe, `split`, `when`, `version`, `changed` and `first`.

use keylane_model::wire::{Command, DeadFilter};

use super::world::{World, job};

#[test]
fn each_sighting_restarts_an_id_s_window() {
    let mut world = World::with("dedupe_window = '1h'");
    world.send("web", "a");
    world.advance("2h");
    world.send("web", "a");
    assert_eq!(world.ended(), "a:duplicate", "an unfinished event's id never expires");
    world.finish("a");
    for _ in 0..3 {
        world.advance("59m");
        world.restart();
        world.send("web", "a");
    }
    assert_eq!(world.ended(), "a:done a:duplicate a:duplicate a:duplicate");
    world.advance("61m");
    world.send("web", "a");
    assert_eq!(world.running(), "a");
}

#[test]
fn an_id_runs_once_on_each_route() {
    let mut world = World::with("[routes.audit]\nsource = 'job'\nexec = ['true']");
    world.send("web", "a a");
    assert_eq!(world.drain(), "a a");
    assert_eq!(world.ended(), "a:duplicate a:duplicate a:done a:done");
}

#[test]
fn keys_stay_within_their_cap_and_say_so() {
    let mut world = World::with("version = 'body'");
    world.capacity.keys = 10;
    world.reload(&job("version = 'body'"));
    world.post("job", "slow", "slow", "1");
    for n in 0..50 {
        let id = n.to_string();
        world.post("job", &id, &id, "1");
        world.finish(&id);
    }
    world.core.tidy();
    assert_eq!(world.core.state().memory().key_count(), 10);
    assert_eq!(world.status().incidents.iter().filter(|it| it.kind == "cap").count(), 1);
    world.ended();
    world.post("job", "slow", "slow", "1");
    assert_eq!(world.ended(), "slow:duplicate");
}

#[test]
fn split_makes_an_event_of_each_element() {
    let mut world = World::with("split = 'body'\nwhen = 'item.on'\nkey = '{{ item.host }}'");
    let body = r#"[{"on":1,"host":"a"}, {"host":"b"}, {"on":1}, {"on":1,"host":"c"}]"#;
    world.post("job", "any", "m", body);
    world.post("job", "any", "empty", "[]");
    world.post("job", "any", "null", "null");
    assert_eq!(world.ended(), "m#1:filtered m#2:invalid empty:filtered null:filtered");
    assert_eq!(world.running(), "m#0 m#3");
}

#[test]
fn a_lower_version_is_stale_even_behind_a_backlog() {
    let mut world = World::with("version = 'body'");
    world.post("job", "web", "five", "5");
    world.post("job", "web", "seven", "7");
    world.restart();
    world.post("job", "web", "six", "6");
    world.post("job", "web", "again", "7");
    world.post("job", "db", "other", "1");
    assert_eq!(world.ended(), "six:stale");
    assert_eq!(world.drain(), "five other seven again");
}

#[test]
fn changed_compares_with_the_last_admitted_value() {
    let mut world = World::with("changed = '{{ body }}'");
    for (id, value) in [("a", "on"), ("b", "on"), ("c", "off"), ("d", "on")] {
        world.post("job", "web", id, value);
    }
    assert_eq!(world.drain(), "a c d");
    world.advance("400d");
    world.core.tidy();
    world.commit();
    world.restart();
    world.post("job", "web", "e", "on");
    assert_eq!(world.ended(), "b:unchanged a:done c:done d:done e:unchanged");
}

#[test]
fn a_value_that_died_or_was_cancelled_runs_again() {
    let mut world = World::with("changed = '{{ body }}'");
    world.post("job", "web", "a", "on");
    world.fail_for_good("a");
    world.post("job", "web", "b", "on");
    world.post("job", "web", "c", "off");
    world.command(Command::Cancel { id: "c".into() });
    world.post("job", "web", "d", "off");
    assert_eq!(world.drain(), "b d");
}

#[test]
fn the_value_that_a_replay_overwrote_runs_again() {
    let mut world = World::with("changed = '{{ body }}'");
    world.post("job", "web", "old", "on");
    world.fail_for_good("old");
    world.post("job", "web", "new", "off");
    world.command(Command::Replay(DeadFilter { force: true, ..DeadFilter::default() }));
    world.post("job", "web", "resent", "off");
    assert_eq!(world.drain(), "new old resent");
}

#[test]
fn changed_with_coalesce_ends_on_the_newest_value() {
    let mut world = World::with("changed = '{{ body }}'\ncoalesce = true");
    for (id, value) in [("a", "on"), ("b", "off"), ("c", "on"), ("d", "on")] {
        world.post("job", "web", id, value);
    }
    assert_eq!(world.ended(), "b:superseded d:unchanged");
    assert_eq!(world.drain(), "a c");
}

#[test]
fn a_first_message_only_records_ids_and_values() {
    let rules = "first = 'skip'\nsplit = 'body'\nkey = '{{ item.k }}'\nid = '{{ item.id }}'
                 changed = '{{ item.v }}'";
    let mut world = World::with(rules);
    world.post("job", "-", "1", r#"[{"id":"a","k":"x","v":1}, {"id":"b","k":"y","v":1}]"#);
    assert_eq!(world.ended(), "a:first b:first");
    world.restart();
    let resent =
        r#"[{"id":"a","k":"x","v":1}, {"id":"c","k":"y","v":1}, {"id":"d","k":"x","v":2}]"#;
    world.post("job", "-", "2", resent);
    assert_eq!((world.ended(), world.running()), ("a:duplicate c:unchanged".into(), "d".into()));
}

#[test]
fn an_empty_message_is_the_first_too() {
    let mut world = World::with("first = 'skip'\nsplit = 'body'");
    world.post("job", "web", "opening", "[]");
    world.post("job", "web", "real", "[1]");
    assert_eq!(world.running(), "real#0");
}
