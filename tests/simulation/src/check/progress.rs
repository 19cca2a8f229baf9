//! P8: once the faults have stopped and the operator follows `status`, all work ends.

use std::{collections::BTreeSet, time::Duration};

use keylane_model::{
    ObjectStore::{Aside, Bodies},
    subjects::Asset,
    wire::{Control, Lease, LeaseState},
};

use super::Checker;
use crate::{broker::Broker, plan::EPOCH};

/// Longer than any time-out, the redelivery of a task included.
const PATIENCE: Duration = Duration::from_secs(45);
/// Orphans that fill a store are deleted only after about six minutes.
const PATIENCE_WITH_ORPHANS: Duration = Duration::from_secs(420);
/// Work that goes round in circles is progress too, so there is also a limit on the whole.
const END: Duration = Duration::from_secs(3000);
/// A stream counts as full if it refused a message this recently.
const LATELY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Progress {
    /// The events admitted, the outcomes published and the tasks dispatched.
    counts: [u64; 3],
    since: Duration,
    /// When orphans last filled a store. Its writers need a moment to notice the room.
    choked_at: Duration,
}

impl Checker {
    /// `calm` is the time since the last fault ended.
    pub fn keeps_moving(&mut self, broker: &Broker, calm: Duration) {
        let state = &self.state;
        let counts =
            [self.admitted(), state.unpublished().published().count, self.dispatches.len() as u64];
        if counts != self.progress.counts || self.has_finished(broker) {
            self.progress = Progress { counts, since: calm, choked_at: calm };
        }
        let still = calm.saturating_sub(self.progress.since);
        if still > PATIENCE / 2 && self.is_choked(broker) {
            self.progress.choked_at = calm;
        }
        let is_stuck = still > PATIENCE_WITH_ORPHANS || calm > self.progress.choked_at + PATIENCE;
        assert!(!is_stuck && calm < END, "P8: no progress for {still:?}: {}", self.backlog(broker));
    }

    fn is_full(&self, asset: Asset, broker: &Broker) -> bool {
        let stream = broker.stream(asset);
        stream.bytes > stream.cap() / 4 * 3
            || stream.refused.is_some_and(|at| at + LATELY > EPOCH + self.clock)
    }

    /// Whether a store is full, orphans take much of its room, and their sweep can be committed.
    fn is_choked(&self, broker: &Broker) -> bool {
        let has_orphans = |store| {
            let (asset, objects) = (Asset::Objects(store), broker.objects(&[store]).into_iter());
            let orphans = objects.filter(|&object| !self.state.inputs().uses(object));
            let bytes = orphans.map(|object| broker.object(object).len() as u64);
            self.is_full(asset, broker) && bytes.sum::<u64>() > broker.stream(asset).cap() / 8
        };
        !self.is_full(Asset::Journal, broker) && [Bodies, Aside].into_iter().any(has_orphans)
    }

    /// Whether all that was accepted or stored has been dealt with.
    pub fn has_finished(&self, broker: &Broker) -> bool {
        let (state, read) = (&self.state, self.state.leadership().inbox());
        let owes_nothing = self.arrivals.has_taken_all()
            && self.commands.is_empty()
            && self.lanes.is_empty()
            && self.open_parts.is_empty()
            && self.outcomes.unpublished.is_empty();
        (owes_nothing || self.has_lost_writes)
            && state.routes().is_configured()
            && self.clock < self.committed_at + PATIENCE / 10
            && (read.seq, read.item) == (broker.stream(Asset::Inbox).last(), None)
            && broker.stream(Asset::Work).messages.is_empty()
            && state.tenures().recovering().is_none()
            && state.lanes().events().is_empty()
            && state.follow_ups().is_empty()
            && state.unpublished().is_empty()
            && state.dead_letters().is_empty()
            && self.forgotten_leases(broker) == 0
    }

    /// The slots that are held by a tenure which the state lacks. Nobody would ever revoke those.
    fn forgotten_leases(&self, broker: &Broker) -> usize {
        let messages = broker.stream(Asset::Control).messages.values().rev();
        let mut subjects = BTreeSet::new();
        let last = messages.filter(|it| subjects.insert(it.subject.as_str()));
        last.filter(|message| match Control::decode(&message.payload) {
            Ok(Control::Lease(Lease { tenure, state: LeaseState::Held(_), .. })) => {
                self.state.tenures().get(tenure).is_none()
            }
            _ => false,
        })
        .count()
    }

    fn backlog(&self, broker: &Broker) -> String {
        let state = &self.state;
        let full = Asset::ALL.into_iter().filter(|&asset| self.is_full(asset, broker));
        let events = state.lanes().events().iter().take(5);
        format!(
            "full: {:?}; {} events are unfinished, first (seq, key, phase) {:?}; {}; {} follow-ups, \
             {} unpublished, {} dead letters, {} messages of tasks, {} forgotten leases",
            Vec::from_iter(full.map(Asset::label)),
            state.lanes().events().len(),
            Vec::from_iter(events.map(|(seq, it)| (seq.0, &it.key, it.phase()))),
            self.arrivals.backlog(),
            state.follow_ups().len(),
            state.unpublished().len(),
            state.dead_letters().len(),
            broker.stream(Asset::Work).messages.len(),
            self.forgotten_leases(broker),
        )
    }
}
