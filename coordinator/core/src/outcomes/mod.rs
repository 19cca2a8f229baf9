//! Events that have ended: outcomes on their way to HISTORY, results, follow-ups, and dead letters.

pub mod dead_letters;
pub mod draft;
pub mod ending;
pub mod finished;
pub mod follow_ups;
pub mod index;
pub mod keeping;
pub mod reply_lists;
pub mod results;
pub mod unpublished;
