//! Pauses, and the audit.

use std::collections::BTreeSet;

use keylane_model::{
    Text, Time,
    view::{AuditEntry, Obstacle, Page, PauseView},
    wire::{Selection, Target},
};

use super::{context::Views, obstacle_text::obstacle};
use crate::{
    lanes::record::Record,
    shell::{argument, flag},
};

impl Views<'_> {
    pub fn audit(
        &self,
        since: Option<Time>,
        before: Option<u64>,
        limit: usize,
    ) -> Page<AuditEntry> {
        let entries = self.state.audit().entries(before.unwrap_or(u64::MAX));
        Page::of(entries.filter(|entry| since.is_none_or(|since| entry.time >= since)), limit)
    }

    pub(super) fn pause(&self, selection: Selection) -> PauseView {
        let arguments = match selection.clone().into() {
            Target::Key(key) => argument(&key),
            Target::Route(_) | Target::Selected(_) => {
                Vec::from_iter(selection.fields().map(|(name, value)| flag(name, value))).join(" ")
            }
        };
        let pause = self.state.pauses().get(&selection);
        PauseView {
            author: pause.map(|pause| pause.author.clone()),
            since: pause.map(|pause| pause.since),
            until: pause.and_then(|pause| pause.until()),
            remedy: format!("keylane resume {arguments}"),
            selection,
        }
    }

    pub(super) fn paused(&self, what: &str, selection: Selection) -> Obstacle {
        let pause = self.pause(selection);
        let by = pause.author.map(|author| format!(" by {author}")).unwrap_or_default();
        let found = obstacle("paused", format!("{what} is paused{by}"));
        Obstacle { until: pause.until, remedy: Some(pause.remedy), ..found }
    }

    /// The pauses of all routes and selections, and of the first few keys.
    pub(super) fn pauses(&self, keys: usize) -> Vec<PauseView> {
        let routes = self.state.routes().by_name();
        let routes = routes.filter(|it| it.paused && (!it.removed || it.load.unfinished > 0));
        let keys = self.state.lanes().paused_keys().iter().take(keys);
        (routes.map(|route| Selection::of_route(route.name.clone())))
            .chain(self.state.pauses().broad().iter().cloned())
            .chain(keys.map(|(key, ())| Selection::of_key(key.clone())))
            .map(|selection| self.pause(selection))
            .collect()
    }

    /// The pauses that hold the whole key, or one of these events of it.
    pub(super) fn pauses_on<'a>(
        &self,
        key: &Text,
        events: impl Iterator<Item = &'a Record>,
    ) -> Vec<PauseView> {
        let (state, whole) = (self.state, Selection::of_key(key.clone()));
        let broad = state.pauses().broad().iter().filter(|broad| broad.includes(&whole));
        let mut found = BTreeSet::from_iter(broad.cloned());
        found.extend(state.lanes().is_paused(key).then_some(whole));
        for record in events {
            let route = &state.routes()[record.route];
            found.extend(route.paused.then(|| Selection::of_route(route.name.clone())));
            found.extend(state.pauses().holding(record, state.routes()).cloned());
        }
        found.into_iter().map(|selection| self.pause(selection)).collect()
    }
}
