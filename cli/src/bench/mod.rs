//! `keylane bench`: real services on a real broker, beside baselines measured in the same run.

mod baseline;
mod baseline_names;
mod cases;
mod check;
mod flags;
mod flow;
mod github;
mod growth;
mod ids;
mod load;
mod process;
mod python;
mod report;
mod rig;
mod roles;
mod workload;

use anyhow::{Result, bail};
use cases::Case;
use flags::Load;
use report::Row;
use rig::Rig;
pub use roles::{WorkerArgs, work};

use crate::{
    args::{Format, Global},
    failure::usage,
    output,
};

#[derive(clap::Args)]
pub struct Args {
    /// The cases to run [default: all up to `hot-key`]
    #[arg(value_enum)]
    cases: Vec<Case>,
    /// Runs of each case and of its baseline, taken in turns; the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: u32,
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    format: Format,
}

pub async fn run(global: &Global, args: Args) -> Result<()> {
    let users_broker = global.nats().is_some() || global.named_config().is_some();
    let mut cases = args.cases.clone();
    if cases.is_empty() {
        cases.extend(
            Case::USUAL.into_iter().filter(|case| !(users_broker && case.needs_own_broker())),
        );
    }
    if let Some(case) = cases.iter().find(|case| users_broker && case.needs_own_broker()) {
        return Err(usage(format!(
            "{:?} sets up a broker of its own; leave out --nats and --config",
            case.title()
        )));
    }
    if cfg!(debug_assertions) {
        output::note("this is a debug build, so its figures mean little");
    }
    let bar = output::progress(Some(cases.len() as u64 * u64::from(args.runs)));
    let mut rows = Vec::new();
    for case in cases {
        bar.set_message(case.title());
        let mut rig = Rig::new(users_broker.then_some(global), case.syncs()).await?;
        let measured = tokio::select! {
            measured = measure(case, &mut rig, &args, &bar) => Some(measured),
            _ = tokio::signal::ctrl_c() => None,
        };
        let cleaned = rig.clean_up().await;
        let Some(measured) = measured else { bail!("interrupted") };
        rows.extend(measured?);
        cleaned?;
    }
    drop(bar);
    report::print(&rows, args.format)
}

async fn measure(
    case: Case,
    rig: &mut Rig,
    args: &Args,
    bar: &indicatif::ProgressBar,
) -> Result<Vec<Row>> {
    let runs = if matches!(case, Case::State | Case::Ids | Case::Steady) { 1 } else { args.runs };
    let mut rows = Vec::new();
    for _ in 0..runs {
        rows.push(case.run(rig, &args.load).await?);
        rig.reset().await?;
        bar.inc((args.runs / runs).into());
    }
    Ok(report::medians(&rows))
}
