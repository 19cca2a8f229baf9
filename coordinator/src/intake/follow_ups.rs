//! Renders the events that `on_done` and `on_dead` make of outcomes, outside the core.
//!
//! A follow-up's input goes into the journal, so that it needs no room in ASIDE and a flood cannot
//! keep `on_dead` from reporting. Only one that is too large for that is stored as a replay's is.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use keylane_config::routing::Routing;
use keylane_core::{Arrival, Core, Draft, InputLocation, InputRef, State};
use keylane_model::{Body, Event, Input, Safeguard, codec, limits::INLINE_BODY};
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
/// The most that is kept in memory of the events that ended.
const ORIGINALS_BYTES: usize = 8 << 20;
/// The pause after a batch that admitted nothing.
const RETRY_AFTER: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct RenderedFollowUps {
    /// Each with its number, in their order.
    arrivals: Vec<(u64, Arrival)>,
    /// The next one's original, if that was not at its location.
    not_found: Option<InputRef>,
}

impl RenderedFollowUps {
    pub fn arrivals(&self) -> impl Iterator<Item = &Arrival> {
        self.arrivals.iter().map(|(_, arrival)| arrival)
    }

    pub fn admit(self, core: &mut Core) {
        self.arrivals.into_iter().for_each(|(number, it)| core.admit_follow_up(number, it));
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
    pub fn start_if_due(&mut self, state: &State, cache: &InputCache, journal_cap: u64) {
        while let Some(oldest) = self.originals.first_entry()
            && !state.follow_ups().contains(*oldest.key())
        {
            self.originals_bytes -= oldest.remove().len() + OVERHEAD;
        }
        if state.follow_ups().is_empty() || !self.job.may_start(self.loader.context.now().elapsed) {
            return;
        }
        // A batch that a small JOURNAL has no room for could never be committed.
        let room = if Safeguard::JournalRoom.holds() { journal_cap / 32 } else { u64::MAX };
        let mut bytes = 0;
        let due = state.drafts().take_while(|draft| {
            let fits = bytes < BYTES_AT_ONCE.min(room);
            bytes += draft.bytes();
            fits
        });
        let due = due.map(|draft| {
            let mut original = draft.original();
            original.input = original.input.or_else(|| self.originals.get(&draft.number).cloned());
            cache.fill(&mut original);
            (draft, original)
        });
        self.job.start(render(self.loader.clone(), self.routing.clone(), due.collect()));
    }

    pub async fn finished(&mut self) -> Result<RenderedFollowUps, JoinError> {
        let rendered = self.job.finished().await?;
        if rendered.arrivals.is_empty() {
            self.job.delay_until(self.loader.context.now().elapsed + RETRY_AFTER);
        }
        Ok(rendered)
    }
}

async fn render(
    loader: Arc<InputLoader>,
    routing: watch::Receiver<Arc<Routing>>,
    mut due: Vec<(Draft, InputRef)>,
) -> RenderedFollowUps {
    loader.fill(due.iter_mut().map(|(_, original)| original).collect()).await;
    let mut renderer = Renderer::new(routing).fetching_bodies(loader.context.clone());
    let (mut batch, mut numbers) = (RenderedFollowUps::default(), Vec::new());
    for (draft, original) in due {
        if original.input.is_none() && original.location != InputLocation::Gone {
            batch.not_found = Some(original);
            break;
        }
        renderer.push(event(&loader, &draft, original).await);
        numbers.push(draft.number);
    }
    let mut journalled = 0;
    for number in numbers {
        let Some(rendered) = renderer.next_of_batch().await else { break };
        let arrival = if let Some(bytes) = size_in_journal(&rendered) {
            journalled += bytes;
            let Rendered { event, plan, body_missing } = rendered;
            Arrival { body_missing, ..Arrival::inline(event, plan) }
        } else if let Some(arrival) = prepare::follow_up(&loader, rendered).await {
            journalled += BYTES_AT_ONCE;
            arrival
        } else {
            break;
        };
        batch.arrivals.push((number, arrival));
        if journalled >= BYTES_AT_ONCE {
            break;
        }
    }
    batch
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
