//! The part of a config that the coordinator decides by. Templates are held as their source.
//!
//! Rules are stored as JSON. A new field must be read as its default when it is missing, and be
//! left out at its default. No default may ever change, since stored rules rely on it.

mod all;
mod flow;
mod group;
mod route;
mod run;

pub use all::Rules;
pub use flow::{BreakerRule, LimitRule, Rate};
pub use group::{GroupRule, HealthRule, Member, Step};
pub use route::{
    ApproveRule, Batch, Contention, Debounce, DedupeRule, JoinRule, RouteRule, SignalRule,
};
pub use run::{DEFAULT_POOL, RunRule};
