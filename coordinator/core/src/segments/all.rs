//! The part of the state that lists the segments.

use keylane_model::{ObjectRef, Time, stored_record};
use serde::{Deserialize, Serialize};

use super::segment::{Segment, Table, id_horizon};

/// A `segment` is `None` if all of its entries had expired.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SegmentFact {
    /// The table's recent entries take no more changes, so that they can be written.
    Frozen(Table),
    /// The frozen entries are now this segment.
    Sealed { table: Table, segment: Option<Segment> },
    /// It takes the place of `sources`, which are neighbours.
    Merged { table: Table, sources: Vec<u64>, segment: Option<Segment> },
    /// `for_room` means that some of its entries still counted.
    Dropped { table: Table, name: u64, for_room: bool },
}

/// Each list has the oldest first.
#[derive(Clone, Debug, Default)]
pub struct Segments {
    ids: Vec<Segment>,
    outcomes: Vec<Segment>,
    /// How many ids were dropped for room.
    evicted: u64,
}

stored_record!(Segments { ids, outcomes, evicted });

impl Segments {
    pub fn of(&self, table: Table) -> &[Segment] {
        match table {
            Table::Ids => &self.ids,
            Table::Outcomes => &self.outcomes,
        }
    }

    pub fn has(&self, name: u64) -> bool {
        self.ids.iter().chain(&self.outcomes).any(|segment| segment.name == name)
    }

    pub fn bytes(&self, table: Table) -> u64 {
        self.of(table).iter().map(|segment| segment.bytes).sum()
    }

    pub fn id_count(&self) -> u64 {
        self.ids.iter().map(|segment| segment.entries).sum()
    }

    pub fn evicted(&self) -> u64 {
        self.evicted
    }

    pub(crate) fn apply(&mut self, fact: &SegmentFact, now: Time, released: &mut Vec<ObjectRef>) {
        match fact {
            SegmentFact::Frozen(_) => {}
            SegmentFact::Sealed { table, segment } => self.list(*table).extend(*segment),
            SegmentFact::Merged { table, sources, segment } => {
                let list = self.list(*table);
                let start = list.iter().take_while(|it| it.name != sources[0]).count();
                let merged = list.splice(start..start + sources.len(), *segment);
                released.extend(merged.map(|it| it.object()));
            }
            SegmentFact::Dropped { table, name, for_room } => {
                let Some(dropped) = self.list(*table).extract_if(.., |it| it.name == *name).next()
                else {
                    return;
                };
                self.evicted += if *for_room && *table == Table::Ids { dropped.entries } else { 0 };
                released.push(dropped.object());
            }
        }
        // The clock may have gone back while a segment was written.
        self.rewind(now);
    }

    /// No id is remembered for longer than its segment's longest window from now.
    pub(crate) fn rewind(&mut self, now: Time) {
        for segment in &mut self.ids {
            segment.until = segment.until.min(id_horizon(now) + segment.window + 1);
            segment.median = segment.median.min(segment.until);
        }
    }

    fn list(&mut self, table: Table) -> &mut Vec<Segment> {
        match table {
            Table::Ids => &mut self.ids,
            Table::Outcomes => &mut self.outcomes,
        }
    }
}
