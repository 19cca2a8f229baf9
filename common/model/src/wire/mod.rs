//! The messages that services store for each other through [`crate::codec`], and the commands and
//! selections that those carry.
//!
//! | Subject | Holds |
//! |---|---|
//! | `ingest` | `Vec<`[`Event`](crate::Event)`>` |
//! | `work.POOL.SLOT` | [`Work`] |
//! | `control.results`, `control.commands`, `control.lease.POOL.SLOT` | [`Control`] |

mod command;
mod command_words;
pub(crate) mod control;
mod formats;
pub mod replay;
mod request;
mod route_room;
mod selection;
pub mod still_running;
pub(crate) mod work;

pub use command::{
    Awaiting, Command, DeadFilter, GroupCommand, KeptPlace, RERUN_EVENTS, Rerun, Scale, Settlement,
    Target,
};
pub use control::{Capacity, Control, Holding, Lease, LeaseState, TaskResult, Verdict};
pub use request::Request;
pub use route_room::RouteRoom;
pub use selection::{OutcomeFilter, Selection};
pub use work::{After, Order, Previous, Task, Work};

pub use crate::author::{Author, REASON_BYTES};
