//! A busy key's next events are sent ahead, and come back whenever something must be decided.

use keylane_model::{
    Fence, Protocol, Seq, TenureId,
    wire::{After, Command, Order, Target, TaskResult, Verdict},
};

use super::world::{World, job, words};

const FIRST: TenureId = TenureId(0);

/// `b` runs on the key `k`, and if the rules allow it `c` and `d` are chained behind it.
fn busy(mut world: World) -> World {
    world.send("k", "a b c d");
    finish_quickly(&mut world, "a");
    world.ended();
    world
}

fn finish_quickly(world: &mut World, name: &str) {
    let run = world.run(name).clone();
    world.runs.retain(|other| other.name != name);
    world.core.handle_result(run.tenure, &TaskResult { quick: true, ..run.result(Verdict::Done) });
    world.commit();
}

fn hand_back(world: &mut World, names: &str) {
    names.split(' ').for_each(|name| world.answer(name, Verdict::NotStarted));
}

fn chained(world: &World) -> String {
    words(world.runs.iter().filter(|run| run.task.after.is_some()).map(|run| run.name.clone()))
}

fn recalled(world: &World) -> String {
    words(world.runs.iter().filter(|run| run.recalled).map(|run| run.name.clone()))
}

#[test]
fn a_quick_success_sends_the_next_events_ahead_and_each_runs_once_the_last_has_succeeded() {
    let mut world = busy(World::with(""));
    assert_eq!((world.running(), chained(&world)), ("b c d".into(), "c d".into()));
    let [b, c, d] = ["b", "c", "d"].map(|name| world.run(name).task.clone());
    assert!(b.fence < c.fence && c.fence < d.fence);
    assert_eq!(d.after, Some(After { succeeded: c.number, stored: Some(c.number) }));
    assert_eq!((world.why("k"), world.status().running), ("running behind behind".into(), 1));

    world.restart();
    world.send("k", "e");
    finish_quickly(&mut world, "b");
    assert_eq!((world.why("k"), chained(&world)), ("running behind behind".into(), "c d e".into()));
    world.finish("c d e");
    assert_eq!(world.ended(), "b:done c:done d:done e:done");
    assert_eq!(world.outcomes[3].fence, Some(d.fence));
}

#[test]
fn nothing_is_chained_after_a_slow_action_to_an_old_executor_or_under_a_rule_that_decides() {
    let mut slow = World::with("");
    slow.send("k", "a b c");
    slow.finish("a");
    assert_eq!(slow.running(), "b");

    let mut old = World::new(&job(""));
    old.executor_protocol = Protocol::FIRST;
    old.join(0, 100);
    assert_eq!(busy(old).running(), "b");

    for rule in [
        "concurrency = 9",
        "rate = '1000/s'\nburst = 9",
        "breaker = { failures = 9 }",
        "limits = ['api']\n[limits.api]\nconcurrency = 9",
        "idempotent = false",
        "grace = '1m'",
        "expire = '1h'",
        "batch = { size = 1 }",
        "result = true",
    ] {
        assert_eq!(busy(World::with(rule)).running(), "b", "{rule}");
    }
}

#[test]
fn a_chain_ends_at_another_route_or_a_delay_and_has_a_bound() {
    let mut world =
        World::with("delay = '{{ body.wait | default(0) }}s'\n[routes.other]\nexec = ['true']");
    world.send("k", "a b c");
    world.post("other", "k", "x", "{}");
    world.send("l", "d e f");
    world.post("job", "l", "y", r#"{"wait": 9}"#);
    finish_quickly(&mut world, "a");
    finish_quickly(&mut world, "d");
    assert_eq!(chained(&world), "c f");

    world.send("m", &words((0..50).map(|number| number.to_string())));
    finish_quickly(&mut world, "0");
    assert_eq!(world.core.state().chains().of("m").unwrap().links.len(), 32);
}

#[test]
fn after_a_failure_the_links_come_back_and_keep_their_places() {
    let mut world = busy(World::with(""));
    world.fail("b");
    world.advance("1m");
    assert_eq!(world.running(), "c d", "nothing is dispatched beside a link");
    hand_back(&mut world, "c d");
    assert_eq!(world.drain(), "b c d");
    let attempts = Vec::from_iter(world.outcomes[1..].iter().map(|it| it.attempts));
    assert_eq!(attempts, [Some(2), Some(1), Some(1)]);
}

#[test]
fn only_the_first_unreported_task_is_lost_with_its_tenure() {
    let mut world = busy(World::with(""));
    world.finish("b");
    let lost = world.lose(FIRST);
    world.join(1, 100);
    assert_eq!((world.running(), world.run("c").task.attempt), ("c".into(), 2));
    world.finish("c");
    let again = &world.run("d").task;
    assert!(again.attempt == 1 && again.previous.is_none() && again.fence > lost[1].task.fence);
}

#[test]
fn a_pause_or_a_reload_recalls_a_chain() {
    let controls: [fn(&mut World); 3] = [
        |world| drop(world.command(Command::Pause(Target::Key("k".into())))),
        |world| drop(world.command(Command::Pause(Target::Route("job".into())))),
        |world| world.reload(&job("cooldown = '1h'")),
    ];
    for control in controls {
        let mut world = busy(World::with(""));
        control(&mut world);
        assert_eq!(recalled(&world), "c d");
        // The recall came too late for `c`.
        hand_back(&mut world, "d");
        finish_quickly(&mut world, "b");
        finish_quickly(&mut world, "c");
        assert_eq!((world.ended(), world.running()), ("b:done c:done".into(), "".into()));
    }
}

#[test]
fn a_cancelled_link_ends_when_it_is_back_or_is_stopped_if_it_has_started() {
    let mut world = busy(World::with(""));
    for id in ["c", "d"] {
        assert_eq!(world.command(Command::Cancel { id: id.into() }).changed, 1);
    }
    assert_eq!((world.ended(), recalled(&world)), ("".into(), "c d".into()));
    hand_back(&mut world, "d");
    world.finish("b");
    assert!(world.run("c").cancelled);
    world.answer("c", Verdict::Cancelled);
    assert_eq!(world.ended(), "d:cancelled b:done c:cancelled");
}

#[test]
fn an_event_that_finds_no_room_recalls_the_chain_and_takes_the_next_turn() {
    let mut world = World::new(&job(""));
    world.join(0, 1);
    let mut world = busy(world);
    assert_eq!(chained(&world), "c d");
    world.send("other", "x y");
    assert_eq!(recalled(&world), "c d");
    hand_back(&mut world, "c d");
    for (ended, next) in [("b", "x"), ("x", "c"), ("c", "y")] {
        finish_quickly(&mut world, ended);
        assert_eq!(world.running(), next);
    }
}

#[test]
fn events_that_may_have_run_ahead_on_a_lost_executor_do_not_run_ahead_again() {
    let mut world = World::with("run_ahead = 2");
    world.send("k", "a b c d e");
    finish_quickly(&mut world, "a");
    let waits = |world: &World, name| world.run(name).task.after.unwrap().stored;
    assert_eq!(["c", "d", "e"].map(|name| waits(&world, name)), [None, Some(1), Some(2)]);

    world.lose(FIRST);
    world.join(1, 100);
    world.send("k", "f");
    finish_quickly(&mut world, "b");
    // The numbers of `c`, `d` and `e` are now 1, 2 and 3.
    assert_eq!(["d", "e", "f"].map(|name| waits(&world, name)), [Some(1), Some(2), Some(2)]);
}

#[test]
fn a_lost_link_or_recall_is_sent_again() {
    let mut world = busy(World::with(""));
    world.advance("10s");
    let missing = world.run("d").task.clone();
    assert_eq!(world.renew(FIRST, missing.number, 1), [Order::Run(Box::new(missing))]);
    world.command(Command::Pause(Target::Key("k".into())));
    assert!(matches!(world.renew(FIRST, 4, 1)[..], [Order::Recall { .. }, Order::Recall { .. }]));
}

#[test]
fn after_lost_results_the_key_starts_again_only_when_no_link_can_be_running() {
    let mut world = busy(World::with(""));
    world.runs.drain(..2);
    world.renew(FIRST, 4, 3);
    assert_eq!(world.running(), "d");
    world.finish("d");
    assert_eq!(world.drain(), "b c d");
}

#[test]
fn another_task_s_result_under_a_link_s_number_shows_lost_writes() {
    let mut world = busy(World::with(""));
    let forgotten = TaskResult::bare(world.run("d").task.number, Seq(99), Fence(1), Verdict::Done);
    world.core.handle_result(FIRST, &forgotten);
    world.commit();
    assert!(world.core.state().tenures().get(FIRST).unwrap().distrusted);
}
