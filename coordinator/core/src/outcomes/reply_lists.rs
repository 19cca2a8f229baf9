//! The part of the state that knows which senders are owed a list of outcomes (`Keylane-Reply-To`).
//!
//! Each of the message's events carries a [`Wait`] with the list's token. For those that have
//! ended, only the place in HISTORY is kept here, so that a list which waits for long stays small.

use keylane_model::{Seq, Text, stored_record};
use serde::{Deserialize, Serialize};

use crate::{collections::CowMap, lanes::details::Wait};

/// At least what a list without entries, and one entry, add to a snapshot.
const LIST_BYTES: u64 = 32;
const ENTRY_BYTES: u64 = 40;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReplyListFact {
    /// The events that wait with this token follow.
    Asked { token: u64, subject: Text },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReplyList {
    pub subject: Text,
    /// In the order in which their events ended.
    pub entries: Vec<ListEntry>,
}

stored_record!(ReplyList { subject, entries });

impl ReplyList {
    fn weight(&self) -> u64 {
        LIST_BYTES + self.subject.len() as u64 + ENTRY_BYTES * self.entries.len() as u64
    }
}

/// Where one outcome of a list is found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListEntry {
    /// Its place in the list.
    pub index: u32,
    pub seq: Seq,
    /// It is stored soon after this sequence of HISTORY.
    pub after: u64,
    /// Of a duplicate: the same for its original's outcome.
    pub original_after: Option<u64>,
}

stored_record!(ListEntry { index, seq, after } optional { 1: original_after });

#[derive(Clone, Debug, Default)]
pub struct ReplyLists {
    lists: CowMap<u64, ReplyList>,
    weight: u64,
}

stored_record!(ReplyLists { lists } derived { weight });

impl ReplyLists {
    /// Their share of a snapshot.
    pub fn weight(&self) -> u64 {
        self.weight
    }

    pub(crate) fn apply(&mut self, ReplyListFact::Asked { token, subject }: &ReplyListFact) {
        let list = ReplyList { subject: subject.clone(), entries: Vec::new() };
        self.weight += list.weight();
        self.lists.insert(*token, list);
    }

    /// Takes the waits that belong to lists out of `waits`, and adds an outcome to each of those
    /// lists. Returns the ones that it completes.
    pub(crate) fn note_outcome(
        &mut self,
        waits: &mut Vec<Wait>,
        entry: impl Fn(u32) -> ListEntry,
    ) -> Vec<ReplyList> {
        let mut complete = Vec::new();
        waits.retain(|wait| {
            let Some(list) = self.lists.get_mut(&wait.token) else { return true };
            list.entries.push(entry(wait.index));
            self.weight += ENTRY_BYTES;
            if list.entries.len() >= wait.total as usize {
                self.weight -= list.weight();
                complete.extend(self.lists.remove(&wait.token));
            }
            false
        });
        complete
    }

    pub(crate) fn rebuild(&mut self) {
        self.weight = self.lists.iter().map(|(_, list)| list.weight()).sum();
    }
}
