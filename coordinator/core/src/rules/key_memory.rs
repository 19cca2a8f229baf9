//! What one route's rules remember of one key, or of one writer.

use keylane_model::{Digest, Seq, Text, Time, plan::Version, stored_record};
use serde::{Deserialize, Serialize};

use crate::collections::Aging;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyMemory {
    pub touched: Time,
    pub version: Option<Version>,
    /// The last admitted value, and the event that had it.
    pub previous: Option<(Digest, Seq)>,
    pub cool_from: Option<Time>,
    pub cool_until: Option<Time>,
    pub writes: Vec<LastWrite>,
    /// When each admitted conflict stops counting.
    pub conflicts: Vec<Time>,
}

stored_record!(
    KeyMemory { touched }
    optional { 1: version, 2: previous, 3: cool_until, 4: writes, 5: conflicts, 6: cool_from }
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastWrite {
    pub writer: Digest,
    /// The start of the writer's name, for the report.
    pub name: Text,
    pub value: Digest,
    /// Another writer has since sent a different value.
    pub contested: bool,
}

impl KeyMemory {
    pub fn of_key(route: &str, key: &str) -> Digest {
        Digest::of(&[b"key", route.as_bytes(), key.as_bytes()])
    }

    /// This memory as if it had been written `now`, if it was written later.
    pub(super) fn rewound(&self, now: Time) -> Option<Self> {
        let ahead = self.touched.0.checked_sub(now.0).filter(|&ahead| ahead > 0)?;
        let back = |time: Time| Time(time.0.saturating_sub(ahead));
        Some(Self {
            touched: now,
            cool_from: self.cool_from.map(back),
            cool_until: self.cool_until.map(back),
            conflicts: self.conflicts.iter().copied().map(back).collect(),
            ..self.clone()
        })
    }

    pub fn of_writer(route: &str, writer: &str) -> Digest {
        Digest::of(&[b"writer", route.as_bytes(), writer.as_bytes()])
    }
}

impl Aging for KeyMemory {
    fn is_expired(&self, now: Time) -> bool {
        self.version.is_none()
            && self.previous.is_none()
            && self.writes.is_empty()
            && self.cool_until.iter().chain(&self.conflicts).all(|&until| until <= now)
    }

    fn touched(&self) -> Option<Time> {
        Some(self.touched)
    }
}
