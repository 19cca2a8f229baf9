//! The part of the state that holds outcomes until they are known to be in HISTORY.

use std::{collections::VecDeque, sync::Arc};

use keylane_model::stored_record;
use serde::{Deserialize, Serialize};

use super::finished::Finished;

/// The first `count` outcomes ever are in HISTORY, the last of them at `history_seq`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Published {
    pub count: u64,
    pub history_seq: u64,
}

/// Outcomes are numbered from 0, in the order in which their events ended.
#[derive(Clone, Debug, Default)]
pub struct Unpublished {
    published: Published,
    queue: VecDeque<Arc<Finished>>,
}

stored_record!(Unpublished { published, queue });

impl Unpublished {
    pub(crate) fn restore(published: Published, queue: VecDeque<Arc<Finished>>) -> Self {
        Self { published, queue }
    }

    pub fn published(&self) -> Published {
        self.published
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Finished>> {
        self.queue.iter()
    }

    pub fn next_number(&self) -> u64 {
        self.published.count + self.queue.len() as u64
    }

    pub fn get(&self, number: u64) -> Option<&Arc<Finished>> {
        self.queue.get(number.checked_sub(self.published.count)? as usize)
    }

    pub(crate) fn apply(&mut self, published: Published) {
        self.queue.drain(..(published.count - self.published.count) as usize);
        self.published = published;
    }

    /// Returns the outcome's number.
    pub(crate) fn push(&mut self, finished: Arc<Finished>) -> u64 {
        self.queue.push_back(finished);
        self.next_number() - 1
    }
}
