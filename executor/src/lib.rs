//! Keylane's executor: it holds a slot, and runs the tasks that the coordinator sends to it.
//!
//! As a library, it also runs your async functions, for routes with `handler = "NAME"`:
//!
//! ```no_run
//! use keylane_executor::{Executor, Failure, Task};
//!
//! async fn greet(task: Task) -> Result<(), Failure> {
//!     println!("{}: {}", task.key(), std::str::from_utf8(task.body())?);
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     keylane_executor::run_guard_if_asked();
//!     Executor::new("keylane.toml").handler("greet", greet).run().await
//! }
//! ```
//!
//! Its invariants:
//! - It runs only actions from its own config, and starts one only while its lease holds.
//! - A task starts at most once, and its result is stored before its message is acked.
//! - Idempotent actions have stopped before the lease can be revoked. Others are stopped only by
//!   `cancel` or a second signal.

mod action;
mod clock;
mod guard;
mod lease;
mod library;
mod lifecycle;
mod logs;
mod metrics;
mod name;
mod service;
mod state;
mod tasks;
mod tenure;

#[doc(hidden)]
pub use self::{
    action::handler::Handlers,
    service::{Options, run},
};
pub use self::{
    action::handler::{Failure, Task},
    guard::run_guard_if_asked,
    library::Executor,
};
