//! The leader's work off the hot path: revocations, snapshots, moving aside, replays and gauges.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::FutureExt;
use keylane_model::{ObjectStore, Seq, subjects::Asset};
use keylane_service::broker::BrokerError;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::Term;
use crate::{
    core::{Arrival, Fact, IncidentKind, Source, State},
    journal::Snapshot,
    shell::{
        Shell,
        aside::{self, Moved},
        control,
        metrics::Gauges,
        orphans::{self, Listing, Orphans},
        prepare::Preparer,
        snapshots,
        trim::{self, Floors, Storage},
    },
};

const SECOND: Duration = Duration::from_secs(1);
/// Inputs that have waited this many seconds are moved aside.
const OLD_AFTER: usize = 3;
const AGAIN_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// A small state is not written again for every few commits.
const LEAST_JOURNAL: u64 = 4 << 20;
const REPLAYS_AT_ONCE: usize = 256;

pub enum Done {
    Revoked,
    Snapshot(Result<Snapshot, BrokerError>),
    Moved(Result<Moved, BrokerError>),
    Replayed(Vec<(Source, Option<Arrival>)>),
}

/// A chore of which one runs at a time.
#[derive(Clone, Copy, Default, PartialEq)]
enum Turn {
    #[default]
    Free,
    Running,
    NotBefore(Duration),
}

impl Turn {
    fn is_free(self, now: Duration) -> bool {
        match self {
            Self::Free => true,
            Self::Running => false,
            Self::NotBefore(at) => now >= at,
        }
    }
}

pub struct Chores {
    pub running: JoinSet<Done>,
    pub listings: mpsc::Receiver<Listing>,
    pub floors: watch::Sender<Floors>,
    pub storage: watch::Receiver<Storage>,
    pub arrivals: metrics::Counter,
    orphans: Orphans,
    gauges: Gauges,
    sampled: Option<Duration>,
    /// The last seq at each of the last few seconds.
    ages: VecDeque<Seq>,
    snapshot: Turn,
    snapshot_lost: bool,
    moving: Turn,
    replaying: Turn,
}

impl Chores {
    pub fn new(shell: &Arc<Shell>, workers: &mut JoinSet<anyhow::Result<()>>) -> Self {
        let (floors, floors_seen) = watch::channel(Floors::default());
        let (measured, storage) = watch::channel(Storage::default());
        workers.spawn(trim::keep_trimming(shell.clone(), floors_seen, measured).map(Ok));
        let (listed, listings) = mpsc::channel(1);
        workers.spawn(orphans::keep_listing(shell.clone(), floors.subscribe(), listed).map(Ok));
        Self {
            running: JoinSet::new(),
            listings,
            floors,
            storage,
            arrivals: metrics::counter!("keylane_arrivals_total"),
            orphans: Orphans::default(),
            gauges: Gauges::default(),
            sampled: None,
            ages: VecDeque::from([Seq(0); OLD_AFTER]),
            snapshot: Turn::Free,
            snapshot_lost: false,
            moving: Turn::Free,
            replaying: Turn::Free,
        }
    }

    pub fn is_moving(&self) -> bool {
        self.moving == Turn::Running
    }
}

impl Term {
    pub(super) fn tick(&mut self) {
        let now = self.shell.now();
        self.pace.tick();
        for revocation in self.leader.tick(now) {
            let shell = self.shell.clone();
            self.chores.running.spawn(async move {
                if let Err(error) = control::revoke(&shell, revocation).await {
                    tracing::debug!(%error, "cannot revoke a lease");
                }
                Done::Revoked
            });
        }
        if self.chores.sampled.is_some_and(|at| now.elapsed < at + SECOND) {
            return;
        }
        self.chores.sampled =
            Some(now.elapsed - Duration::from_nanos(now.elapsed.subsec_nanos().into()));
        self.leader.set_takeover(self.shell.service.config().takeover);
        self.chores.ages.pop_front();
        self.chores.ages.push_back(self.leader.state().last_seq);
        let status = self.queries.status(self.leader.core(now), &self.chores.storage.borrow());
        self.chores.gauges.show(&status);
        self.queries.sample(&status, now);
        match self.shell.broker.is_connected() {
            true => self.shell.service.health.ready("coordinator"),
            false => {
                self.shell.service.health.not_ready("coordinator", "the broker is out of reach")
            }
        }
    }

    fn journal_cap(&self) -> u64 {
        self.chores
            .storage
            .borrow()
            .of(Asset::Journal)
            .and_then(|info| info.cap())
            .unwrap_or(u64::MAX)
    }

    /// While snapshots fail, the journal's room is kept for finishing what was admitted.
    pub(super) fn journal_has_room(&self) -> bool {
        let stored =
            self.chores.storage.borrow().of(Asset::Journal).map_or(0, |info| info.state.bytes);
        stored.max(self.leader.bytes_since_snapshot()) < self.journal_cap() / 2
    }

    pub(super) fn start_chores(&mut self) {
        let now = self.shell.now().elapsed;
        let last = self.leader.snapshots().map_or(0, |snapshots| snapshots.newest.bytes);
        let outgrown = self.leader.bytes_since_snapshot()
            > last.max(LEAST_JOURNAL).min(self.journal_cap() / 8);
        // Only a new snapshot lets a crowded journal be trimmed.
        let crowded = !self.journal_has_room() && self.leader.bytes_since_snapshot() > 0;
        if (outgrown || crowded || self.chores.snapshot_lost) && self.chores.snapshot.is_free(now) {
            (self.chores.snapshot, self.chores.snapshot_lost) = (Turn::Running, false);
            self.leader.ask_for_snapshot();
        }
        if self.chores.moving.is_free(now) {
            self.move_aside();
        }
        if self.chores.replaying.is_free(now) && !self.leader.state().recalled.is_empty() {
            self.replay();
        }
    }

    pub(super) fn write_snapshot(&mut self, state: State, covers: u64) {
        let shell = self.shell.clone();
        self.chores
            .running
            .spawn(async move { Done::Snapshot(snapshots::write(&shell, state, covers).await) });
    }

    fn move_aside(&mut self) {
        let sources = aside::choose(self.leader.state(), &self.fresh, self.chores.ages[0]);
        if !sources.is_empty() {
            let (shell, loader) = (self.shell.clone(), self.loader.clone());
            self.chores.moving = Turn::Running;
            self.chores
                .running
                .spawn(async move { Done::Moved(aside::write(&shell, &loader, sources).await) });
        }
    }

    fn replay(&mut self) {
        let recalled = self.leader.state().recalled().take(REPLAYS_AT_ONCE);
        let recalled: Vec<_> = recalled.map(|(source, route)| (source, route.to_owned())).collect();
        let (loader, routing) = (self.loader.clone(), self.routing.borrow().clone());
        let mut preparer = Preparer::new(loader.clone());
        self.chores.replaying = Turn::Running;
        self.chores.running.spawn(async move {
            let mut replayed = Vec::new();
            for (source, route) in recalled {
                let arrival = match loader.one(source.clone()).await {
                    Some(input) => Some(preparer.replay(&routing, route, input).await),
                    None => None,
                };
                replayed.push((source, arrival));
                if preparer.is_large() {
                    break;
                }
            }
            preparer.flush().await;
            Done::Replayed(replayed)
        });
    }

    pub(super) fn finish_chore(&mut self, done: Done) {
        let now = self.shell.now();
        let later = Turn::NotBefore(now.elapsed + AGAIN_AFTER_FAILURE);
        match done {
            Done::Revoked => {}
            Done::Snapshot(Ok(snapshot)) => {
                tracing::debug!(
                    bytes = snapshot.bytes,
                    covers = snapshot.covers,
                    "snapshot written"
                );
                self.leader.handle_snapshot_written(snapshot);
                // The trim that it allows must be made, and seen, before another is judged needed.
                let pause = if self.journal_has_room() { Duration::ZERO } else { 2 * SECOND };
                self.chores.snapshot = Turn::NotBefore(now.elapsed + pause);
            }
            Done::Snapshot(Err(error)) => {
                tracing::warn!(%error, "cannot write a snapshot");
                (self.chores.snapshot, self.chores.snapshot_lost) = (later, true);
            }
            Done::Moved(Ok(Moved { packs, not_found })) => {
                let core = self.leader.core(now);
                for (object, seqs) in packs {
                    seqs.iter().for_each(|&seq| drop(self.fresh.take(seq)));
                    core.record(Fact::MovedAside { object, seqs });
                }
                not_found.iter().for_each(|source| drop(core.find_input(source)));
                self.chores.moving = Turn::Free;
                self.move_aside();
            }
            Done::Moved(Err(error)) => {
                tracing::warn!(%error, "cannot move waiting events aside");
                self.chores.moving = later;
            }
            Done::Replayed(replayed) => {
                let core = self.leader.core(now);
                for (source, arrival) in replayed {
                    match arrival {
                        Some(arrival) => core.readmit(source.seq, arrival),
                        None => drop(core.find_input(&source)),
                    }
                }
                self.chores.replaying = Turn::Free;
            }
        }
    }

    pub(super) fn release_orphans(&mut self, listing: Listing) {
        let (now, state) = (self.shell.now(), self.leader.state());
        let named: Vec<_> = self
            .leader
            .snapshots()
            .into_iter()
            .flat_map(|it| it.iter())
            .map(snapshots::object)
            .collect();
        let writing = self.chores.snapshot == Turn::Running;
        let is_used = |object| {
            state.objects.get(&object).is_some()
                || named.contains(&object)
                || (writing && object.store == ObjectStore::Snapshots)
        };
        let lost = listing.missing_snapshot.is_some_and(|missing| named.first() == Some(&missing));
        let orphans = self.chores.orphans.sift(
            listing,
            is_used,
            self.leader.inbox_position().seq,
            now.elapsed,
        );
        let core = self.leader.core(now);
        orphans.into_iter().for_each(|object| core.release(object));
        if lost {
            core.notice(
                IncidentKind::WritesLost,
                "the last snapshot is gone, so a new one is written".into(),
            );
            self.chores.snapshot_lost = true;
        }
    }
}
