//! What a handler is told of its task. This is public API.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use keylane_model::{ActionResult, Cause, Digest, Event, Member, Text, header, wire};
use keylane_service::sync::lock;
use tokio_util::sync::CancellationToken;

use crate::action::{context, payload::Payload};

/// One attempt at an event, or at a batch of them, as a handler gets it.
pub struct Task {
    pub(super) pipeline: Text,
    pub(super) route: Text,
    pub(super) key: Text,
    pub(super) id: Text,
    pub(super) tenant: Option<Text>,
    pub(super) batch_ids: Option<Digest>,
    pub(super) id_scope: Option<u64>,
    pub(super) seq: u64,
    pub(super) attempt: u32,
    pub(super) previous: Option<wire::Previous>,
    pub(super) fence: u64,
    pub(super) slot: u32,
    pub(super) cause: Cause,
    pub(super) member: Option<Member>,
    pub(super) event: Event,
    pub(super) payload: Payload,
    pub(super) cancel: CancellationToken,
    /// `None` unless the route keeps results.
    pub(super) result: Option<Arc<Mutex<ActionResult>>>,
}

impl Task {
    /// The event's id, the same on every attempt. For a batch, the id of its first event.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The same on every attempt, and different for each pipeline, route and id. For a batch, it
    /// is computed from the ids of all its events.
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

    /// The event's body, byte for byte. Under `split` it is the element as JSON, and under `batch`
    /// a JSON array.
    pub fn body(&self) -> &[u8] {
        &self.payload.bytes
    }

    /// The content type of [`Self::body`], if it has one.
    pub fn content_type(&self) -> Option<&str> {
        self.payload.content_type(&self.event)
    }

    /// The first value of one of the sender's headers, such as `traceparent`. The name's case is
    /// ignored.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.event.header(&name.to_ascii_lowercase()).filter(|_| !header::is_internal(name))
    }

    /// The subject, if the event came by NATS.
    pub fn subject(&self) -> Option<&str> {
        self.event.subject.as_deref()
    }

    /// The event's sequence number. A later event of the same key has a higher one.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// The number of this attempt, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// How the attempt before this one ended: `failed`, `timeout` or `lost`. `None` on the first.
    pub fn previous(&self) -> Option<&str> {
        self.previous.map(wire::Previous::as_str)
    }

    /// A number that grows with every dispatch. A store that rejects a write with a lower fence
    /// than its last is safe from an executor that has lost its lease.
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

    /// For a group's start, stop or health check, the group.
    pub fn group(&self) -> Option<&str> {
        self.member.as_ref().map(|member| &*member.group)
    }

    /// For a group's start, stop or health check, the member's index.
    pub fn index(&self) -> Option<u32> {
        self.member.as_ref().map(|member| member.index)
    }

    /// For a group's start, stop or health check, the member's version.
    pub fn version(&self) -> Option<&str> {
        self.member.as_ref().map(|member| &*member.version)
    }

    /// For a group's start, stop or health check, the member's host if the group has `hosts`.
    pub fn host(&self) -> Option<&str> {
        self.member.as_ref()?.host.as_deref()
    }

    /// Sets the attempt's result, which a route with `result = true` keeps in the outcome and can
    /// send to a follow-up. On other routes it does nothing.
    ///
    /// The last call before the handler returns counts, even if it returns a [`Failure`]. A result
    /// of more than 64 KiB is not kept, and the outcome's `result_error` says so.
    ///
    /// [`Failure`]: super::Failure
    pub fn set_result(&self, bytes: impl Into<Vec<u8>>) {
        if let Some(result) = &self.result {
            *lock(result) = ActionResult::new(bytes.into());
        }
    }

    /// Like [`Self::set_result`], with the content type that a follow-up gets.
    pub fn set_result_as(&self, content_type: &str, bytes: impl Into<Vec<u8>>) {
        if let Some(result) = &self.result {
            *lock(result) = ActionResult::new(bytes.into()).labelled(content_type);
        }
    }

    /// Completes on a time-out, `keylane cancel`, `interrupt` or a second signal. The handler's
    /// future is then dropped after the route's `grace`, 5 s by default. If the lease of an
    /// idempotent action is lost, this completes and the future is dropped at once.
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
