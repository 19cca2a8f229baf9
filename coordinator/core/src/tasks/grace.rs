//! `grace` after a lost lease: the tenure's commands may still be stopping, so its tasks stay
//! running, and keep their keys and limits, until that time has passed (P3, P5).

use std::time::Duration;

use keylane_model::{Seq, TenureId};

use super::{results::lose, tenure::Revoked, tenures::TenureFact};
use crate::{decider::Decider, lanes::progress::Return, state::State};

/// How long the task's action may go on after its lease. One that is not idempotent is held instead.
pub fn of_task(state: &State, seq: Seq) -> Duration {
    let progress = state.lanes().event(seq).and_then(|record| record.progress.as_ref());
    progress.filter(|it| it.idempotent).and_then(|it| it.grace).unwrap_or_default()
}

/// Begins the grace of a tenure that was just revoked. Returns false if it has none.
pub fn begin(decider: &mut Decider, id: TenureId) -> bool {
    let state = decider.state();
    let Some(tenure) = state.tenures().get(id) else { return false };
    let is_pinned =
        |seq| state.lanes().event(seq).is_some_and(|it| state.routes()[it.route].rule.pinned);
    let tasks = || tenure.running.values().copied();
    // An idle worker gets its grace too, and may hold what belongs to its slot.
    let offered = state.routes().iter().filter(|it| it.rule.pinned && tenure.offer.runs(it));
    let offered = offered.filter(|it| it.rule.run.idempotent).filter_map(|it| it.rule.run.grace);
    let pinned = tasks().filter(|&seq| is_pinned(seq)).map(|seq| of_task(state, seq));
    let slot_grace = pinned.chain(offered).max().unwrap_or_default();
    if slot_grace.is_zero() && tasks().all(|seq| of_task(state, seq).is_zero()) {
        return false;
    }
    let revoked = Revoked { at: decider.now, slot_grace, had_company: tenure.has_several_tasks() };
    decider.record(TenureFact::Revoked { tenure: id, revoked });
    handle_passed(decider, id, Duration::ZERO);
    true
}

pub fn handle_passed(decider: &mut Decider, id: TenureId, passed: Duration) {
    let state = decider.state();
    let Some(tenure) = state.tenures().get(id) else { return };
    let Some(Revoked { slot_grace, had_company, .. }) = tenure.revoked else { return };
    let over = tenure.running.values().copied().filter(|&seq| of_task(state, seq) <= passed);
    let (over, error) = (Vec::from_iter(over), tenure.loss());
    let is_last = over.len() == tenure.running.len() && slot_grace <= passed;
    for seq in over {
        lose(decider, seq, Return::Lost, had_company, &error, "");
    }
    if is_last {
        decider.record(TenureFact::Left(id));
    }
}
