//! Checks the keys against each other, fills in defaults and builds the `Config`.
//!
//! A value that is wrong by itself was already reported, and has no value here. If there is any
//! mistake the result is thrown away, so a function may return a partial one.

mod actions;
mod answers;
mod approvals;
mod connections;
mod defaults;
mod fixed_values;
mod flow;
mod follow_ups;
mod groups;
mod includes;
mod joins;
mod lanes;
mod misspelled_sources;
mod resolver;
mod routes;
mod runs;
mod scripts;
mod secrets;
mod sources;
mod templates;
mod test_cases;
mod top;
mod warnings;

pub use connections::check_nats_urls;
pub(super) use top::config;
