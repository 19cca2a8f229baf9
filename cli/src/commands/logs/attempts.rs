//! What the coordinator knows of the attempts that `logs` is asked for. A log cannot say that a later
//! attempt wrote nothing, or that its executor is gone.

use std::{cmp::Reverse, collections::BTreeSet};

use keylane_model::{
    Attempt, Fence, Text, Time,
    view::{EventView, KeyView, Life, Query},
};
use keylane_service::client;
use serde::de::DeserializeOwned;

use super::flags::Args;
use crate::pipeline::Pipeline;

pub(super) struct KnownAttempt {
    pub route: Text,
    pub key: Text,
    pub attempt: u32,
    pub fence: Fence,
    /// `None` while it runs.
    pub ended: Option<Time>,
    /// The end of its output, as its outcome has it.
    pub output: String,
}

#[derive(Default)]
pub(super) struct Attempts {
    /// The latest first. Of a key, only those of its unfinished events.
    pub all: Vec<KnownAttempt>,
    /// Whether the id is known at all.
    pub is_known: bool,
    /// Whether an event waits or runs.
    pub is_unfinished: bool,
}

impl Attempts {
    /// `None` if no coordinator answers.
    pub async fn ask(pipeline: &Pipeline, args: &Args) -> Option<Self> {
        let life = match (args.id.clone(), args.key.clone()) {
            (Some(id), _) => ask(pipeline, args, Query::Show { id }).await?,
            (None, key) => {
                let lane: KeyView = ask(pipeline, args, Query::Why { key: key? }).await?;
                Life { unfinished: lane.events, ..Life::default() }
            }
        };
        let is_asked = |route: &Text| args.route.as_ref().is_none_or(|own| own == route);
        let is_known = !life.unfinished.is_empty() || !life.outcomes.is_empty();
        let mut attempts = Self { is_known, ..Self::default() };
        for event in life.unfinished.into_iter().filter(|event| is_asked(&event.route)) {
            let EventView { route, key, running, earlier, .. } = event;
            attempts.is_unfinished = true;
            let running = running.map(|run| (run.attempt, run.fence, None, String::new()));
            attempts.add(route, key, earlier, running);
        }
        for outcome in life.outcomes.into_iter().filter(|outcome| is_asked(&outcome.route)) {
            let (attempt, output) =
                (outcome.attempts.unwrap_or(1), outcome.output.unwrap_or_default());
            let last = outcome.fence.map(|fence| (attempt, fence, Some(outcome.finished), output));
            attempts.add(outcome.route, outcome.key, outcome.earlier, last);
        }
        attempts.all.retain(|known| args.attempt.is_none_or(|own| own == known.attempt));
        attempts.all.sort_by_key(|known| Reverse(known.fence));
        Some(attempts)
    }

    fn add(
        &mut self,
        route: Text,
        key: Text,
        earlier: Vec<Attempt>,
        last: Option<(u32, Fence, Option<Time>, String)>,
    ) {
        let earlier =
            earlier.into_iter().map(|it| (it.attempt, it.fence, Some(it.ended), it.output));
        for (attempt, fence, ended, output) in earlier.chain(last) {
            let (route, key) = (route.clone(), key.clone());
            self.all.push(KnownAttempt { route, key, attempt, fence, ended, output });
        }
    }

    /// The latest attempt of each route, the latest first.
    pub fn latest_by_route(&self) -> Vec<&KnownAttempt> {
        let mut routes = BTreeSet::new();
        self.all.iter().filter(|known| routes.insert(&known.route)).collect()
    }

    pub fn is_running(&self, fence: Fence) -> bool {
        self.all.iter().any(|known| known.fence == fence && known.ended.is_none())
    }
}

/// Only a command that follows waits out a takeover.
async fn ask<T: DeserializeOwned>(pipeline: &Pipeline, args: &Args, query: Query) -> Option<T> {
    match args.follow {
        true => pipeline.ask(&query).await.ok(),
        false => client::query(&pipeline.broker, &query).await.ok(),
    }
}
