//! A [`CowMap`] for keys that are random.
//!
//! Random writes reach nearly every leaf while a snapshot is encoded, and so would copy the whole
//! map. Here they wait in a second map until no clone shares the first.

use std::{iter, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeSeq};

use super::{cow_map::CowMap, search::Key};

/// Each write also moves this many waiting changes into the main map, which spreads that cost.
const SETTLED_PER_WRITE: usize = 4;

#[derive(Clone, Debug)]
pub struct LayeredMap<K, V> {
    settled: Arc<CowMap<K, V>>,
    /// These override `settled`. `None` hides an entry that `settled` has.
    changes: CowMap<K, Option<V>>,
    len: usize,
}

impl<K, V> Default for LayeredMap<K, V> {
    fn default() -> Self {
        Self { settled: Arc::default(), changes: CowMap::default(), len: 0 }
    }
}

impl<K: Key + Copy, V: Clone> LayeredMap<K, V> {
    pub fn convert<W: Clone + From<V>>(self) -> LayeredMap<K, W> {
        LayeredMap {
            settled: Arc::new(Arc::unwrap_or_clone(self.settled).convert(W::from)),
            changes: self.changes.convert(|change| change.map(W::from)),
            len: self.len,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.changes.get(key).map_or_else(|| self.settled.get(key), Option::as_ref)
    }

    /// `None` removes the entry. Returns whether there was one.
    pub fn set(&mut self, key: K, value: Option<V>) -> bool {
        self.len += usize::from(value.is_some());
        let changed = self.changes.remove(&key).map(|change| change.is_some());
        let was_settled = match Arc::get_mut(&mut self.settled) {
            Some(settled) => {
                let was_settled = write(settled, key, value);
                for _ in 0..SETTLED_PER_WRITE {
                    let Some(&(key, _)) = self.changes.iter().next_back() else { break };
                    write(settled, key, self.changes.remove(&key).flatten());
                }
                was_settled
            }
            None => {
                let was_settled = self.settled.get(&key).is_some();
                if was_settled || value.is_some() {
                    self.changes.insert(key, value);
                }
                was_settled
            }
        };
        let existed = changed.unwrap_or(was_settled);
        self.len -= usize::from(existed);
        existed
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        merge(self.settled.iter(), self.changes.iter())
    }

    /// The entries from `start` on.
    pub fn from(&self, start: K) -> impl Iterator<Item = (&K, &V)> {
        merge(self.settled.from(start), self.changes.from(start))
    }
}

fn write<K: Key + Copy, V: Clone>(map: &mut CowMap<K, V>, key: K, value: Option<V>) -> bool {
    match value {
        Some(value) => map.insert(key, value).is_some(),
        None => map.remove(&key).is_some(),
    }
}

fn merge<'a, K: Ord + 'a, V: 'a>(
    settled: impl Iterator<Item = &'a (K, V)>,
    changes: impl Iterator<Item = &'a (K, Option<V>)>,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    let (mut settled, mut changes) = (settled.peekable(), changes.peekable());
    iter::from_fn(move || {
        loop {
            let changed = changes.peek().map(|(key, _)| key);
            if let Some((key, value)) =
                settled.next_if(|(key, _)| changed.is_none_or(|it| key < it))
            {
                return Some((key, value));
            }
            let (changed, value) = changes.next()?;
            settled.next_if(|(key, _)| key == changed);
            if let Some(value) = value {
                return Some((changed, value));
            }
        }
    })
}

impl<K: Key + Copy + Serialize, V: Clone + Serialize> Serialize for LayeredMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entries = serializer.serialize_seq(Some(self.len))?;
        self.iter().try_for_each(|entry| entries.serialize_element(&entry))?;
        entries.end()
    }
}

impl<'de, K: Key + Copy + Deserialize<'de>, V: Clone + Deserialize<'de>> Deserialize<'de>
    for LayeredMap<K, V>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let settled = CowMap::deserialize(deserializer)?;
        Ok(Self { len: settled.len(), settled: Arc::new(settled), changes: CowMap::default() })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use keylane_model::codec;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_write_copies_nothing_that_a_clone_shares_and_later_ones_settle_it() {
        let mut map = LayeredMap::default();
        map.set(1u64, Some('a'));
        let snapshot = map.clone();
        map.set(2, Some('b'));
        map.set(1, None);
        assert!(Arc::ptr_eq(&map.settled, &snapshot.settled));
        drop(snapshot);
        map.set(3, Some('c'));
        assert_eq!(Vec::from_iter(map.settled.iter().copied()), [(2, 'b'), (3, 'c')]);
        assert!(map.changes.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_acts_like_a_btree_whether_or_not_a_clone_is_alive(
            steps in prop::collection::vec((0..3u8, 0..200u64), 1000),
        ) {
            let (mut map, mut model) = (LayeredMap::default(), BTreeMap::new());
            let mut snapshot = None;
            for (step, (verb, key)) in steps.into_iter().enumerate() {
                match verb {
                    0 => prop_assert_eq!(map.set(key, None), model.remove(&key).is_some()),
                    _ => prop_assert_eq!(map.set(key, Some(step)), model.insert(key, step).is_some()),
                }
                prop_assert_eq!((map.len(), map.get(&key)), (model.len(), model.get(&key)));
                prop_assert!(map.from(key).eq(model.range(key..)));
                if step % 90 == 0 && snapshot.is_none() {
                    snapshot = Some((map.clone(), model.clone()));
                } else if let Some((map, model)) = snapshot.take_if(|_| step % 80 == 0) {
                    let decoded: LayeredMap<u64, usize> = codec::read(&codec::encode_as(1, &map, 0)[1..]).unwrap();
                    prop_assert_eq!(decoded.len(), model.len());
                    prop_assert!(decoded.iter().eq(&model));
                }
            }
        }
    }
}
