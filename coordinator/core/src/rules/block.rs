//! `on_failure = "block"`: an event that would die keeps its key waiting for an operator instead.

use keylane_model::{OutcomeKind, Reason, RouteRule, Seq};

use crate::{
    decider::Decider,
    fact::EventFact,
    lanes::{details::Flaw, progress::Phase},
    outcomes::ending::Ending,
};

/// The flaw with which an event that is refused on arrival joins its lane after all.
pub fn on_arrival(rule: &RouteRule, ending: &Ending) -> Option<Flaw> {
    let flaw = flaw(rule, ending)?;
    // `split`, `when` and `key` are rendered in this order. If one fails, the key is not known.
    let failed = |name: &str| flaw.detail.starts_with(name);
    let lacks_key =
        flaw.reason == Reason::Lost || ["`split`", "`when`", "`key`"].iter().any(|it| failed(it));
    (rule.key.is_none() || !lacks_key).then_some(flaw)
}

/// Blocks an event that is not running, if it would die and its route says so.
pub fn instead_of(decider: &mut Decider, seq: Seq, ending: &Ending) -> bool {
    let state = decider.state();
    let Some(record) = state.lanes().event(seq) else { return false };
    let Some(flaw) = flaw(&state.routes()[record.route].rule, ending) else { return false };
    decider.record(match record.progress {
        Some(_) => EventFact::Parked { seq, phase: Phase::Blocked },
        None => EventFact::Flawed(seq, flaw),
    });
    true
}

/// A loop must end (P7), so it blocks nothing.
fn flaw(rule: &RouteRule, ending: &Ending) -> Option<Flaw> {
    let is_failure = |it: &Reason| it.kind() == OutcomeKind::Dead && *it != Reason::Loop;
    let reason = ending.reason.filter(|reason| rule.block && is_failure(reason))?;
    Some(Flaw { reason, detail: ending.detail.clone().unwrap_or_default() })
}
