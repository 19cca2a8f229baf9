//! `send`: publishes events straight to the broker, as any NATS client could.

mod lines;
mod message;

use std::{
    ffi::OsString,
    io::{IsTerminal, Read},
    os::unix::ffi::OsStringExt,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use keylane_config::nearest;
use keylane_model::{Outcome, OutcomeKind, Text, Time, subjects::Asset, view::Query};
use keylane_service::{
    broker::Lookup,
    client::{ClientError, Waiter},
};
use message::Sender;
use serde_json::json;

use crate::{
    Reported,
    args::{self, Format, Global},
    output::{self, describe},
    pipeline::Pipeline,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where the event arrives
    #[arg(value_parser = args::name)]
    source: String,
    /// The thing being changed [default: the route's name]
    #[arg(value_parser = args::key)]
    key: Option<Text>,
    /// The same id runs only once. With --lines, each gets ID-N, N being its line [default: a new one]
    #[arg(long, value_parser = args::key)]
    id: Option<Text>,
    /// Add a header; may be repeated
    #[arg(long, short = 'H', value_name = "NAME:VALUE", value_parser = args::header)]
    header: Vec<(String, String)>,
    /// The body [default: stdin]
    #[arg(long, short = 'd', value_name = "TEXT", allow_hyphen_values = true)]
    body: Option<OsString>,
    /// Send each line as an event of its own, in order
    #[arg(long)]
    lines: bool,
    /// Wait for the outcomes, and fail if any is dead
    #[arg(long, short)]
    wait: bool,
    /// Give up waiting after this long, such as 5m
    #[arg(long, value_name = "DURATION", requires = "wait", value_parser = args::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(global: &Global, mut args: Args) -> Result<()> {
    let pipeline = Pipeline::connect(global).await?;
    warn_if_unread(&pipeline, &args.source);
    let sender = Sender::new(&pipeline, &args)?;
    // The event may be behind the very action that waits for it.
    if args.wait && sender.has_cause() {
        output::note("Inside an action, --wait returns at once.");
        args.wait = false;
    }
    let input: Box<dyn Read + Send> = match args.body.take() {
        Some(body) => Box::new(std::io::Cursor::new(body.into_vec())),
        None => {
            if std::io::stdin().is_terminal() {
                output::note("Reading the body from the terminal; end it with Ctrl-D.");
            }
            Box::new(std::io::stdin())
        }
    };
    if args.lines {
        return lines::run(&pipeline, &sender, &args, input).await;
    }

    let mut body = Vec::new();
    let mut input = input.take(sender.max_payload() as u64 + 1);
    tokio::task::block_in_place(|| input.read_to_end(&mut body)).context("cannot read stdin")?;
    let waiter = if args.wait { Some(Waiter::new(&pipeline.broker).await?) } else { None };
    let message = sender.message(None, body.into(), waiter.as_ref())?;
    let seq = sender.store(&message).await?;
    let id = message.id;
    let Some(waiter) = waiter else {
        if args.format.json {
            return output::json_line(&json!({ "id": id }));
        }
        output::line(id);
        return Ok(());
    };
    let arrived = if args.id.is_some() { arrival(&pipeline, seq).await } else { None };
    let outcomes = patiently(&pipeline, args.timeout, async { Ok(waiter.outcomes().await?) }).await;
    let outcomes = outcomes.with_context(|| format!("the event {id:?} is stored, but"))?;
    if args.format.json {
        output::json(&outcomes)?;
    } else {
        for outcome in &outcomes {
            if arrived.is_some_and(|arrived| outcome.received < arrived) {
                output::line("A duplicate, so nothing more ran. The original's outcome:");
            }
            print_outcome(outcome);
        }
    }
    if outcomes.iter().any(is_dead) { Err(Reported.into()) } else { Ok(()) }
}

/// When a message arrived by the clock that its outcomes go by, if the broker still tells.
async fn arrival(Pipeline { broker, .. }: &Pipeline, seq: u64) -> Option<Time> {
    let message = broker.message(&broker.subjects().stream(Asset::Inbox), Lookup::At(seq)).await;
    Some(message.ok()??.time)
}

fn is_dead(outcome: &Outcome) -> bool {
    outcome.outcome == OutcomeKind::Dead
}

fn print_outcome(outcome: &Outcome) {
    describe::print_outcome("", outcome);
    output::quote(outcome.output.as_deref().unwrap_or_default());
}

/// Only warns, since the coordinator may run by another config than the one here.
fn warn_if_unread(pipeline: &Pipeline, source: &str) {
    let rules = &pipeline.config.rules;
    let sources = || rules.routes.values().map(|route| &*route.source);
    if rules.sealed.contains(source) {
        output::note(format!(
            "The source {source} has credentials, so it takes events only over HTTP: \
             this one will be a dead letter."
        ));
    } else if !rules.routes.is_empty() && sources().all(|own| own != source) {
        let near = nearest(source, sources()).map(|near| format!(" Did you mean {near}?"));
        output::note(format!("No route reads the source {source}.{}", near.unwrap_or_default()));
    }
}

/// Awaits outcomes, and says so if no coordinator is there to decide them.
async fn patiently<T>(
    pipeline: &Pipeline,
    timeout: Option<Duration>,
    outcomes: impl Future<Output = Result<T>>,
) -> Result<T> {
    let give_up = async {
        tokio::time::sleep(timeout?).await;
        Some(())
    };
    let watch = async {
        let probe = Query::Keys { prefix: None, after: None, limit: 0 };
        let mut said = false;
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            match pipeline.ask::<serde_json::Value>(&probe).await {
                // A mere publisher may not be allowed to ask.
                Err(ClientError::Broker(error)) if error.is_fatal() => return,
                Err(error) if !said => {
                    output::note(format!("Still waiting: {error}."));
                    said = true;
                }
                answer => said = answer.is_err(),
            }
        }
    };
    let watch = async {
        watch.await;
        std::future::pending().await
    };
    tokio::select! {
        outcomes = outcomes => outcomes,
        Some(()) = give_up => Err(anyhow!("the wait timed out; `keylane keys` shows what goes on")),
        never = watch => never,
    }
}
