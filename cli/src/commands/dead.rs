//! `dead list`, `dead replay` and `dead drop`.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use keylane_model::{
    Outcome, Text, Time,
    view::{PAGE_ROWS, Page, Query, Reply},
    wire,
    wire::DeadFilter,
};

use super::controls;
use crate::{
    args,
    args::{Extent, Format, Global},
    failure::usage,
    output,
    output::{PagedList, describe},
    pipeline::Pipeline,
};

#[derive(Subcommand)]
pub enum Command {
    /// List dead letters, oldest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// Start with the newest
        #[arg(long)]
        newest: bool,
        #[command(flatten)]
        extent: Extent,
        #[command(flatten)]
        format: Format,
    },
    /// Run dead letters again: each keeps its id and joins the end of its key's lane
    Replay(Selection),
    /// Delete dead letters
    Drop(Selection),
}

#[derive(Args)]
pub struct Filter {
    /// Only the event with this id
    #[arg(value_parser = args::key)]
    id: Option<Text>,
    /// Only this route's; `_` for events that had none
    #[arg(long, value_parser = args::key)]
    route: Option<Text>,
    /// Only those since then: an age such as 2h, or a time
    #[arg(long, value_name = "TIME", value_parser = args::moment)]
    since: Option<Time>,
}

#[derive(Args)]
pub struct Selection {
    #[command(flatten)]
    filter: Filter,
    /// Every dead letter; needed if nothing else picks some
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

impl From<Filter> for DeadFilter {
    fn from(Filter { id, route, since }: Filter) -> Self {
        Self { id, route, since, ..Self::default() }
    }
}

pub async fn run(global: &Global, command: Command) -> Result<()> {
    match command {
        Command::List { filter, newest, extent, format } => {
            list(global, filter.into(), newest, PagedList::new(format, extent.rows(format))).await
        }
        Command::Replay(selection) => {
            act(global, selection, wire::Command::Replay, "replayed").await
        }
        Command::Drop(selection) => act(global, selection, wire::Command::Drop, "dropped").await,
    }
}

async fn list(
    global: &Global,
    mut filter: DeadFilter,
    newest_first: bool,
    mut listing: PagedList,
) -> Result<()> {
    let pipeline = Pipeline::connect(global).await?;
    let empty = match filter == DeadFilter::default() {
        true => "There are no dead letters.",
        false => "No dead letter matches.",
    };
    loop {
        let query = Query::Dead { filter: filter.clone(), limit: listing.wanted(), newest_first };
        let page: Page<Outcome> = pipeline.ask(&query).await?;
        listing.page(&page.rows, ["ID", "KEY", "ROUTE", "REASON", "AGE", "DETAIL"], |dead| {
            [
                dead.id.to_string(),
                dead.key.to_string(),
                dead.route.to_string(),
                dead.reason.map(|reason| reason.as_str()).unwrap_or_default().into(),
                describe::age(dead.finished),
                describe::gist(dead.detail.as_deref().unwrap_or_default()),
            ]
        })?;
        let Some(last) = page.rows.last().filter(|_| page.more && listing.wanted() > 0) else {
            listing.finish(page.more, empty);
            return Ok(());
        };
        *(if newest_first { &mut filter.before } else { &mut filter.after }) = Some(last.seq);
    }
}

/// Acts on one page at a time, so that the coordinator can dispatch between pages.
async fn act(
    global: &Global,
    selection: Selection,
    command: fn(DeadFilter) -> wire::Command,
    verb: &str,
) -> Result<()> {
    let filter = DeadFilter::from(selection.filter);
    if filter == DeadFilter::default() && !selection.all {
        return Err(usage("say which dead letters: an id, --route, --since or --all"));
    }
    let pipeline = Pipeline::connect(global).await?;
    let first = pipeline.order(command(filter)).await?;
    if first.rest.is_none() {
        return controls::report(&first, selection.format);
    }
    let total = PAGE_ROWS as u64 + first.remaining;
    let bar = output::progress(Some(total));
    let (mut changed, mut last) = (first.changed, first);
    while let Some(rest) = last.rest.take() {
        bar.set_position(changed);
        bar.set_message(format!("{verb} {changed} of {total}"));
        let page = pipeline.order(command(rest)).await;
        last = page.with_context(|| format!("{verb} {changed} of {total}, but then"))?;
        changed += last.changed;
    }
    drop(bar);
    let mut message = format!("{verb} {}", describe::count(changed, "dead letter"));
    if changed < total {
        message += &format!(" of {total}; `keylane dead list` shows what is left");
    }
    let ok = changed > 0;
    controls::report(&Reply { ok, changed, message, ..Reply::default() }, selection.format)
}
