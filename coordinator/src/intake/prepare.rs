//! Turns a rendered event into an arrival, and stores each input where it can be read again.

use std::sync::Arc;

use keylane_core::{Arrival, InputLocation, StoredInput};
use keylane_model::{
    Body, Event, Input, ObjectStore, codec,
    limits::{INLINE_BODY, PACK_BYTES},
    plan::{Candidate, Fit, Plan},
};
use keylane_service::random::new_object;

use super::render::Rendered;
use crate::{
    context::Context,
    storage::{input_loader::InputLoader, offload::Packer},
};

/// Each element of a split carries the body. If the copies would exceed this size, the body is
/// stored once, as an object.
const REPEATED_BODY: u64 = 256 << 10;
/// Each element of a split carries the headers too. If the copies would exceed this size, the event
/// is refused.
const REPEATED_HEADERS: usize = 32 << 20;
/// The largest input. It leaves room in a message for the task's other fields.
const INPUT_BYTES: usize = PACK_BYTES - (24 << 10);
const UNWRITTEN_BYTES: usize = 4 << 20;

pub struct Preparer {
    context: Arc<Context>,
    loader: Arc<InputLoader>,
    packer: Packer,
}

impl Preparer {
    pub fn new(loader: Arc<InputLoader>) -> Self {
        Self { context: loader.context.clone(), loader, packer: Packer::default() }
    }

    pub fn is_large(&self) -> bool {
        self.packer.bytes() > UNWRITTEN_BYTES
    }

    /// Stores the inputs that were packed. Call it before their arrivals are admitted.
    pub async fn flush(&mut self) {
        for (object, pack) in self.packer.take() {
            let put = || {
                self.context.broker.put_chunk(InputLocation::aside(object), 0, codec::encode(&pack))
            };
            self.context.retry_until_ok("cannot write to ASIDE", put).await;
            self.loader.cache_pack(object, pack);
        }
    }

    async fn store_as_object(&self, body: &mut Body) {
        if let Body::Inline(bytes) = body {
            let object = new_object(ObjectStore::Aside);
            let put = || self.context.broker.put_object(object, bytes.clone());
            *body = self.context.retry_until_ok("cannot write to ASIDE", put).await;
        }
    }

    /// `location` is where the unchanged event can already be read, if there is such a place.
    pub async fn store(
        &mut self,
        rendered: Rendered,
        mut location: Option<InputLocation>,
    ) -> Arrival {
        let Rendered { event, mut plan, body_missing } = rendered;
        let (received, wait, body) = (event.received, event.wait, event.body.object());
        let is_kept = |candidate: &&Candidate| !matches!(candidate.fit, Fit::Filtered(_));
        let kept = plan.candidates.iter().filter(is_kept).count();
        let elements =
            plan.candidates.iter().filter(is_kept).filter(|it| it.item.is_some()).count();
        let mut input = Input { event, item: None };
        let size = input.event.body.size();
        if body.is_none()
            && kept > 0
            && (size > INLINE_BODY as u64 || size * elements as u64 > REPEATED_BODY)
        {
            self.store_as_object(&mut input.event.body).await;
            location = None;
        }
        let mut whole = codec::encode(&input);
        if kept > 0
            && (whole.len() + INLINE_BODY > INPUT_BYTES
                || whole.len() * elements > REPEATED_HEADERS)
        {
            refuse(&mut plan, &mut input.event);
            (whole, location) = (codec::encode(&input), None);
        }

        let mut candidates = Vec::with_capacity(plan.candidates.len());
        for mut candidate in plan.candidates {
            input.item = candidate.item.take();
            let (bytes, location) = match &mut input.item {
                _ if !is_kept(&&candidate) => (
                    whole.slice(..if input.item.is_none() { whole.len() } else { 0 }),
                    InputLocation::Gone,
                ),
                None => (
                    whole.clone(),
                    *location.get_or_insert_with(|| self.packer.push(whole.clone())),
                ),
                Some(item) => {
                    if item.json.size() > INLINE_BODY as u64 {
                        self.store_as_object(&mut item.json).await;
                    }
                    let bytes = codec::encode(&input);
                    (bytes.clone(), self.packer.push(bytes))
                }
            };
            let item = input.item.as_ref().and_then(|item| item.json.object());
            let objects = input.event.body.object().into_iter().chain(item).collect();
            candidates.push((candidate, StoredInput { input: bytes, location, objects }));
        }
        Arrival { received, wait, cause: plan.cause, body, body_missing, candidates }
    }
}

/// Changes the plan to one dead letter for each route, and cuts the event down so that it fits.
fn refuse(plan: &mut Plan, event: &mut Event) {
    let why = "its headers are too large, counted once for each element; send fewer of either";
    plan.candidates.dedup_by(|a, b| a.route == b.route);
    for candidate in &mut plan.candidates {
        (candidate.item, candidate.fit) = (None, Fit::Invalid(why.into()));
    }
    let cut =
        |text: &str| keylane_model::text::head(text, keylane_model::limits::KEY_BYTES).to_owned();
    *event = Event {
        source: cut(&event.source),
        id: cut(&event.id),
        body: event.body.clone(),
        received: event.received,
        flaw: Some(why.into()),
        ..Event::default()
    };
}
