//! One request, from its head to its answer.

use std::{path::PathBuf, sync::Arc};

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use keylane_model::{header, limits::INLINE_BODY, text};
use tokio::{sync::watch, time::Instant};

use super::{
    answer,
    answer::{HttpResponse, RequestError},
    budget::Budget,
    connections::{Connection, ConnectionPhase},
    delivery::{Delivery, DeliveryContent},
    receive,
    scratch::Scratch,
    settings::Settings,
    target::RequestUrl,
    wait::OutcomeWait,
};
use crate::{log_throttle::LogThrottle, metrics, pack, store::Store};

pub(crate) struct Handler {
    settings: watch::Receiver<Arc<Settings>>,
    store: Store,
    budget: Budget,
    scratch: Scratch,
    refusals: LogThrottle,
}

impl Handler {
    /// Slow uploads wait in a nameless file in `folder`.
    pub fn new(settings: watch::Receiver<Arc<Settings>>, store: Store, folder: PathBuf) -> Self {
        let (budget, scratch) = (Budget::new(), Scratch::new(folder));
        Self { settings, store, budget, scratch, refusals: LogThrottle::default() }
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    pub(super) async fn respond(
        &self,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> HttpResponse {
        connection.enter(ConnectionPhase::Receiving);
        let uri = request.uri().clone();
        match self.handle(request, connection).await {
            Ok(answer) => {
                connection.enter(ConnectionPhase::Idle);
                answer
            }
            Err(refusal) => {
                connection.enter(ConnectionPhase::New);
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
    ) -> Result<HttpResponse, RequestError> {
        let (head, body) = request.into_parts();
        let target = RequestUrl::parse(&head.uri)?;
        match head.method {
            Method::POST | Method::PUT => {}
            Method::OPTIONS => {
                return Ok(answer::options(head.headers.contains_key("webhook-request-origin")));
            }
            _ => return Err(RequestError::WrongMethod),
        }
        let settings = self.settings();
        settings.access.check_head(&target.source, &head.headers, &target.query)?;

        let mut share = self.budget.share();
        let body = receive::body(body, &settings, &self.scratch, &mut share).await?;
        connection.enter(ConnectionPhase::Storing);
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
            crate::blocking::run(move || delivery.read(&settings)).await?
        };
        let (mut events, batch) = match meaning {
            DeliveryContent::Handshake(answer) => return Ok(answer::json(StatusCode::OK, &answer)),
            DeliveryContent::Event(event) => (vec![*event], false),
            DeliveryContent::Batch(events) => (events, true),
        };
        if growth > 0 {
            share.shrink_to(events.iter().map(pack::weight).sum::<u64>() as usize);
        }

        let wait = match deadline {
            Some(deadline) => {
                Some(OutcomeWait::begin(&self.store.inbox, &mut events, deadline).await)
            }
            None => None,
        };
        let ids: Vec<_> = events.iter().map(|event| event.id.clone()).collect();
        if !events.is_empty() {
            self.store.accept(events).await.map_err(|_| RequestError::NoRoom)?;
        }
        drop(share);
        accepted.unwrap_or_else(|| metrics::accepted(metrics::UNKNOWN)).increment(ids.len() as u64);

        if let Some(wait) = wait {
            connection.enter(ConnectionPhase::Waiting);
            if let Some(Some(outcomes)) = connection.closing.run_until_cancelled(wait.end()).await {
                return Ok(answer::json(StatusCode::OK, &outcomes));
            }
        }
        Ok(answer::accepted(ids.first().map(String::as_str), batch.then_some(&ids)))
    }
}
