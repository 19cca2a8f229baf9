//! `group`: shows a group, changes its desired state, and waits for it to settle.

mod describe;

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use clap::{Args, Subcommand};
use keylane_model::{
    Text,
    text::printable,
    view::{GroupView, Query, Status},
    wire,
    wire::{GroupCommand, Scale},
};
use keylane_service::client::ClientError;

pub use self::describe::{concerns, table};
use self::describe::{halted, health, next_steps, state, summary};
use super::controls;
use crate::{
    args::{self, ControlFlags, Format, Global},
    output::{self, Tone, describe::with_last_line},
    pipeline::Pipeline,
};

#[derive(Subcommand)]
pub enum Command {
    /// Show a group's members, or list all groups
    Status {
        /// The group
        #[arg(value_parser = args::name)]
        name: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Change the desired count
    Scale {
        #[command(flatten)]
        target: GroupArgs,
        /// 5 sets it, +2 adds and -2 removes, within the group's min and max
        #[arg(value_name = "COUNT", allow_negative_numbers = true, value_parser = scale)]
        scale: Scale,
    },
    /// Roll out a version, in the order of the indexes
    Deploy {
        #[command(flatten)]
        target: GroupArgs,
        /// What the members get as KEYLANE_VERSION
        #[arg(value_name = "VERSION", value_parser = args::key)]
        wanted: Text,
    },
    /// Go back to the last version at which the group settled
    Rollback(GroupArgs),
    /// Stop one member and start it again
    Replace {
        #[command(flatten)]
        target: GroupArgs,
        /// The member's index
        index: u32,
    },
    /// Wait until the group has settled; fails if it halts, rolls back or time runs out
    Wait {
        /// The group
        #[arg(value_parser = args::name)]
        name: String,
        #[command(flatten)]
        format: Format,
        /// Give up after this long, such as 10m
        #[arg(long, value_name = "DURATION", value_parser = args::duration)]
        timeout: Option<Duration>,
    },
}

#[derive(Args)]
pub struct GroupArgs {
    /// The group
    #[arg(value_parser = args::name)]
    name: String,
    #[command(flatten)]
    flags: ControlFlags,
}

fn scale(value: &str) -> Result<Scale, &'static str> {
    let number = value.parse().map_err(|_| "give a whole number: 5, +2 or -2")?;
    Ok(if value.starts_with(['+', '-']) { Scale::By(number) } else { Scale::To(number) })
}

pub async fn run(global: &Global, command: Command) -> Result<()> {
    let pipeline = Pipeline::connect(global).await?;
    let (target, command) = match command {
        Command::Status { name: Some(name), format } => {
            return show(&pipeline, &name, format).await;
        }
        Command::Status { name: None, format } => return list(&pipeline, format).await,
        Command::Wait { name, format, timeout } => {
            return wait(&pipeline, name, format, timeout).await;
        }
        Command::Scale { target, scale } => (target, GroupCommand::Scale(scale)),
        Command::Deploy { target, wanted } => (target, GroupCommand::Deploy(wanted)),
        Command::Rollback(target) => (target, GroupCommand::Rollback),
        Command::Replace { target, index } => (target, GroupCommand::Replace(index)),
    };
    let reply = pipeline
        .control(wire::Command::Group { group: target.name.into(), command }, &target.flags)
        .await?;
    controls::report(&reply, target.flags.format)
}

async fn view(pipeline: &Pipeline, name: &str) -> Result<GroupView> {
    let group: Option<GroupView> = pipeline.ask(&Query::Group { name: name.into() }).await?;
    group.ok_or_else(|| unknown(name))
}

fn unknown(name: &str) -> anyhow::Error {
    anyhow!("there is no group {name}; `keylane group status` lists them")
}

async fn list(pipeline: &Pipeline, format: Format) -> Result<()> {
    let Status { groups, .. } = pipeline.ask(&Query::Status).await?;
    if format.json {
        return output::json(&groups);
    }
    if groups.is_empty() {
        output::line("There are no groups.");
    }
    table(&groups);
    Ok(())
}

async fn show(pipeline: &Pipeline, name: &str, format: Format) -> Result<()> {
    let group = view(pipeline, name).await?;
    if format.json {
        return output::json(&group);
    }
    output::toned(&[
        (Tone::Strong, &summary(&group)),
        (Tone::Plain, &format!(", {}", state(&group))),
    ]);
    if group.halted.is_some() {
        output::field("to clear", next_steps(name));
    }
    if let Some(why) = &group.rolled_back {
        output::field("went back", why);
    }
    if let Some(why) = &group.healing_withheld {
        output::field("health", why);
    }
    if let Some(version) = group.settled_version.as_ref().filter(|own| **own != group.version) {
        output::field("rollback", format!("goes to {version}"));
    }
    let rows = group.members.iter().map(|member| {
        let obstacle = member.obstacle.as_ref().map(|obstacle| {
            let failed = matches!(&*obstacle.kind, "backoff" | "blocked");
            with_last_line(&obstacle.detail, member.output.as_deref().filter(|_| failed))
        });
        let health = member.health.as_ref().map(|it| format!(", {}", health(it)));
        let state = [Some(member.state.clone() + &health.unwrap_or_default()), obstacle]
            .into_iter()
            .flatten();
        [
            member.index.to_string(),
            member.version.to_string(),
            member.host.as_deref().unwrap_or("-").into(),
            state.collect::<Vec<_>>().join(": "),
        ]
    });
    output::table(["INDEX", "VERSION", "HOST", "STATE"], rows);
    Ok(())
}

async fn wait(
    pipeline: &Pipeline,
    name: String,
    format: Format,
    timeout: Option<Duration>,
) -> Result<()> {
    let start = Instant::now();
    let late = || timeout.is_some_and(|timeout| start.elapsed() >= timeout);
    let mut group = view(pipeline, &name).await?;
    let bar = output::progress(Some(group.count.into()));
    let mut said = String::new();
    let mut trouble = None;
    while !group.settled && group.halted.is_none() && !late() {
        let obstacle = group.members.iter().find_map(|member| member.obstacle.as_ref());
        let why = trouble.take().or(obstacle.map(|obstacle| obstacle.detail.clone()));
        let why = why.or_else(|| group.healing_withheld.clone());
        let progress = summary(&group) + &why.map(|why| format!("; {why}")).unwrap_or_default();
        bar.set_length(group.count.into());
        bar.set_position(group.ready.into());
        bar.set_message(printable(&progress).into_owned());
        if bar.is_hidden() && progress != said {
            output::note(&progress);
            said = progress;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
        // Status leaves out most members of a large group, so it is cheap to ask often.
        match pipeline.ask::<Status>(&Query::Status).await {
            Ok(status) => {
                let found = status.groups.into_iter().find(|own| *own.name == name);
                group = found.ok_or_else(|| unknown(&name))?;
            }
            Err(ClientError::Broker(error)) if error.is_fatal() => return Err(error.into()),
            // A rollout outlives a restart of the coordinator or the broker, and so does the wait.
            Err(error) => trouble = Some(error.to_string()),
        }
    }
    drop(bar);
    if format.json {
        output::json(&view(pipeline, &name).await?)?;
    }
    let summary = printable(&summary(&group)).into_owned();
    match &halted(&group) {
        Some(why) => bail!("{summary}, halted: {}; {}", printable(why), next_steps(&name)),
        None if !group.settled => bail!("timed out; {summary}. See `keylane group status {name}`"),
        None if group.rolled_back.is_some() => {
            let why = group.rolled_back.as_deref().unwrap_or_default();
            bail!("{summary}, rolled back {}; deploy again once that is mended", printable(why))
        }
        None if format.json => {}
        None => output::line(format!("{summary}, settled")),
    }
    Ok(())
}
