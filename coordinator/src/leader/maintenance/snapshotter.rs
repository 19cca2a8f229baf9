//! Decides when to take a snapshot, which is what lets JOURNAL be trimmed.

use std::{sync::Arc, time::Duration};

use keylane_core::{
    IncidentKind, State,
    journal::{Leader, Now, Snapshot},
};
use keylane_model::{ObjectRef, ObjectStore};
use keylane_service::{broker::BrokerError, random::new_object};
use tokio::task::JoinError;

use crate::{
    context::Context,
    job::{Job, RETRY_AFTER},
    storage::snapshots,
};

/// The journal may grow by this much between snapshots, however small the state is.
const MIN_JOURNAL_BYTES: u64 = 4 << 20;
/// Long enough for the journal to be trimmed after a snapshot, and then measured again.
const TRIM_SEEN_WITHIN: Duration = Duration::from_millis(500);

pub struct Snapshotter {
    context: Arc<Context>,
    job: Job<Result<Snapshot, BrokerError>>,
    /// What the job writes.
    object: Option<ObjectRef>,
    /// A snapshot was requested, and the commit that carries its state is not yet stored.
    requested: bool,
    /// The last snapshot could not be written or has disappeared.
    needs_replacement: bool,
    /// SNAPSHOTS had no room for the last snapshot.
    lacked_room: bool,
}

impl Snapshotter {
    pub fn new(context: Arc<Context>) -> Self {
        let (requested, needs_replacement, lacked_room) = Default::default();
        Self {
            context,
            job: Job::default(),
            object: None,
            requested,
            needs_replacement,
            lacked_room,
        }
    }

    pub fn is_writing(&self, object: ObjectRef) -> bool {
        self.job.is_running() && self.object == Some(object)
    }

    pub fn request_if_due(&mut self, leader: &mut Leader, now: Duration) {
        if self.requested || !self.job.may_start(now) {
            return;
        }
        let last = leader.snapshots().map_or(0, |snapshots| snapshots.newest.bytes);
        let growth = leader.bytes_since_snapshot();
        let outgrown = growth > last.max(MIN_JOURNAL_BYTES).min(leader.journal_cap() / 8);
        // Only new snapshots let a crowded journal be trimmed.
        if outgrown || leader.is_crowded() || self.needs_replacement {
            (self.requested, self.needs_replacement) = (true, false);
            leader.ask_for_snapshot();
        }
    }

    /// Starts writing the requested snapshot, which `covers` the journal up to that entry.
    pub fn write(&mut self, state: State, covers: u64) {
        let (context, object) = (self.context.clone(), new_object(ObjectStore::Snapshots));
        (self.requested, self.object) = (false, Some(object));
        self.job.start(async move { snapshots::write(&context, object, state, covers).await });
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
                self.lacked_room = false;
                if leader.is_crowded() {
                    self.job.delay_until(now + TRIM_SEEN_WITHIN);
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot write a snapshot");
                self.context.failures.note(snapshots::JOB, &error);
                // The older snapshot only guards against losing the newer in a power cut, so its
                // room goes to the next one when that has not fitted twice.
                if std::mem::replace(&mut self.lacked_room, error.is_full()) && error.is_full() {
                    leader.give_up_previous_snapshot();
                }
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
