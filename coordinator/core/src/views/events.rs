//! Keys, events and dead letters.

use std::collections::BTreeSet;

use keylane_model::{
    Outcome, Seq, Text,
    view::{EventView, KeyView, Life, PAGE_ROWS, Page, RunningView},
    wire::DeadFilter,
};

use super::context::Views;
use crate::lanes::{progress::Phase, record::InputRef};

/// The events that `why` lists of a lane, and that `keys` does.
const LANE_ROWS: usize = 20;
const LANE_ROWS_IN_LIST: usize = 5;
/// Bounds the count of a key's running events, which only a shared lane can reach, and of its parts.
const STARTED_COUNTED: usize = 10_000;
const IDS_SEARCHED: usize = 50_000;

impl Views<'_> {
    pub fn dead_page(
        &self,
        filter: &DeadFilter,
        limit: usize,
        newest_first: bool,
    ) -> Page<Outcome> {
        let letters = self.state.dead_letters().matching(filter, newest_first);
        Page::of(letters.map(|(_, letter)| letter.finished.outcome.0.clone()), limit)
    }

    pub fn keys(&self, prefix: Option<Text>, after: Option<Text>, limit: usize) -> Page<KeyView> {
        let prefix = prefix.unwrap_or_default();
        let start = after.clone().unwrap_or_default().max(prefix.clone());
        let (lanes, most) = (self.state.lanes(), limit.min(PAGE_ROWS) + 2);
        let keys = lanes.by_key().from(start.clone()).map(|(key, _)| key).take(most);
        let keys = BTreeSet::from_iter(keys.chain(lanes.marked().keys_from(start).take(most)))
            .into_iter()
            .filter(|&key| Some(key) != after.as_ref())
            .take_while(|key| key.starts_with(&*prefix));
        Page::of(keys.map(|key| self.key(key, LANE_ROWS_IN_LIST)), limit)
    }

    pub fn why(&self, key: &Text) -> KeyView {
        self.key(key, LANE_ROWS)
    }

    fn key(&self, key: &Text, rows: usize) -> KeyView {
        let (lane, step) = (self.state.lanes().lane(key), self.state.groups().step_on(key));
        let started = lane.iter().flat_map(|lane| lane.started()).take(STARTED_COUNTED).chain(step);
        let running = started.filter_map(|seq| self.state.lanes().event(seq));
        let running = running.filter(|record| record.is_running());
        let running = running.map(|record| record.task_size()).sum::<u64>();
        let parts = || self.state.lanes().marked().parts_on(key);
        let unfinished = lane.map_or(0, |lane| lane.events().len() as u64)
            + u64::from(step.is_some())
            + parts().take(STARTED_COUNTED).count() as u64;
        let seqs = step.into_iter().chain(lane.iter().flat_map(|lane| lane.events()).copied());
        let seqs = Vec::from_iter(seqs.take(rows).chain(parts().take(rows)));
        KeyView {
            key: key.clone(),
            waiting: unfinished - running,
            running,
            paused: self.state.lanes().is_paused(key),
            pauses: self
                .pauses_on(key, seqs.iter().filter_map(|&seq| self.state.lanes().event(seq))),
            events: seqs.into_iter().filter_map(|seq| self.event(seq)).collect(),
        }
    }

    fn event(&self, seq: Seq) -> Option<EventView> {
        let (record, (first, task)) =
            (self.state.lanes().event(seq)?, self.state.lanes().task_of(seq)?);
        let progress = task.progress.as_deref();
        let running = progress.filter(|progress| progress.phase == Phase::Running);
        let returned = progress.filter(|it| it.phase != Phase::Running && !it.handed_back);
        let earlier = progress.iter().flat_map(|it| &it.earlier).chain(returned.map(|it| &it.last));
        Some(EventView {
            id: record.id.clone(),
            key: record.key.clone(),
            route: self.state.routes().name(record.route).clone(),
            seq,
            received: record.received,
            running: running.map(|progress| RunningView {
                attempt: progress.last.attempt,
                pool: self.state.pool_of(task).clone(),
                slot: progress.last.slot,
                fence: progress.last.fence,
                started: progress.last.started,
            }),
            obstacle: self.obstacle(first),
            tenant: record.tenant().cloned(),
            priority: record.details().priority,
            earlier: earlier.cloned().collect(),
        })
    }

    /// The ids that start so among the newest unfinished events, dead letters and unpublished outcomes.
    pub fn ids_starting(&self, prefix: &str) -> impl Iterator<Item = Text> {
        let events = self.state.lanes().events().iter().rev().map(|(_, record)| &record.id);
        let letters = self.state.dead_letters().letters().iter().rev().map(|(_, it)| &it.record.id);
        let ended = self.state.unpublished().iter().map(|finished| &finished.outcome.id);
        let ids = events.take(IDS_SEARCHED).chain(letters.take(IDS_SEARCHED)).chain(ended);
        ids.filter(move |id| id.starts_with(prefix)).cloned()
    }

    /// What the state knows of an id, and where its input is. The rest is in HISTORY.
    pub fn life(&self, id: &Text) -> (Life, Option<InputRef>) {
        let mut life = Life { id: id.clone(), ..Life::default() };
        let filter = DeadFilter { id: Some(id.clone()), ..DeadFilter::default() };
        let mut input = None;
        for (seq, letter) in self.state.dead_letters().matching(&filter, false).take(PAGE_ROWS) {
            life.outcomes.push(letter.finished.outcome.0.clone());
            input = Some(InputRef::of(*seq, &letter.record));
        }
        for seq in self.state.events_named(id).take(PAGE_ROWS) {
            life.unfinished.extend(self.event(seq));
            input = input.or(self.state.lanes().event(seq).map(|it| InputRef::of(seq, it)));
        }
        let unpublished = self.state.unpublished().iter().map(|finished| &*finished.outcome);
        life.outcomes
            .extend(unpublished.filter(|outcome| outcome.id == *id).take(PAGE_ROWS).cloned());
        (life, input)
    }
}
