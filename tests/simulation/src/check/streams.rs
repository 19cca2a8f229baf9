//! Reads what the broker stores, and hands each part to its checker.

use std::time::Duration;

use keylane_core::journal::{self, Entry};
use keylane_model::{
    ObjectStore,
    subjects::Asset,
    wire::{Control, Work},
};
use keylane_service::broker::code;

use super::Checker;
use crate::broker::{Broker, Change, Stored};

impl Checker {
    pub fn observe(&mut self, change: Change, broker: &Broker, now: Duration) {
        self.clock = now;
        match change {
            Change::Stored(Asset::Journal, entry) => self.entry_stored(entry, broker),
            Change::Refused(Asset::Journal, code::WRONG_SEQUENCE) => self.reach("commit refused"),
            Change::Refused(asset, code::STREAM_FULL) => self.reach(asset.label()),
            Change::Fetched(Asset::Objects(ObjectStore::Snapshots)) => {
                self.reach("snapshot loaded")
            }
            _ if self.has_lost_writes => {}
            Change::Stored(Asset::Inbox, message) => self.inbox_stored(message, broker),
            Change::Stored(Asset::Control, message) => {
                let control = Control::decode(&message.payload).expect("a service encoded it");
                self.trace(format_args!("CONTROL {}: {control:?}", message.seq));
                self.control_stored(&control);
            }
            Change::Stored(Asset::History, message) => self.history_stored(&message.payload),
            Change::Purged(asset, removed) => self.nothing_needed_is_gone(asset, &removed, broker),
            Change::Acked(message) => {
                self.work_acked(&Work::decode(&message.payload).expect("the leader encoded it"));
            }
            Change::Stored(..) | Change::Refused(..) | Change::Fetched(_) | Change::Pulled => {}
        }
    }

    fn entry_stored(&mut self, stored: Stored, broker: &Broker) {
        self.committed_at = self.clock;
        self.journal.push(stored.payload.clone());
        let entry = Entry::decode(&stored.payload).expect("the leader encoded it");
        if self.has_lost_writes {
            for fact in journal::decode_commit(&entry.facts).unwrap_or_default() {
                self.trace(format_args!("JOURNAL {} by {:x}: {fact:?}", stored.seq, entry.writer));
            }
            return self.follow_whole_journal();
        }
        if entry.writer != self.writer {
            assert!(!self.deposed.contains(&entry.writer), "P6: a deposed leader wrote to JOURNAL");
            self.deposed.insert(std::mem::replace(&mut self.writer, entry.writer));
            self.partial.clear();
        }
        self.partial.extend_from_slice(&entry.facts);
        if !entry.last {
            return self.reach("commit in parts");
        }
        let facts = journal::decode_commit(&std::mem::take(&mut self.partial));
        let facts = facts.expect("P6: a commit is torn");
        for at in 0..facts.len() {
            self.trace(format_args!("JOURNAL {}: {:?}", stored.seq, facts[at]));
            self.committed(&facts[at..]);
        }
        self.commit_ended(broker);
        entry.snapshots.into_iter().for_each(|named| self.snapshot_named(named.newest, broker));
    }

    /// The record no longer says what the pipeline knows, so from here on the checkers hold only
    /// that the journal adds up to a sound state, and that all work ends.
    pub fn writes_lost(&mut self, broker: &Broker) {
        self.has_lost_writes = true;
        self.journal.truncate(broker.stream(Asset::Journal).last() as usize);
        self.replica = Default::default();
        self.follow_whole_journal();
    }

    fn follow_whole_journal(&mut self) {
        self.follow_to(self.journal.len() as u64);
        self.state = self.replica.0.state().clone();
        self.state.check();
        if self.state.tenures().recovering().is_some() {
            self.reach("writes_lost");
        }
    }
}
