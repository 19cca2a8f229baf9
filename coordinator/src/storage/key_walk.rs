//! Which messages of HISTORY may hold a key's outcomes, from the newest back.

use std::{collections::BTreeSet, ops::RangeInclusive};

use keylane_core::{MESSAGES_SEARCHED, Segment, SegmentEntry, State, Table, key_ranges};
use keylane_service::broker::BrokerError;

use super::segments::read;
use crate::{context::Context, segment_index::prefix};

/// How many messages are named at once where each must be read.
const RUN: u64 = 1024;

pub struct KeyWalk<'a> {
    context: &'a Context,
    state: &'a State,
    /// Without one, every message is named.
    key: Option<&'a str>,
    first: u64,
    /// The newest message that has not been passed yet.
    top: u64,
    /// The index is of no use up to this message.
    unindexed: u64,
}

impl<'a> KeyWalk<'a> {
    pub fn new(
        context: &'a Context,
        state: &'a State,
        key: Option<&'a str>,
        messages: RangeInclusive<u64>,
    ) -> Self {
        let (first, top) = ((*messages.start()).max(1), *messages.end());
        Self { context, state, key, first, top, unindexed: state.outcome_index().keyed_after() }
    }

    /// Some more messages, the newest first. `None` once there are no more.
    pub async fn next(&mut self) -> Result<Option<Vec<u64>>, BrokerError> {
        if self.top < self.first {
            return Ok(None);
        }
        let published = self.state.unpublished().published().history_seq;
        let run_from = self.top.saturating_sub(RUN).max(self.first);
        let (messages, reached) = match self.key {
            Some(_) if self.top > published => {
                let from = run_from.max(published + 1);
                (BTreeSet::from_iter(from..=self.top), from)
            }
            Some(key) if self.top > self.unindexed => {
                let found = self.indexed(key).await?;
                let floor = self.first.max(self.unindexed + 1).min(self.top + 1);
                let found = BTreeSet::from_iter(found.into_iter().filter(|&it| it >= floor));
                let reached = found.first().copied().unwrap_or(floor);
                (found, reached)
            }
            Some(_) | None => (BTreeSet::from_iter(run_from..=self.top), run_from),
        };
        self.top = reached - 1;
        Ok(Some(messages.into_iter().rev().collect()))
    }

    /// The newest few that the index has, with none missing between them.
    async fn indexed(&mut self, key: &str) -> Result<BTreeSet<u64>, BrokerError> {
        let ranges = key_ranges(key, self.first..=self.top + MESSAGES_SEARCHED);
        let recent = ranges.iter().flat_map(|keys| self.state.outcome_index().within(keys.clone()));
        let mut found = self.messages(recent);
        for &segment in self.state.segments().of(Table::Outcomes).iter().rev() {
            for keys in &ranges {
                if !found.is_empty() {
                    return Ok(found);
                }
                let Some(messages) = self.in_segment(segment, keys).await? else {
                    // It was merged away or lost meanwhile, so its messages must all be read.
                    self.unindexed = self.unindexed.max(segment.until);
                    return Ok(found);
                };
                found = messages;
            }
        }
        Ok(found)
    }

    async fn in_segment(
        &self,
        segment: Segment,
        keys: &RangeInclusive<u128>,
    ) -> Result<Option<BTreeSet<u64>>, BrokerError> {
        let Some(index) = read::index(self.context, segment).await? else { return Ok(None) };
        for block in (0..index.block_before(*keys.end()).map_or(0, |last| last + 1)).rev() {
            let entries = read::entries(self.context, Table::Outcomes, segment, block).await?;
            let Some(entries) = entries else { return Ok(None) };
            let found = self.messages(entries.into_iter().filter(|it| keys.contains(&it.key)));
            if !found.is_empty() || index.first_of(block) <= Some(prefix(*keys.start())) {
                return Ok(Some(found));
            }
        }
        Ok(Some(BTreeSet::new()))
    }

    fn messages(&self, entries: impl Iterator<Item = SegmentEntry>) -> BTreeSet<u64> {
        let wanted =
            |it: SegmentEntry| (it.until + 1 - it.place).max(self.first)..=it.until.min(self.top);
        entries.flat_map(wanted).collect()
    }
}
