//! Where an id counts, and how ids move from the state to segments.

use std::time::Duration;

use keylane_model::{
    Event,
    wire::{Command, DeadFilter},
};

use super::world::{World, job};
use crate::{Segment, SegmentEntry, Table, id_horizon};

#[test]
fn with_dedupe_key_an_id_runs_once_on_each_key() {
    let mut world = World::with("dedupe = 'key'");
    for _ in 0..2 {
        world.send("web", "a");
        world.send("db", "a");
    }
    assert_ne!(world.runs[0].task.id_scope, world.runs[1].task.id_scope);
    assert_eq!(world.drain(), "a a");
    world.restart();
    world.send("db", "a");
    assert_eq!(world.ended(), "a:duplicate a:duplicate a:done a:done a:duplicate");
}

#[test]
fn a_reload_that_changes_dedupe_runs_nothing_again() {
    let mut world = World::with("");
    world.send("web", "a");
    world.reload(&job("dedupe = 'key'"));
    world.send("web", "a b");
    assert_eq!(world.drain(), "a b");
    world.send("web", "a");
    world.reload(&job(""));
    world.send("web", "a b");
    assert_eq!(world.running(), "");
}

#[test]
fn with_dedupe_off_only_a_redelivery_is_a_duplicate() {
    let mut world = World::with("dedupe = 'off'");
    let (first, tick) =
        (world.event("job", "web", "a", ""), world.event("job", "web", "job@1", ""));
    world.advance("1ms");
    let late_tick = Event { received: world.now(), ..tick.clone() };
    [first.clone(), first, tick, late_tick].into_iter().for_each(|event| world.admit(event));
    world.send("web", "a");
    assert_eq!(world.ended(), "a:duplicate job@1:duplicate");
    assert_eq!(world.drain(), "a job@1 a");
}

#[test]
fn cancel_and_replay_reach_every_event_with_an_id() {
    let mut world = World::with("dedupe = 'key'");
    world.send("web", "a");
    let scope = world.run("a").task.id_scope;
    world.fail_for_good("a");
    world.command(Command::Replay(DeadFilter::default()));
    assert_eq!(world.run("a").task.id_scope, scope);
    world.send("db", "a");
    assert_eq!(world.command(Command::Cancel { id: "a".into() }).changed, 2);
}

#[test]
fn a_known_sender_s_delivery_counts_for_each_key_of_the_url() {
    let mut world = World::with("");
    let deliver = |world: &mut World, key: Option<&str>, id: &str| {
        let headers = vec![("x-github-delivery".into(), id.into())];
        world.admit(Event { headers, key: key.map(Into::into), ..world.event("job", "", id, "") });
        world.commit();
        world.drain()
    };
    let keys = [None, Some("web"), Some("api"), Some("web"), None];
    assert_eq!(keys.map(|key| deliver(&mut world, key, "d")), ["d", "d", "d", "", ""]);
    // Release 0.1 remembered every id for the whole route.
    world.send("web", "old");
    world.drain();
    assert_eq!(deliver(&mut world, Some("web"), "old"), "");
}

#[test]
fn an_id_that_release_0_1_remembered_with_its_quotes_still_counts() {
    let mut world = World::with("");
    world.send("web", "\"x\"");
    world.drain();
    let headers = vec![("idempotency-key".into(), "\"x\"".into())];
    world.admit(Event { headers, ..world.event("job", "web", "x", "") });
    world.send("web", "x");
    assert_eq!(world.ended(), "\"x\":done x:duplicate x:duplicate");
}

#[test]
fn a_filtered_event_is_not_remembered() {
    let mut world = World::with("when = 'false'");
    world.send("web", "a b c");
    assert_eq!(world.status().remembered_ids, 0);
}

/// Eight ids make a segment, and the segments have 5,600 bytes.
fn with_little_room() -> World {
    let mut world = World::with("dedupe_window = '1h'");
    world.capacity.ids = 100;
    world.reload(&job("dedupe_window = '1h'"));
    world
}

/// Runs eight events, and writes their ids as a segment.
fn seal(world: &mut World, name: u64, bytes: u64) -> Vec<SegmentEntry> {
    (0..8).for_each(|n| world.send("web", &format!("{name}-{n}")));
    world.drain();
    let frozen = world.core.state().frozen(Table::Ids).unwrap();
    let entries = Vec::from_iter(frozen.entries());
    let (until, window) = (entries[0].until, frozen.window());
    let segment = Segment { name, entries: 8, bytes, pages: 1, until, median: until, window };
    world.core.handle_sealed(Table::Ids, Some(segment));
    world.core.trim_segments(Table::Ids, id_horizon(world.now()));
    world.commit();
    entries
}

fn segments(world: &World) -> Vec<u64> {
    world.core.state().segments().of(Table::Ids).iter().map(|it| it.name).collect()
}

#[test]
fn an_id_counts_while_it_is_frozen_and_once_it_is_loaded_from_a_segment() {
    let mut world = with_little_room();
    let sealed = seal(&mut world, 1, 100);
    assert_eq!((world.core.state().dedupe().count(), world.status().remembered_ids), (0, 8));
    sealed.into_iter().for_each(|entry| world.core.load_id(entry));
    world.commit();
    world.restart();
    assert!(world.core.state().frozen(Table::Ids).is_some());
    world.ended();
    world.send("web", "1-3");
    assert_eq!(world.ended(), "1-3:duplicate");
}

#[test]
fn the_oldest_segment_gives_way_and_status_warns_before_that() {
    let mut world = with_little_room();
    for name in 1..=7 {
        seal(&mut world, name, 800);
        world.advance("1s");
        world.core.tidy();
    }
    let status = world.status();
    assert_eq!((status.ids.cap, status.ids.window_held_seconds), (165, Some(20)));
    assert!(status.warnings[0].contains("holds them for 20s and not for 1h"), "{status:?}");
    assert!(status.incidents.is_empty());
    seal(&mut world, 8, 800);
    world.core.tidy();
    assert_eq!(segments(&world), [2, 3, 4, 5, 6, 7, 8]);
    assert!(world.status().incidents[0].detail.contains("8 ids were forgotten"));
}

#[test]
fn a_merge_that_lost_a_source_meanwhile_is_thrown_away() {
    let mut world = with_little_room();
    (1..=4).for_each(|name| drop(seal(&mut world, name, 100)));
    let merged = Segment { name: 9, ..world.core.state().segments().of(Table::Ids)[0] };
    world.core.note_lost_segments([2].into());
    assert_eq!(world.command(Command::ForgetLostIds {}).changed, 8);
    world.core.handle_merged(Table::Ids, vec![1, 2], Some(merged));
    assert_eq!(segments(&world), [1, 3, 4]);
    world.core.handle_merged(Table::Ids, vec![1, 3], Some(merged));
    assert_eq!(segments(&world), [9, 4]);
}

#[test]
fn a_segment_from_a_clock_that_was_ahead_lasts_only_its_window() {
    let mut world = with_little_room();
    let right = world.now();
    world.set_clock(right + Duration::from_secs(365 * 86_400));
    seal(&mut world, 1, 100);
    world.set_clock(right);
    for (minutes, left) in [("59m", 1), ("2m", 0)] {
        world.advance(minutes);
        world.core.trim_segments(Table::Ids, id_horizon(world.now()));
        assert_eq!(segments(&world).len(), left);
    }
}

#[test]
fn ids_that_cannot_be_sealed_stop_intake_and_none_is_forgotten() {
    let mut world = with_little_room();
    for n in 0..24 {
        assert!(!world.core.state().has_unsealed_backlog());
        world.send("web", &n.to_string());
        world.drain();
    }
    assert!(world.core.state().has_unsealed_backlog());
    assert_eq!(world.status().remembered_ids, 24);
}
