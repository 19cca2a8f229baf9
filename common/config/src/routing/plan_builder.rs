//! Collects the candidates that an event's routes make of it.

use std::cell::OnceCell;

use bytes::Bytes;
use keylane_model::{
    Digest, Event, Item, Text, follow_up,
    limits::{KEY_BYTES, OUTPUT_BYTES},
    plan::{Candidate, Fit},
    text::head,
};

use crate::template::Scope;

pub(super) struct PlanBuilder<'a> {
    pub event: &'a Event,
    body: &'a Bytes,
    /// This is made only if some route has a template.
    scope: OnceCell<Scope>,
    /// The total size of the candidates' keys and ids.
    pub bytes: usize,
    pub candidates: Vec<Candidate>,
}

impl<'a> PlanBuilder<'a> {
    pub fn new(event: &'a Event, body: &'a Bytes) -> Self {
        Self { event, body, scope: OnceCell::new(), bytes: 0, candidates: Vec::with_capacity(1) }
    }

    /// Adds a candidate under the sender's own key and id.
    pub fn refuse(&mut self, route: &Text, item: Option<&Item>, fit: Fit) {
        self.add(self.candidate(route, item.cloned(), fit));
    }

    pub fn add(&mut self, mut candidate: Candidate) {
        if let Fit::Filtered(why) | Fit::Invalid(why) | Fit::Unrouted(why) = &mut candidate.fit {
            why.truncate(head(why, OUTPUT_BYTES).len());
        }
        self.bytes += candidate.id.len() + candidate.key.len();
        self.candidates.push(candidate);
    }

    /// Whatever key a report was given, it must not wait behind what it reports.
    pub fn leave_stuck_lane(&mut self) {
        let [stuck, group] =
            [follow_up::STUCK_KEY, follow_up::GROUP].map(|it| self.event.header(it));
        let is_member = |key: &str| {
            let index = group.and_then(|group| key.strip_prefix(group)?.strip_prefix('/'));
            index.is_some_and(|index| index.parse::<u32>().is_ok())
        };
        let is_reported = |key: &str| Some(key) == stuck || is_member(key);
        for candidate in self.candidates.iter_mut().filter(|it| is_reported(&it.key)) {
            candidate.key = shortened(&format!("{}:stuck", candidate.key));
        }
    }

    pub fn scope(&self) -> &Scope {
        self.scope.get_or_init(|| Scope::new(self.event, self.body))
    }

    pub fn sender_key(&self) -> Option<&str> {
        self.event.key.as_deref().filter(|key| !key.is_empty())
    }

    pub fn candidate(&self, route: &Text, item: Option<Item>, fit: Fit) -> Candidate {
        let id = match &item {
            Some(item) => shortened(&format!("{}#{}", self.event.id, item.index)),
            None if self.event.id.is_empty() => "-".into(),
            None => shortened(&self.event.id),
        };
        let key = self.sender_key().map_or_else(|| route.clone(), shortened);
        Candidate { route: route.clone(), id, key, item, fit }
    }
}

/// Cuts text to the size of a key or id. A digest at its end keeps different texts apart.
fn shortened(text: &str) -> Text {
    if text.len() <= KEY_BYTES {
        return text.into();
    }
    format!("{}~{:032x}", head(text, KEY_BYTES - 33), Digest::of(&[text.as_bytes()]).0).into()
}
