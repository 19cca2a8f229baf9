//! Tests of the `keylane` binary as its users run it, one module per topic. The `keylane_tests`
//! crate is their harness.

mod backup;
mod bad_input;
mod bench;
mod bridges;
mod cli;
mod console;
mod coordinators;
mod costly;
mod defaults;
mod docs;
mod examples;
mod executor;
mod faults;
mod formats;
mod full_stores;
mod harness;
mod ingest;
mod lost_writes;
mod metrics;
mod pipeline;
mod routes;
mod storage;
mod teams;
mod tutorial;
mod upgrade;
mod user_broker;
