//! An operator's controls over keys, routes and events.

use anyhow::{Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use keylane_model::{
    Text,
    view::Reply,
    wire::{Command, Settlement, Target},
};

use crate::{
    args::{self, Format, Global},
    output,
    pipeline::Pipeline,
};

#[derive(Subcommand)]
pub enum ControlCommand {
    /// Start nothing more for a key or a route; what runs goes on
    Pause(TargetArgs),
    /// Undo a pause
    Resume(TargetArgs),
    /// Skip an unfinished event, and stop its action if that runs
    Cancel {
        /// The event's id
        #[arg(value_parser = args::key)]
        id: Text,
        #[command(flatten)]
        format: Format,
    },
    /// Try a key's event again now, if it is in backoff or blocks the key
    Retry(KeyArgs),
    /// Clear a key's version and previous value, so that its next event runs
    #[command(group = clap::ArgGroup::new("target").required(true))]
    Forget {
        /// The key
        #[arg(group = "target", value_parser = args::key)]
        key: Option<Text>,
        /// Instead, give up the ids that the broker has lost, so that their duplicates run
        #[arg(long, group = "target")]
        lost_ids: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Settle a held key, whose action may or may not have taken effect
    Unlock {
        #[command(flatten)]
        target: KeyArgs,
        /// What became of the action
        #[arg(long = "as", value_name = "WHAT")]
        settlement: Became,
    },
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct TargetArgs {
    /// The key, on every route
    #[arg(group = "target", value_parser = args::key)]
    key: Option<Text>,
    /// A whole route instead
    #[arg(long, group = "target", value_parser = args::key)]
    route: Option<Text>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct KeyArgs {
    /// The key
    #[arg(value_parser = args::key)]
    key: Text,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Became {
    /// It took effect
    Done,
    /// It did not, and must not run again
    Failed,
    /// It is safe to run again
    Retry,
}

impl TargetArgs {
    fn command(self, command: fn(Target) -> Command) -> (Command, Format) {
        let target = self.key.map(Target::Key).or(self.route.map(Target::Route));
        (command(target.expect("one of the two is required")), self.format)
    }
}

pub async fn run(global: &Global, control: ControlCommand) -> Result<()> {
    let (command, format) = match control {
        ControlCommand::Pause(args) => args.command(Command::Pause),
        ControlCommand::Resume(args) => args.command(Command::Resume),
        ControlCommand::Cancel { id, format } => (Command::Cancel { id }, format),
        ControlCommand::Retry(KeyArgs { key, format }) => (Command::Retry { key }, format),
        ControlCommand::Forget { key, format, .. } => {
            (key.map_or(Command::ForgetLostIds {}, |key| Command::Forget { key }), format)
        }
        ControlCommand::Unlock { target: KeyArgs { key, format }, settlement } => {
            let settlement = match settlement {
                Became::Done => Settlement::Done,
                Became::Failed => Settlement::Failed,
                Became::Retry => Settlement::Retry,
            };
            (Command::Unlock { key, settlement }, format)
        }
    };
    report(&Pipeline::connect(global).await?.order(command).await?, format)
}

/// Prints what a command did. One that was refused, or found nothing to act on, fails.
pub fn report(reply: &Reply, format: Format) -> Result<()> {
    let Reply { ok, changed, message, .. } = reply;
    if format.json {
        let mut json = serde_json::json!({ "ok": ok, "changed": changed, "message": message });
        if let Some(counts) = reply.replay {
            json["replay"] = serde_json::to_value(counts)?;
            json["letters"] = serde_json::to_value(&reply.letters)?;
        }
        output::json(&json)?;
    } else if *ok {
        output::line(message);
    }
    if !ok {
        bail!("{}", keylane_model::text::printable(message));
    }
    Ok(())
}
