//! Results that wait for their follow-ups.

use std::sync::Arc;

use keylane_model::{
    ActionResult,
    wire::{Capacity, TaskResult, Verdict},
};

use super::world::{ROOMY, World, job};

#[test]
fn a_route_waits_while_its_results_crowd_the_state_but_the_route_that_takes_them_does_not() {
    let config =
        job("result = true\non_done = 'next'\n[routes.next]\nexec = ['true']\nresult = true");
    let mut world = World::new(&config);
    world.capacity = Capacity { waiting_bytes: 400_000, ..ROOMY };
    world.reload(&config);
    world.join(0, 100);
    world.send("k", "a b");
    let run = world.runs.remove(0);
    let result = Some(Arc::new(ActionResult::new(vec![b'x'; 60_000])));
    world.core.handle_result(run.tenure, &TaskResult { result, ..run.result(Verdict::Done) });
    world.admit(world.event("next", "l", "c", "{}"));
    world.commit_once();
    assert_eq!(world.running(), "c");

    world.finish("c");
    assert_eq!((world.running(), world.core.state().results().bytes()), ("b".into(), 0));
}
