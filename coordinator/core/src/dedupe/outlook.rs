//! How long ids can be remembered at the rate at which they come.

use std::{collections::VecDeque, time::Duration};

use keylane_model::Time;

use super::ids::Added;

/// The rate is taken over this many samples, which are about a second apart.
const SAMPLES: usize = 60;

#[derive(Default)]
pub struct Outlook(VecDeque<(Time, Added)>);

pub struct Forecast {
    pub ids_a_second: f64,
    /// The window that the cap holds at this rate, and the mean of those that are asked for.
    pub held: Duration,
    pub wanted: Duration,
}

impl Outlook {
    pub fn sample(&mut self, now: Time, added: Added) {
        self.0.retain(|(at, _)| *at < now);
        if self.0.len() > SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back((now, added));
    }

    /// `None` if no id has come lately. `cap` is how many can be held.
    pub fn forecast(&self, cap: u64) -> Option<Forecast> {
        let ((began, first), (ended, last)) = self.0.front().zip(self.0.back())?;
        let ids = Some(last.ids - first.ids).filter(|&ids| ids > 0)?;
        let ids_a_second = ids as f64 / ended.since(*began).as_secs_f64();
        Some(Forecast {
            ids_a_second,
            held: Duration::from_secs((cap as f64 / ids_a_second) as u64),
            wanted: Duration::from_secs(((last.seconds - first.seconds) / u128::from(ids)) as u64),
        })
    }
}
