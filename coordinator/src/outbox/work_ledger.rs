//! Tracks an upper bound on the room that one tenure's messages take in WORK.
//!
//! The leader does not see acks, so a message counts until it is purged.

use std::collections::VecDeque;

struct Message {
    seq: u64,
    /// Its tasks are all numbered below this.
    tasks_below: u64,
    bytes: u64,
}

#[derive(Default)]
pub struct WorkLedger {
    unreceived: VecDeque<Message>,
    unreceived_bytes: u64,
    /// The messages before those, which the executor has received: the last one, and their size.
    received_through: u64,
    received_bytes: u64,
    /// What may be written beyond the share, because WORK was seen to have room.
    allowance: u64,
}

impl WorkLedger {
    pub fn handle_stored(&mut self, seq: u64, tasks_below: u64, bytes: u64) {
        self.unreceived.push_back(Message { seq, tasks_below, bytes });
        self.unreceived_bytes += bytes;
        self.allowance = self.allowance.saturating_sub(bytes);
    }

    /// A cancellation counts as received at once. Each renewal has it sent again until it works.
    pub fn handle_received(&mut self, below: u64) {
        let count = self.unreceived.iter().take_while(|it| it.tasks_below <= below).count();
        for message in self.unreceived.drain(..count) {
            self.unreceived_bytes -= message.bytes;
            self.received_bytes += message.bytes;
            self.received_through = message.seq;
        }
    }

    fn bytes(&self) -> u64 {
        self.unreceived_bytes + self.received_bytes
    }

    pub fn is_within(&self, share: u64) -> bool {
        self.bytes() <= share || self.allowance > 0
    }

    pub fn allow_more(&mut self, bytes: u64) {
        self.allowance = bytes;
    }

    /// The last of the received messages, if they must go to get the tenure within its share.
    pub fn to_purge(&self, share: u64) -> Option<u64> {
        (self.received_bytes > 0 && self.bytes() > share).then_some(self.received_through)
    }

    pub fn handle_purged(&mut self) {
        self.received_bytes = 0;
    }

    /// The last message that was stored, or 0.
    pub fn last_seq(&self) -> u64 {
        self.unreceived.back().map_or(self.received_through, |last| last.seq)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_received_messages_are_purged_and_only_above_the_share() {
        let mut ledger = WorkLedger::default();
        ledger.handle_stored(11, 2, 60);
        ledger.handle_stored(15, 4, 60);
        assert!(!ledger.is_within(100));
        ledger.handle_received(1);
        assert_eq!(ledger.to_purge(100), None);
        ledger.handle_received(3);
        assert_eq!((ledger.to_purge(120), ledger.to_purge(100)), (None, Some(11)));
        ledger.handle_purged();
        assert!(ledger.is_within(100));
        assert_eq!(ledger.last_seq(), 15);
    }
}
