//! `keylane group`.

use keylane_model::{Text, view::Reply, wire::GroupCommand};

use super::reply::{did, refused};
use crate::{
    decider::Decider,
    groups::{
        all::GroupFact,
        signals::{Desired, desire, note_cause, unknown},
    },
};

pub fn command(decider: &mut Decider, name: &Text, command: GroupCommand) -> Reply {
    let result = match command {
        GroupCommand::Scale(scale) => desire(decider, name, Some(scale), None, None),
        GroupCommand::Deploy(version) => desire(decider, name, None, Some(&version), None),
        GroupCommand::Rollback => roll_back(decider, name),
        GroupCommand::Replace(index) => replace(decider, name, index),
    };
    result.map_or_else(refused, |Desired { changed, message }| did(changed.into(), message))
}

fn roll_back(decider: &mut Decider, name: &Text) -> Result<Desired, String> {
    let group = decider.state().groups().get(name).ok_or_else(|| unknown(name))?;
    let never = || format!("{name} has never settled; name a version with `keylane group deploy`");
    let version = group.settled_version.clone().ok_or_else(never)?;
    desire(decider, name, None, Some(&version), None)
}

fn replace(decider: &mut Decider, name: &Text, index: u32) -> Result<Desired, String> {
    let state = decider.state();
    state.routes().rules().groups.get(name).ok_or_else(|| unknown(name))?;
    if !state.groups()[name].members.contains_key(&index) {
        return Err(format!("{name} has no member {index}; see `keylane group status {name}`"));
    }
    decider.record(GroupFact::Condemned { group: name.clone(), index });
    decider.record(GroupFact::Resumed { group: name.clone() });
    note_cause(decider, name, None);
    Ok(Desired { changed: true, message: format!("{name}: replacing member {index}") })
}
