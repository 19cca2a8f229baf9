//! The part of the state that holds outcomes for `on_done` and `on_dead`.
//!
//! A follow-up is queued in the commit that ends its event. It leaves the queue in the commit that
//! admits it, after its templates were rendered outside the core, so it becomes exactly one event.

use std::sync::Arc;

use bytes::Bytes;
use keylane_model::{Body, Cause, Event, Text, header, limits::KEY_BYTES, stored_record, text};
use serde::{Deserialize, Serialize};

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
    finished: Arc<Finished>,
}

stored_record!(FollowUp { source, cause, finished });

impl FollowUp {
    /// The event and its body. Its id is new for each outcome, including that of a replay.
    pub fn event(&self) -> (Event, Bytes) {
        let outcome = &*self.finished.outcome;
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

stored_record!(FollowUps { queue });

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
                let finished = outcomes.get(*number).expect("it ended in this commit").clone();
                let (source, cause) = (source.clone(), cause.clone());
                self.queue.insert(*number, FollowUp { source, cause, finished });
            }
            FollowUpFact::Taken(number) => drop(self.queue.remove(number)),
        }
    }
}
