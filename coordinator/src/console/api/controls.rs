//! The endpoints that change something. Each takes the form that release 0.1 reads, where it has one.

use keylane_model::{
    Seq,
    view::Reply,
    wire::{Awaiting, Command, DeadFilter, GroupCommand, Scale, Selection, Settlement, Target},
};
use keylane_service::controls::Replay;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    call::Call,
    endpoint::Api,
    failure::Failure,
    inputs::{
        Length, Name, Nothing, OfGroup, OfKey, OfLimit, OfRoute, Select, SelectDead, SelectEnded,
    },
};

type Built = Result<Command, Failure>;

pub fn declare(api: &mut Api) {
    api.control("pause", "Starts nothing more of a selection.", |it: Pause<Select>| {
        Ok(pause(target(it.of)?, it.length))
    });
    api.control("resume", "Ends a selection's pause.", |select| {
        target(select).map(Command::Resume)
    });
    api.control("cancel", "Skips the selected events, and stops those that run.", cancel_selected);
    api.control("retry", "Tries the selected events again that back off or block.", retry);

    api.control("keys/{key}/pause", "Pauses a key.", |it: Pause<OfKey>| {
        Ok(pause(Target::Key(it.of.key.0), it.length))
    });
    api.control("keys/{key}/resume", "Resumes a key.", |OfKey { key }| {
        Ok(Command::Resume(Target::Key(key.0)))
    });
    api.control("keys/{key}/retry", "Tries a key's events again now.", |OfKey { key }| {
        Ok(Command::Retry { key: key.0 })
    });
    api.control("keys/{key}/forget", "Clears a key's version and value.", |OfKey { key }| {
        Ok(Command::Forget { key: key.0 })
    });
    api.control("keys/{key}/unlock", "Settles a held key.", unlock);
    api.control("routes/{route}/pause", "Pauses a route.", |it: Pause<OfRoute>| {
        Ok(pause(Target::Route(it.of.route.0), it.length))
    });
    api.control("routes/{route}/resume", "Resumes a route.", |OfRoute { route }| {
        Ok(Command::Resume(Target::Route(route.0)))
    });
    api.control("events/{id}/cancel", "Skips an event, and stops it if it runs.", cancel);
    api.control(
        "events/{id}/approve",
        "Lets an event start that awaits approval.",
        |it: Decide| Ok(Command::Approve(it.into())),
    );
    api.control("events/{id}/reject", "Skips an event that awaits approval.", |it: Decide| {
        Ok(Command::Reject(it.into()))
    });

    api.control_by("replay", "Runs kept events again. A reader may ask for a dry run.", replay);
    api.control("dead/replay", "Runs dead letters again.", replay_dead);
    api.control("dead/drop", "Deletes dead letters.", |it: Letters| it.filter().map(Command::Drop));

    api.control("groups/{group}/scale", "Changes a group's count.", scale);
    api.control("groups/{group}/deploy", "Rolls out a version.", |it: Deploy| {
        group(it.group, GroupCommand::Deploy(it.version.0))
    });
    api.control("groups/{group}/rollback", "Goes back to the settled version.", |it: OfGroup| {
        group(it.group, GroupCommand::Rollback)
    });
    api.control("groups/{group}/replace", "Stops a member and starts it again.", |it: Replace| {
        group(it.group, GroupCommand::Replace(it.index))
    });
    api.control("limits/{name}/reset", "Closes a limit's breakers.", |OfLimit { name }| {
        Ok(Command::ResetLimit { name: name.0 })
    });
    api.control("lost-ids/forget", "Gives up the ids that the broker has lost.", |Nothing {}| {
        Ok(Command::ForgetLostIds {})
    });
}

fn target(select: Select) -> Result<Target, Failure> {
    match Selection::from(select) {
        all if all.is_everything() => {
            Err(Failure::invalid("say which: a `key`, `prefix`, `route` or `tenant`"))
        }
        selection => Ok(selection.into()),
    }
}

#[derive(Deserialize, JsonSchema)]
struct Pause<T> {
    #[serde(flatten)]
    of: T,
    /// Resume by itself after this long, such as `2h`.
    #[serde(rename = "for")]
    length: Option<Length>,
}

fn pause(target: Target, length: Option<Length>) -> Command {
    match length {
        Some(Length(length)) => Command::PauseFor { target, millis: length.as_millis() as u64 },
        None => Command::Pause(target),
    }
}

#[derive(Deserialize, JsonSchema)]
struct Cancel {
    id: Name,
    #[serde(flatten)]
    select: Select,
}

fn cancel(Cancel { id: Name(id), select }: Cancel) -> Built {
    Ok(match Selection::from(select) {
        all if all.is_everything() => Command::Cancel { id },
        selection => Command::CancelSelected { id: Some(id), selection, before: None },
    })
}

#[derive(Deserialize, JsonSchema)]
struct Decide {
    id: Name,
    #[serde(flatten)]
    select: Select,
    /// Only the event with this seq.
    seq: Option<Seq>,
}

impl From<Decide> for Awaiting {
    fn from(Decide { id, select, seq }: Decide) -> Self {
        Self { id: id.0, selection: select.into(), seq }
    }
}

fn cancel_selected(select: Select) -> Built {
    Ok(Command::CancelSelected { id: None, selection: target(select)?.selection(), before: None })
}

fn retry(select: Select) -> Built {
    Ok(match target(select)? {
        Target::Key(key) => Command::Retry { key },
        other => Command::RetrySelected { selection: other.selection(), before: None },
    })
}

#[derive(Deserialize, JsonSchema)]
struct Unlock {
    key: Name,
    /// What became of the action.
    #[serde(rename = "as")]
    settlement: Settlement,
}

fn unlock(Unlock { key, settlement }: Unlock) -> Built {
    Ok(Command::Unlock { key: key.0, settlement })
}

#[derive(Deserialize, JsonSchema)]
struct Again<T> {
    #[serde(flatten)]
    which: T,
    /// Also run events that a newer one has overtaken.
    #[serde(default)]
    force: bool,
    /// Only list what would be replayed.
    #[serde(default)]
    dry_run: bool,
}

async fn replay(
    call: Call,
    Again { which, force, dry_run }: Again<SelectEnded>,
) -> Result<Reply, Failure> {
    let filter = which.filter()?;
    if filter.id.is_none() && (filter.since.is_none() || filter.selection.is_everything()) {
        let why =
            "say which events: an `id`, or `since` with a `route`, `key`, `prefix` or `tenant`";
        return Err(Failure::invalid(why));
    }
    call.replay(Replay { filter, force, dry_run }).await
}

#[derive(Deserialize, JsonSchema)]
struct Letters {
    #[serde(flatten)]
    select: SelectDead,
    /// Needed if nothing else picks some.
    #[serde(default)]
    all: bool,
}

impl Letters {
    fn filter(self) -> Result<DeadFilter, Failure> {
        match DeadFilter::from(self.select) {
            filter if filter == DeadFilter::default() && !self.all => {
                Err(Failure::invalid("say which dead letters, or give \"all\": true"))
            }
            filter => Ok(filter),
        }
    }
}

fn replay_dead(Again { which, force, dry_run }: Again<Letters>) -> Built {
    Ok(Command::Replay(DeadFilter { force, dry_run, ..which.filter()? }))
}

fn group(name: Name, command: GroupCommand) -> Built {
    Ok(Command::Group { group: name.0, command })
}

#[derive(Deserialize, JsonSchema)]
struct Resize {
    group: Name,
    /// The new count. Give this or `by`.
    to: Option<u32>,
    /// How many to add, or below zero to remove.
    by: Option<i32>,
}

fn scale(Resize { group: name, to, by }: Resize) -> Built {
    match (to, by) {
        (Some(to), None) => group(name, GroupCommand::Scale(Scale::To(to.into()))),
        (None, Some(by)) => group(name, GroupCommand::Scale(Scale::By(by.into()))),
        (None, None) | (Some(_), Some(_)) => Err(Failure::invalid("give one of `to` and `by`")),
    }
}

#[derive(Deserialize, JsonSchema)]
struct Deploy {
    group: Name,
    version: Name,
}

#[derive(Deserialize, JsonSchema)]
struct Replace {
    group: Name,
    /// The member's.
    index: u32,
}
