//! The index of a run of blocks: where each begins, and a filter over all their keys.

use bytes::Bytes;
use keylane_model::codec::{self, Stored};
use serde::{Deserialize, Serialize};
use xorf::{BinaryFuse16, Descriptor, Filter};

/// The part of a key by which it is found. Keys that share it are never in different blocks.
pub fn prefix(key: u128) -> u64 {
    (key >> 64) as u64
}

pub struct IndexPage {
    firsts: Vec<u64>,
    /// About 19 bits for a key, and one false hit in 65,536. Without it, any key may be there.
    filter: Option<BinaryFuse16>,
}

#[derive(Serialize, Deserialize)]
struct StoredPage {
    firsts: Vec<u64>,
    filter: Option<StoredFilter>,
}

impl Stored for StoredPage {}

#[derive(Serialize, Deserialize)]
struct StoredFilter {
    seed: u64,
    segment_length: u32,
    segment_count_length: u32,
    /// Each is two bytes, little-endian.
    fingerprints: Bytes,
}

impl IndexPage {
    /// `filtered` are the sorted prefixes of all its keys, or none if it needs no filter.
    pub fn new(firsts: Vec<u64>, mut filtered: Vec<u64>) -> Self {
        filtered.dedup();
        let filter = (!filtered.is_empty()).then(|| BinaryFuse16::try_from(filtered).ok());
        Self { firsts, filter: filter.flatten() }
    }

    pub fn firsts(&self) -> &[u64] {
        &self.firsts
    }

    pub fn block_of(&self, key: u128) -> Option<usize> {
        if self.filter.as_ref().is_some_and(|filter| !filter.contains(&prefix(key))) {
            return None;
        }
        self.firsts.partition_point(|&first| first <= prefix(key)).checked_sub(1)
    }

    pub fn encode(&self) -> Bytes {
        let filter =
            self.filter.as_ref().map(|BinaryFuse16 { descriptor, fingerprints }| StoredFilter {
                seed: descriptor.seed,
                segment_length: descriptor.segment_length,
                segment_count_length: descriptor.segment_count_length,
                fingerprints: Vec::from_iter(fingerprints.iter().flat_map(|it| it.to_le_bytes()))
                    .into(),
            });
        codec::encode(&StoredPage { firsts: self.firsts.clone(), filter })
    }

    /// `None` if the bytes are no page.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let StoredPage { firsts, filter } = codec::decode(bytes).ok()?;
        let filter = match filter {
            Some(stored) => Some(stored.checked()?),
            None => None,
        };
        (!firsts.is_empty()).then_some(Self { firsts, filter })
    }
}

impl StoredFilter {
    /// A filter whose lengths do not add up would panic on a lookup.
    fn checked(self) -> Option<BinaryFuse16> {
        let Self { seed, segment_length, segment_count_length, fingerprints } = self;
        let pairs = fingerprints.as_chunks().0.iter();
        let fingerprints: Box<[u16]> = pairs.map(|pair| u16::from_le_bytes(*pair)).collect();
        let is_whole = segment_length.is_power_of_two()
            && segment_count_length > 0
            && segment_count_length.is_multiple_of(segment_length)
            && fingerprints.len() as u64
                >= u64::from(segment_count_length) + 2 * u64::from(segment_length);
        let segment_length_mask = segment_length.wrapping_sub(1);
        let descriptor =
            Descriptor { seed, segment_length, segment_length_mask, segment_count_length };
        is_whole.then_some(BinaryFuse16 { descriptor, fingerprints })
    }
}

#[cfg(test)]
mod tests {
    use keylane_model::{Digest, limits::PACK_BYTES};

    use super::*;

    fn keys(numbers: std::ops::Range<u32>) -> Vec<u128> {
        let mut keys = Vec::from_iter(numbers.map(|number| Digest::of(&[&number.to_le_bytes()]).0));
        keys.sort_unstable();
        keys
    }

    fn page_of(keys: &[u128]) -> IndexPage {
        let firsts = keys.iter().step_by(512).copied().map(prefix).collect();
        IndexPage::new(firsts, keys.iter().copied().map(prefix).collect())
    }

    #[test]
    fn a_page_of_any_size_finds_the_block_of_each_key_and_seldom_of_another() {
        let strangers = keys(100_000..110_000);
        for count in (1..40).chain([513, 65_536]) {
            let keys = keys(0..count);
            let bytes = page_of(&keys).encode();
            assert!(bytes.len() <= PACK_BYTES);
            let page = IndexPage::decode(&bytes).unwrap();
            assert!(keys.iter().zip(0..).all(|(&key, at)| page.block_of(key) == Some(at / 512)));
            assert!(strangers.iter().filter(|&&key| page.block_of(key).is_some()).count() < 5);
            assert!(IndexPage::decode(&bytes[..bytes.len() - 1]).is_none());
        }
    }

    /// An update of `xorf` that changed its hashing would let every stored id through.
    #[test]
    fn a_page_keeps_its_stored_form() {
        let stored = blake3::hash(&page_of(&keys(0..1000)).encode());
        assert_eq!(&stored.to_hex()[..16], "70864a19d5664071");
    }
}
