//! Routes that have a room of their own on an executor, as those with a worker may.

use super::world::{World, job};

#[test]
fn a_route_gets_no_more_than_its_room_and_keeps_no_other_waiting() {
    let mut world = World::new(&job("[routes.plain]\nexec = ['true']"));
    let tenure = world.join(0, 10);
    world.offer_route_room(tenure, "job", 2, "");
    for key in ["a", "b", "c", "d"] {
        world.send(key, key);
    }
    world.post("plain", "e", "e", "{}");
    world.restart();
    assert_eq!(world.running(), "a b e");
    assert!(world.obstacle("c").detail.contains("every worker of route job is busy"));

    world.finish("a");
    assert_eq!(world.running(), "b e c");
    world.join(1, 10);
    assert_eq!(world.run("d").slot, 1);
}

#[test]
fn a_route_without_room_waits_and_says_why_until_it_has_some() {
    let mut world = World::new(&job(""));
    let tenure = world.join(0, 10);
    world.offer_route_room(tenure, "job", 0, "cannot start: no database");
    world.send("a", "a");

    let obstacle = world.obstacle("a");
    assert_eq!((&*obstacle.kind, &*world.running()), ("worker", ""));
    assert!(obstacle.detail.ends_with("route job cannot start: no database"), "{obstacle:?}");

    world.offer_route_room(tenure, "job", 1, "");
    assert_eq!(world.run("a").task.attempt, 1);
}
