//! `concurrency`, `rate` and `burst`, of a route and of each value of a named limit.

use std::time::Duration;

use keylane_model::{LimitRule, Rules, Text, Time};

use super::{
    starts::Leave,
    state::{Allowance, Job, Moment, Phase, Reference, Span},
};

/// How much closer together than its spacing a `rate` may put two starts.
const RATE_SLACK: Duration = Duration::from_millis(5);

impl Allowance {
    pub fn name(&self) -> &Text {
        let (Self::Route(name) | Self::Whole(name) | Self::Value(name, _)) = self;
        name
    }

    /// `None` while its route is gone.
    pub fn size(&self, config: &Rules) -> Option<LimitRule> {
        let Self::Route(route) = self else {
            return Some(LimitRule { per: None, ..config.limits[self.name()] });
        };
        let rule = config.routes.get(route)?;
        let (concurrency, rate) = (rule.concurrency, rule.rate);
        Some(LimitRule { per: None, concurrency, rate, burst: rule.burst, breaker: rule.breaker })
    }
}

impl Reference {
    /// Its route's and those of its named limits, by the rules in force.
    pub(super) fn allowances(&self, job: &Job) -> Vec<Allowance> {
        let named = self.rule(&job.route).limits.iter().map(|limit| {
            let value = self.first(job).values.iter().find(|(own, _)| own == limit);
            match self.config().limits[limit].per {
                Some(_) => Allowance::Value(limit.clone(), value.map(|(_, value)| *value)),
                None => Allowance::Whole(limit.clone()),
            }
        });
        named.chain([Allowance::Route(job.route.as_str().into())]).collect()
    }

    /// Those of them that hold it to anything.
    pub(super) fn binding(&self, job: &Job) -> Vec<Allowance> {
        let all = self.allowances(job).into_iter();
        all.filter(|allowance| self.size(allowance) != LimitRule::default()).collect()
    }

    pub(super) fn size(&self, allowance: &Allowance) -> LimitRule {
        self.sizes(allowance, 0).next_back().unwrap()
    }

    /// By each config from this one on.
    pub(super) fn sizes(
        &self,
        allowance: &Allowance,
        from: usize,
    ) -> impl DoubleEndedIterator<Item = LimitRule> {
        // What was gone by then still had its last size.
        let from = self.configs[..=from].iter().rposition(|it| allowance.size(it).is_some());
        self.configs[from.unwrap_or(0)..].iter().filter_map(|config| allowance.size(config))
    }

    pub(super) fn limits(&self, job: &Job) -> (Leave, &'static str) {
        let answers = self.binding(job).into_iter().flat_map(|allowance| {
            let most = self.size(&allowance).concurrency;
            let tasks = self.tasks_under(&allowance);
            [
                (most.is_none_or(|most| tasks < most as usize).into(), "concurrency"),
                (self.after(self.rate(&allowance)), "rate"),
                (self.breaker(&allowance, tasks), "breaker"),
            ]
        });
        answers.min().unwrap_or((Leave::Yes, ""))
    }

    /// A route counts all its tasks, and a named limit those that started under it.
    fn tasks_under(&self, allowance: &Allowance) -> usize {
        let counts = |job: &&Job| match allowance {
            Allowance::Route(route) => *job.route == **route,
            Allowance::Whole(_) | Allowance::Value(..) => job.started_under.contains(allowance),
        };
        let may_run = |job: &&Job| {
            job.is_running() || matches!(job.phase, Phase::Held { may_still_run: true })
        };
        self.jobs.iter().filter(may_run).filter(counts).count()
    }

    /// Starts are evenly spaced but for a burst, and no period holds more than its count and a burst.
    fn rate(&self, allowance: &Allowance) -> Span {
        let size = self.size(allowance);
        let Some(rate) = size.rate else { return Span::default() };
        let own = self.dispatches.iter().rev().filter(|own| own.under.contains(allowance));
        let starts = Vec::from_iter(own.map(|own| own.at));
        let mut span = Span::default();
        let (mut spaced_by, mut is_steady) = (Time::default(), true);
        for (start, since) in starts.iter().zip(1..) {
            let shortest = self.sizes(allowance, start.config).map(|size| {
                let [spaced, counted] = pauses(&size, since);
                spaced.saturating_sub(RATE_SLACK).max(counted)
            });
            let [spaced, counted] = pauses(&size, since);
            span.earliest = span.earliest.max(start.earliest + shortest.min().unwrap());
            span.latest = span.latest.max(start.time + counted);
            spaced_by = spaced_by.max(start.time + spaced);
            is_steady &= start.earliest == start.time
                && self
                    .sizes(allowance, start.config)
                    .all(|it| (it.rate, it.burst) == (size.rate, size.burst));
        }
        // After a reload or a clock's jump, a burst may count as spent.
        let at_most = starts
            .first()
            .map_or(Time::default(), |Moment { time, .. }| *time + rate.per / rate.count);
        span.latest = span.latest.max(if is_steady { spaced_by.min(at_most) } else { at_most });
        span
    }

    /// So that a job under several limits does not starve, room under one may be kept for it while it
    /// waits for another. At the end of any chain of such jobs, one must really be held back.
    pub(super) fn may_yield(&self, job: &Job, chain: u32) -> bool {
        let own = self.binding(job);
        let is_kept_for = |other: &Job| {
            let all = self.binding(other);
            let is_elsewhere = self.rule(&other.route).run.pool != self.rule(&job.route).run.pool;
            let is_held_back = || self.limits(other).0.min(self.room(other)) < Leave::Yes;
            !self.rule(&other.route).limits.is_empty()
                && all.iter().any(|allowance| own.contains(allowance))
                && (all != own || is_elsewhere)
                && self.readiness(other).0 > Leave::No
                && (is_held_back() || self.may_yield(other, chain - 1))
        };
        chain > 0 && !own.is_empty() && self.jobs.iter().filter(|it| it.waits()).any(is_kept_for)
    }
}

/// How long after an earlier start the next may come, by the spacing and by the count. `since`
/// counts that start and all after it.
fn pauses(size: &LimitRule, since: u32) -> [Duration; 2] {
    let (Some(rate), burst) = (size.rate, size.burst.unwrap_or(1)) else {
        return Default::default();
    };
    let is_full = since >= rate.count + burst - 1;
    [rate.per / rate.count * (since + 1).saturating_sub(burst), rate.per * u32::from(is_full)]
}
