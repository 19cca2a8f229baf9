//! `limits`: how much of each limit is in use, and its breakers.

use anyhow::{Result, bail};
use clap::Subcommand;
use keylane_model::{
    Text,
    view::{BreakerView, LimitView, Query},
    wire,
};
use keylane_service::clock::wall_clock;

use super::controls;
use crate::{
    args::{self, ControlFlags, Format, Global},
    failure::usage,
    output::{
        self, Tone,
        describe::{age, count, span},
    },
    pipeline::Pipeline,
};

#[derive(clap::Args)]
#[command(disable_help_subcommand = true)]
#[command(
    override_usage = "keylane limits [OPTIONS] [NAME]\n       keylane limits reset [OPTIONS] <NAME>"
)]
pub struct Args {
    /// Show this limit or route, with each of its values
    #[arg(value_parser = args::key)]
    name: Option<Text>,
    #[command(flatten)]
    format: Format,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Close a limit's open breakers now, without waiting for a probe
    Reset {
        /// The limit, or a route that has a breaker of its own
        #[arg(value_parser = args::key)]
        name: Text,
        #[command(flatten)]
        flags: ControlFlags,
    },
}

pub async fn run(global: &Global, Args { name, format, command }: Args) -> Result<()> {
    if name.is_some() && command.is_some() {
        return Err(usage("the name comes last: `keylane limits reset NAME`"));
    }
    let pipeline = Pipeline::connect(global).await?;
    if let Some(Command::Reset { name, flags }) = command {
        let reply = pipeline.control(wire::Command::ResetLimit { name }, &flags).await?;
        return controls::report(&reply, Format { json: format.json || flags.format.json });
    }
    let limits: Vec<LimitView> = pipeline.ask_newer(&Query::Limits { name: name.clone() }).await?;
    if let Some(name) = name.as_ref().filter(|_| limits.is_empty()) {
        bail!("there is no limit {name:?}, nor such a route with one; `keylane limits` lists them");
    }
    if format.json {
        return output::json(&limits);
    }
    if name.is_some() {
        limits.iter().enumerate().for_each(|(index, limit)| print_one(limit, index == 0));
    } else if limits.is_empty() {
        output::line(
            "The config has no [limits], and no route has `concurrency`, `rate` or `breaker`.",
        );
    } else {
        output::table(
            ["NAME", "KIND", "RUNNING", "WAITING", "ALLOWS", "BREAKER"],
            limits.iter().map(row),
        );
    }
    Ok(())
}

/// What `status` says of a limit that has an open breaker.
pub fn concern(limit: &LimitView) -> Option<String> {
    let LimitView { name, kind, open_breakers, .. } = limit;
    let values = match limit.per {
        Some(_) => format!(" for {}", count(*open_breakers, "value")),
        None => String::new(),
    };
    (*open_breakers > 0).then(|| {
        format!("the breaker of the {kind} {name} is open{values}; see `keylane limits {name}`")
    })
}

fn row(limit: &LimitView) -> [String; 6] {
    [
        limit.name.to_string(),
        limit.kind.clone(),
        limit.running.to_string(),
        limit.waiting.to_string(),
        allowance(limit),
        breakers(limit),
    ]
}

fn print_one(limit: &LimitView, first: bool) {
    if !first {
        output::line("");
    }
    let LimitView { name, kind, running, waiting, .. } = limit;
    let counts = format!(" ({kind}): {running} running, {waiting} waiting");
    output::toned(&[(Tone::Strong, name), (Tone::Plain, &counts)]);
    output::field("allows", allowance(limit));
    if limit.has_breaker {
        output::field("breaker", breakers(limit));
    }
    if limit.open_breakers > 0 {
        output::field("to clear", format!("keylane limits reset {name}"));
    }
    if limit.per.is_none() || limit.values.is_empty() {
        return;
    }
    output::line("");
    let rows = limit.values.iter().map(|own| {
        [
            own.value.as_deref().filter(|value| !value.is_empty()).unwrap_or("(none)").into(),
            own.running.to_string(),
            own.waiting.to_string(),
            own.breaker.as_ref().map_or("-".into(), breaker),
        ]
    });
    output::table(["VALUE", "RUNNING", "READY", "BREAKER"], rows);
    if limit.more {
        output::note(format!("More values are in use than these {}.", limit.values.len()));
    }
}

/// Such as `5 at once, 100/s, for each {{ tenant }}`.
fn allowance(limit: &LimitView) -> String {
    let sizes = [
        limit.concurrency.map(|most| format!("{most} at once")),
        limit.rate.clone(),
        limit.burst.filter(|&burst| burst > 1).map(|burst| format!("bursts of {burst}")),
    ];
    let mut parts = Vec::from_iter(sizes.into_iter().flatten());
    if parts.is_empty() {
        parts.push("any number".into());
    }
    parts.extend(limit.per.iter().map(|per| format!("for each {per}")));
    parts.join(", ")
}

/// The state of the limit's one breaker, or with `per`, of all of them.
fn breakers(limit: &LimitView) -> String {
    let only = limit.values.first().filter(|_| limit.per.is_none());
    match only.and_then(|only| only.breaker.as_ref()) {
        Some(only) => breaker(only),
        None if !limit.has_breaker => "-".into(),
        None if limit.open_breakers == 0 => "closed".into(),
        None => format!("open for {}", count(limit.open_breakers, "value")),
    }
}

fn breaker(BreakerView { state, failures, opened, next_probe }: &BreakerView) -> String {
    let Some(opened) = opened else {
        return match failures {
            0 => state.clone(),
            _ => format!("{state}, {} in a row", count(*failures, "failure")),
        };
    };
    let now = wall_clock();
    let probe = match next_probe {
        Some(at) if *at > now => format!("next probe in {}", span(at.since(now))),
        Some(_) => "the next event is a probe".into(),
        None => "a probe is running".into(),
    };
    format!("open for {}, {probe}", age(*opened))
}
