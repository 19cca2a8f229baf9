//! A lineage that grows too deep or too wide is stopped (P7).

use keylane_model::{Cause, Reason};

use crate::{outcomes::ending::Ending, state::State};

pub fn check(state: &State, cause: &Cause, route: &str) -> Result<(), Ending> {
    let rules = state.routes().rules();
    let excess = if cause.path.len() > rules.loop_depth as usize {
        format!("deeper than loop.depth = {}", rules.loop_depth)
    } else if state.memory().descendants(cause.root, state.now()) > rules.loop_events {
        format!("wider than loop.events = {}", rules.loop_events)
    } else {
        return Ok(());
    };
    let path = cause.path.join(" -> ");
    Err(Ending::because(Reason::Loop, format!("its chain is {excess}: {path} -> {route}")))
}
