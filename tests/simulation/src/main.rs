//! A whole pipeline in one thread, on virtual time, with every choice drawn from one seed.
//!
//! The coordinators, the executors and the ingest's store are the product's own `services`. Each is
//! a `process` with a paused runtime, and reaches an in-memory `broker` over a `network`. A
//! `workload` and `faults` run for a while. Then they stop, an operator does what `status` advises,
//! and everything must finish.
//!
//! Its invariants:
//! - On Linux a seed always gives the same run. `runner` says what that takes.
//! - `check` sees only what the broker stores and what actions do. It judges by a record of its own,
//!   and panics at the step that breaks a promise.

/// Prints a line of the trace, if one was asked for.
macro_rules! trace {
    ($world:expr, $($line:tt)*) => {
        if $world.tracing {
            println!("{:>8.3} {}", $world.now.as_secs_f64(), format_args!($($line)*));
        }
    };
}

mod broker;
mod check;
mod dice;
mod faults;
mod network;
mod plan;
mod process;
mod runner;
mod services;
mod tests;
mod workload;
mod world;
