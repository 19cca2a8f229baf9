//! The part of the state that holds every group.

use std::collections::BTreeMap;

use keylane_model::{Member, Rules, Seq, Step, Text, stored_record};
use serde::{Deserialize, Serialize};

use super::group::Group;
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
}

/// A group that leaves the config stays here, with its members.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    by_name: BTreeMap<Text, Group>,
}

stored_record!(Groups { by_name });

impl std::ops::Index<&str> for Groups {
    type Output = Group;

    fn index(&self, name: &str) -> &Group {
        &self.by_name[name]
    }
}

impl Groups {
    pub(crate) fn restore(by_name: BTreeMap<Text, Group>) -> Self {
        Self { by_name }
    }

    pub fn get(&self, name: &str) -> Option<&Group> {
        self.by_name.get(name)
    }

    /// The event of the step that is under way on a key of the form `GROUP/INDEX`.
    pub fn step_on(&self, key: &str) -> Option<Seq> {
        let (group, index) = key.split_once('/')?;
        self.get(group)?.step(index.parse().ok()?)
    }

    /// Adds to `touched` the steps that may no longer be wanted, or no longer held back.
    pub(crate) fn apply(&mut self, fact: &GroupFact, next_seq: Seq, touched: &mut Vec<Seq>) {
        let (GroupFact::Desired { group: name, .. }
        | GroupFact::Resumed { group: name }
        | GroupFact::Condemned { group: name, .. }
        | GroupFact::Stepped { member: Member { group: name, .. }, .. }
        | GroupFact::Settled { group: name }) = fact;
        let Some(group) = self.by_name.get_mut(name) else { return };
        match fact {
            GroupFact::Desired { count, version, .. } => group.desire(*count, version),
            GroupFact::Resumed { .. } => group.resume(),
            GroupFact::Condemned { index, .. } => group.condemn(*index),
            GroupFact::Stepped { member, step } => return group.begin(member, *step, next_seq),
            GroupFact::Settled { .. } => return group.settle(),
        }
        touched.extend(group.steps());
    }

    pub(crate) fn configure(&mut self, rules: &Rules) {
        for (name, rule) in &rules.groups {
            self.by_name.entry(name.clone()).or_insert_with(|| Group::new(rule)).configure(rule);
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

    /// The events of all steps under way.
    pub(crate) fn steps(&self) -> impl Iterator<Item = Seq> {
        self.by_name.values().flat_map(Group::steps)
    }
}
