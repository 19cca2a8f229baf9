//! A list that only grows, and whose clone shares its items.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeSeq};

const CHUNK: usize = 1024;

#[derive(Clone, Debug)]
pub struct CowList<T> {
    /// Each has [`CHUNK`] items.
    full: Vec<Arc<[T]>>,
    rest: Vec<T>,
}

impl<T> Default for CowList<T> {
    fn default() -> Self {
        Self { full: Vec::new(), rest: Vec::new() }
    }
}

impl<T> CowList<T> {
    pub fn len(&self) -> usize {
        self.full.len() * CHUNK + self.rest.len()
    }

    pub fn push(&mut self, item: T) {
        self.rest.push(item);
        if self.rest.len() == CHUNK {
            self.full.push(self.rest.drain(..).collect());
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.full.iter().flat_map(|chunk| chunk.iter()).chain(&self.rest)
    }
}

impl<T: Serialize> Serialize for CowList<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut items = serializer.serialize_seq(Some(self.len()))?;
        self.iter().try_for_each(|item| items.serialize_element(item))?;
        items.end()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for CowList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut list = Self::default();
        Vec::deserialize(deserializer)?.into_iter().for_each(|item| list.push(item));
        Ok(list)
    }
}

#[cfg(test)]
mod tests {
    use keylane_model::codec;

    use super::*;

    #[test]
    fn a_clone_and_a_stored_copy_keep_the_items_that_it_had() {
        let mut list = CowList::default();
        (0..2500u32).for_each(|item| list.push(item));
        let stored: CowList<u32> = codec::read(&codec::encode_as(1, &list, 0)[1..]).unwrap();
        let clone = list.clone();
        (2500..4000).for_each(|item| list.push(item));
        for (list, len) in [(stored, 2500), (clone, 2500), (list, 4000)] {
            assert_eq!(list.len(), len as usize);
            assert!(list.iter().copied().eq(0..len));
        }
    }
}
