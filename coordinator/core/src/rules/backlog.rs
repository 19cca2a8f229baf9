//! `backlog`: one tenant or key cannot fill the pipeline.

use keylane_model::Reason;

use crate::{
    lanes::{progress::Phase, record::Record},
    outcomes::ending::Ending,
    state::State,
};

/// Waiting events on every route count, since they all take the same room.
pub fn check(state: &State, record: &Record) -> Result<(), Ending> {
    let rule = &state.routes()[record.route].rule;
    let Some(most) = rule.backlog else { return Ok(()) };
    let lane = state.lanes().lane(&record.key);
    let (whose, waiting) = match record.tenant() {
        Some(tenant) => ("tenant", state.tenants().by_name().get(tenant).map(|it| it.waiting())),
        None => ("key", lane.map(|lane| lane.waiting().len() as u64)),
    };
    // Refusing an event that would replace a waiting one would leave the older to run.
    let newest = lane.and_then(|lane| lane.newest(record.route)).filter(|_| rule.supersedes());
    let replaces = newest
        .and_then(|seq| state.lanes().task_of(seq))
        .is_some_and(|(_, older)| matches!(older.phase(), None | Some(Phase::Retrying { .. })));
    if waiting.unwrap_or(0) < u64::from(most) || replaces {
        return Ok(());
    }
    let why = format!(
        "its {whose} already had {most} waiting events, which is the route's `backlog`; \
         replay it once they have run"
    );
    Err(Ending::because(Reason::Overflow, why))
}
