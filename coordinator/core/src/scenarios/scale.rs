//! Cost grows no faster than the work.

use std::time::{Duration, Instant};

use super::{
    groups::{config, deploy, scale, view},
    world::{World, job},
};

/// Of starting a group, then replacing half of it while the other half leaves.
fn steps_and_facts(members: usize) -> (usize, usize) {
    let mut world =
        World::new(&config(&format!("max = {members}\ncount = {members}\nparallel = 4")));
    world.checks_state = false;
    world.join(0, 4);
    world.drain();
    deploy(&mut world, "v2");
    scale(&mut world, members as i64 / 2);
    world.drain();
    assert!(view(&world).settled);
    (world.outcomes.len(), world.journal.len())
}

#[test]
fn a_group_of_ten_thousand_reconciles_linearly() {
    let ((_, few), (steps, many)) = (steps_and_facts(100), steps_and_facts(10_000));
    assert_eq!(steps, 10_000 + 5_000 + 2 * 5_000);
    assert!(many <= 100 * few, "{many} facts, and {few} for a hundredth of the members");
}

#[test]
fn a_long_lane_that_expires_at_once_ends_over_several_commits() {
    let mut world = World::new(&job("expire = '1m'"));
    world.checks_state = false;
    (0..10_000).for_each(|n| world.admit(world.event("job", "web", &n.to_string(), "")));
    world.commit();

    world.set_clock(world.now() + Duration::from_secs(61));
    assert!((1..5000).contains(&world.outcomes.len()), "{}", world.outcomes.len());
    world.advance("0s");
    assert_eq!(world.outcomes.len(), 10_000);
}

/// The median time that the core takes for an event, from arrival to outcome.
fn time_per_event(world: &mut World, round: &str) -> Duration {
    let mut times = Vec::from_iter((0..2000).map(|n| {
        let (id, began) = (format!("{round}{n}"), Instant::now());
        world.send(&id, &id);
        world.advance("1ms");
        world.finish(&id);
        began.elapsed()
    }));
    times.sort();
    times[times.len() / 2]
}

#[test]
#[ignore = "a measurement: run it with --ignored --nocapture"]
fn a_million_delayed_events() {
    let mut world = World::with("[routes.later]\nexec = ['true']\ndelay = '1d'");
    world.checks_state = false;
    let alone = time_per_event(&mut world, "alone");
    for n in 1..=1_000_000 {
        let id = n.to_string();
        world.admit(world.event("later", &id, &id, ""));
        if n % 1000 == 0 {
            world.advance("1ms");
            world.journal.clear();
        }
    }
    let beside = time_per_event(&mut world, "beside");
    assert_eq!(world.status().waiting, 1_000_000);
    println!("an event takes {alone:?} alone, and {beside:?} beside a million delayed ones");
}
