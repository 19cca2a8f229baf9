//! Changes a group's desired count and version. Signals and commands change only that, so none has
//! to be refused during a rollout.

use std::cmp::Ordering;

use keylane_model::{Cause, Reason, Text, plan::Signal, text, wire::Scale};

use super::all::GroupFact;
use crate::{decider::Decider, outcomes::ending::Ending};

/// Whether a request changed anything, and what it did in words.
pub struct Desired {
    pub changed: bool,
    pub message: String,
}

/// Performs a route's `group` action, and returns how its event ends.
pub fn signal(decider: &mut Decider, name: &Text, signal: &Signal, cause: Cause) -> Ending {
    match desire(decider, name, signal.scale, signal.deploy.as_ref(), Some(cause)) {
        Ok(Desired { message, .. }) => Ending { reason: None, detail: Some(message) },
        Err(why) => Ending::because(Reason::Invalid, why),
    }
}

pub fn desire(
    decider: &mut Decider,
    name: &Text,
    scale: Option<Scale>,
    deploy: Option<&Text>,
    cause: Option<Cause>,
) -> Result<Desired, String> {
    let state = decider.state();
    let rule = state.routes().rules().groups.get(name).ok_or_else(|| unknown(name))?;
    if deploy.is_some_and(|version| !text::is_key(version)) {
        return Err("a version is 1 to 1024 bytes of text".into());
    }
    let group = &state.groups()[name];
    let (mut count, mut told) = (group.count, Vec::new());
    // A member beyond a lowered `max` may have no host to start on, which would stall a rollout.
    let is_outside = !(rule.min..=rule.max).contains(&count);
    if let Some(scale) = scale.or(is_outside.then_some(Scale::By(0))) {
        let asked = match scale {
            Scale::By(delta) => i64::from(count).saturating_add(delta),
            Scale::To(count) => count,
        };
        count = asked.min(rule.max.into()).max(rule.min.into()) as u32;
        let clamped = match i64::from(count).cmp(&asked) {
            Ordering::Less => format!(" (clamped to max, from {asked})"),
            Ordering::Greater => format!(" (clamped to min, from {asked})"),
            Ordering::Equal => String::new(),
        };
        told.push(format!("count {} -> {count}{clamped}", group.count));
    }
    let version = deploy.unwrap_or(&group.version).clone();
    told.extend(deploy.map(|version| format!("version {} -> {version}", group.version)));
    let changed = count != group.count || version != group.version;
    let halted = group.halted.is_some();
    let is_held_back = halted || group.rolled_back.is_some();
    if changed {
        decider.record(GroupFact::Desired { group: name.clone(), count, version });
    }
    let resumed = is_held_back && deploy.is_some();
    if resumed {
        decider.record(GroupFact::Resumed { group: name.clone() });
    }
    if changed || resumed {
        note_cause(decider, name, cause);
    }
    told.extend(halted.then(|| if resumed { "going on" } else { "still halted" }.to_owned()));
    Ok(Desired { changed: changed || resumed, message: format!("{name}: {}", told.join(", ")) })
}

/// A report can lead to the next signal, and only their lineage shows that loop (P7).
pub fn note_cause(decider: &mut Decider, name: &Text, cause: Option<Cause>) {
    let state = decider.state();
    let rule = state.routes().rules().groups.get(name);
    let cause = cause.filter(|_| rule.is_some_and(|rule| rule.reports_to().next().is_some()));
    if state.groups()[name].cause != cause {
        decider.record(GroupFact::Caused { group: name.clone(), cause });
    }
}

pub fn unknown(name: &str) -> String {
    format!("there is no group {name:?}; add it under [groups] in the coordinator's config")
}
