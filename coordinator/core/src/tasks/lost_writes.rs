//! What the core does when it finds that the broker has lost writes.

use std::time::Duration;

use keylane_model::TenureId;

use super::tenures::TenureFact;
use crate::{decider::Decider, incidents::IncidentKind};

/// If an executor has a task that the journal never gave it, the broker has lost writes.
pub fn check_number(decider: &mut Decider, id: TenureId, number: u64) {
    if let Some(tenure) = decider.state().tenures().get(id)
        && number >= tenure.next
        && !tenure.distrusted
    {
        let detail = format!("{:?} has tasks that JOURNAL does not know", tenure.name);
        distrust(decider, detail, Duration::ZERO);
    }
}

pub fn distrust(decider: &mut Decider, detail: String, lease: Duration) {
    let known = decider.state().tenures().values().map(|tenure| tenure.offer.duration).max();
    decider.notice(IncidentKind::WritesLost, detail);
    let grace = decider.state().routes().iter().filter_map(|route| route.rule.run.grace).max();
    let quiet = lease.max(known.unwrap_or_default()) + grace.unwrap_or_default();
    decider.record(TenureFact::Distrusted { quiet });
}
