//! Turns a rendered event into an arrival, and stores each input where it can be read again.
//!
//! An input is stored once: routes share an event and each of its elements, and an input that is
//! already stored stays where it is.

mod layout;

use std::sync::Arc;

use bytes::Bytes;
use keylane_core::{Arrival, InputLocation, StoredInput};
use keylane_model::{
    Body, Event, Input, Item, ObjectStore, Safeguard, Text, codec,
    limits::{INLINE_BODY, KEY_BYTES},
    plan::{Candidate, Fit, Plan},
    text::head,
};
use keylane_service::{broker::BrokerError, random::new_object};

use self::layout::{Layout, is_kept};
use super::render::Rendered;
use crate::storage::{
    aside::{NewObject, Purpose, reserve, stored_size},
    input_loader::InputLoader,
    packer::Packer,
};

const UNWRITTEN_BYTES: u64 = 4 << 20;

pub struct Preparer {
    loader: Arc<InputLoader>,
    /// What is still to be written: packs of inputs, and large bodies and elements.
    packer: Packer,
    objects: Vec<NewObject>,
    /// The cap of ASIDE, as of the last event that needed room there.
    cap: u64,
}

impl Preparer {
    pub fn new(loader: Arc<InputLoader>) -> Self {
        Self { loader, packer: Packer::default(), objects: Vec::new(), cap: u64::MAX }
    }

    /// The room in ASIDE that the next flush needs.
    fn unwritten(&self) -> u64 {
        let objects = self.objects.iter().map(|(_, content)| stored_size(content.len() as u64));
        self.packer.bytes() + objects.sum::<u64>()
    }

    /// Whether to flush before the next event. Until then, any event fits beside what is unwritten.
    pub fn is_large(&self) -> bool {
        self.unwritten() > UNWRITTEN_BYTES.min(reserve(self.cap))
    }

    /// Stores what is unwritten, waiting for room. Call it before the arrivals are admitted.
    pub async fn flush(&mut self) {
        let objects = self.take_objects();
        if !objects.is_empty() {
            let write = || self.loader.aside.write(Purpose::Intake, &objects);
            self.loader.context.retry_until_ok("cannot write to ASIDE", write).await;
        }
        self.cache_packs();
    }

    /// Stores what is unwritten if there is room. If not, its arrivals must not be admitted.
    async fn flush_replay(mut self) -> Result<(), BrokerError> {
        let objects = self.take_objects();
        if !objects.is_empty() {
            self.loader.aside.write(Purpose::Replay, &objects).await?;
        }
        self.cache_packs();
        Ok(())
    }

    fn take_objects(&mut self) -> Vec<NewObject> {
        [self.packer.objects(), std::mem::take(&mut self.objects)].concat()
    }

    fn cache_packs(&mut self) {
        self.packer.take().into_iter().for_each(|(name, pack)| self.loader.cache_pack(name, pack));
    }

    /// `location` is where the unchanged event can already be read, if there is such a place.
    pub async fn store(
        &mut self,
        rendered: Rendered,
        mut location: Option<InputLocation>,
    ) -> Arrival {
        let Rendered { event, mut plan, body_missing } = rendered;
        let (received, wait, body) = (event.received, event.wait, event.body.object());
        let reply_to = event.reply_to().map(Text::from);
        let mut input = Input { event, item: None };
        let mut whole = codec::encode(&input);
        let mut layout = Layout::of(&plan, &input.event, &whole);
        if layout.is_kept && (location.is_none() || !layout.leaves_event_unchanged()) {
            let cap = || self.loader.aside.cap(layout.room());
            self.cap = self.loader.context.retry_until_ok("cannot measure ASIDE", cap).await;
            let is_cut = self.refuse_if_too_large(&mut plan, &mut input.event, &mut layout);
            if layout.body_is_object {
                self.make_object(&mut input.event.body);
            }
            if is_cut || layout.body_is_object {
                (whole, location) = (codec::encode(&input), None);
            }
        }

        let mut elements: Vec<Option<StoredInput>> = vec![None; layout.elements.len()];
        let mut candidates = Vec::with_capacity(plan.candidates.len());
        for mut candidate in plan.candidates {
            input.item = candidate.item.take();
            let stored = match input.item.as_ref().map(|item| layout.elements.find(item)) {
                Some(Some(element)) if is_kept(&candidate) => {
                    elements[element].get_or_insert_with(|| self.store_element(&mut input)).clone()
                }
                Some(_) => stored(&input, Bytes::new(), InputLocation::Gone),
                None if is_kept(&candidate) => {
                    let pack = || self.packer.push(whole.clone(), self.cap);
                    stored(&input, whole.clone(), *location.get_or_insert_with(pack))
                }
                None => stored(&input, whole.clone(), InputLocation::Gone),
            };
            candidates.push((candidate, stored));
        }
        Arrival { received, wait, reply_to, cause: plan.cause, body, body_missing, candidates }
    }

    fn store_element(&mut self, input: &mut Input) -> StoredInput {
        if let Some(Item { json, .. }) = &mut input.item
            && json.size() > INLINE_BODY as u64
        {
            self.make_object(json);
        }
        let bytes = codec::encode(&*input);
        stored(input, bytes.clone(), self.packer.push(bytes, self.cap))
    }

    fn make_object(&mut self, body: &mut Body) {
        if let Body::Inline(bytes) = body {
            let (object, len) = (new_object(ObjectStore::Aside), bytes.len() as u64);
            self.objects.push((object.name, bytes.clone()));
            *body = Body::Object { object, len };
        }
    }

    /// Makes dead letters of what could never be stored, however long it waited for room. Returns
    /// whether the event itself had to be cut down.
    fn refuse_if_too_large(&self, plan: &mut Plan, event: &mut Event, layout: &mut Layout) -> bool {
        let most = self.cap - 2 * reserve(self.cap);
        let too_large = |what: &str, needed: u64| {
            format!(
                "{what} can never fit: ASIDE has room for {most} bytes of one event, and it needs \
                 {needed}; raise that stream's cap"
            )
        };
        let mut is_cut = layout.has_too_many_headers();
        if is_cut {
            let why =
                "its headers are too large, counted once for each element; send fewer of either";
            cut_down(plan, event, why, event.body.clone());
            *layout = Layout::of(plan, event, &encode(event));
        }
        if layout.room() > most && !layout.elements.is_empty() {
            let why = too_large("its split", layout.room()) + ", then replay this event";
            refuse_splits(plan, &event.id, &why);
            *layout = Layout::of(plan, event, &encode(event));
        }
        let is_stored_as_it_is = !is_cut && layout.leaves_event_unchanged();
        if layout.room() > most && !is_stored_as_it_is {
            let why = too_large("its body was dropped, since it", layout.room());
            cut_down(plan, event, &(why + ", then send it again"), Body::default());
            (*layout, is_cut) = (Layout::of(plan, event, &encode(event)), true);
        }
        is_cut
    }
}

/// The arrival of a large follow-up, or `None` if its inputs do not fit yet.
pub async fn follow_up(loader: &Arc<InputLoader>, rendered: Rendered) -> Option<Arrival> {
    let mut preparer = Preparer::new(loader.clone());
    let arrival = preparer.store(rendered, None).await;
    // A large body is that of the event that ended, and was not stored by an ingest for this one.
    preparer.flush_replay().await.ok().map(|()| Arrival { body: None, ..arrival })
}

/// What a dead letter has stored.
pub struct Letter {
    pub location: InputLocation,
    /// Its element, if it is one.
    pub item: Option<Item>,
    pub has_route: bool,
}

/// The arrival of a replayed letter, which takes over the letter's input. Only a route that now
/// splits it has something new to store: then this also returns how many bytes that was, or `None`
/// if they do not fit or `may_store` is false.
pub async fn replay(
    loader: &Arc<InputLoader>,
    rendered: Rendered,
    letter: Letter,
    may_store: bool,
) -> Option<(Arrival, u64)> {
    let mut preparer = Preparer::new(loader.clone());
    if !Safeguard::AsideRoom.holds() {
        let arrival = preparer.store(rendered, None).await;
        preparer.flush().await;
        return Some((arrival, 0));
    }
    let location = match letter.item {
        Some(item) if letter.has_route => {
            return Some((stored_element(rendered, item, letter.location), 0));
        }
        // With no route the whole event was planned again, which is not what is stored.
        Some(_) => None,
        None => Some(letter.location),
    };
    let arrival = preparer.store(rendered, location).await;
    let bytes = preparer.unwritten();
    let is_stored = (bytes == 0 || may_store) && preparer.flush_replay().await.is_ok();
    is_stored.then_some((arrival, bytes))
}

/// The arrival of a dead letter that is one element, and whose input stays as it is stored.
fn stored_element(rendered: Rendered, item: Item, location: InputLocation) -> Arrival {
    let Rendered { event, plan, body_missing } = rendered;
    let (received, wait, body) = (event.received, event.wait, event.body.object());
    let input = Input { event, item: Some(item) };
    let stored = stored(&input, codec::encode(&input), location);
    let candidates = plan.candidates.into_iter();
    let candidates =
        candidates.map(|it| (Candidate { item: None, ..it }, stored.clone())).collect();
    Arrival { received, wait, reply_to: None, cause: plan.cause, body, body_missing, candidates }
}

fn encode(event: &Event) -> Bytes {
    codec::encode(&Input { event: event.clone(), item: None })
}

fn stored(input: &Input, bytes: Bytes, location: InputLocation) -> StoredInput {
    let item = input.item.as_ref().and_then(|item| item.json.object());
    let objects = input.event.body.object().into_iter().chain(item).collect();
    StoredInput { input: bytes, location, objects }
}

/// Changes the elements of each route that splits to one dead letter, which holds the whole event.
fn refuse_splits(plan: &mut Plan, id: &str, why: &str) {
    plan.candidates.dedup_by(|a, b| a.route == b.route);
    for candidate in plan.candidates.iter_mut().filter(|candidate| candidate.item.is_some()) {
        candidate.id = head(id, KEY_BYTES).into();
        (candidate.item, candidate.fit) = (None, Fit::Invalid(why.into()));
    }
}

/// Changes the plan to one dead letter for each route, and cuts the event down so that it fits.
fn cut_down(plan: &mut Plan, event: &mut Event, why: &str, body: Body) {
    plan.candidates.dedup_by(|a, b| a.route == b.route);
    for candidate in &mut plan.candidates {
        (candidate.item, candidate.fit) = (None, Fit::Invalid(why.into()));
    }
    *event = Event {
        source: head(&event.source, KEY_BYTES).to_owned(),
        id: head(&event.id, KEY_BYTES).to_owned(),
        body,
        received: event.received,
        flaw: Some(why.into()),
        ..Event::default()
    };
}
