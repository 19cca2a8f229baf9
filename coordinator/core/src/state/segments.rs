//! The two tables, each of which is partly in the state and partly in segments.

use keylane_model::Digest;

use super::parts::{Parts, State};
use crate::{
    admission::arrival::Arrival,
    dedupe::digests,
    effect::Changes,
    segments::{
        all::SegmentFact,
        frozen::{Frozen, FrozenEntries},
        segment::Table,
        sizes,
    },
};

impl State {
    pub(super) fn apply_to_segments(&mut self, fact: &SegmentFact, changes: &mut Changes) {
        let Parts { now, dedupe, outcome_index, segments, .. } = &mut self.parts;
        match fact {
            SegmentFact::Frozen(Table::Ids) => dedupe.freeze(),
            SegmentFact::Frozen(Table::Outcomes) => outcome_index.freeze(),
            SegmentFact::Sealed { table: Table::Ids, .. } => dedupe.drop_frozen(),
            SegmentFact::Sealed { table: Table::Outcomes, .. } => outcome_index.drop_frozen(),
            SegmentFact::Dropped { table: Table::Outcomes, name, .. } => {
                let dropped = segments.of(Table::Outcomes).iter().find(|it| it.name == *name);
                dropped.into_iter().for_each(|segment| outcome_index.forget_keys(segment.until));
            }
            SegmentFact::Merged { .. } | SegmentFact::Dropped { .. } => {}
        }
        segments.apply(fact, *now, &mut changes.released);
    }

    /// How many recent entries the table has, and whether it has frozen ones too.
    pub(crate) fn unsealed(&self, table: Table) -> (u64, bool) {
        let (ids, outcomes) = (self.dedupe(), self.outcome_index());
        match table {
            Table::Ids => (ids.recent_count(), ids.frozen().is_some()),
            Table::Outcomes => (outcomes.recent_count(), outcomes.frozen().is_some()),
        }
    }

    /// What waits to be written as the table's next segment.
    pub fn frozen(&self, table: Table) -> Option<Frozen> {
        let entries = match table {
            Table::Ids => FrozenEntries::Ids(self.dedupe().frozen()?.clone()),
            Table::Outcomes => FrozenEntries::Outcomes(self.outcome_index().frozen()?.clone()),
        };
        Some(Frozen(entries))
    }

    /// Whether segments are written so slowly that no more events may be admitted.
    pub fn has_unsealed_backlog(&self) -> bool {
        let most = 2 * sizes::seal_at(self.routes().capacity());
        Table::ALL
            .into_iter()
            .map(|it| self.unsealed(it))
            .any(|(len, frozen)| frozen && len >= most)
    }

    pub fn remembered_ids(&self) -> u64 {
        self.dedupe().count() + self.segments().id_count()
    }

    /// The digests that must be looked up in the segments before the arrival is admitted.
    pub fn digests_of(&self, arrival: &Arrival) -> impl Iterator<Item = Digest> {
        let matched = arrival
            .candidates
            .iter()
            .filter_map(|(candidate, _)| Some((candidate, candidate.fit.values()?)));
        matched.flat_map(|(candidate, values)| {
            let route = &self.routes()[self.routes().id(&candidate.route)];
            digests::of_event(route, &candidate.key, &candidate.id, values)
        })
    }
}
