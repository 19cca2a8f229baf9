//! The `keylane` binary: the services as processes, and the commands that talk to them.
//!
//! Its invariants:
//! - The exit status is 0 when fine, 1 when failed, and 2 for wrong usage or config.
//! - Stdout holds only the result; logs, notes and progress go to stderr.
//! - Everything for a terminal goes through `output`, which escapes control characters.

mod args;
mod bench;
mod command_line;
mod commands;
mod failure;
mod output;
mod pipeline;
mod services;

use std::{process::ExitCode, time::Duration};

use clap::{CommandFactory, Parser};
use keylane_service::{process, service::UsageError};
use tokio::runtime::{Builder, Runtime};

use crate::{
    command_line::{Cli, Command},
    failure::Reported,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    keylane_executor::run_guard_if_asked();
    let cli = Cli::parse();
    let _logs = process::FlushOnDrop;
    process::install_tls_provider();
    let result = runtime(&cli.command).map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(async {
            tokio::select! {
                biased;
                result = run(cli) => result,
                never = return_memory() => never,
            }
        });
        // A read of stdin may still be blocked.
        runtime.shutdown_background();
        result
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    if !error.is::<Reported>() {
        output::error(&format!("{error:#}"));
    }
    let wrong_usage =
        error.is::<UsageError>() || error.chain().any(|cause| cause.is::<UsageError>());
    ExitCode::from(if wrong_usage { 2 } else { 1 })
}

/// Returns freed memory to the system. The allocator would otherwise keep what a burst or a
/// snapshot has freed until the process is next busy.
async fn return_memory<T>() -> T {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        mimalloc::collect(true);
    }
}

/// Gives a service one thread on a small machine. Waking another thread costs more than most of a
/// service's steps, so it helps only if the broker and the other services leave cores idle.
fn runtime(command: &Command) -> std::io::Result<Runtime> {
    let is_service = matches!(
        command,
        Command::Ingest(_)
            | Command::Coordinator(_)
            | Command::Executor(_)
            | Command::BenchWorker(_)
    );
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    match is_service && cores <= 2 {
        true => Builder::new_current_thread().enable_all().build(),
        false => Runtime::new(),
    }
}

async fn run(Cli { global, command }: Cli) -> anyhow::Result<()> {
    use commands::*;
    let global = &global;
    match command {
        Command::Dev(args) => services::dev(global, args).await,
        Command::Ingest(args) => services::ingest(global, args).await,
        Command::Coordinator(args) => services::coordinator(global, args).await,
        Command::Executor(args) => services::executor(global, args).await,
        Command::Send(args) => send::run(global, args).await,
        Command::Status(format) => status::run(global, format).await,
        Command::Keys(args) => lanes::keys(global, args).await,
        Command::Why(args) => lanes::why(global, args).await,
        Command::Limits(args) => limits::run(global, args).await,
        Command::Tenants(args) => tenants::run(global, args).await,
        Command::Show(args) => show::run(global, args).await,
        Command::Logs(args) => logs::run(global, args).await,
        Command::Tail(args) => tail::run(global, args).await,
        Command::History(args) => history::run(global, args).await,
        Command::Audit(args) => audit::run(global, args).await,
        Command::Replay(args) => replay::run(global, args).await,
        Command::Control(control) => controls::run(global, control).await,
        Command::Dead(command) => dead::run(global, command).await,
        Command::Group(command) => group::run(global, command).await,
        Command::Init => config::init(global),
        Command::Check { strict, format } => config::check(global, strict, format),
        Command::Test(args) => test::run(global, args),
        Command::Try(args) => dry_run::run(global, args),
        Command::Schema { openapi } => config::schema(openapi),
        Command::Completions { shell } => manual::completions(Cli::command(), shell),
        Command::Bench(args) => bench::run(global, args).await,
        Command::BenchWorker(args) => bench::work(global, args).await,
        Command::Man => manual::man(Cli::command()),
        Command::Destroy(args) => destroy::run(global, args).await,
    }
}
