//! An operator's commands, and what each says that it did.

use std::time::Duration;

use keylane_model::wire::{Command, Settlement, Target, Verdict};

use super::world::World;

#[test]
fn a_pause_lets_the_running_event_end_and_survives_a_takeover() {
    for (target, remedy) in [
        (Target::Key("web".into()), "keylane resume web"),
        (Target::Route("job".into()), "keylane resume --route job"),
    ] {
        let mut world = World::with("");
        world.send("web", "a b");
        let reply = world.command(Command::Pause(target.clone()));
        assert!(reply.changed == 1 && reply.message.ends_with("2 unfinished events"));
        assert_eq!(world.command(Command::Pause(target.clone())).changed, 0);
        assert_eq!(world.drain(), "a");
        world.restart();
        assert_eq!(world.why("web"), "paused");
        assert_eq!(world.obstacle("web").remedy.unwrap(), remedy);
        world.command(Command::Resume(target));
        assert_eq!(world.running(), "b");
    }
}

#[test]
fn cancel_ends_a_waiting_event_and_keeps_the_key_until_a_running_one_has_stopped() {
    let mut world = World::with("");
    world.send("web", "a b c");
    let reply = world.command(Command::Cancel { id: "b".into() });
    assert_eq!(reply.message, "cancelled 1 waiting event");
    world.command(Command::Cancel { id: "a".into() });
    world.restart();
    assert!(world.run("a").cancelled);
    assert_eq!(world.why("web"), "running behind");
    world.answer("a", Verdict::Cancelled);
    assert_eq!((world.ended(), world.running()), ("b:cancelled a:cancelled".into(), "c".into()));
}

#[test]
fn an_action_that_succeeds_before_its_cancel_arrives_is_done() {
    let mut world = World::with("");
    world.send("web", "a");
    world.command(Command::Cancel { id: "a".into() });
    world.finish("a");
    assert_eq!(world.ended(), "a:done");
}

#[test]
fn retry_cuts_a_backoff_short() {
    let mut world = World::with("");
    world.send("web", "a");
    world.fail("a");
    assert_eq!(world.obstacle("web").remedy.unwrap(), "keylane retry web");
    assert_eq!(world.command(Command::Retry { key: "web".into() }).changed, 1);
    assert_eq!(world.run("a").task.attempt, 2);
}

#[test]
fn forget_lets_an_old_version_and_the_same_value_run() {
    let mut world = World::with("version = 'body'\nchanged = 'same'");
    world.post("job", "web", "a", "9");
    assert_eq!(world.command(Command::Forget { key: "web".into() }).changed, 1);
    assert_eq!(world.command(Command::Forget { key: "web".into() }).changed, 0);
    world.post("job", "web", "b", "1");
    assert_eq!(world.drain(), "a b");
}

#[test]
fn a_command_with_nothing_to_act_on_is_refused() {
    let mut world = World::with("");
    world.send("web", "a");
    for command in [
        Command::Cancel { id: "unknown".into() },
        Command::Retry { key: "web".into() },
        Command::Unlock { key: "web".into(), settlement: Settlement::Done },
        Command::Pause(Target::Route("unknown".into())),
    ] {
        assert!(!world.command(command.clone()).ok, "{command:?}");
    }
    assert_eq!(world.drain(), "a");
}

#[test]
fn a_command_that_is_stored_twice_counts_once() {
    let mut world = World::with("");
    let pause = Command::Pause(Target::Key("web".into()));
    world.core.handle_command(77, pause.clone());
    world.command(Command::Resume(Target::Key("web".into())));
    world.restart();
    world.core.handle_command(77, pause);
    world.send("web", "a");
    assert_eq!(world.running(), "a");
}

#[test]
fn why_says_that_dispatch_waits_after_lost_writes() {
    let mut world = World::with("");
    world.core.distrust("a test".into(), Duration::from_secs(20));
    world.send("web", "a");
    assert_eq!(world.why("web"), "recovering");
}
