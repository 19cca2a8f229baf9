//! `?wait=`: the outcomes of a request's events.

use std::time::Duration;

use futures_util::future::try_join_all;
use keylane_model::{Event, Outcome};
use keylane_service::{client::Waiter, random::nonce};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::store::Inbox;

/// How long the events wait for the first connection to the broker. After that they are stored, and
/// the subscription is made once there is a connection.
const CONNECT_PATIENCE: Duration = Duration::from_millis(200);

pub(super) struct OutcomeWait {
    outcomes: AbortOnDropHandle<Option<Vec<Outcome>>>,
    deadline: Instant,
}

impl OutcomeWait {
    /// Call it before the events are stored, or an outcome could pass unseen.
    pub async fn begin(inbox: &Inbox, events: &mut [Event], deadline: Instant) -> Self {
        let tokens: Vec<_> = events.iter_mut().map(|event| *event.wait.insert(nonce())).collect();
        let (inbox, (subscribing, subscribed)) = (inbox.clone(), oneshot::channel::<()>());
        let outcomes = AbortOnDropHandle::new(tokio::spawn(async move {
            let broker = inbox.broker().await;
            let waiters = tokens.into_iter().map(|token| Waiter::for_token(&broker, token));
            let waiters = try_join_all(waiters).await.ok()?;
            drop(subscribing);
            Some(try_join_all(waiters.into_iter().map(Waiter::outcomes)).await.ok()?.concat())
        }));
        drop(timeout(CONNECT_PATIENCE, subscribed).await);
        Self { outcomes, deadline }
    }

    /// `None` if time runs out.
    pub async fn end(self) -> Option<Vec<Outcome>> {
        timeout_at(self.deadline, self.outcomes).await.ok()?.ok()?
    }
}
