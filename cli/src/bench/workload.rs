//! The routes and events that several cases give to Keylane.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use keylane_model::{
    Time, header,
    view::{Query, Status},
};
use keylane_service::{
    broker::{Broker, Expect},
    client,
    clock::wall_clock,
};

use super::{
    github::Push,
    load::{self, EventRange},
    process::TIMEOUT,
    rig::Rig,
    roles::Role,
};

pub const NOTHING: &str = r#"handler = "nothing""#;

pub const PROBE: &str = "[routes.probe]\nhandler = \"probe\"\n";

pub fn routes(events: &EventRange, action: &str) -> String {
    (0..events.routes)
        .map(|route| format!("[routes.{}]\n{action}\n", events.source(route)))
        .collect()
}

pub async fn publish(broker: &Broker, events: &EventRange) -> Result<()> {
    let prefix = broker.subjects().direct("");
    let subject = |id| format!("{prefix}{}.k{}", events.source(id), events.key(id));
    load::publish(broker, events.ids.clone(), load::body(""), subject).await
}

/// Publishes them a hundred to a message, all to the first route.
pub async fn publish_bundles(broker: &Broker, events: &EventRange) -> Result<()> {
    let body = String::from_utf8(load::body("").into())?;
    let line =
        |id| format!("{{\"key\":\"k{}\",\"id\":\"{id}\",\"body\":{body}}}\n", events.key(id));
    let messages = events.ids.clone().step_by(100).map(|first| {
        let lines: String = (first..events.ids.end.min(first + 100)).map(line).collect();
        load::bundle(load::message(
            broker.subjects().direct(&events.source(0)),
            first,
            lines.into(),
        ))
    });
    load::publish_all(broker, messages).await
}

/// Publishes bodies that hold their keys, which the subjects then do not.
pub async fn publish_pushes(broker: &Broker, events: &EventRange) -> Result<()> {
    let push = Push::new();
    let messages = events.ids.clone().map(|id| {
        let subject = broker.subjects().direct(&events.source(id));
        let (subject, mut headers, body) = load::message(subject, id, push.body(events.key(id)));
        headers.insert(header::CONTENT_TYPE, "application/json");
        (subject, headers, body)
    });
    load::publish_all(broker, messages).await
}

/// Sends one event to the route `probe`, and returns how long its action took to start.
pub async fn probe(rig: &mut Rig) -> Result<Duration> {
    let (subject, sent) = (rig.broker.subjects().direct("probe"), wall_clock());
    rig.broker.store(&subject, load::body(""), Expect::Anything).await?;
    let executors =
        rig.processes.iter_mut().filter(|process| matches!(process.role, Role::Executor { .. }));
    let started =
        futures_util::future::select_all(executors.map(|it| Box::pin(it.logged(&["started"]))))
            .await
            .0?;
    Ok(Time(started["at"].as_u64().context("no time")?).since(sent))
}

/// Returns once the routes have had this many events in all, whether or not those have ended.
pub async fn admitted(rig: &Rig, count: u64) -> Result<()> {
    let start = Instant::now();
    loop {
        let routes = client::query::<Status>(&rig.broker, &Query::Status).await?.routes;
        let counts =
            routes.iter().map(|it| it.waiting + it.running + it.done + it.dead + it.skipped);
        if counts.sum::<u64>() >= count {
            return Ok(());
        }
        ensure!(start.elapsed() < 5 * TIMEOUT, "the events were not all admitted");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
