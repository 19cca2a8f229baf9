//! A task's input: its bodies fetched if they are needed, and its action rendered.

use std::sync::Arc;

use bytes::Bytes;
use keylane_config::{
    body,
    budget::{Budget as WorkBudget, within},
    template::{
        Scope,
        action::{Action, Rendered, Value},
    },
};
use keylane_model::{
    Body, Digest, Event, Input, codec,
    follow_up::outcome_needs_body,
    limits::INLINE_BODY,
    wire::{Task, Verdict},
};
use keylane_service::{
    blocking,
    broker::{Broker, Retry},
};

use super::{
    budget::{MemoryBudget, Reservation},
    catalog::RouteAction,
    end::AttemptEnd,
    payload::Payload,
    split_cache::{EventBody, SplitCache},
};

/// The most that compressed bodies may add to a batch's array. The coordinator bounds the other
/// bodies of a batch, but cannot know what these unpack to.
const BATCH_UNPACKED_BYTES: usize = 128 << 20;

pub(super) struct LoadedInput {
    pub action: Rendered,
    /// The task's event, or the first event of its batch.
    pub event: Event,
    pub payload: Payload,
    /// A hash of the ids of its batch's other events, if there are any.
    pub batch_ids: Option<Digest>,
    /// Hold it for as long as the payload or the rendered action is in memory.
    pub reservation: Option<Reservation>,
}

pub(super) struct Bodies {
    broker: Broker,
    budget: MemoryBudget,
    splits: SplitCache,
}

impl Bodies {
    pub fn new(broker: &Broker) -> Self {
        Self { broker: broker.clone(), budget: MemoryBudget::new(), splits: SplitCache::default() }
    }

    pub async fn load(
        &self,
        task: &Task,
        route: &Arc<RouteAction>,
        slot: u32,
    ) -> Result<LoadedInput, AttemptEnd> {
        let decode = |bytes: &Bytes| {
            codec::decode::<Input>(bytes).map_err(|error| {
                AttemptEnd::failed(format!("cannot read the task's event: {error}"))
            })
        };
        let first = match task.inputs.first() {
            Some(bytes) => decode(bytes)?,
            None => Input::default(),
        };
        // Handlers and workers render nothing for a task, so an inline body leaves little to do.
        if let (false, None, Body::Inline(bytes)) = (task.batch, &first.item, &first.event.body) {
            let payload = Payload { bytes: bytes.clone(), label: None };
            let is_packed = || body::is_packed(first.event.header("content-encoding"), bytes);
            let ready = match &route.action {
                Action::Handler(_) => Some((Action::Handler(String::new()), payload)),
                Action::Worker(worker) if !is_packed() => {
                    Some((Action::Worker(worker.clone()), payload.into_field(&first.event)))
                }
                _ => None,
            };
            if let Some((action, payload)) = ready {
                let (event, batch_ids, reservation) = (first.event, None, None);
                return Ok(LoadedInput { action, event, payload, batch_ids, reservation });
            }
        }
        let rest = task.inputs.iter().skip(1).map(decode);
        let inputs = std::iter::once(Ok(first)).chain(rest).collect::<Result<_, _>>()?;
        Box::pin(self.render(task, route.clone(), slot, inputs)).await
    }

    async fn render(
        &self,
        task: &Task,
        route: Arc<RouteAction>,
        slot: u32,
        mut inputs: Vec<Input>,
    ) -> Result<LoadedInput, AttemptEnd> {
        let (reads_body, batch) = (route.reads_body, task.batch);
        // In a batch, `body` is the array of what the events would each have sent.
        let makes_array = batch && (route.sends_payload || reads_body);
        let is_worker = matches!(route.action, Action::Worker(_));
        let decodes = reads_body || makes_array || is_worker;
        let body_needed = |input: &Input| match input.item {
            Some(_) => reads_body && (!batch || outcome_needs_body(&input.event)),
            None => reads_body || route.sends_payload,
        };
        let needed = inputs.iter().flat_map(|input| {
            let body = body_needed(input).then_some(&input.event.body);
            body.into_iter().chain(input.item.as_ref().map(|item| &item.json))
        });
        let bytes: u64 = needed.filter(|body| body.object().is_some()).map(Body::size).sum();
        // Escapes and base64 make a body grow, so leave room for that.
        let mut reservation = self.budget.reserve(bytes + u64::from(decodes) * bytes / 2).await;

        let (mut events, mut payload) = (Vec::with_capacity(inputs.len()), Payload::default());
        for input in &inputs {
            let event = &input.event;
            let mut fetched = match (&input.item, body_needed(input)) {
                (_, false) => EventBody::new(event, &Bytes::new()),
                (Some(_), true) => {
                    let fetch =
                        async { Ok(EventBody::new(event, &self.fetch(&event.body).await?)) };
                    self.splits.get::<AttemptEnd>(event, fetch).await?
                }
                (None, true) => {
                    payload.bytes = self.fetch(&event.body).await?;
                    EventBody::new(event, &payload.bytes)
                }
            };
            if let Some(item) = &input.item {
                payload = Payload::json(self.fetch(&item.json).await?);
                fetched.scope = fetched.scope.with_item(&payload.bytes);
            }
            events.push(fetched);
        }
        let is_large = decodes && (bytes > 0 || events.iter().any(|event| event.packed));
        let scope = match (&task.member, &inputs[0]) {
            (Some(member), _) => Scope::member(member),
            // This leaves the first body out, so that it too is freed once it is in the array.
            (None, Input { event, item: None }) if batch && !outcome_needs_body(event) => {
                Scope::new(event, &Bytes::new())
            }
            (None, _) => events[0].scope.clone(),
        };
        let mut scope = scope.with_key_and_id(&task.key, &task.id).with_slot(slot);
        if let Some(tenant) = &task.tenant {
            scope = scope.with_tenant(tenant);
        }
        // A small body can keep a template busy too, so this thread gives each only a short try.
        let tried = (!is_large && !makes_array)
            .then(|| within(WorkBudget::Quick, || route.action.render(&scope)));
        let quick = tried.and_then(|(action, usage)| (!usage.ran_out).then_some(action));
        let is_costly = if makes_array { is_large || reads_body } else { quick.is_none() };

        let event_of_field = is_worker.then(|| inputs[0].event.clone());
        let render = move || {
            if makes_array {
                payload = Payload::json(batch_array(events, bytes as usize)?);
                scope = scope.with_batch(&payload.bytes);
            }
            if !route.sends_payload {
                payload = Payload { bytes: Bytes::new(), label: Some("") };
            }
            if let Some(event) = event_of_field {
                payload = payload.into_field(&event);
            }
            let action = quick.unwrap_or_else(|| route.action.render(&scope))?;
            let held = payload.bytes.len() + rendered_bytes(&action);
            reservation.set(if held > INLINE_BODY { held as u64 } else { 0 });
            Ok((action, payload, reservation))
        };
        let rendered = if is_costly {
            // Decoding megabytes would hold up the tasks that share this thread.
            let turn = self.budget.turn_to_decode().await;
            let rendered = blocking::spawn(move || (render(), drop(turn)).0).await;
            rendered.unwrap_or_else(|panic| Err(panic.to_string()))
        } else {
            render()
        };
        let (action, payload, reservation) =
            rendered.map_err(|why| AttemptEnd::new(Verdict::Invalid, why))?;
        let batch_ids = task.batch_ids.or_else(|| default_batch_ids(&inputs[1..]));
        let event = inputs.swap_remove(0).event;
        Ok(LoadedInput { action, event, payload, batch_ids, reservation: Some(reservation) })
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

    pub fn shed_idle(&self) {
        self.splits.shed_idle();
    }
}

/// Builds a batch's array, and frees each body once it is in there.
fn batch_array(events: Vec<EventBody>, large_bytes: usize) -> Result<Bytes, String> {
    let (mut array, mut unpacked) = (Vec::with_capacity(large_bytes + large_bytes / 2), 0);
    for event in events {
        array.push(if array.is_empty() { b'[' } else { b',' });
        let before = array.len();
        event.scope.write_batch_entry(&mut array);
        unpacked += if event.packed { array.len() - before } else { 0 };
        if unpacked > BATCH_UNPACKED_BYTES {
            return Err(format!(
                "the compressed bodies of its batch unpack to more than {BATCH_UNPACKED_BYTES} \
                 bytes; lower `batch.size`, then replay its events"
            ));
        }
    }
    array.push(b']');
    Ok(array.into())
}

/// The size of the parts of an action that a template can make large.
fn rendered_bytes(action: &Rendered) -> usize {
    let of_env = |env: &[(String, Value)]| {
        let sizes = env.iter().map(|(_, value)| match value {
            Value::Text(text) => text.len(),
            Value::Secret(_) => 0,
        });
        sizes.sum::<usize>()
    };
    match action {
        Action::Exec { argv, env, .. } => argv.iter().map(String::len).sum::<usize>() + of_env(env),
        Action::Shell { env, .. } => of_env(env),
        Action::Http { body, .. } | Action::Publish { body, .. } => {
            body.as_ref().map_or(0, String::len)
        }
        Action::Handler(_) | Action::Worker(_) => 0,
    }
}

/// A leader of release 0.1 sends no `batch_ids`. This gives the value that a newer one would send,
/// unless the route has an `id` of its own.
fn default_batch_ids(rest: &[Input]) -> Option<Digest> {
    let ids = rest.iter().map(|Input { event, item }| match item {
        Some(item) => format!("{}#{}", event.id, item.index),
        None => event.id.clone(),
    });
    Task::digest_ids(Vec::from_iter(ids).iter().map(String::as_str))
}
