//! Decides when entries are frozen, and when segments come and go.

use std::collections::BTreeSet;

use super::{
    all::SegmentFact,
    segment::{Segment, Table},
    sizes,
};
use crate::{decider::Decider, state::State};

pub fn freeze(decider: &mut Decider) {
    for table in Table::ALL {
        let (recent, is_frozen) = decider.state().unsealed(table);
        if !is_frozen && recent >= sizes::seal_at(decider.state().routes().capacity()) {
            decider.record(SegmentFact::Frozen(table));
        }
    }
}

pub fn room(state: &State, table: Table) -> u64 {
    let capacity = state.routes().capacity();
    match table {
        Table::Ids => sizes::id_room(capacity),
        Table::Outcomes => sizes::outcome_room(capacity, state.segments().bytes(Table::Ids)),
    }
}

/// Drops the table's segments that have expired, and then the oldest of those that do not fit.
pub fn trim(decider: &mut Decider, table: Table, horizon: u64) {
    drop_each(decider, table, |segment| segment.until < horizon);
    while decider.state().segments().bytes(table) > room(decider.state(), table) {
        let name = decider.state().segments().of(table)[0].name;
        decider.record(SegmentFact::Dropped { table, name, for_room: true });
    }
}

/// Returns how many entries were dropped.
pub fn drop_named(decider: &mut Decider, table: Table, names: &BTreeSet<u64>) -> u64 {
    drop_each(decider, table, |segment| names.contains(&segment.name))
}

fn drop_each(decider: &mut Decider, table: Table, goes: impl Fn(&Segment) -> bool) -> u64 {
    let going = Vec::from_iter(decider.state().segments().of(table).iter().copied().filter(goes));
    for Segment { name, .. } in &going {
        decider.record(SegmentFact::Dropped { table, name: *name, for_room: false });
    }
    going.iter().map(|segment| segment.entries).sum()
}

/// If a source was dropped during the merge, the result is thrown away.
pub fn merged(decider: &mut Decider, table: Table, sources: Vec<u64>, segment: Option<Segment>) {
    if sources.iter().all(|&name| decider.state().segments().has(name)) {
        decider.record(SegmentFact::Merged { table, sources, segment });
    } else {
        decider.release(segment.map(|it| it.object()));
    }
}
