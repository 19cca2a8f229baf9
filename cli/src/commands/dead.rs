//! `dead list`, `dead replay` and `dead drop`.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use keylane_model::{
    Outcome, Text, Time,
    view::{PAGE_ROWS, Page, Query, Reply},
    wire,
    wire::{
        DeadFilter,
        replay::{ReplayCounts, Standing},
    },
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

/// How many of the letters that a replay left alone are named.
const LEFT_SHOWN: usize = 20;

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
    ///
    /// On a route with `version`, `coalesce`, `debounce` or `changed`, a letter is left alone if a
    /// newer event of its key has come since.
    Replay {
        #[command(flatten)]
        selection: Selection,
        /// Also run letters that a newer event has overtaken
        #[arg(long)]
        force: bool,
        /// Only list what would be replayed
        #[arg(long)]
        dry_run: bool,
    },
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
        Command::Replay { selection, force, dry_run } => {
            let format = selection.format;
            replay(global, DeadFilter { force, dry_run, ..selection.filter()? }, format).await
        }
        Command::Drop(selection) => {
            let format = selection.format;
            let reply = act(global, selection.filter()?, wire::Command::Drop, "dropped").await?;
            controls::report(&reply, format)
        }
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

impl Selection {
    fn filter(self) -> Result<DeadFilter> {
        let filter = DeadFilter::from(self.filter);
        if filter == DeadFilter::default() && !self.all {
            return Err(usage("say which dead letters: an id, --route, --since or --all"));
        }
        Ok(filter)
    }
}

/// Acts on one page at a time, so that the coordinator can dispatch between pages. Returns one
/// reply for all of them.
async fn act(
    global: &Global,
    filter: DeadFilter,
    command: fn(DeadFilter) -> wire::Command,
    verb: &str,
) -> Result<Reply> {
    let pipeline = Pipeline::connect(global).await?;
    let mut all = pipeline.order(command(filter)).await?;
    if all.rest.is_none() {
        return Ok(all);
    }
    let total = all.replay.map_or(PAGE_ROWS as u64, ReplayCounts::total) + all.remaining;
    let bar = output::progress(Some(total));
    while let Some(rest) = all.rest.take() {
        let progress = format!("{verb} {} of {total}", all.changed);
        bar.set_position(total.saturating_sub(all.remaining));
        bar.set_message(progress.clone());
        let page = pipeline.order(command(rest)).await;
        let page = page.with_context(|| format!("{progress}, but then"))?;
        (all.rest, all.remaining) = (page.rest, page.remaining);
        all.changed += page.changed;
        all.letters.extend(page.letters);
        all.replay.iter_mut().for_each(|counts| counts.merge(page.replay.unwrap_or_default()));
    }
    if let Some(counts) = all.replay {
        return Ok(all.with_counts(counts));
    }
    let mut message = format!("{verb} {}", describe::count(all.changed, "dead letter"));
    if all.changed < total {
        message += &format!(" of {total}; `keylane dead list` shows what is left");
    }
    Ok(Reply { ok: all.changed > 0, message, ..all })
}

async fn replay(global: &Global, filter: DeadFilter, format: Format) -> Result<()> {
    let (force, dry_run) = (filter.force, filter.dry_run);
    let reply = act(global, filter, wire::Command::Replay, "replayed").await?;
    if !format.json {
        let shown = if dry_run { usize::MAX } else { LEFT_SHOWN };
        let rows = reply.letters.iter().take(shown).map(|letter| {
            let verdict = verdict(letter.standing, force).into();
            [letter.id.to_string(), letter.key.to_string(), letter.route.to_string(), verdict]
        });
        output::table(["ID", "KEY", "ROUTE", "REPLAY"], rows);
        if reply.letters.len() > shown {
            output::note(format!("More were left than these {shown}; see --dry-run."));
        }
    }
    controls::report(&reply, format)
}

fn verdict(standing: Standing, force: bool) -> &'static str {
    match standing {
        Standing::Current => "yes",
        Standing::Overtaken if force => "yes, although overtaken",
        Standing::Overtaken => "no: overtaken",
        Standing::Unsure if force => "yes, although it may be overtaken",
        Standing::Unsure => "no: it may be overtaken",
        Standing::Unrendered if force => "yes, once rendered again",
        Standing::Unrendered => "once rendered again, unless overtaken",
        Standing::Lost => "no: its body is lost",
    }
}
