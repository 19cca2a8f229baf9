//! Works out which inputs an event's routes need, and the room that they would take in ASIDE.

use std::collections::BTreeMap;

use keylane_model::{
    Body, Event, Item,
    limits::{INLINE_BODY, PACK_BYTES},
    plan::{Candidate, Fit, Plan},
};

use crate::storage::aside::stored_size;

/// Each element of a split carries the body. If the copies would exceed this size, the body is
/// stored once, as an object.
const REPEATED_BODY: u64 = 256 << 10;
/// Each element of a split carries the headers too. If the copies would exceed this size, the event
/// is refused.
const REPEATED_HEADERS: u64 = 32 << 20;
/// The largest input. It leaves room in a message for the task's other fields.
const INPUT_BYTES: u64 = PACK_BYTES as u64 - (24 << 10);
/// At least what an element, or a reference to an object, adds to an encoded input.
const ITEM_BYTES: u64 = 48;

/// Whether its input may be needed again, to run it or to replay it.
pub fn is_kept(candidate: &Candidate) -> bool {
    !matches!(candidate.fit, Fit::Filtered(_))
}

/// The different elements among a plan's candidates, numbered from 0.
#[derive(Default)]
pub struct Elements {
    by_index: BTreeMap<u32, Vec<(Body, usize)>>,
    count: usize,
}

impl Elements {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn find(&self, item: &Item) -> Option<usize> {
        let same_index = self.by_index.get(&item.index)?;
        same_index.iter().find(|(json, _)| *json == item.json).map(|(_, number)| *number)
    }

    fn add(&mut self, item: &Item) {
        if self.find(item).is_none() {
            self.by_index.entry(item.index).or_default().push((item.json.clone(), self.count));
            self.count += 1;
        }
    }

    fn sizes(&self) -> impl Iterator<Item = u64> {
        self.by_index.values().flatten().map(|(json, _)| json.size())
    }
}

/// How an event's inputs would be stored.
pub struct Layout {
    /// Whether any route keeps the event.
    pub is_kept: bool,
    pub elements: Elements,
    body_bytes: u64,
    /// Whether the body moves from the event to an object of its own.
    pub body_is_object: bool,
    /// The size of the encoded event after that.
    event_bytes: u64,
}

impl Layout {
    pub fn of(plan: &Plan, event: &Event, encoded: &[u8]) -> Self {
        let kept = || plan.candidates.iter().filter(|it| is_kept(it));
        let mut elements = Elements::default();
        kept().filter_map(|candidate| candidate.item.as_ref()).for_each(|item| elements.add(item));
        let body_bytes = event.body.size();
        let body_is_object = event.body.object().is_none()
            && (body_bytes > INLINE_BODY as u64
                || body_bytes * elements.len() as u64 > REPEATED_BODY);
        let event_bytes = encoded.len() as u64 - if body_is_object { body_bytes } else { 0 };
        Self { is_kept: kept().next().is_some(), elements, body_bytes, body_is_object, event_bytes }
    }

    pub fn has_too_many_headers(&self) -> bool {
        self.event_bytes + INLINE_BODY as u64 > INPUT_BYTES
            || self.event_bytes * self.elements.len() as u64 > REPEATED_HEADERS
    }

    pub fn leaves_event_unchanged(&self) -> bool {
        self.elements.is_empty() && !self.body_is_object && !self.has_too_many_headers()
    }

    /// At least the room that it needs in ASIDE.
    pub fn room(&self) -> u64 {
        let body = if self.body_is_object { stored_size(self.body_bytes) } else { 0 };
        let inputs = self.elements.sizes().chain([0]);
        body + inputs.map(|json| stored_size(self.event_bytes + ITEM_BYTES + json)).sum::<u64>()
    }
}
