//! The lines of `status` that say what needs attention.

use keylane_model::{
    Text,
    view::{ApprovalView, PauseView, Status},
    wire::Target,
};

use crate::commands::{group, limits};
use crate::output::describe::{self, age, count};

/// The most rows printed of each long list: keys, fights and incidents.
pub(super) const SHOWN: usize = 5;

pub(super) fn some_of(names: &[Text]) -> String {
    let more = if names.len() > SHOWN { ", …" } else { "" };
    names[..names.len().min(SHOWN)].join(", ") + more
}

pub(super) fn concerns(status: &Status) -> Vec<String> {
    let mut concerns = status.warnings.clone();
    for ApprovalView { id, key, route, until, remedy, .. } in status.approvals.iter().take(SHOWN) {
        let left = describe::span(until.since(status.now));
        concerns.push(format!(
            "{id:?} awaits approval for key {key:?} on {route}, and expires in {left}; `{remedy}`"
        ));
    }
    if status.awaiting_approval > SHOWN as u64 {
        let more = status.awaiting_approval - SHOWN as u64;
        concerns.push(format!("{more} more await approval; see `keylane keys`"));
    }
    for pool in status.pools.iter().filter(|pool| pool.executors == 0 && pool.runnable > 0) {
        let events = count(pool.runnable, "event");
        concerns.push(match &*pool.pool {
            "_unknown" => {
                format!("{events} for pools that never had an executor; see `keylane keys`")
            }
            name => format!("{events} for an empty pool; start `keylane executor --pool {name}`"),
        });
    }
    if status.held > 0 {
        let (held, keys) = (count(status.held, "key"), some_of(&status.held_keys));
        concerns.push(format!(
            "{held} held ({keys}); `keylane why KEY` says whether each needs `keylane unlock`"
        ));
    }
    if status.blocked > 0 {
        let blocked = count(status.blocked, "key");
        concerns.push(format!("{blocked} blocked by a failure; see `keylane keys`"));
    }
    let mut breakers = status.limits.iter().filter_map(limits::concern);
    concerns.extend(breakers.by_ref().take(SHOWN));
    if breakers.next().is_some() {
        concerns.push("more breakers are open; see `keylane limits`".into());
    }
    for own in &status.groups {
        let name = &own.name;
        concerns.extend(
            group::concerns(own)
                .map(|what| format!("the group {name} {what}; see `keylane group status {name}`")),
        );
    }
    let is_key = |pause: &&PauseView| matches!(pause.selection.clone().into(), Target::Key(_));
    let (keys, others): (Vec<_>, Vec<_>) = status.pauses.iter().partition(is_key);
    let shown = others.into_iter().chain(keys.iter().copied().take(SHOWN));
    concerns.extend(shown.map(|it| format!("{}; `{}` ends that", describe::pause(it), it.remedy)));
    if keys.len() > SHOWN {
        concerns.push("more keys are paused; `keylane status --json` lists them".into());
    }
    // A coordinator of release 0.1 knows only what is paused.
    for route in status.routes.iter().filter(|route| route.paused && status.pauses.is_empty()) {
        concerns.push(format!("route {:?} is paused; see `keylane resume`", route.route));
    }
    if status.pauses.is_empty() && !status.paused_keys.is_empty() {
        concerns.push(format!("paused: {}; see `keylane resume`", some_of(&status.paused_keys)));
    }
    if status.dead > 0 {
        concerns.push(format!("{}; see `keylane dead list`", count(status.dead, "dead letter")));
    }
    for service in status.services.iter().filter(|service| service.config_differs) {
        let (kind, name) = (&service.service, &service.name);
        concerns.push(format!("the config of {kind} {name} differs from the one in force"));
    }
    let mut fights: Vec<_> = status.fights.iter().collect();
    fights.sort_by_key(|fight| std::cmp::Reverse(fight.last));
    for fight in fights.into_iter().take(SHOWN) {
        concerns.push(format!(
            "{} ago: {} fought over {} on {}; {} skipped",
            age(fight.last),
            some_of(&fight.writers),
            fight.key,
            fight.route,
            count(fight.skipped, "event")
        ));
    }
    let mut incidents: Vec<_> = status.incidents.iter().collect();
    incidents.sort_by_key(|incident| std::cmp::Reverse(incident.at));
    let latest = incidents.into_iter().take(SHOWN);
    concerns
        .extend(latest.map(|incident| format!("{} ago: {}", age(incident.at), incident.detail)));
    concerns
}
