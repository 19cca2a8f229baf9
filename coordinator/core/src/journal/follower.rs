//! A standby: applies the leader's facts, and knows when to claim.

use std::time::Duration;

use keylane_model::{Protocol, codec::CodecError};

use super::{
    entry::{Entry, Snapshots},
    formats::decode_commit,
};
use crate::{effect::Changes, fact::Fact, leadership::LeadershipFact, state::State};

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error("JOURNAL lacks entry {0}")]
    Gap(u64),
    #[error("cannot read entry {0} of JOURNAL: {1}")]
    Unreadable(u64, CodecError),
}

pub struct Follower {
    pub(super) state: State,
    pub(super) last: u64,
    pub(super) snapshots: Option<Snapshots>,
    pub(super) bytes_since_snapshot: u64,
    /// The entry that ended the last whole commit.
    committed: u64,
    protocol: Protocol,
    /// Who wrote the last commit that was applied.
    writer: Option<u64>,
    /// The parts so far of an unfinished commit, and the writer and number of its next.
    partial: Vec<u8>,
    next_part: Option<(u64, u32)>,
    heard: Duration,
}

impl Follower {
    /// `state` is that after the entry `last`; for a whole journal, the default and 0.
    pub fn new(state: State, last: u64, now: Duration) -> Self {
        let (partial, next_part) = Default::default();
        Self {
            state,
            last,
            snapshots: None,
            bytes_since_snapshot: 0,
            committed: last,
            protocol: Protocol::FIRST,
            writer: None,
            partial,
            next_part,
            heard: now,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn last(&self) -> u64 {
        self.last
    }

    /// The entry after which the state is as it is now. Any later ones are parts of a commit.
    pub fn committed(&self) -> u64 {
        self.committed
    }

    /// The newest protocol that the last leader can read. With an empty journal it is that of
    /// release 0.1, since such a coordinator may still be elected.
    pub fn leader_protocol(&self) -> Protocol {
        self.protocol
    }

    /// After an error, start again from a snapshot.
    pub fn handle_entry(
        &mut self,
        seq: u64,
        bytes: &[u8],
        now: Duration,
    ) -> Result<(), FollowError> {
        if seq <= self.last {
            return Ok(());
        }
        if seq != self.last + 1 {
            return Err(FollowError::Gap(self.last + 1));
        }
        let unreadable = |error| FollowError::Unreadable(seq, error);
        let entry = Entry::decode(bytes).map_err(unreadable)?;
        let is_stranger = self.writer.is_some_and(|writer| writer != entry.writer);
        if entry.part == 0 {
            // Any unfinished commit was cut short by a takeover, so nobody acted on it.
            self.partial = Vec::new();
        } else if self.next_part != Some((entry.writer, entry.part)) {
            if !is_stranger {
                return Err(unreadable(CodecError::Damaged("its commit has no beginning".into())));
            }
            self.pass_over(seq);
            return Ok(());
        }
        self.partial.extend_from_slice(&entry.facts);
        self.next_part = (!entry.last).then_some((entry.writer, entry.part + 1));
        if entry.last {
            let facts = decode_commit(&std::mem::take(&mut self.partial)).map_err(unreadable)?;
            let is_claim =
                |fact: &Fact| matches!(fact, Fact::Leadership(LeadershipFact::Claimed { .. }));
            if is_stranger && !facts.iter().any(is_claim) {
                self.pass_over(seq);
                return Ok(());
            }
            self.writer = Some(entry.writer);
            let mut changes = Changes::default();
            facts.iter().for_each(|fact| self.state.apply(fact, &mut changes));
            self.committed = seq;
        }
        self.bytes_since_snapshot += bytes.len() as u64;
        if entry.snapshots.is_some() {
            (self.snapshots, self.bytes_since_snapshot) = (entry.snapshots, 0);
        }
        (self.last, self.protocol, self.heard) = (seq, entry.protocol, now);
        Ok(())
    }

    /// A journal that lost its end may grow back to the very length that an earlier leader knew,
    /// whose next entry then passes compare-and-set. Its facts belong to another state.
    fn pass_over(&mut self, seq: u64) {
        (self.last, self.committed, self.next_part) = (seq, seq, None);
    }

    /// Call it when the broker was out of reach, since the leader may have written meanwhile.
    pub fn restart_timer(&mut self, now: Duration) {
        self.heard = now;
    }

    /// When to claim, if nothing more is heard.
    pub fn claim_at(&self, takeover: Duration) -> Duration {
        if self.state.leadership().is_vacant() { self.heard } else { self.heard + takeover }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use keylane_model::Time;

    use super::*;
    use crate::{
        IncidentKind,
        journal::{Leader, Now},
    };

    const NOW: Now = Now { wall: Time(1), elapsed: Duration::ZERO };

    fn commit(leader: &mut Leader) -> Bytes {
        let write = leader.poll_write(NOW).unwrap();
        leader.handle_stored().unwrap();
        write.bytes
    }

    #[test]
    fn an_entry_of_a_leader_whose_claim_was_lost_changes_nothing() {
        let mut follower = Follower::new(State::default(), 0, Duration::ZERO);
        let [mut lost, mut current] = [1, 2]
            .map(|writer| Leader::claim(&follower, "name".into(), writer, Duration::ZERO, NOW));
        commit(&mut lost);
        follower.handle_entry(1, &commit(&mut current), Duration::ZERO).unwrap();

        lost.core(NOW).notice(IncidentKind::StaleResult, String::new());
        follower.handle_entry(2, &commit(&mut lost), Duration::ZERO).unwrap();
        assert_eq!((follower.last(), follower.state().incidents().stale_results()), (2, 0));

        let mut next = Leader::claim(&follower, "name".into(), 3, Duration::ZERO, NOW);
        follower.handle_entry(3, &commit(&mut next), Duration::ZERO).unwrap();
        assert_eq!(follower.state().leadership().claims(), 2);
    }
}
