//! A route's rules, one to a module. Each is a pure function of what the core remembers.
//!
//! At intake, in this order: [`loops`], [`version`], [`changed`], [`contention`], [`debounce`].
//! While an event waits: [`coalesce`], [`expire`], [`cooldown`], [`batch`], [`rate`].
//! After a dispatch: [`backoff`], [`follow_up`].

pub mod backoff;
pub mod batch;
pub mod changed;
pub mod coalesce;
pub mod contention;
pub mod cooldown;
pub mod debounce;
pub mod expire;
pub mod follow_up;
pub mod loops;
pub mod rate;
pub mod version;
