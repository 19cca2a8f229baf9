//! The list of commands, as `--help` shows it.

use clap::{Parser, Subcommand};

use crate::{
    args::{Format, Global},
    bench,
    commands::{
        audit, controls, dead, destroy, dry_run, group, history, lanes, limits, logs, replay, send,
        show, tail, tenants, test,
    },
    services,
};

#[derive(Parser)]
#[command(name = "keylane", version, about, max_term_width = 100)]
#[command(after_help = "Start with `keylane init`, then `keylane dev`.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a short config to start from
    Init,
    /// Run a broker and all three services, for development or one small host
    Dev(services::DevArgs),
    /// Run an ingest: HTTP, bridges and the spool
    Ingest(services::IngestArgs),
    /// Run a coordinator, active or standby, and the console
    Coordinator(services::CoordinatorArgs),
    /// Run an executor, which performs the actions
    Executor(services::ExecutorArgs),
    /// Send an event over NATS
    Send(send::Args),
    /// Show what runs and waits, and what holds the pipeline back
    Status(Format),
    /// List the keys that have unfinished events
    Keys(lanes::KeysArgs),
    /// Explain why a key's events wait, and how to clear that
    Why(lanes::WhyArgs),
    /// Show how much of each limit is in use, or reset its breaker
    Limits(limits::Args),
    /// List the tenants that have unfinished events, the busiest first
    Tenants(tenants::Args),
    /// Tell one event's life: arrival, attempts, outcomes and body
    Show(show::Args),
    /// Print the whole output of an attempt of a command or worker, or follow it
    Logs(logs::Args),
    /// Follow outcomes as they happen
    Tail(tail::Args),
    /// List past outcomes, the newest first
    History(history::Args),
    /// List the controls that were given, by whom and why, the newest first
    Audit(audit::Args),
    #[command(flatten)]
    Control(controls::ControlCommand),
    /// Run ended events again, on routes that have `keep`
    ///
    /// Each keeps its id and joins the end of its key's lane. On a route with `version`, `coalesce`,
    /// `debounce` or `changed`, one is left alone if a newer event of its key has come since.
    Replay(replay::Args),
    /// List, replay or drop dead letters
    #[command(subcommand)]
    Dead(dead::Command),
    /// Show, scale or deploy a group
    #[command(subcommand)]
    Group(group::Command),
    /// Report every mistake in the config
    Check {
        /// Fail on warnings too
        #[arg(long)]
        strict: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Run the config's tests, with no broker and running no action
    Test(test::Args),
    /// Show what each route would do with an event, with no broker and running nothing
    Try(dry_run::Args),
    /// Measure Keylane beside plain JetStream, on a broker of its own or with --nats on yours
    Bench(bench::Args),
    #[command(hide = true)]
    BenchWorker(bench::WorkerArgs),
    /// Print the config's JSON Schema, for editors
    Schema {
        /// Instead, print the OpenAPI document of /in/ and /api/v1/
        #[arg(long)]
        openapi: bool,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    #[command(hide = true)]
    Man,
    /// Remove the pipeline and all its events from the broker
    Destroy(destroy::Args),
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn no_flag_reads_a_variable_that_an_action_is_given() {
        Cli::command().debug_assert();
        let given = [
            "ID", "KEY", "ROUTE", "SUBJECT", "SEQ", "ATTEMPT", "FENCE", "SLOT", "CAUSE", "GROUP",
            "INDEX", "VERSION", "HOST", "TENANT",
        ];
        let cli = Cli::command();
        let flags = cli.get_subcommands().flat_map(|command| command.get_arguments());
        let read: Vec<_> = flags.filter_map(|flag| flag.get_env()?.to_str()).collect();
        assert!(read.contains(&"KEYLANE_EXECUTOR_SLOT"));
        for name in given {
            assert!(!read.contains(&format!("KEYLANE_{name}").as_str()), "{name}");
        }
    }
}
