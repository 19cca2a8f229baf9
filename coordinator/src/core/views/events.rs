//! Keys, events and dead letters.

use keylane_model::{
    Outcome, Seq, Text, Time,
    view::{EventView, KeyView, Life, PAGE_ROWS, Page, RunningView},
    wire::DeadFilter,
};

use crate::core::{
    Core,
    effect::Source,
    state::{Phase, Record, Seen, State, Trace},
};

/// The events that `why` lists of a lane, and that `keys` does.
const LANE_ROWS: usize = 20;
const LANE_ROWS_IN_LIST: usize = 5;
/// The elements of a split that are looked for under their message's id.
const ELEMENTS_SHOWN: usize = 100;
/// Bounds the count of a key's running events, which only a shared lane can reach.
const STARTED_COUNTED: usize = 10_000;

/// An id that a route remembers.
pub struct Sighting {
    pub route: Text,
    pub id: Text,
    pub trace: Trace,
}

impl Sighting {
    pub fn history_after(&self) -> Option<u64> {
        match self.trace {
            Trace::HistoryAfter(seq) => Some(seq),
            Trace::Unfinished(_) => None,
        }
    }
}

fn page<T>(mut rows: impl Iterator<Item = T>, limit: usize) -> Page<T> {
    Page { rows: rows.by_ref().take(limit.min(PAGE_ROWS)).collect(), more: rows.next().is_some() }
}

impl State {
    /// On every route: the id itself, and the elements that were split from it.
    pub fn sightings(&self, id: &str, now: Time) -> Vec<Sighting> {
        let mut sightings = Vec::new();
        for route in &self.routes {
            let mut look = |id: &str| {
                let seen = self.ids.get(Seen::id(&route.name, id), now);
                let seen = seen.or_else(|| self.ids.get(Seen::passed(&route.name, id), now))?;
                sightings.push(Sighting {
                    route: route.name.clone(),
                    id: id.into(),
                    trace: seen.trace(),
                });
                Some(())
            };
            look(id);
            if route.rule.split.is_some() {
                (0..ELEMENTS_SHOWN).try_for_each(|index| look(&format!("{id}#{index}")));
            }
        }
        sightings
    }

    /// The event that stands for `seq`: itself, or the first of its batch.
    pub fn task_of(&self, seq: Seq) -> Option<(Seq, &Record)> {
        let record = self.events.get(&seq)?;
        let lane = self.lanes.get(&record.key).filter(|_| record.details().member.is_none());
        match lane.filter(|lane| record.progress.is_none() && lane.has_started(seq)) {
            Some(lane) => {
                lane.started().next().and_then(|first| Some((first, self.events.get(&first)?)))
            }
            None => Some((seq, record)),
        }
    }

    pub fn dead_page(
        &self,
        filter: &DeadFilter,
        limit: usize,
        newest_first: bool,
    ) -> Page<Outcome> {
        let letters = self.dead_letters(filter, newest_first);
        page(letters.map(|(_, letter)| letter.finished.outcome.clone()), limit)
    }
}

impl Core {
    pub fn keys(&self, prefix: Option<Text>, after: Option<Text>, limit: usize) -> Page<KeyView> {
        let prefix = prefix.unwrap_or_default();
        let start = after.clone().unwrap_or_default().max(prefix.clone());
        let keys = self.state.lanes.from(start).map(|(key, _)| key);
        let keys = keys
            .filter(|&key| Some(key) != after.as_ref())
            .take_while(|key| key.starts_with(&*prefix));
        page(keys.map(|key| self.key(key, LANE_ROWS_IN_LIST)), limit)
    }

    pub fn why(&self, key: &Text) -> KeyView {
        self.key(key, LANE_ROWS)
    }

    fn key(&self, key: &Text, rows: usize) -> KeyView {
        let (lane, step) = (self.state.lanes.get(key), self.state.step_on(key));
        let started = lane.iter().flat_map(|lane| lane.started()).take(STARTED_COUNTED).chain(step);
        let running = started.filter_map(|seq| self.state.events.get(&seq));
        let running = running.filter(|record| record.phase() == Some(Phase::Running));
        let running = running.map(|record| 1 + record.batch().len() as u64).sum::<u64>();
        let unfinished =
            lane.map_or(0, |lane| lane.events().len() as u64) + u64::from(step.is_some());
        let seqs = step.into_iter().chain(lane.iter().flat_map(|lane| lane.events()).copied());
        KeyView {
            key: key.clone(),
            waiting: unfinished - running,
            running,
            paused: self.state.paused_keys.get(key).is_some(),
            events: seqs.take(rows).filter_map(|seq| self.event(seq)).collect(),
        }
    }

    fn event(&self, seq: Seq) -> Option<EventView> {
        let (record, (first, task)) = (self.state.events.get(&seq)?, self.state.task_of(seq)?);
        let progress = task.progress.as_deref();
        let running = progress.filter(|progress| progress.phase == Phase::Running);
        let returned = progress.filter(|it| it.phase != Phase::Running && !it.handed_back);
        let earlier = progress.iter().flat_map(|it| &it.earlier).chain(returned.map(|it| &it.last));
        Some(EventView {
            id: record.id.clone(),
            key: record.key.clone(),
            route: self.state.route_name(record.route).clone(),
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
            earlier: earlier.cloned().collect(),
        })
    }

    /// What the state knows of an id; then what to look up in HISTORY, and where its input is.
    pub fn life(&self, id: &Text) -> (Life, Vec<Sighting>, Option<Source>) {
        let mut life = Life { id: id.clone(), ..Life::default() };
        let filter = DeadFilter { id: Some(id.clone()), ..DeadFilter::default() };
        let mut source = None;
        for (seq, letter) in self.state.dead_letters(&filter, false).take(PAGE_ROWS) {
            life.outcomes.push(letter.finished.outcome.clone());
            source = Some(Source::of(*seq, &letter.record));
        }
        let mut in_history = Vec::new();
        for sighting in self.state.sightings(id, self.now) {
            match sighting.trace {
                Trace::HistoryAfter(_) => in_history.push(sighting),
                Trace::Unfinished(seq) => {
                    life.unfinished.extend(self.event(seq));
                    source = source.or(self.state.events.get(&seq).map(|it| Source::of(seq, it)));
                }
            }
        }
        let unpublished = self.state.unpublished.iter().map(|finished| &finished.outcome);
        life.outcomes
            .extend(unpublished.filter(|outcome| outcome.id == *id).take(PAGE_ROWS).cloned());
        (life, in_history, source)
    }
}
