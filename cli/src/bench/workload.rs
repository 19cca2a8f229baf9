//! The routes and events that several cases give to Keylane.

use std::time::Duration;

use anyhow::{Context, Result};
use keylane_model::Time;
use keylane_service::{broker::Expect, clock::wall_clock};

use super::{
    load::{self, EventRange},
    rig::Rig,
    worker::Role,
};

pub const NOTHING: &str = r#"handler = "nothing""#;

pub const PROBE: &str = "[routes.probe]\nhandler = \"probe\"\n";

pub fn routes(events: &EventRange, action: &str) -> String {
    (0..events.routes)
        .map(|route| format!("[routes.{}]\n{action}\n", events.source(route)))
        .collect()
}

pub async fn publish(broker: &keylane_service::broker::Broker, events: &EventRange) -> Result<()> {
    let prefix = broker.subjects().direct("");
    let subject = |id| format!("{prefix}{}.k{}", events.source(id), events.key(id));
    load::publish(broker, events.ids.clone(), load::body(""), subject).await
}

/// Sends one event to the route `probe`, and returns how long its action took to start.
pub async fn probe(rig: &mut Rig) -> Result<Duration> {
    let (subject, sent) = (rig.broker.subjects().direct("probe"), wall_clock());
    rig.broker.store(&subject, load::body(""), Expect::Anything).await?;
    let executors =
        rig.workers.iter_mut().filter(|worker| matches!(worker.role, Role::Executor { .. }));
    let started =
        futures_util::future::select_all(executors.map(|it| Box::pin(it.logged(&["started"]))))
            .await
            .0?;
    Ok(Time(started["at"].as_u64().context("no time")?).since(sent))
}
