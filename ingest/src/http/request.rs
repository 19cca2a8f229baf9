//! One request, from its head to its answer.

use std::{path::PathBuf, sync::Arc};

use http::{Method, Request, StatusCode, Uri, request::Parts};
use hyper::body::Incoming;
use keylane_config::template::answer::HANDSHAKE_BYTES;
use keylane_model::{header, limits::INLINE_BODY, text};
use keylane_service::clock::wall_clock;
use tokio::{sync::watch, time::Instant};

use super::{
    answer,
    answer::{HttpResponse, RequestError},
    budget::MemoryBudget,
    connections::{Connection, ConnectionPhase},
    content::{RequestContent, WholeRequest},
    receive,
    refusals::Refusals,
    scratch::Scratch,
    settings::Settings,
    target::{RequestUrl, source_and_key},
    wait::OutcomeWait,
};
use crate::{access::Denial, log_throttle::LogThrottle, metrics, pack, store::Store};

pub(crate) struct RequestHandler {
    settings: watch::Receiver<Arc<Settings>>,
    store: Store,
    budget: MemoryBudget,
    scratch: Scratch,
    refusals: Refusals,
    refusal_logs: LogThrottle,
}

impl RequestHandler {
    /// Slow uploads wait in a nameless file in `folder`.
    pub fn new(
        settings: watch::Receiver<Arc<Settings>>,
        store: Store,
        refusals: Refusals,
        folder: PathBuf,
    ) -> Self {
        let (budget, scratch) = (MemoryBudget::new(), Scratch::new(folder));
        Self { settings, store, budget, scratch, refusals, refusal_logs: LogThrottle::default() }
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
                self.report(&uri, &refusal);
                refusal.answer()
            }
        }
    }

    fn report(&self, uri: &Uri, refusal: &RequestError) {
        let (status, reason) = (refusal.status(), refusal.reason());
        metrics::refused(status.as_str()).increment(1);
        // Only the source: the rest of the URL may hold a token.
        let source = source_and_key(uri).map(|(source, _)| source);
        if let Some(source) = &source {
            let label = self.settings().label(source);
            metrics::source_refused(&label).increment(1);
            self.refusals.note(label, status.as_u16(), &reason, wall_clock());
        }
        if status.is_client_error() && self.refusal_logs.is_due() {
            let source = source.as_deref().filter(|source| text::is_name(source));
            tracing::warn!(source, status = status.as_u16(), reason, "refused a request");
        }
    }

    async fn handle(
        &self,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> Result<HttpResponse, RequestError> {
        let (head, body) = request.into_parts();
        let target = RequestUrl::parse(&head.uri)?;
        let settings = self.settings();
        match head.method {
            // Trello and others use HEAD to check that the URL exists.
            Method::HEAD => return Ok(HttpResponse::default()),
            Method::OPTIONS => {
                let cloud_events = head.headers.contains_key("webhook-request-origin");
                return Ok(answer::options(
                    cloud_events,
                    &settings.options(&target.source).methods,
                ));
            }
            _ => {}
        }
        let unless_handshake = check_head(&settings, &target, &head)?;

        let mut reservation = self.budget.reserve();
        if let Some(refusal) = unless_handshake {
            let most = settings.max_body.min(HANDSHAKE_BYTES as u64);
            let body = receive::body(body, most, &settings, &self.scratch, &mut reservation).await;
            let request =
                body.ok().map(|body| WholeRequest { target, headers: head.headers, body });
            return request.and_then(|it| it.handshake(&settings)).unwrap_or(Err(refusal));
        }
        let body =
            receive::body(body, settings.max_body, &settings, &self.scratch, &mut reservation)
                .await?;
        connection.enter(ConnectionPhase::Storing);
        // An action that waited on its own key would wait for itself.
        let wait = target.wait.filter(|_| !head.headers.contains_key(header::CAUSE));
        let deadline = wait.map(|wait| Instant::now() + wait);
        let accepted = settings.accepted.get(&*target.source).cloned();

        let sent = body.len();
        let request = WholeRequest { target, headers: head.headers, body };
        let growth = request.growth(settings.max_body);
        let meaning = if sent + growth <= INLINE_BODY {
            request.read(&settings)?
        } else {
            reservation.grow_to(sent + growth).await;
            crate::blocking::run(move || request.read(&settings)).await?
        };
        let (mut events, batch, own_answer) = match meaning {
            RequestContent::Handshake(answer) => return Ok(answer),
            RequestContent::Events { events, is_batch, answer } => (events, is_batch, answer),
        };
        if growth > 0 {
            reservation.shrink_to(events.iter().map(pack::weight).sum::<u64>() as usize);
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
        drop(reservation);
        accepted.unwrap_or_else(|| metrics::accepted(metrics::UNKNOWN)).increment(ids.len() as u64);

        if let Some(wait) = wait {
            connection.enter(ConnectionPhase::Waiting);
            if let Some(Some(outcomes)) = connection.closing.run_until_cancelled(wait.end()).await {
                return Ok(answer::json(StatusCode::OK, &outcomes));
            }
        }
        let usual = || answer::accepted(ids.first().map(String::as_str), batch.then_some(&ids));
        Ok(own_answer.unwrap_or_else(usual))
    }
}

/// Refuses what can be refused without a body. A request that is acceptable only as a handshake
/// passes, and is returned with the refusal to give if it turns out not to be one.
fn check_head(
    settings: &Settings,
    target: &RequestUrl,
    head: &Parts,
) -> Result<Option<RequestError>, RequestError> {
    let options = settings.options(&target.source);
    let may_be_handshake = options.takes_handshake_by(&head.method);
    let wrong_method = (!options.methods.contains(&head.method))
        .then(|| RequestError::WrongMethod(options.methods.clone()));
    let wrong_method = match wrong_method {
        Some(refusal) if !may_be_handshake => return Err(refusal),
        other => other,
    };
    if head.method == Method::GET && wrong_method.is_none() {
        settings.access.check_get(&target.source, &head.headers)?;
    }
    match settings.access.check_head(&target.source, &head.headers, &target.query) {
        Ok(()) => Ok(wrong_method),
        Err(denial @ Denial::Unsigned(_)) if may_be_handshake => {
            Ok(wrong_method.or(Some(denial.into())))
        }
        Err(denial) => Err(denial.into()),
    }
}
