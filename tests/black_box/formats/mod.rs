//! What a release stored opens in every later version. Each archive here is a pipeline that a
//! release left behind, named after its format. Never change or remove one.
//!
//! To add a new format's, run `every_rule::what_this_build_stores_opens_and_finishes` on the
//! oldest supported broker, with `KEYLANE_KEEP_FIXTURE` set to the new archive's name.

mod archive;
mod basic;
mod every_rule;
mod newer;
