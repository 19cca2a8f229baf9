//! A group that goes back by itself, and what it tells.

use keylane_model::{
    Reason,
    wire::{Command, Target},
};

use super::{
    groups::{config, deploy, scale, settled, view},
    world::World,
};

const ROLLBACK: &str = "count = 2\nmax = 3\non_failure = 'rollback'";

#[test]
fn a_failed_rollout_goes_back_once() {
    let mut world = settled(ROLLBACK);
    deploy(&mut world, "v2");
    world.finish("stop0@v1 start0@v2 stop1@v1");
    world.fail_for_good("start1@v2");
    world.restart();
    assert_eq!(world.drain(), "stop1@v2 start1@v1 stop0@v2 start0@v1");
    assert!(view(&world).rolled_back.unwrap().starts_with("from v2, since member 1 failed"));

    deploy(&mut world, "v3");
    assert_eq!(view(&world).rolled_back, None);
    world.finish("stop0@v1");
    world.fail_for_good("start0@v3");
    world.finish("stop0@v3");
    world.fail_for_good("start0@v1");
    assert_eq!(world.running(), "");
    assert!(view(&world).halted.unwrap().contains("failed to start at v1"));
}

#[test]
fn a_second_failure_of_the_bad_version_does_not_halt_the_way_back() {
    let mut world = settled(&format!("{ROLLBACK}\nparallel = 2"));
    deploy(&mut world, "v2");
    world.finish("stop0@v1 stop1@v1");
    world.fail_for_good("start0@v2");
    world.fail_for_good("start1@v2");
    world.drain();
    assert!(view(&world).settled);
}

/// The reports that the route `chat` runs, which are then finished.
fn told(world: &mut World) -> Vec<String> {
    let mut told = Vec::new();
    while let Some(run) = world.runs.iter().find(|run| &*run.task.route == "chat").cloned() {
        told.push(run.task.key.to_string());
        world.finish(&run.name);
    }
    told
}

#[test]
fn each_halt_and_each_settling_is_told_once_and_never_behind_a_member() {
    let mut world = World::new(&config(
        "count = 1\nmax = 3\non_halted = 'chat'\non_settled = 'chat'
         [routes.chat]\nexec = ['true']\nkey = \"{{ 'db/0' if body.detail else body.version }}\"",
    ));
    world.join(0, 100);
    world.finish("start0@v1");
    world.restart();
    assert_eq!(told(&mut world), ["v1"]);
    scale(&mut world, 1);
    assert!(told(&mut world).is_empty());

    deploy(&mut world, "v2");
    world.command(Command::Pause(Target::Key("db/0".into())));
    let stop = world.run("stop0@v1").clone();
    world.runs.clear();
    // The successor finds the report in the state, before it has become an event.
    world
        .core
        .handle_result(stop.tenure, &stop.result(keylane_model::wire::Verdict::FailedForGood));
    world.commit_once();
    world.restart();
    assert_eq!(told(&mut world), ["db/0:stuck"]);
    scale(&mut world, 2);
    world.restart();
    assert!(told(&mut world).is_empty());

    world.command(Command::Resume(Target::Key("db/0".into())));
    deploy(&mut world, "v2");
    world.finish("stop0@v1 start0@v2 start1@v2");
    assert_eq!(told(&mut world), ["v2"]);
}

#[test]
fn a_halt_that_deploys_what_fails_too_is_stopped_as_a_loop() {
    let rules = config(
        "count = 1\nmax = 1\non_halted = 'fallback'
         [routes.fallback]\ngroup = 'db'\ndeploy = 'spare'",
    );
    let mut world = World::new(&format!("loop = {{ depth = 3 }}\n{rules}"));
    world.join(0, 100);
    world.drain();
    // The second time shows that a command begins a new chain.
    for _ in 0..2 {
        deploy(&mut world, "v2");
        let mut starts = 0;
        while let Some(name) = world.runs.first().map(|run| run.name.clone()) {
            if name.starts_with("stop") {
                world.finish(&name);
                continue;
            }
            starts += 1;
            assert!(starts < 20, "it never ends");
            world.fail_for_good(&name);
            world.restart();
        }
        assert_eq!((starts, world.outcomes.last().unwrap().reason), (5, Some(Reason::Loop)));
    }
}
