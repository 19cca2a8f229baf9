//! What results, controls and leases mean for the links of a chain.

use std::time::Duration;

use keylane_model::{
    Seq, TenureId, Text,
    wire::{TaskResult, Verdict},
};

use super::results::{self, end};
use crate::{
    decider::Decider,
    fact::EventFact,
    lanes::{
        chains::{Chain, ChainFact, Link},
        record::Record,
    },
    outcomes::ending::Ending,
    state::State,
};

/// Handles the result of a task or of a link. Returns the key, if its next events may be chained.
pub fn handle_result(decider: &mut Decider, tenure: TenureId, result: &TaskResult) -> Option<Text> {
    let state = decider.state();
    let key = state.lanes().event(result.seq).map(|record| &record.key);
    let Some(key) = key.filter(|key| result.quick || state.chains().of(key).is_some()).cloned()
    else {
        results::handle_result(decider, tenure, result);
        return None;
    };
    let link = state.chains().link(&key, result.seq);
    if link.is_some_and(|link| link.fence == result.fence) {
        // Any other verdict means that the broker lost the success before it.
        let may_have_run = result.verdict != Verdict::NotStarted;
        recall(decider, &key);
        unlink(decider, &key, result.seq, may_have_run);
        return None;
    }
    results::handle_result(decider, tenure, result);
    let state = decider.state();
    if result.verdict != Verdict::Done || state.lanes().event(result.seq).is_some() {
        // The executor hands the links back by itself.
        return None;
    }
    let chain = state.chains().of(&key).filter(|chain| chain.tenure == tenure);
    let first = state.lanes().lane(&key).and_then(|lane| lane.events().front());
    let next = chain.and_then(|chain| chain.links.front()).filter(|it| first == Some(&it.seq));
    // It may have started already, so not even a pause holds it back now.
    if let Some(&Link { seq, cancelling, .. }) =
        next.filter(|it| it.after.succeeded == result.number)
    {
        decider.record(ChainFact::Advanced(seq));
        if cancelling {
            decider.record(EventFact::Cancelling(seq));
        }
    }
    let has_more = decider.state().lanes().lane(&key).is_some_and(|lane| lane.events().len() > 1);
    (result.quick && has_more).then_some(key)
}

pub fn recall(decider: &mut Decider, key: &Text) {
    if decider.state().chains().of(key).is_some_and(|chain| !chain.recalled) {
        decider.record(ChainFact::Recalled(key.clone()));
    }
}

/// `which` is given each chain, and one of its events. They all have the same route.
pub fn recall_where(decider: &mut Decider, which: impl Fn(&State, &Chain, &Record) -> bool) {
    let state = decider.state();
    let picked = state.chains().iter().filter(|(_, chain)| {
        let first = || state.lanes().event(chain.links[0].seq);
        !chain.recalled && first().is_some_and(|record| which(state, chain, record))
    });
    for key in Vec::from_iter(picked.map(|(key, _)| key.clone())) {
        decider.record(ChainFact::Recalled(key));
    }
}

/// The event ends once it is back, or is stopped if it has started by then.
pub fn cancel(decider: &mut Decider, key: &Text, seq: Seq) {
    decider.record(ChainFact::Cancelling(seq));
    recall(decider, key);
}

/// No result will come for the tenure's links that are numbered below `below`.
pub fn give_up(decider: &mut Decider, tenure: TenureId, below: u64) {
    let chains = decider.state().chains().iter().filter(|(_, chain)| chain.tenure == tenure);
    let links = chains.flat_map(|(key, chain)| {
        let links = chain.links.iter().take_while(|link| link.number < below);
        links.map(|link| (key.clone(), link.seq))
    });
    let links = Vec::from_iter(links);
    links.iter().for_each(|(key, seq)| unlink(decider, key, *seq, true));
    links.iter().for_each(|(key, _)| recall(decider, key));
}

/// Sends the tenure's links again that are numbered `from` or higher and are at least `age` old,
/// and every recall that it has not answered.
pub fn resend(decider: &mut Decider, tenure: TenureId, from: u64, age: Duration) {
    let (state, now) = (decider.state(), decider.now);
    let is_missing =
        |link: &Link| link.number >= from && now.0.abs_diff(link.sent.0) >= age.as_micros() as u64;
    let chains = state.chains().iter().filter(|(_, chain)| chain.tenure == tenure);
    let orders = chains.flat_map(|(_, chain)| {
        let due = chain.links.iter().filter(|link| chain.recalled || is_missing(link));
        due.filter_map(|link| state.link_order(chain, link))
    });
    let orders = Vec::from_iter(orders);
    decider.emit(orders);
}

fn unlink(decider: &mut Decider, key: &str, seq: Seq, may_have_run: bool) {
    let is_cancelling = decider.state().chains().link(key, seq).is_some_and(|link| link.cancelling);
    decider.record(ChainFact::Unlinked { seq, may_have_run });
    if is_cancelling {
        end(decider, seq, Ending::cancelled());
    }
}
