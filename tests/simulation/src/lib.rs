//! A whole pipeline in one thread, on virtual time, with every choice drawn from one seed.
//!
//! The core, the journal's leader and follower, routing, the codec, the lease's holder and slot_picker
//! and the executor's ledger are the real ones. `coordinator` and `executor` drive them as the
//! services do, over a `network` and a `broker` that are models. A `workload` and `faults` run for
//! a while; then they stop, and everything must finish.
//!
//! Its invariants:
//! - A seed always gives the same run.
//! - `check` judges by a record of its own, and panics at the step that breaks a promise.
//! - The broker never loses an acknowledged write. Black-box tests cover one that does.

/// Prints a line of the trace, if one was asked for.
macro_rules! trace {
    ($world:expr, $($line:tt)*) => {
        if $world.options.trace {
            println!("{:>9.4} {}", $world.now.as_secs_f64(), format_args!($($line)*));
        }
    };
}

mod broker;
mod check;
mod coordinator;
mod dice;
mod executor;
mod faults;
mod network;
#[cfg(test)]
mod tests;
mod workload;
mod world;

use std::{collections::BTreeSet, fmt, panic};

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub trace: bool,
    pub sabotage: Option<Sabotage>,
}

/// A safeguard that the simulation's own wiring defeats, to show that a checker notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// Every result is given its event's latest fence.
    FenceCheck,
    /// JOURNAL takes a write whatever its last sequence.
    CompareAndSet,
    /// A WORK message is acked while its results are still on their way.
    ResultBeforeAck,
    /// The core never sees the same id twice.
    IdDedupe,
    /// A redelivered task starts again.
    TaskDedupe,
    /// Actions run on past their lease.
    LeaseDeadline,
}

/// What a run that kept every promise went through.
#[derive(Debug, PartialEq)]
pub struct Report {
    pub steps: u64,
    pub events: u64,
    /// Outcomes and rare turns, by name.
    pub reached: BTreeSet<&'static str>,
}

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, message } = self;
        writeln!(f, "seed {seed}: {message}")?;
        write!(f, "  replay it: cargo run -p keylane-simulation --example simulate -- trace {seed}")
    }
}

/// A panic in the product's code is a failure like any other.
pub fn run(seed: u64, options: Options) -> Result<Report, Failure> {
    panic::catch_unwind(|| world::World::new(seed, options).run()).map_err(|panic| {
        let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
        let message = text.or_else(|| panic.downcast_ref::<String>().cloned());
        Failure { seed, message: message.unwrap_or_default() }
    })
}
