//! The part of the state that holds outcomes for `on_done` and `on_dead`.
//!
//! A follow-up is queued in the commit that ends its event. It leaves the queue in the commit that
//! admits it, after its templates were rendered outside the core, so it becomes exactly one event.

use std::sync::Arc;

use bytes::Bytes;
use keylane_model::{
    Body, Cause, Event, Outcome, Seq, Text, Time, header, limits::KEY_BYTES, stored_record, text,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{finished::Finished, unpublished::Unpublished};
use crate::collections::CowMap;

/// Each names a follow-up by the number of its outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FollowUpFact {
    Queued { number: u64, source: Text, cause: Cause },
    Taken(u64),
}

#[derive(Clone, Debug)]
pub struct FollowUp {
    source: Text,
    cause: Cause,
    /// The events of a batch share the first one's, because the output of its attempts is the same
    /// for all of them and may be large.
    finished: Arc<Finished>,
    own: OwnFields,
}

/// All that differs among the outcomes of one batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct OwnFields {
    id: Text,
    seq: Seq,
    received: Time,
}

impl FollowUp {
    /// About the size of its event.
    pub fn bytes(&self) -> u64 {
        let Outcome { key, detail, output, earlier, .. } = &*self.finished.outcome;
        let earlier = earlier.iter().map(|it| 150 + it.error.len() + it.output.len());
        let texts = [detail, output].into_iter().flatten().map(String::len);
        (500 + 2 * (self.own.id.len() + key.len()) + earlier.chain(texts).sum::<usize>()) as u64
    }

    /// The event and its body. Its id is new for each outcome, including that of a replay.
    pub fn event(&self) -> (Event, Bytes) {
        let OwnFields { id, seq, received } = self.own.clone();
        let outcome = &Outcome { id, seq, received, ..self.finished.outcome.0.clone() };
        let body = Bytes::from(serde_json::to_vec(outcome).expect("plain data"));
        let suffix = format!("@{}:{}", outcome.route, outcome.seq);
        let event = Event {
            source: self.source.to_string(),
            id: format!("{}{suffix}", text::head(&outcome.id, KEY_BYTES - suffix.len())),
            key: Some(outcome.key.to_string()),
            headers: vec![
                (header::CONTENT_TYPE.into(), "application/json".into()),
                (header::CAUSE.into(), self.cause.to_string()),
            ],
            body: Body::Inline(body.clone()),
            received: outcome.finished,
            ..Event::default()
        };
        (event, body)
    }
}

#[derive(Clone, Debug, Default)]
pub struct FollowUps {
    queue: CowMap<u64, FollowUp>,
}

/// A follow-up in a snapshot.
struct Stored {
    number: u64,
    source: Text,
    cause: Cause,
    own: OwnFields,
    /// `None` if it shares that of the follow-up before it.
    finished: Option<Arc<Finished>>,
}

stored_record!(Stored { number, source, cause, own, finished });

impl Serialize for FollowUps {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut before: Option<Arc<Finished>> = None;
        let all =
            self.iter().cloned().map(|(number, FollowUp { source, cause, finished, own })| {
                let shared =
                    before.replace(finished.clone()).is_some_and(|it| Arc::ptr_eq(&it, &finished));
                Stored { number, source, cause, own, finished: (!shared).then_some(finished) }
            });
        Vec::from_iter(all).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for FollowUps {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let (mut queue, mut before) = (CowMap::default(), None);
        for Stored { number, source, cause, own, finished } in Vec::deserialize(input)? {
            before = finished.or(before);
            let finished = before.clone().ok_or_else(|| de::Error::custom("no first outcome"))?;
            queue.insert(number, FollowUp { source, cause, finished, own });
        }
        Ok(Self { queue })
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

    pub(crate) fn apply(&mut self, fact: &FollowUpFact, outcomes: &Unpublished) {
        match fact {
            FollowUpFact::Queued { number, source, cause } => {
                let finished = outcomes.get(*number).expect("it ended in this commit");
                let Outcome { id, seq, received, fence, .. } = &*finished.outcome;
                let own = OwnFields { id: id.clone(), seq: *seq, received: *received };
                // Only the events of one batch end with the same fence.
                let before = number.checked_sub(1).and_then(|before| self.queue.get(&before));
                let batch =
                    before.filter(|it| fence.is_some() && it.finished.outcome.fence == *fence);
                let finished = batch.map_or(finished, |it| &it.finished).clone();
                let (source, cause) = (source.clone(), cause.clone());
                self.queue.insert(*number, FollowUp { source, cause, finished, own });
            }
            FollowUpFact::Taken(number) => drop(self.queue.remove(number)),
        }
    }
}
