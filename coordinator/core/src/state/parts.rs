//! The state, and what can be read from several of its parts together.

use std::collections::BTreeSet;

use keylane_model::{
    Fence, Seq, TenureId, Text, Time,
    plan::NO_URL_KEY,
    view::KeptView,
    wire::{Order, OutcomeFilter, Task},
};

use crate::{
    audit::Audit,
    charts::Charts,
    dedupe::{digests, ids::Dedupe},
    effect::{Address, Effect},
    groups::all::Groups,
    incidents::Incidents,
    lanes::{
        all::Lanes,
        chains::{Chain, Chains, Link},
        inputs::Inputs,
        marks::Stage,
        priorities::Priorities,
        record::{InputRef, Record},
    },
    leadership::Leadership,
    limits::all::Limits,
    outcomes::{
        dead_letters::DeadLetters,
        follow_ups::FollowUps,
        index::OutcomeIndex,
        keeping::{Ended, Keeping},
        reply_lists::ReplyLists,
        results::Results,
        unpublished::Unpublished,
    },
    pauses::Pauses,
    replays::{ledger::Ledger, standing},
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

    /// Whether a pause of its key or a broad one holds the event. That of a route is a limit's.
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

    /// The events to write to KEPT. Their outcomes are published, so their ends are committed.
    pub fn due_to_keep(&self) -> impl Iterator<Item = &Ended> {
        let published = self.unpublished().published().count;
        self.keeping().unstored().filter(move |ended| ended.number < published)
    }

    /// The event as a replay lists it, if it matches and its route's `keep` has not run out.
    pub fn kept_view(
        &self,
        (message, ended): (u64, &Ended),
        filter: &OutcomeFilter,
        now: Time,
    ) -> Option<KeptView> {
        let keep = self.routes().rules().routes.get(&ended.route)?.keep?;
        (ended.matches(filter) && now.since(ended.finished) <= keep).then(|| KeptView {
            event: standing::of_kept(self, ended),
            message,
            age: ended.record.age(ended.seq),
            outcome: ended.outcome,
        })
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

    /// Dead letters that a replay needs rendered again, each with its route's name, in the order in
    /// which they must be readmitted.
    pub fn recalled(&self) -> impl Iterator<Item = (InputRef, &str)> {
        let letters = self.dead_letters();
        let recalled = self.replays().queue().filter_map(|queued| {
            let letter =
                letters.get(queued.letter).filter(|_| letters.is_recalled(queued.letter))?;
            standing::needs_rendering(self, queued.letter, letter)
                .then_some((queued.letter, &letter.record))
        });
        recalled.map(|(seq, it)| (InputRef::of(seq, it), &**self.routes().name(it.route)))
    }

    /// The order that runs the event's latest dispatch, and the one that cancels it if that is due.
    pub(crate) fn orders(&self, seq: Seq) -> Option<(Effect, Option<Effect>)> {
        let record = self.lanes().event(seq)?;
        let progress = record.progress.as_ref()?;
        let to = self.address(progress.tenure)?;
        let (number, fence) = (progress.number, progress.last.fence);
        let cancel = progress.cancelling.then(|| Effect::Order {
            to: to.clone(),
            order: Order::Cancel { number, seq, fence },
            inputs: Vec::new(),
        });
        let rest = record.batch().iter().filter_map(|&seq| self.lanes().event(seq));
        let task = Task {
            attempt: progress.last.attempt,
            idempotent: progress.idempotent,
            grace: progress.grace,
            previous: progress.previous.filter(|_| progress.last.attempt > 1),
            batch: progress.batch.is_some(),
            batch_ids: Task::digest_ids(rest.map(|record| &*record.id)),
            ..self.plain_task(seq, record, number, fence)
        };
        let batch = record.batch().iter();
        let batch = batch.filter_map(|&seq| Some(InputRef::of(seq, self.lanes().event(seq)?)));
        let inputs = std::iter::once(InputRef::of(seq, record)).chain(batch).collect();
        Some((Effect::Order { to, order: Order::Run(Box::new(task)), inputs }, cancel))
    }

    /// The order that sends a link to its executor, or else takes it back.
    pub(crate) fn link_order(&self, chain: &Chain, link: &Link) -> Option<Effect> {
        let (to, &Link { seq, number, fence, after, .. }) = (self.address(chain.tenure)?, link);
        if chain.recalled {
            let order = Order::Recall { number, seq, fence };
            return Some(Effect::Order { to, order, inputs: Vec::new() });
        }
        let record = self.lanes().event(seq)?;
        let task = Task { after: Some(after), ..self.plain_task(seq, record, number, fence) };
        let inputs = vec![InputRef::of(seq, record)];
        Some(Effect::Order { to, order: Order::Run(Box::new(task)), inputs })
    }

    /// `None` once the tenure has lost its lease.
    fn address(&self, id: TenureId) -> Option<Address> {
        let tenure = self.tenures().get(id).filter(|it| it.revoked.is_none())?;
        let (pool, protocol) = (tenure.pool.clone(), tenure.offer.protocol);
        Some(Address { tenure: id, pool, slot: tenure.slot, protocol })
    }

    /// The first attempt of one idempotent event.
    fn plain_task(&self, seq: Seq, record: &Record, number: u64, fence: Fence) -> Task {
        let route = &self.routes()[record.route];
        Task {
            number,
            route: route.name.clone(),
            key: record.key.clone(),
            id: record.id.clone(),
            seq,
            attempt: 1,
            fence,
            idempotent: true,
            cause: record.lineage(seq, &route.name),
            member: record.details().member.clone(),
            tenant: record.tenant().cloned(),
            grace: None,
            keeps_result: route.rule.result,
            previous: None,
            batch: false,
            batch_ids: None,
            id_scope: record.details().id_scope.filter(|&scope| scope != NO_URL_KEY),
            after: None,
            inputs: Vec::new(),
        }
    }
}
