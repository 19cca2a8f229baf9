//! The core beside a reference model of the route rules, on seeded random cases.
//!
//! A `story` gives each step to both, and compares what started and how each event ended. `random`
//! makes up the steps, and `starvation` and `crowds` keep up a steady load. A failing case is shrunk,
//! and printed as a story that ends in what should have happened.

mod config;
mod crowds;
mod known;
mod random;
mod real;
mod reference;
mod runner;
mod starvation;
mod story;
mod words;
