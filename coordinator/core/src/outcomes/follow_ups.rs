//! The part of the state that holds outcomes for `on_done` and `on_dead`.
//!
//! A follow-up is queued in the commit that ends its event. It leaves the queue in the commit that
//! admits it, after its templates were rendered outside the core, so it becomes exactly one event.

use std::{ops::RangeInclusive, sync::Arc};

use keylane_model::{Cause, Outcome, Seq, Text, follow_up::Sent, stored_record};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{finished::Finished, unpublished::Unpublished};
use crate::{
    collections::CowMap,
    lanes::{
        location::InputLocation,
        record::{InputRef, Record},
    },
};

/// Each names a follow-up by the number of its outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FollowUpFact {
    Queued { number: u64, own: Box<OwnFields> },
    Taken(u64),
}

#[derive(Clone, Debug)]
pub struct FollowUp {
    /// The events of a batch share the first one's, because the output of its attempts is the same
    /// for all of them and may be large.
    finished: Arc<Finished>,
    pub(crate) own: OwnFields,
}

/// All that differs among the follow-ups of one batch.
#[derive(Clone, Debug)]
pub struct OwnFields {
    pub source: Text,
    pub send: Sent,
    pub cause: Cause,
    /// The event that ended, whose input is kept until the follow-up is admitted.
    pub seq: Seq,
    pub record: Record,
}

stored_record!(OwnFields { source, cause, seq, record } optional { 1: send });

impl FollowUp {
    pub(crate) fn new(finished: Arc<Finished>, own: OwnFields) -> Self {
        Self { finished, own }
    }

    /// About the size of its event, without a result.
    pub(super) fn bytes(&self) -> u64 {
        let Outcome { key, detail, output, earlier, .. } = &*self.finished.outcome;
        let earlier = earlier.iter().map(|it| 150 + it.error.len() + it.output.len());
        let texts = [detail, output].into_iter().flatten().map(String::len);
        let record = &self.own.record;
        (500 + 2 * (record.id.len() + key.len()) + earlier.chain(texts).sum::<usize>()) as u64
            + u64::from(record.size)
    }

    pub(super) fn input_ref(&self) -> InputRef {
        InputRef::of(self.own.seq, &self.own.record)
    }

    pub(super) fn outcome(&self) -> Outcome {
        let OwnFields { seq, record: Record { id, received, .. }, .. } = &self.own;
        Outcome {
            id: id.clone(),
            seq: *seq,
            received: *received,
            ..self.finished.outcome.0.clone()
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct FollowUps {
    queue: CowMap<u64, FollowUp>,
    /// The number of each, by the seq of the event that ended.
    numbers: CowMap<Seq, u64>,
}

/// A follow-up in a snapshot.
struct StoredFollowUp {
    number: u64,
    own: OwnFields,
    /// `None` if it shares that of the follow-up before it.
    finished: Option<Arc<Finished>>,
}

stored_record!(StoredFollowUp { number, own, finished });

impl Serialize for FollowUps {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut before: Option<Arc<Finished>> = None;
        let all = self.iter().cloned().map(|(number, FollowUp { finished, own })| {
            let shared =
                before.replace(finished.clone()).is_some_and(|it| Arc::ptr_eq(&it, &finished));
            StoredFollowUp { number, own, finished: (!shared).then_some(finished) }
        });
        Vec::from_iter(all).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for FollowUps {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let (mut all, mut before) = (Self::default(), None);
        for StoredFollowUp { number, own, finished } in Vec::deserialize(input)? {
            before = finished.or(before);
            let finished = before.clone().ok_or_else(|| de::Error::custom("no first outcome"))?;
            all.insert(number, FollowUp { finished, own });
        }
        Ok(all)
    }
}

impl FollowUps {
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn contains(&self, number: u64) -> bool {
        self.queue.get(&number).is_some()
    }

    /// With their numbers, in the order in which they must be admitted.
    pub fn iter(&self) -> impl Iterator<Item = &(u64, FollowUp)> {
        self.queue.iter()
    }

    pub(crate) fn has_any(&self, numbers: &RangeInclusive<u64>) -> bool {
        self.queue.from(*numbers.start()).next().is_some_and(|(first, _)| first <= numbers.end())
    }

    /// The event with this seq, if its follow-up waits.
    pub(crate) fn original(&self, seq: Seq) -> Option<&Record> {
        Some(&self.queue.get(self.numbers.get(&seq)?)?.own.record)
    }

    pub(crate) fn originals(&self) -> impl Iterator<Item = (Seq, &Record)> {
        self.iter().map(|(_, follow_up)| (follow_up.own.seq, &follow_up.own.record))
    }

    pub(crate) fn relocate(&mut self, seq: Seq, location: InputLocation) {
        if let Some(follow_up) = self.numbers.get(&seq).and_then(|it| self.queue.get_mut(it)) {
            follow_up.own.record.relocate(location);
        }
    }

    pub(crate) fn queue(&mut self, number: u64, own: OwnFields, outcomes: &Unpublished) {
        let finished = outcomes.get(number).expect("it ended in this commit");
        // Only the events of one batch end with the same fence.
        let fence = finished.outcome.fence;
        let before = number.checked_sub(1).and_then(|before| self.queue.get(&before));
        let batch = before.filter(|it| fence.is_some() && it.finished.outcome.fence == fence);
        let finished = batch.map_or(finished, |it| &it.finished).clone();
        self.insert(number, FollowUp { finished, own });
    }

    pub(crate) fn take(&mut self, number: u64) -> Option<OwnFields> {
        let own = self.queue.remove(&number)?.own;
        self.numbers.remove(&own.seq);
        Some(own)
    }

    fn insert(&mut self, number: u64, follow_up: FollowUp) {
        self.numbers.insert(follow_up.own.seq, number);
        self.queue.insert(number, follow_up);
    }
}
