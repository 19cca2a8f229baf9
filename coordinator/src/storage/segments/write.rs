//! Writes sorted entries as a new segment, a page's worth at a time.

use std::{cmp::Reverse, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use keylane_core::{Frozen, Segment, SegmentEntry, Table};
use keylane_service::{blocking, broker::BrokerError};

use super::block;
use crate::{
    context::Context,
    segment_index::{IndexPage, PAGE_BLOCKS, SegmentIndex, prefix},
};

const BLOCK_ENTRIES: usize = 256;
/// How many of an id's places in HISTORY a segment keeps.
pub const PLACES_OF_ID: usize = 128;
/// Enough for a whole page, even if each block runs over to keep a key's entries together.
const PAGE_ENTRIES: usize = PAGE_BLOCKS * (BLOCK_ENTRIES + PLACES_OF_ID);
const CHUNKS_IN_FLIGHT: usize = 16;
/// About what the broker adds to each chunk.
const CHUNK_OVERHEAD: u64 = 90;

/// Sorts entries, and keeps those of each key that last longest.
pub fn settle(table: Table, mut entries: Vec<SegmentEntry>) -> Vec<SegmentEntry> {
    let most = match table {
        Table::Ids => 1,
        Table::Outcomes => PLACES_OF_ID,
    };
    entries.sort_by_key(|entry| (entry.key, Reverse(entry.until)));
    let keys = entries.chunk_by(|a, b| a.key == b.key);
    keys.flat_map(|same| &same[..same.len().min(most)]).copied().collect()
}

/// Writes a table's frozen entries under `name`. Returns `None` if all have expired.
pub async fn seal(
    context: &Context,
    table: Table,
    name: u64,
    frozen: Frozen,
    horizon: u64,
) -> Result<Option<Segment>, BrokerError> {
    let (mut runs, reading) = blocking::produce(1, move |mut sink| {
        let mut entries = frozen.entries().filter(|entry| entry.until >= horizon).peekable();
        while entries.peek().is_some()
            && sink(settle(table, entries.by_ref().take(PAGE_ENTRIES).collect()))
        {}
        frozen.window()
    });
    let mut writer = SegmentWriter::new(context, table, name);
    while let Some(entries) = runs.recv().await {
        writer.push(entries).await?;
    }
    writer.finish(reading.await.expect("reading a map does not panic")).await
}

/// After an error, what it has written is for its caller to delete.
pub struct SegmentWriter<'a> {
    context: &'a Context,
    table: Table,
    segment: Segment,
    unwritten: Vec<SegmentEntry>,
    pages: Vec<IndexPage>,
    /// The `until` of some entries. Keys are hashes, so any are a fair sample.
    sample: Vec<u64>,
}

impl<'a> SegmentWriter<'a> {
    pub fn new(context: &'a Context, table: Table, name: u64) -> Self {
        let (unwritten, pages, sample) = Default::default();
        let segment = Segment { name, ..Segment::default() };
        Self { context, table, segment, unwritten, pages, sample }
    }

    /// Their keys must not be below those of earlier calls.
    pub async fn push(&mut self, entries: Vec<SegmentEntry>) -> Result<(), BrokerError> {
        self.segment.entries += entries.len() as u64;
        self.segment.until = entries.iter().fold(self.segment.until, |most, it| most.max(it.until));
        self.sample.extend(entries.iter().step_by(entries.len() / 32 + 1).map(|it| it.until));
        self.unwritten.extend(entries);
        while self.unwritten.len() > 2 * PAGE_ENTRIES {
            self.write_blocks().await?;
        }
        Ok(())
    }

    /// Returns `None` if there were no entries. The segment's index is then already loaded.
    pub async fn finish(mut self, window: u64) -> Result<Option<Segment>, BrokerError> {
        while !self.unwritten.is_empty() {
            self.write_blocks().await?;
        }
        if self.pages.is_empty() {
            return Ok(None);
        }
        // The pages go last and together, so that a cold start reads little else from the disk.
        let pages = std::mem::take(&mut self.pages);
        for (page, number) in pages.iter().zip(1..) {
            self.put(vec![(number.to_string(), page.encode())]).await?;
        }
        self.sample.sort_unstable();
        let (count, median) = (pages.len() as u32, self.sample[self.sample.len() / 2]);
        self.context.indexes.insert(self.segment.name, Arc::new(SegmentIndex::new(pages)));
        Ok(Some(Segment { pages: count, median, window, ..self.segment }))
    }

    /// Writes the blocks of one page.
    async fn write_blocks(&mut self) -> Result<(), BrokerError> {
        let (table, mut entries) = (self.table, std::mem::take(&mut self.unwritten));
        let cut = blocking::spawn(move || (cut_page(table, &mut entries), entries));
        let ((page, blocks), rest) = cut.await.expect("cutting a page does not panic");
        let names = (self.pages.len() * PAGE_BLOCKS..).map(block::chunk_name);
        // A successor may have deleted the object meanwhile, so its mark is made again each time.
        self.put(vec![("0".into(), Bytes::new())]).await?;
        self.put(names.zip(blocks).collect()).await?;
        self.pages.push(page);
        self.unwritten = rest;
        Ok(())
    }

    /// After a failure the other chunks are still awaited, so that none is stored after the object
    /// was deleted.
    async fn put(&mut self, chunks: Vec<(String, Bytes)>) -> Result<(), BrokerError> {
        self.segment.bytes +=
            chunks.iter().map(|(_, it)| it.len() as u64 + CHUNK_OVERHEAD).sum::<u64>();
        let (broker, object) = (&self.context.broker, self.segment.object());
        let mut puts = stream::iter(chunks)
            .map(|(name, bytes)| broker.put_chunk(object, name, bytes))
            .ready_chunks(CHUNKS_IN_FLIGHT);
        while let Some(some) = puts.next().await {
            futures_util::future::join_all(some).await.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(())
    }
}

/// Takes one page's entries from the front, and returns the page and its blocks.
fn cut_page(table: Table, entries: &mut Vec<SegmentEntry>) -> (IndexPage, Vec<Bytes>) {
    let (mut firsts, mut blocks, mut start) = (Vec::new(), Vec::new(), 0);
    while blocks.len() < PAGE_BLOCKS && start < entries.len() {
        let mut end = entries.len().min(start + BLOCK_ENTRIES);
        let last = prefix(entries[end - 1].key);
        end += entries[end..].iter().take_while(|next| prefix(next.key) == last).count();
        firsts.push(prefix(entries[start].key));
        blocks.push(block::encode(table, &entries[start..end]));
        start = end;
    }
    // `show` is rare enough to read a block of each segment, so outcomes need no filter.
    let filtered = entries.drain(..start).filter(|_| table == Table::Ids);
    (IndexPage::new(firsts, filtered.map(|entry| prefix(entry.key)).collect()), blocks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_s_entries_are_in_the_one_block_that_the_index_names() {
        // Key n has n % 200 entries, so some have more than are kept.
        let of_key = |key: u64| {
            (0..key % 200).map(move |until| SegmentEntry {
                key: u128::from(key) << 64,
                until,
                place: 1,
            })
        };
        let mut entries = settle(Table::Outcomes, (0..2000).rev().flat_map(of_key).collect());
        let (mut pages, mut blocks) = (Vec::new(), Vec::new());
        while !entries.is_empty() {
            let (page, own) = cut_page(Table::Outcomes, &mut entries);
            pages.push(page);
            blocks.extend(own);
        }
        assert!(pages.len() > 1);
        let index = SegmentIndex::new(pages);
        for key in (0..2000).filter(|key| key % 200 > 0) {
            let newest = Vec::from_iter(of_key(key).rev().take(PLACES_OF_ID));
            let block = &blocks[index.block_of(newest[0].key).unwrap()];
            let mut found = block::decode(Table::Outcomes, block).unwrap();
            found.retain(|entry| entry.key == newest[0].key);
            assert_eq!(found, newest);
        }
    }
}
