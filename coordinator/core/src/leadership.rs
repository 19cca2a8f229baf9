//! Who leads, and how far the leader has read its two input streams.

use keylane_model::{Text, Time, stored_record};
use serde::{Deserialize, Serialize};

/// How far a stream has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// When the stream was created. A different time shows that it was deleted and created again.
    pub created: Time,
    /// The last message read. Its time shows whether the sequence was later used for another.
    pub seq: u64,
    pub time: Time,
    /// The item to go on from, if that message was not read to its end.
    pub item: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LeadershipFact {
    Claimed { coordinator: Text },
    Resigned,
    Read { inbox: Position, control: Position },
    Reloaded,
}

#[derive(Clone, Debug, Default)]
pub struct Leadership {
    coordinator: Text,
    active: bool,
    claims: u64,
    inbox: Position,
    control: Position,
    reloads: u64,
}

stored_record!(Leadership { coordinator, active, claims, inbox, control } optional { 1: reloads });

impl Leadership {
    pub(crate) fn restore(
        coordinator: Text,
        active: bool,
        claims: u64,
        [inbox, control]: [Position; 2],
    ) -> Self {
        Self { coordinator, active, claims, inbox, control, reloads: 0 }
    }

    /// The name of the coordinator that claimed last.
    pub fn coordinator(&self) -> &Text {
        &self.coordinator
    }

    /// Whether nobody leads, so that a standby need not wait to claim.
    pub fn is_vacant(&self) -> bool {
        !self.active
    }

    pub fn claims(&self) -> u64 {
        self.claims
    }

    /// How often a coordinator's reload has been applied.
    pub fn reloads(&self) -> u64 {
        self.reloads
    }

    pub fn inbox(&self) -> Position {
        self.inbox
    }

    pub fn control(&self) -> Position {
        self.control
    }

    pub(crate) fn apply(&mut self, fact: &LeadershipFact) {
        match fact {
            LeadershipFact::Claimed { coordinator } => {
                (self.coordinator, self.active) = (coordinator.clone(), true);
                self.claims += 1;
            }
            LeadershipFact::Resigned => self.active = false,
            LeadershipFact::Reloaded => self.reloads += 1,
            LeadershipFact::Read { inbox, control } => {
                (self.inbox, self.control) = (*inbox, *control);
            }
        }
    }
}
