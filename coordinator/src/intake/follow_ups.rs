//! Renders the events that `on_done`, `on_dead`, `on_stuck`, `join` and groups' reports make.
//!
//! A follow-up's input goes into the journal, so that it needs no room in ASIDE and a flood cannot
//! keep `on_dead` from reporting. Only one that is too large for that is stored as a replay's is.

use std::{collections::BTreeMap, mem::discriminant, sync::Arc, time::Duration};

use bytes::Bytes;
use keylane_config::routing::{LoadedPart, Routing, can_join, joined_event};
use keylane_core::{Arrival, Core, Draft, DraftId, InputLocation, InputRef, JoinDraft, State};
use keylane_model::{Body, Event, Input, Safeguard, codec, limits::INLINE_BODY};
use keylane_service::blocking;
use tokio::{sync::watch, task::JoinError};

use super::{
    prepare,
    render::{Rendered, Renderer},
};
use crate::{
    job::Job,
    storage::{
        input_cache::{InputCache, OVERHEAD},
        input_loader::InputLoader,
    },
};

/// A batch ends once its events take this much, because they all go into one commit.
const BYTES_AT_ONCE: u64 = 256 << 10;
/// The largest input that goes into the journal. It leaves room for a task's other fields.
const INPUT_BYTES: u64 = 200 << 10;
/// How many bytes of ended events' inputs are kept in memory.
const ORIGINALS_BYTES: usize = 8 << 20;
/// The pause after a batch that admitted nothing.
const RETRY_AFTER: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct RenderedFollowUps {
    /// In their order.
    arrivals: Vec<(DraftId, Arrival)>,
    /// The inputs that were not at their location.
    not_found: Vec<InputRef>,
}

impl RenderedFollowUps {
    pub fn arrivals(&self) -> impl Iterator<Item = &Arrival> {
        self.arrivals.iter().map(|(_, arrival)| arrival)
    }

    pub fn admit(self, core: &mut Core) {
        self.arrivals.into_iter().for_each(|(id, it)| core.admit_follow_up(id, it));
        self.not_found.iter().for_each(|original| drop(core.find_input(original)));
    }
}

pub struct FollowUpRenderer {
    loader: Arc<InputLoader>,
    routing: watch::Receiver<Arc<Routing>>,
    job: Job<RenderedFollowUps>,
    /// Inputs of events that ended, by their outcome's number, so that they are not read again.
    originals: BTreeMap<u64, Bytes>,
    originals_bytes: usize,
}

impl FollowUpRenderer {
    pub fn new(loader: Arc<InputLoader>, routing: watch::Receiver<Arc<Routing>>) -> Self {
        let (job, originals) = Default::default();
        Self { loader, routing, job, originals, originals_bytes: 0 }
    }

    pub fn keep_original(&mut self, number: u64, input: &Bytes) {
        if self.originals_bytes < ORIGINALS_BYTES {
            self.originals_bytes += input.len() + OVERHEAD;
            self.originals.insert(number, input.clone());
        }
    }

    /// Starts on the next batch of follow-ups, unless one is under way.
    pub fn start_if_due(&mut self, state: &State, cache: &InputCache, commit_bytes: u64) {
        while let Some(oldest) = self.originals.first_entry()
            && !state.follow_ups().contains(*oldest.key())
        {
            self.originals_bytes -= oldest.remove().len() + OVERHEAD;
        }
        if !self.job.may_start(self.loader.context.now().elapsed) {
            return;
        }
        // A batch that a small JOURNAL has no room for could never be committed.
        let room = if Safeguard::JournalRoom.holds() { commit_bytes } else { u64::MAX };
        let room = BYTES_AT_ONCE.min(room);
        let (mut due, mut bytes) = (Vec::new(), 0);
        // Each kind has a share, so that a flood of one holds up no other.
        let mut take = |all: &mut dyn Iterator<Item = Due>, up_to: u64| {
            let had = bytes;
            while (bytes < up_to || bytes == had)
                && let Some(next) = all.next()
            {
                bytes += next.bytes();
                due.push(next);
            }
        };
        let with_original = |draft: Draft| {
            let mut original = draft.original();
            if let DraftId::Outcome(number) = draft.id {
                original.input = original.input.or_else(|| self.originals.get(&number).cloned());
            }
            Due::FollowUp(Box::new(draft), original)
        };
        take(&mut state.group_reports().map(|(id, it)| Due::Group(id, Box::new(it))), room / 8);
        take(&mut state.reports().map(with_original), room / 4);
        take(&mut state.joins().map(|join| Due::Join(Box::new(join))), room / 2);
        take(&mut state.drafts().map(with_original), room);
        if !due.is_empty() {
            due.iter_mut().flat_map(Due::inputs).for_each(|input| cache.fill(input));
            self.job.start(render(self.loader.clone(), self.routing.clone(), due));
        }
    }

    pub async fn finished(&mut self) -> Result<RenderedFollowUps, JoinError> {
        let rendered = self.job.finished().await?;
        if rendered.arrivals.is_empty() {
            self.job.delay_until(self.loader.context.now().elapsed + RETRY_AFTER);
        }
        Ok(rendered)
    }
}

enum Due {
    /// With the input of the event that it is about.
    FollowUp(Box<Draft>, InputRef),
    Join(Box<JoinDraft>),
    Group(DraftId, Box<Event>),
}

impl Due {
    fn id(&self) -> DraftId {
        match self {
            Self::FollowUp(draft, _) => draft.id,
            Self::Join(join) => join.id,
            Self::Group(id, _) => *id,
        }
    }

    fn bytes(&self) -> u64 {
        match self {
            Self::FollowUp(draft, _) => draft.bytes(),
            Self::Join(join) => join.bytes,
            Self::Group(_, event) => event.body.size(),
        }
    }

    fn inputs(&mut self) -> Vec<&mut InputRef> {
        match self {
            Self::FollowUp(_, original) => vec![original],
            Self::Join(join) => join.parts.iter_mut().map(|(_, input)| input).collect(),
            Self::Group(..) => Vec::new(),
        }
    }
}

async fn render(
    loader: Arc<InputLoader>,
    routing: watch::Receiver<Arc<Routing>>,
    mut due: Vec<Due>,
) -> RenderedFollowUps {
    loader.fill(due.iter_mut().flat_map(Due::inputs).collect()).await;
    let mut renderer = Renderer::new(routing).fetching_bodies(loader.context.clone());
    let (mut batch, mut ids) = (RenderedFollowUps::default(), Vec::new());
    // One that must wait holds back the rest of its kind, to keep their order, but no other kind.
    let mut waiting = None;
    for mut next in due {
        let id = next.id();
        if waiting == Some(discriminant(&id)) {
            continue;
        }
        let has_moved =
            |it: &&mut InputRef| it.input.is_none() && it.location != InputLocation::Gone;
        if let Some(moved) = next.inputs().into_iter().find(has_moved) {
            batch.not_found.push(moved.clone());
            waiting = Some(discriminant(&id));
            continue;
        }
        renderer.push(match next {
            Due::FollowUp(draft, original) => event(&loader, &draft, original).await,
            Due::Join(join) => joined(&loader, *join).await,
            Due::Group(_, event) => *event,
        });
        ids.push(id);
    }
    let (mut journalled, mut waiting) = (0, None);
    for id in ids {
        let Some(rendered) = renderer.next_of_batch().await else { break };
        if waiting == Some(discriminant(&id)) {
            continue;
        }
        let arrival = if let Some(bytes) = size_in_journal(&rendered) {
            journalled += bytes;
            let Rendered { event, plan, body_missing } = rendered;
            Arrival { body_missing, ..Arrival::inline(event, plan) }
        } else if let Some(arrival) = prepare::follow_up(&loader, rendered).await {
            // A large follow-up ends the batch. A large join need not, since a batch has only one.
            journalled += if matches!(id, DraftId::Join(_)) { 0 } else { BYTES_AT_ONCE };
            arrival
        } else {
            waiting = Some(discriminant(&id));
            continue;
        };
        batch.arrivals.push((id, arrival));
        if journalled >= BYTES_AT_ONCE {
            break;
        }
    }
    batch
}

async fn joined(loader: &InputLoader, JoinDraft { route, event, parts, .. }: JoinDraft) -> Event {
    let decode = |it: InputRef| codec::decode::<Input>(&it.input?).ok();
    let inputs = Vec::from_iter(parts.into_iter().map(|(name, it)| (name, decode(it))));
    let fits = can_join(inputs.iter().filter_map(|(_, input)| input.as_ref()));
    let mut parts = Vec::new();
    for (name, input) in inputs {
        let payload = match input.as_ref().filter(|_| fits) {
            Some(input) => {
                let read = || loader.context.broker.body(input.payload());
                loader.context.retry_until_ok("cannot read a body", read).await
            }
            None => None,
        };
        parts.push(LoadedPart { name, input: input.unwrap_or_default(), payload });
    }
    // A part that is not JSON is parsed, which may take long.
    let join = move || joined_event(&route, event, &parts);
    blocking::spawn(join).await.expect("panics in rendering are contained")
}

async fn event(loader: &InputLoader, draft: &Draft, original: InputRef) -> Event {
    let input = original.input.and_then(|input| codec::decode::<Input>(&input).ok());
    let start = match &input {
        Some(input) => {
            let read = || loader.context.broker.start_of(input.payload());
            loader.context.retry_until_ok("cannot read a body", read).await
        }
        None => Bytes::new(),
    };
    draft.event(input, &start)
}

/// About what its inputs would add to the journal, unless that is too much.
fn size_in_journal(Rendered { event, plan, .. }: &Rendered) -> Option<u64> {
    let fields = event.headers.iter().chain(&event.query);
    let fields = fields.map(|(name, value)| name.len() + value.len()).sum::<usize>() as u64;
    let body = if let Body::Inline(bytes) = &event.body { bytes.len() as u64 } else { 0 };
    let mut total = 0;
    for candidate in &plan.candidates {
        let element = candidate.item.as_ref().map_or(0, |item| item.json.size());
        total += fields + body + element;
        if element > INLINE_BODY as u64 || fields + body + element > INPUT_BYTES {
            return None;
        }
    }
    (total <= BYTES_AT_ONCE).then_some(total)
}
