//! The coordinator: decides what runs, commits that to the journal, and only then acts.
//!
//! It owns JOURNAL, writes WORK and HISTORY, and trims every stream. Its invariants:
//! - Every decision is made by `keylane_core`, which has no I/O. This crate is the I/O around it.
//! - Nothing is published, trimmed or deleted before the facts that call for it are committed.
//! - A new leader repeats every effect that may not have happened, so each is safe to repeat.
//!
//! `standby` keeps the state current until this process is elected. `leader` is then the one task
//! that holds the core: `intake` feeds it, and `outbox` sends out what it has committed. All four
//! use `storage` for what is kept in the broker. `console` serves the web console and the API.
//!
//! This crate is internal to Keylane and has no stable API.

mod capacity;
mod console;
mod context;
mod failures;
mod intake;
mod job;
mod leader;
mod lifecycle;
mod log_stream;
mod metrics;
mod outbox;
mod rules_file;
mod segment_index;
mod stalls;
mod standby;
mod storage;

pub use console::{console, openapi};
use keylane_service::service::{Running, Service};

pub struct Options {
    /// What `status` calls this coordinator.
    pub name: String,
}

/// Leads or stands by until the service drains.
pub fn run(service: Service, options: Options) -> Running {
    Box::pin(lifecycle::run(service, options.name.into()))
}
