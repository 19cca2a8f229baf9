//! The rules in force, what they remember, and a pure module for each rule of a route.
//!
//! - At admission, in this order: [`loops`], [`join`], [`backlog`], [`version`], [`changed`],
//!   [`contention`], [`debounce`].
//! - While an event waits: [`coalesce`], [`expire`], [`approve`], [`cooldown`], [`batch`], [`rate`].
//! - While it runs: [`interrupt`].
//! - After a failure: [`backoff`], [`block`], [`stuck`].

pub mod key_memory;
pub mod memory;
pub mod reload;
pub mod route;
pub mod routes;

pub mod approve;
pub mod backlog;
pub mod backoff;
pub mod batch;
pub mod block;
pub mod changed;
pub mod coalesce;
pub mod contention;
pub mod cooldown;
pub mod debounce;
pub mod expire;
pub mod interrupt;
pub mod join;
pub mod loops;
pub mod rate;
pub mod stuck;
pub mod version;
