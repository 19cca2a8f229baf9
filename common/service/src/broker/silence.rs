//! Leaving a node that has lost its cluster.
//!
//! Such a node still answers pings, and even some requests, so the client would stay with it until
//! the network is repaired, long after the other nodes have elected new leaders.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use async_nats::{ReconnectToServer, Server};

use crate::sync::lock;

/// How long a node may leave requests unanswered. This is short enough to try several nodes within
/// half a lease.
const TOO_LONG: Duration = Duration::from_secs(2);
/// A failure this long after the last one starts a new count.
const UNRELATED_AFTER: Duration = Duration::from_secs(10);

/// The requests that JetStream has not answered through the present node.
#[derive(Default)]
pub(super) struct Silence {
    /// When the first and the last of them were sent.
    span: Option<(Instant, Instant)>,
    left_at: Option<Instant>,
    /// It has left, and the next node is yet to be chosen.
    leaving: bool,
    /// Where in the client's list the last choice was.
    chosen: Option<usize>,
}

impl Silence {
    /// Records an unanswered request, and returns whether to leave the node.
    pub fn unanswered(&mut self, sent: Instant, now: Instant) -> bool {
        if self.left_at.is_some_and(|left| sent < left) {
            return false;
        }
        let related = self.span.filter(|&(_, last)| sent < last + UNRELATED_AFTER);
        let first = related.map_or(sent, |(first, _)| first);
        // One time-out alone may be a slow disk.
        let leave = related.is_some() && now > first + TOO_LONG;
        self.span = (!leave).then_some((first, sent));
        self.left_at = leave.then_some(now).or(self.left_at);
        self.leaving |= leave;
        leave
    }

    /// After leaving a node, picks the next in the list. The client by itself would pick the node
    /// with the fewest failed connects, which may be the one that was just left.
    fn next_node(&mut self, reached: &[bool]) -> Option<usize> {
        if !std::mem::take(&mut self.leaving) {
            return None;
        }
        let last = self.chosen.or_else(|| reached.iter().position(|&reached| reached))?;
        self.chosen = (last + 1).checked_rem(reached.len());
        self.chosen
    }
}

/// Where to reconnect, or `None` to let the client choose.
pub(super) fn choose_node(silence: &Mutex<Silence>, nodes: &[Server]) -> Option<ReconnectToServer> {
    let reached = Vec::from_iter(nodes.iter().map(|node| node.did_connect));
    let next = lock(silence).next_node(&reached)?;
    Some(ReconnectToServer { addr: nodes[next].addr.clone(), delay: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_silence_of_the_present_node_is_reason_to_leave() {
        let (start, mut silence) = (Instant::now(), Silence::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut leaves = |sent, failed| silence.unanswered(at(sent), at(failed));
        assert!(!leaves(0, 5), "one time-out");
        assert!(!leaves(60, 60), "long after it");
        assert!(!leaves(61, 61), "brief");
        assert!(leaves(63, 63));
        assert!(!leaves(62, 67) && !leaves(62, 67), "sent through the node that was left");
    }

    #[test]
    fn each_leaving_goes_on_to_the_next_node() {
        let (reached, mut silence) = ([false, true, false], Silence::default());
        for next in [2, 0, 1] {
            assert_eq!(silence.next_node(&reached), None, "any other reconnect");
            silence.leaving = true;
            assert_eq!(silence.next_node(&reached), Some(next));
        }
    }
}
