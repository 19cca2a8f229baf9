//! The part of the state that holds the latest controls: who gave each, why, and what it did.

use keylane_model::{
    Time,
    codec::json::Json,
    stored_record,
    view::{AuditEntry, Reply},
    wire::{Author, Capacity},
};
use serde::{Deserialize, Serialize};

use crate::collections::CowMap;

const MOST_ENTRIES: usize = 10_000;
/// At least what an entry takes beside the texts that [`StoredEntry::weight`] counts.
const ENTRY_BYTES: usize = 200;
/// How far back a step looks for the entry of its control.
const ENTRIES_SEARCHED: usize = 256;
const UNANSWERED: &str = "it was taken in, and what it did is not known yet";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AuditFact {
    /// A command was taken in. It continues the control that has the same `run`, if there is one.
    Given {
        token: u64,
        run: u64,
        author: Author,
        control: String,
        target: String,
    },
    Answered {
        token: u64,
        reply: Json<Reply>,
    },
}

#[derive(Clone, Debug)]
struct StoredEntry {
    /// The token of the control's latest command.
    token: u64,
    run: u64,
    time: Time,
    author: Author,
    control: String,
    target: String,
    /// The replies to all its commands so far, added up.
    reply: Option<Json<Reply>>,
}

stored_record!(StoredEntry { token, run, time, author, control, target, reply });

impl StoredEntry {
    fn weight(&self) -> u64 {
        let Author { who, reason, .. } = &self.author;
        let reason = reason.as_ref().map_or(0, |reason| reason.len());
        let message = self.reply.as_ref().map_or(0, |reply| 2 * reply.message.len());
        (ENTRY_BYTES + who.len() + reason + self.target.len() + message) as u64
    }

    fn view(&self, number: u64) -> AuditEntry {
        let reply = self.reply.as_deref();
        AuditEntry {
            number,
            time: self.time,
            author: self.author.clone(),
            control: self.control.clone(),
            target: self.target.clone(),
            ok: reply.is_none_or(|reply| reply.ok),
            changed: reply.map_or(0, |reply| reply.changed),
            effect: reply.map_or(UNANSWERED, |reply| &reply.message).into(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Audit {
    entries: CowMap<u64, StoredEntry>,
    last: u64,
    bytes: u64,
}

stored_record!(Audit { entries, last } derived { bytes });

impl Audit {
    /// The entries numbered below `before`, the newest first.
    pub fn entries(&self, before: u64) -> impl Iterator<Item = AuditEntry> {
        self.entries.below(before).map(|(number, entry)| entry.view(*number))
    }

    fn find(&self, is_meant: impl Fn(&StoredEntry) -> bool) -> Option<u64> {
        let mut latest = self.entries.iter().rev().take(ENTRIES_SEARCHED);
        latest.find(|(_, entry)| is_meant(entry)).map(|(number, _)| *number)
    }

    /// Returns the entry that an answer has changed.
    pub(crate) fn apply(
        &mut self,
        fact: &AuditFact,
        capacity: Capacity,
        now: Time,
    ) -> Option<AuditEntry> {
        let answered = match fact.clone() {
            AuditFact::Given { token, run, author, control, target } => {
                let same =
                    self.find(|it| (it.run, &it.author, &it.control) == (run, &author, &control));
                if let Some(entry) = same.and_then(|number| self.entries.get_mut(&number)) {
                    entry.token = token;
                } else {
                    let entry =
                        StoredEntry { token, run, time: now, author, control, target, reply: None };
                    (self.last, self.bytes) = (self.last + 1, self.bytes + entry.weight());
                    self.entries.insert(self.last, entry);
                }
                None
            }
            AuditFact::Answered { token, reply: Json(step) } => {
                let number = self.find(|entry| entry.token == token)?;
                let entry = self.entries.get_mut(&number)?;
                self.bytes -= entry.weight();
                entry.reply = Some(Json(match entry.reply.take() {
                    Some(Json(earlier)) => earlier.and(step, &entry.control),
                    None => step,
                }));
                self.bytes += entry.weight();
                Some(entry.view(number))
            }
        };
        while self.entries.len() > MOST_ENTRIES
            || (self.entries.len() > 1 && self.bytes > capacity.waiting_bytes / 32)
        {
            let oldest = self.last + 1 - self.entries.len() as u64;
            self.bytes -= self.entries.remove(&oldest)?.weight();
        }
        answered
    }

    pub(crate) fn rebuild(&mut self) {
        self.bytes = self.entries.iter().map(|(_, entry)| entry.weight()).sum();
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }
}
