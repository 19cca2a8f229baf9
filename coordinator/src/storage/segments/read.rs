//! Reads segments' indexes and blocks. `None` always means that the broker no longer has them whole.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use keylane_core::{Segment, SegmentEntry, Table};
use keylane_service::broker::BrokerError;

use super::block;
use crate::{
    context::Context,
    segment_index::{IndexPage, SegmentIndex},
};

const PAGES_IN_FLIGHT: usize = 8;

/// Loads it, unless it is in memory.
pub async fn index(
    context: &Context,
    segment: Segment,
) -> Result<Option<Arc<SegmentIndex>>, BrokerError> {
    if let Some(loaded) = context.indexes.get(segment.name) {
        return Ok(Some(loaded));
    }
    let mut chunks = stream::iter(1..=segment.pages)
        .map(|number| context.broker.chunk(segment.object(), number))
        .buffered(PAGES_IN_FLIGHT);
    let mut pages = Vec::with_capacity(segment.pages as usize);
    while let Some(chunk) = chunks.try_next().await? {
        let Some(page) = chunk.and_then(|bytes| IndexPage::decode(&bytes)) else { return Ok(None) };
        pages.push(page);
    }
    let index = Arc::new(SegmentIndex::new(pages));
    context.indexes.insert(segment.name, index.clone());
    Ok(Some(index))
}

pub async fn entries(
    context: &Context,
    table: Table,
    segment: Segment,
    block: usize,
) -> Result<Option<Vec<SegmentEntry>>, BrokerError> {
    let chunk = context.broker.chunk(segment.object(), block::chunk_name(block)).await?;
    Ok(chunk.and_then(|bytes| block::decode(table, &bytes)))
}

/// The entries with this key in each of the segments that can be read, the newest segment first.
pub async fn find(
    context: &Context,
    table: Table,
    segments: &[Segment],
    key: u128,
) -> Result<Vec<SegmentEntry>, BrokerError> {
    let mut found = Vec::new();
    for &segment in segments.iter().rev() {
        if let Some(block) = index(context, segment).await?.and_then(|it| it.block_of(key)) {
            let entries = entries(context, table, segment, block).await?.unwrap_or_default();
            found.extend(entries.into_iter().filter(|entry| entry.key == key));
        }
    }
    Ok(found)
}
