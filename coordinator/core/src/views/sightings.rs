//! Finding an id on every route.

use keylane_model::{Text, Time};

use crate::{dedupe::seen::SeenAt, state::State};

/// How many elements of a split are looked for under their message's id.
const ELEMENTS_SHOWN: usize = 100;

/// An id that a route remembers.
pub struct Sighting {
    pub route: Text,
    pub id: Text,
    pub(crate) at: SeenAt,
}

impl Sighting {
    pub fn history_after(&self) -> Option<u64> {
        match self.at {
            SeenAt::HistoryAfter(seq) => Some(seq),
            SeenAt::Unfinished(_) => None,
        }
    }
}

/// The id itself, and the elements that were split from it.
pub fn sightings(state: &State, id: &str, now: Time) -> Vec<Sighting> {
    let mut sightings = Vec::new();
    for route in state.routes().iter() {
        let mut look = |id: &str| {
            let at = state.dedupe().find(&route.name, id, now)?;
            sightings.push(Sighting { route: route.name.clone(), id: id.into(), at });
            Some(())
        };
        look(id);
        if route.rule.split.is_some() {
            (0..ELEMENTS_SHOWN).try_for_each(|index| look(&format!("{id}#{index}")));
        }
    }
    sightings
}
