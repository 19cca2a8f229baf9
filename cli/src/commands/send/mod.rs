//! `send`: publishes events straight to the broker, as any NATS client could.

mod bundle;
mod flags;
mod lines;
mod message;
mod outcomes;

use std::{
    io::{IsTerminal, Read},
    os::unix::ffi::OsStringExt,
};

use anyhow::{Context, Result};
pub use flags::Args;
use keylane_config::nearest;
use keylane_model::{Time, subjects::Asset};
use keylane_service::{broker::Lookup, client::Waiter};
use message::Publisher;
use outcomes::{await_outcomes, is_dead, print_outcome};
use serde_json::json;

use crate::{args::Global, failure::Reported, output, pipeline::Pipeline};

pub async fn run(global: &Global, mut args: Args) -> Result<()> {
    let pipeline = Pipeline::connect(global).await?;
    warn_if_unread(&pipeline, &args.source);
    let sender = Publisher::new(&pipeline, &args)?;
    // The event may be queued behind the action that sends it, so waiting could deadlock.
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
    let arrived = if args.id.is_some() { stored_at(&pipeline, seq).await } else { None };
    let outcomes =
        await_outcomes(&pipeline, args.timeout, async { Ok(waiter.outcomes().await?) }).await;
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

/// When the broker stored a message, if it still has it. Outcomes carry times from the same clock.
async fn stored_at(Pipeline { broker, .. }: &Pipeline, seq: u64) -> Option<Time> {
    let message = broker.message(&broker.subjects().stream(Asset::Inbox), Lookup::At(seq)).await;
    Some(message.ok()??.time)
}

/// Only warns, because the coordinator's config may differ from the local one.
fn warn_if_unread(pipeline: &Pipeline, source: &str) {
    let rules = &pipeline.config.rules;
    let sources = || rules.routes.values().flat_map(|route| route.sources()).map(|it| &**it);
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
