//! The active coordinator: gathers decisions into commits, and holds back their effects.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use keylane_model::{
    ObjectRef, ObjectStore, Protocol, TenureId, Text, limits::PACK_BYTES, wire::Control,
};

use super::{
    entry::{Entry, Snapshot, Snapshots},
    follower::Follower,
    formats::encode_commit,
    lease_watch::{LeaseWatch, Revocation},
    now::Now,
};
use crate::{
    admission::arrival::Arrival, core::Core, effect::Effect, leadership::Position, state::State,
};

/// Past these limits the leader takes no more input, which then waits in the broker.
const FACTS_PER_COMMIT: usize = 8192;
const UNPUBLISHED_OUTCOMES: usize = 20_000;
const TIDY_EVERY: Duration = Duration::from_secs(1);

/// An entry to store by compare-and-set, directly after the sequence `after`. After a time-out, send
/// the same bytes again. After a mismatch, it was stored if the entry after `after` has these bytes.
#[derive(Clone, Debug)]
pub struct JournalWrite {
    pub after: u64,
    pub bytes: Bytes,
    pub names_snapshot: bool,
}

/// What a commit allows.
pub struct Committed {
    pub effects: Vec<Effect>,
    pub inbox: Position,
    /// INBOX may be trimmed below this.
    pub inbox_floor: u64,
    pub control: Position,
    pub snapshots: Option<Snapshots>,
    /// The state to write as a snapshot, and the entry that it covers.
    pub to_snapshot: Option<(State, u64)>,
    pub resigned: bool,
    distrusted: BTreeSet<TenureId>,
}

pub struct Leader {
    core: Core,
    writer: u64,
    last: u64,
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

    pub fn set_takeover(&mut self, takeover: Duration) {
        self.heartbeat = takeover / 4;
    }

    pub fn takes_control(&self) -> bool {
        self.core.decided().len() < 2 * FACTS_PER_COMMIT
    }

    pub fn takes_arrivals(&self) -> bool {
        let state = self.state();
        state.routes().is_configured()
            && !state.is_full()
            && state.unpublished().len() + state.follow_ups().len() < UNPUBLISHED_OUTCOMES
            && self.core.decided().len() < FACTS_PER_COMMIT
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
    pub fn handle_control(&mut self, control: Option<Control>, position: Position, now: Now) {
        self.core.set_time(now.wall);
        self.control = position;
        match control {
            Some(Control::Results { tenure, results }) => {
                results.iter().for_each(|result| self.core.handle_result(tenure, result));
            }
            Some(Control::Lease(lease)) => {
                self.leases.saw(lease.tenure, now.elapsed);
                self.core.handle_lease(&lease);
            }
            Some(Control::Command { token, command }) => self.core.handle_command(token, command),
            Some(Control::Rules { rules, capacity }) => self.core.configure(rules, capacity),
            None => {}
        }
    }

    /// `position` is that after the last of them.
    pub fn handle_arrivals(&mut self, arrivals: Vec<Arrival>, position: Position, now: Now) {
        self.core.set_time(now.wall);
        self.inbox = position;
        arrivals.into_iter().for_each(|arrival| self.core.admit(arrival));
    }

    /// CONTROL could not be read, so a missing renewal says nothing about its executor.
    pub fn handle_outage(&mut self) {
        self.leases.restart();
    }

    /// The first `count` outcomes ever are in HISTORY, the last of them at `history_seq`.
    pub fn handle_published(&mut self, count: u64, history_seq: u64) {
        self.unhurried(|core| core.handle_published(count, history_seq));
    }

    fn unhurried(&mut self, decide: impl FnOnce(&mut Core)) {
        let before = self.core.decided().len();
        decide(&mut self.core);
        self.unhurried += self.core.decided().len() - before;
    }

    /// Call it several times a second. The revocations need no commit: theirs is a compare-and-set.
    pub fn tick(&mut self, now: Now) -> Vec<Revocation> {
        self.core.set_time(now.wall);
        if now.elapsed >= self.tidied_at + TIDY_EVERY && self.takes_control() {
            self.tidied_at = now.elapsed;
            self.unhurried(Core::tidy);
        }
        if self.leases.has_recovered(self.core.state(), now.elapsed) {
            self.core.handle_recovered();
        }
        self.leases.due(self.core.state(), &self.distrusted, self.control.seq, now.elapsed)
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
        let replaced = self.snapshots.and_then(|old| old.previous);
        self.snapshots = Some(Snapshots { newest, previous: self.snapshots.map(|old| old.newest) });
        self.snapshot_to_name = true;
        if let Some(old) = replaced {
            self.core.release(ObjectRef { store: ObjectStore::Snapshots, name: old.object });
        }
    }

    /// How long until [`Leader::poll_write`] has something to do by itself.
    pub fn idle_for(&self, now: Now) -> Duration {
        let heartbeat = (self.sealed_at + self.heartbeat).saturating_sub(now.elapsed);
        self.core.deadline().map_or(heartbeat, |at| at.since(now.wall).min(heartbeat))
    }

    /// The one write that may be in flight. Call it again once that is stored.
    pub fn poll_write(&mut self, now: Now) -> Option<JournalWrite> {
        if self.sending.is_none() {
            self.core.set_time(now.wall);
            self.core.settle();
            let hurried = self.core.decided().len() > self.unhurried
                || self.core.has_effects()
                || self.wants_snapshot
                || self.snapshot_to_name;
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
        let facts = encode_commit(&facts);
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
        self.bytes_since_snapshot +=
            writes.iter().map(|write| write.bytes.len() as u64).sum::<u64>();
        let state = self.core.state();
        self.saturated = state.tenures().values().all(|tenure| tenure.free() == 0);
        let committed = Committed {
            effects,
            inbox,
            inbox_floor: state.inbox_floor(),
            control,
            snapshots: self.snapshots,
            to_snapshot: self.wants_snapshot.then(|| (state.clone(), self.last + parts as u64)),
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
        (self.wants_snapshot, self.snapshot_to_name) = (false, false);
        (self.unhurried, self.sealed_at) = (0, now.elapsed);
        self.sending = Some((writes, committed));
    }
}
