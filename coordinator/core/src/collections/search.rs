//! Finding a key among sorted ones while reading little memory, which is what a lookup mostly costs.

use std::{
    cmp::Ordering,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use keylane_model::{Digest, ObjectRef, Seq, Text, Time, wire::Selection};

/// What a [`CowMap`](super::CowMap) is sorted by.
pub trait Key: Ord {
    /// A number that never falls as keys rise. Give one if keys are spread about evenly, so that a
    /// search can start where the key is likely to be.
    fn position(&self) -> Option<u64> {
        None
    }
}

impl Key for str {}
impl Key for Text {}
impl Key for ObjectRef {}
impl Key for Selection {}
impl Key for Time {}

impl Key for u64 {
    fn position(&self) -> Option<u64> {
        Some(*self)
    }
}

impl Key for Seq {
    fn position(&self) -> Option<u64> {
        Some(self.0)
    }
}

impl Key for Digest {
    fn position(&self) -> Option<u64> {
        Some((self.0 >> 64) as u64)
    }
}

impl<A: Key, B: Ord> Key for (A, B) {
    fn position(&self) -> Option<u64> {
        self.0.position()
    }
}

/// As `binary_search`, among `len` keys, of which there is at least one. However the keys are spread,
/// it compares at most twice as many.
#[inline]
pub fn search<'a, K: Key + ?Sized + 'a>(
    len: usize,
    key_at: impl Fn(usize) -> &'a K,
    key: &K,
) -> Result<usize, usize> {
    let (mut low, mut high) = (0, len);
    if let Some(mut at) = guess(len, &key_at, key) {
        // Step away from the guess, twice as far each time, until the key is passed.
        let mut step = 1;
        while (low..high).contains(&at) {
            match key_at(at).cmp(key) {
                Ordering::Equal => return Ok(at),
                Ordering::Less => (low, at) = (at + 1, at + step),
                Ordering::Greater => (high, at) = (at, at.wrapping_sub(step)),
            }
            step *= 2;
        }
    }
    while low < high {
        let middle = low + (high - low) / 2;
        match key_at(middle).cmp(key) {
            Ordering::Equal => return Ok(middle),
            Ordering::Less => low = middle + 1,
            Ordering::Greater => high = middle,
        }
    }
    Err(low)
}

#[inline]
fn guess<'a, K: Key + ?Sized + 'a>(
    len: usize,
    key_at: impl Fn(usize) -> &'a K,
    key: &K,
) -> Option<usize> {
    let (own, first, last) = (key.position()?, key_at(0).position()?, key_at(len - 1).position()?);
    if own >= last {
        return Some(len - 1);
    }
    let share = own.saturating_sub(first) as f32 / (last - first).max(1) as f32;
    Some((share * (len - 1) as f32 + 0.5) as usize)
}

/// The place of an entry in a map's tree.
#[derive(Clone, Copy, Default)]
pub struct Path {
    pub branch: usize,
    pub leaf: usize,
    pub entry: usize,
}

/// Where a map last looked. One event's steps ask for the same key many times in a row. It is only a
/// hint, which is checked against the key, so it changes no answer.
#[derive(Debug, Default)]
pub struct Finger(AtomicU64);

impl Finger {
    #[inline]
    pub fn get(&self) -> Path {
        let packed = self.0.load(Relaxed);
        let (leaf, entry) = ((packed >> 16) as u16, packed as u16);
        Path { branch: (packed >> 32) as usize, leaf: leaf.into(), entry: entry.into() }
    }

    #[inline]
    pub fn set(&self, Path { branch, leaf, entry }: Path) {
        self.0.store((branch as u64) << 32 | (leaf as u64) << 16 | entry as u64, Relaxed);
    }
}

impl Clone for Finger {
    fn clone(&self) -> Self {
        Self::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_binary_search_however_keys_are_spread() {
        let spreads: [fn(u64) -> u64; 4] = [
            |at| 2 * at + 1,
            |at| 2 << at,
            |at| u64::MAX - (2 << (60 - at)),
            |at| 9 + at / 59 * 99 + at,
        ];
        for (spread, len) in spreads.into_iter().flat_map(|it| [1, 2, 3, 60].map(|len| (it, len))) {
            let keys = Vec::from_iter((0..len).map(spread));
            for key in keys.iter().flat_map(|key| [key - 1, *key, key + 1]) {
                assert_eq!(search(keys.len(), |at| &keys[at], &key), keys.binary_search(&key));
            }
        }
    }
}
