//! Templates and expressions over an event, in minijinja's language.
//!
//! - Each is compiled once, and each run has bounded work and output. A panic in one is an error.
//! - A missing value is false in a condition. Anywhere else, using it is an error that names it.
//! - A value prints as the sender wrote it, and cannot change the structure of a URL or subject.

pub mod action;
pub mod answer;
mod compiled;
mod costs;
mod destination;
mod engine;
mod filters;
mod formats;
mod hints;
mod limits;
mod methods;
mod namespace;
#[cfg(test)]
mod number_tests;
mod operators;
mod pattern;
mod predicates;
mod program;
mod runtime;
mod scope;
mod sorting;
#[cfg(test)]
mod tests;

pub(crate) use self::{compiled::Condition, program::Fault};
pub use self::{
    compiled::{Expression, Template},
    limits::{OUTPUT_BYTES, STEPS},
    scope::{EVENT_NAMES, MEMBER_NAMES, SLOT, Scope},
};
