//! `keep`, and replays of what was kept.

use keylane_model::{
    view::Reply,
    wire::{Capacity, Command, KeptPlace, OutcomeFilter, Rerun},
};

use super::world::{ROOMY, World, job};
use crate::Ended;

/// Takes what is due, as the coordinator does once it is in KEPT.
fn store(world: &mut World) -> Vec<Ended> {
    let due = Vec::from_iter(world.core.state().due_to_keep().cloned());
    world.core.handle_kept(due.iter().map(|ended| ended.seq).collect());
    world.commit();
    due
}

/// A takeover comes between the request and its events.
fn replay(world: &mut World, kept: &[Ended], force: bool) -> Reply {
    let events = kept.iter().map(|ended| KeptPlace { message: 1, seq: ended.seq }).collect();
    world.request(Command::Rerun(Rerun { filter: OutcomeFilter::default(), events, force }), None);
    world.restart();
    let (token, _) = world.core.state().keeping().asked().next().unwrap();
    for _ in 0..2 {
        world.core.rerun(token, Ok(kept.iter().cloned().map(Some).collect()));
    }
    world.commit();
    world.take_reply().unwrap()
}

#[test]
fn an_ended_event_holds_its_input_until_it_is_stored() {
    let mut world = World::with("keep = '1d'\non_done = 'next'\n[routes.next]\nexec = ['true']");
    world.send("web", "a a");
    world.drain();
    world.restart();
    assert!(!world.core.state().inputs().is_empty());
    let kept = store(&mut world);
    assert!(kept.len() == 1 && kept[0].input_ref().input.is_some(), "{kept:?}");
    assert!(world.core.state().inputs().is_empty());
}

#[test]
fn a_success_runs_again_as_new_work_and_a_failure_as_the_same() {
    let mut world = World::with("keep = '1d'\nattempts = 1");
    world.send("web", "a b");
    world.finish("a");
    world.fail("b");
    let kept = store(&mut world);
    assert_eq!(replay(&mut world, &kept, false).message, "replayed 2 events");
    assert_eq!(world.status().dead, 0);
    let scope = world.run("a").task.id_scope;
    world.finish("a");
    assert!(scope.is_some() && world.run("b").task.id_scope.is_none());
    assert_eq!(world.drain(), "b");

    let again = store(&mut world);
    replay(&mut world, &again[..1], false);
    assert_ne!(world.run("a").task.id_scope, scope);
    world.ended();
    world.send("web", "a");
    assert_eq!(world.ended(), "a:duplicate");
}

#[test]
fn a_replay_takes_no_key_back_unless_it_is_forced() {
    let mut world = World::with("keep = '1d'\nversion = 'body'");
    world.post("job", "web", "v1", "1");
    world.post("job", "web", "v2", "2");
    world.drain();
    let kept = store(&mut world);
    let reply = replay(&mut world, &kept, false);
    assert_eq!((reply.replay.unwrap().overtaken, &*reply.letters[0].id), (1, "v1"));
    assert_eq!(world.drain(), "v2");
    replay(&mut world, &kept, true);
    assert_eq!(world.drain(), "v1 v2");
}

#[test]
fn keep_runs_out_and_gives_way_to_live_work() {
    let mut world = World::with("keep = '1h'");
    world.capacity = Capacity { waiting_bytes: 8000, ..ROOMY };
    world.reload(&job("keep = '1h'"));
    for n in 0..20 {
        world.send("web", &n.to_string());
        world.drain();
    }
    assert!(!world.core.state().is_full());
    world.core.tidy();
    assert!(world.status().incidents.iter().any(|it| it.detail.contains("were not kept")));
    let kept = store(&mut world);
    let is_listed = |world: &World| {
        world
            .core
            .state()
            .kept_view((1, &kept[0]), &OutcomeFilter::default(), world.now())
            .is_some()
    };
    assert!(kept.len() < 10 && is_listed(&world));
    world.advance("61m");
    assert!(!is_listed(&world));
}
