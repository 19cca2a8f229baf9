//! A group's state. Each index has at most one member, and each member at most one step under way.

use std::collections::{BTreeMap, BTreeSet};

use keylane_model::{Cause, GroupRule, Member, Reason, Safeguard, Seq, Step, Text, stored_record};
use serde::{Deserialize, Serialize};

use super::{health::Health, hosts::Hosts};
use crate::outcomes::ending::Ending;

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub count: u32,
    pub version: Text,
    pub settled_version: Option<Text>,
    pub halted: Option<String>,
    /// The end of the output of the action that halted it.
    pub halted_output: Option<String>,
    pub members: BTreeMap<u32, MemberState>,
    hosts: Hosts,
    pub health: Health,
    /// What failed, from a rollback that it made by itself until the next deploy.
    pub rolled_back: Option<String>,
    /// The status that its reports last saw. `None` if it makes no reports.
    pub status: Option<GroupStatus>,
    /// It has settled since its last rollback, so later reports leave the rollback out.
    pub is_rollback_told: bool,
    /// The lineage of the signal that last changed it, which its reports pass on.
    pub cause: Option<Cause>,

    // These index the members, so that no step scans the group.
    /// Indexes below the count that have no member.
    absent: BTreeSet<u32>,
    starting: BTreeSet<u32>,
    up: BTreeSet<u32>,
    /// Those that are up, but not as desired.
    outdated: BTreeSet<u32>,
    stopping: BTreeSet<u32>,
    failed: BTreeSet<u32>,
}

stored_record!(
    Group { count, version, members, hosts }
    optional {
        1: settled_version, 2: halted, 3: halted_output, 4: health, 5: rolled_back, 6: status,
        7: is_rollback_told, 8: cause,
    }
    derived { absent, starting, up, outdated, stopping, failed }
);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupStatus {
    Changing,
    Settled,
    Halted,
}

#[derive(Clone, Debug)]
pub struct MemberState {
    pub version: Text,
    pub host: Option<Text>,
    pub phase: MemberPhase,
    /// To be replaced whatever its version.
    pub condemned: bool,
}

stored_record!(MemberState { version, phase } optional { 1: host, 2: condemned });

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MemberPhase {
    Starting(Seq),
    Up,
    Stopping(Seq),
    /// Half started or half stopped: down, but only a stop frees its index.
    Failed,
}

impl Group {
    pub(crate) fn restore(
        (count, version): (u32, Text),
        settled_version: Option<Text>,
        halted: Option<String>,
        members: BTreeMap<u32, MemberState>,
        hosts: Hosts,
    ) -> Self {
        Self { count, version, settled_version, halted, members, hosts, ..Self::default() }
    }

    pub(super) fn new(rule: &GroupRule) -> Self {
        let mut group = Self::default();
        group.desire(rule.count, &rule.version);
        group
    }

    pub(super) fn configure(&mut self, rule: &GroupRule) {
        self.hosts.configure(rule, |index| self.members.contains_key(&index));
        self.find_outdated();
        if rule.health.is_none() {
            self.health.clear();
        }
    }

    pub(super) fn desire(&mut self, count: u32, version: &Text) {
        if self.is_settled() {
            self.rolled_back = None;
        }
        self.unsettle();
        self.health.healing.split_off(&count);
        self.health.relapses.split_off(&count);
        self.absent.split_off(&count);
        self.absent.extend((self.count..count).filter(|index| !self.members.contains_key(index)));
        self.count = count;
        if self.version != *version {
            self.version = version.clone();
            self.health.relapses.clear();
            self.find_outdated();
        }
    }

    pub(super) fn resume(&mut self) {
        if self.halted.is_some() {
            self.health.relapses.clear();
            self.status = self.status.map(|_| GroupStatus::Changing);
        }
        (self.halted, self.halted_output, self.rolled_back) = (None, None, None);
    }

    fn unsettle(&mut self) {
        if self.status == Some(GroupStatus::Settled) {
            self.status = Some(GroupStatus::Changing);
        }
    }

    pub(super) fn roll_back(&mut self) {
        let (Some(why), Some(back)) = (&self.halted, self.settled_version.clone()) else { return };
        let told = format!("from {}, since {why}", self.version);
        self.desire(self.count, &back);
        self.resume();
        (self.rolled_back, self.is_rollback_told) = (Some(told), false);
    }

    pub(super) fn heal(&mut self, index: u32) {
        // No signal asked for this, so what it leads to begins a new lineage.
        self.cause = None;
        self.health.heal(index);
        self.condemn(index);
        if !Safeguard::StopFirst.holds() {
            self.set(index, None);
        }
    }

    /// A check counts only if it ran, and only while its member is up.
    pub(super) fn end_check(&mut self, index: u32, ending: &Ending, output: &str) {
        self.health.checks.remove(&index);
        if !self.up.contains(&index) || self.health.round == 0 {
            return;
        }
        match ending.reason {
            None => {
                self.health.pass(index);
                if self.settled_version.as_ref() == Some(&self.members[&index].version) {
                    self.health.fallback = None;
                }
            }
            Some(Reason::Failed) => {
                self.health.fail(index, ending.detail.as_deref().unwrap_or("it failed"), output);
            }
            Some(_) => {}
        }
    }

    pub(super) fn settle(&mut self) {
        let before = self.settled_version.replace(self.version.clone());
        let is_unproven = self.health.round > 0 && self.health.passed.is_empty();
        let fallback = self.health.fallback.take().or(before);
        self.health.fallback = fallback.filter(|it| is_unproven && *it != self.version);
    }

    pub(super) fn condemn(&mut self, index: u32) {
        if let Some(member) = self.members.get(&index).cloned() {
            self.set(index, Some(MemberState { condemned: true, ..member }));
        }
    }

    pub(super) fn begin(&mut self, member: &Member, step: Step, seq: Seq) {
        let Member { index, version, host, .. } = member.clone();
        let (phase, condemned) = match step {
            Step::Start => (MemberPhase::Starting(seq), false),
            Step::Stop => (MemberPhase::Stopping(seq), self.members[&index].condemned),
            Step::Check => return self.health.checks.extend([(index, seq)]),
        };
        self.unsettle();
        if let Some(host) = &host {
            self.hosts.take(index, host);
        }
        self.set(index, Some(MemberState { version, host, phase, condemned }));
    }

    /// `may_have_run` says whether the step's action may have run.
    pub(super) fn end(&mut self, index: u32, ending: &Ending, may_have_run: bool, output: &str) {
        let Some(member) = self.members.get(&index).cloned() else { return };
        let starting = matches!(member.phase, MemberPhase::Starting(_));
        let phase = match ending.reason {
            None => starting.then_some(MemberPhase::Up),
            Some(Reason::Superseded) if may_have_run => Some(MemberPhase::Failed),
            Some(Reason::Superseded) => (!starting).then_some(MemberPhase::Up),
            // The start was under way when the rollback began, so its failure must not halt the
            // rollback.
            Some(_) if starting && self.rolled_back.is_some() && member.version != self.version => {
                Some(MemberPhase::Failed)
            }
            Some(reason) => {
                let step = if starting { "start" } else { "stop" };
                let why = ending.detail.as_deref().unwrap_or(reason.as_str());
                self.halted =
                    Some(format!("member {index} failed to {step} at {}: {why}", member.version));
                self.halted_output = (!output.is_empty()).then(|| output.into());
                Some(MemberPhase::Failed)
            }
        };
        if phase != Some(MemberPhase::Up) {
            self.health.forget_results(index);
        } else if starting && self.health.healing.remove(&index) {
            self.health.is_judged = false;
        }
        let condemned = member.condemned || phase == Some(MemberPhase::Failed);
        self.set(index, phase.map(|phase| MemberState { phase, condemned, ..member }));
        if phase.is_none() {
            self.hosts.release(index);
        }
    }

    /// A member that was stopped to be replaced counts as absent, so it starts before another one
    /// stops. That way a rollout never takes down more than `parallel` members.
    pub(super) fn next_step(&self, name: &Text, parallel: u32) -> Option<(Member, Step)> {
        if self.halted.is_some() || self.starting.len() + self.stopping.len() >= parallel as usize {
            return None;
        }
        let stop = |&index: &u32| {
            let old = &self.members[&index];
            let (version, host) = (old.version.clone(), old.host.clone());
            (Member { group: name.clone(), index, version, host }, Step::Stop)
        };
        let start = |&index: &u32| {
            let (version, host) = (self.version.clone(), self.hosts.next_for(index).ok()?);
            Some((Member { group: name.clone(), index, version, host }, Step::Start))
        };
        // The highest index leaves first, so wait for it if it is still starting.
        let extra =
            self.up.last().filter(|&top| *top >= self.count && Some(top) > self.starting.last());
        // A member that is down anyway goes before one that serves.
        let sick = self.health.healing.iter().find(|index| self.outdated.contains(index));
        let outdated = || {
            let failing = || self.health.failing.keys().find(|it| self.is_due_for_replacing(**it));
            let next = sick.or_else(|| match self.is_rollout_held() {
                true => self.outdated.iter().find(|index| self.members[index].condemned),
                false => failing().or(self.outdated.first()),
            });
            next.filter(|&&low| low < self.count && self.absent.is_empty())
        };
        (self.failed.first().map(stop))
            .or_else(|| self.absent.first().and_then(start))
            .or_else(|| extra.or_else(outdated).map(stop))
    }

    fn is_due_for_replacing(&self, index: u32) -> bool {
        index < self.count && self.outdated.contains(&index)
    }

    /// Whether the rollout waits because a member at the new version fails its checks.
    pub(super) fn is_rollout_held(&self) -> bool {
        let is_current = |index: &u32| self.up.contains(index) && !self.outdated.contains(index);
        self.outdated.first().is_some_and(|&low| low < self.count)
            && self.health.failing.range(..self.count).any(|(index, _)| is_current(index))
    }

    /// Withdraws a step that is no longer wanted. A stop that may have run must finish.
    pub fn check_step(&self, index: u32, may_have_run: bool) -> Result<(), Ending> {
        let member = &self.members[&index];
        let should_run = index < self.count && self.is_as_desired(member);
        let wanted = match member.phase {
            // A start from before there were hosts is begun again, with one.
            MemberPhase::Starting(_) => {
                should_run && (member.host.is_some() || self.hosts.is_empty())
            }
            MemberPhase::Stopping(_) | MemberPhase::Up | MemberPhase::Failed => {
                may_have_run || !should_run
            }
        };
        wanted
            .then_some(())
            .ok_or_else(|| Ending::because(Reason::Superseded, "the desired state changed"))
    }

    /// The events that perform the steps under way.
    pub fn steps(&self) -> impl Iterator<Item = Seq> {
        self.starting.iter().chain(&self.stopping).filter_map(|&index| self.step(index))
    }

    pub fn step(&self, index: u32) -> Option<Seq> {
        match self.members.get(&index)?.phase {
            MemberPhase::Starting(seq) | MemberPhase::Stopping(seq) => Some(seq),
            MemberPhase::Up | MemberPhase::Failed => None,
        }
    }

    pub fn is_settled(&self) -> bool {
        let count = self.count as usize;
        self.halted.is_none()
            && self.absent.is_empty()
            && self.outdated.is_empty()
            && self.health.failing.is_empty()
            && (self.members.len(), self.up.len()) == (count, count)
    }

    pub fn up(&self) -> &BTreeSet<u32> {
        &self.up
    }

    /// How many members are up at each version, and not failing their checks.
    pub fn up_by_version(&self) -> BTreeMap<Text, u32> {
        if self.is_settled() {
            return (self.count > 0)
                .then(|| (self.version.clone(), self.count))
                .into_iter()
                .collect();
        }
        let mut counts = BTreeMap::new();
        for (index, member) in &self.members {
            if member.phase == MemberPhase::Up && !self.health.failing.contains_key(index) {
                *counts.entry(member.version.clone()).or_default() += 1;
            }
        }
        counts
    }

    /// Members that are up as desired, and not failing their checks.
    pub fn ready(&self) -> u32 {
        let extra = |set: &BTreeSet<u32>| set.len() - set.range(self.count..).count();
        let failing = self.health.failing.range(..self.count).map(|(index, _)| index);
        let failing = failing.filter(|it| self.up.contains(it) && !self.outdated.contains(it));
        (extra(&self.up) - extra(&self.outdated) - failing.count()) as u32
    }

    fn is_as_desired(&self, member: &MemberState) -> bool {
        // A member from before there were hosts stays where it is.
        let placed = member.host.as_ref().is_none_or(|host| self.hosts.is_listed(host));
        placed && member.version == self.version && !member.condemned
    }

    pub(super) fn rebuild(&mut self) {
        (self.starting, self.up, self.outdated, self.stopping, self.failed) = Default::default();
        self.absent = (0..self.count).collect();
        for (index, member) in std::mem::take(&mut self.members) {
            self.set(index, Some(member));
        }
    }

    pub(super) fn derived(&self) -> [&BTreeSet<u32>; 6] {
        [&self.absent, &self.starting, &self.up, &self.outdated, &self.stopping, &self.failed]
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
        if member.phase == MemberPhase::Up && !self.is_as_desired(&member) {
            self.outdated.insert(index);
        }
        let set = match member.phase {
            MemberPhase::Starting(_) => &mut self.starting,
            MemberPhase::Up => &mut self.up,
            MemberPhase::Stopping(_) => &mut self.stopping,
            MemberPhase::Failed => &mut self.failed,
        };
        set.insert(index);
        self.members.insert(index, member);
    }
}
