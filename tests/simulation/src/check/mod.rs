//! The checkers. They watch what the broker stores and what actions do, and keep their own record.
//!
//! `streams` feeds the others. `arrivals` traces each event to its routes, `intake` foretells its
//! fate, `dispatch` holds every task to its route's rules, `endings` wants a cause for whatever
//! happens to an event, `executors` watches leases and running actions, `groups` the members,
//! `storage` what is kept, and `progress` that all work ends. `limits`, `breakers`, `turns` and
//! `newer` hold flow control, `chains` the events that are sent ahead, and `gates` approvals, joins
//! and `on_stuck`. A failure's message begins with the promise or rule that was broken.

mod arrivals;
mod breakers;
mod chains;
mod dispatch;
mod endings;
mod executors;
mod gates;
mod groups;
mod intake;
mod limits;
mod newer;
mod progress;
mod storage;
mod streams;
mod turns;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use keylane_core::{
    Changes, DeadLetterFact, DedupeFact, Effect, EventFact, Fact, GroupFact, IncidentFact,
    IncidentKind, RouteFact, SegmentFact, State, TenureFact,
    journal::{Follower, Snapshot},
};
use keylane_model::{
    Cause, Fence, Member, RouteRule, Rules, Seq, TenureId, Text, Time, subjects::Asset,
    wire::Command,
};

use crate::broker::Broker;

/// A task, as its handler sees it.
#[derive(Clone)]
pub struct Action {
    pub route: Text,
    pub key: Text,
    pub id: Text,
    pub seq: Seq,
    pub fence: Fence,
    pub slot: u32,
    pub cause: Cause,
    pub member: Option<Member>,
    pub body: bytes::Bytes,
}

/// An event on one route.
#[derive(Clone, Debug, Default)]
struct Event {
    route: Text,
    key: Text,
    id: Text,
    pool: Text,
    member: Option<Member>,
    /// `None` for a group's step.
    origin: Option<arrivals::Origin>,
    depth: usize,
    received: Time,
    due: Option<Time>,
    /// Under `debounce`: when its burst began, and when it joined that.
    burst: Option<(Time, Time)>,
    tenant: Option<Text>,
    priority: i64,
    /// By the name of each limit that has `per`.
    limit_values: Vec<(Text, Text)>,
    /// It supersedes nothing.
    uncoalesced: bool,
    /// Of a part: its `on` and its name.
    part: Option<(u32, u32)>,
    /// Of a joined event.
    parts: Vec<Seq>,
    /// An operator has approved it, or `approve.when` was false.
    may_pass: bool,
    asked: Option<Time>,
    /// `on_stuck` has told of it since it last began to wait for an operator.
    reported: bool,

    /// Set once it has been dispatched, alone or in a batch.
    shared: Option<bool>,
    batch: Vec<Seq>,
    /// Of its latest dispatch, until an operator settles that.
    fence: Option<Fence>,
    running: bool,
    /// It is held, and its executor has not said that its action is over.
    may_still_run: bool,
    reported_late: bool,
    started_under: Vec<limits::Allowance>,
    /// Its action was told to stop: by an operator, or for a newer event.
    cancelling: bool,
    interrupted: bool,
    /// Of its latest action that began.
    last_started: Fence,
    /// An action may have run for it.
    touched: bool,
    stuck: bool,
    is_replay: bool,
    /// An operator has told it to run again, so it may do that past its expiry.
    forced: bool,
    /// It may run although its key has a newer one: it was kept for its route's turn, or an operator
    /// asked for it.
    may_be_older: bool,
    failures: u32,
    /// Its last failure came in an outage, and spent no attempt.
    excused: bool,
    not_before: Time,
    ended: bool,
}

#[derive(Clone, Debug)]
struct Dispatch {
    seq: Seq,
    tenure: TenureId,
    idempotent: bool,
    grace: Option<Duration>,
    at: Duration,
    slot: u32,
    started: bool,
    succeeded: bool,
    /// An operator vouched that it is over.
    waived: bool,
}

/// A tenure, as the journal has it.
struct Seat {
    pool: Text,
    slot: u32,
    room: u32,
    routes: Vec<Text>,
    running: u32,
    /// It was revoked, and its tasks have their grace.
    in_grace: bool,
}

struct Replica(Follower);

impl Default for Replica {
    fn default() -> Self {
        Self(Follower::new(State::default(), 0, Duration::ZERO))
    }
}

#[derive(Default)]
pub struct Checker {
    /// The journal's facts, applied. It is compared with others, and names routes and places.
    pub state: State,
    pub reached: BTreeSet<&'static str>,
    /// Coordinators that were told to stop, and so dispatch nothing.
    pub resigning: BTreeSet<String>,

    tracing: bool,
    /// The world's time, and what it was when JOURNAL last grew.
    clock: Duration,
    committed_at: Duration,
    has_lost_writes: bool,
    /// Every entry, trimmed or not, and a standby that has read them up to the last snapshot.
    journal: Vec<bytes::Bytes>,
    replica: Replica,
    snapshot: Option<Snapshot>,

    writer: u64,
    deposed: BTreeSet<u64>,
    partial: Vec<u8>,
    /// The leader's wall clock.
    now: Time,
    rules: Rules,
    /// Removed ones too.
    routes: BTreeMap<Text, RouteRule>,
    /// Stored commands that are not yet carried out, and those that are.
    commands: BTreeMap<u64, Command>,
    obeyed: BTreeSet<u64>,
    /// The commands of the commit being read.
    obeying: Vec<Command>,
    paused_keys: BTreeSet<Text>,
    paused_routes: BTreeSet<Text>,

    /// By seq, from 1.
    events: Vec<Event>,
    /// Unfinished events by key, a group's steps included.
    lanes: BTreeMap<Text, Vec<Seq>>,
    /// The parts that have neither ended nor been joined.
    open_parts: BTreeSet<Seq>,
    dispatches: BTreeMap<Fence, Dispatch>,
    seats: BTreeMap<TenureId, Seat>,
    /// A tenant may still be paying for such a task after a reload.
    longest_task: Duration,

    arrivals: arrivals::Arrivals,
    intake: intake::Intake,
    places: dispatch::Places,
    starts: limits::Starts,
    breakers: breakers::Breakers,
    chains: chains::Chains,
    turns: turns::Turns,
    weights: BTreeMap<Text, u32>,
    /// The event with which each tenant last came, when it had no other.
    tenants_first: BTreeMap<Option<Text>, Seq>,
    outcomes: endings::Outcomes,
    executors: executors::Executors,
    group: groups::Group,
    progress: progress::Progress,
}

impl Checker {
    pub fn new(tracing: bool) -> Self {
        Self { tracing, ..Self::default() }
    }

    pub fn admitted(&self) -> u64 {
        self.state.lanes().last_seq().0
    }

    fn reach(&mut self, turn: &'static str) {
        self.reached.insert(turn);
    }

    fn trace(&self, line: std::fmt::Arguments) {
        if self.tracing {
            println!("{:>8.3} {:.330}", self.clock.as_secs_f64(), line.to_string());
        }
    }

    fn event(&self, seq: Seq) -> &Event {
        &self.events[seq.0 as usize - 1]
    }

    fn event_mut(&mut self, seq: Seq) -> &mut Event {
        &mut self.events[seq.0 as usize - 1]
    }

    fn unfinished(&self) -> impl Iterator<Item = (Seq, &Event)> {
        self.lanes.values().flatten().map(|&seq| (seq, self.event(seq)))
    }

    fn dedupe_window(&self, route: &str) -> Duration {
        self.routes[route].dedupe_window.unwrap_or(self.rules.dedupe_window)
    }

    /// `facts` are the rest of a commit, from the one to check.
    fn committed(&mut self, facts: &[Fact]) {
        let (fact, mut ended) = (&facts[0], Vec::new());
        match fact {
            Fact::Timed(now) => self.set_time(*now),
            Fact::Tenure(TenureFact::FencesFrom(fence)) => {
                let highest = self.dispatches.keys().next_back();
                assert!(highest <= Some(fence), "P6: a claim lowered the fence");
                self.turns = Default::default();
            }
            Fact::Configured { rules, .. } => self.configure(rules),
            Fact::Incident(IncidentFact::Noticed { kind, detail }) => {
                assert!(*kind != IncidentKind::WritesLost, "false alarm of lost writes: {detail}");
                self.reached.insert(kind.as_str());
            }
            Fact::Event(EventFact::InputLost(seq)) => {
                panic!("storage: the input of seq {seq} was given up")
            }
            Fact::Dedupe(DedupeFact::Handled { nonce }) => self.obey(*nonce),
            Fact::Dedupe(DedupeFact::Loaded { .. }) => self.reach("id recalled"),
            Fact::Segment(SegmentFact::Merged { .. }) => self.reach("merged"),
            Fact::Event(EventFact::Admitted(_)) | Fact::Event(EventFact::TurnedAway(..)) => {
                ended = self.arrived(facts)
            }
            Fact::Tenure(TenureFact::Joined { tenure, pool, slot, offer, .. }) => {
                let (pool, slot, routes) = (pool.clone(), *slot, offer.routes.to_vec());
                let taken = self
                    .seats
                    .values()
                    .any(|it| it.pool == pool && it.slot == slot && !it.in_grace);
                assert!(!taken, "P5: two tenures have slot {slot} of {pool}");
                self.seats.insert(
                    *tenure,
                    Seat { pool, slot, room: offer.room, routes, running: 0, in_grace: false },
                );
            }
            Fact::Tenure(TenureFact::Offered { tenure, offer }) => {
                let seat = self.seats.get_mut(tenure).expect("P5: an offer without a tenure");
                (seat.room, seat.routes) = (offer.room, offer.routes.to_vec());
            }
            Fact::Tenure(TenureFact::Revoked { tenure, .. }) => {
                let seat = self.seats.get_mut(tenure).expect("P5: a grace without a tenure");
                (seat.room, seat.in_grace) = (0, true);
            }
            Fact::Tenure(TenureFact::Left(tenure)) => {
                let running = self.seats.remove(tenure).map(|seat| seat.running);
                assert!(
                    self.executors.has_ended(*tenure),
                    "P5: tenure {tenure} still has its lease"
                );
                assert_eq!(running, Some(0), "P1: tenure {tenure} left with tasks");
            }
            Fact::Event(EventFact::Dispatched { seq, tenure, batch }) => {
                self.dispatched(*seq, *tenure, *batch)
            }
            Fact::Chain(fact) => self.chain_changed(fact),
            Fact::Event(EventFact::Returned { seq, how, .. }) => self.returned(*seq, *how),
            Fact::Event(EventFact::Cancelling(seq)) => self.event_mut(*seq).cancelling = true,
            Fact::Event(EventFact::Interrupting(seq)) => self.interrupting(*seq),
            Fact::Event(EventFact::Marked(seq, marks)) => self.marked(*seq, marks),
            Fact::Event(EventFact::Retried(seq)) => self.retried(*seq),
            Fact::Event(EventFact::Ended(seq, ending)) => ended = self.ended(*seq, ending.reason),
            Fact::Event(EventFact::KeyPaused { key, paused }) => {
                set_paused(&mut self.paused_keys, key, *paused);
            }
            Fact::Route(RouteFact::Paused { route, paused }) => {
                set_paused(&mut self.paused_routes, route, *paused);
            }
            Fact::Event(EventFact::Turned { turn, .. }) => {
                turn.kept.into_iter().for_each(|seq| self.event_mut(seq).may_be_older = true);
            }
            Fact::DeadLetter(DeadLetterFact::Cleared(seq)) => {
                self.intake.note_cleared(self.outcomes.of(*seq));
            }
            Fact::Group(GroupFact::Resumed { .. }) => self.group.resumed(),
            Fact::Group(GroupFact::Healing { index, .. }) => {
                self.group.healing(*index);
                self.reach("healed");
            }
            Fact::Group(GroupFact::Disproved { back, .. }) => self.group.disproved(back),
            Fact::Group(GroupFact::Halted { .. }) => self.group.gave_up(),
            Fact::Group(GroupFact::RolledBack { .. }) => {
                self.group.rolled_back();
                self.reach("rolled back");
            }
            Fact::Group(GroupFact::Judged { is_withheld: true, .. }) => {
                self.reach("healing withheld")
            }
            Fact::Group(GroupFact::Settled { .. }) => self.group.settled(),
            _ => {}
        }
        let (mut changes, queued) = (Changes::default(), self.state.follow_ups().len());
        let first = self.state.drafts().next();
        self.state.apply(fact, &mut changes);
        if let Some(taken) = first.filter(|_| self.state.follow_ups().len() < queued) {
            self.follow_up_taken(&taken);
        }
        if let Fact::Rewound = fact {
            self.rewound();
        }
        if let Fact::Event(EventFact::Parked { seq, .. }) = fact {
            self.parked(*seq);
        }
        let finished = changes.effects.into_iter().filter_map(|effect| match effect {
            Effect::Finished { finished, .. } => Some(finished),
            _ => None,
        });
        self.outcomes.recorded(&ended, finished.collect());
    }

    fn commit_ended(&mut self, broker: &Broker) {
        self.obeying.clear();
        self.state.check();
        self.arrivals.owes_nothing(self.state.follow_ups().len());
        self.group.agrees_with(&self.state);
        self.breakers_agree();
        self.weights_agree();
        self.chains_are_allowed();
        self.nothing_is_stuck_in_silence();
        // A journal that is short of room keeps the rest for the commits that free it.
        let journal = broker.stream(Asset::Journal);
        let has_room = journal.bytes < journal.cap() / 2;
        if has_room && !self.resigning.contains(&**self.state.leadership().coordinator()) {
            self.nothing_waits_needlessly();
            self.nothing_outdated_runs_on();
            self.chains_give_way();
        }
        self.note_who_is_ready();
    }

    fn set_time(&mut self, now: Time) {
        if now < self.now {
            // Timers go by this clock, so what they measured means nothing now.
            self.places.last_ends.clear();
            self.starts.clear();
            self.breakers.forget_times();
            self.turns = Default::default();
            self.intake.rewind(self.now);
        }
        self.now = now;
        self.intake.expire(now);
    }

    /// The waits start again from the new time, and the state says how.
    fn rewound(&mut self) {
        self.reach("rewound");
        for (seq, record) in self.state.lanes().events().iter() {
            let (event, details) = (&mut self.events[seq.0 as usize - 1], record.details());
            (event.received, event.due) = (record.received, details.delayed_until);
            event.burst = details.burst.map(|burst| burst.began).zip(details.quiet_from);
            event.not_before = Time::default();
            event.asked = record.marks().asked();
        }
    }

    fn configure(&mut self, rules: &Rules) {
        let before = BTreeMap::from_iter(self.starts.keys().map(|it| (it.clone(), self.size(it))));
        for (name, rule) in &rules.routes {
            if self.routes.insert(name.clone(), rule.clone()).as_ref() != Some(rule) {
                // A reload may shorten a backoff.
                let own = self.events.iter_mut().filter(|event| event.route == *name);
                own.for_each(|event| event.not_before = Time::default());
                self.places.last_ends.clear();
            }
        }
        for (name, group) in &rules.groups {
            for (step, run) in group.runs() {
                let rule = RouteRule { run: run.clone(), ..RouteRule::default() };
                self.routes.insert(step.route(name), rule);
            }
            self.group.configure(group);
        }
        self.rules = rules.clone();
        self.arrivals.rules.push(rules.clone());
        for (allowance, old) in before {
            let new = self.size(&allowance);
            if (new.rate, new.burst) != (old.rate, old.burst) {
                self.starts.remove(&allowance);
            }
        }
        self.note_removed_breakers();
        self.turns = Default::default();
    }

    fn obey(&mut self, nonce: u64) {
        assert!(!self.obeyed.contains(&nonce), "P2: a command was carried out twice");
        // Any other is a body's, which a replay takes in again.
        let Some(command) = self.commands.remove(&nonce) else { return };
        self.obeyed.insert(nonce);
        match &command {
            Command::Forget { key } => self.intake.forget(key),
            Command::ResetLimit { name } => self.breakers.reset(name),
            Command::Group { command, .. } => self.group.command(command),
            _ => {}
        }
        self.obeying.push(command);
    }
}

fn set_paused(set: &mut BTreeSet<Text>, name: &Text, paused: bool) {
    if paused {
        set.insert(name.clone());
    } else {
        set.remove(name);
    }
}
