//! Tells a loss from the answer of a broker node that is behind.
//!
//! A node that was frozen or cut off goes on answering as a stream's leader after the others have
//! elected a new one. To it, all that was stored since is missing. But `STREAM.INFO` names the node
//! that answers and says when it last heard from each replica, and that exposes such a node.

use std::{collections::HashMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    api::{Lookup, StreamInfo},
    error::BrokerError,
    handle::Broker,
    message::StoredMessage,
};
use crate::sync::lock;

/// A replica that has answered its leader waits at least 4 s before it calls an election. It votes
/// in another's election at once, so a leader that still reaches some replicas can be replaced sooner.
const NO_ELECTION_FOR: Duration = Duration::from_secs(3);
/// A node that wakes up first reads what its replicas sent long ago, so what it hears this early
/// proves nothing.
const OLD_NEWS_FOR: Duration = Duration::from_secs(1);
const ASK_EVERY: Duration = Duration::from_millis(100);
const ASK_FOR: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// `STREAM.MSG.GET` does not name the node that answers, and for a moment two leaders may race to.
/// So a loss must show this many times, each after an answer from the proved leader.
const REREADS: u32 = 4;

/// A stream's replicas, as the node that answered sees them.
#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Replication {
    leader: Option<String>,
    /// All but the node that answered.
    #[serde(default)]
    replicas: Vec<Replica>,
}

#[derive(Clone, Debug, Deserialize)]
struct Replica {
    name: String,
    /// Nanoseconds since it was last heard from, or 0 if that is not known.
    #[serde(default)]
    active: u64,
}

impl Replication {
    /// The node that answered, if it takes itself for the leader.
    fn claimant(&self) -> Option<&String> {
        self.leader.as_ref().filter(|&leader| self.replicas.iter().all(|it| it.name != *leader))
    }

    /// How long ago it had last heard from enough of its `others` to make a majority with itself.
    fn majority_heard(&self, others: usize) -> Option<Duration> {
        let mut ages =
            Vec::from_iter(self.replicas.iter().map(|it| it.active).filter(|&it| it > 0));
        ages.sort_unstable();
        ages.get(others.div_ceil(2).checked_sub(1)?).map(|&age| Duration::from_nanos(age))
    }
}

/// How many replicas there are beside the node that answered. One that has just started lists none.
fn others(info: &StreamInfo) -> usize {
    let configured = info.config["num_replicas"].as_u64().unwrap_or(1) as usize;
    info.cluster.replicas.len().max(configured.saturating_sub(1))
}

/// For each replicated stream, the node that has lately answered as its leader.
#[derive(Default)]
pub(super) struct Claimants(HashMap<String, Claimant>);

struct Claimant {
    node: String,
    /// The first of an unbroken run of its answers.
    since: Instant,
    /// When it last heard from a majority, but no earlier than `since`.
    heard: Instant,
}

impl Claimants {
    /// Takes in an answer. If it came from a node that is proved to lead, returns when a majority
    /// last answered that node.
    fn proves(
        &mut self,
        stream: &str,
        info: &StreamInfo,
        sent: Instant,
        now: Instant,
    ) -> Option<Instant> {
        let (seen, others) = (&info.cluster, others(info));
        if others == 0 {
            return Some(now);
        }
        let known = self.0.remove(stream);
        let node = seen.claimant()?;
        let mut claimant = known
            .filter(|it| it.node == *node && now < it.heard + NO_ELECTION_FOR)
            .unwrap_or_else(|| Claimant { node: node.clone(), since: now, heard: now });
        if let Some(heard) = seen.majority_heard(others).and_then(|age| sent.checked_sub(age)) {
            claimant.heard = claimant.heard.max(heard);
        }
        let proof = Some(claimant.heard).filter(|&heard| heard >= claimant.since + OLD_NEWS_FOR);
        self.0.insert(stream.into(), claimant);
        proof
    }
}

impl Broker {
    /// A former leader may answer this, or a replica that knows of no leader, so it may be out of
    /// date.
    pub async fn stream_info(&self, stream: &str) -> Result<StreamInfo, BrokerError> {
        Ok(self.stream_info_and_proof(stream).await?.0)
    }

    /// An answer from a proved leader. On a replicated stream the proof takes a second or two,
    /// unless this connection has been asking for the stream's info every second.
    pub async fn stream_info_from_leader(&self, stream: &str) -> Result<StreamInfo, BrokerError> {
        self.ask_until_proved(stream, |_| true).await
    }

    /// Like [`Broker::stream_info_from_leader`], but a majority must answer the leader after this
    /// call. That also exposes a leader that has only just been replaced. On an idle stream it takes
    /// until the next heartbeat, up to a second.
    pub async fn stream_info_freshly_proved(
        &self,
        stream: &str,
    ) -> Result<StreamInfo, BrokerError> {
        let called = Instant::now();
        self.ask_until_proved(stream, |heard| heard >= called).await
    }

    async fn ask_until_proved(
        &self,
        stream: &str,
        is_recent: impl Fn(Instant) -> bool,
    ) -> Result<StreamInfo, BrokerError> {
        let deadline = Instant::now() + ASK_FOR;
        loop {
            let (info, proof) = self.stream_info_and_proof(stream).await?;
            if proof.is_some_and(&is_recent) {
                return Ok(info);
            }
            if Instant::now() > deadline {
                return Err(BrokerError::Unreachable(format!(
                    "the node that answers for {stream} does not lead a majority of its replicas; \
                     if this lasts, check the routes between the broker's nodes"
                )));
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    /// Asks often enough that [`Broker::stream_info_from_leader`] need not wait. It ends if the
    /// stream has no replicas.
    pub async fn keep_leader_proved(self, stream: String) {
        while !self.stream_info(&stream).await.is_ok_and(|info| others(&info) == 0) {
            tokio::time::sleep(RENEW_EVERY).await;
        }
    }

    async fn stream_info_and_proof(
        &self,
        stream: &str,
    ) -> Result<(StreamInfo, Option<Instant>), BrokerError> {
        let sent = Instant::now();
        let info: StreamInfo = self.api(&format!("STREAM.INFO.{stream}"), Value::Null).await?;
        let proof = lock(&self.shared.claimants).proves(stream, &info, sent, Instant::now());
        Ok((info, proof))
    }

    /// Reads a message that was stored earlier. `None` means that a proved leader lacks it.
    pub async fn stored_message(
        &self,
        stream: &str,
        lookup: Lookup<'_>,
    ) -> Result<Option<StoredMessage>, BrokerError> {
        self.stored_message_since(stream, lookup, 1).await
    }

    /// Like [`Broker::stored_message`], where the message is known to have had the sequence `least`
    /// or a later one. An earlier message means that a proved leader lacks the later ones.
    pub async fn stored_message_since(
        &self,
        stream: &str,
        lookup: Lookup<'_>,
        least: u64,
    ) -> Result<Option<StoredMessage>, BrokerError> {
        let mut message = self.message(stream, lookup).await?;
        for _ in 0..REREADS {
            if message.as_ref().map_or(0, |message| message.seq) >= least
                || others(&self.stream_info_from_leader(stream).await?) == 0
            {
                break;
            }
            message = self.message(stream, lookup).await?;
        }
        Ok(message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// An answer: when it came, the leader that it names, and how long ago `b`, `c` and so on were
    /// heard from. Times are in milliseconds.
    type Answer<'a> = (u64, &'a str, &'a [u64]);

    fn proofs<const N: usize>(replicas: u32, answers: [Answer; N]) -> [bool; N] {
        proved_at(replicas, answers).map(|proof| proof.is_some())
    }

    fn proved_at<const N: usize>(replicas: u32, answers: [Answer; N]) -> [Option<u128>; N] {
        let (start, mut claimants) =
            (Instant::now() + Duration::from_secs(60), Claimants::default());
        answers.map(|(at, leader, ages)| {
            let others = ('b'..).zip(ages);
            let others =
                others.map(|(name, age)| json!({ "name": name, "active": age * 1_000_000 }));
            let leader = Some(leader).filter(|name| !name.is_empty());
            let info = serde_json::from_value(json!({
                "config": { "num_replicas": replicas },
                "created": "2026-01-01T00:00:00Z",
                "state": { "messages": 0, "bytes": 0, "first_seq": 0, "last_seq": 0 },
                "cluster": { "leader": leader, "replicas": Vec::from_iter(others) },
            }));
            let now = start + Duration::from_millis(at);
            claimants.proves("S", &info.unwrap(), now, now).map(|at| (at - start).as_millis())
        })
    }

    #[test]
    fn a_stream_without_replicas_needs_no_proof() {
        assert_eq!(proofs(1, [(0, "", &[]), (0, "a", &[])]), [true, true]);
    }

    #[test]
    fn a_node_that_does_not_know_its_replicas_yet_is_not_proved() {
        assert_eq!(proofs(3, [(0, "a", &[]), (2000, "a", &[])]), [false, false]);
        assert_eq!(proofs(5, [(0, "a", &[1]), (2000, "a", &[1])]), [false, false]);
    }

    #[test]
    fn a_leader_is_proved_by_what_a_majority_says_well_after_the_first_answer() {
        let answers: [Answer; 4] =
            [(0, "a", &[1, 1]), (900, "a", &[1, 1]), (1100, "a", &[1, 0]), (2100, "a", &[900, 0])];
        assert_eq!(proofs(3, answers), [false, false, true, true]);
    }

    #[test]
    fn one_replica_of_four_is_no_majority() {
        let answers: [Answer; 3] = [
            (0, "a", &[1, 1, 1, 1]),
            (2000, "a", &[1, 2000, 2000, 0]),
            (2100, "a", &[1, 2100, 50, 0]),
        ];
        assert_eq!(proofs(5, answers), [false, false, true]);
    }

    #[test]
    fn a_leader_that_is_cut_off_loses_its_proof_before_an_election() {
        let answers: [Answer; 5] = [
            (0, "a", &[1, 1]),
            (2000, "a", &[1, 1]),
            (4000, "a", &[2001, 2001]),
            (5100, "a", &[3101, 3101]),
            (7000, "a", &[5001, 5001]),
        ];
        assert_eq!(proved_at(3, answers), [None, Some(1999), Some(1999), None, None]);
    }

    #[test]
    fn what_a_leader_hears_on_waking_proves_nothing() {
        let answers: [Answer; 4] = [
            (0, "a", &[1, 1]),
            (2000, "a", &[1, 1]),
            (9000, "a", &[1, 1]),
            (10500, "a", &[1400, 1400]),
        ];
        assert_eq!(proofs(3, answers), [false, true, false, false]);
    }

    #[test]
    fn an_answer_from_any_other_node_ends_the_proof() {
        // Another leader, a node that knows of none, and a follower of `b`.
        for other in ["z", "", "b"] {
            let answers: [Answer; 4] = [
                (0, "a", &[1, 1]),
                (2000, "a", &[1, 1]),
                (2100, other, &[1, 1]),
                (2200, "a", &[1, 1]),
            ];
            assert_eq!(proofs(3, answers), [false, true, false, false], "{other}");
        }
        assert_eq!(proofs(3, [(0, "b", &[1, 1]), (2000, "b", &[1, 1])]), [false, false]);
    }
}
