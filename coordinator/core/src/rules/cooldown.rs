//! `cooldown`: a pause on a key between the end of one event and the start of the next.

use keylane_model::{RouteRule, Time};

use super::key_memory::KeyMemory;
use crate::{lanes::record::Record, state::State};

pub fn on_end(memory: &mut KeyMemory, rule: &RouteRule, record: &Record, now: Time) {
    if let Some(pause) = rule.cooldown.filter(|_| record.may_have_run()) {
        (memory.cool_from, memory.cool_until) = (Some(now), Some(now + pause));
    }
}

pub fn until(state: &State, record: &Record, now: Time) -> Option<Time> {
    let route = &state.routes()[record.route];
    let pause = route.rule.cooldown?;
    let memory = state.memory().key(KeyMemory::of_key(&route.name, &record.key), now)?;
    // A reload may have shortened it.
    memory.cool_until.map(|until| until.min(memory.cool_from.unwrap_or(memory.touched) + pause))
}
