//! When a job starts. Each rule says by itself whether it lets the job go, and the strictest counts.

use std::time::Duration;

use keylane_model::{RunRule, Time, wire::Target};

use super::state::{Job, Phase, Reference, Span};
use crate::config::EXECUTORS;

/// Whether a rule lets a job start now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leave {
    No,
    /// The manual allows both.
    May,
    Yes,
}

impl From<bool> for Leave {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

/// After this many lost executors a job runs beside no other such, and after more beside nothing.
pub const SUSPECT_LOSSES: u32 = 2;

impl Reference {
    /// The strictest answer for a job that waits, and the rule that gave it.
    pub(super) fn leave(&self, job: &Job) -> (Leave, &'static str) {
        let ready = self.readiness(job);
        if ready.0 == Leave::No {
            return ready;
        }
        let answer = ready.min(self.limits(job)).min((self.room(job), "room"));
        if answer.0 == Leave::Yes && self.may_yield(job, 3) { (Leave::May, "") } else { answer }
    }

    /// The same, apart from its limits and from room.
    pub(super) fn readiness(&self, job: &Job) -> (Leave, &'static str) {
        let first_only = |span| if job.dispatched { Leave::Yes } else { self.after(span) };
        let answers = [
            (self.config().routes.contains_key(&*job.route).into(), "its route is gone"),
            (self.is_not_paused(job).into(), "pause"),
            (self.lock(job), "its lane"),
            ((!self.needs_approval(job)).into(), "it is not approved"),
            (self.after(self.backoff(job)), "backoff"),
            (first_only(self.delay(job)), "delay"),
            (first_only(self.debounce(job)), "debounce"),
            (first_only(self.cooldown(job)), "cooldown"),
            (self.batch_wait(job), "batch.wait"),
        ];
        answers.into_iter().min().unwrap()
    }

    pub(super) fn after(&self, span: Span) -> Leave {
        if self.now >= span.latest {
            Leave::Yes
        } else if self.now >= span.earliest {
            Leave::May
        } else {
            Leave::No
        }
    }

    fn is_not_paused(&self, job: &Job) -> bool {
        let targets =
            [Target::Key(job.key.as_str().into()), Target::Route(job.route.as_str().into())];
        !targets.iter().any(|target| self.paused.contains(target))
    }

    /// Jobs start in order, and only shared ones overlap.
    pub(super) fn lock(&self, job: &Job) -> Leave {
        let is_shared = |job: &Job| self.rule(&job.route).shared;
        let strictly = |job: &Job| is_shared(job) && !job.was_exclusive;
        let ran_shared = |job: &Job| is_shared(job) || !job.was_exclusive;
        if self.fits_in_lane(job, strictly, strictly) {
            Leave::Yes
        } else {
            Leave::from(self.fits_in_lane(job, is_shared, ran_shared)).min(Leave::May)
        }
    }

    fn fits_in_lane(
        &self,
        job: &Job,
        shared: impl Fn(&Job) -> bool,
        runs_shared: impl Fn(&Job) -> bool,
    ) -> bool {
        let stops_key = |other: &Job| matches!(other.phase, Phase::Blocked | Phase::Held { .. });
        // One that started as shared may still count as that, behind a first that is shared.
        let is_first = |other: &Job| self.ahead(other).next().is_none();
        let runs_beside =
            |other: &Job| if is_first(other) { shared(other) } else { runs_shared(other) };
        let passes = |other: &Job| {
            other.dispatched && runs_beside(other) && (job.dispatched || !stops_key(other))
        };
        let under_way =
            |other: &&Job| matches!(other.phase, Phase::Running { .. } | Phase::Held { .. });
        self.ahead(job).all(|other| shared(job) && passes(other))
            && self.behind(job).filter(under_way).all(|other| shared(job) && runs_shared(other))
    }

    fn backoff(&self, job: &Job) -> Span {
        let Phase::Backoff { since, asked } = job.phase else { return Span::default() };
        self.wait(&job.route, since, |rule| {
            let [shortest, longest] = pauses(&rule.run, job.failures);
            [shortest.max(asked[0]), longest.max(asked[1])]
        })
    }

    pub(super) fn delay(&self, job: &Job) -> Span {
        let event = self.first(job);
        event
            .delay
            .map_or(Span::default(), |delay| self.wait(&job.route, event.arrived, |_| [delay; 2]))
    }

    pub(super) fn debounce(&self, job: &Job) -> Span {
        let event = self.first(job);
        let (Some(rule), Some(began)) = (self.rule(&job.route).debounce, event.burst) else {
            return Span::default();
        };
        let end = |arrived: Time, began: Time| {
            (arrived + rule.quiet).min(began + rule.max.unwrap_or(Duration::MAX))
        };
        Span {
            earliest: end(event.arrived.earliest, began.earliest),
            latest: end(event.arrived.time, began.latest),
        }
    }

    fn cooldown(&self, job: &Job) -> Span {
        let ends = self.history(&job.route, &job.key).filter_map(|event| event.ended);
        let last = ends.filter(|ended| ended.had_started).max_by_key(|ended| ended.at.earliest);
        last.map_or(Span::default(), |last| {
            self.wait(&job.route, last.at, |rule| [rule.cooldown.unwrap_or_default(); 2])
        })
    }

    /// A batch waits only while it can still grow.
    fn batch_wait(&self, job: &Job) -> Leave {
        let Some(batch) = self.rule(&job.route).batch.filter(|_| !job.dispatched) else {
            return Leave::Yes;
        };
        let size = batch.size as usize;
        let in_a_row =
            self.behind(job).take_while(|other| other.route == job.route && other.waits());
        let in_a_row = in_a_row.count();
        let arrived = self.first(job).arrived;
        let is_closed = self
            .behind(job)
            .any(|other| other.route != job.route && !self.first(other).out_of_turn);
        if self.now >= arrived.time + batch.wait || self.members(job).len() == size || is_closed {
            Leave::Yes
        } else if self.now >= arrived.earliest + batch.wait
            || self.behind(job).count() + 1 >= size
            || in_a_row < self.behind(job).count()
        {
            // It would be full but for a delay, or it ends at a replay or at what will block the key.
            Leave::May
        } else {
            Leave::No
        }
    }

    /// The events that run if the job starts now.
    pub(super) fn members(&self, job: &Job) -> Vec<u64> {
        let batch = self.rule(&job.route).batch.filter(|_| !job.dispatched);
        let joins = |other: &&Job| {
            let (own, first) = (self.first(other), self.first(job));
            (&own.route, own.tenant, &own.values) == (&first.route, first.tenant, &first.values)
                && other.waits()
                && self.delay(other).latest <= self.now
        };
        let more =
            self.behind(job).take_while(joins).take(batch.map_or(0, |own| own.size - 1) as usize);
        job.seqs.iter().copied().chain(more.map(|other| other.seqs[0])).collect()
    }

    /// The executors that the job could be sent to. A pinned key's home is the core's choice, which
    /// is known once the key has run there.
    pub(super) fn places(&self, job: &Job) -> Vec<usize> {
        let rule = self.rule(&job.route);
        let pool =
            Vec::from_iter((0..EXECUTORS.len()).filter(|&at| EXECUTORS[at].0 == rule.run.pool));
        let home = (self.dispatches.iter()).find(|own| {
            rule.pinned && own.pinned && own.key == job.key && pool.contains(&own.executor)
        });
        home.map_or(pool, |home| vec![home.executor])
    }

    pub(super) fn running_on(&self, at: usize) -> impl Iterator<Item = &Job> {
        let here =
            move |job: &&Job| matches!(job.phase, Phase::Running { executor } if executor == at);
        self.jobs.iter().filter(here)
    }

    pub(super) fn has_room_for(&self, job: &Job, at: usize) -> bool {
        let may_meet = |other: &Job| {
            job.losses.max(other.losses) <= SUSPECT_LOSSES
                && job.losses.min(other.losses) < SUSPECT_LOSSES
        };
        self.rooms[at].is_some_and(|room| self.running_on(at).count() < room as usize)
            && self.running_on(at).all(may_meet)
    }

    pub(super) fn room(&self, job: &Job) -> Leave {
        let places = self.places(job);
        let free = places.iter().filter(|&&at| self.has_room_for(job, at)).count();
        // An executor is emptied for a job that must run alone.
        let must_be_alone = |other: &Job| other.waits() && other.losses > SUSPECT_LOSSES;
        let may_be_kept = !must_be_alone(job) && self.jobs.iter().any(must_be_alone);
        if free > 0 && (may_be_kept || (self.rule(&job.route).pinned && free < places.len())) {
            Leave::May
        } else {
            (free > 0).into()
        }
    }
}

/// The shortest and the longest pause after this many failures. It doubles from `min`, give or take
/// a quarter, and stays between `min` and `max`.
fn pauses(run: &RunRule, failures: u32) -> [Duration; 2] {
    let doubled =
        (run.backoff_min * (1 << failures.saturating_sub(1).min(20))).min(run.backoff_max);
    [doubled * 3 / 4, doubled * 5 / 4].map(|pause| pause.clamp(run.backoff_min, run.backoff_max))
}
