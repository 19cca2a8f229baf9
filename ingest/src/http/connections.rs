//! The open connections: how many there may be, and which has to go when there are too many.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rustix::process::{Resource, getrlimit};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Each may hold a head and a small body outside the budget for bodies.
const MOST: u64 = 4096;
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Longer than the minute for which load balancers keep a connection, so that they close first.
const NEXT_REQUEST: Duration = Duration::from_secs(75);
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// In the order in which connections are given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    /// No request has come yet, or the last was refused.
    New,
    Idle,
    Receiving,
    /// Stored, and waiting for outcomes.
    Waiting,
    Storing,
}

pub(super) struct Connection {
    phase: Mutex<(Phase, Instant)>,
    /// Answer what is being stored, and close.
    pub closing: CancellationToken,
    evicted: CancellationToken,
}

impl Connection {
    pub fn enter(&self, phase: Phase) {
        *lock(&self.phase) = (phase, Instant::now());
    }

    pub fn phase(&self) -> Phase {
        lock(&self.phase).0
    }

    /// Ends if the connection has to make room for another, and owes no answer.
    pub async fn given_up(&self) {
        self.evicted.cancelled().await;
        if self.phase() >= Phase::Waiting {
            std::future::pending().await
        }
    }

    /// Ends once the sender has taken too long over a request's head, or over reading an answer.
    pub async fn overdue(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let (phase, since) = *lock(&self.phase);
            let limit = match phase {
                Phase::New => FIRST_REQUEST,
                Phase::Idle if self.closing.is_cancelled() => LOOK_EVERY,
                Phase::Idle => NEXT_REQUEST,
                Phase::Receiving | Phase::Waiting | Phase::Storing => continue,
            };
            if since.elapsed() >= limit {
                return;
            }
        }
    }
}

pub(super) struct Connections {
    open: Mutex<HashMap<u64, Arc<Connection>>>,
    most: usize,
}

impl Connections {
    pub fn new() -> Self {
        // The spool and the broker need descriptors too, as do actions under `dev`.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self::at_most((descriptors / 4 * 3).clamp(1, MOST) as usize)
    }

    fn at_most(most: usize) -> Self {
        Self { open: Mutex::default(), most }
    }

    /// Makes room if need be, so that silent connections never keep a sender out.
    pub fn admit(&self, number: u64, drain: &CancellationToken) -> Arc<Connection> {
        let mut open = lock(&self.open);
        if open.len() >= self.most {
            let least_useful = open.iter().min_by_key(|(_, connection)| {
                let (phase, since) = *lock(&connection.phase);
                // A sender that has only just connected is about to speak.
                (phase.max(Phase::Idle), since)
            });
            if let Some(gone) =
                least_useful.map(|(&number, _)| number).and_then(|n| open.remove(&n))
            {
                gone.evicted.cancel();
                gone.closing.cancel();
            }
        }
        let connection = Arc::new(Connection {
            phase: Mutex::new((Phase::New, Instant::now())),
            closing: drain.child_token(),
            evicted: CancellationToken::new(),
        });
        open.insert(number, connection.clone());
        crate::metrics::connections(open.len());
        connection
    }

    pub fn forget(&self, number: u64) {
        let mut open = lock(&self.open);
        open.remove(&number);
        crate::metrics::connections(open.len());
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_newcomer_displaces_the_longest_silent_connection_and_never_an_answer() {
        let (connections, drain) = (Connections::at_most(3), CancellationToken::new());
        let [storing, silent, receiving] = [0, 1, 2].map(|n| connections.admit(n, &drain));
        storing.enter(Phase::Storing);
        receiving.enter(Phase::Receiving);
        let gone =
            || [&storing, &silent, &receiving].map(|c| c.given_up().now_or_never().is_some());
        connections.admit(3, &drain).enter(Phase::Storing);
        assert_eq!(gone(), [false, true, false]);
        connections.admit(4, &drain).enter(Phase::Storing);
        connections.admit(5, &drain);
        assert_eq!(gone(), [false, true, true]);
        assert!(storing.closing.is_cancelled());
    }
}
