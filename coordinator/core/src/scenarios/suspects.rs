//! An event that kills its executor takes no other event with it.

use keylane_model::{TenureId, wire::Verdict};

use super::world::{World, job};

/// Runs on one executor, which dies whenever it has a task whose name begins with `killer`. With
/// `traffic`, a new event arrives at every step. Returns how many executors died.
fn run(world: &mut World, mut traffic: usize) -> u64 {
    let mut tenure = world.join(0, 32);
    for _ in 0..10_000 {
        if traffic > 0 {
            traffic -= 1;
            world.send(&format!("late{traffic}"), &format!("late{traffic}"));
        }
        if world.runs.iter().any(|run| run.name.starts_with("killer")) {
            world.lose(tenure);
            tenure = world.join(0, 32);
        } else if let Some(run) = world.runs.first().cloned() {
            world.report(&run, Verdict::Done);
        } else {
            let TenureId(deaths) = tenure;
            return deaths;
        }
    }
    panic!("it never ends");
}

fn dead(world: &World) -> Vec<&str> {
    let dead = world.outcomes.iter().filter(|outcome| outcome.reason.is_some());
    let mut ids = Vec::from_iter(dead.map(|outcome| &*outcome.id));
    ids.sort();
    ids
}

fn waiting(events: usize, killers: &[usize]) -> World {
    let mut world = World::new(&job(""));
    for number in 0..events {
        let name =
            format!("{}{number}", if killers.contains(&number) { "killer" } else { "plain" });
        world.send(&name, &name);
    }
    world
}

#[test]
fn only_the_killer_dies_and_it_costs_three_executors() {
    let mut world = waiting(27, &[13]);
    assert_eq!(run(&mut world, 0), 3);
    assert_eq!((dead(&world), world.outcomes.len()), (vec!["killer13"], 27));
}

#[test]
fn several_killers_among_steady_traffic_still_take_no_other_event() {
    let mut world = waiting(100, &[3, 20, 40, 77]);
    assert!(run(&mut world, 200) <= 16);
    assert_eq!(dead(&world), ["killer20", "killer3", "killer40", "killer77"]);
    assert_eq!(world.outcomes.len(), 300);
}
