//! What becomes of members that fail their checks.

use keylane_model::{GroupRule, Step, Text};

use super::{all::GroupFact, group::Group};
use crate::{decider::Decider, state::State};

/// A member that still fails after this many replacements halts its group.
const MOST_REPLACEMENTS: u32 = 3;

/// Judges a round as soon as all its checks have ended.
pub fn judge_if_complete(decider: &mut Decider, name: &Text, rule: &GroupRule) {
    let health = &decider.state().groups()[name].health;
    if health.cursor.is_none() && health.checks.is_empty() {
        judge(decider, name, rule);
    }
}

/// Whether a pause keeps the member from being checked.
pub fn is_check_paused(state: &State, name: &str, index: u32) -> bool {
    let (routes, check) = (state.routes(), state.groups()[name].health.check(index));
    state.lanes().is_paused(&format!("{name}/{index}{}", Step::CHECK_SUFFIX))
        || routes.find(&Step::Check.route(name)).is_some_and(|id| routes[id].paused)
        || check.and_then(|seq| state.lanes().event(seq)).is_some_and(|it| state.is_paused(it))
}

/// Forgets the failures of members whose check is paused, since no pass could clear them.
pub fn excuse_paused(decider: &mut Decider, name: &Text) {
    let state = decider.state();
    let failing = state.groups()[name].health.failing.keys().copied();
    for index in Vec::from_iter(failing.filter(|&index| is_check_paused(state, name, index))) {
        decider.record(GroupFact::Excused { group: name.clone(), index });
    }
}

pub fn judge(decider: &mut Decider, name: &Text, rule: &GroupRule) {
    let group = &decider.state().groups()[name];
    let (Some(check), health) = (&rule.health, &group.health) else { return };
    if health.is_judged || (health.failing.is_empty() && !health.is_withheld) {
        return;
    }
    let is_checked = |index: &u32| !is_check_paused(decider.state(), name, *index);
    let checked = Vec::from_iter(group.up().iter().copied().filter(is_checked));
    let mut passed = Vec::from_iter(checked.iter().filter_map(|it| health.passed.get(it)));
    passed.sort_unstable();
    // Only a pass since a member began to fail shows that the check still works.
    let is_in_doubt = |since: u64| {
        let vouching = passed.len() - passed.partition_point(|&&round| round < since);
        let others = checked.len() - vouching;
        others > 1 && others > vouching
    };
    let mut room = (rule.parallel as usize).saturating_sub(health.healing.len());
    let (mut facts, mut is_withheld, mut halt) = (Vec::new(), false, None);
    let is_settled = group.settled_version.as_ref() == Some(&group.version);
    let (is_on_trial, is_held) =
        (!is_settled || health.fallback.is_some(), group.is_rollout_held());
    let mut back = None;
    let judged = health.failing.iter().filter(|(it, _)| can_heal(group, **it) && is_checked(it));
    for (&index, failing) in judged {
        let is_current = group.members[&index].version == group.version;
        let replaced = health.replaced(index);
        if failing.failures < check.failures {
            continue;
        } else if is_current && (is_on_trial || (is_held && is_in_doubt(failing.since))) {
            // The version is the likely fault, or else its rollout would wait for ever.
            halt.get_or_insert_with(|| {
                format!("member {index} fails its check at {}: {}", group.version, failing.why)
            });
            back = health.fallback.clone().filter(|_| is_settled && group.rolled_back.is_none());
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
        facts.extend(back.map(|back| GroupFact::Disproved { group: name.clone(), back }));
    }
    facts.push(GroupFact::Judged { group: name.clone(), is_withheld });
    facts.into_iter().for_each(|fact| decider.record(fact));
}

fn can_heal(group: &Group, index: u32) -> bool {
    index < group.count && group.up().contains(&index) && !group.members[&index].condemned
}
