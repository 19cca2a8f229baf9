//! The only source of chance.

use std::{ops::Range, time::Duration};

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};

pub struct Dice(ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn nonce(&mut self) -> u64 {
        self.0.next_u64()
    }

    pub fn within(&mut self, range: Range<u32>) -> u32 {
        range.start + self.0.next_u32() % (range.end - range.start)
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        self.within(0..100) < chance
    }

    /// Whole milliseconds, which is all that tokio's timers tell apart.
    pub fn millis(&mut self, range: Range<u32>) -> Duration {
        Duration::from_millis(self.within(range).into())
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..choices.len() as u32) as usize].clone()
    }

    pub fn any<T: Clone>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let choices = Vec::from_iter(choices);
        (!choices.is_empty()).then(|| self.pick(&choices))
    }
}
