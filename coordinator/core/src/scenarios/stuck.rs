//! `on_stuck`.

use std::sync::Arc;

use keylane_model::{
    ActionResult, Input, TenureId,
    wire::{Awaiting, Command, Selection, TaskResult, Verdict},
};

use super::world::World;
use crate::InputRef;

fn reporting(rules: &str, page: &str) -> World {
    World::with(&format!("{rules}\n[routes.page]\nexec = ['x']\n{page}"))
}

/// The key and body of the one report that runs, which is then finished.
fn take_report(world: &mut World) -> (String, String) {
    let [run] = &world.runs.clone()[..] else { panic!("running: {}", world.running()) };
    let record = world.core.state().lanes().event(run.task.seq).unwrap();
    let input = InputRef::of(run.task.seq, record).input.unwrap();
    let body = String::from_utf8(Input::inline_payload(&input).unwrap().into()).unwrap();
    world.report(run, Verdict::Done);
    (run.task.key.to_string(), body)
}

#[test]
fn a_block_is_reported_once_each_time_and_in_another_lane() {
    let mut world = reporting("on_failure = 'block'\non_stuck = 'page'", "key = '{{ body.key }}'");
    world.send("web", "a b");
    for _ in 0..2 {
        world.fail_for_good("a");
        world.restart();
        let (key, body) = take_report(&mut world);
        assert_eq!(key, "web:stuck");
        assert!(body.contains(r#""outcome":"stuck""#) && body.contains(r#""reason":"blocked""#));
        world.restart();
        assert_eq!(world.running(), "");
        world.command(Command::Retry { key: "web".into() });
    }
}

#[test]
fn a_held_key_an_approval_and_an_invalid_event_are_reported() {
    for (rules, reason) in [
        ("idempotent = false", "held"),
        ("approve = true", "approval"),
        ("on_failure = 'block'\nversion = 'body.v'", "blocked"),
    ] {
        let mut world = reporting(&format!("{rules}\non_stuck = 'page'"), "");
        world.send("web", "a");
        if reason == "held" {
            world.lose(TenureId(0));
            world.join(1, 1);
        }
        assert!(take_report(&mut world).1.contains(&format!(r#""reason":"{reason}""#)));
    }
}

#[test]
fn an_event_that_is_freed_in_the_commit_of_its_report_is_not_reported() {
    let named = Awaiting { id: "a".into(), selection: Selection::default(), seq: None };
    let running = [
        ("approve = true", Command::Approve(named)),
        ("on_failure = 'block'", Command::Retry { key: "web".into() }),
    ]
    .map(|(rules, cure)| {
        let mut world = reporting(&format!("{rules}\non_stuck = 'page'"), "");
        world.admit(world.event("job", "web", "a", "{}"));
        world.commit_once();
        if let Some(run) = world.runs.pop() {
            world.core.handle_result(run.tenure, &run.result(Verdict::FailedForGood));
            world.commit_once();
        }
        assert_eq!(world.core.state().reports().count(), 1);

        world.core.handle_command(1, cure);
        world.render();
        world.commit();
        world.running()
    });
    assert_eq!(running, ["a", "a"]);
}

#[test]
fn a_report_can_send_the_event_or_the_result_to_a_key_of_its_own() {
    for (send, sent) in [("event", "{}"), ("result", "no disk")] {
        let rule = format!(
            "on_stuck = {{ source = 'page', send = '{send}', key = '{{{{ outcome.reason }}}}' }}"
        );
        let mut world = reporting(&format!("on_failure = 'block'\nresult = true\n{rule}"), "");
        world.send("web", "a");
        let run = world.runs.remove(0);
        let result = Some(Arc::new(ActionResult::new(b"no disk".to_vec())));
        world.core.handle_result(
            run.tenure,
            &TaskResult { result, ..run.result(Verdict::FailedForGood) },
        );
        world.commit();
        assert_eq!(take_report(&mut world), ("blocked".into(), sent.into()));
    }
}
