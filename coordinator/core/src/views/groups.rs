//! A group and its members.

use keylane_model::{
    Text,
    view::{GroupView, HealthView, MemberView, VersionCount},
};

use super::Views;
use crate::groups::{
    group::{Group, MemberPhase},
    healing::is_check_paused,
};

impl Views<'_> {
    fn health(&self, name: &str, group: &Group, index: u32) -> HealthView {
        let (health, failing) = (&group.health, group.health.failing.get(&index));
        let obstacle = || Some(self.obstacle(health.check(index)?)?.detail);
        HealthView {
            state: String::from(match failing {
                Some(_) => "failing",
                None if is_check_paused(self.state, name, index) => "unchecked",
                None if health.passed.contains_key(&index) => "passing",
                None => "unchecked",
            }),
            failures: failing.map_or(0, |it| it.failures),
            replaced: health.replaced(index),
            detail: failing.map(|it| it.why.clone()).or_else(obstacle),
        }
    }

    pub fn group(&self, name: &Text, members: usize) -> Option<GroupView> {
        let group = self.state.groups().get(name)?;
        let rule = self.state.routes().rules().groups.get(name);
        let is_checked = rule.is_some_and(|rule| rule.health.is_some());
        let failing = group.health.failing.len() as u32;
        let members = group.members.iter().take(members).map(|(&index, member)| MemberView {
            index,
            version: member.version.clone(),
            host: member.host.clone(),
            state: String::from(match member.phase {
                MemberPhase::Starting(_) => "starting",
                MemberPhase::Up => "up",
                MemberPhase::Stopping(_) => "stopping",
                MemberPhase::Failed => "failed",
            }),
            obstacle: group.step(index).and_then(|seq| self.obstacle(seq)),
            output: (group.step(index))
                .and_then(|seq| self.state.lanes().event(seq)?.progress.as_ref())
                .map(|progress| progress.last.output.clone())
                .filter(|output| !output.is_empty()),
            health: (is_checked && member.phase == MemberPhase::Up)
                .then(|| self.health(name, group, index)),
        });
        Some(GroupView {
            name: name.clone(),
            count: group.count,
            version: group.version.clone(),
            settled: group.is_settled(),
            ready: group.ready(),
            halted: group.halted.clone(),
            halted_output: group.halted_output.clone(),
            settled_version: group.settled_version.clone(),
            members: members.collect(),
            up: (group.up_by_version().into_iter()).map(|(version, members)| VersionCount { version, members }).collect(),
            failing,
            healing_withheld: (group.health.is_withheld && failing > 0).then(|| {
                "most members do not pass their check, so the check may be at fault and none is replaced".into()
            }),
            rolled_back: group.rolled_back.clone(),
        })
    }
}
