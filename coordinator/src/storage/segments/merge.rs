//! Merges segments into one, with only a few blocks of each in memory.

use std::{collections::VecDeque, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use keylane_core::{Segment, SegmentEntry, Table};
use keylane_service::{blocking, broker::BrokerError};

use super::{
    read,
    write::{SegmentWriter, settle},
};
use crate::{
    context::Context,
    segment_index::{SegmentIndex, prefix},
};

const BLOCKS_AT_ONCE: usize = 32;
/// A source reads on once it has fewer entries than this at hand.
const READ_AHEAD: usize = 8192;
const READS_IN_FLIGHT: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("the broker no longer has all of the segment {0:016x}")]
    Unreadable(u64),
    #[error(transparent)]
    Broker(#[from] BrokerError),
}

struct Source {
    segment: Segment,
    index: Arc<SegmentIndex>,
    next_block: usize,
    read: VecDeque<SegmentEntry>,
}

/// Writes what has not expired of `sources` under `name`. Returns `None` if that is nothing.
pub async fn merge(
    context: &Context,
    table: Table,
    name: u64,
    segments: &[Segment],
    horizon: u64,
) -> Result<Option<Segment>, MergeError> {
    let mut sources = Vec::new();
    for &segment in segments {
        let index =
            read::index(context, segment).await?.ok_or(MergeError::Unreadable(segment.name))?;
        sources.push(Source { segment, index, next_block: 0, read: VecDeque::new() });
    }
    let mut writer = SegmentWriter::new(context, table, name);
    loop {
        for source in sources.iter_mut().filter(|it| it.read.len() < READ_AHEAD) {
            source.read_on(context, table, horizon).await?;
        }
        // Below this, every source has been read.
        let unread = sources.iter().filter_map(|it| it.index.first_of(it.next_block)).min();
        let mut entries = Vec::new();
        for Source { read, .. } in &mut sources {
            let count =
                read.partition_point(|it| unread.is_none_or(|unread| prefix(it.key) < unread));
            entries.extend(read.drain(..count));
        }
        let settled = blocking::spawn(move || settle(table, entries));
        writer.push(settled.await.expect("sorting does not panic")).await?;
        if unread.is_none() {
            let window = segments.iter().map(|segment| segment.window).max();
            return Ok(writer.finish(window.unwrap_or(0)).await?);
        }
    }
}

impl Source {
    async fn read_on(
        &mut self,
        context: &Context,
        table: Table,
        horizon: u64,
    ) -> Result<(), MergeError> {
        let (segment, first) = (self.segment, self.next_block);
        let left =
            (first..first + BLOCKS_AT_ONCE).take_while(|&it| self.index.first_of(it).is_some());
        self.next_block += left.count();
        let mut blocks = stream::iter(first..self.next_block)
            .map(|block| read::entries(context, table, segment, block))
            .buffered(READS_IN_FLIGHT);
        while let Some(entries) = blocks.try_next().await? {
            let entries = entries.ok_or(MergeError::Unreadable(segment.name))?;
            self.read.extend(entries.into_iter().filter_map(|entry| segment.live(entry, horizon)));
        }
        Ok(())
    }
}
