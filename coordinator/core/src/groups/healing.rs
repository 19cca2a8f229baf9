//! What becomes of members that fail their checks.

use keylane_model::{GroupRule, Text};

use super::{all::GroupFact, group::Group};
use crate::decider::Decider;

/// A member that still fails after this many replacements halts its group.
const MOST_REPLACEMENTS: u32 = 3;

/// Judges a round as soon as all its checks have ended.
pub fn judge_if_complete(decider: &mut Decider, name: &Text, rule: &GroupRule) {
    let health = &decider.state().groups()[name].health;
    if health.cursor.is_none() && health.checks.is_empty() {
        judge(decider, name, rule);
    }
}

pub fn judge(decider: &mut Decider, name: &Text, rule: &GroupRule) {
    let group = &decider.state().groups()[name];
    let (Some(check), health) = (&rule.health, &group.health) else { return };
    if health.is_judged || (health.failing.is_empty() && !health.is_withheld) {
        return;
    }
    let mut passed = Vec::from_iter(group.up().iter().filter_map(|it| health.passed.get(it)));
    passed.sort_unstable();
    // Only a pass since a member began to fail shows that the check still works.
    let is_in_doubt = |since: u64| {
        let vouching = passed.len() - passed.partition_point(|&&round| round < since);
        let others = group.up().len() - vouching;
        others > 1 && others > vouching
    };
    let mut room = (rule.parallel as usize).saturating_sub(health.healing.len());
    let (mut facts, mut is_withheld, mut halt) = (Vec::new(), false, None);
    for (&index, failing) in health.failing.iter().filter(|(index, _)| can_heal(group, **index)) {
        let replaced = health.replaced(index);
        if failing.failures < check.failures {
            continue;
        } else if is_in_doubt(failing.since) {
            is_withheld = true;
        } else if replaced >= MOST_REPLACEMENTS {
            halt.get_or_insert_with(|| {
                let why = &failing.why;
                format!("member {index} still fails its check after {replaced} replacements: {why}")
            });
        } else if room > 0 && failing.failures >= check.failures << replaced {
            room -= 1;
            facts.push(GroupFact::Healing { group: name.clone(), index });
        }
    }
    if group.halted.is_some() {
        facts.clear();
    } else if let Some(why) = halt {
        facts = vec![GroupFact::Halted { group: name.clone(), why }];
    }
    facts.push(GroupFact::Judged { group: name.clone(), is_withheld });
    facts.into_iter().for_each(|fact| decider.record(fact));
}

fn can_heal(group: &Group, index: u32) -> bool {
    index < group.count && group.up().contains(&index) && !group.members[&index].condemned
}
