//! `tail`: follows the history stream, which unlike the live feed misses nothing in an outage.

use std::time::Duration;

use anyhow::{Result, bail};
use keylane_model::{Outcome, Text, subjects::Asset, view::Query};
use keylane_service::{
    broker::{Broker, Lookup, Reader, StoredMessage, code},
    client,
    client::ClientError,
};

use crate::{
    args::{self, Format, Global},
    output::{self, describe},
    pipeline::Pipeline,
};

/// How many stored messages are searched for the latest outcomes.
const LOOK_BACK: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Only events of this route
    #[arg(long, value_parser = args::key)]
    route: Option<Text>,
    /// Only events of this key
    #[arg(long, value_parser = args::key)]
    key: Option<Text>,
    /// Only those that ended this way
    #[arg(long, value_parser = ["done", "dead", "skipped"])]
    outcome: Option<String>,
    /// Start with up to this many earlier ones
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10)]
    last: u16,
    #[command(flatten)]
    format: Format,
}

impl Args {
    fn outcomes(&self, message: &StoredMessage) -> Vec<Outcome> {
        let lines = message.payload.split(|&byte| byte == b'\n');
        let wanted = |outcome: &Outcome| {
            self.route.as_ref().is_none_or(|route| *route == outcome.route)
                && self.key.as_ref().is_none_or(|key| *key == outcome.key)
                && self.outcome.as_ref().is_none_or(|kind| kind == outcome.outcome.as_str())
        };
        lines.filter_map(|line| serde_json::from_slice(line).ok()).filter(wanted).collect()
    }

    fn print(&self, outcome: &Outcome) -> Result<()> {
        if self.format.json {
            return output::json_line(outcome);
        }
        describe::print_outcome(&format!("{}  ", describe::clock(outcome.finished)), outcome);
        Ok(())
    }
}

pub async fn run(global: &Global, args: Args) -> Result<()> {
    let Pipeline { broker, config, .. } = Pipeline::connect(global).await?;
    let stream = broker.subjects().stream(Asset::History);
    let mut info = match broker.stream_info(&stream).await {
        Err(error) if error.code() == Some(code::STREAM_NOT_FOUND) => {
            bail!("the broker has no pipeline {:?}; start its coordinator first", config.name)
        }
        info => info?,
    };
    let mut earlier = Vec::new();
    for seq in (info.state.first_seq.max(1)..=info.state.last_seq).rev().take(LOOK_BACK) {
        if earlier.len() >= args.last.into() {
            break;
        }
        let message = broker.message(&stream, Lookup::At(seq)).await?;
        earlier.extend(message.iter().flat_map(|message| args.outcomes(message)).rev());
    }
    earlier.iter().take(args.last.into()).rev().try_for_each(|outcome| args.print(outcome))?;
    tokio::spawn(warn_if_idle(broker.clone()));

    let mut next = info.state.last_seq + 1;
    let mut reader = Reader::new(broker.clone(), broker.clone(), stream.clone(), next);
    let mut interrupted = false;
    loop {
        match reader.next().await {
            Ok(messages) => {
                if std::mem::take(&mut interrupted) {
                    output::note("The broker is back.");
                }
                for message in &messages {
                    args.outcomes(message).iter().try_for_each(|outcome| args.print(outcome))?;
                    next = message.seq + 1;
                }
            }
            Err(error) if error.is_fatal() => bail!(error),
            Err(error) => {
                if !std::mem::replace(&mut interrupted, true) {
                    output::note(format!("Waiting for the broker: {error}."));
                }
                // A stream that was recreated, or lost its last messages, reuses sequence numbers.
                let fresh = loop {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                    if let Ok(fresh) = broker.stream_info(&stream).await {
                        break fresh;
                    }
                };
                next = if fresh.created == info.created {
                    next.min(fresh.state.last_seq + 1)
                } else {
                    1
                };
                reader.seek(next);
                info = fresh;
            }
        }
    }
}

async fn warn_if_idle(broker: Broker) {
    let probe = Query::Keys { prefix: None, after: None, limit: 0 };
    let answer = client::query::<serde_json::Value>(&broker, &probe).await;
    if let Err(error @ ClientError::NoCoordinator(_)) = answer {
        output::note(format!("Nothing will end for now: {error}."));
    }
}
