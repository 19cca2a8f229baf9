//! Where an event's input is stored.

use keylane_model::{ObjectRef, ObjectStore};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum InputLocation {
    /// `stamp` is part of the message's time, which tells it from a later one with that sequence.
    Inbox {
        seq: u64,
        item: u16,
        stamp: u32,
    },
    Aside {
        object: u64,
        item: u32,
    },
    /// In its record's details.
    Journal,
    /// The broker lost it.
    Gone,
}

/// A broker message that holds inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pack {
    Inbox { seq: u64, stamp: u32 },
    Aside(u64),
}

impl InputLocation {
    /// The message that holds the input, and its place among the inputs there.
    pub fn in_pack(self) -> Option<(Pack, usize)> {
        match self {
            Self::Inbox { seq, item, stamp } => Some((Pack::Inbox { seq, stamp }, item.into())),
            Self::Aside { object, item } => Some((Pack::Aside(object), item as usize)),
            Self::Journal | Self::Gone => None,
        }
    }

    pub fn aside(object: u64) -> ObjectRef {
        ObjectRef { store: ObjectStore::Aside, name: object }
    }
}
