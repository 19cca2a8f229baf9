//! `status`: the whole pipeline, with what needs attention first.

mod concerns;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use keylane_model::{
    Text,
    view::{Query, ServiceView, Status},
};

use self::concerns::{SHOWN, concerns, some_of};
use super::group;
use crate::{
    args::{Format, Global},
    output::{
        self, Tone,
        describe::{self, age, count},
    },
    pipeline::Pipeline,
};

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
