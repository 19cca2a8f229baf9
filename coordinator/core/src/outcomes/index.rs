//! The part of the state that says where recent outcomes are in HISTORY. Older ones are in segments.

use std::cmp::Reverse;

use keylane_model::{Outcome, Reason, stored_record, text};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{collections::CowMap, rules::routes::Routes, segments::segment::Entry};

/// The most messages that one entry stands for. Only outcomes that were still unpublished can be
/// written ahead of a given one, and they fit in this many.
pub const MESSAGES_SEARCHED: u64 = 2000;

/// Duplicates have keys of their own, so that a flood of them cannot hide their original.
pub fn outcome_key(id: &str, is_duplicate: bool) -> u128 {
    u128::from(xxh3_64_with_seed(id.as_bytes(), is_duplicate.into())) << 64
}

/// By key and last message, the newest first: how many messages may hold the outcome.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Places(CowMap<(u64, Reverse<u64>), u16>);

impl Places {
    pub fn entries_from(&self, key: u128) -> impl Iterator<Item = Entry> {
        let entries = self.0.from(((key >> 64) as u64, Reverse(u64::MAX)));
        entries.map(|&((key, Reverse(until)), messages)| Entry {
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
}

stored_record!(OutcomeIndex { recent, frozen });

impl OutcomeIndex {
    /// The newest first.
    pub fn find(&self, key: u128) -> impl Iterator<Item = Entry> {
        let both = std::iter::once(&self.recent).chain(&self.frozen);
        both.flat_map(move |places| places.entries_from(key).take_while(move |it| it.key == key))
    }

    pub(crate) fn recent_count(&self) -> u64 {
        self.recent.0.len() as u64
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
        for outcome in outcomes {
            let message = text::message_of_element(&outcome.id);
            let message = message.filter(|_| routes[routes.id(&outcome.route)].has_split);
            for id in message.into_iter().chain([&*outcome.id]) {
                let key = outcome_key(id, outcome.reason == Some(Reason::Duplicate));
                self.recent.0.insert(((key >> 64) as u64, Reverse(last)), messages as u16);
            }
        }
    }

    pub(crate) fn freeze(&mut self) {
        self.frozen = Some(std::mem::take(&mut self.recent));
    }

    pub(crate) fn drop_frozen(&mut self) {
        self.frozen = None;
    }
}
