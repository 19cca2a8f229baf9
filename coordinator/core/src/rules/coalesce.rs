//! `coalesce`, which `debounce` implies: of a key's waiting events only the newest runs.

use keylane_model::{Reason, RouteRule, Seq};

use crate::{
    lanes::{lane::Lane, record::Record},
    outcomes::ending::Ending,
};

pub fn check(rule: &RouteRule, lane: &Lane, seq: Seq, record: &Record) -> Result<(), Ending> {
    match lane.newest(record.route) {
        Some(newest) if newest > seq && rule.supersedes() => {
            Err(Ending::because(Reason::Superseded, format!("seq {newest} is newer")))
        }
        Some(_) | None => Ok(()),
    }
}
