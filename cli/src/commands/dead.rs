//! `dead list`, `dead replay` and `dead drop`.

use anyhow::Result;
use clap::{Args, Subcommand};
use keylane_model::{
    Outcome, Protocol, Text, Time,
    view::{Page, Query, Reply},
    wire,
    wire::DeadFilter,
};

use super::{controls, replay};
use crate::{
    args,
    args::{ControlFlags, Extent, Format, Global, Select},
    failure::usage,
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
    ///
    /// On a route with `version`, `coalesce`, `debounce` or `changed`, a letter is left alone if a
    /// newer event of its key has come since.
    Replay {
        #[command(flatten)]
        selection: ActArgs,
        /// Also run letters that a newer event has overtaken
        #[arg(long)]
        force: bool,
        /// Only list what would be replayed
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete dead letters
    Drop(ActArgs),
}

#[derive(Args)]
pub struct Filter {
    /// Only the event with this id
    #[arg(value_parser = args::key)]
    id: Option<Text>,
    #[command(flatten)]
    select: Select,
    /// Only those since then: an age such as 2h, or a time
    #[arg(long, value_name = "TIME", value_parser = args::moment)]
    since: Option<Time>,
}

#[derive(Args)]
pub struct ActArgs {
    #[command(flatten)]
    filter: Filter,
    /// Every dead letter; needed if nothing else picks some
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    flags: ControlFlags,
}

impl From<Filter> for DeadFilter {
    fn from(Filter { id, select, since }: Filter) -> Self {
        let wire::Selection { key, prefix, route, tenant } = select.into();
        Self { id, route, key, prefix, tenant, since, ..Self::default() }
    }
}

pub async fn run(global: &Global, command: Command) -> Result<()> {
    match command {
        Command::List { filter, newest, extent, format } => {
            list(global, filter.into(), newest, PagedList::new(format, extent.rows(format))).await
        }
        Command::Replay { selection, force, dry_run } => {
            let flags = selection.flags.clone();
            let command =
                wire::Command::Replay(DeadFilter { force, dry_run, ..selection.filter()? });
            replay::report(&act(global, command, &flags).await?, force, flags.format)
        }
        Command::Drop(selection) => {
            let flags = selection.flags.clone();
            let reply = act(global, wire::Command::Drop(selection.filter()?), &flags).await?;
            controls::report(&reply, flags.format)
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
    // Release 0.1 would take no notice of these filters.
    if filter.key.iter().chain(&filter.prefix).chain(&filter.tenant).next().is_some() {
        pipeline.ask_newer::<Protocol>(&Query::Protocol).await?;
    }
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
                describe::detail(dead),
            ]
        })?;
        let Some(last) = page.rows.last().filter(|_| page.more && listing.wanted() > 0) else {
            listing.finish(page.more, empty);
            return Ok(());
        };
        *(if newest_first { &mut filter.before } else { &mut filter.after }) = Some(last.seq);
    }
}

impl ActArgs {
    fn filter(self) -> Result<DeadFilter> {
        let filter = DeadFilter::from(self.filter);
        if filter == DeadFilter::default() && !self.all {
            return Err(usage(
                "say which dead letters: an id, --route, --key, --prefix, --tenant, --since or --all",
            ));
        }
        Ok(filter)
    }
}

async fn act(global: &Global, command: wire::Command, flags: &ControlFlags) -> Result<Reply> {
    Pipeline::connect(global).await?.control(command, flags).await
}
