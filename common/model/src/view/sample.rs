//! One point of the console's charts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Time;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub at: Time,
    /// How many seconds were counted in it.
    #[serde(default = "one_second")]
    pub seconds: u32,
    /// In those seconds.
    pub arrived: u64,
    pub finished: u64,
    pub waiting: u64,
    pub running: u64,
    /// The mean time from arrival to first dispatch, of the events that started.
    pub wait_ms: f64,
}

fn one_second() -> u32 {
    1
}
