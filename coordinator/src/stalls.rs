//! Puts into words why a part of the coordinator stands still, and what cures it.

use keylane_core::journal::Leader;
use keylane_model::{
    ObjectStore, Time,
    stall::{Stall, StallKind, StallReason},
    subjects::Asset,
};
use keylane_service::broker::{BrokerError, code};

use crate::{
    context::Context,
    failures::JobFailure,
    storage::{commit, segments, snapshots, trim},
};

/// A stall's reason, cause and cure.
struct Diagnosis(StallReason, String, String);

impl Diagnosis {
    fn stall(self, kind: StallKind, what: &str, since: Time) -> Stall {
        Stall::new(kind, self.0, format!("{what}: {}", self.1), self.2, since)
    }
}

/// An entry has been waiting to be stored.
pub fn commit(context: &Context, since: Time) -> Stall {
    let diagnosis = match context.failures.latest(|job| job == commit::JOB) {
        Some(failure) if failure.error.code() == Some(code::STREAM_FULL) => untrimmed(context),
        Some(failure) => failed(context, failure),
        None => Diagnosis(
            StallReason::Slow,
            "the broker does not confirm a write to JOURNAL".into(),
            "check the broker's disk, and that most of its nodes are up".into(),
        ),
    };
    diagnosis.stall(StallKind::Commit, "the coordinator cannot commit", since)
}

/// JOURNAL has only the room left that trimming it needs.
pub fn reserve(context: &Context, since: Time) -> Stall {
    untrimmed(context).stall(StallKind::Commit, "results and commands are not committed", since)
}

/// No event has been admitted, although some are unread or the leader would refuse them.
pub fn intake(context: &Context, leader: &Leader, since: Time) -> Stall {
    let state = leader.state();
    // Intake does not wait for these jobs, or else an earlier branch names them.
    let is_unrelated = |job: &str| {
        [commit::JOB, snapshots::JOB, trim::JOB].contains(&job)
            || (job == segments::WRITE_JOB && !state.has_unsealed_backlog())
            || job.ends_with(Asset::Work.label())
            || (job.ends_with(Asset::History.label()) && !leader.has_outcome_backlog())
    };
    let diagnosis = if leader.is_crowded() {
        untrimmed(context)
    } else if !state.routes().is_configured() {
        Diagnosis(
            StallReason::NoRules,
            "no rules are in force".into(),
            "see the warnings in `keylane status`, and the coordinator's log".into(),
        )
    } else if leader.has_lost_ids() {
        Diagnosis(
            StallReason::LostIds,
            "SNAPSHOTS has lost ids that are needed to tell duplicates".into(),
            "restore that stream, or let their duplicates run with `keylane forget --lost-ids`"
                .into(),
        )
    } else if state.is_full() {
        let snapshots = context.stream(Asset::Objects(ObjectStore::Snapshots));
        Diagnosis(
            StallReason::TooManyWaiting,
            "too many events wait".into(),
            format!(
                "let them run or cancel them (see `keylane keys`), or raise the cap of the \
                 stream {snapshots}"
            ),
        )
    } else if let Some(failure) = context.failures.latest(|job| !is_unrelated(job)) {
        failed(context, failure)
    } else {
        Diagnosis(
            StallReason::Slow,
            "the next message of INBOX is still being read or rendered".into(),
            "check the coordinator's CPU and log, and the broker's disk".into(),
        )
    };
    diagnosis.stall(StallKind::Intake, "no event is admitted", since)
}

/// Tasks or outcomes that are committed, and cannot be stored.
pub fn outbox(context: &Context, now: Time) -> impl Iterator<Item = Stall> {
    let parts = [
        (StallKind::Dispatch, Asset::Work, "tasks do not reach executors"),
        (StallKind::History, Asset::History, "outcomes are not published"),
    ];
    parts.into_iter().filter_map(move |(kind, asset, what)| {
        let failure = context.failures.lasting(|job| job.ends_with(asset.label()))?;
        let since = Time(now.0.saturating_sub(failure.lasted().as_micros() as u64));
        Some(failed(context, failure).stall(kind, what, since))
    })
}

/// A coordinator that cannot commit is not ready.
pub fn report_health(context: &Context, commit: Option<&Stall>) {
    let health = &context.service.health;
    match commit {
        _ if !context.broker.is_connected() => {
            health.not_ready("coordinator", "the broker is out of reach");
        }
        Some(stall) => health.not_ready("coordinator", format!("{}; {}", stall.cause, stall.cure)),
        None => health.ready("coordinator"),
    }
}

/// JOURNAL is short of room, which lasts only if snapshots or trimming fail.
fn untrimmed(context: &Context) -> Diagnosis {
    match context.failures.latest(|job| [snapshots::JOB, trim::JOB].contains(&job)) {
        Some(failure) => {
            let Diagnosis(reason, cause, cure) = failed(context, failure);
            Diagnosis(reason, format!("JOURNAL cannot be trimmed, because {cause}"), cure)
        }
        None => full(context, Asset::Journal),
    }
}

fn failed(context: &Context, JobFailure { job, error, .. }: JobFailure) -> Diagnosis {
    let stream = Asset::ALL.into_iter().find(|asset| job.ends_with(asset.label()));
    let cure = match (stream, &error) {
        (Some(asset), _) if error.code() == Some(code::STREAM_FULL) => return full(context, asset),
        _ if error.is_full() => "raise the account's quota or the server's max_file_store",
        (_, BrokerError::Denied(_)) => "grant the coordinator that permission",
        _ => "check the broker and its log",
    };
    Diagnosis(StallReason::BrokerError, format!("it {job} ({error})"), cure.into())
}

fn full(context: &Context, asset: Asset) -> Diagnosis {
    let raise = format!("raise the cap of the stream {}", context.stream(asset));
    let cure = if asset == Asset::Objects(ObjectStore::Aside) {
        format!("let waiting events run or cancel them, drop dead letters, or {raise}")
    } else {
        raise
    };
    Diagnosis(StallReason::Full(asset), format!("{} is full", asset.label()), cure)
}
