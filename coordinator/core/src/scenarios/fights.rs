//! `contention`.

use keylane_model::TenureId;

use super::world::World;

fn world() -> World {
    World::with(
        "contention = { writer = '{{ body.by }}', value = '{{ body.v }}', limit = 2, window = '1m' }",
    )
}

/// Whether it was admitted.
fn write(world: &mut World, key: &str, writer: &str, value: &str) -> bool {
    let id = world.journal.len().to_string();
    world.ended();
    world.post("job", key, &id, &format!(r#"{{"by":"{writer}","v":"{value}"}}"#));
    !world.ended().ends_with(":contended")
}

/// Each writer sends its own name to every key. Returns how many were admitted.
fn round(world: &mut World, keys: usize) -> usize {
    let writes = (0..keys).flat_map(|key| ["a", "b", "c"].map(|writer| (key.to_string(), writer)));
    writes.filter(|(key, writer)| write(world, key, writer, writer)).count()
}

#[test]
fn three_writers_over_many_keys_get_three_times_the_limit_while_the_first_sync_is_queued() {
    let mut world = world();
    world.lose(TenureId(0));
    assert_eq!(round(&mut world, 40), 120);
    for _window in 0..2 {
        let admitted = round(&mut world, 40);
        world.restart();
        world.advance("59s");
        assert_eq!(admitted + round(&mut world, 40), 3 * 2);
        world.advance("1s");
    }
    assert_eq!(world.status().waiting, 120 + 2 * 6);
}

#[test]
fn a_fight_over_one_key_stops_at_the_limit_and_is_reported() {
    let mut world = world();
    assert_eq!([(); 3].map(|()| round(&mut world, 1)), [3, 2, 0]);
    assert!(world.last_detail().ends_with("a, b, c"));
    let fight = world.status().fights.remove(0);
    assert_eq!((&*fight.key, fight.writers.len(), fight.skipped), ("0", 3, 4));
}

#[test]
fn a_real_edit_runs_at_once_in_the_midst_of_a_fight() {
    let mut world = world();
    while round(&mut world, 1) > 0 {}
    world.drain();
    assert!(write(&mut world, "0", "a", "edited"));
    assert_eq!(world.runs.len(), 1);
}

#[test]
fn writers_that_agree_or_are_alone_never_conflict() {
    let mut world = world();
    for _ in 0..5 {
        assert!(
            write(&mut world, "shared", "a", "same") && write(&mut world, "shared", "b", "same")
        );
        assert!(write(&mut world, "own", "a", "on") && write(&mut world, "own", "a", "off"));
    }
}
