//! An ordered map whose clone shares its entries, so that a snapshot stalls nothing.
//!
//! Entries sit in short sorted leaves that are copied on first write. The persistent maps on offer
//! leave their nodes a third to a half empty, which ten million ids cannot afford.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, VecDeque},
    fmt,
    marker::PhantomData,
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use keylane_model::Seq;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser::SerializeSeq};

const LEAF: usize = 64;
/// Leaves grow by this many entries rather than by doubling. Its multiples suit the allocator.
const GROWTH: usize = 8;

/// A ring buffer, since events mostly leave in the order in which they came.
type Leaf<K, V> = Arc<VecDeque<(K, V)>>;

#[derive(Clone, Debug)]
pub struct CowMap<K, V> {
    /// By a lower bound of their keys. None is empty.
    leaves: BTreeMap<K, Leaf<K, V>>,
    len: usize,
}

impl<K, V> Default for CowMap<K, V> {
    fn default() -> Self {
        Self { leaves: BTreeMap::new(), len: 0 }
    }
}

fn search<K: Borrow<Q>, V, Q: Ord + ?Sized>(
    leaf: &VecDeque<(K, V)>,
    key: &Q,
) -> Result<usize, usize> {
    leaf.binary_search_by(|(own, _)| own.borrow().cmp(key))
}

/// Seqs are given out one by one and mostly leave in order, so a seq's distance from the last of its
/// leaf is usually its distance in entries. That spares a search, which misses the CPU's cache.
fn search_seq<V>(leaf: &VecDeque<(Seq, V)>, seq: Seq) -> Option<usize> {
    let behind = leaf.back()?.0.0.checked_sub(seq.0)?;
    let least = (leaf.len() - 1).saturating_sub(behind as usize);
    if leaf[least].0 == seq { Some(least) } else { search(leaf, &seq).ok() }
}

impl<V: Clone> CowMap<Seq, V> {
    /// As [`Self::get`], but faster where few seqs are missing.
    pub fn at(&self, seq: Seq) -> Option<&V> {
        let (_, leaf) = self.leaves.range(..=seq).next_back()?;
        search_seq(leaf, seq).map(|at| &leaf[at].1)
    }

    pub fn at_mut(&mut self, seq: Seq) -> Option<&mut V> {
        let (_, leaf) = self.leaves.range_mut(..=seq).next_back()?;
        search_seq(leaf, seq).map(|at| &mut Arc::make_mut(leaf)[at].1)
    }
}

impl<K: Ord + Clone, V: Clone> CowMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.entry(key).map(|(_, value)| value)
    }

    pub fn entry<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&(K, V)>
    where
        K: Borrow<Q>,
    {
        let (_, leaf) = self.leaves.range((Unbounded, Included(key))).next_back()?;
        search(leaf, key).ok().map(|at| &leaf[at])
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.entry_mut(key).map(|(_, value)| value)
    }

    pub fn entry_mut(&mut self, key: &K) -> Option<(&K, &mut V)> {
        let (_, leaf) = self.leaves.range_mut(..=key).next_back()?;
        let at = search(leaf, key).ok()?;
        let (key, value) = &mut Arc::make_mut(leaf)[at];
        Some((key, value))
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let leaf = match self.leaves.range_mut(..=&key).next_back() {
            Some((_, leaf)) => leaf,
            None => {
                let first = self.leaves.pop_first().map(|(_, leaf)| leaf).unwrap_or_default();
                self.leaves.entry(key.clone()).or_insert(first)
            }
        };
        let leaf = Arc::make_mut(leaf);
        let is_last = leaf.back().is_none_or(|(last, _)| *last < key);
        let at = match if is_last { Err(leaf.len()) } else { search(leaf, &key) } {
            Ok(at) => return Some(std::mem::replace(&mut leaf[at].1, value)),
            Err(at) => at,
        };
        self.len += 1;
        if leaf.len() < LEAF {
            if leaf.len() == leaf.capacity() {
                leaf.reserve_exact(GROWTH);
            }
            leaf.insert(at, (key, value));
            return None;
        }
        // When keys are added in ascending order, keep the old leaf full and start a new one.
        let half = if at == LEAF { LEAF } else { LEAF / 2 };
        let mut upper = VecDeque::with_capacity(LEAF - half + GROWTH);
        upper.extend(leaf.drain(half..));
        match at.checked_sub(half) {
            Some(at) => upper.insert(at, (key, value)),
            None => leaf.insert(at, (key, value)),
        }
        leaf.shrink_to(leaf.len().next_multiple_of(GROWTH));
        self.leaves.insert(upper[0].0.clone(), Arc::new(upper));
        None
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (bound, leaf) = self.leaves.range_mut(..=key).next_back()?;
        let at = search(leaf, key).ok()?;
        let leaf = Arc::make_mut(leaf);
        let (_, value) = leaf.remove(at)?;
        self.len -= 1;
        if leaf.is_empty() {
            let bound = bound.clone();
            self.leaves.remove(&bound);
        } else if leaf.capacity() > leaf.len() + 2 * GROWTH {
            leaf.shrink_to((leaf.len() + 1).next_multiple_of(GROWTH));
        }
        Some(value)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &(K, V)> {
        self.leaves.values().flat_map(|leaf| leaf.iter())
    }

    /// The entries from `start` on.
    pub fn from(&self, start: K) -> impl Iterator<Item = &(K, V)> {
        let first = self.leaves.range(..=&start).next_back().map_or(&start, |(bound, _)| bound);
        let entries = self.leaves.range(first.clone()..).flat_map(|(_, leaf)| leaf.iter());
        entries.skip_while(move |(key, _)| *key < start)
    }

    /// The entries below `end`, downwards.
    pub fn below(&self, end: K) -> impl Iterator<Item = &(K, V)> {
        let entries = self.leaves.range(..end.clone()).flat_map(|(_, leaf)| leaf.iter());
        entries.rev().skip_while(move |(key, _)| *key >= end)
    }

    /// Frees each leaf as it goes, so that a large map is never held twice.
    pub fn convert<W>(self, convert: impl Fn(V) -> W) -> CowMap<K, W> {
        let leaves = self.leaves.into_iter().map(|(bound, leaf)| {
            let entries = Arc::unwrap_or_clone(leaf).into_iter();
            (bound, Arc::new(entries.map(|(key, value)| (key, convert(value))).collect()))
        });
        CowMap { leaves: leaves.collect(), len: self.len }
    }

    /// `change` must keep each entry's meaning, since only its own copy sees the change.
    pub fn for_each_mut(&mut self, mut change: impl FnMut(&mut V)) {
        let entries = self.leaves.values_mut().flat_map(Arc::make_mut);
        entries.for_each(|(_, value)| change(value));
    }
}

impl<K: Ord + Clone + Serialize, V: Clone + Serialize> Serialize for CowMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entries = serializer.serialize_seq(Some(self.len))?;
        self.iter().try_for_each(|entry| entries.serialize_element(entry))?;
        entries.end()
    }
}

impl<'de, K: Ord + Clone + Deserialize<'de>, V: Clone + Deserialize<'de>> Deserialize<'de>
    for CowMap<K, V>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Entries(PhantomData))
    }
}

struct Entries<K, V>(PhantomData<(K, V)>);

impl<'de, K: Ord + Clone + Deserialize<'de>, V: Clone + Deserialize<'de>> de::Visitor<'de>
    for Entries<K, V>
{
    type Value = CowMap<K, V>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("entries in the order of their keys")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let (mut leaves, mut len) = (Vec::new(), 0);
        loop {
            // Leave some room, or else the first inserts would split every leaf.
            let mut leaf: Vec<(K, V)> = Vec::with_capacity(LEAF - GROWTH);
            while leaf.len() < leaf.capacity() {
                let Some(entry) = entries.next_element()? else { break };
                leaf.push(entry);
            }
            let Some((bound, _)) = leaf.first() else { break };
            len += leaf.len();
            leaves.push((bound.clone(), Arc::new(leaf.into())));
        }
        Ok(CowMap { leaves: leaves.into_iter().collect(), len })
    }
}

#[cfg(test)]
mod tests {
    use keylane_model::codec;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn entries<'a>(entries: impl Iterator<Item = (&'a u16, &'a usize)>) -> Vec<(u16, usize)> {
        entries.map(|(key, value)| (*key, *value)).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_acts_like_a_btree_and_its_clones_stay_as_they_were(
            steps in prop::collection::vec((0..4u8, 0..600u16), 1000),
            bound in 0..600u16,
        ) {
            let (mut map, mut model) = (CowMap::default(), BTreeMap::new());
            let mut clones = Vec::new();
            for (step, (verb, key)) in steps.into_iter().enumerate() {
                match verb {
                    0 => prop_assert_eq!(map.remove(&key), model.remove(&key)),
                    1 => prop_assert_eq!(
                        map.get_mut(&key).map(|value| *value += 1),
                        model.get_mut(&key).map(|value| *value += 1)
                    ),
                    _ => prop_assert_eq!(map.insert(key, step), model.insert(key, step)),
                }
                if step % 200 == 199 {
                    clones.push((map.clone(), model.clone()));
                }
                if step == 500 {
                    map = codec::read(&codec::encode_as(1, &map, 0)[1..]).unwrap();
                }
            }
            for (map, model) in clones {
                prop_assert_eq!(map.len(), model.len());
                prop_assert_eq!(map.get(&bound), model.get(&bound));
                let from: Vec<_> = map.from(bound).copied().collect();
                prop_assert_eq!(from, entries(model.range(bound..)));
                let below: Vec<_> = map.below(bound).copied().collect();
                prop_assert_eq!(below, entries(model.range(..bound).rev()));
            }
        }

        #[test]
        fn a_seq_is_found_however_many_around_it_are_missing(
            removed in prop::collection::vec(0..300u64, 0..600),
        ) {
            let mut map = CowMap::default();
            (0..300).for_each(|seq| _ = map.insert(Seq(seq), seq));
            removed.into_iter().for_each(|seq| _ = map.remove(&Seq(seq)));
            for seq in (0..310).map(Seq) {
                prop_assert_eq!(map.at(seq), map.get(&seq));
            }
        }
    }
}
