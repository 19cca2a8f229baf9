//! The flags that set the size and shape of the load.

use std::time::Duration;

use crate::args;

#[derive(clap::Args, Clone, Copy)]
pub struct Load {
    /// Events in a run, as a percentage of each case's usual number
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub size: u32,
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    pub keys: u32,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub routes: u32,
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=100))]
    pub executors: u32,
    /// Of each executor, except in the cases `exec` and `worker-serial`, where they share 32,
    /// and those with an `http` or `publish` action, where it is the executor's default
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub concurrency: u32,
    /// Publish everything before the executors start
    #[arg(long)]
    pub backlog: bool,
    /// Of the case `steady`
    #[arg(long, default_value = "20m", value_parser = args::duration)]
    pub duration: Duration,
}

impl Load {
    pub fn events(&self, usual: u64) -> u64 {
        (usual * u64::from(self.size) / 100).max(20)
    }
}
