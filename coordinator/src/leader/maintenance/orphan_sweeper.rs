//! Compares each listing of the broker's objects with the state, and releases the orphans.

use keylane_core::journal::{Leader, Now};
use keylane_model::ObjectStore;
use tokio::sync::mpsc;

use crate::storage::{
    orphans::{ObjectListing, OrphanTracker},
    rescue_object, snapshots,
};

pub struct OrphanSweeper {
    listings: mpsc::Receiver<ObjectListing>,
    tracker: OrphanTracker,
}

impl OrphanSweeper {
    pub fn new(listings: mpsc::Receiver<ObjectListing>) -> Self {
        Self { listings, tracker: OrphanTracker::default() }
    }

    pub async fn next_listing(&mut self) -> Option<ObjectListing> {
        self.listings.recv().await
    }

    /// The orphans are deleted after the next commit. While a snapshot is being written, no
    /// snapshot counts as an orphan, because the journal does not name the new one yet.
    pub fn sweep(
        &mut self,
        listing: ObjectListing,
        leader: &mut Leader,
        writing_snapshot: bool,
        now: Now,
    ) {
        let state = leader.state();
        let named: Vec<_> = leader
            .snapshots()
            .into_iter()
            .flat_map(|it| it.iter())
            .map(snapshots::object)
            .collect();
        let is_used = |object| {
            state.inputs().uses(object)
                || named.contains(&object)
                || rescue_object::is_needed(object, leader.snapshots())
                || (writing_snapshot && object.store == ObjectStore::Snapshots)
        };
        let orphans =
            self.tracker.find_orphans(listing, is_used, leader.inbox_position().seq, now.elapsed);
        let core = leader.core(now);
        orphans.into_iter().for_each(|object| core.release(object));
    }
}
