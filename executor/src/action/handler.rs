//! `handler`: an async function of the program that embeds the executor.

use std::{any::Any, collections::HashMap, error::Error, fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use keylane_model::{Cause, Digest, Event, Member, Text, header, wire, wire::Verdict};
use tokio_util::sync::CancellationToken;

use super::{context, end::AttemptEnd, input::Payload, stop::StopConditions};

pub(super) type HandlerFn =
    Arc<dyn Fn(Task) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// Functions by the names that `handler` gives them.
#[derive(Clone, Default)]
pub struct Handlers(HashMap<String, HandlerFn>);

impl Handlers {
    pub fn with<F, R>(mut self, name: &str, function: F) -> Self
    where
        F: Fn(Task) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.0.insert(name.into(), Arc::new(move |task| Box::pin(function(task))));
        self
    }

    pub(super) fn get(&self, name: &str) -> Option<HandlerFn> {
        self.0.get(name).cloned()
    }
}

/// One attempt at an event, or at a batch of them, as a handler gets it.
pub struct Task {
    pipeline: Text,
    route: Text,
    key: Text,
    id: Text,
    tenant: Option<Text>,
    batch_ids: Option<Digest>,
    id_scope: Option<u64>,
    seq: u64,
    attempt: u32,
    previous: Option<wire::Previous>,
    fence: u64,
    slot: u32,
    cause: Cause,
    member: Option<Member>,
    event: Event,
    payload: Payload,
    cancel: CancellationToken,
}

impl Task {
    /// The event's id, the same on every attempt. Of a batch, its first event's.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The same on every attempt, and different for each pipeline, route and id. For a batch, it
    /// follows the ids of all its events.
    pub fn idempotency_key(&self) -> String {
        context::idempotency_key(
            &self.pipeline,
            &self.route,
            &self.id,
            self.batch_ids,
            self.id_scope,
        )
    }

    /// The thing being changed. A key's events come in order.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The route that chose this handler.
    pub fn route(&self) -> &str {
        &self.route
    }

    /// The event's tenant, if its route has a `tenant`. All events of a batch have the same.
    pub fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    /// The body byte for byte; or as JSON, the element of a `split` or the array of a `batch`.
    pub fn body(&self) -> &[u8] {
        &self.payload.bytes
    }

    /// The content type of [`Self::body`], if it has one.
    pub fn content_type(&self) -> Option<&str> {
        self.payload.content_type(&self.event)
    }

    /// The first value of one of the sender's headers, such as `traceparent`, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.event.header(&name.to_ascii_lowercase()).filter(|_| !header::is_internal(name))
    }

    /// The subject, if the event came by NATS.
    pub fn subject(&self) -> Option<&str> {
        self.event.subject.as_deref()
    }

    /// Grows along the key's order.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// From 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// How the attempt before this one ended: `failed`, `timeout` or `lost`. `None` on the first.
    pub fn previous(&self) -> Option<&str> {
        self.previous.map(wire::Previous::as_str)
    }

    /// Grows with every dispatch. A store that refuses lower fences refuses a lost executor.
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// This executor's slot.
    pub fn slot(&self) -> u32 {
        self.slot
    }

    /// The `Keylane-Cause` header for events that this handler sends, so that loops are caught.
    pub fn cause(&self) -> String {
        self.cause.to_string()
    }

    /// For a group's start or stop, the group.
    pub fn group(&self) -> Option<&str> {
        self.member.as_ref().map(|member| &*member.group)
    }

    /// For a group's start or stop, the member's index.
    pub fn index(&self) -> Option<u32> {
        self.member.as_ref().map(|member| member.index)
    }

    /// For a group's start or stop, the member's version.
    pub fn version(&self) -> Option<&str> {
        self.member.as_ref().map(|member| &*member.version)
    }

    /// For a group's start or stop, the member's host if the group has `hosts`.
    pub fn host(&self) -> Option<&str> {
        self.member.as_ref()?.host.as_deref()
    }

    /// Completes on a time-out, `keylane cancel` or a second signal; the handler's future is
    /// dropped after the route's `grace`, 5 s by default. When the lease is lost, it completes and
    /// the future is dropped at once.
    pub async fn cancelled(&self) {
        self.cancel.cancelled().await;
    }

    /// [`Self::cancelled`], for code that does not await.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut task = f.debug_struct("Task");
        task.field("route", &self.route).field("key", &self.key).field("id", &self.id);
        task.field("attempt", &self.attempt).finish_non_exhaustive()
    }
}

/// Why an attempt failed. `?` turns any error into one that is retried.
#[derive(Debug)]
pub struct Failure {
    verdict: Verdict,
    message: String,
}

impl Failure {
    /// Tried again after the route's backoff, while it has attempts left.
    pub fn retry(message: impl fmt::Display) -> Self {
        Self { verdict: Verdict::Failed { retry_after: None }, message: message.to_string() }
    }

    /// Like [`Self::retry`], but not before `delay` has passed.
    pub fn retry_after(delay: Duration, message: impl fmt::Display) -> Self {
        Self { verdict: Verdict::Failed { retry_after: Some(delay) }, message: message.to_string() }
    }

    /// Not tried again: the event becomes a dead letter.
    pub fn for_good(message: impl fmt::Display) -> Self {
        Self { verdict: Verdict::FailedForGood, message: message.to_string() }
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::retry(with_causes(&*error.into()))
    }
}

pub(super) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

pub(super) fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("panicked: {}", text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message"))
}

pub(super) async fn call(
    function: &HandlerFn,
    pipeline: Text,
    task: &wire::Task,
    batch_ids: Option<Digest>,
    event: Event,
    payload: Payload,
    stops: &StopConditions<'_>,
) -> AttemptEnd {
    let cancel = CancellationToken::new();
    let mut running = function(Task {
        pipeline,
        route: task.route.clone(),
        key: task.key.clone(),
        id: task.id.clone(),
        tenant: task.tenant.clone(),
        batch_ids,
        id_scope: task.id_scope,
        seq: task.seq.0,
        attempt: task.attempt,
        previous: task.previous,
        fence: task.fence.0,
        slot: stops.slot(),
        cause: task.cause.clone(),
        member: task.member.clone(),
        event,
        payload,
        cancel: cancel.clone(),
    });
    let graceful = async {
        let stop = tokio::select! {
            biased;
            returned = &mut running => return Ok(returned),
            stop = stops.asked_to_stop() => stop,
        };
        cancel.cancel();
        // The handler's result is ignored from here on, because it may have cut its work short.
        let _ = tokio::time::timeout(stops.grace(), &mut running).await;
        Err(stop)
    };
    match stops.while_leased(graceful).await.flatten() {
        Ok(Ok(())) => AttemptEnd::done(),
        Ok(Err(Failure { verdict, message })) => AttemptEnd::new(verdict, message),
        Err(stop) => {
            cancel.cancel();
            stop.into()
        }
    }
}
