//! When members are checked. A check is a step that leaves its member as it is.

use keylane_model::{HealthRule, Member, Reason, Step, Text, Time};

use super::{
    all::GroupFact,
    group::{Group, MemberPhase},
    healing, reconcile,
};
use crate::{decider::Decider, lanes::record::Record, outcomes::ending::Ending, state::State};

/// How many of a group's members one step of the core looks at, so that its commit stays small.
const MEMBERS_PER_STEP: usize = 256;
/// Failed checks have outcomes, which must not pile up while HISTORY takes none.
const MOST_UNPUBLISHED: usize = 4096;

fn due(state: &State, group: &Group, rule: &HealthRule, now: Time) -> Option<Time> {
    if state.is_full() || state.unpublished().len() >= MOST_UNPUBLISHED {
        return None;
    }
    if group.health.cursor.is_some() {
        return Some(now);
    }
    group.up().first()?;
    // A round that began in the future means that the clock went back.
    Some(group.health.began.filter(|&began| began <= now).map_or(now, |began| began + rule.every))
}

pub fn deadline(state: &State, now: Time) -> Option<Time> {
    let groups = state.routes().rules().groups.iter();
    groups
        .filter_map(|(name, rule)| due(state, &state.groups()[name], rule.health.as_ref()?, now))
        .min()
}

/// Begins the rounds that are due, and goes on with those that have begun.
pub fn take_due(decider: &mut Decider, pool_of: impl Fn(&Member, Step) -> Result<Text, String>) {
    let (rules, now) = (decider.state().routes().rules().clone(), decider.now);
    for (name, rule) in &rules.groups {
        let Some(health) = &rule.health else { continue };
        let group = &decider.state().groups()[name];
        if due(decider.state(), group, health, now).is_none_or(|at| at > now) {
            continue;
        }
        if group.health.cursor.is_none() {
            healing::excuse_paused(decider, name);
            // Some checks of the last round may never run, and so judge that round now.
            healing::judge(decider, name, rule);
            decider.record(GroupFact::RoundBegun { group: name.clone() });
        }
        let group = &decider.state().groups()[name];
        let mut indexes = group.up().range(group.health.cursor.unwrap_or(0)..).copied();
        let unchecked = indexes.by_ref().take(MEMBERS_PER_STEP).filter_map(|index| {
            let member = &group.members[&index];
            let (version, host) = (member.version.clone(), member.host.clone());
            (!member.condemned && group.health.check(index).is_none()).then(|| Member {
                group: name.clone(),
                index,
                version,
                host,
            })
        });
        let (members, next) = (Vec::from_iter(unchecked), indexes.next());
        let is_templated = reconcile::has_templated_pool(rule, Step::Check);
        for member in members {
            // A check whose pool cannot be rendered is skipped. In the wrong pool it could fail a
            // healthy member.
            if let Ok(pool) = is_templated.then(|| pool_of(&member, Step::Check)).transpose() {
                reconcile::take_step(decider, member, Step::Check, Ok(pool));
            }
        }
        decider.record(GroupFact::RoundReached { group: name.clone(), next });
    }
}

/// Withdraws a check that is not running, once there is no point in it.
pub fn is_wanted(state: &State, check: &Record, member: &Member) -> Result<(), Ending> {
    let own = state.groups()[&member.group].members.get(&member.index);
    let is_wanted = own.is_some_and(|own| own.phase == MemberPhase::Up)
        && !state.routes()[check.route].removed
        // A check that was lost is dropped, since the next round repeats it. So no check ever needs
        // an executor to itself.
        && check.progress.as_ref().is_none_or(|progress| progress.losses == 0);
    is_wanted.then_some(()).ok_or_else(|| Ending::because(Reason::Superseded, "it is not needed"))
}
