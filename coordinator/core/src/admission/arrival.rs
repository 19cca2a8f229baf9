//! What intake hands to the core.

use bytes::Bytes;
use keylane_model::{
    Cause, Event, Input, ObjectRef, Text, Time, codec,
    plan::{Candidate, Plan},
};

use crate::lanes::location::InputLocation;

/// An event with its templates rendered and its inputs stored.
#[derive(Debug)]
pub struct Arrival {
    pub received: Time,
    pub wait: Option<u64>,
    /// Where the sender wants the list of outcomes.
    pub reply_to: Option<Text>,
    pub cause: Option<Cause>,
    /// The object in which ingest stored the body.
    pub body: Option<ObjectRef>,
    /// That object was not there.
    pub body_missing: bool,
    pub candidates: Vec<(Candidate, StoredInput)>,
}

/// A candidate's encoded input, and where it can be read again.
#[derive(Clone, Debug)]
pub struct StoredInput {
    pub input: Bytes,
    pub location: InputLocation,
    pub objects: Vec<ObjectRef>,
}

impl Arrival {
    /// For an event whose inputs are small enough to go in the journal.
    pub fn inline(event: Event, plan: Plan) -> Self {
        let (received, wait) = (event.received, event.wait);
        let reply_to = event.reply_to().map(Text::from);
        let mut input = Input { event, item: None };
        let stored = |mut candidate: Candidate| {
            input.item = candidate.item.take();
            let objects = input.event.body.object().into_iter().collect();
            let (input, location) = (codec::encode(&input), InputLocation::Journal);
            (candidate, StoredInput { input, location, objects })
        };
        let candidates = plan.candidates.into_iter().map(stored).collect();
        Self {
            received,
            wait,
            reply_to,
            cause: plan.cause,
            body: None,
            body_missing: false,
            candidates,
        }
    }

    /// The objects that its inputs refer to.
    pub(crate) fn objects(&self) -> impl Iterator<Item = ObjectRef> {
        self.candidates.iter().flat_map(|(_, stored)| stored.objects.iter().copied())
    }
}
