//! Dead letters: kept, capped, paged, replayed and dropped.

use keylane_model::{
    view::PAGE_ROWS,
    wire::{Command, DeadFilter},
};

use super::world::{World, job, words};

fn dead(world: &World) -> String {
    let page = world.core.views().dead_page(&DeadFilter::default(), 100, false);
    words(page.rows.iter().map(|outcome| outcome.id.to_string()))
}

fn only(id: &str) -> DeadFilter {
    DeadFilter { id: Some(id.into()), ..DeadFilter::default() }
}

#[test]
fn a_replay_keeps_its_id_and_joins_the_tail() {
    let mut world = World::with("");
    world.send("web", "a b c d");
    world.fail_for_good("a");
    world.fail_for_good("b");
    world.advance("30d");
    world.restart();
    assert_eq!(world.command(Command::Replay(only("a"))).changed, 1);
    assert!(!world.command(Command::Replay(only("a"))).ok);
    assert_eq!((world.drain(), dead(&world)), ("c d a".into(), "b".into()));
    assert_eq!(world.command(Command::Drop(only("b"))).changed, 1);
    assert_eq!((world.running(), dead(&world)), ("".into(), "".into()));
}

#[test]
fn an_event_that_came_before_its_route_can_be_replayed() {
    let mut world = World::new(&job(""));
    world.post("new", "web", "early", "");
    assert_eq!(world.ended(), "early:unrouted");
    world.reload(&job("[routes.new]\nexec = ['true']"));
    world.join(0, 1);
    world.command(Command::Replay(DeadFilter::default()));
    assert_eq!((world.drain(), dead(&world)), ("early".into(), "".into()));
}

#[test]
fn an_invalid_element_is_replayed_alone_by_the_mended_rules() {
    let mut world = World::with("split = 'body'\nkey = '{{ item.host }}'");
    world.post("job", "-", "m", r#"[{"host":"a"}, {}]"#);
    assert_eq!(world.drain(), "m#0");
    world.command(Command::Replay(DeadFilter::default()));
    assert_eq!(dead(&world), "m#1");
    world.reload(&job("split = 'body'\nkey = \"{{ item.host | default('any') }}\""));
    world.command(Command::Replay(DeadFilter::default()));
    assert_eq!((world.drain(), dead(&world)), ("m#1".into(), "".into()));
}

#[test]
fn at_the_cap_the_oldest_go_and_that_is_reported() {
    let mut world = World::new(&job(""));
    world.capacity.dead_letters = 2;
    world.reload(&job(""));
    ["a", "b", "c"].iter().for_each(|id| world.post("nowhere", "web", id, ""));
    world.core.tidy();
    assert_eq!(dead(&world), "b c");
    assert!(world.status().incidents[0].detail.contains("1 of the oldest dead letters"));
}

#[test]
fn a_replay_goes_by_pages_and_does_not_chase_what_dies_again() {
    let mut world = World::new(&job(""));
    (0..PAGE_ROWS + 5).for_each(|n| world.post("nowhere", "web", &n.to_string(), ""));
    assert!(world.core.views().dead_page(&DeadFilter::default(), usize::MAX, true).more);
    let first = world.command(Command::Replay(DeadFilter::default()));
    assert_eq!((first.changed, first.remaining), (PAGE_ROWS as u64, 5));
    let second = world.command(Command::Replay(first.rest.unwrap()));
    assert_eq!((second.changed, second.rest), (5, None));
    assert_eq!(world.status().dead, PAGE_ROWS as u64 + 5);
}
