//! Dead letters. A replay never takes a key back, unless it is forced.

use keylane_model::{NO_ROUTE, Reason, RouteRule, wire::DeadFilter};

use super::state::{Event, Noted, Reference, folds};
use crate::words::Commit;

fn counts_only_newest(rule: &RouteRule) -> bool {
    rule.version.is_some() || rule.changed.is_some() || folds(rule)
}

impl Event {
    fn comes_back_as_it_was(&self) -> bool {
        self.ended.is_some_and(|it| it.had_started || it.reason == Some(Reason::Incomplete))
    }
}

impl Reference {
    /// The letters that match, oldest first.
    pub(super) fn letters(&self, filter: &DeadFilter) -> Vec<Event> {
        let matches = |event: &&Event| {
            event.is_dead_letter
                && filter.id.as_ref().is_none_or(|id| **id == *event.id)
                && filter.route.as_ref().is_none_or(|route| **route == *event.route)
        };
        let mut letters = Vec::from_iter(self.events.iter().filter(matches).cloned());
        letters.sort_by_key(|letter| (letter.age, letter.seq));
        letters
    }

    pub(super) fn drop_letters(&mut self, filter: &DeadFilter) -> bool {
        let letters = self.letters(filter);
        letters.iter().for_each(|letter| self.event_mut(letter.seq).is_dead_letter = false);
        !letters.is_empty()
    }

    pub(super) fn replay(&mut self, filter: &DeadFilter, core: &Commit) -> bool {
        if filter.dry_run {
            return false;
        }
        let mut replayed = false;
        for letter in self.letters(filter) {
            let events = self.replays_of(&letter);
            let is_left = core.dead.contains(&letter.seq);
            let is_overtaken = |event: &Event| {
                let is_superseded = core.ends.iter().any(|end| {
                    (&end.id, &end.route, end.reason)
                        == (&event.id, &event.route, Some(Reason::Superseded))
                });
                // A letter's only event is never turned away, since the letter is then left alone.
                let chosen = is_left || (events.len() > 1 && is_superseded);
                !filter.force
                    && (self.is_overtaken(event, &letter)
                        || chosen && self.is_unsure(event, &letter))
            };
            let overtaken = Vec::from_iter(events.iter().map(is_overtaken));
            if overtaken.iter().all(|&own| own) {
                continue;
            }
            replayed = true;
            self.event_mut(letter.seq).is_dead_letter = false;
            let before = self.events.len();
            for (event, overtaken) in events.into_iter().zip(overtaken) {
                let first = self.events[..before].iter().all(|other| other.route != event.route);
                self.admit(event, |model, event| {
                    if overtaken {
                        return Err(Reason::Superseded);
                    }
                    if event.burst.is_some()
                        && model
                            .highest_version(event)
                            .is_some_and(|highest| event.version > Some(highest))
                    {
                        // A higher version makes it the newest, however old it is.
                        let joined = model
                            .history(&event.route, &event.key)
                            .filter(|other| other.joined_lane);
                        event.age = joined.map(|other| other.age).fold(event.age, u64::max);
                    }
                    let newer = |other: &Event| other.ended.is_none() && other.age > event.age;
                    event.out_of_turn =
                        filter.force || model.history(&event.route, &event.key).any(newer);
                    if event.out_of_turn {
                        event.burst = None;
                    }
                    if letter.comes_back_as_it_was() {
                        event.noted =
                            Noted { id: true, value: event.slot.is_none(), ..Noted::default() };
                        return Ok(());
                    }
                    if filter.force && event.version.is_some() {
                        event.version = event.version.max(model.highest_version(event));
                    }
                    model.check(event, first, core)
                });
            }
        }
        replayed
    }

    /// A letter that died on arrival is rendered again, by the rules in force, and begins a new
    /// chain. Any other keeps what it was given, and has waited already.
    fn replays_of(&self, letter: &Event) -> Vec<Event> {
        let mut events = if letter.comes_back_as_it_was() {
            let arrived = self.moment();
            // Its value died with it, and so runs when it comes again.
            vec![Event {
                arrived,
                value: None,
                delay: None,
                burst: None,
                ended: None,
                ..letter.clone()
            }]
        } else {
            let route = Some(&*letter.route).filter(|&route| route != NO_ROUTE);
            self.route(&letter.message, route, route.and(letter.part))
        };
        for event in &mut events {
            (event.age, event.is_dead_letter) = (letter.age, false);
            (event.noted, event.joined_lane) = (Noted::default(), false);
        }
        events
    }

    /// Whether only the newest counts on its route, and something newer has joined its lane.
    fn is_overtaken(&self, event: &Event, letter: &Event) -> bool {
        if event.route == NO_ROUTE || !counts_only_newest(self.rule(&event.route)) {
            return false;
        }
        if event.burst.is_some() && self.check_templates(event).is_err() {
            return false;
        }
        if let (Some(own), Some(highest)) = (event.version, self.highest_version(event))
            && event.burst.is_some()
            && own != highest
        {
            return own < highest;
        }
        let batch = |event: &Event| event.ended.map(|ended| ended.job);
        (self.history(&event.route, &event.key)).any(|other| {
            other.joined_lane && other.age > event.age && batch(other) != batch(letter)
        })
    }

    /// If the route has had other rules since, the core need not have kept track.
    fn is_unsure(&self, event: &Event, letter: &Event) -> bool {
        let since = &self.configs[self.event(letter.age).arrived.config..];
        let tracked = |rule: Option<&RouteRule>| rule.is_some_and(counts_only_newest);
        event.route != NO_ROUTE
            && counts_only_newest(self.rule(&event.route))
            && !since.iter().all(|config| tracked(config.routes.get(&*event.route)))
    }
}
