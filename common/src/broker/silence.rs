//! Leaving a node that has lost its cluster.
//!
//! Such a node still answers pings, and even some requests, so the client would stay with it until
//! the network is mended, while the other nodes have long had new leaders.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use super::{Broker, BrokerError, code};

/// Several nodes can be tried within half a lease.
const TOO_LONG: Duration = Duration::from_secs(2);
/// A failure this long after the last has another cause.
const UNRELATED_AFTER: Duration = Duration::from_secs(10);

/// The requests that JetStream has not answered through the present node.
#[derive(Default)]
pub(super) struct Silence {
    /// When the first and the last of them were sent.
    span: Option<(Instant, Instant)>,
    left_at: Option<Instant>,
}

impl Silence {
    /// Notes one more, and says whether to leave.
    fn unanswered(&mut self, sent: Instant, now: Instant) -> bool {
        if self.left_at.is_some_and(|left| sent < left) {
            return false;
        }
        let related = self.span.filter(|&(_, last)| sent < last + UNRELATED_AFTER);
        let first = related.map_or(sent, |(first, _)| first);
        // One time-out alone may be a slow disk.
        let leave = related.is_some() && now > first + TOO_LONG;
        self.span = (!leave).then_some((first, sent));
        self.left_at = leave.then_some(now).or(self.left_at);
        leave
    }
}

impl Broker {
    /// Awaits a request to JetStream, and moves to another node if this one has gone silent.
    pub(super) async fn minding_silence<T>(
        &self,
        request: impl Future<Output = Result<T, BrokerError>>,
    ) -> Result<T, BrokerError> {
        let sent = Instant::now();
        let result = request.await;
        let unanswered = matches!(
            result,
            Err(BrokerError::TimedOut(_)
                | BrokerError::NoResponders(_)
                | BrokerError::Api { code: code::UNAVAILABLE, .. })
        );
        if unanswered
            && self.is_connected()
            && self.client.server_info().cluster.is_some()
            && is_time_to_leave(&self.shared.silence, sent)
        {
            tracing::debug!("JetStream does not answer through this node; trying another");
            let _ = self.client.force_reconnect().await;
        }
        result
    }
}

fn is_time_to_leave(silence: &Mutex<Silence>, sent: Instant) -> bool {
    silence.lock().unwrap_or_else(PoisonError::into_inner).unanswered(sent, Instant::now())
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
}
