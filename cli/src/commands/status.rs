//! `status`: the whole pipeline, with what needs attention first.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use keylane_model::{
    Text,
    view::{ApprovalView, PauseView, Query, ServiceView, Status},
    wire::Target,
};

use super::{group, limits};
use crate::{
    args::{Format, Global},
    output::{
        self, Tone,
        describe::{self, age, count},
    },
    pipeline::Pipeline,
};

/// The most rows printed of each long list: keys, fights and incidents.
const SHOWN: usize = 5;

pub async fn run(global: &Global, format: Format) -> Result<()> {
    let status: Status = Pipeline::connect(global).await?.ask(&Query::Status).await?;
    if format.json {
        return output::json(&status);
    }
    let Status { name, waiting, running, dead, .. } = &status;
    let counts = format!(": {running} running, {waiting} waiting, {dead} dead");
    output::toned(&[(Tone::Strong, name), (Tone::Plain, &counts)]);
    output::field("active", &status.coordinator);
    let coordinators = status.services.iter().filter(|it| it.service == "coordinator");
    for standby in coordinators.filter(|it| *it.name != *status.coordinator).take(SHOWN) {
        output::field("standby", &standby.name);
    }
    for (version, services) in versions(&status) {
        output::field("version", format!("{version}: {}", some_of(&services)));
    }
    if let Some(oldest) = status.oldest_waiting {
        output::field(
            "oldest",
            format!("waiting for {}", describe::span(status.now.since(oldest))),
        );
    }
    if status.unread > 0 {
        output::field("inbox", format!("{} not yet read", count(status.unread, "message")));
    }
    if let Some(held) = status.ids.window_held_seconds {
        let (ids, cap, rate) = (status.remembered_ids, status.ids.cap, status.ids.per_second);
        let held = describe::span(Duration::from_secs(held));
        output::field("ids", format!("{ids} of {cap}; at {rate:.1} a second, that holds {held}"));
    }
    let share = |bytes: u64, cap: u64| (100 * u128::from(bytes)).checked_div(cap.into());
    let shares = status.storage.iter().filter_map(|own| Some((share(own.bytes, own.cap)?, own)));
    if let Some((percent, fullest)) = shares.max_by_key(|(percent, _)| *percent)
        && percent >= 50
    {
        output::field("storage", format!("{} is {percent}% full", fullest.stream));
    }
    section(&status.stalls, |stalls| {
        for stall in stalls {
            let since = describe::span(status.now.since(stall.since));
            output::toned(&[(Tone::Caution, &format!("! stalled for {since}: {}", stall.cause))]);
            output::line(format!("  cure: {}", stall.cure));
        }
    });
    section(&concerns(&status), |concerns| {
        concerns
            .iter()
            .for_each(|concern| output::toned(&[(Tone::Caution, &format!("! {concern}"))]));
    });
    tables(&status);
    Ok(())
}

/// The services of each version. A coordinator of the first release knows no versions.
fn versions(status: &Status) -> BTreeMap<&str, Vec<Text>> {
    let mut versions = BTreeMap::<&str, Vec<Text>>::new();
    for ServiceView { service, name, version, .. } in &status.services {
        if let Some(version) = version {
            versions.entry(version).or_default().push(format!("{service} {name}").into());
        }
    }
    versions
}

fn section<T>(rows: &[T], print: impl FnOnce(&[T])) {
    if !rows.is_empty() {
        output::line("");
        print(rows);
    }
}

fn some_of(names: &[Text]) -> String {
    let more = if names.len() > SHOWN { ", …" } else { "" };
    names[..names.len().min(SHOWN)].join(", ") + more
}

fn concerns(status: &Status) -> Vec<String> {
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

fn tables(status: &Status) {
    section(&status.routes, |routes| {
        let rows = routes.iter().map(|route| {
            let marks = [(route.paused, " (paused)"), (route.removed, " (removed)")];
            let marks: String =
                marks.iter().filter(|(set, _)| *set).map(|(_, mark)| *mark).collect();
            [
                format!("{}{marks}", route.route),
                route.source.to_string(),
                route.running.to_string(),
                route.waiting.to_string(),
                route.done.to_string(),
                route.skipped.to_string(),
                route.dead.to_string(),
            ]
        });
        output::table(["ROUTE", "SOURCE", "RUNNING", "WAITING", "DONE", "SKIPPED", "DIED"], rows);
    });
    section(&status.pools, |pools| {
        let rows = pools.iter().map(|pool| {
            let of = pool.slots.map(|slots| format!("/{slots}")).unwrap_or_default();
            [pool.pool.to_string(), format!("{}{of}", pool.executors), pool.runnable.to_string()]
        });
        output::table(["POOL", "EXECUTORS", "RUNNABLE"], rows);
    });
    section(&status.slots, |slots| {
        let rows = slots.iter().map(|slot| {
            let running = match slot.room {
                0 => format!("{}, draining", slot.running),
                room => format!("{}/{room}", slot.running),
            };
            [
                slot.name.to_string(),
                slot.pool.to_string(),
                slot.slot.to_string(),
                running,
                age(slot.since),
            ]
        });
        output::table(["EXECUTOR", "POOL", "SLOT", "RUNNING", "FOR"], rows);
    });
    section(&status.groups, group::table);
    section(&status.schedules, |schedules| {
        let rows = schedules.iter().map(|own| {
            let next = own.next.map_or("never".into(), describe::moment);
            [own.source.to_string(), own.cron.clone(), own.timezone.clone(), next]
        });
        output::table(["SCHEDULE", "CRON", "TIMEZONE", "NEXT"], rows);
    });
}
