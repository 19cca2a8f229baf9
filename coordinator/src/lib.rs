//! The coordinator: decides what runs, commits that to the journal, and only then acts.
//!
//! It owns JOURNAL, writes WORK and HISTORY, and trims every stream. Its invariants:
//! - `core` has no I/O, clock or randomness, and only applying a fact changes its state.
//! - Nothing is published, trimmed or deleted before the facts that call for it are committed.
//! - A new leader repeats every effect that may not have happened, so each is safe to repeat.
//!
//! `standby` keeps the state current until this process is elected. `leader` is then the one task
//! that holds the core: `intake` feeds it, and `outbox` sends out what it has committed. All four
//! use `storage` for what is kept in the broker. `console` serves the web console.
//!
//! This crate is internal to Keylane and has no stable API.

mod console;
mod context;
mod core;
mod intake;
mod job;
mod journal;
mod leader;
mod lifecycle;
mod metrics;
mod outbox;
mod rules;
mod standby;
mod storage;

pub use console::console;
use keylane_service::service::Service;

pub struct Options {
    /// What `status` calls this coordinator.
    pub name: String,
}

/// Leads or stands by until the service drains.
pub async fn run(service: Service, options: Options) -> anyhow::Result<()> {
    lifecycle::run(service, options.name.into()).await
}

/// The parts without I/O, which the simulation drives.
#[doc(hidden)]
pub mod sans_io {
    pub use crate::{core::*, journal::*};
}
