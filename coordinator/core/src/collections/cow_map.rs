//! An ordered map whose clone shares its entries, so that a snapshot stalls nothing.
//!
//! It is a tree of three levels. Entries sit in short sorted leaves, and leaves in branches; both are
//! copied on first write. The persistent maps on offer leave their nodes a third to a half empty,
//! which ten million entries cannot afford.

use std::{borrow::Borrow, collections::VecDeque, fmt, marker::PhantomData, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser::SerializeSeq};

use super::search::{Finger, Key, Path, search};

const LEAF: usize = 64;
/// Tests fill a few leaves, and must still split branches.
const BRANCH: usize = if cfg!(test) { 4 } else { 128 };
/// Leaves grow by this many entries rather than by doubling. Its multiples suit the allocator.
const GROWTH: usize = 8;

/// A ring buffer, since events mostly leave in the order in which they came.
type Leaf<K, V> = Arc<VecDeque<(K, V)>>;
/// Each child is paired with a lower bound of its keys. No child is empty.
type Children<K, Child> = Vec<(K, Child)>;
type Branch<K, V> = Arc<Children<K, Leaf<K, V>>>;

#[derive(Clone, Debug)]
pub struct CowMap<K, V> {
    branches: Children<K, Branch<K, V>>,
    len: usize,
    last_found: Finger,
}

impl<K, V> Default for CowMap<K, V> {
    fn default() -> Self {
        Self { branches: Vec::new(), len: 0, last_found: Finger::default() }
    }
}

/// The child that has the key, or would get it.
fn child_for<K: Borrow<Q>, Q: Key + ?Sized, C>(children: &[(K, C)], key: &Q) -> usize {
    search(children.len(), |at| children[at].0.borrow(), key)
        .unwrap_or_else(|above| above.saturating_sub(1))
}

impl<K: Key + Clone, V: Clone> CowMap<K, V> {
    fn of_leaves(leaves: impl Iterator<Item = (K, Leaf<K, V>)>) -> Self {
        let (mut map, mut leaves) = (Self::default(), leaves.peekable());
        while let Some((bound, _)) = leaves.peek() {
            let (bound, branch) = (bound.clone(), Vec::from_iter(leaves.by_ref().take(BRANCH)));
            map.len += branch.iter().map(|(_, leaf)| leaf.len()).sum::<usize>();
            map.branches.push((bound, Arc::new(branch)));
        }
        map
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn at(&self, path: Path) -> Option<&(K, V)> {
        self.branches.get(path.branch)?.1.get(path.leaf)?.1.get(path.entry)
    }

    /// Where the key is, or else where it belongs.
    fn find<Q: Key + ?Sized>(&self, key: &Q) -> Result<Path, Path>
    where
        K: Borrow<Q>,
    {
        if self.is_empty() {
            return Err(Path::default());
        }
        let last = self.last_found.get();
        if self.at(last).is_some_and(|(own, _)| own.borrow() == key) {
            return Ok(last);
        }
        let branch = child_for(&self.branches, key);
        let leaves = &self.branches[branch].1;
        let leaf = child_for(leaves, key);
        let entries = &*leaves[leaf].1;
        let found = search(entries.len(), |at| entries[at].0.borrow(), key);
        let path = Path { branch, leaf, entry: found.unwrap_or_else(|at| at) };
        self.last_found.set(path);
        if found.is_ok() { Ok(path) } else { Err(path) }
    }

    pub fn get<Q: Key + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.entry(key).map(|(_, value)| value)
    }

    pub fn entry<Q: Key + ?Sized>(&self, key: &Q) -> Option<&(K, V)>
    where
        K: Borrow<Q>,
    {
        self.at(self.find(key).ok()?)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.entry_mut(key).map(|(_, value)| value)
    }

    pub fn entry_mut(&mut self, key: &K) -> Option<(&K, &mut V)> {
        let path = self.find(key).ok()?;
        let (key, value) = self.at_mut(path);
        Some((key, value))
    }

    fn at_mut(&mut self, path: Path) -> &mut (K, V) {
        let leaves = Arc::make_mut(&mut self.branches[path.branch].1);
        &mut Arc::make_mut(&mut leaves[path.leaf].1)[path.entry]
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let path = match self.find(&key) {
            Ok(path) => return Some(std::mem::replace(&mut self.at_mut(path).1, value)),
            Err(path) => path,
        };
        if self.is_empty() {
            self.branches.push((key.clone(), Arc::new(vec![(key.clone(), Leaf::default())])));
        }
        self.len += 1;
        let (branch_bound, leaves) = &mut self.branches[path.branch];
        let leaves = Arc::make_mut(leaves);
        let (leaf_bound, leaf) = &mut leaves[path.leaf];
        if path.entry == 0 {
            for bound in [branch_bound, leaf_bound].into_iter().filter(|bound| key < **bound) {
                *bound = key.clone();
            }
        }
        if let Some(upper) = insert_or_split(Arc::make_mut(leaf), path.entry, (key, value)) {
            leaves.insert(path.leaf + 1, (upper[0].0.clone(), Arc::new(upper)));
            if leaves.len() > BRANCH {
                let upper = leaves.split_off(BRANCH / 2);
                self.branches.insert(path.branch + 1, (upper[0].0.clone(), Arc::new(upper)));
            }
        }
        None
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let path = self.find(key).ok()?;
        let leaves = Arc::make_mut(&mut self.branches[path.branch].1);
        let leaf = Arc::make_mut(&mut leaves[path.leaf].1);
        let (_, value) = leaf.remove(path.entry)?;
        self.len -= 1;
        if leaf.is_empty() {
            leaves.remove(path.leaf);
            if leaves.is_empty() {
                self.branches.remove(path.branch);
            }
        } else if leaf.capacity() > 2 * (leaf.len() + GROWTH) {
            leaf.shrink_to((leaf.len() + 1).next_multiple_of(GROWTH));
        }
        Some(value)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &(K, V)> {
        in_branches(&self.branches)
    }

    /// The entries from `start` on.
    pub fn from(&self, start: K) -> impl Iterator<Item = &(K, V)> {
        let Path { branch, leaf, entry } = self.find(&start).unwrap_or_else(|path| path);
        self.branches.get(branch).into_iter().flat_map(move |(_, leaves)| {
            let rest =
                in_leaves(&leaves[leaf + 1..]).chain(in_branches(&self.branches[branch + 1..]));
            leaves[leaf].1.range(entry..).chain(rest)
        })
    }

    /// The entries below `end`, downwards.
    pub fn below(&self, end: K) -> impl Iterator<Item = &(K, V)> {
        let Path { branch, leaf, entry } = self.find(&end).unwrap_or_else(|path| path);
        self.branches.get(branch).into_iter().flat_map(move |(_, leaves)| {
            let rest = in_branches(&self.branches[..branch]).chain(in_leaves(&leaves[..leaf]));
            rest.chain(leaves[leaf].1.range(..entry)).rev()
        })
    }

    /// Frees each leaf as it goes, so that a large map is never held twice.
    pub fn convert<W: Clone>(self, convert: impl Fn(V) -> W) -> CowMap<K, W> {
        let leaves = self.branches.into_iter().flat_map(|(_, it)| Arc::unwrap_or_clone(it));
        CowMap::of_leaves(leaves.map(|(bound, leaf)| {
            let entries = Arc::unwrap_or_clone(leaf).into_iter();
            (bound, Arc::new(entries.map(|(key, value)| (key, convert(value))).collect()))
        }))
    }

    /// Copies each leaf that a clone shares, so the clone does not see the change.
    pub fn for_each_mut(&mut self, mut change: impl FnMut(&mut V)) {
        let leaves = self.branches.iter_mut().flat_map(|(_, leaves)| Arc::make_mut(leaves));
        let entries = leaves.flat_map(|(_, leaf)| Arc::make_mut(leaf));
        entries.for_each(|(_, value)| change(value));
    }
}

fn in_leaves<K, V>(leaves: &[(K, Leaf<K, V>)]) -> impl DoubleEndedIterator<Item = &(K, V)> {
    leaves.iter().flat_map(|(_, leaf)| leaf.iter())
}

fn in_branches<K, V>(branches: &[(K, Branch<K, V>)]) -> impl DoubleEndedIterator<Item = &(K, V)> {
    branches.iter().flat_map(|(_, leaves)| in_leaves(leaves))
}

/// Returns the upper part of a leaf that was full.
fn insert_or_split<T>(leaf: &mut VecDeque<T>, at: usize, entry: T) -> Option<VecDeque<T>> {
    if leaf.len() < LEAF {
        if leaf.len() == leaf.capacity() {
            leaf.reserve_exact(GROWTH);
        }
        leaf.insert(at, entry);
        return None;
    }
    // When keys are added in ascending order, keep the old leaf full and start a new one.
    let (half, capacity) = if at == LEAF { (LEAF, LEAF) } else { (LEAF / 2, LEAF / 2 + GROWTH) };
    let mut upper = VecDeque::with_capacity(capacity);
    upper.extend(leaf.drain(half..));
    match at.checked_sub(half) {
        Some(at) => upper.insert(at, entry),
        None => leaf.insert(at, entry),
    }
    leaf.shrink_to(leaf.len().next_multiple_of(GROWTH));
    Some(upper)
}

impl<K: Key + Clone + Serialize, V: Clone + Serialize> Serialize for CowMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entries = serializer.serialize_seq(Some(self.len))?;
        self.iter().try_for_each(|entry| entries.serialize_element(entry))?;
        entries.end()
    }
}

impl<'de, K: Key + Clone + Deserialize<'de>, V: Clone + Deserialize<'de>> Deserialize<'de>
    for CowMap<K, V>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Entries(PhantomData))
    }
}

struct Entries<K, V>(PhantomData<(K, V)>);

impl<'de, K: Key + Clone + Deserialize<'de>, V: Clone + Deserialize<'de>> de::Visitor<'de>
    for Entries<K, V>
{
    type Value = CowMap<K, V>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("entries in the order of their keys")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut leaves = Vec::new();
        loop {
            // Leave some room, or else the first inserts would split every leaf.
            let mut leaf: Vec<(K, V)> = Vec::with_capacity(LEAF - GROWTH);
            while leaf.len() < leaf.capacity() {
                let Some(entry) = entries.next_element()? else { break };
                leaf.push(entry);
            }
            let Some((bound, _)) = leaf.first() else { break };
            leaves.push((bound.clone(), Arc::new(leaf.into())));
        }
        Ok(CowMap::of_leaves(leaves.into_iter()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use keylane_model::codec;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn entries<'a>(entries: impl Iterator<Item = (&'a u64, &'a usize)>) -> Vec<(u64, usize)> {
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
            steps in prop::collection::vec((0..4u8, 0..600u64), 1000),
            bound in 0..600u64,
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
    }

    #[test]
    fn it_can_be_emptied_from_either_end_and_filled_again_from_the_other() {
        let (mut map, keys) = (CowMap::default(), Vec::from_iter(0..1000u64));
        for order in [keys.clone(), Vec::from_iter(keys.iter().rev().copied())] {
            order.iter().for_each(|&key| assert_eq!(map.insert(key, key), None));
            order[..700].iter().for_each(|key| assert_eq!(map.remove(key), Some(*key)));
            order[..700].iter().rev().for_each(|&key| assert_eq!(map.insert(key, key), None));
            assert!(map.iter().map(|(key, _)| key).eq(&keys));
            order.iter().for_each(|key| assert_eq!(map.remove(key), Some(*key)));
            assert_eq!((map.len(), map.from(0).count(), map.below(1000).count()), (0, 0, 0));
        }
    }
}
