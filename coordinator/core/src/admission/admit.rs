//! From an arrival to a record on each of its routes.

use keylane_model::Reason;

use super::{arrival::Arrival, checks};
use crate::{
    decider::Decider,
    dedupe::ids::DedupeFact,
    effect::Effect,
    fact::EventFact,
    lanes::record::{Details, InputLocation, Record, Wait},
    outcomes::{ending::Ending, follow_ups::FollowUpFact},
};

pub fn admit(decider: &mut Decider, arrival: Arrival) {
    let Arrival { received, mut wait, cause, body, body_missing, candidates } = arrival;
    // Ingest may store a message twice, and the end of the first copy deletes the body.
    let repeated =
        body.is_some_and(|body| decider.state().dedupe().is_handled(body.name, decider.now));
    if let Some(body) = body {
        decider.record(DedupeFact::Handled { nonce: body.name });
    }
    let missing = body_missing.then(|| match repeated {
        true => Ending::because(Reason::Duplicate, "ingest stored it twice"),
        false => Ending::because(Reason::Lost, "the broker no longer has its body"),
    });
    wait.take_if(|_| body_missing && repeated);

    let (total, mut opened) = (candidates.len() as u32, Vec::new());
    for ((candidate, stored), index) in candidates.into_iter().zip(0..) {
        let details = Details {
            cause: cause.clone(),
            waits: wait.map(|token| Wait { token, index, total }).into_iter().collect(),
            objects: stored.objects,
            input: (stored.location == InputLocation::Journal).then(|| stored.input.clone()),
            ..Details::default()
        };
        let mut record = Record {
            route: decider.state().routes().id(&candidate.route),
            key: candidate.key,
            id: candidate.id,
            received: received.min(decider.now),
            location: stored.location,
            size: stored.input.len() as u32,
            details: details.boxed(),
            progress: None,
        };
        decider.release(record.objects());
        let verdict = match missing.clone() {
            Some(ending) => Err(ending),
            None => checks::check(decider, &mut record, candidate.fit, &mut opened),
        };
        let seq = decider.state().lanes().last_seq().next();
        let offloaded = matches!(stored.location, InputLocation::Aside { .. });
        decider.emit([Effect::Arrived { seq, input: (!offloaded).then_some(stored.input) }]);
        decider.record(match verdict {
            Ok(()) => EventFact::Admitted(record),
            Err(ending) => EventFact::TurnedAway(record, ending),
        });
    }
}

pub fn admit_follow_up(decider: &mut Decider, number: u64, arrival: Arrival) {
    if decider.state().follow_ups().contains(number) {
        decider.record(FollowUpFact::Taken(number));
        admit(decider, arrival);
    } else {
        decider.release(arrival.objects());
    }
}
