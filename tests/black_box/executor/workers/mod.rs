//! The `worker` action, with a Python worker that does what each event's body says.

mod lifetime;
mod misbehaviour;
mod protocol;

use std::ops::Deref;

use keylane_tests::{Outcome, Process, eventually, python};
use serde_json::{Value, json};

use super::{Pid, Rig, expect_done};

/// A rig with an executor, and `worker.py` in its folder.
struct WorkerRig {
    rig: Rig,
    executor: Process,
    python: String,
}

impl Deref for WorkerRig {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl WorkerRig {
    /// In `config`, `$WORKER` stands for the program and its first argument. `None` skips the test.
    async fn new(config: &str) -> Option<Self> {
        let python = python("json")?;
        let rig = Rig::new(&with_worker(config, &python)).await;
        rig.write("worker.py", include_str!("worker.py"));
        let executor = rig.executor("first").await;
        Some(Self { rig, executor, python })
    }

    fn reload(&self, config: &str) {
        self.configure(&with_worker(config, &self.python));
    }

    /// Sends an event to `job` whose key and id are both `id`.
    async fn tell(&self, id: &str, steps: &[&str]) {
        self.publish("job", id, id, json!({ "do": steps }).to_string()).await;
    }

    async fn outcome_after(&self, id: &str, steps: &[&str]) -> Outcome {
        self.tell(id, steps).await;
        self.outcome(id).await
    }

    /// The line that the worker got for an event.
    fn line(&self, id: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{id}.json"))).unwrap()
    }

    /// How many times the workers have noted this.
    fn noted(&self, event: &str) -> usize {
        self.read("events").lines().filter(|line| line.trim() == event).count()
    }

    async fn until_noted(&self, event: &str) {
        eventually(event, || async { self.noted(event) > 0 }).await;
    }
}

fn with_worker(config: &str, python: &str) -> String {
    config.replace("$WORKER", &format!("{python:?}, \"worker.py\""))
}

/// The process that answered.
#[track_caller]
fn done_by(outcome: &Outcome) -> Pid {
    Pid(expect_done(outcome).parse().unwrap())
}
