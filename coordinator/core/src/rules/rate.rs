//! `rate`: starts are spread evenly, and no window of its length holds more than its count.

use std::{collections::VecDeque, time::Duration};

use keylane_model::{Rate, Time};
use serde::{Deserialize, Serialize};

/// After waking late, starts may come this much closer together. A high rate could not be reached
/// without that.
const CATCH_UP: Duration = Duration::from_millis(5);
/// Starts this close together are logged as one, which bounds the log.
const LOG_STEPS: u32 = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RateLimiter {
    next: Time,
    /// Starts within the window: from when, until when, and how many.
    log: VecDeque<(Time, Time, u32)>,
    logged: u32,
}

impl RateLimiter {
    /// When the next start is allowed.
    pub fn next(&self, rate: Rate, now: Time) -> Time {
        match (self.log.front(), self.log.back()) {
            // The clock went back by more than a window.
            (_, Some(&(_, last, _))) if last > now + rate.per => now,
            (Some(&(_, oldest, _)), _) if self.logged >= rate.count => {
                self.next.max(oldest + rate.per)
            }
            _ => self.next,
        }
    }

    pub fn last_start(&self) -> Option<Time> {
        self.log.back().map(|&(_, last, _)| last)
    }

    /// Counts every start that lies in the future as made `now`.
    pub(super) fn rewind(&mut self, rate: Rate, now: Time) {
        self.next = self.next.min(now + rate.per / rate.count.max(1));
        for (first, last, _) in &mut self.log {
            (*first, *last) = (now.min(*first), now.min(*last));
        }
    }

    pub fn start(&mut self, rate: Rate, now: Time) {
        if self.log.back().is_some_and(|&(_, last, _)| last > now + rate.per) {
            *self = Self::default();
        }
        let earliest = Time(now.0.saturating_sub(CATCH_UP.as_micros() as u64));
        self.next = self.next.max(earliest) + rate.per / rate.count.max(1);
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
}
