//! The time, as the journal's protocol is told it.

use std::time::Duration;

use keylane_model::Time;

/// Two readings of one moment.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Events' timers go by this. It is stored, and it may jump.
    pub wall: Time,
    /// Leases and the election go by this. It never leaves the process.
    pub elapsed: Duration,
}
