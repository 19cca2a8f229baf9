//! This version beside the last release, whose programs `scripts/build-released.sh` builds.

mod cli;
mod flow_control;
mod library;
mod load;
mod logs;
mod rolling;
mod workers;

/// The release's example, unchanged. It only has to compile against today's library.
#[expect(dead_code)]
mod released_example;
