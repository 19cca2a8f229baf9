//! The machine that a service runs on: the real one, unless a simulation stands in for it.
//!
//! A simulation runs each service on a paused runtime of its own, so `tokio::time` is already
//! virtual there. Everything else that differs from run to run goes through here: `clock`,
//! `random`, `blocking` and the broker's connections.

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use keylane_model::Time;

use crate::transport::Transport;

pub trait SimulatedHost {
    fn wall_clock(&self) -> Time;
    /// The time since the machine started.
    fn uptime(&self) -> Duration;
    fn random(&self) -> u64;
    /// How long the next piece of blocking work seems to take.
    fn work_time(&self) -> Duration;
    /// A new connection, or `None` while the broker is out of reach.
    fn connect(&self) -> Option<Arc<dyn Transport>>;
}

thread_local! {
    static SIMULATED: RefCell<Option<Rc<dyn SimulatedHost>>> = const { RefCell::new(None) };
}

/// Runs `work` as if this thread were on `host`.
pub fn run_on<T>(host: Rc<dyn SimulatedHost>, work: impl FnOnce() -> T) -> T {
    let outer = SIMULATED.replace(Some(host));
    let result = work();
    SIMULATED.set(outer);
    result
}

/// `None` on a real machine.
pub fn simulated() -> Option<Rc<dyn SimulatedHost>> {
    SIMULATED.with_borrow(Clone::clone)
}
