//! The part of the state that knows which INBOX messages and objects are still needed.
//!
//! All of it is derived from the unfinished events, the dead letters, the follow-ups and the events
//! on their way to KEPT.

use keylane_model::{ObjectRef, Seq};

use super::{location::InputLocation, record::Record};
use crate::collections::CowMap;

/// Stands for the journal among INBOX's sequences, which begin at 1.
const IN_JOURNAL: u64 = 0;

#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// Events and dead letters whose input is not offloaded, by its sequence in INBOX.
    resident: CowMap<(u64, Seq), ()>,
    /// How many events and dead letters refer to each object.
    objects: CowMap<ObjectRef, u32>,
}

fn resident_key(seq: Seq, record: &Record) -> Option<(u64, Seq)> {
    match record.location {
        InputLocation::Inbox { seq: message, .. } => Some((message, seq)),
        InputLocation::Journal => Some((IN_JOURNAL, seq)),
        InputLocation::Aside { .. } | InputLocation::Gone => None,
    }
}

impl Inputs {
    pub fn uses(&self, object: ObjectRef) -> bool {
        self.objects.get(&object).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.resident.is_empty() && self.objects.is_empty()
    }

    /// Those whose input is in their record, oldest first.
    pub fn in_journal(&self) -> impl Iterator<Item = Seq> {
        let keys = self.resident.iter().map(|(key, ())| *key);
        keys.take_while(|&(message, _)| message == IN_JOURNAL).map(|(_, seq)| seq)
    }

    /// Those whose input is in INBOX, each with its message's sequence, in that order.
    pub fn in_inbox(&self) -> impl Iterator<Item = (u64, Seq)> {
        self.resident.from((IN_JOURNAL + 1, Seq(0))).map(|(key, ())| *key)
    }

    /// Those whose input is in this message of INBOX.
    pub fn in_message(&self, message: u64) -> impl Iterator<Item = Seq> {
        let keys = self.resident.from((message, Seq(0))).map(|(key, ())| *key);
        keys.take_while(move |&(own, _)| own == message).map(|(_, seq)| seq)
    }

    pub(crate) fn keep(&mut self, seq: Seq, record: &Record) {
        if let Some(key) = resident_key(seq, record) {
            self.resident.insert(key, ());
        }
        for object in record.objects() {
            match self.objects.get_mut(&object) {
                Some(count) => *count += 1,
                None => drop(self.objects.insert(object, 1)),
            }
        }
    }

    /// Adds to `released` each object that this was the last reference to.
    pub(crate) fn release(&mut self, seq: Seq, record: &Record, released: &mut Vec<ObjectRef>) {
        if let Some(key) = resident_key(seq, record) {
            self.resident.remove(&key);
        }
        for object in record.objects() {
            match self.objects.get_mut(&object) {
                Some(count) if *count > 1 => *count -= 1,
                _ => {
                    self.objects.remove(&object);
                    released.push(object);
                }
            }
        }
    }

    pub(crate) fn derived(&self) -> impl PartialEq + std::fmt::Debug {
        (Vec::from_iter(self.resident.iter()), Vec::from_iter(self.objects.iter()))
    }
}
