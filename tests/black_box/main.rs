//! Tests of the `keylane` binary as its users run it, one module per topic. The `keylane_tests`
//! crate is their harness.

mod bad_input;
mod bridges;
mod cli;
mod console;
mod coordinators;
mod executor;
mod faults;
mod harness;
mod ingest;
mod lost_writes;
mod pipeline;
mod storage;
mod user_broker;
