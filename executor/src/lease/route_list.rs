//! Decides which lease entries list the executor's routes.
//!
//! The claim and the first renewal do, and so does the renewal after they change. Others leave them
//! out, unless a coordinator of release 0.1 leads, which needs them every time.

use keylane_model::{Text, subjects::Asset, wire::Holding};
use keylane_service::broker::{Broker, BrokerError};

/// Who has led the pipeline, as the subjects in JOURNAL show.
#[derive(Clone, Copy, Default, PartialEq)]
enum Leader {
    Nobody,
    /// Also the assumption while it is not known.
    #[default]
    FirstRelease,
    /// This is final, since coordinators cannot go back.
    Later,
}

#[derive(Default)]
pub(crate) struct RouteList {
    leader: Leader,
    /// What the lease listed last, if that is known for sure.
    stored: Option<Vec<Text>>,
    /// What the entry that is being written lists.
    writing: Option<Vec<Text>>,
}

impl RouteList {
    pub fn knows_leader(&self) -> bool {
        self.leader == Leader::Later
    }

    /// If the broker does not answer, what was known before stands.
    pub async fn look_at_leader(&mut self, broker: &Broker) {
        if let Ok(leader) = leader(broker).await {
            self.set_leader(leader);
        }
    }

    fn set_leader(&mut self, leader: Leader) {
        // A leader of release 0.1 may have come meanwhile, and taken a short renewal for the list.
        if std::mem::replace(&mut self.leader, leader) == Leader::Nobody && leader != Leader::Nobody
        {
            self.stored = None;
        }
    }

    /// Takes the routes out of the entry that is about to be written, if the leader has them.
    pub fn shorten(&mut self, holding: &mut Holding) {
        if self.leader != Leader::FirstRelease && self.stored.as_ref() == Some(&holding.routes) {
            self.writing = None;
            holding.leave_out_routes();
        } else {
            // A write that gets no answer may be stored all the same.
            (self.stored, self.writing) = (None, Some(holding.routes.clone()));
        }
    }

    pub fn handle_stored(&mut self) {
        self.stored = self.writing.take().or(self.stored.take());
    }
}

async fn leader(broker: &Broker) -> Result<Leader, BrokerError> {
    let subjects = broker.subjects();
    let stored = broker.stored_subjects(&subjects.stream(Asset::Journal), ">").await?;
    Ok(if stored.is_empty() {
        Leader::Nobody
    } else if stored.contains_key(&subjects.facts()) {
        Leader::Later
    } else {
        Leader::FirstRelease
    })
}

#[cfg(test)]
mod tests {
    use keylane_model::Protocol;

    use super::*;

    /// Whether an entry for these routes lists them.
    fn lists(list: &mut RouteList, routes: &[&str], stored: bool) -> bool {
        let mut holding = Holding {
            protocol: Protocol::CURRENT,
            duration: std::time::Duration::ZERO,
            room: 1,
            routes: routes.iter().map(|&name| name.into()).collect(),
            received_below: 0,
            reported_below: 0,
        };
        list.shorten(&mut holding);
        if stored {
            list.handle_stored();
        }
        holding.routes().is_some()
    }

    #[test]
    fn routes_are_listed_until_the_leader_is_sure_to_have_them() {
        let mut list = RouteList::default();
        list.set_leader(Leader::Later);
        assert!(lists(&mut list, &["a"], true));
        assert!(!lists(&mut list, &["a"], false));
        assert!(!lists(&mut list, &["a"], true));
        assert!(lists(&mut list, &["a", "b"], false));
        assert!(lists(&mut list, &["a"], true), "the unanswered entry may have been stored");
        assert!(!lists(&mut list, &["a"], true));
    }

    #[test]
    fn the_first_release_gets_them_every_time() {
        let mut list = RouteList::default();
        list.set_leader(Leader::Nobody);
        assert!(lists(&mut list, &["a"], true) && !lists(&mut list, &["a"], true));
        list.set_leader(Leader::FirstRelease);
        assert!(lists(&mut list, &["a"], true) && lists(&mut list, &["a"], true));
        list.set_leader(Leader::Later);
        assert!(!lists(&mut list, &["a"], true));
    }
}
