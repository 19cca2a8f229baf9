//! Which of a group's `hosts` belongs to which index.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use keylane_model::{GroupRule, Text};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hosts {
    /// The group's `max`. An index from there on gives its host back.
    max: u32,
    listed: BTreeSet<Text>,
    /// An index keeps its host even while it has no member.
    owned: BTreeMap<u32, Text>,
    free: VecDeque<Text>,
}

impl Hosts {
    /// Follows new rules. `has_member` says whether an index has a member.
    pub(super) fn configure(&mut self, rule: &GroupRule, has_member: impl Fn(u32) -> bool) {
        (self.max, self.listed) = (rule.max, rule.hosts.iter().cloned().collect());
        for index in Vec::from_iter(self.owned.keys().copied().filter(|&it| !has_member(it))) {
            self.release(index);
        }
        let owned: BTreeSet<&Text> = self.owned.values().collect();
        self.free = rule.hosts.iter().filter(|host| !owned.contains(host)).cloned().collect();
    }

    /// Whether the group has no `hosts`.
    pub(super) fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    pub(super) fn is_listed(&self, host: &Text) -> bool {
        self.listed.contains(host)
    }

    /// The host for a new member, or `Err` if there are hosts and none is left.
    pub(super) fn next_for(&self, index: u32) -> Result<Option<Text>, ()> {
        match self.owned.get(&index).or(self.free.front()) {
            None if !self.is_empty() => Err(()),
            host => Ok(host.cloned()),
        }
    }

    /// The index has a member on this host, which [`Self::next_for`] gave it.
    pub(super) fn take(&mut self, index: u32, host: &Text) {
        if self.owned.insert(index, host.clone()).is_none() {
            self.free.pop_front();
        }
    }

    /// The index has no member. It keeps its host, unless the rules no longer have either of them.
    pub(super) fn release(&mut self, index: u32) {
        let Some(host) = self.owned.get(&index) else { return };
        let is_listed = self.is_listed(host);
        if !is_listed || index >= self.max {
            self.free.extend(self.owned.remove(&index).filter(|_| is_listed));
        }
    }
}
