//! Each route rule through the binary, and across a takeover.

mod approvals;
mod breakers;
mod busy_keys;
mod groups;
mod ids;
mod intake;
mod interrupts;
mod joins;
mod limits;
mod lineage;
mod many_events;
mod pacing;
mod reloads;
mod replays;
mod tenants;
mod together;

use std::ops::Deref;

use keylane_tests::{Broker, Pipeline, Process, Services, eventually};

/// A running pipeline whose coordinator the test can replace.
struct Rig {
    pipeline: Pipeline,
    services: Services,
    _broker: Broker,
}

/// A route that calls the receiver.
fn route(name: &str, rules: &str) -> String {
    format!("[routes.{name}]\nhttp = {{ url = '$RECEIVER/{name}' }}\n{rules}\n")
}

/// Events that each have a key of their own, which is also their id: `PREFIX0` and up.
fn apart(prefix: &str, count: usize) -> impl Iterator<Item = (String, String)> {
    (0..count).map(move |number| (format!("{prefix}{number}"), format!("{prefix}{number}")))
}

fn config(parts: &[String]) -> String {
    format!("takeover = '500ms'\n{}", parts.concat())
}

impl Rig {
    async fn start(parts: &[String]) -> Self {
        let broker = Broker::start().await;
        let pipeline = Pipeline::new(&broker.url(), &config(parts)).await;
        Self { services: pipeline.start_all().await, pipeline, _broker: broker }
    }

    async fn take_over(&mut self) {
        let standby = self.coordinator().await;
        self.services.coordinator.kill().await;
        eventually("the standby to be active", || async { standby.is_active() }).await;
        self.services.coordinator = standby;
    }

    fn processes(&self) -> [&Process; 3] {
        [&self.services.ingest, &self.services.coordinator, &self.services.executor]
    }

    /// Each is an id and how it ended, such as `a:done`; waits for them.
    async fn expect(&self, endings: &str) {
        for ending in endings.split(' ') {
            let (id, expected) = ending.rsplit_once(':').unwrap();
            let outcome = self.outcome(id).await;
            assert_eq!(outcome.reason.map_or("done", |it| it.as_str()), expected, "{outcome:?}");
        }
    }

    /// Waits until the key's last event has this obstacle.
    async fn waits_for(&self, key: &str, obstacle: &str) {
        eventually(&format!("{key} to wait for {obstacle}"), || async {
            let why = self.json(&["why", key]).await;
            let last = why["events"].as_array().and_then(|events| events.last());
            if last.is_some_and(|it| it["obstacle"]["kind"] == obstacle) {
                Ok(())
            } else {
                Err(why)
            }
        })
        .await;
    }

    /// The ids of a route's calls.
    fn ran(&self, route: &str) -> Vec<String> {
        let calls = self.receiver().calls_where(|call| call.route == route);
        calls.iter().map(|call| call.id.clone()).collect()
    }
}

impl Deref for Rig {
    type Target = Pipeline;

    fn deref(&self) -> &Pipeline {
        &self.pipeline
    }
}
