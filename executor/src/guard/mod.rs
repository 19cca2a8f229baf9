//! Guards: small processes that start commands, and end them when the executor cannot.
//!
//! A guard is this same binary, in a session of its own, and runs one command at a time. It adopts
//! that command's orphans, so its descendants are exactly the command's, whatever group or session
//! they moved to. It is used again only if nothing was left behind.
//!
//! - An idempotent command and its descendants are stopped when the deadline passes or the executor
//!   is gone: at once, unless they have a `grace`.
//! - Any other command is stopped only on request. Its guard keeps its exit until that is stored.
//! - A guard never waits for its executor while a command runs, so output delays no deadline.
//! - What a command left behind after exiting 0 is never signalled, and may go on writing. That
//!   does not hold for a worker, whose exit says nothing of its tasks.

mod command;
mod handover;
mod output_buffer;
mod pool;
mod process;
mod protocol;
mod reaper;
mod socket;
mod tree;
mod worker_pipes;

pub(crate) use handover::Survivor;
pub(crate) use pool::{Guards, Observer};
pub use process::run_guard_if_asked;
pub(crate) use protocol::{
    DEFAULT_GRACE, Exit, ExitReason, Handover, Launch, StartError, StopMethod, Urgency,
};
pub(crate) use reaper::reap_as_init;
pub(crate) use worker_pipes::WorkerPipes;
