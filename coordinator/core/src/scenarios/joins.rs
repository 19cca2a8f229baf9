//! `join`.

use keylane_model::{
    Input,
    wire::{Command, DeadFilter},
};

use super::{
    approvals::approve,
    world::{World, job},
};
use crate::InputRef;

const SOURCES: &str = "source = ['ci', 'image']";

fn joining(rules: &str) -> World {
    World::with(&format!(
        "{SOURCES}\njoin = {{ on = '{{{{ body.sha }}}}', needs = ['ci', 'image'] }}\n{rules}"
    ))
}

fn part(world: &mut World, source: &str, id: &str, sha: &str) {
    world.post(source, "web", id, &format!(r#"{{"sha":"{sha}","id":"{id}"}}"#));
}

fn body(world: &World, name: &str) -> String {
    let seq = world.run(name).task.seq;
    let input = InputRef::of(seq, world.core.state().lanes().event(seq).unwrap()).input.unwrap();
    String::from_utf8(Input::inline_payload(&input).unwrap().into()).unwrap()
}

#[test]
fn a_join_runs_once_whatever_the_order_of_its_parts() {
    for [first, second] in [["ci", "image"], ["image", "ci"]] {
        let mut world = joining("");
        // Both senders use the same id.
        part(&mut world, first, "same", "x");
        part(&mut world, first, "same", "x");
        world.restart();
        assert!(world.obstacle("web").detail.ends_with(&format!("missing: {second}")));
        world.admit(world.event(second, "web", "same", r#"{"sha":"x","id":"same"}"#));
        world.commit_once();
        world.restart();
        let both = r#"{"ci":{"sha":"x","id":"same"},"image":{"sha":"x","id":"same"}}"#;
        assert_eq!(body(&world, "x@job:3"), both);
        world.restart();
        part(&mut world, second, "same", "x");
        assert_eq!(world.drain(), "x@job:3");
        assert_eq!(world.ended(), "same:duplicate same:duplicate x@job:3:done same:done same:done");
    }
}

#[test]
fn a_waiting_part_blocks_nothing_and_is_replaced_or_given_up() {
    let mut world = joining("on_failure = 'block'");
    part(&mut world, "ci", "old", "x");
    world.advance("40m");
    part(&mut world, "ci", "new", "x");
    part(&mut world, "ci", "c", "y");
    part(&mut world, "image", "i", "y");
    assert_eq!(world.drain(), "y@job:4");
    assert_eq!(world.core.views().keys(None, None, 9).rows[0].waiting, 1);
    world.advance("20m");
    assert_eq!(world.ended(), "old:superseded y@job:4:done c:done i:done new:incomplete");

    part(&mut world, "image", "late", "x");
    world.command(Command::Replay(DeadFilter::default()));
    assert!(body(&world, "x@job:7").contains("new"));
}

#[test]
fn the_joined_event_has_the_approval_the_dead_letter_and_the_follow_up() {
    let mut world = joining(
        "approve.when = 'body.ci.sha == \"x\"'\non_dead = 'page'\n[routes.page]\nexec = ['x']",
    );
    part(&mut world, "ci", "c", "x");
    assert!(!approve(&mut world, "c").ok);
    part(&mut world, "image", "i", "x");
    assert!(approve(&mut world, "c").ok);
    world.fail_for_good("x@job:2");
    assert_eq!(world.ended(), "x@job:2:failed c:failed i:failed");
    assert_eq!((world.status().dead, &*world.drain()), (1, "x@job:2@job:3"));

    world.command(Command::Replay(DeadFilter::default()));
    approve(&mut world, "x@job:2");
    assert_eq!(world.drain(), "x@job:2");
}

#[test]
fn cancelling_a_part_reaches_what_it_has_become() {
    let mut world = joining("approve = true");
    for (source, id, sha) in [("ci", "a", "x"), ("ci", "b", "y"), ("image", "c", "y")] {
        part(&mut world, source, id, sha);
    }
    ["a", "c"].into_iter().for_each(|id| drop(world.command(Command::Cancel { id: id.into() })));
    assert_eq!(world.ended(), "a:cancelled y@job:3:cancelled b:cancelled c:cancelled");
}

#[test]
fn a_part_never_runs_alone_once_its_rule_is_gone() {
    let mut world = joining("");
    part(&mut world, "ci", "c", "x");
    world.reload(&job(SOURCES));
    assert_eq!((&*world.ended(), &*world.running()), ("c:incomplete", ""));
}

#[test]
fn open_joins_count_towards_the_cap_and_any_body_can_be_a_part() {
    let mut world = World::new("");
    world.capacity.waiting_bytes = 300;
    world.reload(&job(&format!("{SOURCES}\njoin.needs = ['ci', 'image']")));
    world.join(0, 1);
    world.post("ci", "web", "c", "it \"passed\"");
    assert!(world.core.state().is_full());
    world.post("image", "web", "i", "");
    assert_eq!(body(&world, "web@job:2"), r#"{"ci":"it \"passed\"","image":null}"#);
}
