//! The figures behind the console's charts.

use std::time::Duration;

use keylane_model::{Time, wire::Capacity};

use super::world::{ROOMY, World, job};
use crate::Point;

const POINT: Point = Point {
    seconds: 1,
    arrived: 3,
    finished: 2,
    waiting: 7,
    running: 1,
    started: 2,
    waited: Duration::from_millis(500),
};

fn chart(world: &mut World, times: usize, every: Duration) {
    for _ in 0..times {
        world.core.set_time(world.now() + every);
        world.core.chart(POINT);
        world.set_clock(world.core.state().now());
    }
}

fn lengths(world: &World) -> (usize, usize) {
    let charts = world.core.state().charts();
    (charts.seconds(world.now()).len(), charts.minutes(world.now()).len())
}

#[test]
fn charts_reach_back_a_day_through_a_takeover_and_no_further() {
    let mut world = World::with("");
    chart(&mut world, 25 * 120, Duration::from_secs(30));
    world.restart();
    assert_eq!(lengths(&world), (31, 24 * 60));
    let minute = world.core.state().charts().minutes(world.now())[0];
    assert_eq!((minute.seconds, minute.arrived, minute.waiting, minute.wait_ms), (2, 6, 7, 250.0));

    world.set_clock(Time(world.now().0 - 3_600_000_000));
    chart(&mut world, 1, Duration::ZERO);
    assert_eq!(lengths(&world).1, 23 * 60);
}

#[test]
fn charts_are_shorter_where_snapshots_have_little_room() {
    let mut world = World::with("");
    world.capacity = Capacity { waiting_bytes: 32 * 64 * 10, ..ROOMY };
    world.reload(&job(""));
    chart(&mut world, 20, Duration::from_secs(60));
    assert_eq!(lengths(&world), (10, 10));
}
