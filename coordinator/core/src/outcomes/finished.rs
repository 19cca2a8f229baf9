//! An outcome, with those who wait for it.

use keylane_model::{Outcome, codec::json::Json, stored_record};

use super::reply_lists::ReplyList;
use crate::lanes::details::Wait;

#[derive(Debug)]
pub struct Finished {
    pub outcome: Json<Outcome>,
    pub waits: Vec<Wait>,
    /// Of a duplicate: the HISTORY sequence after which its waits find the original's outcome.
    pub original_after: Option<u64>,
    /// The lists that this outcome completes.
    pub lists: Vec<ReplyList>,
}

stored_record!(Finished { outcome } optional { 1: waits, 2: original_after, 3: lists });

impl Finished {
    /// One that nobody waits for.
    pub(crate) fn unawaited(outcome: Outcome) -> Self {
        Self { outcome: Json(outcome), waits: Vec::new(), original_after: None, lists: Vec::new() }
    }

    /// About its share of a snapshot, in bytes.
    pub(crate) fn weight(&self) -> u64 {
        serde_json::to_vec(&*self.outcome).map_or(0, |json| json.len() as u64)
    }
}
