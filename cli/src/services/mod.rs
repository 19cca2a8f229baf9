//! The commands that run a service until a signal drains it.

mod admin_port;
mod dev;
mod flags;
mod nats_server;
mod single;

pub use dev::{DevArgs, dev};
pub use flags::CONCURRENCY;
pub use nats_server::NatsServer;
pub use single::{CoordinatorArgs, ExecutorArgs, IngestArgs, coordinator, executor, ingest};
