//! `grace` after a lost lease.

use std::time::Duration;

use keylane_model::TenureId;

use super::world::{World, job};

const FIRST: TenureId = TenureId(0);

fn pass(world: &mut World, seconds: u64) {
    world.core.handle_grace(FIRST, Duration::from_secs(seconds));
    world.commit();
}

#[test]
fn a_lost_task_keeps_its_key_and_its_concurrency_until_its_grace_has_passed() {
    let quick = "[routes.quick]\nexec = ['true']";
    let mut world = World::with(&format!("grace = '1m'\nconcurrency = 1\n{quick}"));
    world.send("k", "a");
    world.send("l", "b");
    world.post("quick", "m", "c", "{}");
    world.lose(FIRST);
    world.join(0, 100);
    assert_eq!(world.running(), "c");
    pass(&mut world, 59);
    assert_eq!(world.running(), "c");
    world.finish("c");
    pass(&mut world, 60);
    assert_eq!(world.runs.len(), 1);
    assert_eq!(world.core.state().tenures().in_grace().count(), 0);
}

#[test]
fn a_newer_event_does_not_supersede_a_task_in_its_grace() {
    let mut world = World::with("grace = '1m'\ninterrupt = true");
    world.send("k", "a");
    world.lose(FIRST);
    world.join(1, 100);
    world.send("k", "b");
    assert_eq!((world.runs.len(), world.outcomes.len()), (0, 0));
    pass(&mut world, 60);
    assert_eq!(world.running(), "b");
}

#[test]
fn the_next_holder_of_a_slot_gets_no_pinned_task_within_the_grace() {
    let rest = "[routes.free]\nexec = ['true']\n[pools.default]\nslots = 1";
    let mut world = World::new(&job(&format!("grace = '1m'\npinned = true\n{rest}")));
    world.join(0, 100);
    world.lose(FIRST);
    world.join(0, 100);
    world.send("k", "a");
    world.post("free", "l", "b", "{}");
    assert_eq!(world.running(), "b");
    world.finish("b");
    pass(&mut world, 60);
    assert_eq!(world.running(), "a");
}
