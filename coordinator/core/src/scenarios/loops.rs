//! Follow-ups, and chains that would never end.

use keylane_model::{
    Cause, Reason, header,
    wire::{Command, DeadFilter},
};

use super::world::{World, job};

fn send_caused(world: &mut World, cause: &Cause, id: &str) {
    let mut event = world.event("job", id, id, "");
    event.headers.push((header::CAUSE.into(), cause.to_string()));
    world.admit(event);
    world.commit();
}

#[test]
fn each_outcome_has_exactly_one_follow_up_on_its_key() {
    let mut world = World::with(
        "on_done = 'cheer'\non_dead = 'page'
         [routes.cheer]\nexec = ['true']\n[routes.page]\nexec = ['true']",
    );
    world.send("web", "a");
    world.send("db", "b b");
    world.finish("a");
    world.fail_for_good("b");
    world.restart();
    let runs = world.runs.iter().map(|run| (&*run.task.route, &*run.task.key, &*run.name));
    assert_eq!(Vec::from_iter(runs), [("cheer", "web", "a@job:1"), ("page", "db", "b@job:2")]);
    assert_eq!(world.drain(), "a@job:1 b@job:2");
}

#[test]
fn a_chain_that_is_too_deep_dies_showing_its_path_and_has_no_follow_up() {
    let rules = job("on_done = 'back'\non_dead = 'back'\n[routes.back]\nexec = ['true']
                     on_done = 'job'\non_dead = 'job'");
    let mut world = World::new(&format!("loop = {{ depth = 3 }}\n{rules}"));
    world.join(0, 1);
    world.send("web", "a");
    world.drain();
    let reasons: Vec<_> = world.outcomes.iter().map(|outcome| outcome.reason).collect();
    assert_eq!(reasons, [None, None, None, None, Some(Reason::Loop)]);
    assert!(world.last_detail().ends_with("job -> back -> job -> back -> job"));

    world.command(Command::Replay(DeadFilter::default()));
    assert_eq!(world.runs[0].task.cause.path.len(), 1, "a replay begins a new chain");
}

#[test]
fn a_chain_that_is_too_wide_dies_and_other_chains_go_on() {
    let mut world = World::new(&format!("loop = {{ events = 2 }}\n{}", job("")));
    world.join(0, 10);
    world.send("one", "one");
    world.send("two", "two");
    let [one, two] = ["one", "two"].map(|id| world.run(id).task.cause.clone());
    send_caused(&mut world, &one, "a");
    let grandchild = world.run("a").task.cause.clone();
    send_caused(&mut world, &grandchild, "b");
    world.restart();
    send_caused(&mut world, &one, "c");
    send_caused(&mut world, &two, "d");
    assert_eq!((world.ended(), world.running()), ("c:loop".into(), "one two a b d".into()));
}
