//! All that the reference remembers. It forgets nothing, and a takeover only levels tenants' turns.

use std::{collections::BTreeMap, time::Duration};

use keylane_model::{Reason, RouteRule, Rules, Text, Time, wire::Target};

use crate::{
    config::EXECUTORS,
    words::{End, Message},
};

#[derive(Default)]
pub struct Reference {
    pub now: Time,
    /// Every config so far. The last is in force.
    pub configs: Vec<Rules>,
    /// The room of each executor that is there.
    pub rooms: [Option<u32>; EXECUTORS.len()],
    pub(super) paused: Vec<Target>,
    /// Every event so far. The one with the seq N is at N - 1.
    pub(super) events: Vec<Event>,
    /// What is unfinished, in the order of arrival. The jobs of one key are its lane.
    pub(super) jobs: Vec<Job>,
    /// The parts that wait for others, each with the time at which its join opened.
    pub(super) open_parts: Vec<(u64, Time)>,
    /// By the id of each joined message: its route, and the parts that have yet to end with it.
    pub(super) joined: BTreeMap<String, (String, Vec<u64>)>,
    /// By the id of each report: the key that is stuck.
    pub(super) reports: BTreeMap<String, String>,
    pub(super) dispatches: Vec<Dispatch>,
    pub(super) breakers: BTreeMap<Allowance, Breaker>,
    /// The starts that went to a lower priority while a higher one could have had them.
    pub(super) starts_out_of_turn: usize,
    /// The follow-ups that are still to arrive, each with the length of its chain.
    pub(super) follow_ups: Vec<(Message, u32)>,
    /// What the commit under way must hold.
    pub(super) ends: Vec<End>,
    pub(super) stops: Vec<u64>,
}

/// What is counted apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowance {
    Route(Text),
    Whole(Text),
    /// `None` is shared by the events that were admitted with no value.
    Value(Text, Option<u8>),
}

#[derive(Clone, Debug, Default)]
pub struct Breaker {
    /// The key of each retryable failure in a row.
    pub failed: Vec<String>,
    /// It is open while there are any. Each is a failure, and the pause that it asked for.
    pub pauses: Vec<(Moment, Option<Duration>)>,
    /// The first seq of the job that is testing the target.
    pub probe: Option<u64>,
    pub ramp: Option<usize>,
}

/// A time, and the index of the config that was in force.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub time: Time,
    /// The same, but if the clock was put back since, as far back as that.
    pub earliest: Time,
    pub config: usize,
}

/// A wait that may end at `earliest`, and must end by `latest`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub earliest: Time,
    pub latest: Time,
}

impl Span {
    pub fn exactly(time: Time) -> Self {
        Self { earliest: time, latest: time }
    }
}

/// A message, or one element of it, on one route.
#[derive(Clone, Debug)]
pub struct Event {
    pub seq: u64,
    /// Its seq, or for a replay the age of its letter.
    pub age: u64,
    pub route: String,
    pub key: String,
    pub id: String,
    pub message: Message,
    /// Its index in a `split`.
    pub part: Option<usize>,
    /// The follow-ups in a row that led to it.
    pub depth: u32,
    pub arrived: Moment,
    /// What it was given on arrival, by the rules of that time.
    pub version: Option<u8>,
    pub value: Option<u8>,
    pub delay: Option<Duration>,
    pub tenant: Option<u8>,
    pub priority: i64,
    /// Under `join`: its `on`, if the rule has one, and which part it is.
    pub slot: Option<(Option<u8>, u8)>,
    pub needs_no_approval: bool,
    /// Its value under each of its limits that had `per`.
    pub values: Vec<(Text, u8)>,
    /// When the burst that it belongs to began. A replay that is in no burst has none.
    pub burst: Option<Span>,
    /// The checks on arrival that took note of it.
    pub noted: Noted,
    pub joined_lane: bool,
    /// It was replayed behind a newer event, so it neither supersedes nor is superseded.
    pub out_of_turn: bool,
    pub ended: Option<Ended>,
    pub is_dead_letter: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Noted {
    pub id: bool,
    pub version: bool,
    pub value: bool,
    pub write: Option<Write>,
}

/// What `contention` made of an event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Plain,
    Conflict,
    Refused,
}

#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub at: Moment,
    pub reason: Option<Reason>,
    /// The first seq of its job.
    pub job: u64,
    pub had_started: bool,
}

/// One event in its lane, or the events of a batch that has started.
#[derive(Clone, Debug)]
pub struct Job {
    pub route: String,
    pub key: String,
    pub seqs: Vec<u64>,
    pub phase: Phase,
    pub attempts: u32,
    pub failures: u32,
    pub losses: u32,
    /// It was sent to an executor, even if that handed it back.
    pub dispatched: bool,
    /// It has started under an exclusive lock, which it may keep through a reload.
    pub was_exclusive: bool,
    /// What the rule said at its latest start.
    pub idempotent: bool,
    /// Its action was told to stop, and it then ends for this reason.
    pub stopped: Option<Reason>,
    /// Why it cannot run at all, if it is in its lane only to block it.
    pub flaw: Option<Reason>,
    /// What its latest start counts against.
    pub started_under: Vec<Allowance>,
    /// Its executor was lost, and a result of that attempt would still count.
    pub may_report: bool,
    /// If its tenant had nothing else when it came: the tenant of each start that has passed it.
    pub passed_by: Option<Vec<Option<u8>>>,
    /// An operator asked for one more attempt, which neither `expire` nor `coalesce` undoes.
    pub insisted: bool,
    /// It is left in its lane although a newer event has come, so that its route does not starve.
    pub spared: bool,
    /// The seq from which its route has had an event waiting on the key without starting one.
    pub waiting_since: u64,
    /// Since when it awaits approval.
    pub asked: Option<Time>,
    pub approved: bool,
    /// Why it is stuck, if `on_stuck` has said so.
    pub reported: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub enum Phase {
    Waiting,
    Backoff {
        since: Moment,
        /// The least and the most that the receiver or a breaker adds.
        asked: [Duration; 2],
    },
    Running {
        executor: usize,
    },
    Held {
        may_still_run: bool,
    },
    /// It would have died on arrival, and blocks its key once its turn has come.
    Unfit,
    Blocked,
}

#[derive(Clone, Debug)]
pub struct Dispatch {
    pub key: String,
    pub at: Moment,
    pub executor: usize,
    pub pinned: bool,
    pub under: Vec<Allowance>,
}

/// Whether a newer event takes the place of one that waits.
pub fn folds(rule: &RouteRule) -> bool {
    rule.coalesce || rule.debounce.is_some() || rule.interrupt
}

impl Job {
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    /// Whether it waits for an attempt, its first or a further one.
    pub fn waits(&self) -> bool {
        matches!(self.phase, Phase::Waiting | Phase::Backoff { .. })
    }
}

impl Reference {
    pub(super) fn moment(&self) -> Moment {
        Moment { time: self.now, earliest: self.now, config: self.configs.len() - 1 }
    }

    pub(super) fn config(&self) -> &Rules {
        self.configs.last().unwrap()
    }

    /// The rule in force, or the last that a route had before it was removed.
    pub(super) fn rule(&self, route: &str) -> &RouteRule {
        self.configs.iter().rev().find_map(|config| config.routes.get(route)).unwrap()
    }

    /// A wait that began at `since` ends as the rule in force says, but a reload need not lengthen it.
    /// `pause` gives the shortest and the longest that a rule allows.
    pub(super) fn wait(
        &self,
        route: &str,
        since: Moment,
        pause: impl Fn(&RouteRule) -> [Duration; 2],
    ) -> Span {
        // A route that was gone by then still had its last rules.
        let from =
            self.configs[..=since.config].iter().rposition(|it| it.routes.contains_key(route));
        let rules = self.configs[from.unwrap_or(0)..].iter().filter_map(|it| it.routes.get(route));
        let [shortest, longest] = pause(self.rule(route));
        let shortest = rules.map(|rule| pause(rule)[0]).fold(shortest, Duration::min);
        Span { earliest: since.earliest + shortest, latest: since.time + longest }
    }

    pub(super) fn event(&self, seq: u64) -> &Event {
        &self.events[seq as usize - 1]
    }

    pub(super) fn event_mut(&mut self, seq: u64) -> &mut Event {
        &mut self.events[seq as usize - 1]
    }

    /// The event by which a job is known.
    pub(super) fn first(&self, job: &Job) -> &Event {
        self.event(job.seqs[0])
    }

    /// Every event that the route has had on the key.
    pub(super) fn history<'a>(
        &'a self,
        route: &'a str,
        key: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a Event> {
        self.events.iter().filter(move |event| event.route == route && event.key == key)
    }

    pub(super) fn lane<'a>(&'a self, key: &'a str) -> impl DoubleEndedIterator<Item = &'a Job> {
        self.jobs.iter().filter(move |job| job.key == key)
    }

    pub(super) fn ahead<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Job> {
        self.lane(&job.key).filter(|other| other.seqs[0] < job.seqs[0])
    }

    pub(super) fn behind<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Job> {
        self.lane(&job.key).filter(|other| other.seqs[0] > job.seqs[0])
    }

    /// The index of the job that begins with this seq.
    pub(super) fn find(&self, seq: u64) -> Option<usize> {
        self.jobs.iter().position(|job| job.seqs[0] == seq)
    }
}
