//! The state, and what can be read from several of its parts together.

use std::collections::BTreeSet;

use keylane_model::{Seq, Text, Time};

use crate::{
    audit::Audit,
    charts::Charts,
    dedupe::{digests, ids::Dedupe},
    groups::all::Groups,
    incidents::Incidents,
    lanes::{
        all::Lanes, chains::Chains, inputs::Inputs, marks::Stage, priorities::Priorities,
        record::Record,
    },
    leadership::Leadership,
    limits::all::Limits,
    outcomes::{
        dead_letters::DeadLetters, follow_ups::FollowUps, index::OutcomeIndex, keeping::Keeping,
        reply_lists::ReplyLists, results::Results, unpublished::Unpublished,
    },
    pauses::Pauses,
    replays::ledger::Ledger,
    rules::{memory::Memory, routes::Routes},
    segments::all::Segments,
    tasks::tenures::Tenures,
    tenants::Tenants,
};

/// Cloning is cheap, because whatever can grow large is copied only on write.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub(super) parts: Parts,
    pub(super) inputs: Inputs,
    pub(super) priorities: Priorities,
}

/// What a snapshot holds. [`State::restore`] makes a state of it.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    pub now: Time,
    pub leadership: Leadership,
    pub routes: Routes,
    pub memory: Memory,
    pub dedupe: Dedupe,
    pub lanes: Lanes,
    pub chains: Chains,
    pub tenures: Tenures,
    pub unpublished: Unpublished,
    pub follow_ups: FollowUps,
    pub dead_letters: DeadLetters,
    pub groups: Groups,
    pub incidents: Incidents,
    pub replays: Ledger,
    pub limits: Limits,
    pub tenants: Tenants,
    pub results: Results,
    pub reply_lists: ReplyLists,
    pub segments: Segments,
    pub outcome_index: OutcomeIndex,
    pub audit: Audit,
    pub pauses: Pauses,
    pub keeping: Keeping,
    pub charts: Charts,
}

macro_rules! readers {
    ($($name:ident: $part:ty),*) => {$(
        pub fn $name(&self) -> &$part {
            &self.parts.$name
        }
    )*};
}

impl State {
    readers!(
        limits: Limits,
        tenants: Tenants,
        leadership: Leadership,
        routes: Routes,
        memory: Memory,
        dedupe: Dedupe,
        lanes: Lanes,
        chains: Chains,
        tenures: Tenures,
        unpublished: Unpublished,
        follow_ups: FollowUps,
        dead_letters: DeadLetters,
        groups: Groups,
        incidents: Incidents,
        replays: Ledger,
        results: Results,
        reply_lists: ReplyLists,
        segments: Segments,
        outcome_index: OutcomeIndex,
        audit: Audit,
        pauses: Pauses,
        keeping: Keeping,
        charts: Charts
    );

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    /// The highest priority in the key's lane.
    pub fn priority_of(&self, key: &str) -> i64 {
        self.priorities.of_lane(key, self.lanes())
    }

    /// The time of the latest fact.
    pub fn now(&self) -> Time {
        self.parts.now
    }

    /// Whether so many events wait that no more may be admitted.
    pub fn is_full(&self) -> bool {
        let outcomes = self.results().bytes() + self.reply_lists().weight();
        self.lanes().weight() + self.limits().weight() + outcomes
            >= self.routes().capacity().waiting_bytes
    }

    /// The unfinished event, dead letter, follow-up or event to be kept that needs this input.
    pub fn input_owner(&self, seq: Seq) -> Option<&Record> {
        (self.lanes().event(seq))
            .or_else(|| Some(&self.dead_letters().get(seq)?.record))
            .or_else(|| self.follow_ups().original(seq))
            .or_else(|| self.keeping().record(seq))
    }

    /// Whether a pause of its key or a broad one holds the event. A paused route is not covered:
    /// its own limit holds it back.
    pub(crate) fn is_paused(&self, record: &Record) -> bool {
        self.lanes().is_paused(&record.key)
            || self.pauses().holding(record, self.routes()).next().is_some()
    }

    /// The unfinished events that have this id, or were split or joined from what had it.
    pub(crate) fn events_named(&self, id: &str) -> impl Iterator<Item = Seq> {
        let digests = self.routes().iter().map(|route| digests::of_id(&route.name, id, None));
        let own = digests.filter_map(|digest| self.dedupe().unfinished(digest));
        let others = self.lanes().known_as(id).filter(|(_, record)| {
            &*record.id == id
                || (record.message_id() == Some(id) && self.routes()[record.route].has_split)
        });
        let named = own.chain(others.map(|(seq, _)| seq)).flat_map(|seq| {
            match self.lanes().event(seq).and_then(|record| record.marks().stage()) {
                Some(Stage::Joined(joined)) => [seq, joined],
                Some(Stage::Open(_) | Stage::Complete(_)) | None => [seq; 2],
            }
        });
        BTreeSet::from_iter(named).into_iter()
    }

    /// What the route's `pool` template gave counts only while that is a template.
    pub fn pool_of<'a>(&'a self, record: &'a Record) -> &'a Text {
        let route = &self.routes()[record.route];
        let rendered = record.details().pool.as_ref();
        rendered.filter(|_| *route.pool != *route.rule.run.pool).unwrap_or(&route.pool)
    }

    /// The first INBOX message that is still needed. The last one read stays too, so that a later
    /// reader can tell whether the stream is still the same.
    pub fn inbox_floor(&self) -> u64 {
        let read = self.leadership().inbox().seq;
        self.inputs.in_inbox().next().map_or(read, |(message, _)| read.min(message))
    }
}
