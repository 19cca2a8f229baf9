//! The coordinator: decides what runs, commits that to the journal, and only then acts.
//!
//! It owns JOURNAL, writes WORK and HISTORY, and trims every stream. Its invariants:
//! - `core` has no I/O, clock or randomness, and only applying a fact changes its state.
//! - Nothing is published, trimmed or deleted before the facts that call for it are committed.
//! - A successor repeats whatever is not known to be out, so every effect is safe to repeat.
//!
//! This crate is internal to Keylane and has no stable API.

mod console;
mod core;
mod journal;
mod shell;

pub use console::console;
use keylane_service::service::Service;

pub struct Options {
    /// What `status` calls this coordinator.
    pub name: String,
}

/// Leads or stands by until the service drains.
pub async fn run(service: Service, options: Options) -> anyhow::Result<()> {
    shell::run(service, options.name.into()).await
}

/// What the simulation drives in place of the shell.
#[doc(hidden)]
pub mod sans_io {
    pub use crate::{core::*, journal::*};
}
