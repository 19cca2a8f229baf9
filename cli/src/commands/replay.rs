//! `replay`: runs kept events again.

use anyhow::Result;
use keylane_model::{Text, view::Reply, wire::replay::Standing};
use keylane_service::controls::Replay;

use super::controls;
use crate::{
    args::{self, ControlFlags, Format, Global, SelectEnded},
    failure::usage,
    output,
    pipeline::Pipeline,
};

/// How many of the events that a replay left alone are named.
const LEFT_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The event's id, or that of the message that it was split from
    #[arg(value_parser = args::key)]
    id: Option<Text>,
    #[command(flatten)]
    select: SelectEnded,
    /// Also run events that a newer one has overtaken
    #[arg(long)]
    force: bool,
    /// Only list what would be replayed
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    flags: ControlFlags,
}

pub async fn run(global: &Global, Args { id, select, force, dry_run, flags }: Args) -> Result<()> {
    let filter = select.filter(id)?;
    if filter.id.is_none() && (filter.since.is_none() || filter.selection.is_everything()) {
        return Err(usage(
            "say which events: an ID, or --since with --route, --key, --prefix or --tenant",
        ));
    }
    let (broker, replay) =
        (Pipeline::connect(global).await?.broker, Replay { filter, force, dry_run });
    let reply =
        keylane_service::controls::replay(&broker, replay, &flags.author(), output::steps())
            .await?;
    report(&reply, force, flags.format)
}

/// Prints what a replay did, of kept events or of dead letters.
pub fn report(reply: &Reply, force: bool, format: Format) -> Result<()> {
    let dry_run = reply.replay.is_some_and(|counts| counts.dry_run);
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
    controls::report(reply, format)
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
