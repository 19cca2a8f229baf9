//! The active coordinator: gathers decisions into commits, and holds back their effects.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use keylane_model::{
    ObjectRef, ObjectStore, Protocol, Safeguard, TenureId, Text,
    limits::PACK_BYTES,
    wire::{Control, Lease},
};

use super::{
    commit::{Committed, JournalWrite},
    entry::{Entry, Snapshot, Snapshots},
    follower::Follower,
    formats::CommitEncoder,
    lease_watch::{LeaseWatch, Revocation},
    now::Now,
    room::{JournalRoom, JournalSize},
};
use crate::{
    admission::arrival::Arrival, charts::Point, core::Core, leadership::Position, state::State,
};

/// Past these limits the leader takes no more input, which then waits in the broker.
const FACTS_PER_COMMIT: usize = 8192;
const UNPUBLISHED_OUTCOMES: usize = 20_000;
const TIDY_EVERY: Duration = Duration::from_secs(1);

pub struct Leader {
    core: Core,
    writer: u64,
    last: u64,
    room: JournalRoom,
    encoder: CommitEncoder,
    /// The commit in flight: its entries not yet stored, and what it allows.
    sending: Option<(VecDeque<JournalWrite>, Committed)>,
    /// How many of the decided facts can wait for a commit that is made anyway.
    unhurried: usize,
    heartbeat: Duration,
    sealed_at: Duration,
    tidied_at: Duration,
    inbox: Position,
    control: Position,
    leases: LeaseWatch,
    /// The distrusted tenures as of the last commit. A leader that was replaced mistakes its
    /// successor's work for lost writes, so it may revoke only after a commit has proved it leads.
    distrusted: BTreeSet<TenureId>,
    snapshots: Option<Snapshots>,
    bytes_since_snapshot: u64,
    saturated: bool,
    wants_snapshot: bool,
    snapshot_to_name: bool,
    wants_commit: bool,
}

impl Leader {
    /// Its first write is the claim. If that is not stored, the follower goes on as it was.
    pub fn claim(
        follower: &Follower,
        name: Text,
        writer: u64,
        takeover: Duration,
        now: Now,
    ) -> Self {
        Self {
            core: Core::claim(follower.state.clone(), name, now.wall),
            writer,
            last: follower.last,
            room: JournalRoom::new(),
            encoder: CommitEncoder::default(),
            sending: None,
            unhurried: 0,
            heartbeat: takeover / 4,
            sealed_at: now.elapsed,
            tidied_at: now.elapsed,
            inbox: follower.state.leadership().inbox(),
            control: follower.state.leadership().control(),
            leases: LeaseWatch::default(),
            distrusted: BTreeSet::new(),
            snapshots: follower.snapshots,
            bytes_since_snapshot: follower.bytes_since_snapshot,
            saturated: false,
            wants_snapshot: false,
            snapshot_to_name: false,
            wants_commit: false,
        }
    }

    /// Ahead of the journal by what is not yet committed.
    pub fn state(&self) -> &State {
        self.core.state()
    }

    pub fn core(&mut self, now: Now) -> &mut Core {
        self.core.set_time(now.wall);
        &mut self.core
    }

    pub fn has_lost_ids(&self) -> bool {
        self.core.has_lost_ids()
    }

    pub fn set_takeover(&mut self, takeover: Duration) {
        self.heartbeat = takeover / 4;
    }

    pub fn handle_measured(&mut self, size: JournalSize) {
        self.room.handle_measured(size);
        self.core.limit_replays(self.room.commit_bytes());
    }

    pub fn journal_cap(&self) -> u64 {
        self.room.cap()
    }

    /// The most that one batch of new work should add to a commit.
    pub fn commit_bytes(&self) -> u64 {
        self.room.commit_bytes()
    }

    /// Whether JOURNAL must be trimmed before there is any more new work.
    pub fn is_crowded(&self) -> bool {
        !self.room.fits_new_work(0)
    }

    /// Whether JOURNAL has room for this many more bytes of results, commands or rules.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        self.room.fits_finishing(self.encoder.bytes() + bytes)
    }

    pub fn takes_control(&self) -> bool {
        self.has_room_for(0)
            && self.encoder.bytes() < 2 * self.room.commit_bytes()
            && self.core.decided().len() < 2 * FACTS_PER_COMMIT
    }

    fn takes_new_work(&self) -> bool {
        self.room.fits_new_work(self.encoder.bytes())
            && self.encoder.bytes() < self.room.commit_bytes()
            && self.core.decided().len() < FACTS_PER_COMMIT
    }

    /// Follow-ups may pass the cap on waiting events by an eighth, so that a flood which has
    /// reached it does not keep `on_dead` from reporting.
    pub fn takes_follow_ups(&self) -> bool {
        let (state, cap) = (self.state(), self.state().routes().capacity().waiting_bytes);
        let is_below_cap = state.lanes().weight() < cap.saturating_add(cap / 8);
        (self.takes_new_work() && is_below_cap) || !Safeguard::JournalRoom.holds()
    }

    pub fn takes_arrivals(&self) -> bool {
        let state = self.state();
        state.routes().is_configured()
            && !state.is_full()
            && !state.has_unsealed_backlog()
            && !self.has_outcome_backlog()
            && self.takes_new_work()
    }

    /// Whether too many outcomes wait for HISTORY, or to become follow-ups.
    pub fn has_outcome_backlog(&self) -> bool {
        self.state().unpublished().len() + self.state().follow_ups().len() >= UNPUBLISHED_OUTCOMES
    }

    /// Whether no executor had room as of the last commit.
    pub fn is_saturated(&self) -> bool {
        self.saturated
    }

    pub fn control_position(&self) -> Position {
        self.control
    }

    pub fn inbox_position(&self) -> Position {
        self.inbox
    }

    /// `control` is `None` for a message that is not the coordinator's, such as a bridge's lease.
    ///
    /// Returns the results that did not fit in this commit. Give them again with the same position.
    /// A successor would read the whole message again, and ignore the results that have counted.
    pub fn handle_control(
        &mut self,
        control: Option<Control>,
        position: Position,
        now: Now,
    ) -> Option<Control> {
        self.core.set_time(now.wall);
        match control {
            Some(Control::Results { tenure, mut results }) => {
                for (index, result) in results.iter().enumerate() {
                    if index > 0 && !self.takes_control() {
                        let results = results.split_off(index);
                        return Some(Control::Results { tenure, results });
                    }
                    self.core.handle_result(tenure, result);
                    self.encoder.catch_up(self.core.decided());
                }
            }
            Some(Control::Lease(lease)) => {
                self.leases.saw(lease.tenure, now.elapsed);
                self.core.handle_lease(&lease);
            }
            Some(Control::Command { token, command }) => self.core.handle_command(token, command),
            Some(Control::Request { token, request }) => self.core.handle_request(token, *request),
            Some(Control::Rules { rules, capacity }) => self.core.configure(rules, capacity),
            None => {}
        }
        self.control = position;
        self.encoder.catch_up(self.core.decided());
        None
    }

    /// `position` is that after the last of them.
    pub fn handle_arrivals(&mut self, arrivals: Vec<Arrival>, position: Position, now: Now) {
        self.inbox = position;
        self.decide(now, |core| arrivals.into_iter().for_each(|arrival| core.admit(arrival)));
    }

    /// Like [`Leader::core`], for decisions so large that they must count towards the commit's
    /// size at once.
    pub fn decide(&mut self, now: Now, decide: impl FnOnce(&mut Core)) {
        decide(self.core(now));
        self.encoder.catch_up(self.core.decided());
    }

    /// Commits how far CONTROL is read without waiting for a heartbeat, so that it can be trimmed.
    pub fn hurry_control(&mut self) {
        self.wants_commit |= self.control != self.state().leadership().control();
    }

    /// CONTROL could not be read, so a missing renewal says nothing about its executor.
    pub fn handle_outage(&mut self) {
        self.leases.restart();
    }

    /// The first `count` outcomes ever are in HISTORY, the last of them at `history_seq`.
    pub fn handle_published(&mut self, count: u64, history_seq: u64) {
        self.unhurried(|core| core.handle_published(count, history_seq));
    }

    /// Returns whether JOURNAL had room for the point. Call it after [`Self::tick`].
    pub fn chart(&mut self, point: Point) -> bool {
        let has_room = self.takes_control();
        if has_room {
            self.unhurried(|core| core.chart(point));
        }
        has_room
    }

    fn unhurried(&mut self, decide: impl FnOnce(&mut Core)) {
        let before = self.core.decided().len();
        decide(&mut self.core);
        self.unhurried += self.core.decided().len() - before;
    }

    /// Call it several times a second. The revocations need no commit, because each is written by a
    /// compare-and-set of its own.
    pub fn tick(&mut self, now: Now) -> Vec<Revocation> {
        self.core.set_time(now.wall);
        if now.elapsed >= self.tidied_at + TIDY_EVERY && self.takes_control() {
            self.tidied_at = now.elapsed;
            self.unhurried(Core::tidy);
        }
        for (tenure, passed) in self.leases.graces(self.core.state(), now.elapsed) {
            if self.takes_control() {
                self.decide(now, |core| core.handle_grace(tenure, passed));
            }
        }
        if self.leases.has_recovered(self.core.state(), now.elapsed) {
            self.core.handle_recovered();
        }
        self.leases.due(self.core.state(), &self.distrusted, self.control.seq, now.elapsed)
    }

    /// Says whether the last entry of every lease must be read for [`Leader::handle_lease_scan`]. Do not
    /// call it while an earlier answer is outstanding.
    pub fn begin_lease_scan(&mut self) -> bool {
        self.leases.begin_lease_scan(self.core.state(), self.control.seq)
    }

    /// `last` has each entry with its sequence, or is `None` if they could not be read.
    pub fn handle_lease_scan(&mut self, last: Option<Vec<(u64, Lease)>>, now: Now) {
        let forgotten = self.leases.end_lease_scan(last);
        self.decide(now, |core| forgotten.iter().for_each(|it| core.handle_forgotten_lease(it)));
    }

    pub fn snapshots(&self) -> Option<Snapshots> {
        self.snapshots
    }

    pub fn bytes_since_snapshot(&self) -> u64 {
        self.bytes_since_snapshot
    }

    /// The next commit hands out its state.
    pub fn ask_for_snapshot(&mut self) {
        self.wants_snapshot = true;
    }

    pub fn wants_snapshot(&self) -> bool {
        self.wants_snapshot
    }

    pub fn handle_snapshot_written(&mut self, newest: Snapshot) {
        self.give_up_previous_snapshot();
        self.snapshots = Some(Snapshots { newest, previous: self.snapshots.map(|old| old.newest) });
        self.snapshot_to_name = true;
    }

    /// Has the next commit delete the snapshot before the newest, if there is one.
    pub fn give_up_previous_snapshot(&mut self) {
        if let Some(old) = self.snapshots.as_mut().and_then(|named| named.previous.take()) {
            self.snapshot_to_name = true;
            self.core.release(ObjectRef { store: ObjectStore::Snapshots, name: old.object });
        }
    }

    /// How long until [`Leader::poll_write`] has something to do by itself.
    pub fn idle_for(&self, now: Now) -> Duration {
        let heartbeat = (self.sealed_at + self.heartbeat).saturating_sub(now.elapsed);
        let deadline = self.core.deadline().filter(|_| self.has_room_for(0));
        deadline.map_or(heartbeat, |at| at.since(now.wall).min(heartbeat))
    }

    /// The one write that may be in flight. Call it again once that is stored.
    pub fn poll_write(&mut self, now: Now) -> Option<JournalWrite> {
        if self.sending.is_none() {
            self.core.set_time(now.wall);
            if self.has_room_for(0) {
                self.core.settle();
            }
            let hurried = self.core.decided().len() > self.unhurried
                || self.core.has_effects()
                || self.wants_snapshot
                || self.snapshot_to_name
                || self.wants_commit;
            if hurried || now.elapsed >= self.sealed_at + self.heartbeat {
                self.seal(now);
            }
        }
        self.sending.as_ref().and_then(|(writes, _)| writes.front().cloned())
    }

    /// The write from [`Leader::poll_write`] is stored. Returns its commit if that is now whole.
    pub fn handle_stored(&mut self) -> Option<Committed> {
        self.last += 1;
        self.sending.as_mut()?.0.pop_front();
        let (_, mut committed) = self.sending.take_if(|(writes, _)| writes.is_empty())?;
        self.distrusted = std::mem::take(&mut committed.distrusted);
        Some(committed)
    }

    fn seal(&mut self, now: Now) {
        let (inbox, control) = (self.inbox, self.control);
        self.core.handle_read(inbox, control);
        let (facts, effects) = self.core.take_decided();
        let facts = self.encoder.finish(&facts);
        let snapshots = self.snapshots.filter(|_| self.snapshot_to_name);
        let parts = facts.len().div_ceil(PACK_BYTES);
        let writes = (0..parts).map(|part| {
            let last = part + 1 == parts;
            let entry = Entry {
                writer: self.writer,
                protocol: Protocol::CURRENT,
                part: part as u32,
                last,
                snapshots: snapshots.filter(|_| last),
                facts: facts.slice(part * PACK_BYTES..facts.len().min((part + 1) * PACK_BYTES)),
            };
            let names_snapshot = entry.snapshots.is_some();
            JournalWrite { after: self.last + part as u64, bytes: entry.encode(), names_snapshot }
        });
        let writes: VecDeque<JournalWrite> = writes.collect();
        for write in &writes {
            self.bytes_since_snapshot += write.bytes.len() as u64;
            self.room.note_entry(write.bytes.len());
        }
        let state = self.core.state();
        self.saturated = state.tenures().values().all(|tenure| tenure.free() == 0);
        let committed = Committed {
            effects,
            inbox,
            inbox_floor: state.inbox_floor(),
            control,
            snapshots: self.snapshots,
            to_snapshot: self.wants_snapshot.then(|| (state.clone(), self.last + parts as u64)),
            rules: state.routes().rules().clone(),
            written: self.room.written(),
            resigned: state.leadership().is_vacant(),
            distrusted: state
                .tenures()
                .iter()
                .filter(|(_, it)| it.distrusted)
                .map(|(id, _)| id)
                .collect(),
        };
        if self.wants_snapshot {
            self.bytes_since_snapshot = 0;
        }
        (self.wants_snapshot, self.snapshot_to_name, self.wants_commit) = (false, false, false);
        (self.unhurried, self.sealed_at) = (0, now.elapsed);
        self.sending = Some((writes, committed));
    }
}
