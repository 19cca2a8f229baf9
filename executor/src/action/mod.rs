//! Running one attempt of a task. `runner` is the entry point, and each kind of action has a
//! module: `command`, `http`, `publish`, `handler` and `worker`.

mod attempt_log;
mod budget;
mod catalog;
mod command;
mod context;
mod end;
mod environment;
mod error_text;
mod exit;
pub(crate) mod handler;
mod http;
mod input;
mod payload;
mod publish;
mod retry_after;
mod runner;
mod secrets;
mod split_cache;
mod stop;
mod survivors;
mod worker;

pub(crate) use runner::Runner;
