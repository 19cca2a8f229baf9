//! A task's input: its bodies fetched if they are needed, and its action rendered.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use keylane_config::template::{
    Scope,
    action::{Action, Rendered},
};
use keylane_model::{
    Body, Event, ObjectRef, codec, header,
    limits::INLINE_BODY,
    wire::{Task, Verdict},
};
use keylane_service::{
    blocking,
    broker::{Broker, Retry},
};
use tokio::{
    sync::{OnceCell, OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::{catalog::RouteAction, end::AttemptEnd};

/// Bytes of objects that tasks hold at once. A task that needs more runs alone.
const BUDGET: u64 = 256 << 20;
/// How many bytes of split bodies are cached for their other elements. The latest body is always
/// cached, whatever its size.
const SHARED_BYTES: u64 = 64 << 20;
const SHARED_FOR: Duration = Duration::from_secs(5);

/// What an action gets on stdin or as its body.
#[derive(Default)]
pub(super) struct Payload {
    pub bytes: Bytes,
    /// The content type, or `None` if these are the sender's own bytes and its header applies.
    pub label: Option<&'static str>,
}

impl Payload {
    pub const JSON: &str = "application/json";

    fn json(bytes: Bytes) -> Self {
        Self { bytes, label: Some(Self::JSON) }
    }

    pub fn content_type<'a>(&self, event: &'a Event) -> Option<&'a str> {
        self.label.or_else(|| event.header(header::CONTENT_TYPE))
    }
}

pub(super) struct LoadedInput {
    pub action: Rendered,
    /// The task's event, or the first event of its batch.
    pub event: Event,
    pub payload: Payload,
}

pub(super) struct Bodies {
    broker: Broker,
    /// What is left of [`BUDGET`], in KiB.
    budget: Arc<Semaphore>,
    /// Least recently used first.
    shared: Mutex<VecDeque<SharedBody>>,
}

/// A split body, fetched and decoded once for all its elements.
struct SharedBody {
    object: ObjectRef,
    bytes: u64,
    used: Instant,
    scope: Arc<OnceCell<Scope>>,
}

/// Bytes that count against the budget until they are dropped.
struct BudgetedBytes(
    Bytes,
    #[expect(dead_code, reason = "held for its drop")] OwnedSemaphorePermit,
);

impl AsRef<[u8]> for BudgetedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Bodies {
    pub fn new(broker: &Broker) -> Self {
        let budget = Arc::new(Semaphore::new((BUDGET >> 10) as usize));
        Self { broker: broker.clone(), budget, shared: Mutex::default() }
    }

    pub async fn load(
        &self,
        task: &Task,
        route: &Arc<RouteAction>,
    ) -> Result<LoadedInput, AttemptEnd> {
        let decode = |bytes: &Bytes| {
            codec::decode::<keylane_model::Input>(bytes).map_err(|error| {
                AttemptEnd::failed(format!("cannot read the task's event: {error}"))
            })
        };
        let first = match task.inputs.first() {
            Some(bytes) => decode(bytes)?,
            None => keylane_model::Input::default(),
        };
        // A handler has no templates, so for an inline body there is nothing to do.
        if let (Action::Handler(_), false, None, Body::Inline(bytes)) =
            (&route.action, task.batch, &first.item, &first.event.body)
        {
            let payload = Payload { bytes: bytes.clone(), label: None };
            return Ok(LoadedInput {
                action: Action::Handler(String::new()),
                event: first.event,
                payload,
            });
        }
        let rest = task.inputs.iter().skip(1).map(decode);
        let inputs = std::iter::once(Ok(first)).chain(rest).collect::<Result<_, _>>()?;
        Box::pin(self.render(task, route.clone(), inputs)).await
    }

    async fn render(
        &self,
        task: &Task,
        route: Arc<RouteAction>,
        mut inputs: Vec<keylane_model::Input>,
    ) -> Result<LoadedInput, AttemptEnd> {
        let (reads_body, batch) = (route.reads_body, task.batch);
        // In a batch, `body` is the array of what the events would each have sent.
        let payload_needed = route.sends_payload || (batch && reads_body);
        let body_needed = |input: &keylane_model::Input| match input.item {
            Some(_) => reads_body && !batch,
            None => reads_body || payload_needed,
        };
        let needed = inputs.iter().flat_map(|input| {
            let body = body_needed(input).then_some(&input.event.body);
            body.into_iter().chain(input.item.as_ref().map(|item| &item.json))
        });
        let bytes: u64 = needed.filter(|body| body.object().is_some()).map(Body::size).sum();
        let kib = bytes.min(BUDGET).div_ceil(1 << 10) as u32;
        let permit = match kib {
            0 => None,
            _ => self.budget.clone().acquire_many_owned(kib).await.ok(),
        };

        let (mut scopes, mut payload) = (Vec::with_capacity(inputs.len()), Payload::default());
        for input in &inputs {
            let event = &input.event;
            let scope = match (&input.item, body_needed(input)) {
                (_, false) => Scope::new(event, &Bytes::new()),
                (Some(_), true) => self.shared_scope(event).await?,
                (None, true) => {
                    payload.bytes = self.fetch(&event.body).await?;
                    Scope::new(event, &payload.bytes)
                }
            };
            scopes.push(match &input.item {
                Some(item) => {
                    payload = Payload::json(self.fetch(&item.json).await?);
                    scope.with_item(&payload.bytes)
                }
                None => scope,
            });
        }

        let (key, id, member) = (task.key.clone(), task.id.clone(), task.member.clone());
        let render = move || {
            let mut scope = member.as_ref().map_or_else(|| scopes[0].clone(), Scope::member);
            if batch && payload_needed {
                payload = Payload::json(Scope::batch_array(&scopes));
                scope = scope.with_batch(&payload.bytes);
            }
            if !route.sends_payload {
                payload = Payload { bytes: Bytes::new(), label: Some("") };
            }
            route.action.render(&scope.with_key_and_id(&key, &id)).map(|action| (action, payload))
        };
        // Decoding megabytes would hold up the tasks that share this thread.
        let rendered = match permit {
            Some(_) => blocking::spawn(render).await.unwrap_or_else(|panic| Err(panic.to_string())),
            None => render(),
        };
        let (action, mut payload) =
            rendered.map_err(|why| AttemptEnd::new(Verdict::Invalid, why))?;
        if let Some(permit) = permit.filter(|_| payload.bytes.len() > INLINE_BODY) {
            payload.bytes = Bytes::from_owner(BudgetedBytes(payload.bytes, permit));
        }
        Ok(LoadedInput { action, event: inputs.swap_remove(0).event, payload })
    }

    async fn fetch(&self, body: &Body) -> Result<Bytes, AttemptEnd> {
        let mut retry = Retry::new("cannot fetch a body; trying again");
        loop {
            match self.broker.body(body).await {
                Ok(Some(bytes)) => return Ok(bytes),
                Ok(None) => {
                    let gone = "the event's body is no longer in the broker; send the event again";
                    return Err(AttemptEnd::for_good(gone));
                }
                Err(error) if error.is_fatal() => {
                    return Err(AttemptEnd::failed(format!(
                        "cannot fetch the event's body: {error}"
                    )));
                }
                Err(error) => retry.failed(&error).await,
            }
        }
    }

    async fn shared_scope(&self, event: &Event) -> Result<Scope, AttemptEnd> {
        let fetch = async || Ok(Scope::new(event, &self.fetch(&event.body).await?));
        let Some(object) = event.body.object() else { return fetch().await };
        let scope = {
            let mut shared = self.shared();
            let index = shared.iter().position(|entry| entry.object == object);
            let scope = index.and_then(|index| shared.remove(index)).map(|entry| entry.scope);
            let (scope, bytes) = (scope.unwrap_or_default(), event.body.size());
            while shared.iter().map(|entry| entry.bytes).sum::<u64>() + bytes > SHARED_BYTES
                && shared.pop_front().is_some()
            {}
            shared.push_back(SharedBody {
                object,
                bytes,
                used: Instant::now(),
                scope: scope.clone(),
            });
            scope
        };
        scope.get_or_try_init(fetch).await.cloned()
    }

    pub fn shed_idle(&self) {
        self.shared().retain(|entry| entry.used.elapsed() < SHARED_FOR);
    }

    fn shared(&self) -> MutexGuard<'_, VecDeque<SharedBody>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
