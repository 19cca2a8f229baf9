//! Events that have ended: outcomes on their way to HISTORY, follow-ups, and dead letters.

pub mod dead_letters;
pub mod ending;
pub mod finished;
pub mod follow_ups;
pub mod unpublished;
