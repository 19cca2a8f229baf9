//! Numbers that name the scheduler's own things. They are never stored and never used twice.

/// A set of ready events that wait for the same things.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId(pub u64);

/// A set of queues that compete: for a pool's room, or for a gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineId(pub u64);

/// Orders things by when they began to wait.
pub type Ticket = u64;
