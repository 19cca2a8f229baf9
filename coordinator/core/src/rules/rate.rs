//! `rate`: starts are spread evenly, and no window of its length holds more than its count.
//!
//! With `burst`, that many may come at once after a pause, and a window holds `burst - 1` more.

use std::{collections::VecDeque, time::Duration};

use keylane_model::{Rate, Time};
use serde::{Deserialize, Serialize};

/// After waking late, starts may come this much closer together. A high rate could not be reached
/// without that.
const CATCH_UP: Duration = Duration::from_millis(5);
/// Starts this close together are logged as one, which bounds the log.
const LOG_STEPS: u32 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RateLimiter {
    next: Time,
    /// Starts within the window: from when, until when, and how many.
    log: VecDeque<(Time, Time, u32)>,
    logged: u32,
}

impl RateLimiter {
    /// When the next start is allowed.
    pub fn next(&self, rate: Rate, burst: u32, now: Time) -> Time {
        if self.is_from_the_future(rate, now) {
            return now;
        }
        let saved = (spacing(rate) * (burst - 1)).as_micros() as u64;
        let spaced = Time(self.booked_until(rate, burst).0.saturating_sub(saved));
        match self.log.front() {
            Some(&(_, oldest, _)) if self.logged >= rate.count + (burst - 1) => {
                spaced.max(oldest + rate.per)
            }
            Some(_) | None => spaced,
        }
    }

    pub fn last_start(&self) -> Option<Time> {
        self.log.back().map(|&(_, last, _)| last)
    }

    /// Whether it allows as much as a new one would.
    pub fn is_idle(&self, rate: Rate, burst: u32, now: Time) -> bool {
        self.booked_until(rate, burst) <= now
            && self.log.back().is_none_or(|&(_, last, _)| last + rate.per <= now)
    }

    /// The clock went back, so each start that lies in the future now counts as made `now`.
    pub fn rewind(&mut self, now: Time) {
        let ahead = self.last_start().map_or(0, |last| last.0.saturating_sub(now.0));
        self.next = Time(self.next.0.saturating_sub(ahead));
        for (first, last, _) in &mut self.log {
            (*first, *last) = (now.min(*first), now.min(*last));
        }
    }

    pub fn start(&mut self, rate: Rate, burst: u32, now: Time) {
        if self.is_from_the_future(rate, now) {
            *self = Self::default();
        }
        let earliest = Time(now.0.saturating_sub(CATCH_UP.as_micros() as u64));
        self.next = self.booked_until(rate, burst).max(earliest) + spacing(rate);
        while let Some(&(_, last, count)) = self.log.front()
            && last + rate.per <= now
        {
            self.logged -= count;
            self.log.pop_front();
        }
        self.logged += 1;
        match self.log.back_mut() {
            Some((first, last, count)) if now < *first + rate.per / LOG_STEPS => {
                (*last, *count) = (now.max(*last), *count + 1);
            }
            _ => self.log.push_back((now, now, 1)),
        }
    }

    /// The time up to which the starts so far have used the rate. It is never further from the last
    /// start than a whole burst takes, even after a reload has raised the rate.
    fn booked_until(&self, rate: Rate, burst: u32) -> Time {
        let furthest = self.log.back().map(|&(_, last, _)| last + spacing(rate) * burst);
        furthest.map_or(self.next, |furthest| self.next.min(furthest))
    }

    /// Whether the clock has gone back by more than a window.
    fn is_from_the_future(&self, rate: Rate, now: Time) -> bool {
        self.log.back().is_some_and(|&(_, last, _)| last > now + rate.per)
    }
}

fn spacing(rate: Rate) -> Duration {
    rate.per / rate.count.max(1)
}
