//! What a release stored opens in every later version. Each archive here is a pipeline that a
//! release left behind, named after its format and its story. Never change or remove one.
//!
//! To add a new format's, run `what_this_build_stores_opens_and_finishes` of `every_rule`, and then
//! of `added_rules`, on the oldest supported broker. Set `KEYLANE_KEEP_FIXTURE` to each new
//! archive's name.

mod added_rules;
mod archive;
mod basic;
mod every_rule;
mod newer;
mod reports;
mod streams;
mod wave;
