//! `concurrency`, `rate` and `burst`, of a route and of each value of a named limit.

use std::{collections::BTreeMap, time::Duration};

use keylane_model::{LimitRule, Rate, Seq, Text, Time};

use super::{Checker, Event};

/// How much closer together than its spacing a `rate` may put two starts.
const RATE_SLACK: Duration = Duration::from_millis(5);

/// What is counted apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowance {
    Route(Text),
    /// With its value, if it has `per` and the event was given one.
    Named(Text, Option<Text>),
}

impl Allowance {
    pub fn name(&self) -> &Text {
        let (Self::Route(name) | Self::Named(name, _)) = self;
        name
    }
}

/// The starts since each `rate` last changed.
pub type Starts = BTreeMap<Allowance, Vec<Time>>;

impl Checker {
    /// Those that hold the event to anything, by the rules in force.
    pub(super) fn allowances(&self, event: &Event) -> Vec<Allowance> {
        let named = self.routes[&event.route].limits.iter().map(|limit| {
            let value = event.limit_values.iter().find(|(own, _)| own == limit);
            Allowance::Named(limit.clone(), value.map(|(_, value)| value.clone()))
        });
        let all = named.chain([Allowance::Route(event.route.clone())]);
        all.filter(|allowance| self.size(allowance) != LimitRule::default()).collect()
    }

    pub(super) fn size(&self, allowance: &Allowance) -> LimitRule {
        match allowance {
            Allowance::Named(limit, _) => LimitRule { per: None, ..self.rules.limits[limit] },
            Allowance::Route(route) => {
                let rule = &self.routes[route];
                let (concurrency, rate) = (rule.concurrency, rule.rate);
                LimitRule { per: None, concurrency, rate, burst: rule.burst, breaker: rule.breaker }
            }
        }
    }

    /// A route counts all its tasks, and a named limit those that started under it.
    pub(super) fn tasks_under(&self, allowance: &Allowance) -> u32 {
        let counts = |event: &Event| match allowance {
            Allowance::Route(route) => event.route == *route,
            Allowance::Named(..) => event.started_under.contains(allowance),
        };
        let busy = self.unfinished().filter(|(_, it)| it.running || it.may_still_run);
        busy.filter(|(_, event)| counts(event)).count() as u32
    }

    pub(super) fn keeps_limits(&mut self, seq: Seq, event: &Event) {
        let allowances = self.allowances(event);
        for allowance in &allowances {
            let (size, tasks) = (self.size(allowance), self.tasks_under(allowance));
            let is_named = matches!(allowance, Allowance::Named(..));
            if let Some(most) = size.concurrency {
                assert!(tasks < most, "concurrency: seq {seq} is one too many for {allowance:?}");
                self.reached.extend((is_named && tasks + 1 == most).then_some("limit full"));
            }
            if let Some(rate) = size.rate {
                self.keeps_rate(seq, allowance, rate, size.burst.unwrap_or(1));
                self.reached.extend(is_named.then_some("limit's rate"));
            }
            self.passes_breaker(seq, allowance, tasks);
        }
        self.event_mut(seq).started_under = allowances;
    }

    fn keeps_rate(&mut self, seq: Seq, allowance: &Allowance, rate: Rate, burst: u32) {
        let (now, spacing) = (self.now, rate.per / rate.count);
        let starts = self.starts.entry(allowance.clone()).or_default();
        for (&start, since) in starts.iter().rev().zip(1_u32..) {
            let spaced = start + spacing * (since + 1).saturating_sub(burst) <= now + RATE_SLACK;
            let counted = since < rate.count + burst - 1 || start + rate.per <= now;
            assert!(spaced && counted, "rate: seq {seq} is one too many for {allowance:?}");
        }
        self.reached.extend((starts.last() == Some(&now)).then_some("burst"));
        starts.push(now);
    }

    /// Whether nothing that is counted or timed can hold an event back.
    pub(super) fn is_sure_to_allow(&self, allowance: &Allowance) -> bool {
        let size = self.size(allowance);
        let Some(ramp) = self.breaker_allows(allowance) else { return false };
        let most = size.concurrency.unwrap_or(u32::MAX).min(ramp);
        size.rate.is_none() && (most == u32::MAX || self.tasks_under(allowance) < most)
    }
}
