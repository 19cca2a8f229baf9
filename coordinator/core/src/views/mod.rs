//! The state as operators see it. No view costs more than a page of rows, however much waits.

mod approvals;
mod context;
mod controls;
mod crowding;
mod events;
mod groups;
mod ids;
mod limits;
mod obstacle;
mod status;

pub use context::Views;
