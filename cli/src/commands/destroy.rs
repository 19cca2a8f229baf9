//! `destroy`: removes the pipeline from the broker.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use keylane_model::view::{Query, Status};
use keylane_service::client;
use serde_json::json;

use crate::{
    args::{Format, Global},
    failure::usage,
    output,
    output::describe::count,
    pipeline::Pipeline,
};

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(global: &Global, args: Args) -> Result<()> {
    // Only the sources tell which consumers the bridges have.
    let Pipeline { broker, config, .. } = Pipeline::connect_with_whole_config(global).await?;
    let name = &config.name;
    if let Ok(status) = client::query::<Status>(&broker, &Query::Status).await {
        output::note(format!(
            "The pipeline is running, with {} unfinished. Unless its services are stopped, \
             they will create it again, empty.",
            count(status.waiting + status.running, "event")
        ));
    }
    if !args.yes {
        let server = broker.client().nats().server_info();
        output::note(format!(
            "This removes the pipeline {name} from the broker at {}:{} for good: waiting events, \
             dead letters, history, logs, kept events and groups' state. To go on, type its name:",
            server.host, server.port
        ));
        let mut answer = String::new();
        if std::io::stdin().read_line(&mut answer)? == 0 && !std::io::stdin().is_terminal() {
            return Err(usage("nobody answered, so nothing was removed; pass --yes in a script"));
        }
        if answer.trim() != name {
            bail!("that is not {name:?}, so nothing was removed");
        }
    }
    let consumers = keylane_ingest::remove_bridge_consumers(&broker, &config).await?;
    let removed = broker.destroy().await?;
    if !args.format.json && !consumers.is_empty() {
        output::line(format!("Removed the bridges' consumers {}.", consumers.join(", ")));
    }
    match (args.format.json, removed.is_empty()) {
        (true, _) => output::json(&json!({ "removed": removed, "consumers": consumers }))?,
        (false, true) => output::line(format!("The broker holds nothing of the pipeline {name}.")),
        (false, false) => output::line(format!("Removed the streams {}.", removed.join(", "))),
    }
    Ok(())
}
