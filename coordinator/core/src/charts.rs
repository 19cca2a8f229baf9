//! The part of the state that holds the console's charts, so that they survive a takeover.

use std::time::Duration;

use keylane_model::{Time, stored_record, view::Sample, wire::Capacity};

use crate::collections::CowMap;

/// At least what a point takes in a snapshot.
const POINT_BYTES: u64 = 64;
const SECONDS: Resolution = Resolution { step: 1_000_000, points: 15 * 60 };
const MINUTES: Resolution = Resolution { step: 60_000_000, points: 24 * 60 };

/// The pipeline's figures over some seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub seconds: u32,
    pub arrived: u64,
    pub finished: u64,
    /// This and `running` are as they were at the end.
    pub waiting: u64,
    pub running: u64,
    /// How many of the finished events had started, and how long they had waited in all.
    pub started: u64,
    pub waited: Duration,
}

stored_record!(Point { seconds, arrived, finished, waiting, running, started, waited });

impl Point {
    fn followed_by(self, later: &Self) -> Self {
        Self {
            seconds: self.seconds.saturating_add(later.seconds),
            arrived: self.arrived + later.arrived,
            finished: self.finished + later.finished,
            started: self.started + later.started,
            waited: self.waited.saturating_add(later.waited),
            ..*later
        }
    }
}

struct Resolution {
    /// In microseconds. Points are numbered by their time over this.
    step: u64,
    points: u64,
}

impl Resolution {
    fn add(&self, points: &mut CowMap<u64, Point>, point: &Point, room: u64, now: Time) {
        let number = now.0 / self.step;
        let sum = points.get(&number).copied().unwrap_or_default().followed_by(point);
        points.insert(number, sum);
        // Some lie in the future if the clock has gone back.
        let future = points.from(number + 1).map(|(number, _)| *number);
        for number in Vec::from_iter(future) {
            points.remove(&number);
        }
        let excess = (points.len() as u64).saturating_sub(self.points.min(room));
        for number in Vec::from_iter(points.iter().take(excess as usize).map(|(number, _)| *number))
        {
            points.remove(&number);
        }
    }

    fn samples(&self, points: &CowMap<u64, Point>, now: Time) -> Vec<Sample> {
        let first = (now.0 / self.step).saturating_sub(self.points);
        Vec::from_iter(points.from(first).map(|(number, point)| Sample {
            at: Time(number * self.step),
            seconds: point.seconds,
            arrived: point.arrived,
            finished: point.finished,
            waiting: point.waiting,
            running: point.running,
            wait_ms: point.waited.as_secs_f64() * 1000.0 / point.started.max(1) as f64,
        }))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Charts {
    seconds: CowMap<u64, Point>,
    minutes: CowMap<u64, Point>,
}

stored_record!(Charts { seconds, minutes });

impl Charts {
    pub fn seconds(&self, now: Time) -> Vec<Sample> {
        SECONDS.samples(&self.seconds, now)
    }

    pub fn minutes(&self, now: Time) -> Vec<Sample> {
        MINUTES.samples(&self.minutes, now)
    }

    pub(crate) fn apply(&mut self, point: &Point, capacity: Capacity, now: Time) {
        let room = capacity.waiting_bytes / 32 / POINT_BYTES;
        SECONDS.add(&mut self.seconds, point, room, now);
        MINUTES.add(&mut self.minutes, point, room, now);
    }
}
