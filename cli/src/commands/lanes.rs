//! `keys` and `why`: what waits in the lanes.

use anyhow::Result;
use clap::Args;
use keylane_model::{
    Text,
    view::{EventView, KeyView, Page, Query, Status},
};

use crate::{
    args::{self, Extent, Format, Global},
    output::{self, PagedList, Tone, describe},
    pipeline::Pipeline,
};

#[derive(Args)]
pub struct KeysArgs {
    /// Only keys that start with this
    #[arg(value_parser = args::key)]
    prefix: Option<Text>,
    /// List only keys that sort after this one
    #[arg(long, value_name = "KEY", value_parser = args::key)]
    after: Option<Text>,
    #[command(flatten)]
    extent: Extent,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct WhyArgs {
    /// The key
    #[arg(value_parser = args::key)]
    key: Text,
    #[command(flatten)]
    format: Format,
}

pub async fn keys(global: &Global, args: KeysArgs) -> Result<()> {
    let KeysArgs { prefix, mut after, extent, format } = args;
    let pipeline = Pipeline::connect(global).await?;
    let mut listing = PagedList::new(format, extent.rows(format));
    let empty = match prefix.is_some() || after.is_some() {
        true => "No such key has an unfinished event.",
        false => "No key has an unfinished event.",
    };
    loop {
        let query = Query::Keys { prefix: prefix.clone(), after, limit: listing.wanted() };
        let page: Page<KeyView> = pipeline.ask(&query).await?;
        listing.page(&page.rows, ["KEY", "WAITING", "RUNNING", "AGE", "STATE"], |lane| {
            let front = lane.events.first();
            [
                lane.key.to_string(),
                lane.waiting.to_string(),
                lane.running.to_string(),
                front.map(|event| describe::age(event.received)).unwrap_or_default(),
                front.map(brief_state).unwrap_or_default(),
            ]
        })?;
        let Some(last) = page.rows.last().filter(|_| page.more && listing.wanted() > 0) else {
            listing.finish(page.more, empty);
            return Ok(());
        };
        after = Some(last.key.clone());
    }
}

fn brief_state(event: &EventView) -> String {
    let ends = event.obstacle.as_ref().filter(|it| it.kind == "paused").and_then(|it| it.until);
    let ends = ends.map(|until| format!(", until {}", describe::clock(until)));
    describe::gist(&describe::state(event)) + &ends.unwrap_or_default()
}

pub async fn why(global: &Global, WhyArgs { key, format }: WhyArgs) -> Result<()> {
    let pipeline = Pipeline::connect(global).await?;
    let lane: KeyView = pipeline.ask(&Query::Why { key }).await?;
    if format.json {
        return output::json(&lane);
    }
    let paused = if lane.paused { ", paused" } else { "" };
    let counts = format!(": {} running, {} waiting{paused}", lane.running, lane.waiting);
    output::toned(&[(Tone::Strong, &lane.key), (Tone::Plain, &counts)]);
    lane.pauses.iter().for_each(|pause| output::field("pause", describe::pause(pause)));
    if lane.events.is_empty() {
        return explain_empty(&pipeline).await;
    }
    // After the first few events, leave out those that only wait for an earlier one.
    let is_behind =
        |event: &EventView| event.obstacle.as_ref().is_some_and(|own| own.kind == "behind");
    let telling =
        lane.events.iter().enumerate().filter(|(index, event)| *index < 3 || !is_behind(event));
    let telling: Vec<_> = telling.collect();
    for &(index, event) in &telling {
        output::line("");
        let mut arrival =
            format!("  on {}, arrived {} ago", event.route, describe::age(event.received));
        if let Some(tenant) = &event.tenant {
            arrival += &format!(", tenant {tenant}");
        }
        if event.priority != 0 {
            arrival += &format!(", priority {}", event.priority);
        }
        output::toned(&[(Tone::Strong, &event.id), (Tone::Plain, &arrival)]);
        output::line(format!("  {}", describe::state(event)));
        // If an event only waits for an earlier one, the remedy was printed with that one.
        if index == 0 || !is_behind(event) {
            event.obstacle.iter().for_each(describe::print_remedy);
        }
        if let Some(last) = event.earlier.last().filter(|last| !last.output.trim().is_empty()) {
            output::field("output", format!("of attempt {}", last.attempt));
            output::quote_output(&last.output);
        }
    }
    let hidden = (lane.running + lane.waiting).saturating_sub(telling.len() as u64);
    if hidden > 0 {
        output::line("");
        output::line(format!("And {}.", describe::count(hidden, "more event")));
    }
    Ok(())
}

/// An event that is in no lane has ended, or has not been admitted yet.
async fn explain_empty(pipeline: &Pipeline) -> Result<()> {
    let status: Status = pipeline.ask(&Query::Status).await?;
    output::line("Nothing waits. `keylane history --key KEY` shows how its events ended.");
    if status.unread > 0 {
        let unread = describe::count(status.unread, "message");
        output::line(format!("The inbox holds {unread} not yet read, of any key."));
    }
    status.warnings.iter().for_each(output::note);
    Ok(())
}
