//! One request, from its head to its answer.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use keylane_common::{
    client::Waiter,
    limits::INLINE_BODY,
    model::{Event, Outcome, header, text},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{
    Settings,
    answer::{self, Answer, Refusal},
    budget::Budget,
    connections::{Connection, Phase},
    delivery::{Delivery, Meaning},
    receive,
    target::Target,
};
use crate::{calm::Calm, metrics, store::Store};

/// How long a request that waits for outcomes holds its event back for a first connection.
const CONNECT_PATIENCE: Duration = Duration::from_millis(250);

pub(crate) struct Handler {
    settings: watch::Receiver<Arc<Settings>>,
    store: Store,
    budget: Budget,
    refusals: Calm,
}

impl Handler {
    pub fn new(settings: watch::Receiver<Arc<Settings>>, store: Store) -> Self {
        Self { settings, store, budget: Budget::new(), refusals: Calm::default() }
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    pub(super) async fn respond(
        &self,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> Answer {
        connection.enter(Phase::Receiving);
        let uri = request.uri().clone();
        match self.handle(request, connection).await {
            Ok(answer) => {
                connection.enter(Phase::Idle);
                answer
            }
            Err(refusal) => {
                connection.enter(Phase::New);
                let status = refusal.status();
                metrics::refused(status.as_str()).increment(1);
                if status.is_client_error() && self.refusals.is_due() {
                    // Only the source: the rest of the URL may hold a token.
                    let source = uri.path().strip_prefix("/in/").unwrap_or_default();
                    let source = source.split('/').next().filter(|source| text::is_name(source));
                    let (status, reason) = (status.as_u16(), refusal.reason());
                    tracing::warn!(source, status, reason, "refused a request");
                }
                refusal.answer()
            }
        }
    }

    async fn handle(
        &self,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> Result<Answer, Refusal> {
        let (head, body) = request.into_parts();
        let target = Target::parse(&head.uri)?;
        match head.method {
            Method::POST | Method::PUT => {}
            Method::OPTIONS => {
                return Ok(answer::options(head.headers.contains_key("webhook-request-origin")));
            }
            _ => return Err(Refusal::WrongMethod),
        }
        let settings = self.settings();
        settings.access.check_head(&target.source, &head.headers, &target.query)?;

        let mut share = self.budget.share();
        let body = receive::body(body, settings.max_body, &mut share).await?;
        connection.enter(Phase::Storing);
        // An action that waited on its own key would wait for itself.
        let wait = target.wait.filter(|_| !head.headers.contains_key(header::CAUSE));
        let deadline = wait.map(|wait| Instant::now() + wait);
        let accepted = settings.accepted.get(&*target.source).cloned();

        let sent = body.len();
        let delivery = Delivery { target, headers: head.headers, body };
        let growth = delivery.growth(settings.max_body);
        let meaning = if sent + growth <= INLINE_BODY {
            delivery.read(&settings)?
        } else {
            share.grow_to(sent + growth).await;
            crate::blocking(move || delivery.read(&settings)).await?
        };
        let (mut events, batch) = match meaning {
            Meaning::Handshake(answer) => return Ok(answer::json(StatusCode::OK, &answer)),
            Meaning::Event(event) => (vec![*event], false),
            Meaning::Batch(events) => (events, true),
        };
        if growth > 0 {
            share.shrink_to(events.iter().map(crate::pack::weight).sum::<u64>() as usize);
        }

        let waiters = match deadline {
            Some(_) => Box::pin(self.subscribe(&mut events)).await,
            None => None,
        };
        let ids: Vec<_> = events.iter().map(|event| event.id.clone()).collect();
        if !events.is_empty() {
            self.store.accept(events).await.map_err(|_| Refusal::NoRoom)?;
        }
        drop(share);
        accepted.unwrap_or_else(|| metrics::accepted(metrics::UNKNOWN)).increment(ids.len() as u64);

        if let Some((waiters, deadline)) = waiters.zip(deadline)
            && let Some(outcomes) = Box::pin(outcomes(waiters, deadline, connection)).await
        {
            return Ok(answer::json(StatusCode::OK, &outcomes));
        }
        Ok(answer::accepted(ids.first().map(String::as_str), batch.then_some(&ids)))
    }

    /// Without a broker to listen on, there is nothing to wait for.
    async fn subscribe(&self, events: &mut [Event]) -> Option<Vec<Waiter>> {
        let subscribing = async {
            let broker = self.store.inbox.broker().await;
            let mut waiters = Vec::new();
            for event in events {
                let waiter = Waiter::new(&broker).await.ok()?;
                event.wait = Some(waiter.token());
                waiters.push(waiter);
            }
            Some(waiters)
        };
        tokio::time::timeout(CONNECT_PATIENCE, subscribing).await.ok().flatten()
    }
}

async fn outcomes(
    waiters: Vec<Waiter>,
    deadline: Instant,
    connection: &Connection,
) -> Option<Vec<Outcome>> {
    connection.enter(Phase::Waiting);
    let all = timeout_at(deadline, try_join_all(waiters.into_iter().map(Waiter::outcomes)));
    let all = connection.closing.run_until_cancelled(all).await?.ok()?.ok()?;
    Some(all.into_iter().flatten().collect())
}
