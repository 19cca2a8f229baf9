//! A group's state. Each index has at most one member, and each member at most one step under way.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use keylane_model::{GroupRule, Member, Reason, Seq, Step, Text};
use serde::{Deserialize, Serialize};

use crate::core::state::Ending;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Group {
    pub count: u32,
    pub version: Text,
    pub settled_version: Option<Text>,
    pub halted: Option<String>,
    /// Authoritative; the sets below index it, so that no step scans the group.
    pub members: BTreeMap<u32, MemberState>,
    /// Indexes below the count that have no member.
    pub(super) absent: BTreeSet<u32>,
    pub(super) starting: BTreeSet<u32>,
    pub(super) up: BTreeSet<u32>,
    /// Those that are up, but not as desired.
    pub(super) outdated: BTreeSet<u32>,
    pub(super) stopping: BTreeSet<u32>,
    pub(super) failed: BTreeSet<u32>,

    max: u32,
    listed_hosts: BTreeSet<Text>,
    /// An index keeps its host while it has no member, too.
    own_hosts: BTreeMap<u32, Text>,
    free_hosts: VecDeque<Text>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberState {
    pub version: Text,
    pub host: Option<Text>,
    pub presence: Presence,
    /// To be replaced whatever its version.
    pub condemned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Presence {
    Starting(Seq),
    Up,
    Stopping(Seq),
    /// Half started or half stopped: down, but only a stop frees its index.
    Failed,
}

impl Group {
    pub fn new(rule: &GroupRule) -> Self {
        let mut group = Self::default();
        group.desire(rule.count, &rule.version);
        group
    }

    pub fn configure(&mut self, rule: &GroupRule) {
        (self.max, self.listed_hosts) = (rule.max, rule.hosts.iter().cloned().collect());
        for index in Vec::from_iter(self.own_hosts.keys().copied()) {
            self.release_host(index);
        }
        let owned: BTreeSet<&Text> = self.own_hosts.values().collect();
        self.free_hosts = rule.hosts.iter().filter(|host| !owned.contains(host)).cloned().collect();
        self.find_outdated();
    }

    pub fn desire(&mut self, count: u32, version: &Text) {
        self.absent.split_off(&count);
        self.absent.extend((self.count..count).filter(|index| !self.members.contains_key(index)));
        self.count = count;
        if self.version != *version {
            self.version = version.clone();
            self.find_outdated();
        }
    }

    pub fn resume(&mut self) {
        self.halted = None;
    }

    pub fn settle(&mut self) {
        self.settled_version = Some(self.version.clone());
    }

    pub fn condemn(&mut self, index: u32) {
        if let Some(member) = self.members.get(&index).cloned() {
            self.set(index, Some(MemberState { condemned: true, ..member }));
        }
    }

    pub fn begin(&mut self, member: &Member, step: Step, seq: Seq) {
        let Member { index, version, host, .. } = member.clone();
        let (presence, condemned) = match step {
            Step::Start => (Presence::Starting(seq), false),
            Step::Stop => (Presence::Stopping(seq), self.members[&index].condemned),
        };
        if let Some(host) = &host
            && self.own_hosts.insert(index, host.clone()).is_none()
        {
            self.free_hosts.pop_front();
        }
        self.set(index, Some(MemberState { version, host, presence, condemned }));
    }

    /// `touched` says whether the step's action may have run.
    pub fn end(&mut self, index: u32, ending: &Ending, touched: bool) {
        let Some(member) = self.members.get(&index).cloned() else { return };
        let starting = matches!(member.presence, Presence::Starting(_));
        let presence = match ending.reason {
            None => starting.then_some(Presence::Up),
            Some(Reason::Superseded) if touched => Some(Presence::Failed),
            Some(Reason::Superseded) => (!starting).then_some(Presence::Up),
            Some(reason) => {
                let step = if starting { "start" } else { "stop" };
                let why = ending.detail.as_deref().unwrap_or(reason.as_str());
                self.halted =
                    Some(format!("member {index} failed to {step} at {}: {why}", member.version));
                Some(Presence::Failed)
            }
        };
        let condemned = member.condemned || presence == Some(Presence::Failed);
        self.set(index, presence.map(|presence| MemberState { presence, condemned, ..member }));
        self.release_host(index);
    }

    /// The events that perform the steps under way.
    pub fn steps(&self) -> impl Iterator<Item = Seq> {
        self.starting.iter().chain(&self.stopping).filter_map(|&index| self.step(index))
    }

    pub fn step(&self, index: u32) -> Option<Seq> {
        match self.members.get(&index)?.presence {
            Presence::Starting(seq) | Presence::Stopping(seq) => Some(seq),
            Presence::Up | Presence::Failed => None,
        }
    }

    pub fn is_settled(&self) -> bool {
        let count = self.count as usize;
        self.halted.is_none()
            && self.absent.is_empty()
            && self.outdated.is_empty()
            && (self.members.len(), self.up.len()) == (count, count)
    }

    /// Members that are up as desired.
    pub fn ready(&self) -> u32 {
        let extra = |set: &BTreeSet<u32>| set.len() - set.range(self.count..).count();
        (extra(&self.up) - extra(&self.outdated)) as u32
    }

    pub(super) fn is_as_desired(&self, member: &MemberState) -> bool {
        // A member from before there were hosts stays where it is.
        let placed = member.host.as_ref().is_none_or(|host| self.listed_hosts.contains(host));
        placed && member.version == self.version && !member.condemned
    }

    /// The host for a new member, or `Err` if there are hosts and none is left.
    pub(super) fn host_for(&self, index: u32) -> Result<Option<Text>, ()> {
        match self.own_hosts.get(&index).or(self.free_hosts.front()) {
            None if !self.listed_hosts.is_empty() => Err(()),
            host => Ok(host.cloned()),
        }
    }

    fn release_host(&mut self, index: u32) {
        let Some(host) = self.own_hosts.get(&index) else { return };
        let listed = self.listed_hosts.contains(host);
        if !self.members.contains_key(&index) && (!listed || index >= self.max) {
            self.free_hosts.extend(self.own_hosts.remove(&index).filter(|_| listed));
        }
    }

    fn find_outdated(&mut self) {
        let up = self.up.iter().copied();
        self.outdated = up.filter(|index| !self.is_as_desired(&self.members[index])).collect();
    }

    fn set(&mut self, index: u32, member: Option<MemberState>) {
        let Self { absent, starting, up, outdated, stopping, failed, .. } = self;
        for set in [absent, starting, up, outdated, stopping, failed] {
            set.remove(&index);
        }
        let Some(member) = member else {
            self.members.remove(&index);
            self.absent.extend((index < self.count).then_some(index));
            return;
        };
        if member.presence == Presence::Up && !self.is_as_desired(&member) {
            self.outdated.insert(index);
        }
        let set = match member.presence {
            Presence::Starting(_) => &mut self.starting,
            Presence::Up => &mut self.up,
            Presence::Stopping(_) => &mut self.stopping,
            Presence::Failed => &mut self.failed,
        };
        set.insert(index);
        self.members.insert(index, member);
    }
}
