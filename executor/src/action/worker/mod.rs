//! The `worker` action: long-lived processes that are given tasks as lines of JSON.
//!
//! Each route has a `pool`, which starts a `process` when the others are full. `task_line`
//! writes what a process reads, `answers` parses what it writes, and `held` tracks its open tasks.
//!
//! - A process serves one tenure, under a guard, so the lease binds it as it binds a command.
//! - A task ends with its answer, or else only once its process is dead.
//! - A task that no process has read is handed back, and spends no attempt.

mod answers;
mod held;
mod incoming;
mod launch;
mod log;
mod outgoing;
mod pool;
mod process;
mod process_list;
mod task_line;
mod workers;

pub(super) use workers::Workers;
