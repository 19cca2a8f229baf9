//! `approve`.

use keylane_model::{
    Seq,
    view::Reply,
    wire::{Awaiting, Command, DeadFilter, Selection},
};

use super::world::{World, job};

fn named(id: &str) -> Awaiting {
    Awaiting { id: id.into(), selection: Selection::default(), seq: None }
}

pub fn approve(world: &mut World, id: &str) -> Reply {
    world.request(Command::Approve(named(id)), Some("looks fine")).remove(0)
}

#[test]
fn nothing_runs_unapproved_and_an_approval_survives_a_takeover() {
    let mut world = World::with("approve.when = \"id != 'free'\"");
    world.send("web", "a free b c");
    assert_eq!(world.why("web"), "approval behind behind behind");
    assert_eq!(world.obstacle("web").remedy.unwrap(), "keylane approve a --route job --seq 1");
    assert!(approve(&mut world, "b").ok && !approve(&mut world, "free").ok);
    world.restart();
    assert_eq!((world.status().awaiting_approval, &*world.running()), (2, ""));
    approve(&mut world, "a");
    assert!(approve(&mut world, "a").message.contains("already approved"));
    world.fail("a");
    world.advance("5s");
    assert_eq!(world.drain(), "a free b");
    assert_eq!(
        world.outcomes[0].approved_by.as_ref().unwrap().to_string(),
        r#"ann (claimed): "looks fine""#
    );

    world.request(Command::Reject(named("c")), Some("Friday"));
    assert_eq!(world.ended(), "a:done free:done b:done c:rejected");
    assert_eq!(world.outcomes[3].rejected_by.as_ref().unwrap().reason.as_deref(), Some("Friday"));
}

#[test]
fn forgotten_events_expire_together_a_day_after_their_delay() {
    let mut world = World::with("approve = true\ndelay = '2d'");
    world.send("web", "a b");
    world.advance("71h");
    world.restart();
    assert_eq!((&*world.ended(), world.status().awaiting_approval), ("", 2));
    world.advance("1h");
    assert_eq!(world.ended(), "a:expired b:expired");
}

#[test]
fn an_approval_passes_to_no_newer_event_and_no_replay() {
    let mut world = World::with("approve = true\ninterrupt = true");
    world.send("web", "a b");
    assert!(!approve(&mut world, "a").ok);
    approve(&mut world, "b");
    world.send("web", "c");
    assert!(!world.run("b").cancelled, "an event that may be rejected stops nothing");
    approve(&mut world, "c");
    assert!(world.run("b").cancelled);
    world.finish("b");
    world.fail_for_good("c");
    world.command(Command::Replay(DeadFilter::default()));
    assert_eq!(world.why("web"), "approval");
}

#[test]
fn an_event_that_needs_no_approval_interrupts_past_one_that_does() {
    let mut world = World::with("approve.when = \"id == 'b'\"\ninterrupt = true");
    world.send("web", "a b c");
    assert!(world.run("a").cancelled);
}

#[test]
fn a_reload_gates_the_events_that_wait_and_frees_them_again() {
    let mut world = World::with("");
    world.send("web", "a b");
    world.advance("3d");
    world.reload(&job("approve = true"));
    assert_eq!((&*world.drain(), &*world.why("web")), ("a", "approval"));
    world.reload(&job(""));
    assert_eq!((&*world.drain(), world.status().awaiting_approval), ("b", 0));
}

#[test]
fn an_id_that_waits_on_two_routes_must_be_told_apart() {
    let mut world = World::with(
        "approve = true\n[routes.other]\nsource = 'job'\nexec = ['x']\napprove = true\nkey = 'o'",
    );
    world.send("web", "a");
    assert!(approve(&mut world, "a").message.ends_with("with --route"));
    world.command(Command::Approve(Awaiting {
        selection: Selection::of_route("other".into()),
        ..named("a")
    }));
    assert_eq!((&*world.why("web"), &*world.why("o")), ("approval", "running"));
}

#[test]
fn a_remedy_never_approves_a_later_event_with_the_same_id() {
    let mut world = World::with("approve = true\ncoalesce = true\ndedupe = 'off'");
    let mut send = || {
        world.advance("1s");
        world.send("web", "a");
        let remedy = world.obstacle("web").remedy.unwrap();
        let seq = Seq(remedy.split_once(" --seq ").unwrap().1.parse().unwrap());
        Command::Approve(Awaiting { seq: Some(seq), ..named("a") })
    };
    let (first, second) = (send(), send());
    assert!(world.command(first).message.contains("and the seq 1 awaits"));
    assert_eq!(world.running(), "");
    assert!(world.command(second).ok);
    assert_eq!(world.running(), "a");
}
