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

/// How much closer together than its spacing a `rate` may put two starts.
const RATE_SLACK: Duration = Duration::from_millis(5);

impl Reference {
    /// The strictest answer for a job that waits, and the rule that gave it.
    pub(super) fn leave(&self, job: &Job) -> (Leave, &'static str) {
        let first_only = |span| if job.dispatched { Leave::Yes } else { self.after(span) };
        let answers = [
            (self.config().routes.contains_key(&*job.route).into(), "its route is gone"),
            (self.is_not_paused(job).into(), "pause"),
            (self.lock(job), "its lane"),
            (self.after(self.backoff(job)), "backoff"),
            (first_only(self.delay(job)), "delay"),
            (first_only(self.debounce(job)), "debounce"),
            (first_only(self.cooldown(job)), "cooldown"),
            (self.batch_wait(job), "batch.wait"),
            (self.concurrency(job).into(), "concurrency"),
            (self.after(self.rate(job)), "rate"),
            (self.room(job), "room"),
        ];
        answers.into_iter().min().unwrap()
    }

    fn after(&self, span: Span) -> Leave {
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
        let passes = |other: &Job| {
            other.dispatched && shared(other) && (job.dispatched || !stops_key(other))
        };
        let under_way =
            |other: &&Job| matches!(other.phase, Phase::Running { .. } | Phase::Held { .. });
        self.ahead(job).all(|other| shared(job) && passes(other))
            && self.behind(job).filter(under_way).all(|other| shared(job) && runs_shared(other))
    }

    fn backoff(&self, job: &Job) -> Span {
        let Phase::Backoff { since, retry_after } = job.phase else { return Span::default() };
        self.wait(&job.route, since, |rule| {
            pauses(&rule.run, job.failures).map(|pause| pause.max(retry_after))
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
            other.route == job.route && other.waits() && self.delay(other).latest <= self.now
        };
        let more =
            self.behind(job).take_while(joins).take(batch.map_or(0, |own| own.size - 1) as usize);
        job.seqs.iter().copied().chain(more.map(|other| other.seqs[0])).collect()
    }

    fn concurrency(&self, job: &Job) -> bool {
        let counts = |other: &&Job| {
            other.route == job.route
                && matches!(
                    other.phase,
                    Phase::Running { .. } | Phase::Held { may_still_run: true }
                )
        };
        let running = self.jobs.iter().filter(counts).count();
        self.rule(&job.route).concurrency.is_none_or(|most| running < most as usize)
    }

    /// Starts are evenly spaced, and no period holds more than its count.
    fn rate(&self, job: &Job) -> Span {
        let starts = || self.dispatches.iter().rev().filter(|own| own.route == job.route);
        let wait = |back: usize, slack: Duration, pause: &dyn Fn(u32, Duration) -> Duration| {
            let Some(start) = starts().nth(back) else { return Span::default() };
            self.wait(&job.route, start.at, |rule| {
                let pause = rule.rate.map_or(Duration::ZERO, |rate| pause(rate.count, rate.per));
                [pause.saturating_sub(slack), pause]
            })
        };
        let Some(rate) = self.rule(&job.route).rate else { return Span::default() };
        let spaced = wait(0, RATE_SLACK, &|count, per| per / count);
        let counted = wait(rate.count as usize - 1, Duration::ZERO, &|_, per| per);
        Span {
            earliest: spaced.earliest.max(counted.earliest),
            latest: spaced.latest.max(counted.latest),
        }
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

    pub(super) fn has_room(&self, at: usize) -> bool {
        let here = |job: &&Job| matches!(job.phase, Phase::Running { executor } if executor == at);
        self.rooms[at].is_some_and(|room| self.jobs.iter().filter(here).count() < room as usize)
    }

    fn room(&self, job: &Job) -> Leave {
        let places = self.places(job);
        let free = places.iter().filter(|&&at| self.has_room(at)).count();
        if self.rule(&job.route).pinned && (1..places.len()).contains(&free) {
            Leave::May
        } else {
            (free > 0).into()
        }
    }
}

/// The shortest and the longest pause after this many failures. It doubles from `min`, give or take
/// a quarter, and stays between `min` and `max`.
fn pauses(run: &RunRule, failures: u32) -> [Duration; 2] {
    let doubled = (run.backoff_min * (1 << (failures - 1).min(20))).min(run.backoff_max);
    [doubled * 3 / 4, doubled * 5 / 4].map(|pause| pause.clamp(run.backoff_min, run.backoff_max))
}
