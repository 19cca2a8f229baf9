//! Compares each listing of the broker's objects with the state, and releases the orphans.

use std::sync::Arc;

use keylane_core::journal::{Leader, Now};
use keylane_model::{ObjectRef, ObjectStore};
use tokio::sync::mpsc;

use crate::storage::{
    input_loader::InputLoader,
    orphans::{ObjectListing, OrphanTracker},
    rescue_object, snapshots,
};

pub struct OrphanSweeper {
    listings: mpsc::Receiver<ObjectListing>,
    loader: Arc<InputLoader>,
    tracker: OrphanTracker,
}

impl OrphanSweeper {
    pub fn new(listings: mpsc::Receiver<ObjectListing>, loader: Arc<InputLoader>) -> Self {
        Self { listings, loader, tracker: OrphanTracker::default() }
    }

    pub async fn next_listing(&mut self) -> Option<ObjectListing> {
        self.listings.recv().await
    }

    /// The orphans are deleted after the next commit. `is_written` is true of the snapshot and the
    /// segments that are being written, which the journal does not name yet.
    pub fn sweep(
        &mut self,
        listing: ObjectListing,
        leader: &mut Leader,
        is_written: impl Fn(ObjectRef) -> bool,
        now: Now,
    ) {
        let state = leader.state();
        let named: Vec<_> = leader
            .snapshots()
            .into_iter()
            .flat_map(|it| it.iter())
            .map(snapshots::object)
            .collect();
        let is_used = |object: ObjectRef| {
            state.inputs().uses(object)
                || named.contains(&object)
                || rescue_object::is_needed(object, leader.snapshots())
                || (object.store == ObjectStore::Snapshots && state.segments().has(object.name))
                || is_written(object)
        };
        let own = self.loader.aside.take_first_written();
        let is_abandoned = |object: ObjectRef| match object.store {
            // Only leaders write here, and an earlier one can no longer commit.
            ObjectStore::Aside => own.as_ref().is_some_and(|own| !own.contains(&object.name)),
            // Its event was taken in and has ended, but a leader stopped before it deleted the body.
            ObjectStore::Bodies => state.dedupe().is_handled(object.name, now.wall),
            ObjectStore::Snapshots => false,
        };
        let orphans = self.tracker.find_orphans(
            listing,
            is_used,
            is_abandoned,
            leader.inbox_position().seq,
            now.elapsed,
        );
        let core = leader.core(now);
        orphans.into_iter().for_each(|object| core.release(object));
    }
}
