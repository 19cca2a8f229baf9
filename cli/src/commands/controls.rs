//! An operator's controls over keys, routes and events.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use keylane_model::{
    Seq, Text,
    view::Reply,
    wire::{Awaiting, Command, Selection, Settlement, Target},
};

use crate::{
    args::{self, ControlFlags, Format, Global, Select},
    failure::usage,
    output,
    pipeline::Pipeline,
};

#[derive(Subcommand)]
pub enum ControlCommand {
    /// Start nothing more for a key or a route; what runs goes on
    ///
    /// A prefix or a tenant can be paused too, and flags can be combined to pause only events that
    /// match all of them.
    Pause {
        #[command(flatten)]
        target: TargetArgs,
        /// Resume by itself after this long, such as 2h
        #[arg(long = "for", value_name = "DURATION", value_parser = args::duration)]
        length: Option<Duration>,
    },
    /// Undo a pause; with --prefix, also the pauses of keys with that prefix
    Resume(TargetArgs),
    /// Skip unfinished events, and stop their actions if those run
    Cancel {
        /// The event's id; without one, every event that the flags select
        #[arg(value_parser = args::key)]
        id: Option<Text>,
        #[command(flatten)]
        select: Select,
        #[command(flatten)]
        flags: ControlFlags,
    },
    /// Approve an event that awaits approval, so that it can start
    Approve(DecideArgs),
    /// Skip an event that awaits approval
    Reject(DecideArgs),
    /// Retry at once the events that are in backoff or block their key
    Retry(TargetArgs),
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
        flags: ControlFlags,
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
pub struct TargetArgs {
    /// The key, on every route
    #[arg(value_name = "KEY", conflicts_with = "key", value_parser = args::key)]
    named_key: Option<Text>,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    flags: ControlFlags,
}

#[derive(Args)]
pub struct DecideArgs {
    /// The event's id; where several have it, the flags say which
    #[arg(value_parser = args::key)]
    id: Text,
    /// Only the event with this seq, and never a later one with the same id
    #[arg(long, value_name = "SEQ")]
    seq: Option<u64>,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    flags: ControlFlags,
}

impl DecideArgs {
    fn command(self, command: impl FnOnce(Awaiting) -> Command) -> (Command, ControlFlags) {
        (
            command(Awaiting {
                id: self.id,
                selection: self.select.into(),
                seq: self.seq.map(Seq),
            }),
            self.flags,
        )
    }
}

#[derive(Args)]
pub struct KeyArgs {
    /// The key
    #[arg(value_parser = args::key)]
    key: Text,
    #[command(flatten)]
    flags: ControlFlags,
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
    fn command(self, command: impl FnOnce(Target) -> Command) -> Result<(Command, ControlFlags)> {
        let mut selection = Selection::from(self.select);
        selection.key = selection.key.or(self.named_key);
        if selection.is_everything() {
            return Err(usage("say which: a KEY, --route, --prefix or --tenant"));
        }
        Ok((command(selection.into()), self.flags))
    }
}

pub async fn run(global: &Global, control: ControlCommand) -> Result<()> {
    let (command, flags) = match control {
        ControlCommand::Pause { length: Some(Duration::ZERO), .. } => {
            return Err(usage(
                "--for takes a duration above zero; leave it out to pause until `resume`",
            ));
        }
        ControlCommand::Pause { target, length } => target.command(|target| match length {
            Some(length) => Command::PauseFor { target, millis: length.as_millis() as u64 },
            None => Command::Pause(target),
        })?,
        ControlCommand::Resume(args) => args.command(Command::Resume)?,
        ControlCommand::Cancel { id, select, flags } => match (id, Selection::from(select)) {
            (Some(id), all) if all.is_everything() => (Command::Cancel { id }, flags),
            (None, all) if all.is_everything() => {
                return Err(usage("say which: an ID, --route, --key, --prefix or --tenant"));
            }
            (id, selection) => (Command::CancelSelected { id, selection, before: None }, flags),
        },
        ControlCommand::Approve(args) => args.command(Command::Approve),
        ControlCommand::Reject(args) => args.command(Command::Reject),
        ControlCommand::Retry(args) => args.command(|target| match target {
            Target::Key(key) => Command::Retry { key },
            other => Command::RetrySelected { selection: other.selection(), before: None },
        })?,
        ControlCommand::Forget { key, flags, .. } => {
            (key.map_or(Command::ForgetLostIds {}, |key| Command::Forget { key }), flags)
        }
        ControlCommand::Unlock { target: KeyArgs { key, flags }, settlement } => {
            let settlement = match settlement {
                Became::Done => Settlement::Done,
                Became::Failed => Settlement::Failed,
                Became::Retry => Settlement::Retry,
            };
            (Command::Unlock { key, settlement }, flags)
        }
    };
    report(&Pipeline::connect(global).await?.control(command, &flags).await?, flags.format)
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
