//! What each route makes of an event: `split`, `when`, key, id and the other templates.
//!
//! Pure, and the same for the coordinator and for `keylane try`.

mod plan;

pub use plan::{Candidate, Delay, Fit, Plan, Signal, Terms, Version, Write};
