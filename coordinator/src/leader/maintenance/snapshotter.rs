//! Decides when to take a snapshot, which is what lets JOURNAL be trimmed.

use std::{sync::Arc, time::Duration};

use keylane_core::{
    IncidentKind, State,
    journal::{Leader, Now, Snapshot},
};
use keylane_model::{ObjectRef, subjects::Asset};
use keylane_service::broker::BrokerError;
use tokio::{sync::watch, task::JoinError};

use crate::{
    context::Context,
    job::{Job, RETRY_AFTER},
    storage::{snapshots, usage::StreamUsage},
};

/// The journal may grow by this much between snapshots, however small the state is.
const MIN_JOURNAL_BYTES: u64 = 4 << 20;
/// Long enough for the journal to be trimmed after a snapshot, and then measured again.
const TRIM_SEEN_WITHIN: Duration = Duration::from_secs(2);

pub struct Snapshotter {
    context: Arc<Context>,
    usage: watch::Receiver<StreamUsage>,
    job: Job<Result<Snapshot, BrokerError>>,
    /// A snapshot was requested, and the commit that carries its state is not yet stored.
    requested: bool,
    /// The last snapshot could not be written or has disappeared.
    needs_replacement: bool,
}

impl Snapshotter {
    pub fn new(context: Arc<Context>, usage: watch::Receiver<StreamUsage>) -> Self {
        Self { context, usage, job: Job::default(), requested: false, needs_replacement: false }
    }

    pub fn is_under_way(&self) -> bool {
        self.requested || self.job.is_running()
    }

    fn journal_cap(&self) -> u64 {
        self.usage.borrow().of(Asset::Journal).and_then(|info| info.cap()).unwrap_or(u64::MAX)
    }

    /// Whether new events may be admitted. Half of the journal is kept for finishing those that
    /// already were, in case snapshots fail and it cannot be trimmed.
    pub fn journal_has_room(&self, leader: &Leader) -> bool {
        let stored = self.usage.borrow().of(Asset::Journal).map_or(0, |info| info.state.bytes);
        stored.max(leader.bytes_since_snapshot()) < self.journal_cap() / 2
    }

    pub fn request_if_due(&mut self, leader: &mut Leader, now: Duration) {
        if self.requested || !self.job.may_start(now) {
            return;
        }
        let last = leader.snapshots().map_or(0, |snapshots| snapshots.newest.bytes);
        let growth = leader.bytes_since_snapshot();
        let outgrown = growth > last.max(MIN_JOURNAL_BYTES).min(self.journal_cap() / 8);
        // Only a new snapshot lets a crowded journal be trimmed.
        let crowded = !self.journal_has_room(leader) && growth > 0;
        if outgrown || crowded || self.needs_replacement {
            (self.requested, self.needs_replacement) = (true, false);
            leader.ask_for_snapshot();
        }
    }

    /// Starts writing the requested snapshot, which `covers` the journal up to that entry.
    pub fn write(&mut self, state: State, covers: u64) {
        let context = self.context.clone();
        self.requested = false;
        self.job.start(async move { snapshots::write(&context, state, covers).await });
    }

    pub async fn finished(&mut self) -> Result<Result<Snapshot, BrokerError>, JoinError> {
        self.job.finished().await
    }

    pub fn finish(
        &mut self,
        result: Result<Snapshot, BrokerError>,
        leader: &mut Leader,
        now: Duration,
    ) {
        match result {
            Ok(snapshot) => {
                tracing::debug!(
                    bytes = snapshot.bytes,
                    covers = snapshot.covers,
                    "snapshot written"
                );
                leader.handle_snapshot_written(snapshot);
                if !self.journal_has_room(leader) {
                    self.job.delay_until(now + TRIM_SEEN_WITHIN);
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot write a snapshot");
                self.job.delay_until(now + RETRY_AFTER);
                self.needs_replacement = true;
            }
        }
    }

    /// A listing lacked this snapshot. That is a loss only if no newer one has replaced it since.
    pub fn handle_missing(&mut self, object: ObjectRef, leader: &mut Leader, now: Now) {
        if leader.snapshots().is_some_and(|named| snapshots::object(named.newest) == object) {
            let detail = "the last snapshot is gone, so a new one is written";
            leader.core(now).notice(IncidentKind::WritesLost, detail.into());
            self.needs_replacement = true;
        }
    }
}
