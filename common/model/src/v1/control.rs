//! CONTROL in format 1.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    command::Command,
    convert::{downgrade, upgrade},
    rules::Rules,
};
use crate::{
    Fence, Protocol, ReaderTooOld, Seq, TenureId, Text,
    wire::control::{self as current, Verdict},
};

/// Format 1 has no field for an executor's protocol, so a lease lists it among its routes behind
/// this prefix. No route has such a name, and release 0.1 keeps it without effect.
const PROTOCOL_PREFIX: &str = "?protocol=";

#[derive(Serialize, Deserialize)]
pub enum Control {
    Results { tenure: TenureId, results: Vec<TaskResult> },
    Lease(Lease),
    Command { token: u64, command: Command },
    Rules { rules: Rules, capacity: Capacity },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Capacity {
    ids: u64,
    keys: u64,
    waiting_bytes: u64,
    dead_letters: u64,
    dead_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct TaskResult {
    number: u64,
    seq: Seq,
    fence: Fence,
    verdict: Verdict,
    error: String,
    output: String,
}

#[derive(Serialize, Deserialize)]
pub struct Lease {
    pool: Text,
    slot: u32,
    tenure: TenureId,
    name: Text,
    state: LeaseState,
}

#[derive(Serialize, Deserialize)]
enum LeaseState {
    Held(Holding),
    Released { started_below: u64 },
    Revoked,
}

#[derive(Serialize, Deserialize)]
struct Holding {
    duration: Duration,
    room: u32,
    routes: Vec<Text>,
    received_below: u64,
    reported_below: u64,
}

/// Takes an executor's protocol out of the routes that its lease lists.
pub fn take_protocol(routes: &mut Vec<Text>) -> Protocol {
    let listed = routes.extract_if(.., |route| route.starts_with(PROTOCOL_PREFIX));
    let numbers = listed.filter_map(|name| name[PROTOCOL_PREFIX.len()..].parse().ok());
    numbers.max().map_or(Protocol::FIRST, Protocol)
}

impl From<Control> for current::Control {
    fn from(old: Control) -> Self {
        match old {
            Control::Results { tenure, results } => {
                Self::Results { tenure, results: results.into_iter().map(Into::into).collect() }
            }
            Control::Lease(lease) => Self::Lease(lease.into()),
            Control::Command { token, command } => {
                Self::Command { token, command: upgrade(&command) }
            }
            Control::Rules { rules, capacity } => {
                Self::Rules { rules: upgrade(&rules), capacity: upgrade(&capacity) }
            }
        }
    }
}

impl TryFrom<current::Control> for Control {
    type Error = ReaderTooOld;

    fn try_from(new: current::Control) -> Result<Self, ReaderTooOld> {
        Ok(match new {
            current::Control::Results { tenure, results } => {
                Self::Results { tenure, results: results.into_iter().map(Into::into).collect() }
            }
            current::Control::Lease(lease) => Self::Lease(lease.into()),
            current::Control::Command { token, command } => {
                Self::Command { token, command: downgrade(&command).ok_or(ReaderTooOld)? }
            }
            // Release 0.1 has no audit. The author's name is dropped silently, but a command with a
            // reason is refused.
            current::Control::Request { token, request } => {
                let command =
                    downgrade(&request.command).filter(|_| request.author.reason.is_none());
                Self::Command { token, command: command.ok_or(ReaderTooOld)? }
            }
            current::Control::Rules { rules, capacity } => Self::Rules {
                rules: downgrade(&rules).ok_or(ReaderTooOld)?,
                capacity: downgrade(&capacity).ok_or(ReaderTooOld)?,
            },
        })
    }
}

impl From<TaskResult> for current::TaskResult {
    fn from(TaskResult { number, seq, fence, verdict, error, output }: TaskResult) -> Self {
        // Format 1 shows a time-out only in the error's text.
        let timed_out = error.starts_with("timed out after ");
        Self { number, seq, fence, verdict, error, output, timed_out, result: None, quick: false }
    }
}

impl From<current::TaskResult> for TaskResult {
    fn from(new: current::TaskResult) -> Self {
        let current::TaskResult { number, seq, fence, verdict, error, output, .. } = new;
        Self { number, seq, fence, verdict, error, output }
    }
}

impl From<Lease> for current::Lease {
    fn from(Lease { pool, slot, tenure, name, state }: Lease) -> Self {
        let state = match state {
            LeaseState::Held(holding) => {
                let Holding { duration, room, mut routes, received_below, reported_below } =
                    holding;
                current::LeaseState::Held(current::Holding {
                    protocol: take_protocol(&mut routes),
                    duration,
                    room,
                    routes,
                    received_below,
                    reported_below,
                })
            }
            LeaseState::Released { started_below } => {
                current::LeaseState::Released { started_below }
            }
            LeaseState::Revoked => current::LeaseState::Revoked,
        };
        Self { pool, slot, tenure, name, state }
    }
}

impl From<current::Lease> for Lease {
    fn from(current::Lease { pool, slot, tenure, name, state }: current::Lease) -> Self {
        let state = match state {
            current::LeaseState::Held(current::Holding {
                protocol,
                duration,
                room,
                mut routes,
                received_below,
                reported_below,
            }) => {
                if protocol > Protocol::FIRST {
                    routes.push(format!("{PROTOCOL_PREFIX}{}", protocol.0).into());
                }
                LeaseState::Held(Holding { duration, room, routes, received_below, reported_below })
            }
            current::LeaseState::Released { started_below } => {
                LeaseState::Released { started_below }
            }
            current::LeaseState::Revoked => LeaseState::Revoked,
        };
        Self { pool, slot, tenure, name, state }
    }
}
