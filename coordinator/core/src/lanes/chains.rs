//! The part of the state that knows which waiting events an executor already has.
//!
//! A *chain* is a key's next events, sent ahead to the executor that runs its current one. Each
//! *link* has its task's number and fence, but its event still counts as waiting until the success
//! before it is read. So a key has one running task, a link that comes back has kept its place in
//! the lane, and only that one task is lost with its tenure.

use std::collections::{BTreeMap, VecDeque};

use keylane_model::{Fence, Seq, TenureId, Text, Time, stored_record, wire::After};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ChainFact {
    /// The next `count` events behind the running `head` and its chain each got the next fence and
    /// the tenure's next number.
    Extended { head: Seq, count: u32, run_ahead: u32 },
    /// The task before this link has succeeded, so its event is now running.
    Advanced(Seq),
    /// The key's executor is told to hand back what it has not started.
    Recalled(Text),
    /// An operator cancelled this link's event.
    Cancelling(Seq),
    /// It is no link any more. With `may_have_run`, no result of it was read.
    Unlinked { seq: Seq, may_have_run: bool },
}

#[derive(Clone, Debug)]
pub struct Link {
    pub seq: Seq,
    pub number: u64,
    pub fence: Fence,
    pub after: After,
    pub sent: Time,
    pub cancelling: bool,
}

stored_record!(Link { seq, number, fence, after, sent } optional { 1: cancelling });

#[derive(Clone, Debug)]
pub struct Chain {
    pub tenure: TenureId,
    /// In the lane's order, and never empty.
    pub links: VecDeque<Link>,
    /// It gets no more links.
    pub recalled: bool,
}

stored_record!(Chain { tenure, links } optional { 1: recalled });

impl Chain {
    fn position(&self, seq: Seq) -> Option<usize> {
        self.links.binary_search_by_key(&seq, |link| link.seq).ok()
    }

    pub fn link(&self, seq: Seq) -> Option<&Link> {
        self.links.get(self.position(seq)?)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Chains {
    by_key: BTreeMap<Text, Chain>,
    links: usize,
}

stored_record!(Chains { by_key } derived { links });

impl Chains {
    pub fn of(&self, key: &str) -> Option<&Chain> {
        self.by_key.get(key)
    }

    pub fn link(&self, key: &str, seq: Seq) -> Option<&Link> {
        self.of(key)?.link(seq)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Chain)> {
        self.by_key.iter()
    }

    /// Whether a link has this number of the tenure.
    pub fn has_number(&self, tenure: TenureId, number: u64) -> bool {
        let mut chains = self.by_key.values().filter(|chain| chain.tenure == tenure);
        chains.any(|chain| chain.links.binary_search_by_key(&number, |link| link.number).is_ok())
    }

    /// How many links all chains have.
    pub fn links(&self) -> usize {
        self.links
    }

    pub(crate) fn push(&mut self, key: &Text, tenure: TenureId, link: Link) {
        let new = || Chain { tenure, links: VecDeque::new(), recalled: false };
        self.by_key.entry(key.clone()).or_insert_with(new).links.push_back(link);
        self.links += 1;
    }

    pub(crate) fn remove(&mut self, key: &str, seq: Seq) -> Option<(TenureId, Link)> {
        let chain = self.by_key.get_mut(key)?;
        let removed = (chain.tenure, chain.links.remove(chain.position(seq)?)?);
        if chain.links.is_empty() {
            self.by_key.remove(key);
        }
        self.links -= 1;
        Some(removed)
    }

    pub(crate) fn recall(&mut self, key: &str) {
        if let Some(chain) = self.by_key.get_mut(key) {
            chain.recalled = true;
        }
    }

    pub(crate) fn cancel(&mut self, key: &str, seq: Seq) {
        if let Some(chain) = self.by_key.get_mut(key)
            && let Some(at) = chain.position(seq)
        {
            chain.links[at].cancelling = true;
        }
    }

    pub(crate) fn rebuild(&mut self) {
        self.links = self.by_key.values().map(|chain| chain.links.len()).sum();
    }
}
