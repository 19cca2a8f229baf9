//! A group's state in words.

use keylane_model::view::{GroupView, HealthView};

use crate::output::{
    self,
    describe::{count, with_last_line},
};

/// Why it is halted, if it is.
pub(super) fn halted(group: &GroupView) -> Option<String> {
    Some(with_last_line(group.halted.as_ref()?, group.halted_output.as_deref()))
}

pub(super) fn state(group: &GroupView) -> String {
    match halted(group) {
        Some(why) => format!("halted: {why}"),
        None if group.failing > 0 => format!("unhealthy: {} failing", group.failing),
        None if group.settled && group.rolled_back.is_some() => "rolled back".into(),
        None if group.rolled_back.is_some() => "rolling back".into(),
        None if group.settled => "settled".into(),
        None => "changing".into(),
    }
}

/// What an operator should know of it, each to follow "the group NAME".
pub fn concerns(group: &GroupView) -> impl Iterator<Item = String> {
    let failing = (group.failing > 0).then(|| {
        let withheld = group.healing_withheld.as_ref().map(|why| format!(": {why}"));
        format!("has {}{}", count(group.failing, "failing member"), withheld.unwrap_or_default())
    });
    let rolled_back = group.rolled_back.as_ref().map(|why| format!("was rolled back {why}"));
    [halted(group).map(|why| format!("is halted: {why}")), rolled_back, failing]
        .into_iter()
        .flatten()
}

/// How many members are up, and how many at each version if some are not at the desired one.
fn up(group: &GroupView) -> (u32, Option<String>) {
    if group.up.iter().all(|it| it.version == group.version) {
        return (group.ready, None);
    }
    let each =
        Vec::from_iter(group.up.iter().map(|it| format!("{} at {}", it.members, it.version)));
    (group.up.iter().map(|it| it.members).sum(), Some(each.join(", ")))
}

pub(super) fn health(health: &HealthView) -> String {
    let mut parts = vec![match health.failures {
        0 => health.state.clone(),
        failures => format!("failing ({failures} in a row)"),
    }];
    parts.extend(
        (health.replaced > 0).then(|| format!("replaced {}", count(health.replaced, "time"))),
    );
    parts.join(", ") + &health.detail.as_ref().map(|it| format!(": {it}")).unwrap_or_default()
}

pub(super) fn summary(group: &GroupView) -> String {
    let GroupView { name, count, version, .. } = group;
    match up(group) {
        (up, None) => format!("{name}: {up} of {count} up at {version}"),
        (up, Some(each)) => format!("{name}: {up} of {count} up ({each}), wants {version}"),
    }
}

pub(super) fn next_steps(name: &str) -> String {
    format!("go on with `keylane group replace {name} INDEX`, `deploy` or `rollback`")
}

pub fn table(groups: &[GroupView]) {
    let rows = groups.iter().map(|group| {
        let (up, each) = up(group);
        let each = each.map(|each| format!(" ({each})")).unwrap_or_default();
        let up = format!("{up}/{}{each}", group.count);
        [group.name.to_string(), up, group.version.to_string(), state(group)]
    });
    output::table(["GROUP", "UP", "VERSION", "STATE"], rows);
}
