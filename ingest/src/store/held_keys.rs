//! The keys of the parked events, which no later event of the same key may pass (P3).
//!
//! A key may come from a template, so an event's routes are rendered here as the coordinator will
//! render them. That is done only while events are parked.

use std::{collections::HashMap, sync::Arc};

use keylane_config::{Config, routing::Routing};
use keylane_model::{Body, Digest, Event, NO_ROUTE, plan::Fit};

/// Past this many keys they are forgotten, and every event waits behind those parked so far.
const KEYS_KEPT: usize = 200_000;

/// Tells which events must keep their order, under one config.
pub(super) struct KeyFinder {
    pub config: Arc<Config>,
    routing: Routing,
}

impl KeyFinder {
    pub fn new(config: Arc<Config>) -> Self {
        Self { routing: Routing::new(&config.rules), config }
    }

    /// Two events must keep their order if they have one of these in common. It blocks.
    pub fn keys(&self, event: &Event) -> Vec<Digest> {
        let of = |kind: &str, name: &str| Digest::of(&[kind.as_bytes(), name.as_bytes()]);
        let routes = &self.config.rules.routes;
        // With no routes to go by, any two events may share a key.
        let (Body::Inline(body), false) = (&event.body, routes.is_empty()) else {
            return vec![of("any", "")];
        };
        let candidates = self.routing.plan(event, body).candidates;
        let is_unwanted = candidates.iter().all(|it| matches!(it.fit, Fit::Filtered(_)));
        let mut keys = Vec::new();
        // A reload may yet give it a route, which by default takes the sender's key.
        keys.extend(event.key.as_deref().filter(|_| is_unwanted).map(|key| of("key", key)));
        for candidate in candidates {
            // Whichever message comes first to such a route is skipped, whatever its key.
            let rule = routes.get(&candidate.route);
            keys.extend(rule.filter(|it| it.skip_first).map(|_| of("route", &candidate.route)));
            if matches!(candidate.fit, Fit::Filtered(_)) {
                continue;
            }
            keys.push(of("key", &candidate.key));
            keys.extend(rule.and_then(|it| it.signal.as_ref()).map(|it| of("group", &it.group)));
            // The coordinator may have a route for this source that this config lacks.
            keys.extend((&*candidate.route == NO_ROUTE).then(|| of("source", &event.source)));
        }
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}

/// Parked events are numbered from 1, in their order.
#[derive(Default)]
pub(super) struct HeldKeys {
    /// The number of each key's last parked event.
    last: HashMap<Digest, u64>,
    /// The last event whose keys there was no room to remember.
    last_unknown: u64,
    parked: u64,
    /// The events up to this one have reached INBOX.
    stored: u64,
}

impl HeldKeys {
    pub fn holds_any(&self, keys: &[Digest]) -> bool {
        self.last_unknown > self.stored
            || keys.iter().any(|key| self.last.get(key).is_some_and(|&last| last > self.stored))
    }

    pub fn note_parked(&mut self, keys: &[Digest]) {
        self.parked += 1;
        if self.last.len() + keys.len() > KEYS_KEPT {
            self.last.retain(|_, last| *last > self.stored);
            if self.last.len() + keys.len() > KEYS_KEPT / 2 {
                (self.last, self.last_unknown) = (HashMap::new(), self.parked);
                return;
            }
        }
        self.last.extend(keys.iter().map(|&key| (key, self.parked)));
    }

    pub fn note_stored(&mut self, events: usize) {
        self.stored += events as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_held_until_its_last_parked_event_is_stored() {
        let (mut held, [a, b]) = (HeldKeys::default(), [1, 2].map(Digest));
        [a, b, a].iter().for_each(|&key| held.note_parked(&[key]));
        held.note_stored(2);
        assert_eq!([a, b, Digest(3)].map(|key| held.holds_any(&[key])), [true, false, false]);
    }

    #[test]
    fn with_too_many_keys_everything_is_held_until_their_events_are_stored() {
        let mut held = HeldKeys::default();
        held.note_parked(&Vec::from_iter((0..=KEYS_KEPT as u128).map(Digest)));
        assert!(held.holds_any(&[Digest(u128::MAX)]));
        held.note_stored(1);
        assert!(!held.holds_any(&[Digest(1)]));
    }
}
