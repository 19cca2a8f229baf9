//! What flow control costs at a large size, and how long a small tenant waits beside a flood.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{
    check::History,
    flags::Load,
    load::{self, EventRange},
    report::{Row, median},
    rig::Rig,
    roles::Role,
    workload::{self, NOTHING, PROBE},
};

const MANY: u64 = 100_000;
const FEW: u64 = 1_000;
const MANY_ROUTES: u64 = 2_000;
const FEW_ROUTES: u64 = 20;
const PROBES: usize = 21;
/// Longer than a slow action, so that no probe waits for the one before it.
const BETWEEN_PROBES: Duration = Duration::from_millis(20);
const FLOOD_CONCURRENCY: u32 = 16;

/// Every event has a key of its own, and all wait before the executors start, so that every tenant
/// competes at once.
pub async fn tenants(rig: &mut Rig, load: &Load) -> Result<Vec<Row>> {
    let count = load.events(MANY);
    let events = EventRange { ids: 0..count, keys: count, routes: 1 };
    let mut cost = async |tenants: u64| {
        let tenant = format!("tenant = \"{{{{ (id | int) % {tenants} }}}}\"");
        start_coordinator(rig, &format!("[routes.r0]\n{NOTHING}\n{tenant}")).await?;
        let (mut history, before) = (History::follow(&rig.broker).await?, rig.cpu());
        workload::publish(&rig.broker, &events).await?;
        workload::admitted(rig, count).await?;
        tokio::try_join!(
            rig.start_executors(load.executors, load.concurrency),
            history.expect(&events)
        )?;
        micros_each(rig, before, count)
    };
    let few = cost(load.events(FEW)).await?;
    let row = Row::new(format!("CPU for an event, {count} tenants"), "us", cost(count).await?);
    Ok(vec![row.beside("a hundredth of the tenants", few)])
}

/// Measures events that no limit holds back, beside others that wait for an hour.
pub async fn limits(rig: &mut Rig, load: &Load) -> Result<Vec<Row>> {
    let by_value = "[limits.hourly]\nper = '{{ key }}'\nrate = '1/h'\n\
                    [routes.held0]\nlimits = ['hourly']\nhandler = 'nothing'\n";
    let by_route = |routes| {
        String::from_iter(
            (0..routes).map(|n| format!("[routes.held{n}]\nrate = '1/h'\n{NOTHING}\n")),
        )
    };
    let [many, few, many_routes, few_routes] =
        [MANY, FEW, MANY_ROUTES, FEW_ROUTES].map(|usual| load.events(usual));
    let mut cost = async |config: &str, held: u64, routes: u64| {
        start_coordinator(rig, &format!("{config}[routes.r0]\n{NOTHING}")).await?;
        rig.start_executors(load.executors, load.concurrency).await?;
        let mut history = History::follow(&rig.broker).await?;
        // Of each key's two events the first runs, and the second waits.
        let subject =
            |id| rig.broker.subjects().direct(&format!("held{}.h{}", id % routes, id % held));
        let send = load::publish(&rig.broker, 0..2 * held, load::body(""), subject);
        tokio::try_join!(send, history.read(held, |_| Ok(())))?;
        workload::admitted(rig, 2 * held).await?;

        let events = EventRange { ids: 0..load.events(MANY), keys: load.keys.into(), routes: 1 };
        let before = rig.cpu();
        tokio::try_join!(workload::publish(&rig.broker, &events), history.expect(&events))?;
        micros_each(rig, before, events.count())
    };
    let row = |what: String, cost| Row::new(format!("CPU for an event, beside {what}"), "us", cost);
    Ok(vec![
        row(format!("{many} blocked values"), cost(by_value, many, 1).await?)
            .beside("a hundredth of the values", cost(by_value, few, 1).await?),
        row(
            format!("{many_routes} blocked routes"),
            cost(&by_route(many_routes), many_routes, many_routes).await?,
        )
        .beside(
            "a hundredth of the routes",
            cost(&by_route(few_routes), few_routes, few_routes).await?,
        ),
    ])
}

/// The flood and the probes share a route's pool, and the flood keeps every executor full.
pub async fn flood(rig: &mut Rig, load: &Load) -> Result<Vec<Row>> {
    let config =
        format!("[routes.r0]\ntenant = 'large'\nhandler = 'slow'\n{PROBE}\ntenant = 'small'");
    start_coordinator(rig, &config).await?;
    rig.start_executors(load.executors, FLOOD_CONCURRENCY).await?;
    let idle = median_wait(rig).await?;
    let count = load.events(50_000);
    workload::publish(&rig.broker, &EventRange { ids: 0..count, keys: count, routes: 1 }).await?;
    workload::admitted(rig, count + PROBES as u64).await?;
    let title = format!("A small tenant's wait, beside a flood on {count} keys");
    Ok(vec![Row::new(title, "ms", median_wait(rig).await?).beside("no flood", idle)])
}

async fn median_wait(rig: &mut Rig) -> Result<f64> {
    let mut waits = Vec::new();
    for _ in 0..PROBES {
        tokio::time::sleep(BETWEEN_PROBES).await;
        waits.push(workload::probe(rig).await?.as_secs_f64() * 1e3);
    }
    median(waits).context("there was no probe")
}

async fn start_coordinator(rig: &mut Rig, config: &str) -> Result<()> {
    rig.reset().await?;
    rig.configure(config)?;
    rig.start(Role::Coordinator).await.map(drop)
}

fn micros_each(rig: &Rig, before: Option<Duration>, events: u64) -> Result<f64> {
    let (before, after) =
        before.zip(rig.cpu()).context("CPU time can be measured only on Linux")?;
    Ok((after - before).as_secs_f64() * 1e6 / events as f64)
}
