//! The way into the state machine.

use std::{collections::BTreeSet, time::Duration};

use keylane_model::{
    Digest, Fence, Member, ObjectRef, Rules, Seq, Step, TenureId, Text, Time,
    wire::{Author, Capacity, Command, Lease, Request, TaskResult},
};

use crate::{
    admission::{admit, arrival::Arrival},
    cap_reports::CapReports,
    charts::Point,
    controls::{commands, pauses, replay::Replies, reruns},
    decider::Decider,
    dedupe::{ids::DedupeFact, outlook::Outlook, seen::Seen},
    effect::Effect,
    fact::{EventFact, Fact},
    groups::{checks, reconcile},
    incidents::IncidentKind,
    lanes::{location::InputLocation, record::InputRef},
    leadership::{LeadershipFact, Position},
    outcomes::{
        dead_letters::DeadLetterFact,
        draft::DraftId,
        keeping::{Ended, KeepFact},
        unpublished::Published,
    },
    replays::replayer,
    rules::reload,
    scheduler::dispatch::Scheduler,
    segments::{
        all::SegmentFact,
        merges,
        segment::{Segment, SegmentEntry, Table},
        sizes, upkeep,
    },
    shedder::Shedder,
    state::State,
    survey::Holders,
    tasks::{grace, leases, links, lost_writes, tenures::TenureFact},
    views::Views,
};

/// A smaller step back of the clock is ignored, since correcting it takes a pass over the whole
/// state.
const LEAST_REWIND: Duration = Duration::from_secs(1);

/// The calling order is [`Core::set_time`], any inputs, [`Core::settle`], then
/// [`Core::take_decided`], whose effects must wait until its facts are committed.
pub struct Core {
    decider: Decider,
    scheduler: Scheduler,
    replays: Replies,
    /// The clock went back since the last [`Core::settle`].
    must_rewind: bool,
    /// The rules may have changed since the pools of groups' steps were rendered.
    has_stale_pools: bool,
    holds_checks: bool,
    shedder: Shedder,
    /// The rooms that the last survey found short.
    crowded: Vec<Holders>,
    /// The segments of ids that intake waits for, and that the broker no longer has.
    lost_segments: BTreeSet<u64>,
    outlook: Outlook,
    cap_reports: CapReports,
}

impl Core {
    /// Takes over from whoever led before, and repeats what they may not have sent.
    pub fn claim(state: State, coordinator: Text, now: Time) -> Self {
        let cap_reports = CapReports::new(&state);
        let must_rewind = state.now().since(now) > LEAST_REWIND;
        let mut decider = Decider::new(state, now);
        decider.record(LeadershipFact::Claimed { coordinator });
        // Starting from the clock keeps fences above those of a journal that was restored or lost.
        let fence = decider.state().tenures().fence().max(Fence(now.0));
        decider.record(TenureFact::FencesFrom(fence));
        for tenure in Vec::from_iter(decider.state().tenures().iter().map(|(id, _)| id)) {
            leases::resend(&mut decider, tenure, 0, Duration::ZERO);
        }
        reload::note_rules(&mut decider);
        replayer::track_routes(&mut decider);
        replayer::queue_replaying(&mut decider);
        let unpublished = Vec::from_iter(decider.state().unpublished().iter().cloned());
        let (first, location) =
            (decider.state().unpublished().published().count, InputLocation::Gone);
        let numbered = unpublished.into_iter().zip(first..);
        decider.emit(numbered.map(|(finished, number)| Effect::Finished {
            number,
            finished,
            location,
        }));
        Self {
            decider,
            scheduler: Scheduler::new(),
            replays: Replies::default(),
            must_rewind,
            has_stale_pools: true,
            holds_checks: false,
            shedder: Shedder::new(),
            crowded: Vec::new(),
            lost_segments: BTreeSet::new(),
            outlook: Outlook::default(),
            cap_reports,
        }
    }

    pub fn state(&self) -> &State {
        self.decider.state()
    }

    pub fn views(&self) -> Views<'_> {
        Views::new(
            self.state(),
            self.scheduler.schedule(),
            &self.crowded,
            &self.outlook,
            self.decider.now,
        )
    }

    /// Whether nothing is kept of tenants, limits or queues.
    #[cfg(test)]
    pub(crate) fn is_at_rest(&self) -> bool {
        self.scheduler.schedule().traffic.holds_nothing()
            && self.state().limits().allowances().is_empty()
            && self.state().tenants().by_name().is_empty()
    }

    pub fn set_time(&mut self, now: Time) {
        self.must_rewind |= self.decider.now.since(now) > LEAST_REWIND;
        self.decider.now = now;
    }

    /// When [`Core::settle`] next has something to do by itself.
    pub fn deadline(&self) -> Option<Time> {
        let now = self.decider.now;
        if self.shedder.is_sweeping() || self.must_rewind {
            return Some(now);
        }
        self.scheduler
            .deadline(self.state(), now)
            .into_iter()
            .chain(self.replays.deadline(self.state(), now))
            .chain(checks::deadline(self.state(), now).filter(|_| !self.holds_checks))
            .chain(self.state().pauses().first_to_end().map(|(at, _)| *at))
            .min()
    }

    /// Does all that is due. Call it before each commit, and again by [`Core::deadline`].
    pub fn settle(&mut self) {
        if std::mem::take(&mut self.must_rewind) {
            self.decider.record(Fact::Rewound);
            self.cap_reports.rewind();
            self.scheduler.review_all();
        }
        pauses::end_due(&mut self.decider);
        if self.decider.take_review() {
            self.scheduler.review_all();
        }
        self.replays.settle(&mut self.decider);
        self.scheduler.settle(&mut self.decider);
        self.shedder.step(&mut self.decider);
        upkeep::freeze(&mut self.decider);
    }

    pub fn decided(&self) -> &[Fact] {
        self.decider.decided()
    }

    pub fn has_effects(&self) -> bool {
        self.decider.has_effects()
    }

    pub fn take_decided(&mut self) -> (Vec<Fact>, Vec<Effect>) {
        self.replays.budget.taken = 0;
        self.decider.take_decided()
    }

    /// Replays stop joining a commit once they have added this much to it.
    pub fn limit_replays(&mut self, bytes: u64) {
        self.replays.budget.most = bytes;
    }

    pub fn configure(&mut self, rules: Rules, capacity: Capacity) {
        let routes = self.state().routes();
        if !routes.is_configured() || **routes.rules() != rules || routes.capacity() != capacity {
            reload::configure(&mut self.decider, rules, capacity);
            replayer::track_routes(&mut self.decider);
            links::recall_where(&mut self.decider, |_, _, _| true);
            self.has_stale_pools = true;
            self.scheduler.review_all();
        }
    }

    /// A coordinator's file was reloaded, which outdates the files that others loaded before.
    pub fn note_reload(&mut self) {
        self.decider.record(LeadershipFact::Reloaded);
    }

    /// A segment has this id. Call it for each of [`State::digests_of`] that one has, and then admit
    /// the arrival before the next [`Core::settle`].
    pub fn load_id(&mut self, entry: SegmentEntry) {
        let (digest, now) = (Digest(entry.key), self.decider.now);
        if self.state().dedupe().original(digest, now).is_none() {
            self.decider.record(DedupeFact::Loaded { digest, seen: Seen::of_entry(entry, now) });
        }
    }

    /// The table's frozen entries are stored. `segment` is `None` if all had expired.
    pub fn handle_sealed(&mut self, table: Table, segment: Option<Segment>) {
        self.decider.record(SegmentFact::Sealed { table, segment });
    }

    /// The segments to merge next. `unreadable` ones are left alone.
    pub fn next_merge(
        &self,
        table: Table,
        horizon: u64,
        unreadable: &BTreeSet<u64>,
    ) -> Option<&[Segment]> {
        let largest = sizes::largest_segment(self.state().routes().capacity());
        let bounds = merges::Bounds { room: upkeep::room(self.state(), table), largest, horizon };
        merges::next(self.state().segments().of(table), bounds, |it| !unreadable.contains(&it.name))
    }

    pub fn handle_merged(&mut self, table: Table, sources: Vec<u64>, segment: Option<Segment>) {
        upkeep::merged(&mut self.decider, table, sources, segment);
    }

    /// Drops the table's segments that have expired or do not fit.
    pub fn trim_segments(&mut self, table: Table, horizon: u64) {
        upkeep::trim(&mut self.decider, table, horizon);
    }

    /// Replaces the set of lost segments, which `forget --lost-ids` drops.
    pub fn note_lost_segments(&mut self, names: BTreeSet<u64>) {
        self.lost_segments = names;
    }

    /// Whether intake waits for ids that the broker no longer has.
    pub fn has_lost_ids(&self) -> bool {
        self.lost_segments.iter().any(|&name| self.state().segments().has(name))
    }

    /// Arrivals that share an object must be admitted within one commit.
    pub fn admit(&mut self, arrival: Arrival) {
        admit::admit(&mut self.decider, arrival);
    }

    /// Admits one of the state's follow-ups, reports or joins, rendered by the rules in force.
    pub fn admit_follow_up(&mut self, id: DraftId, arrival: Arrival) {
        // Something earlier in this commit may have freed the event, and only a review unmarks it.
        if let DraftId::Report { seq, .. } = id {
            self.scheduler.review(&mut self.decider, seq);
        }
        admit::admit_follow_up(&mut self.decider, id, arrival);
    }

    /// Admits one of [`State::letters_to_render`], rendered by the rules in force.
    pub fn readmit(&mut self, seq: Seq, arrival: Arrival) {
        self.replays.readmit(&mut self.decider, seq, arrival);
    }

    /// Takes each group's next steps whose `pool` is a template, with the pools that `pool_of`
    /// gives, and the checks that are due. The core takes all other steps by itself.
    /// Call it before each [`Core::settle`].
    pub fn take_templated_steps(
        &mut self,
        pool_of: impl Fn(&Member, Step) -> Result<Text, String>,
    ) {
        if std::mem::take(&mut self.has_stale_pools) {
            reconcile::render_pools_again(&mut self.decider, &pool_of);
        }
        while let Some((member, step)) = reconcile::next_templated_step(self.state()) {
            let pool = pool_of(&member, step).map(Some);
            reconcile::take_step(&mut self.decider, member, step, pool);
        }
        if !self.holds_checks {
            checks::take_due(&mut self.decider, pool_of);
        }
    }

    /// Begins no health check while the journal has no room for new work.
    pub fn hold_checks(&mut self, holds: bool) {
        self.holds_checks = holds;
    }

    pub fn handle_result(&mut self, tenure: TenureId, result: &TaskResult) {
        if let Some(key) = links::handle_result(&mut self.decider, tenure, result) {
            self.scheduler.note_quick(key);
        }
    }

    pub fn handle_lease(&mut self, lease: &Lease) {
        leases::handle_lease(&mut self.decider, lease);
    }

    /// This much time has passed since the tenure was revoked, by a clock that never steps.
    pub fn handle_grace(&mut self, tenure: TenureId, passed: Duration) {
        grace::handle_passed(&mut self.decider, tenure, passed);
    }

    /// CONTROL shows the lease as held, although the state has ended its tenure.
    pub fn handle_forgotten_lease(&mut self, lease: &Lease) {
        leases::handle_forgotten(&mut self.decider, lease);
    }

    /// A command that does not say who gave it.
    pub fn handle_command(&mut self, token: u64, command: Command) {
        self.handle_request(token, Request { command, author: Author::unknown(), run: token });
    }

    /// These ended events are in KEPT, or will never be.
    pub fn handle_kept(&mut self, seqs: Vec<Seq>) {
        self.decider.record(KeepFact::Released(seqs));
    }

    /// Answers the first replay that the state was asked for. `read` holds the first few of its events
    /// with their inputs stored, each `None` if it is lost; or else why none could be read.
    pub fn rerun(&mut self, token: u64, read: Result<Vec<Option<Ended>>, String>) {
        reruns::admit(&mut self.decider, token, read);
    }

    pub fn handle_request(&mut self, token: u64, request: Request) {
        commands::handle_request(
            &mut self.decider,
            &mut self.replays,
            &self.lost_segments,
            token,
            request,
        );
    }

    pub fn handle_read(&mut self, inbox: Position, control: Position) {
        let leadership = self.state().leadership();
        if (inbox, control) != (leadership.inbox(), leadership.control()) {
            self.decider.record(LeadershipFact::Read { inbox, control });
        }
    }

    /// The first `count` outcomes ever are in HISTORY, the last of them at `history_seq`.
    pub fn handle_published(&mut self, count: u64, history_seq: u64) {
        self.decider.record(Published { count, history_seq });
    }

    /// Each item of a new object in ASIDE is the input of all the events that are listed for it.
    pub fn handle_moved(&mut self, object: u64, items: Vec<Vec<Seq>>) {
        self.decider.record(EventFact::Moved { object, items });
    }

    /// Replaces what `status` says about who takes up the room that is short.
    pub fn note_crowded(&mut self, crowded: Vec<Holders>) {
        self.crowded = crowded;
    }

    /// Drops a dead letter to free its input's room, unless its replay has begun.
    pub fn evict(&mut self, seq: Seq) {
        let letters = self.state().dead_letters();
        if letters.get(seq).is_some() && !letters.is_replaying(seq) {
            self.decider.record(DeadLetterFact::Evicted(seq));
        }
    }

    /// An input was not where `input` says. Returns where it is now, or gives it up as lost.
    pub fn find_input(&mut self, input: &InputRef) -> Option<InputRef> {
        let found = InputRef::of(input.seq, self.state().input_owner(input.seq)?);
        if found.location == InputLocation::Gone {
            None
        } else if found.location == input.location {
            self.decider.record(EventFact::InputLost(input.seq));
            None
        } else {
            Some(found)
        }
    }

    pub fn notice(&mut self, kind: IncidentKind, detail: String) {
        self.decider.notice(kind, detail);
    }

    /// Reports lost writes and has every tenure ended. `lease` covers those that are not known.
    pub fn distrust(&mut self, detail: String, lease: Duration) {
        lost_writes::distrust(&mut self.decider, detail, lease);
    }

    /// No action from before the lost writes can still be running, so dispatch goes on.
    pub fn handle_recovered(&mut self) {
        self.decider.record(TenureFact::Recovered);
    }

    /// Has the next commit delete an object, unless an event refers to it.
    pub fn release(&mut self, object: ObjectRef) {
        self.decider.release([object]);
    }

    /// Starts nothing more, so that what is under way can be sent before a resignation.
    pub fn stop_dispatching(&mut self) {
        self.scheduler.stop();
    }

    /// Lets a standby claim at once.
    pub fn resign(&mut self) {
        self.decider.record(LeadershipFact::Resigned);
    }

    /// Adds one second's figures to the charts.
    pub fn chart(&mut self, point: Point) {
        self.decider.record(Fact::Charted(point));
    }

    /// Frees what has expired and reports caps that were hit. Call it about once a second.
    pub fn tidy(&mut self) {
        self.decider.record(Fact::Swept);
        self.scheduler.charge_running(self.decider.now);
        let now = self.decider.now;
        self.outlook.sample(now, self.decider.state().dedupe().added());
        self.cap_reports.report_due(&mut self.decider);
    }
}
