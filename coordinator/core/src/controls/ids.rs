//! `forget --lost-ids`.

use std::collections::BTreeSet;

use keylane_model::view::Reply;

use super::reply::{count, did};
use crate::{
    decider::Decider,
    incidents::IncidentKind,
    segments::{segment::Table, upkeep},
};

pub fn forget_lost(decider: &mut Decider, lost: &BTreeSet<u64>) -> Reply {
    let ids = upkeep::drop_named(decider, Table::Ids, lost) as usize;
    if ids == 0 {
        return did(0, "no event waits for ids that are lost");
    }
    let message =
        format!("forgot {} that the broker lost, so duplicates of them will run", count(ids, "id"));
    decider.notice(IncidentKind::WritesLost, message.clone());
    did(ids, message)
}
