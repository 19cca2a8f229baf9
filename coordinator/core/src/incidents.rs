//! The latest things that went wrong, kept for `status`.

use std::collections::VecDeque;

use keylane_model::{Text, Time, stored_record, view};
use serde::{Deserialize, Serialize};

use crate::rules::{route::RouteId, routes::Routes};

const INCIDENTS_KEPT: usize = 50;
const FIGHTS_KEPT: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IncidentKind {
    WritesLost,
    LeaseLost,
    StaleResult,
    Unreadable,
    Cap,
    /// One opened or closed.
    Breaker,
}

impl IncidentKind {
    pub const ALL: [Self; 6] = [
        Self::WritesLost,
        Self::LeaseLost,
        Self::StaleResult,
        Self::Unreadable,
        Self::Cap,
        Self::Breaker,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::WritesLost => "writes_lost",
            Self::LeaseLost => "lease_lost",
            Self::StaleResult => "stale_result",
            Self::Unreadable => "unreadable",
            Self::Cap => "cap",
            Self::Breaker => "breaker",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum IncidentFact {
    Noticed {
        kind: IncidentKind,
        detail: String,
    },
    /// A write was skipped under `contention`.
    Fought {
        route: RouteId,
        key: Text,
        writers: Vec<Text>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredIncident {
    kind: String,
    detail: String,
    at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredFight {
    route: Text,
    key: Text,
    writers: Vec<Text>,
    skipped: u64,
    last: Time,
}

#[derive(Clone, Debug, Default)]
pub struct Incidents {
    /// Oldest first.
    latest: VecDeque<StoredIncident>,
    /// Newest first, and one for each route and key.
    fights: VecDeque<StoredFight>,
    stale_results: u64,
}

stored_record!(Incidents { latest, fights, stale_results });

impl Incidents {
    pub(crate) fn restore(
        latest: VecDeque<StoredIncident>,
        fights: VecDeque<StoredFight>,
        stale_results: u64,
    ) -> Self {
        Self { latest, fights, stale_results }
    }

    pub fn stale_results(&self) -> u64 {
        self.stale_results
    }

    pub fn latest(&self) -> impl Iterator<Item = view::Incident> {
        let latest = self.latest.iter().cloned();
        latest.map(|StoredIncident { kind, detail, at }| view::Incident { kind, detail, at })
    }

    pub fn fights(&self) -> impl Iterator<Item = view::Fight> {
        self.fights.iter().cloned().map(|StoredFight { route, key, writers, skipped, last }| {
            view::Fight { route, key, writers, skipped, last }
        })
    }

    pub(crate) fn apply(&mut self, fact: &IncidentFact, routes: &Routes, now: Time) {
        match fact {
            IncidentFact::Noticed { kind, detail } => self.note(*kind, detail, now),
            IncidentFact::Fought { route, key, writers } => {
                self.note_fight(routes.name(*route), key, writers, now);
            }
        }
    }

    fn note(&mut self, kind: IncidentKind, detail: &str, at: Time) {
        self.stale_results += u64::from(kind == IncidentKind::StaleResult);
        if self.latest.len() == INCIDENTS_KEPT {
            // A flood of one kind must not push out the others.
            let same = self.latest.iter().position(|old| old.kind == kind.as_str());
            self.latest.remove(same.unwrap_or(0));
        }
        self.latest.push_back(StoredIncident {
            kind: kind.as_str().into(),
            detail: detail.into(),
            at,
        });
    }

    fn note_fight(&mut self, route: &Text, key: &Text, writers: &[Text], last: Time) {
        let known = self.fights.iter().position(|it| it.route == *route && it.key == *key);
        let before = known.and_then(|at| self.fights.remove(at)).map_or(0, |fight| fight.skipped);
        let (route, key, writers) = (route.clone(), key.clone(), writers.to_vec());
        self.fights.push_front(StoredFight { route, key, writers, skipped: before + 1, last });
        self.fights.truncate(FIGHTS_KEPT);
    }
}
