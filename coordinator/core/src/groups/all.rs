//! The part of the state that holds every group.

use std::collections::BTreeMap;

use keylane_model::{Cause, Member, Reason, Rules, Seq, Step, Text, Time, stored_record};
use serde::{Deserialize, Serialize};

use super::group::{Group, GroupStatus};
use crate::outcomes::ending::Ending;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GroupFact {
    Desired {
        group: Text,
        count: u32,
        version: Text,
    },
    Resumed {
        group: Text,
    },
    /// The member is to be replaced, whatever its version.
    Condemned {
        group: Text,
        index: u32,
    },
    /// The event that is admitted next performs the step.
    Stepped {
        member: Member,
        step: Step,
    },
    Settled {
        group: Text,
    },
    RoundBegun {
        group: Text,
    },
    /// The round goes on at this index, or has reached every member.
    RoundReached {
        group: Text,
        next: Option<u32>,
    },
    /// The member is to be replaced, since it fails its checks.
    Healing {
        group: Text,
        index: u32,
    },
    /// The round's results were acted on. With `is_withheld`, too few pass to replace any member.
    Judged {
        group: Text,
        is_withheld: bool,
    },
    /// A member fails its checks, and replacing it would not help.
    Halted {
        group: Text,
        why: String,
    },
    /// The halted group goes back to its settled version.
    RolledBack {
        group: Text,
    },
    /// It has halted, settled or begun to change, which may call for a report.
    StatusChanged {
        group: Text,
        status: Option<GroupStatus>,
        report: Option<GroupReport>,
    },
    /// The report with this number becomes an event.
    Reported {
        group: Text,
        number: u64,
    },
    /// What changed it last: a signal with this lineage, or a command.
    Caused {
        group: Text,
        cause: Option<Cause>,
    },
    /// The member's check is paused, so its failures no longer count.
    Excused {
        group: Text,
        index: u32,
    },
    /// Its settled version fails without ever having passed, so `back` counts as settled again.
    Disproved {
        group: Text,
        back: Text,
    },
}

/// An `on_halted` or `on_settled` report that waits to become an event.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupReport {
    pub group: Text,
    pub source: Text,
    pub at: Time,
    /// JSON.
    pub body: String,
    pub cause: Option<Cause>,
}

stored_record!(GroupReport { group, source, at, body } optional { 1: cause });

/// Past this many reports that wait for intake, a group's new one replaces its oldest.
const MOST_REPORTS: usize = 256;

/// A group that leaves the config stays here, with its members.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    by_name: BTreeMap<Text, Group>,
    /// Checks that took a seq and ended with no outcome.
    quiet_checks: u64,
    /// Those that are still to be admitted, by number.
    reports: BTreeMap<u64, GroupReport>,
    next_report: u64,
}

stored_record!(Groups { by_name } optional { 1: quiet_checks, 2: reports, 3: next_report });

impl std::ops::Index<&str> for Groups {
    type Output = Group;

    fn index(&self, name: &str) -> &Group {
        &self.by_name[name]
    }
}

impl Groups {
    pub(crate) fn restore(by_name: BTreeMap<Text, Group>) -> Self {
        Self { by_name, ..Self::default() }
    }

    pub fn quiet_checks(&self) -> u64 {
        self.quiet_checks
    }

    pub fn reports(&self) -> &BTreeMap<u64, GroupReport> {
        &self.reports
    }

    pub fn get(&self, name: &str) -> Option<&Group> {
        self.by_name.get(name)
    }

    /// The event of the step that is under way on a key of the form `GROUP/INDEX`, or of the
    /// check on `GROUP/INDEX:health`.
    pub fn step_on(&self, key: &str) -> Option<Seq> {
        let (group, index) = key.split_once('/')?;
        let group = self.get(group)?;
        match index.strip_suffix(Step::CHECK_SUFFIX) {
            Some(index) => group.health.check(index.parse().ok()?),
            None => group.step(index.parse().ok()?),
        }
    }

    /// Adds to `touched` the steps that may no longer be wanted, or no longer held back.
    pub(crate) fn apply(
        &mut self,
        fact: &GroupFact,
        now: Time,
        next_seq: Seq,
        touched: &mut Vec<Seq>,
    ) {
        let (GroupFact::Desired { group: name, .. }
        | GroupFact::Resumed { group: name }
        | GroupFact::Condemned { group: name, .. }
        | GroupFact::Stepped { member: Member { group: name, .. }, .. }
        | GroupFact::RoundBegun { group: name }
        | GroupFact::RoundReached { group: name, .. }
        | GroupFact::Healing { group: name, .. }
        | GroupFact::Judged { group: name, .. }
        | GroupFact::Halted { group: name, .. }
        | GroupFact::RolledBack { group: name }
        | GroupFact::StatusChanged { group: name, .. }
        | GroupFact::Reported { group: name, .. }
        | GroupFact::Caused { group: name, .. }
        | GroupFact::Excused { group: name, .. }
        | GroupFact::Disproved { group: name, .. }
        | GroupFact::Settled { group: name }) = fact;
        let Some(group) = self.by_name.get_mut(name) else { return };
        match fact {
            GroupFact::Desired { count, version, .. } => group.desire(*count, version),
            GroupFact::Resumed { .. } => group.resume(),
            GroupFact::Condemned { index, .. } => group.condemn(*index),
            GroupFact::Stepped { member, step } => {
                touched.extend(group.health.check(member.index));
                return group.begin(member, *step, next_seq);
            }
            GroupFact::RoundBegun { .. } => return group.health.begin_round(now),
            GroupFact::RoundReached { next, .. } => {
                group.health.cursor = *next;
                return;
            }
            GroupFact::Healing { index, .. } => group.heal(*index),
            GroupFact::Judged { is_withheld, .. } => {
                (group.health.is_judged, group.health.is_withheld) = (true, *is_withheld);
                return;
            }
            GroupFact::Halted { why, .. } => group.halted = Some(why.clone()),
            GroupFact::RolledBack { .. } => group.roll_back(),
            GroupFact::StatusChanged { status, report, .. } => {
                group.status = *status;
                group.is_rollback_told |= *status == Some(GroupStatus::Settled);
                return report.iter().for_each(|report| self.queue(report));
            }
            GroupFact::Reported { number, .. } => return drop(self.reports.remove(number)),
            GroupFact::Settled { .. } => return group.settle(),
            GroupFact::Caused { cause, .. } => return group.cause.clone_from(cause),
            GroupFact::Excused { index, .. } => return group.health.forget_results(*index),
            GroupFact::Disproved { back, .. } => {
                (group.settled_version, group.health.fallback) = (Some(back.clone()), None);
            }
        }
        touched.extend(group.steps());
    }

    fn queue(&mut self, report: &GroupReport) {
        if self.reports.len() >= MOST_REPORTS
            && let Some((&oldest, _)) = self.reports.iter().find(|(_, it)| it.group == report.group)
        {
            self.reports.remove(&oldest);
        }
        self.reports.insert(self.next_report, report.clone());
        self.next_report += 1;
    }

    /// Returns whether the check has an outcome. Adds to `touched` the step that waited for it.
    pub(crate) fn end_check(
        &mut self,
        member: &Member,
        ending: &Ending,
        output: &str,
        touched: &mut Vec<Seq>,
    ) -> bool {
        if let Some(group) = self.by_name.get_mut(&member.group) {
            group.end_check(member.index, ending, output);
            touched.extend(group.step(member.index));
        }
        let has_outcome = !matches!(ending.reason, None | Some(Reason::Superseded));
        self.quiet_checks += u64::from(!has_outcome);
        has_outcome
    }

    pub(crate) fn configure(&mut self, rules: &Rules) {
        for (name, rule) in &rules.groups {
            self.by_name.entry(name.clone()).or_insert_with(|| Group::new(rule)).configure(rule);
        }
        for (name, group) in &mut self.by_name {
            if !rules.groups.contains_key(name) {
                group.health.clear();
            }
        }
    }

    /// `may_have_run` says whether the step's action may have run.
    pub(crate) fn end_step(
        &mut self,
        member: &Member,
        ending: &Ending,
        may_have_run: bool,
        output: &str,
    ) {
        if let Some(group) = self.by_name.get_mut(&member.group) {
            group.end(member.index, ending, may_have_run, output);
        }
    }

    pub(crate) fn rebuild(&mut self) {
        self.by_name.values_mut().for_each(Group::rebuild);
    }

    pub(crate) fn derived(&self) -> impl PartialEq + std::fmt::Debug {
        Vec::from_iter(self.by_name.values().map(Group::derived))
    }

    /// The events of all steps under way, checks included.
    pub(crate) fn steps(&self) -> impl Iterator<Item = Seq> {
        self.by_name.values().flat_map(|it| it.steps().chain(it.health.checks.values().copied()))
    }
}
