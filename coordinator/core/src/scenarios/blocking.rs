//! What holds a key or a route back, and controls that must reach all that they name.

use keylane_model::{
    TenureId,
    wire::{Command, DeadFilter, Settlement, Target, Verdict},
};

use super::{
    groups::{config, deploy},
    world::{World, job},
};
use crate::{EventFact, Fact, InputRef};

const BLOCK: &str = "on_failure = 'block'";

fn unlock(world: &mut World, key: &str, settlement: Settlement) -> String {
    world.command(Command::Unlock { key: key.into(), settlement }).message
}

#[test]
fn a_held_action_keeps_its_share_of_concurrency_until_it_is_accounted_for() {
    for reports in [true, false] {
        let mut world = World::with("idempotent = false\nconcurrency = 1");
        world.send("a", "a");
        world.send("b", "b");
        let lost = world.lose(TenureId(0));
        world.join(1, 10);
        world.restart();
        assert_eq!(world.why("b"), "concurrency");
        match reports {
            true => world.report(&lost[0], Verdict::Interrupted),
            false => drop(unlock(&mut world, "a", Settlement::Done)),
        }
        assert_eq!(world.running(), "b");
    }
}

#[test]
fn a_failed_template_of_the_action_blocks() {
    let mut world = World::with(BLOCK);
    world.send("web", "a b");
    world.answer("a", Verdict::Invalid);
    assert_eq!(world.why("web"), "blocked behind");
    world.command(Command::Retry { key: "web".into() });
    assert_eq!(world.drain(), "a b");
}

#[test]
fn an_event_that_is_invalid_on_arrival_blocks_in_its_place() {
    for rules in ["", "batch = { size = 9 }", "expire = '1h'"] {
        let mut world = World::with(&format!("{BLOCK}\nversion = 'body.step'\n{rules}"));
        for (id, body) in [("1", r#"{"step":1}"#), ("2", r#"{"Step":2}"#), ("3", r#"{"step":3}"#)] {
            world.post("job", "web", id, body);
        }
        assert_eq!((world.drain(), world.why("web")), ("1".into(), "blocked behind".into()));
        world.restart();
        assert_eq!(world.status().blocked, 1);
        assert!(!world.command(Command::Retry { key: "web".into() }).ok);
        unlock(&mut world, "web", Settlement::Failed);
        assert_eq!((world.drain(), world.ended()), ("3".into(), "1:done 2:invalid 3:done".into()));
        world.reload(&job(BLOCK));
        world.command(Command::Replay(DeadFilter::default()));
        assert_eq!(world.drain(), "2");
    }
}

#[test]
fn an_event_whose_key_is_unknown_blocks_nothing() {
    let mut world = World::with(&format!("{BLOCK}\nkey = '{{{{ body.key }}}}'"));
    world.send("web", "a");
    assert_eq!(world.ended(), "a:invalid");
}

#[test]
fn an_event_whose_body_is_lost_blocks() {
    let mut world = World::with(BLOCK);
    world.send("web", "a b c");
    let (seq, record) = world.core.state().lanes().events().iter().nth(1).unwrap();
    world.core.find_input(&InputRef::of(*seq, record));
    assert_eq!((world.drain(), world.why("web")), ("a".into(), "blocked behind".into()));
    world.command(Command::Cancel { id: "b".into() });
    assert_eq!(world.drain(), "c");
}

#[test]
fn a_group_s_step_and_a_route_s_event_take_turns_on_their_key() {
    let mut world = World::new(&job(&config("max = 9\ncount = 1")));
    world.join(0, 10);
    world.send("db/0", "a");
    assert_eq!(world.why("db/0"), "running behind");
    world.finish("start0@v1");
    deploy(&mut world, "v2");
    world.send("db/0", "b");
    for next in ["a", "stop0@v1", "b", "start0@v2"] {
        world.restart();
        assert_eq!(world.running(), next);
        world.finish(next);
    }
}

#[test]
fn cancel_takes_every_element_of_a_split() {
    let body = serde_json::to_string(&Vec::from_iter(0..250)).unwrap();
    for rules in [
        "",
        "id = 'n{{ item }}'",
        "batch = { size = 100 }",
        "key = '{{ item }}'\nconcurrency = 1",
        "when = 'item != 0'\ndedupe_window = '1s'",
    ] {
        let mut world = World::with(&format!("split = 'body'\n{rules}"));
        world.post("job", "web", "m", &body);
        world.advance("2d");
        world.reload(&job("concurrency = 1"));
        world.restart();
        let unfinished = world.status().waiting + world.status().running;
        assert_eq!(
            world.command(Command::Cancel { id: "m".into() }).changed,
            unfinished,
            "{rules}"
        );
        assert!(unfinished >= 249 && world.runs.iter().all(|run| run.cancelled));
        assert_eq!(world.status().waiting, 0);
    }
}

#[test]
fn cancel_leaves_an_id_that_only_looks_like_an_element_s() {
    let mut world = World::with("");
    world.send("web", "order#1");
    assert!(!world.command(Command::Cancel { id: "order".into() }).ok);
}

#[test]
fn cancel_says_that_a_batch_ends_whole() {
    let mut world = World::with("batch = { size = 3, wait = '1s' }");
    world.send("web", "a b c");
    let reply = world.command(Command::Cancel { id: "b".into() });
    assert!(reply.message.ends_with("includes 2 other events of the same batch"));
}

#[test]
fn what_an_operator_retries_runs_although_it_is_old_or_superseded() {
    let mut world = World::with(&format!("{BLOCK}\ncoalesce = true\nexpire = '1m'"));
    world.send("web", "a");
    world.fail_for_good("a");
    world.advance("1h");
    world.send("web", "b");
    world.command(Command::Pause(Target::Key("web".into())));
    let reply = world.command(Command::Retry { key: "web".into() });
    assert!(reply.message.ends_with("once the key is resumed"));
    world.restart();
    world.command(Command::Resume(Target::Key("web".into())));
    assert_eq!(world.drain(), "a b");
}

#[test]
fn a_route_that_changes_a_group_cannot_be_paused() {
    let mut world = World::new(&config("max = 9"));
    assert!(!world.command(Command::Pause(Target::Route("scale".into()))).ok);
}

#[test]
fn a_sender_waits_only_for_an_original_on_its_own_key() {
    for (key, waits) in [("web", true), ("other", false)] {
        let mut world = World::with("");
        world.send("web", "a");
        let event = keylane_model::Event { wait: Some(7), ..world.event("job", key, "a", "{}") };
        world.admit(event);
        world.commit();
        let is_awaited = |fact: &Fact| matches!(fact, Fact::Event(EventFact::Awaited { .. }));
        assert_eq!(world.journal.iter().any(is_awaited), waits);
    }
}
