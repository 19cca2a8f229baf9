//! Which executor gets a key, and what waits for one.

use std::collections::BTreeMap;

use keylane_model::TenureId;

use super::world::{World, job};

fn slots_of_many_keys(world: &mut World, round: &str) -> Vec<u32> {
    let slot = |key: u32| {
        let id = format!("{round}{key}");
        world.send(&key.to_string(), &id);
        let slot = world.run(&id).slot;
        world.finish(&id);
        slot
    };
    (0..400).map(slot).collect()
}

fn runnable(world: &World) -> BTreeMap<String, u64> {
    world.status().pools.iter().map(|pool| (pool.pool.to_string(), pool.runnable)).collect()
}

#[test]
fn a_fourth_executor_takes_about_a_quarter_of_the_keys_and_no_others_move() {
    let mut world = World::with("");
    world.join(1, 1);
    world.join(2, 1);
    let before = slots_of_many_keys(&mut world, "a");
    world.join(3, 1);
    let after = slots_of_many_keys(&mut world, "b");
    let moved: Vec<_> = before.iter().zip(&after).filter(|(old, new)| old != new).collect();
    assert!((70..130).contains(&moved.len()), "{} of 400 moved", moved.len());
    assert!(moved.iter().all(|(_, new)| **new == 3));
}

#[test]
fn a_full_home_slot_spills_over() {
    let mut world = World::new(&job("lock = 'shared'"));
    world.join(0, 1);
    world.join(1, 1);
    world.send("web", "a b c");
    assert_ne!(world.run("a").slot, world.run("b").slot);
    assert_eq!(world.why("web"), "running running no_room");
}

#[test]
fn a_pinned_key_waits_for_its_own_slot() {
    let mut world = World::with("pinned = true\n[pools.default]\nslots = 2");
    world.join(1, 100);
    let homes = slots_of_many_keys(&mut world, "a");
    let [stays, waits] = [0, 1].map(|slot| homes.iter().position(|&it| it == slot).unwrap());
    world.lose(TenureId(1));
    world.send(&waits.to_string(), "waits");
    world.send(&stays.to_string(), "stays");
    assert_eq!(world.running(), "stays");
    let obstacle = world.obstacle(&waits.to_string());
    assert_eq!(obstacle.kind, "vacant_slot");
    assert_eq!(obstacle.remedy.unwrap(), "keylane executor --pool default --slot 1");
    world.join(1, 1);
    assert_eq!(world.run("waits").slot, 1);
}

#[test]
fn an_event_picks_its_pool_and_waits_visibly_for_an_unknown_one() {
    let mut world = World::with("pool = '{{ body }}'");
    world.post("job", "web", "a", "east");
    world.post("job", "db", "b", "no such pool");
    assert_eq!((world.ended(), world.why("web")), ("b:invalid".into(), "no_executor".into()));
    assert_eq!(runnable(&world), [("_unknown".into(), 1), ("default".into(), 0)].into());
    world.join_pool("east", 0, 1);
    assert_eq!(&*world.run("a").pool, "east");
}

#[test]
fn runnable_counts_only_what_more_executors_would_start() {
    let routes = "[routes.read]\nexec = ['true']\nlock = 'shared'
                  [routes.few]\nexec = ['true']\nconcurrency = 2
                  [routes.later]\nexec = ['true']\ndelay = '1h'";
    let mut world = World::new(&job(routes));
    for id in ["1", "2", "3", "4"] {
        world.send("web", id);
        world.post("read", "db", id, "");
        world.post("few", &format!("few{id}"), id, "");
        world.post("later", &format!("later{id}"), id, "");
    }
    assert_eq!(runnable(&world)["default"], 1 + 4 + 2);
    world.join(0, 100);
    assert_eq!((world.runs.len(), runnable(&world)["default"]), (7, 0));
}

#[test]
fn events_outlast_a_removed_route_and_wait_for_an_executor_that_has_it() {
    let both = job("[routes.new]\nexec = ['true']");
    let mut world = World::with("");
    world.reload(&both);
    world.post("new", "web", "a", "");
    assert_eq!(world.why("web"), "no_executor");
    world.reload(&job(""));
    world.join(1, 1);
    world.restart();
    assert_eq!(world.why("web"), "removed");
    assert!(world.status().routes.iter().any(|route| route.removed && route.waiting == 1));
    world.reload(&both);
    assert_eq!(world.run("a").slot, 1);
}
