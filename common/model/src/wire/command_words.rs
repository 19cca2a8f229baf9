//! A command's name and target in words, for the audit.

use super::{
    command::{Command, DeadFilter, GroupCommand, Scale, Settlement},
    selection::OutcomeFilter,
};

impl Command {
    /// Its name on the command line.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pause(_) | Self::PauseFor { .. } => "pause",
            Self::Resume(_) => "resume",
            Self::Cancel { .. } | Self::CancelSelected { .. } => "cancel",
            Self::Retry { .. } | Self::RetrySelected { .. } => "retry",
            Self::Forget { .. } | Self::ForgetLostIds {} => "forget",
            Self::Unlock { .. } => "unlock",
            Self::Replay(_) => "dead replay",
            Self::Drop(_) => "dead drop",
            Self::Rerun(_) => "replay",
            Self::Approve(_) => "approve",
            Self::Reject(_) => "reject",
            Self::ResetLimit { .. } => "limits reset",
            Self::Group { command: GroupCommand::Scale(_), .. } => "group scale",
            Self::Group { command: GroupCommand::Deploy(_), .. } => "group deploy",
            Self::Group { command: GroupCommand::Rollback, .. } => "group rollback",
            Self::Group { command: GroupCommand::Replace(_), .. } => "group replace",
        }
    }

    /// What it acts on, and with which options, in words.
    pub fn target(&self) -> String {
        let forced = |force: bool| if force { ", forced" } else { "" };
        match self {
            Self::Pause(target) | Self::Resume(target) => target.selection().to_string(),
            Self::PauseFor { target, .. } => target.selection().to_string(),
            Self::Cancel { id } => format!("id {id:?}"),
            Self::CancelSelected { id, selection, .. } => {
                let (id, selection) = (id.clone(), selection.clone());
                OutcomeFilter { id, selection, ..OutcomeFilter::default() }.to_string()
            }
            Self::Approve(it) | Self::Reject(it) => {
                let (id, selection) = (Some(it.id.clone()), it.selection.clone());
                OutcomeFilter { id, selection, ..OutcomeFilter::default() }.to_string()
            }
            Self::RetrySelected { selection, .. } => selection.to_string(),
            Self::Retry { key } | Self::Forget { key } => format!("key {key:?}"),
            Self::ForgetLostIds {} => "lost ids".into(),
            Self::Unlock { key, settlement } => {
                let how = match settlement {
                    Settlement::Done => "done",
                    Settlement::Failed => "failed",
                    Settlement::Retry => "retry",
                };
                format!("key {key:?}, as {how}")
            }
            Self::Replay(filter) | Self::Drop(filter) => {
                let DeadFilter { id, since, force, .. } = filter.clone();
                let selection = filter.selection();
                let filter = OutcomeFilter { id, selection, since, ..OutcomeFilter::default() };
                format!("{filter}{}", forced(force))
            }
            Self::Rerun(rerun) => format!("{}{}", rerun.filter, forced(rerun.force)),
            Self::ResetLimit { name } => format!("limit {name:?}"),
            Self::Group { group, command } => match command {
                GroupCommand::Scale(Scale::By(by)) => format!("group {group:?}, by {by:+}"),
                GroupCommand::Scale(Scale::To(to)) => format!("group {group:?}, to {to}"),
                GroupCommand::Deploy(version) => format!("group {group:?}, version {version:?}"),
                GroupCommand::Rollback => format!("group {group:?}"),
                GroupCommand::Replace(index) => format!("group {group:?}, member {index}"),
            },
        }
    }
}
