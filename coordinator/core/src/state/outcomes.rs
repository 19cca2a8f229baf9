//! Applying what becomes of an outcome: it is published, and its follow-up is admitted.

use std::ops::RangeInclusive;

use keylane_model::Seq;

use super::parts::{Parts, State};
use crate::{
    effect::Changes,
    lanes::record::Record,
    limits::key::LimitKey,
    outcomes::{follow_ups::FollowUpFact, unpublished::Published},
};

impl State {
    pub(super) fn note_published(&mut self, published: Published, changes: &mut Changes) {
        let Parts { routes, unpublished, outcome_index, .. } = &mut self.parts;
        let Published { count: first, history_seq: after } = unpublished.published();
        let stored = unpublished.iter().take((published.count - first) as usize);
        outcome_index.add(stored.map(|it| &*it.outcome), (after, published.history_seq), routes);
        unpublished.apply(published);
        self.release_results(first..=published.count, changes);
    }

    pub(super) fn apply_to_follow_ups(&mut self, fact: &FollowUpFact, changes: &mut Changes) {
        match fact {
            FollowUpFact::Queued { number, own } => {
                if self.input_owner(own.seq).is_none() {
                    self.inputs.keep(own.seq, &own.record);
                }
                self.parts.follow_ups.queue(*number, (**own).clone(), &self.parts.unpublished);
            }
            FollowUpFact::Taken(number) => {
                if let Some(own) = self.parts.follow_ups.take(*number) {
                    self.release_unless_needed(own.seq, &own.record, changes);
                }
                self.release_results(*number..=*number, changes);
            }
        }
    }

    /// A dead letter, its follow-up and its copy for KEPT share one reference to their input.
    pub(super) fn release_unless_needed(
        &mut self,
        seq: Seq,
        record: &Record,
        changes: &mut Changes,
    ) {
        if self.input_owner(seq).is_none() {
            self.inputs.release(seq, record, &mut changes.released);
        }
    }

    fn release_results(&mut self, among: RangeInclusive<u64>, changes: &mut Changes) {
        let Parts { routes, results, unpublished, follow_ups, .. } = &mut self.parts;
        let was_crowded = results.is_crowded(routes.capacity());
        results.release(among, |outcomes| {
            *outcomes.end() >= unpublished.published().count || follow_ups.has_any(&outcomes)
        });
        if was_crowded && !results.is_crowded(routes.capacity()) {
            let held_back = routes.iter().filter(|route| route.rule.result);
            let limits = held_back.map(|route| LimitKey::Route(routes.id(&route.name)));
            changes.openings.limits.extend(limits);
        }
    }
}
