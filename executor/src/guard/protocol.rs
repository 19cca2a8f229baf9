//! What an executor and a guard say to each other, over a socket that is the guard's stdin.

use std::{ffi::OsString, io, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// How long an action has to end after it is asked to stop, unless its route has a `grace`.
pub(crate) const DEFAULT_GRACE: Duration = Duration::from_secs(5);

/// How long SIGKILL is tried. Another user's process, or one stuck in the kernel, must not hold the
/// key for ever.
pub(super) const KILL_TRIES: Duration = Duration::from_secs(5);

/// The only argument of a guard.
pub(super) const ARGUMENT: &str = "--guard-commands";

#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub argv: Vec<String>,
    pub dir: OsString,
    /// Applied in order to the executor's environment; `None` removes.
    pub env: Vec<(String, Option<OsString>)>,
    /// How much of the end of the output to keep.
    pub keep: usize,
    /// Whether the start of stdout is kept too, apart from stderr.
    pub keeps_stdout: bool,
    /// The size of its log, if its whole output is to be passed on.
    pub log: Option<u64>,
    pub stop: StopMethod,
    pub handover: Option<Handover>,
    /// It gets the pipes that its guard was started with, in place of stdin and output.
    pub is_worker: bool,
}

/// What a guard does with a command's exit if the executor dies before that is stored.
#[derive(Serialize, Deserialize)]
pub(crate) struct Handover {
    /// Where it waits for the executor's successor.
    pub address: String,
    /// What the successor must know of the task. The guard does not read it.
    pub note: Bytes,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Urgency {
    /// By its [`StopMethod`].
    AfterGrace,
    /// With SIGKILL, since it has had its grace.
    Now,
}

/// How a command is stopped: it gets a signal, and SIGKILL after a grace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct StopMethod {
    pub signal: i32,
    /// The route's `grace`, if it has one.
    pub grace: Option<Duration>,
}

impl StopMethod {
    pub fn grace(self) -> Duration {
        self.grace.unwrap_or(DEFAULT_GRACE)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum GuardRequest {
    /// Runs a command, whose stdin is the frame's payload. It does not start after the deadline. If
    /// `leased`, it is stopped when the deadline passes or the executor is gone.
    Run {
        launch: Launch,
        deadline: Duration,
        leased: bool,
    },
    Deadline(Duration),
    Stop(Urgency),
    /// The exit of a command that has a [`Handover`] is stored.
    Stored,
}

#[derive(Serialize, Deserialize)]
pub(super) enum GuardReply {
    Ready,
    /// The command has read or closed a stdin that did not fit its pipe.
    StdinTaken,
    Ended {
        exit: Exit,
        reusable: bool,
        /// The rest of its output follows, up to [`Self::OutputEnded`].
        has_output: bool,
    },
    /// The frame's payload is a piece of the output, before which so many bytes were dropped.
    Output {
        dropped: u64,
    },
    OutputEnded,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Exit {
    pub reason: ExitReason,
    pub output: Bytes,
    /// Up to one byte more than a result may have.
    pub stdout: Option<Bytes>,
}

impl From<ExitReason> for Exit {
    fn from(reason: ExitReason) -> Self {
        Self { reason, output: Bytes::new(), stdout: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ExitReason {
    Code(i32),
    Signal(i32),
    /// Stopped because the executor asked for it.
    Stopped,
    /// Stopped at the deadline.
    Lapsed,
    NotStarted(StartError),
    /// The guard died, so how the command ended is unknown.
    Unguarded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum StartError {
    Lapsed,
    /// The system's error number.
    System(i32),
    Other(String),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().map_or_else(|| Self::Other(error.to_string()), Self::System)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grace_is_five_seconds_unless_the_route_has_one() {
        let seconds = |grace| StopMethod { signal: 15, grace }.grace().as_secs();
        assert_eq!([None, Some(Duration::from_secs(120))].map(seconds), [5, 120]);
    }
}
