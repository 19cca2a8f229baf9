//! Leading: the one task that holds the core, from a committed claim until it is deposed or stops.

mod active;
mod bridges;
mod configurer;
mod event_loop;
mod history;
mod log;
mod maintenance;
mod missing_secrets;
mod queries;
mod refusals;
mod route_rules;
mod sampler;
mod services;
mod show;
mod stall_watch;

pub use event_loop::lead;
