//! Tells ingests which of their bridges have a route, so that none reads into dead letters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures_util::StreamExt;
use keylane_config::routing::Routing;
use keylane_model::{
    Rules, Text,
    live::{BridgeRoutes, Presence},
};
use tokio::sync::watch;

use crate::{context::Context, outbox::publish};

/// How many bridges are remembered, to be told of new rules at once. Others hear within a second.
const REMEMBERED: usize = 1000;

/// Answers each announcement that names bridges, and answers again when the rules change.
pub async fn answer(
    context: Arc<Context>,
    mut routing: watch::Receiver<Arc<Routing>>,
) -> anyhow::Result<()> {
    let subjects = context.broker.subjects();
    let mut presences = context.broker.client().subscribe(subjects.presence()).await?;
    let mut known = BTreeSet::new();
    loop {
        let sources = tokio::select! {
            Ok(()) = routing.changed() => Vec::from_iter(std::mem::take(&mut known)),
            Some(message) = presences.next() => {
                let presence = serde_json::from_slice::<Presence>(&message.payload);
                presence.map(|presence| presence.bridges).unwrap_or_default()
            }
            else => return Ok(()),
        };
        if sources.is_empty() {
            continue;
        }
        known.extend(sources.iter().take(REMEMBERED - known.len()).cloned());
        let routing = routing.borrow().clone();
        // A new pipeline's first leader has no rules for a moment, and then there is no verdict.
        let judged = sources.into_iter().filter(|_| routing.has_any_route());
        let routed: BTreeMap<Text, bool> =
            judged.map(|source| (source.clone(), routing.has_route_for(&source))).collect();
        let json = serde_json::to_vec(&BridgeRoutes { routed }).expect("plain data");
        publish::best_effort(&context, subjects.bridge_routes(), json.into()).await;
    }
}

/// For `status`: a warning for each bridge that waits for a route.
pub fn warnings<'a>(services: impl Iterator<Item = &'a Presence>, rules: &Rules) -> Vec<String> {
    let mut waiting: BTreeSet<&Text> = services.flat_map(|service| &service.bridges).collect();
    if !waiting.is_empty() {
        rules
            .routes
            .values()
            .flat_map(|route| route.sources())
            .for_each(|it| _ = waiting.remove(it));
    }
    let warning = |source| {
        format!(
            "the bridge {source} waits, since the rules in force have no route for that source; \
             add one to the coordinator's config"
        )
    };
    waiting.into_iter().map(warning).collect()
}
