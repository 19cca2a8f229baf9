//! The part of the state that says where recent outcomes are in HISTORY, by id and by key.
//! Older ones are in segments.

use std::{cmp::Reverse, ops::RangeInclusive};

use keylane_model::{Outcome, Reason, stored_record, text};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{collections::CowList, rules::routes::Routes, segments::segment::SegmentEntry};

/// The most messages that one entry stands for. Only outcomes that were still unpublished can be
/// written ahead of a given one, and they fit in this many.
pub const MESSAGES_SEARCHED: u64 = 2000;

/// Duplicates have keys of their own, so that a flood of them cannot hide their original.
pub fn outcome_key(id: &str, is_duplicate: bool) -> u128 {
    u128::from(xxh3_64_with_seed(id.as_bytes(), is_duplicate.into())) << 64
}

/// A segment keeps only so many entries under one number. So a key's entries are numbered by its
/// hash and, in the low bits, by the *span* of HISTORY that they are for, which also sorts them by age.
const SPAN_MESSAGES: u64 = 128;
const SPAN_MASK: u64 = (1 << 20) - 1;

fn key_hash(key: &str) -> u64 {
    xxh3_64_with_seed(key.as_bytes(), 2) & !SPAN_MASK
}

fn span(message: u64) -> u64 {
    (message / SPAN_MESSAGES) & SPAN_MASK
}

/// Where the key's entries are whose last message is among these, the newest range first. The
/// numbers of spans wrap around, so there may be two.
pub fn key_ranges(key: &str, messages: RangeInclusive<u64>) -> Vec<RangeInclusive<u128>> {
    let at = |span: u64| u128::from(key_hash(key) | span) << 64;
    let (first, last) = messages.into_inner();
    let first = first.max(last.saturating_sub(SPAN_MASK * SPAN_MESSAGES));
    match (span(first), span(last)) {
        (first, last) if first <= last => vec![at(first)..=at(last)],
        (first, last) => vec![at(0)..=at(last), at(first)..=at(SPAN_MASK)],
    }
}

/// An entry's key, its last message, and how many messages may hold the outcome. They are sorted only
/// when they are read, which is far rarer than an outcome.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Places(CowList<(u64, u64, u16)>);

impl Places {
    /// By key, and then the newest first.
    pub fn within(&self, keys: RangeInclusive<u128>) -> impl Iterator<Item = SegmentEntry> + use<> {
        let is_within = |(key, ..): &(u64, u64, u16)| keys.contains(&(u128::from(*key) << 64));
        let mut found = Vec::from_iter(self.0.iter().copied().filter(is_within));
        found.sort_unstable_by_key(|&(key, until, messages)| (key, Reverse((until, messages))));
        found.dedup_by_key(|&mut (key, until, _)| (key, until));
        found.into_iter().map(|(key, until, messages)| SegmentEntry {
            key: u128::from(key) << 64,
            until,
            place: messages.into(),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct OutcomeIndex {
    recent: Places,
    frozen: Option<Places>,
    /// The index has every key of the messages after this one.
    keyed_after: Option<u64>,
    /// How many of the recent entries are for keys.
    recent_keys: u64,
}

stored_record!(OutcomeIndex { recent, frozen } optional { 1: keyed_after, 2: recent_keys });

impl OutcomeIndex {
    /// The newest first.
    pub fn find(&self, key: u128) -> impl Iterator<Item = SegmentEntry> {
        self.within(key..=key)
    }

    /// In no certain order.
    pub fn within(&self, keys: RangeInclusive<u128>) -> impl Iterator<Item = SegmentEntry> {
        let both = std::iter::once(&self.recent).chain(&self.frozen);
        both.flat_map(move |places| places.within(keys.clone()))
    }

    /// Up to this message of HISTORY, only reading finds a key's outcomes.
    pub fn keyed_after(&self) -> u64 {
        self.keyed_after.unwrap_or(u64::MAX)
    }

    pub(crate) fn forget_keys(&mut self, until: u64) {
        self.keyed_after = self.keyed_after.map(|after| after.max(until));
    }

    /// The number of recent entries for ids or for keys, whichever is greater.
    pub(crate) fn recent_count(&self) -> u64 {
        self.recent_keys.max(self.recent.0.len() as u64 - self.recent_keys)
    }

    pub(crate) fn frozen(&self) -> Option<&Places> {
        self.frozen.as_ref()
    }

    /// The outcomes were stored after the message `after`, up to `last`.
    pub(crate) fn add<'a>(
        &mut self,
        outcomes: impl Iterator<Item = &'a Outcome>,
        (after, last): (u64, u64),
        routes: &Routes,
    ) {
        // A HISTORY that lost its end, or was made anew, uses its sequences again.
        let messages = if last > after { last - after } else { last }.min(MESSAGES_SEARCHED);
        let keyed_after = self.keyed_after.get_or_insert(after);
        if last <= after {
            *keyed_after = last - messages;
        }
        let mut previous = None;
        for outcome in outcomes {
            if previous.replace(&outcome.key) != Some(&outcome.key) {
                let key = key_hash(&outcome.key) | span(last);
                self.recent.0.push((key, last, messages as u16));
                self.recent_keys += 1;
            }
            let has_split = routes[routes.id(&outcome.route)].has_split;
            let message = has_split.then(|| text::message_of_element(&outcome.id)).flatten();
            for id in message.into_iter().chain([&*outcome.id]) {
                let key = outcome_key(id, outcome.reason == Some(Reason::Duplicate));
                self.recent.0.push(((key >> 64) as u64, last, messages as u16));
            }
        }
    }

    pub(crate) fn freeze(&mut self) {
        self.frozen = Some(std::mem::take(&mut self.recent));
        self.recent_keys = 0;
    }

    pub(crate) fn drop_frozen(&mut self) {
        self.frozen = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_s_ranges_hold_each_of_its_entries_where_the_spans_wrap_around() {
        let wrap = (SPAN_MASK + 1) * SPAN_MESSAGES;
        let place = |message| {
            let entry = u128::from(key_hash("web") | span(message)) << 64;
            key_ranges("web", wrap - 300..=wrap + 300).iter().position(|it| it.contains(&entry))
        };
        let places = [wrap + 500, wrap + 300, wrap, wrap - 1, wrap - 300, wrap - 500].map(place);
        assert_eq!(places, [None, Some(0), Some(0), Some(1), Some(1), None]);
    }
}
