//! One unbroken holding of a slot.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use keylane_model::{Seq, Text, Time};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenure {
    pub pool: Text,
    pub slot: u32,
    pub name: Text,
    pub since: Time,
    pub offer: Offer,
    /// The number of its next task.
    pub next: u64,
    /// Its tasks without a result, by number.
    pub running: BTreeMap<u64, Seq>,
    /// The broker lost writes, so what it runs is unknown. It gets nothing more, and is revoked.
    pub distrusted: bool,
}

/// What its lease last said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub duration: Duration,
    pub room: u32,
    /// Sorted.
    pub routes: Arc<[Text]>,
}

impl Offer {
    pub fn runs(&self, route: &Text) -> bool {
        self.routes.binary_search(route).is_ok()
    }
}

impl Tenure {
    pub fn free(&self) -> u32 {
        self.offer.room.saturating_sub(self.running.len() as u32)
    }
}
