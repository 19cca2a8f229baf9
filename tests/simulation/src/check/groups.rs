//! A group: the signals folded in order, and the members that really exist.

use std::collections::{BTreeMap, BTreeSet};

use keylane_core::State;
use keylane_model::{
    GroupRule, Member, Reason, Seq, Text,
    wire::{GroupCommand, Scale},
};

use super::Action;
use crate::workload::{config::GROUP, payload::Payload};

#[derive(Default)]
pub struct Group {
    /// `None` if the config has no group.
    rule: Option<GroupRule>,
    count: u32,
    version: Text,
    settled_version: Option<Text>,
    halted: bool,
    /// Those that the journal knows to be up.
    up: BTreeSet<u32>,
    /// Wanted members that were stopped for a rollout, and are not up again.
    taken_down: BTreeSet<u32>,
    /// From the beginning of a start until a stop has succeeded.
    members: BTreeMap<u32, Existing>,
    /// The host of each index, while it stays listed.
    hosts: BTreeMap<u32, Text>,
    /// Whether the last `replace` counts, which depends on what the core still calls a member.
    maybe_resumed: bool,
    is_rolled_back: bool,
    /// Failed checks in a row.
    failures: BTreeMap<u32, u32>,
    /// Checks that ended with no outcome.
    pub quiet_checks: u64,
}

struct Existing {
    member: Member,
    start: Seq,
    healthy: bool,
}

fn is_start(route: &str) -> bool {
    route.ends_with(":start")
}

pub fn is_check(route: &str) -> bool {
    route.ends_with(":health")
}

impl Group {
    pub fn configure(&mut self, rule: &GroupRule) {
        if self.rule.replace(rule.clone()).is_none() {
            (self.count, self.version) = (rule.count, rule.version.clone());
        }
        self.hosts.retain(|_, host| rule.hosts.contains(host));
    }

    pub fn signal(&mut self, scales: bool, payload: &Payload) {
        self.command(&match scales {
            true => GroupCommand::Scale(Scale::By(payload.scale as i64)),
            false => GroupCommand::Deploy(format!("v{}", payload.value).into()),
        });
    }

    pub fn command(&mut self, command: &GroupCommand) {
        let Some(rule) = &self.rule else { return };
        match command {
            GroupCommand::Scale(scale) => {
                let asked = match *scale {
                    Scale::By(delta) => i64::from(self.count) + delta,
                    Scale::To(count) => count,
                };
                self.count = asked.clamp(rule.min.into(), rule.max.into()) as u32;
                self.taken_down.split_off(&self.count);
            }
            GroupCommand::Deploy(version) => (self.version, self.halted) = (version.clone(), false),
            GroupCommand::Rollback => {
                if let Some(version) = self.settled_version.clone() {
                    self.command(&GroupCommand::Deploy(version));
                }
            }
            GroupCommand::Replace(_) => self.maybe_resumed = true,
        }
    }

    pub fn resumed(&mut self) {
        self.halted &= !self.maybe_resumed;
        self.is_rolled_back = false;
    }

    pub fn healing(&self, index: u32) {
        let health = self.rule.as_ref().and_then(|rule| rule.health.as_ref());
        let needed = health.expect("health: a replacement without checks").failures;
        let failures = self.failures.get(&index).copied().unwrap_or(0);
        assert!(failures >= needed, "health: member {index} is replaced after {failures} failures");
        assert!(!self.halted, "health: member {index} is replaced while halted");
    }

    pub fn gave_up(&mut self) {
        assert!(!self.failures.is_empty(), "health: a halt although no member fails");
        self.halted = true;
    }

    pub fn disproved(&mut self, back: &Text) {
        assert!(self.halted && !self.is_rolled_back, "health: a version is given up for no reason");
        assert_ne!(*back, self.version, "health: a version gives way to itself");
        self.settled_version = Some(back.clone());
    }

    pub fn rolled_back(&mut self) {
        let is_asked = self.rule.as_ref().is_some_and(|rule| rule.rollback);
        assert!(is_asked && self.halted, "rollback: nothing calls for it");
        let back = self.settled_version.clone().expect("rollback: it has never settled");
        assert_ne!(back, self.version, "rollback: it goes back twice");
        (self.version, self.halted, self.is_rolled_back) = (back, false, true);
    }

    pub fn settled(&mut self) {
        self.is_as_desired();
        self.settled_version = Some(self.version.clone());
    }

    pub fn agrees_with(&mut self, state: &State) {
        self.maybe_resumed = false;
        let Some(group) = state.groups().get(GROUP) else { return };
        let found = (group.count, &group.version, group.halted.is_some());
        assert_eq!(found, (self.count, &self.version, self.halted), "group: not the signals' fold");
    }

    pub fn dispatched(&mut self, route: &str, member: &Member) {
        let Member { index, version, host, .. } = member;
        let rule = self.rule.as_ref().expect("group: a step without a group");
        if is_check(route) {
            return assert!(
                self.up.contains(index),
                "health: member {index} is checked, but not up"
            );
        }
        assert!(!self.halted, "group: member {index} is acted on while halted");
        if is_start(route) {
            let listed = host.as_ref().is_none_or(|host| rule.hosts.contains(host));
            let wanted = *index < self.count && *version == self.version && listed;
            assert!(wanted, "group: {member:?} is started, but not wanted");
            if let Some(host) = host {
                let own = self.hosts.entry(*index).or_insert(host.clone());
                assert_eq!(own, host, "group: member {index} changed its host");
            }
        } else if self.up.contains(index) && *index < self.count {
            self.taken_down.insert(*index);
            let down = &self.taken_down;
            assert!(down.len() <= rule.parallel as usize, "group: {down:?} are down at once");
        }
    }

    pub fn step_ended(&mut self, route: &str, member: &Member, reason: Option<Reason>) {
        match reason {
            None if is_check(route) => drop(self.failures.remove(&member.index)),
            Some(Reason::Failed) if is_check(route) => {
                *self.failures.entry(member.index).or_default() += 1;
            }
            Some(_) if is_check(route) => {}
            None if is_start(route) => {
                self.failures.remove(&member.index);
                self.up.insert(member.index);
                self.taken_down.remove(&member.index);
            }
            None => drop(self.up.remove(&member.index)),
            // A stop is withdrawn only if it never ran.
            Some(Reason::Superseded) if !is_start(route) => {
                self.taken_down.remove(&member.index);
            }
            Some(Reason::Superseded) => {}
            Some(_) if is_start(route) && self.is_rolled_back && member.version != self.version => {
            }
            Some(_) => self.halted = true,
        }
    }

    pub fn action_started(&mut self, action: &Action) {
        let Some(member) = &action.member else { return };
        let existing = self.members.get_mut(&member.index);
        if is_check(&action.route) {
            let is_up = existing.is_some_and(|it| it.healthy && it.member == *member);
            return assert!(is_up, "health: {member:?} is checked while it starts or stops");
        }
        if !is_start(&action.route) {
            if let Some(existing) = existing {
                assert_eq!(existing.member, *member, "group: a stop names another member");
                existing.healthy = false;
            }
            return;
        }
        let free = existing.is_none_or(|existing| existing.start == action.seq);
        assert!(free, "group: index {} gets a second member", member.index);
        let mut others = self.members.values().filter(|it| it.member.index != member.index);
        let shares = member.host.is_some() && others.any(|it| it.member.host == member.host);
        assert!(!shares, "group: two members share {:?}", member.host);
        let existing = Existing { member: member.clone(), start: action.seq, healthy: false };
        self.members.insert(member.index, existing);
    }

    pub fn action_succeeded(&mut self, action: &Action) {
        let Some(member) = action.member.as_ref().filter(|_| !is_check(&action.route)) else {
            return;
        };
        match is_start(&action.route) {
            true => drop(self.members.entry(member.index).and_modify(|it| it.healthy = true)),
            false => drop(self.members.remove(&member.index)),
        }
    }

    pub fn is_as_desired(&self) {
        let hosts = self.rule.as_ref().map_or(&[][..], |rule| &rule.hosts);
        assert!(self.members.keys().copied().eq(0..self.count), "group: not 0 to {}", self.count);
        for Existing { member, healthy, .. } in self.members.values() {
            let listed = member.host.as_ref().is_none_or(|host| hosts.contains(host));
            assert!(
                *healthy && listed && member.version == self.version,
                "group: {member:?} remains"
            );
        }
    }
}
