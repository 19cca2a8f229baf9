//! Entries that wait to be written as a segment.

use super::segment::SegmentEntry;
use crate::{collections::AgingMap, dedupe::seen::Seen, outcomes::index::Places};

/// A cheap copy, for another thread to read.
pub struct Frozen(pub(crate) FrozenEntries);

pub(crate) enum FrozenEntries {
    Ids(AgingMap<Seen>),
    Outcomes(Places),
}

impl Frozen {
    /// In the order of their keys.
    pub fn entries(&self) -> Box<dyn Iterator<Item = SegmentEntry> + '_> {
        match &self.0 {
            FrozenEntries::Ids(ids) => Box::new(ids.iter().filter_map(|(id, it)| it.entry(id))),
            FrozenEntries::Outcomes(places) => Box::new(places.within(0..=u128::MAX)),
        }
    }

    /// The longest dedupe window among them, in seconds.
    pub fn window(&self) -> u64 {
        match &self.0 {
            FrozenEntries::Ids(ids) => {
                ids.iter().map(|(_, seen)| seen.window().as_secs()).max().unwrap_or(0)
            }
            FrozenEntries::Outcomes(_) => 0,
        }
    }
}
