//! The route rules as the manual gives them, in the plainest way: lists that are scanned anew at
//! every step. Nothing here may share logic with the core.
//!
//! Where the manual leaves a choice, such as which ready key goes first, the reference looks at the
//! core's [`Commit`](crate::words::Commit), and follows it if that choice is allowed. Everything
//! else it works out by itself.
//!
//! | A rule that | Is a function in |
//! |---|---|
//! | turns an event away as it arrives | `admission` |
//! | keeps an event from starting | `starts`, `limits`, `breakers` |
//! | says which ready event goes first | `turns` |
//! | ends an event that waits | `skips` |
//! | follows from how an attempt went | `results` |
//! | waits for a person, or for other events | `approvals`, `joins` |

mod admission;
mod approvals;
mod breakers;
mod clock;
mod controls;
mod joins;
mod limits;
mod replays;
mod results;
mod settle;
mod skips;
mod starts;
mod state;
mod turns;

pub use state::Reference;
