//! Who gave a control, why, and what it did; and pauses that end by themselves.

use std::time::Duration;

use keylane_model::{
    Time,
    view::AuditEntry,
    wire::{Capacity, Command, DeadFilter, Target},
};

use super::world::{ROOMY, World, job};

fn audit(world: &World) -> Vec<AuditEntry> {
    world.core.views().audit(None, None, 1000).rows
}

fn web() -> Target {
    Target::Key("web".into())
}

#[test]
fn each_control_is_kept_with_its_author_and_effect_through_a_takeover() {
    let mut world = World::with("attempts = 1");
    world.send("web", "a");
    world.fail("a");
    world.request(Command::Pause(web()), Some("a freeze"));
    world.request(Command::Cancel { id: "nobody".into() }, None);
    world.request(Command::Replay(DeadFilter { dry_run: true, ..DeadFilter::default() }), None);
    world.command(Command::Replay(DeadFilter::default()));
    world.restart();
    let lines = audit(&world).into_iter().map(|it| {
        format!("{} | {} {} | {} {}", it.author, it.control, it.target, it.ok, it.effect)
    });
    assert_eq!(
        Vec::from_iter(lines),
        [
            "unknown (claimed) | dead replay all | true replayed 1 dead letter",
            r#"ann (claimed) | cancel id "nobody" | false no unfinished event has the id "nobody""#,
            r#"ann (claimed): "a freeze" | pause key "web" | true paused key "web", which has nothing waiting or running"#,
        ]
    );
}

#[test]
fn the_oldest_entries_give_way_at_the_cap() {
    let mut world = World::with("");
    world.capacity = Capacity { waiting_bytes: 32 * 2000, ..ROOMY };
    world.reload(&job(""));
    (0..50).for_each(|_| drop(world.request(Command::Resume(web()), None)));
    let numbers = Vec::from_iter(audit(&world).iter().map(|entry| entry.number));
    assert!(numbers[0] == 50 && (3..10).contains(&numbers.len()), "{numbers:?}");
}

#[test]
fn a_pause_names_its_owner_and_ends_in_time_whatever_the_leader_or_the_clock() {
    for target in [web(), Target::Route("job".into())] {
        let mut world = World::with("");
        world.request(Command::PauseFor { target, millis: 60_000 }, Some("a freeze"));
        world.send("web", "a b");
        let obstacle = world.obstacle("web");
        assert!(obstacle.detail.ends_with(r#"is paused by ann (claimed): "a freeze""#));
        assert_eq!(obstacle.until, Some(world.now() + Duration::from_secs(60)));
        assert_eq!(world.status().pauses[0].until, obstacle.until);
        world.set_clock(Time(world.now().0 - 3_600_000_000));
        world.advance("59s");
        world.restart();
        assert_eq!(world.running(), "");
        world.advance("1s");
        assert_eq!(world.running(), "a");
        let last = &audit(&world)[0];
        assert_eq!((&*last.author.who, &*last.control, last.changed), ("keylane", "resume", 1));
    }
}

#[test]
fn the_end_of_an_earlier_pause_does_not_end_a_later_one() {
    for resumes in [false, true] {
        let mut world = World::with("");
        world.request(Command::PauseFor { target: web(), millis: 1000 }, None);
        if resumes {
            world.request(Command::Resume(web()), None);
        }
        world.request(Command::Pause(web()), None);
        world.send("web", "a");
        world.advance("1h");
        assert_eq!(world.why("web"), "paused");
    }
}
