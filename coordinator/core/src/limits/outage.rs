//! What a task's result does to the breakers that it ran under.

use std::time::Duration;

use keylane_model::{BreakerRule, Seq, Time};

use super::{all::LimitFact, breaker::Breaker, key::LimitKey, size::LimitSize};
use crate::{decider::Decider, incidents::IncidentKind, state::State};

/// What the breakers make of a failure.
#[derive(Default)]
pub struct Outage {
    /// A breaker was open already, so the failure says nothing about its event.
    pub known: bool,
    /// Other keys have just failed too, so the event may not be to blame.
    pub suspected: bool,
    /// If it was a probe: it must not be ready before this, so that the next probe is of another key.
    pub not_before: Option<Time>,
}

/// Call it before the task is taken back.
pub fn note_failure(decider: &mut Decider, seq: Seq, asked: Option<Duration>) -> Outage {
    let (mut outage, now) = (Outage::default(), decider.now);
    for (key, rule, before) in breakers(decider.state(), seq) {
        let event_key = &decider.state().lanes().event(seq).expect("it has breakers").key;
        let mut breaker = before.clone();
        breaker.fail(rule, seq, event_key, asked, now);
        outage.known |= before.open.is_some();
        outage.suspected |= breaker.suspects_outage();
        if let Some(open) = breaker.open {
            outage.not_before =
                outage.not_before.max(Some(open.next_probe(rule) + rule.probe / 10));
        }
        change(decider, key, &before, breaker);
    }
    outage
}

/// Call it before the task is taken back.
pub fn note_success(decider: &mut Decider, seq: Seq) {
    for (key, _, before) in breakers(decider.state(), seq) {
        let mut breaker = before.clone();
        breaker.succeed(seq);
        change(decider, key, &before, breaker);
    }
}

pub fn change(decider: &mut Decider, key: LimitKey, before: &Breaker, breaker: Breaker) {
    let news = match (before.open, breaker.open) {
        (None, Some(_)) => Some(format!("opened after {} failed in a row", breaker.failures)),
        (Some(_), None) => Some("closed".to_owned()),
        (None, None) | (Some(_), Some(_)) => None,
    };
    if let Some(news) = news {
        let detail = format!("the breaker of {} {news}", describe(decider.state(), &key));
        decider.notice(IncidentKind::Breaker, detail);
    }
    if breaker != *before {
        decider.record(LimitFact::Breaker { key, breaker });
    }
}

/// The limit in words, such as `the limit stripe for "acme"`.
pub fn describe(state: &State, key: &LimitKey) -> String {
    match key {
        LimitKey::Route(id) => format!("the route {}", state.routes().name(*id)),
        LimitKey::Whole(limit) => format!("the limit {limit}"),
        LimitKey::Value { limit, value } => format!("the limit {limit} for {value:?}"),
    }
}

fn breakers(state: &State, seq: Seq) -> Vec<(LimitKey, BreakerRule, Breaker)> {
    let keys = state.lanes().event(seq).map(|record| record.limits()).unwrap_or_default();
    Vec::from_iter(keys.iter().filter_map(|key| {
        let rule = LimitSize::of(key, state.routes())?.breaker?;
        let breaker = state.limits().get(key).map(|allowance| allowance.breaker.clone());
        Some((key.clone(), rule, breaker.unwrap_or_default()))
    }))
}
