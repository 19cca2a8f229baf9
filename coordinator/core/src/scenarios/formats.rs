//! What passes between versions, and what must outlast a takeover.

use keylane_model::{Protocol, Rules, codec::CodecError, wire::Verdict};

use super::world::{World, job, snapshot_of};
use crate::journal;

#[test]
fn an_old_executor_gets_no_route_that_needs_a_newer_one() {
    let mut world = World::new(&job("[routes.plain]\nexec = ['true']"));
    let mut rules = Rules::clone(world.core.state().routes().rules());
    rules.routes.get_mut("job").unwrap().executor_protocol = Protocol::CURRENT;
    world.configure(rules);
    world.executor_protocol = Protocol::FIRST;
    world.join(0, 10);

    world.send("a", "new");
    world.post("plain", "b", "old", "{}");
    world.restart();
    assert_eq!(world.running(), "old");
    assert!(world.obstacle("a").detail.contains("too old for the route job"));

    world.executor_protocol = Protocol::CURRENT;
    world.join(1, 10);
    assert_eq!(world.run("new").slot, 1);
}

#[test]
fn a_follow_up_that_is_not_yet_rendered_runs_once_after_a_takeover() {
    let mut world = World::with("on_done = 'next'\n[routes.next]\nexec = ['true']");
    world.send("web", "a");
    let run = world.runs.remove(0);
    world.core.handle_result(run.tenure, &run.result(Verdict::Done));
    world.commit_once();
    assert_eq!((world.running().as_str(), world.status().waiting), ("", 1));

    world.restart();
    world.restart();
    assert_eq!(world.drain(), "a@job:1");
    assert_eq!(world.status().waiting, 0);
}

#[test]
fn a_snapshot_may_lack_a_section_and_one_that_is_unknown_is_newer() {
    let empty = journal::read_snapshot(&mut &[2, 0][..]).unwrap();
    empty.check();

    let mut snapshot = snapshot_of(&empty);
    snapshot.pop();
    snapshot.extend(b"\x07unheard\x00\x00");
    let error = journal::read_snapshot(&mut &snapshot[..]).unwrap_err();
    assert!(matches!(&error, CodecError::Newer(part) if part.contains("unheard")), "{error}");
}

#[test]
fn an_unknown_fact_is_newer_and_not_damaged() {
    let last_variant = 250;
    for commit in [&[2, 1, last_variant][..], &[2, 1, 3, last_variant], &[1, 1, last_variant]] {
        assert!(matches!(journal::decode_commit(commit), Err(CodecError::Newer(_))));
    }
}
