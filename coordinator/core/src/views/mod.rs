//! The state as operators see it. Each view reads a bounded number of events, however many wait.
//! Those of limits and tenants read every one that is in use.

mod approvals;
mod context;
mod controls;
mod crowding;
mod events;
mod groups;
mod ids;
mod limits;
mod obstacle;
mod obstacle_text;
mod ready_obstacle;
mod status;

pub use context::Views;
