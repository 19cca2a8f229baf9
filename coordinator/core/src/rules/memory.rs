//! The part of the state that rules keep beyond an event's end: keys' values and the sizes of
//! lineages.

use keylane_model::{Digest, Time, stored_record};
use serde::{Deserialize, Serialize};

use super::{key_memory::KeyMemory, routes::Routes};
use crate::collections::{Aging, AgingMap};

const LINEAGES_KEPT: u64 = 100_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MemoryFact {
    Remembered {
        digest: Digest,
        memory: Box<KeyMemory>,
    },
    /// One more event descends from this root.
    Descended {
        root: u64,
    },
}

/// The descendants of one root event.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lineage {
    descendants: u32,
    expires: Time,
}

impl Aging for Lineage {
    fn is_expired(&self, now: Time) -> bool {
        self.expires <= now
    }

    fn touched(&self) -> Option<Time> {
        Some(self.expires)
    }
}

fn of_root(root: u64) -> Digest {
    Digest::of(&[b"root", &root.to_le_bytes()])
}

#[derive(Clone, Debug, Default)]
pub struct Memory {
    keys: AgingMap<KeyMemory>,
    lineages: AgingMap<Lineage>,
}

stored_record!(Memory { keys, lineages });

impl Memory {
    pub(crate) fn restore(keys: AgingMap<KeyMemory>, lineages: AgingMap<Lineage>) -> Self {
        Self { keys, lineages }
    }

    pub fn key(&self, digest: Digest, now: Time) -> Option<&KeyMemory> {
        self.keys.get(digest, now)
    }

    #[cfg(test)]
    pub fn key_count(&self) -> u64 {
        self.keys.count()
    }

    pub fn evicted_keys(&self) -> u64 {
        self.keys.evicted()
    }

    pub fn descendants(&self, root: u64, now: Time) -> u32 {
        self.lineages.get(of_root(root), now).map_or(0, |lineage| lineage.descendants)
    }

    pub(crate) fn apply(&mut self, fact: &MemoryFact, routes: &Routes, now: Time) {
        match fact {
            MemoryFact::Remembered { digest, memory } => {
                self.keys.put(*digest, (**memory).clone(), now, routes.capacity().keys);
            }
            MemoryFact::Descended { root } => {
                let descendants = self.descendants(*root, now).saturating_add(1);
                let lineage = Lineage { descendants, expires: now + routes.rules().dedupe_window };
                self.lineages.put(of_root(*root), lineage, now, LINEAGES_KEPT);
            }
        }
    }

    pub(crate) fn rewind(&mut self, routes: &Routes, now: Time) {
        self.keys.replace_each(|memory| memory.rewound(now));
        let expires = now + routes.rules().dedupe_window;
        self.lineages
            .replace_each(|it| (it.expires > expires).then_some(Lineage { expires, ..*it }));
    }

    pub(crate) fn sweep(&mut self, now: Time) {
        self.keys.sweep(now);
        self.lineages.sweep(now);
    }
}
