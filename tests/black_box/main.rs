//! Tests of the `keylane` binary as its users run it, one module per topic. The `keylane_tests`
//! crate is their harness.

mod bridges;
mod cli;
mod executor;
mod harness;
mod ingest;
