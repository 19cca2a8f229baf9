//! `show`: one event's life.

use anyhow::{Result, bail};
use keylane_model::{
    Attempt, Outcome, Text, masking,
    view::{EventView, InputView, Life, Query},
};
use keylane_service::client::ClientError;

use crate::{
    args::{self, Format, Global},
    output::{
        self, Tone,
        describe::{self, clock, moment, span},
    },
    pipeline::Pipeline,
};

/// Anything shorter is more likely a mistake than the start of an id.
const SHORTEST_START: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The event's id, or the start of a recent one
    #[arg(value_parser = args::key)]
    id: Text,
    #[command(flatten)]
    format: Format,
}

pub async fn run(global: &Global, Args { id, format }: Args) -> Result<()> {
    let pipeline = Pipeline::connect(global).await?;
    let mut life: Life = pipeline.ask(&Query::Show { id: id.clone() }).await?;
    // A script that waits for an id must not be given another that starts with it.
    if life.unfinished.is_empty()
        && life.outcomes.is_empty()
        && !format.json
        && let Some(whole) = complete(&pipeline, &id).await?
    {
        life = pipeline.ask(&Query::Show { id: whole }).await?;
    }
    let id = life.id.clone();
    // A coordinator of release 0.1 masks nothing.
    for (name, value) in life.arrival.iter_mut().flat_map(|arrival| &mut arrival.headers) {
        *value = masking::header_value(name, value);
    }
    let received = life.unfinished.iter().map(|event| event.received);
    let Some(received) = received.chain(life.outcomes.iter().map(|ended| ended.received)).min()
    else {
        bail!(
            "no event with the id {id:?} is known. It may be older than the history, still in a \
             spool, or named otherwise by its route's `id` or `split`; try `keylane why KEY`"
        );
    };
    if format.json {
        return output::json(&life);
    }
    output::toned(&[(Tone::Strong, &format!("Event {id}"))]);
    output::field("arrived", moment(received));
    match &life.arrival {
        Some(arrival) => print_arrival(arrival),
        None => {
            if let Some(body) = life.outcomes.iter().find_map(|outcome| outcome.body.as_ref()) {
                output::field("body", "(history keeps its first KiB)");
                output::quote(body);
            }
        }
    }
    life.outcomes.iter().for_each(print_outcome);
    life.unfinished.iter().for_each(print_unfinished);
    Ok(())
}

/// The one recent id with this prefix.
async fn complete(pipeline: &Pipeline, start: &Text) -> Result<Option<Text>> {
    let prefix: Text = start.trim_end_matches('…').into();
    if prefix.len() < SHORTEST_START {
        return Ok(None);
    }
    let mut ids: Vec<Text> = match pipeline.ask_newer(&Query::Ids { prefix }).await {
        Err(ClientError::TooOld(_)) => return Ok(None),
        ids => ids?,
    };
    if ids.len() > 1 {
        bail!("several recent ids start with {start:?}, such as {ids:?}; give more of one");
    }
    Ok(ids.pop())
}

fn print_arrival(arrival: &InputView) {
    output::field("source", &arrival.source);
    arrival.subject.iter().for_each(|subject| output::field("subject", subject));
    for (name, value) in &arrival.headers {
        output::field("header", format!("{name}: {value}"));
    }
    let cut = (arrival.body.len() as u64) < arrival.body_bytes;
    let size = describe::count(arrival.body_bytes, "byte");
    output::field("body", if cut { format!("{size}, starting with") } else { size });
    output::quote(&arrival.body);
}

fn print_heading(route: &str, key: &str, (tone, verdict): (Tone, String)) {
    output::line("");
    output::toned(&[(Tone::Strong, &format!("Route {route}, key {key}: ")), (tone, &verdict)]);
}

fn print_attempt(attempt: &Attempt) {
    let Attempt { slot, fence, started, ended, error, .. } = attempt;
    let (at, took) = (clock(*started), span(ended.since(*started)));
    let error = if error.is_empty() { String::new() } else { format!(": {error}") };
    let story = format!("{at} on slot {slot}, fence {fence}, took {took}{error}");
    output::field(&format!("attempt {}", attempt.attempt), story);
    output::quote_output(&attempt.output);
}

fn print_outcome(outcome: &Outcome) {
    print_heading(&outcome.route, &outcome.key, describe::verdict(outcome));
    outcome.tenant.iter().for_each(|tenant| output::field("tenant", tenant));
    outcome.approved_by.iter().for_each(|author| output::field("approved", format!("by {author}")));
    outcome.earlier.iter().for_each(print_attempt);
    if let (Some(slot), Some(fence), Some(started)) = (outcome.slot, outcome.fence, outcome.started)
    {
        print_attempt(&Attempt {
            attempt: outcome.attempts.unwrap_or(1),
            slot,
            fence,
            started,
            ended: outcome.finished,
            error: String::new(),
            output: outcome.output.clone().unwrap_or_default(),
        });
    }
    if let Some(result) = &outcome.result {
        output::field("result", describe::count(result.len() as u64, "byte"));
        output::quote(result);
    }
    outcome
        .result_base64
        .iter()
        .for_each(|result| output::field("result", format!("base64 {result}")));
    outcome.result_error.iter().for_each(|why| output::field("no result", why));
    output::field("ended", moment(outcome.finished));
    outcome.detail.iter().for_each(|detail| output::field("detail", detail));
}

fn print_unfinished(event: &EventView) {
    let verdict = if event.running.is_some() { "running" } else { "waiting" };
    print_heading(&event.route, &event.key, (Tone::Caution, verdict.into()));
    event.tenant.iter().for_each(|tenant| output::field("tenant", tenant));
    if event.priority != 0 {
        output::field("priority", event.priority);
    }
    event.earlier.iter().for_each(print_attempt);
    output::field("now", describe::state(event));
    event.obstacle.iter().for_each(describe::print_remedy);
}
