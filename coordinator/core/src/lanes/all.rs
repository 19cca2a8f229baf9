//! The part of the state that holds every unfinished event, and each key's lane.
//!
//! Methods that take `touched` add to it the events whose readiness they may have changed.

use keylane_model::{Seq, Text, Time, stored_record};

use super::{
    aliases::Aliases,
    details::Flaw,
    lane::{Lane, Turn},
    marked::Marked,
    marks::{Marks, Stage},
    progress::Phase,
    record::Record,
};
use crate::{collections::CowMap, rules::routes::Routes};

#[derive(Clone, Debug, Default)]
pub struct Lanes {
    last_seq: Seq,
    /// Lanes and tenures only refer to these.
    events: CowMap<Seq, Record>,
    by_key: CowMap<Text, Lane>,
    paused_keys: CowMap<Text, ()>,
    held: CowMap<Seq, ()>,
    blocked: u64,
    aliases: Aliases,
    marked: Marked,
    /// The sum of the events' weights.
    weight: u64,
}

stored_record!(
    Lanes { last_seq, events, by_key, paused_keys } derived { held, blocked, aliases, marked, weight }
);

impl Lanes {
    pub(crate) fn restore(
        last_seq: Seq,
        events: CowMap<Seq, Record>,
        by_key: CowMap<Text, Lane>,
        paused_keys: CowMap<Text, ()>,
    ) -> Self {
        Self { last_seq, events, by_key, paused_keys, ..Self::default() }
    }

    pub fn last_seq(&self) -> Seq {
        self.last_seq
    }

    pub fn events(&self) -> &CowMap<Seq, Record> {
        &self.events
    }

    pub fn event(&self, seq: Seq) -> Option<&Record> {
        self.events.get(&seq)
    }

    pub fn by_key(&self) -> &CowMap<Text, Lane> {
        &self.by_key
    }

    pub fn lane(&self, key: &str) -> Option<&Lane> {
        self.by_key.get(key)
    }

    pub fn lane_of(&self, record: &Record) -> &Lane {
        self.lane(&record.key).expect("the event is neither a step nor a part")
    }

    pub fn is_paused(&self, key: &str) -> bool {
        self.paused_keys.get(key).is_some()
    }

    pub fn paused_keys(&self) -> &CowMap<Text, ()> {
        &self.paused_keys
    }

    pub fn held(&self) -> &CowMap<Seq, ()> {
        &self.held
    }

    pub fn marked(&self) -> &Marked {
        &self.marked
    }

    pub fn blocked(&self) -> u64 {
        self.blocked
    }

    pub fn weight(&self) -> u64 {
        self.weight
    }

    /// The elements that were split from the message with this id, and others that may have it.
    pub fn known_as<'a>(&'a self, id: &'a str) -> impl Iterator<Item = (Seq, &'a Record)> {
        self.aliases.find(id).filter_map(|seq| Some((seq, self.event(seq)?)))
    }

    /// The event that stands for `seq`: itself, the first of its batch, or what it was joined into.
    pub fn task_of(&self, seq: Seq) -> Option<(Seq, &Record)> {
        let record = self.event(seq)?;
        if let Some(Stage::Joined(joined)) = record.marks().stage() {
            return self.task_of(joined);
        }
        let lane = self.lane(&record.key).filter(|_| record.is_in_lane());
        match lane.filter(|lane| record.progress.is_none() && lane.has_started(seq)) {
            Some(lane) => lane.started().next().and_then(|first| Some((first, self.event(first)?))),
            None => Some((seq, record)),
        }
    }

    pub(crate) fn take_seq(&mut self) -> Seq {
        self.last_seq = self.last_seq.next();
        self.last_seq
    }

    /// Adds the event, at the end of its key's lane if it takes one.
    pub(crate) fn insert(
        &mut self,
        seq: Seq,
        mut record: Record,
        routes: &Routes,
        touched: &mut Vec<Seq>,
    ) {
        let supersedes = routes[record.route].rule.supersedes();
        if record.is_in_lane() {
            let lane = if let Some((key, lane)) = self.by_key.entry_mut(&record.key) {
                record.key = key.clone();
                lane
            } else {
                self.by_key.insert(record.key.clone(), Lane::default());
                self.by_key.get_mut(&record.key).expect("just made")
            };
            lane.push(seq);
            if !record.details().uncoalesced {
                touched.extend(lane.set_newest(record.route, seq).filter(|_| supersedes));
            }
            // The event before this one may not have stopped what runs, for want of approval.
            let rule = &routes[record.route].rule;
            if rule.interrupt && rule.approve.is_some() {
                touched.extend(lane.started());
            }
            // This event may complete the batch of the lane's next, cut it short, or take its place.
            let looks_behind = |next: &Record| {
                let rule = &routes[next.route].rule;
                rule.batch.is_some() || rule.supersedes()
            };
            touched.extend(
                lane.next().filter(|&next| self.events.get(&next).is_some_and(looks_behind)),
            );
        }
        self.weight += record.weight();
        self.blocked += u64::from(record.is_flawed());
        self.aliases.insert(seq, &record);
        self.marked.note(seq, &record, true);
        self.events.insert(seq, record);
        touched.push(seq);
    }

    /// `is_shared` says whether a route has `lock = "shared"`.
    pub(crate) fn remove(
        &mut self,
        seq: Seq,
        is_shared: impl Fn(&Record) -> bool,
        touched: &mut Vec<Seq>,
    ) -> Option<Record> {
        let record = self.events.remove(&seq)?;
        self.weight -= record.weight();
        self.blocked -= u64::from(record.is_flawed());
        self.aliases.remove(seq, &record);
        self.marked.note(seq, &record, false);
        self.note_phase(seq, &record.key, record.is_in_lane(), [record.phase(), None], touched);
        if !record.is_part()
            && let Some(lane) = self.by_key.get_mut(&record.key)
        {
            touched.extend(lane.kept());
            lane.remove(record.route, seq);
            touched.extend(lane.next());
            // Events that started side by side wait for each other only once a reload has made one
            // of them exclusive. A group's step is exclusive too.
            if !record.is_in_lane() || (lane.is_shared() && !is_shared(&record)) {
                touched.extend(lane.started());
            } else if lane.is_shared() {
                touched.extend(lane.started().next());
            }
            if lane.events().is_empty() {
                self.by_key.remove(&record.key);
            }
        }
        Some(record)
    }

    /// Changes an event, and keeps what is derived from it up to date.
    pub(crate) fn update<T>(
        &mut self,
        seq: Seq,
        touched: &mut Vec<Seq>,
        change: impl FnOnce(&mut Record) -> T,
    ) -> Option<T> {
        let record = self.events.get_mut(&seq)?;
        let before = record.phase();
        self.weight -= record.weight();
        let result = change(record);
        self.weight += record.weight();
        let phases = [before, record.phase()];
        if phases.into_iter().flatten().any(Phase::is_stuck) {
            let (key, in_lane) = (record.key.clone(), record.is_in_lane());
            self.note_phase(seq, &key, in_lane, phases, touched);
        } else if before != phases[1] {
            touched.push(seq);
        }
        Some(result)
    }

    fn note_phase(
        &mut self,
        seq: Seq,
        key: &Text,
        in_lane: bool,
        [before, after]: [Option<Phase>; 2],
        touched: &mut Vec<Seq>,
    ) {
        touched.push(seq);
        if before == Some(Phase::Held) {
            self.held.remove(&seq);
        }
        if after == Some(Phase::Held) {
            self.held.insert(seq, ());
        }
        self.blocked += u64::from(after == Some(Phase::Blocked));
        self.blocked -= u64::from(before == Some(Phase::Blocked));
        let [was_stuck, is_stuck] = [before, after].map(|phase| phase.is_some_and(Phase::is_stuck));
        if in_lane
            && was_stuck != is_stuck
            && let Some(lane) = self.by_key.get_mut(key)
        {
            lane.stuck = lane.stuck + u32::from(is_stuck) - u32::from(was_stuck);
            touched.extend(lane.next());
        }
    }

    /// Marks the lane's next event as started, with `behind` more in its batch. Returns those.
    pub(crate) fn start(
        &mut self,
        key: &Text,
        behind: usize,
        shared: bool,
        touched: &mut Vec<Seq>,
    ) -> Vec<Seq> {
        let Some(lane) = self.by_key.get_mut(key) else { return Vec::new() };
        let Some(first) = lane.next().and_then(|seq| self.events.get(&seq)) else {
            return Vec::new();
        };
        let batch = Vec::from_iter(lane.waiting().skip(1).take(behind));
        touched.extend(lane.turn(first.route).and_then(|turn| turn.kept));
        lane.start(first.route, 1 + behind, shared);
        touched.extend(&batch);
        touched.extend(lane.next().filter(|_| shared));
        batch
    }

    /// Makes a waiting event one that blocks its key.
    pub(crate) fn set_flaw(&mut self, seq: Seq, flaw: &Flaw, touched: &mut Vec<Seq>) {
        self.update(seq, touched, |record| {
            record.details.get_or_insert_default().flaw = Some(Box::new(flaw.clone()));
        });
        if let Some(record) = self.events.get(&seq) {
            self.blocked += 1;
            self.aliases.insert(seq, record);
        }
    }

    pub(crate) fn set_marks(&mut self, seq: Seq, marks: Marks) {
        let Some(record) = self.events.get_mut(&seq) else { return };
        self.weight -= record.weight();
        self.marked.note(seq, record, false);
        record.details.get_or_insert_default().marks = marks.boxed();
        self.marked.note(seq, record, true);
        self.weight += record.weight();
    }

    pub(crate) fn set_turn(&mut self, key: &Text, turn: Turn) {
        if let Some(lane) = self.by_key.get_mut(key) {
            lane.set_turn(turn.route, Some(turn));
        }
    }

    pub(crate) fn note_ran_ahead(&mut self, key: &Text, seq: Seq) {
        if let Some(lane) = self.by_key.get_mut(key) {
            lane.ran_ahead_to = lane.ran_ahead_to.max(seq);
        }
    }

    pub(crate) fn set_newest(&mut self, seq: Seq, touched: &mut Vec<Seq>) {
        if let Some(record) = self.events.get(&seq)
            && let Some(lane) = self.by_key.get_mut(&record.key)
        {
            touched.extend(lane.set_newest(record.route, seq));
        }
    }

    pub(crate) fn rewind(&mut self, now: Time, rewind_event: impl FnMut(&mut Record)) {
        self.events.for_each_mut(rewind_event);
        self.by_key.for_each_mut(|lane| lane.rewind(now));
    }

    pub(crate) fn pause(&mut self, key: &Text, paused: bool, touched: &mut Vec<Seq>) {
        if paused {
            self.paused_keys.insert(key.clone(), ());
        } else {
            self.paused_keys.remove(key);
        }
        if let Some(lane) = self.lane(key) {
            touched.extend(lane.started().chain(lane.next()));
        }
    }

    pub(crate) fn rebuild(&mut self) {
        // Decoding gives each event its own copy of its key. This shares its lane's copy again.
        self.events.for_each_mut(|record| {
            if let Some((key, _)) = self.by_key.entry(&record.key) {
                record.key = key.clone();
            }
        });
        self.by_key.for_each_mut(|lane| lane.stuck = 0);
        (self.held, self.blocked, self.aliases, self.marked, self.weight) = Default::default();
        for (seq, record) in self.events.clone().iter() {
            self.blocked += u64::from(record.is_flawed());
            self.aliases.insert(*seq, record);
            self.marked.note(*seq, record, true);
            self.weight += record.weight();
            let phases = [None, record.phase()];
            self.note_phase(*seq, &record.key, record.is_in_lane(), phases, &mut Vec::new());
        }
    }

    pub(crate) fn derived(&self) -> impl PartialEq + std::fmt::Debug {
        let stuck = Vec::from_iter(self.by_key.iter().map(|(_, lane)| lane.stuck));
        let indexes = (self.aliases.derived(), self.marked.derived());
        (Vec::from_iter(self.held.iter()), self.blocked, indexes, self.weight, stuck)
    }

    pub(crate) fn check(&self) {
        let mut in_lanes = 0;
        for (key, lane) in self.by_key.iter() {
            let event = |seq| self.event(seq).unwrap_or_else(|| panic!("seq {seq} has ended"));
            let seqs = lane.events();
            assert!(!seqs.is_empty() && seqs.iter().is_sorted(), "the lane of {key}: {seqs:?}");
            assert!(seqs.iter().all(|&seq| event(seq).key == *key && seq <= self.last_seq));
            assert!(lane.waiting().all(|seq| event(seq).progress.is_none()), "P3: {key} is ahead");
            let leaders = lane.started().map(event).filter(|it| it.progress.is_some());
            let sizes = Vec::from_iter(leaders.map(Record::task_size));
            assert_eq!(sizes.iter().sum::<u64>(), lane.started().count() as u64, "tasks of {key}");
            assert!(sizes.len() <= 1 || lane.is_shared(), "P3: the tasks of {key} overlap");
            in_lanes += seqs.len();
        }
        for (seq, record) in self.events.iter() {
            if let Some(Stage::Joined(joined)) = record.marks().stage() {
                let has_it = self.event(joined).is_some_and(|it| it.marks().parts.contains(seq));
                assert!(has_it, "P1: the part {seq} has outlived its joined event");
            }
        }
        let expected = self.events.iter().filter(|(_, record)| record.is_in_lane()).count();
        assert_eq!(in_lanes, expected, "an event is in no lane");
    }
}
