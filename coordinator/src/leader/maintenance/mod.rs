//! The leader's background work. Each part owns its state, and this file only connects them.

mod archiver;
mod lease_scanner;
mod offloader;
mod orphan_sweeper;
mod revoker;
mod room_keeper;
mod segment_keeper;
mod snapshotter;

use std::sync::Arc;

use futures_util::FutureExt;
use keylane_core::{
    State,
    journal::{Leader, Revocation, Snapshot},
};
use keylane_service::broker::BrokerError;
use tokio::{
    sync::watch,
    task::{JoinError, JoinSet},
};

use self::{
    archiver::{Archived, Archiver},
    lease_scanner::{LeaseScanner, Scanned},
    offloader::Offloader,
    orphan_sweeper::OrphanSweeper,
    revoker::Revoker,
    room_keeper::{RoomKeeper, Surveyed},
    segment_keeper::{SegmentKeeper, Written},
    snapshotter::Snapshotter,
};
use crate::{
    context::Context,
    storage::{
        input_cache::InputCache, input_loader::InputLoader, offload::Offloaded, orphans,
        orphans::ObjectListing, trim, trim::TrimPoints, usage::StreamUsage,
    },
};

/// The result of a piece of background work, to be given to [`Maintenance::finish`].
pub enum Completed {
    Revocation,
    LeaseScan(Scanned),
    Measurement,
    Snapshot(Result<Snapshot, BrokerError>),
    Offload(Result<Offloaded, BrokerError>),
    Listing(ObjectListing),
    Survey(Surveyed),
    Segment(Written),
    Archive(Archived),
}

pub struct Maintenance {
    context: Arc<Context>,
    trim_points: watch::Sender<TrimPoints>,
    usage: watch::Receiver<StreamUsage>,
    revoker: Revoker,
    scanner: LeaseScanner,
    snapshotter: Snapshotter,
    offloader: Offloader,
    sweeper: OrphanSweeper,
    keeper: RoomKeeper,
    segments: SegmentKeeper,
    pub archiver: Archiver,
}

impl Maintenance {
    pub fn new(
        context: &Arc<Context>,
        loader: &Arc<InputLoader>,
        workers: &mut JoinSet<anyhow::Result<()>>,
    ) -> Self {
        let trim_points = watch::Sender::new(TrimPoints::default());
        let (measured, usage) = watch::channel(StreamUsage::default());
        workers
            .spawn(trim::keep_trimming(context.clone(), trim_points.subscribe(), measured).map(Ok));
        let (listed, listings) = tokio::sync::mpsc::channel(1);
        workers
            .spawn(orphans::keep_listing(context.clone(), trim_points.subscribe(), listed).map(Ok));
        Self {
            context: context.clone(),
            revoker: Revoker::new(context.clone()),
            scanner: LeaseScanner::new(context.clone()),
            snapshotter: Snapshotter::new(context.clone()),
            offloader: Offloader::new(loader.clone()),
            sweeper: OrphanSweeper::new(listings, loader.clone()),
            keeper: RoomKeeper::new(loader.clone()),
            segments: SegmentKeeper::new(context.clone()),
            archiver: Archiver::new(loader.clone()),
            trim_points,
            usage,
        }
    }

    pub fn usage(&self) -> watch::Ref<'_, StreamUsage> {
        self.usage.borrow()
    }

    pub fn is_offloading(&self) -> bool {
        self.offloader.is_running()
    }

    pub fn allow_trimming(&self, points: TrimPoints) {
        self.trim_points.send_replace(points);
    }

    pub fn revoke(&mut self, revocations: impl IntoIterator<Item = Revocation>) {
        revocations.into_iter().for_each(|revocation| self.revoker.start(revocation));
    }

    pub fn write_snapshot(&mut self, state: State, covers: u64) {
        self.snapshotter.write(state, covers);
    }

    pub fn each_second(&mut self, state: &State) {
        self.offloader.each_second(state);
    }

    /// Called after each commit.
    pub fn start_due(&mut self, leader: &mut Leader, cache: &InputCache) {
        let now = self.context.now();
        self.segments.seal_if_due(leader, now);
        self.archiver.start_if_due(leader.core(now), now.elapsed);
        let now = now.elapsed;
        self.scanner.start_if_due(leader, now);
        self.snapshotter.request_if_due(leader, now);
        self.offloader.start_if_due(leader.state(), cache, now);
        self.keeper.count_dropped(leader.state());
    }

    /// Waits until some work has completed. It is safe to cancel, and fails if that work panicked.
    pub async fn finished(&mut self) -> Result<Completed, JoinError> {
        tokio::select! {
            biased;
            Some(ended) = self.revoker.finished() => ended.map(|()| Completed::Revocation),
            scanned = self.scanner.finished() => scanned.map(Completed::LeaseScan),
            written = self.snapshotter.finished() => written.map(Completed::Snapshot),
            offloaded = self.offloader.finished() => offloaded.map(Completed::Offload),
            surveyed = self.keeper.finished() => surveyed.map(Completed::Survey),
            written = self.segments.finished() => written.map(Completed::Segment),
            archived = self.archiver.finished() => archived.map(Completed::Archive),
            Ok(()) = self.usage.changed() => Ok(Completed::Measurement),
            Some(listing) = self.sweeper.next_listing() => Ok(Completed::Listing(listing)),
        }
    }

    pub fn finish(&mut self, completed: Completed, leader: &mut Leader, cache: &mut InputCache) {
        let now = self.context.now();
        match completed {
            Completed::Revocation => {}
            Completed::LeaseScan(scanned) => self.scanner.finish(scanned, leader, now),
            Completed::Measurement => {
                let usage = self.usage.borrow();
                usage.journal().into_iter().for_each(|size| leader.handle_measured(size));
                if usage.control_is_crowded() {
                    leader.hurry_control();
                }
                self.snapshotter.request_if_due(leader, now.elapsed);
                self.keeper.start_if_due(leader.core(now), &usage, now.elapsed);
                self.segments.handle_measured(leader, &usage, now);
            }
            Completed::Segment(written) => self.segments.finish(written, leader.core(now), now),
            Completed::Archive(archived) => {
                self.archiver.finish(archived, leader.core(now), now.elapsed)
            }
            Completed::Survey(found) => {
                self.keeper.finish(found, leader.core(now), cache, now.elapsed)
            }
            Completed::Snapshot(result) => self.snapshotter.finish(result, leader, now.elapsed),
            Completed::Offload(result) => {
                self.offloader.finish(result, leader.core(now), cache, now.elapsed)
            }
            Completed::Listing(listing) => {
                let missing = listing.missing_snapshot;
                let is_written = |object| {
                    self.snapshotter.is_writing(object) || self.segments.is_writing(object)
                };
                self.sweeper.sweep(listing, leader, is_written, now);
                if let Some(object) = missing {
                    self.snapshotter.handle_missing(object, leader, now);
                }
            }
        }
    }
}
