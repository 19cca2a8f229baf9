//! What every view reads.

use keylane_model::Time;

use crate::{
    dedupe::outlook::Outlook, scheduler::schedule::Schedule, state::State, survey::Holders,
};

#[derive(Clone, Copy)]
pub struct Views<'a> {
    pub(super) state: &'a State,
    pub(super) schedule: &'a Schedule,
    pub(super) crowded: &'a [Holders],
    pub(super) outlook: &'a Outlook,
    pub(super) now: Time,
}

impl<'a> Views<'a> {
    pub(crate) fn new(
        state: &'a State,
        schedule: &'a Schedule,
        crowded: &'a [Holders],
        outlook: &'a Outlook,
        now: Time,
    ) -> Self {
        Self { state, schedule, crowded, outlook, now }
    }
}
