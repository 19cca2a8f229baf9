//! The executor: its actions, its slots and its leases.

mod batches;
mod commands;
#[cfg(target_os = "linux")]
mod fencing;
mod follow_ups;
mod http;
mod in_doubt;
mod inputs;
mod killers;
mod leases;
mod library;
mod logs;
mod publish;
mod reply_to;
mod results;
mod slots;
#[cfg(target_os = "linux")]
mod state_lock;
#[cfg(target_os = "linux")]
mod stopping;
#[cfg(target_os = "linux")]
mod survivors;
mod traces;
mod workers;

use std::ops::Deref;

use keylane_tests::{Broker, Outcome, OutcomeKind, Pipeline, Process, Reason, eventually};
use serde_json::Value;

/// `sh hold.sh NAME` notes its pid, and runs until the test lets it go or the folder is gone.
const HOLD: &str = r#"echo $$ >"$1.tmp" && mv "$1.tmp" "$1.pid"
while [ -e hold.sh ] && [ ! -e "$1.go" ]; do sleep 0.05; done
"#;

/// Long enough to be kept on an overloaded machine, short enough to wait out.
const SHORT_LEASE: &str = "lease = \"4s\"\n";

/// A pipeline with its broker and a coordinator.
struct Rig {
    pipeline: Pipeline,
    broker: Broker,
    coordinator: Process,
}

impl Deref for Rig {
    type Target = Pipeline;

    fn deref(&self) -> &Pipeline {
        &self.pipeline
    }
}

impl Rig {
    async fn new(config: &str) -> Self {
        let broker = Broker::start().await;
        let pipeline = Pipeline::new(&broker.url(), config).await;
        pipeline.write("hold.sh", HOLD);
        let coordinator = pipeline.coordinator().await;
        Self { pipeline, broker, coordinator }
    }

    async fn with_executor(config: &str) -> (Self, Process) {
        let rig = Self::new(config).await;
        let executor = rig.executor("first").await;
        (rig, executor)
    }

    /// Sends an event whose key and id are both `id`, and waits for its outcome.
    async fn outcome_of(&self, source: &str, id: &str, body: impl Into<bytes::Bytes>) -> Outcome {
        self.publish(source, id, id, body).await;
        self.outcome(id).await
    }

    /// Waits until `hold.sh NAME` runs.
    async fn held(&self, name: &str) -> Pid {
        let file = format!("{name}.pid");
        Pid(eventually(&file, || async { self.read(&file).trim().parse() }).await)
    }

    /// Waits until `why` has an obstacle of this kind for the key, and returns its detail.
    async fn obstacle(&self, key: &str, kind: &str) -> String {
        eventually(kind, || async {
            let why = self.run(&["why", key, "--json"]).await;
            let obstacle = serde_json::from_str::<Value>(&why.stdout)
                .map(|why| why["events"][0]["obstacle"].clone())
                .unwrap_or_default();
            match obstacle["detail"].as_str() {
                Some(detail) if obstacle["kind"] == kind => Ok(detail.to_owned()),
                _ => Err(obstacle.clone()),
            }
        })
        .await
    }

    fn let_go(&self, name: &str) {
        self.write(&format!("{name}.go"), "");
    }
}

/// A process that an action started.
#[derive(Clone, Copy, Debug)]
struct Pid(u32);

impl Pid {
    fn field(self, name: &str) -> String {
        let mut ps = std::process::Command::new("ps");
        ps.args(["-o", &format!("{name}="), "-p", &self.0.to_string()]);
        String::from_utf8_lossy(&ps.output().unwrap().stdout).trim().into()
    }

    fn is_alive(self) -> bool {
        !matches!(self.field("stat").as_bytes(), [] | [b'Z', ..])
    }

    #[cfg(target_os = "linux")]
    fn parent(self) -> Self {
        Self(self.field("ppid").parse().unwrap())
    }

    async fn gone(self) {
        eventually(&format!("{self:?} to end"), || async { !self.is_alive() }).await;
    }
}

/// Returns its output.
#[track_caller]
fn expect_done(outcome: &Outcome) -> &str {
    assert_eq!(outcome.outcome, OutcomeKind::Done, "{outcome:?}");
    outcome.output.as_deref().unwrap_or_default()
}

#[track_caller]
fn expect_failed(outcome: &Outcome, attempts: u32, detail: &str) {
    assert_eq!(
        (outcome.reason, outcome.attempts),
        (Some(Reason::Failed), Some(attempts)),
        "{outcome:?}"
    );
    assert!(outcome.detail.as_ref().is_some_and(|own| own.contains(detail)), "{outcome:?}");
}
