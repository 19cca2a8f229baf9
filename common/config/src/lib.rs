//! From the config file to an event's plan.
//!
//! `file` reads `keylane.toml` into a [`Config`]. [`routing`] compiles its rules, and renders each
//! event's [`template`]s over its decoded [`body`]. Imports run one way: `file`, `routing`,
//! `template`, `body`, and last [`budget`], `resolved`, `test_case`, `finding` and `secret`.
//!
//! This crate is internal to Keylane and has no stable API. It never talks to the broker.

pub mod body;
pub mod budget;
mod file;
mod finding;
mod passed_headers;
mod resolved;
pub mod routing;
mod secret;
pub mod standard_webhooks;
pub mod template;
pub mod test_case;

pub use file::{Files, check_nats_urls, nearest, schema};
pub use finding::{ConfigError, Finding, MOST_FINDINGS};
pub use passed_headers::PassedHeaders;
pub use resolved::*;
pub use secret::Secret;
