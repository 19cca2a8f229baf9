//! One unbroken holding of a slot.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use keylane_model::{Protocol, Seq, Text, Time, stored_record, wire::RouteRoom};

use super::suspects::Isolation;
use crate::rules::route::Route;

#[derive(Clone, Debug)]
pub struct Tenure {
    pub pool: Text,
    pub slot: u32,
    pub name: Text,
    pub since: Time,
    pub offer: Offer,
    /// The number of its next task.
    pub next: u64,
    /// The broker lost writes, so what it runs is unknown. It gets nothing more, and is revoked.
    pub distrusted: bool,
    /// Its lease is gone, but its commands may still be using their grace.
    pub revoked: Option<Revoked>,
    /// Its tasks that have no result yet, by number.
    pub running: BTreeMap<u64, Seq>,
    /// Those of them that may be what killed an earlier executor.
    pub suspects: BTreeMap<u64, Isolation>,
}

stored_record!(
    Tenure { pool, slot, name, since, offer, next }
    optional { 1: distrusted, 2: revoked } derived { running, suspects }
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Revoked {
    /// This is only displayed. Each leader counts the grace on its own clock.
    pub at: Time,
    /// How long the slot's next holder gets no pinned task.
    pub slot_grace: Duration,
    /// Whether it had several tasks then.
    pub had_company: bool,
}

stored_record!(Revoked { at, slot_grace, had_company });

/// What a tenure's lease last said.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub duration: Duration,
    pub room: u32,
    /// Sorted.
    pub routes: Arc<[Text]>,
    pub protocol: Protocol,
}

stored_record!(Offer { duration, room, routes, protocol });

impl Offer {
    pub fn has_route(&self, name: &Text) -> bool {
        self.routes.binary_search(name).is_ok()
    }

    /// The route's own room on this executor, and what is wrong with its worker, if anything is.
    pub fn route_room(&self, name: &str) -> Option<(u32, &str)> {
        let own = RouteRoom::listed(&self.routes).find(|(route, ..)| *route == name);
        own.map(|(_, tasks, trouble)| (tasks, trouble))
    }

    pub fn runs(&self, route: &Route) -> bool {
        self.protocol >= route.rule.executor_protocol && self.has_route(&route.name)
    }
}

impl Tenure {
    pub(super) fn add_task(&mut self, number: u64, seq: Seq, isolation: Isolation) {
        self.running.insert(number, seq);
        if isolation != Isolation::None {
            self.suspects.insert(number, isolation);
        }
    }

    /// Whether a task that is lost now was lost beside others.
    pub fn has_several_tasks(&self) -> bool {
        self.revoked.map_or(self.running.len() > 1, |revoked| revoked.had_company)
    }

    /// The error of a task that is lost with it.
    pub fn loss(&self) -> String {
        format!("the executor {:?} was lost", self.name)
    }

    pub fn free(&self) -> u32 {
        self.offer.room.saturating_sub(self.running.len() as u32)
    }
}
