//! Finds the unfinished events that `cancel` cannot reach through a route's remembered ids.
//!
//! Those are the elements of a split, which go by their message's id too, and the replays, flawed
//! events and those with a scope, whose id another event may have as well.

use keylane_model::Seq;
use xxhash_rust::xxh3::xxh3_64;

use super::record::Record;
use crate::collections::CowMap;

#[derive(Clone, Debug, Default)]
pub struct Aliases {
    /// By the hash of an id, so the caller must check each event that it is given.
    by_id: CowMap<(u64, Seq), ()>,
}

fn hashes(record: &Record) -> impl Iterator<Item = u64> {
    let own = record.details().may_share_id().then_some(&*record.id);
    record.message_id().into_iter().chain(own).map(|id| xxh3_64(id.as_bytes()))
}

impl Aliases {
    pub(super) fn find(&self, id: &str) -> impl Iterator<Item = Seq> {
        let hash = xxh3_64(id.as_bytes());
        let entries = self.by_id.from((hash, Seq(0))).map(|(entry, ())| *entry);
        entries.take_while(move |&(own, _)| own == hash).map(|(_, seq)| seq)
    }

    pub(super) fn insert(&mut self, seq: Seq, record: &Record) {
        for hash in hashes(record) {
            self.by_id.insert((hash, seq), ());
        }
    }

    pub(super) fn remove(&mut self, seq: Seq, record: &Record) {
        for hash in hashes(record) {
            self.by_id.remove(&(hash, seq));
        }
    }

    pub(super) fn derived(&self) -> Vec<(u64, Seq)> {
        self.by_id.iter().map(|(entry, ())| *entry).collect()
    }
}
