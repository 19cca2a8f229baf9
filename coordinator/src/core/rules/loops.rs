//! A chain of actions that grows too deep or too wide is stopped (P7).

use keylane_model::{Cause, Reason};

use crate::core::state::{Chain, Ending, State};

pub fn check(state: &State, cause: &Cause, route: &str) -> Result<(), Ending> {
    let rules = &state.rules;
    let chain = state.chains.get(Chain::of_root(cause.root), state.now);
    let excess = if cause.path.len() > rules.loop_depth as usize {
        format!("deeper than loop.depth = {}", rules.loop_depth)
    } else if chain.is_some_and(|chain| chain.descendants > rules.loop_events) {
        format!("wider than loop.events = {}", rules.loop_events)
    } else {
        return Ok(());
    };
    let path = cause.path.join(" -> ");
    Err(Ending::because(Reason::Loop, format!("its chain is {excess}: {path} -> {route}")))
}
