//! What memory holds of each segment: enough to tell which block, if any, may have a key.

mod page;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub use self::page::{IndexPage, prefix};

/// Every page but a segment's last has this many blocks.
pub const PAGE_BLOCKS: usize = 256;

pub struct SegmentIndex {
    /// The first key of each page. These are stored together so that a search stays in the CPU's
    /// cache.
    firsts: Vec<u64>,
    pages: Vec<IndexPage>,
}

impl SegmentIndex {
    pub fn new(pages: Vec<IndexPage>) -> Self {
        Self { firsts: pages.iter().map(|page| page.firsts()[0]).collect(), pages }
    }

    pub fn block_of(&self, key: u128) -> Option<usize> {
        let page = self.firsts.partition_point(|&first| first <= prefix(key)).checked_sub(1)?;
        Some(page * PAGE_BLOCKS + self.pages[page].block_of(key)?)
    }

    /// The last block that begins at or before this key, whatever the filters say.
    pub fn block_before(&self, key: u128) -> Option<usize> {
        let page = self.firsts.partition_point(|&first| first <= prefix(key)).checked_sub(1)?;
        let block = self.pages[page].firsts().partition_point(|&first| first <= prefix(key));
        Some(page * PAGE_BLOCKS + block - 1)
    }

    /// The prefix of the block's first key, if there is such a block.
    pub fn first_of(&self, block: usize) -> Option<u64> {
        self.pages.get(block / PAGE_BLOCKS)?.firsts().get(block % PAGE_BLOCKS).copied()
    }
}

/// The indexes that are loaded, by their segment's name. They outlast a change of leadership.
#[derive(Default)]
pub struct SegmentIndexes(Mutex<BTreeMap<u64, Arc<SegmentIndex>>>);

impl SegmentIndexes {
    fn loaded(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<SegmentIndex>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, name: u64) -> Option<Arc<SegmentIndex>> {
        self.loaded().get(&name).cloned()
    }

    pub fn insert(&self, name: u64, index: Arc<SegmentIndex>) {
        self.loaded().insert(name, index);
    }

    pub fn retain(&self, is_needed: impl Fn(u64) -> bool) {
        self.loaded().retain(|&name, _| is_needed(name));
    }
}
