//! Why an event or a group's step waits, as `keylane why` shows it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Time;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Obstacle {
    /// `behind`, `backoff`, `paused`, `held`, `blocked`, `removed`, `delay`, `debounce`, `batch`,
    /// `cooldown`, `concurrency`, `rate`, `breaker`, `halted`, `recovering`, `no_executor`,
    /// `vacant_slot`, `worker`, `no_room`, `approval`, `join`, `grace`, `still_running`, `results`
    /// or `ready`.
    pub kind: String,
    /// A sentence for people.
    pub detail: String,
    pub until: Option<Time>,
    /// The command that clears it, quoted for a shell.
    pub remedy: Option<String>,
}
