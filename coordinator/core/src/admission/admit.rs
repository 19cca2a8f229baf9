//! From an arrival to a record on each of its routes.

use keylane_model::{Input, Reason, Seq, Text, codec, plan::Fit};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{arrival::Arrival, checks, parts};
use crate::{
    decider::Decider,
    dedupe::ids::DedupeFact,
    effect::Effect,
    fact::EventFact,
    groups::all::GroupFact,
    lanes::{
        details::{Details, Wait},
        location::InputLocation,
        marks::{Marks, Stuck},
        record::Record,
    },
    outcomes::{
        draft::DraftId, ending::Ending, follow_ups::FollowUpFact, reply_lists::ReplyListFact,
    },
    replays::standing,
    rules::block,
    tenants::TenantFact,
};

/// A dead letter that was rendered again.
#[derive(Clone, Copy)]
pub struct Replay {
    pub age: Seq,
    pub force: bool,
}

pub fn admit(decider: &mut Decider, arrival: Arrival) {
    admit_each(decider, arrival, None, &[]);
}

pub fn admit_replay(decider: &mut Decider, arrival: Arrival, replay: Replay) {
    admit_each(decider, arrival, Some(replay), &[]);
}

/// `joined` lists the parts, if the arrival is the event of a join.
fn admit_each(decider: &mut Decider, arrival: Arrival, replay: Option<Replay>, joined: &[Seq]) {
    let Arrival { received, mut wait, reply_to, cause, body, body_missing, candidates } = arrival;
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
    let reply_to = reply_to.filter(|_| replay.is_none() && !(body_missing && repeated));
    let list = reply_to.map(|subject| open_list(decider, subject));

    let (total, mut opened) = (candidates.len() as u32, Vec::new());
    let mut message_id = None;
    for ((candidate, stored), index) in candidates.into_iter().zip(0..) {
        let details = Details {
            cause: cause.clone(),
            waits: wait.iter().chain(&list).map(|&token| Wait { token, index, total }).collect(),
            large_bytes: (!stored.objects.is_empty())
                .then(|| Input::large_payload_bytes(&stored.input)),
            objects: stored.objects,
            marks: Marks { parts: joined.to_vec(), ..Marks::default() }.boxed(),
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
        let weighed = candidate.fit.values().and_then(|it| it.tenant.clone().zip(it.weight));
        let force = replay.is_some_and(|replay| replay.force);
        let mut verdict = (missing.clone().map_or(Ok(()), Err))
            .and(replay.map_or(Ok(()), |it| place_replay(decider, &mut record, &candidate.fit, it)))
            .and_then(|()| checks::check(decider, &mut record, candidate.fit, force, &mut opened));
        let rule = &decider.state().routes()[record.route].rule;
        if let Some(flaw) = verdict.as_ref().err().and_then(|it| block::on_arrival(rule, it)) {
            let details = record.details.get_or_insert_default();
            (details.flaw, details.uncoalesced, verdict) = (Some(Box::new(flaw)), true, Ok(()));
        }
        // An element's id does not name its message if a template made it, or if it was cut short.
        if verdict.is_ok()
            && rule.split.is_some()
            && (rule.id.is_some() || record.message_id().is_none())
        {
            message_id = message_id.or_else(|| sent_id(&stored.input));
            record.details.get_or_insert_default().message = message_id.clone();
        }
        let seq = decider.state().lanes().last_seq().next();
        let offloaded = matches!(stored.location, InputLocation::Aside { .. });
        decider.emit([Effect::Arrived { seq, input: (!offloaded).then_some(stored.input) }]);
        let (is_admitted, is_part) = (verdict.is_ok(), record.is_part());
        decider.record(match verdict {
            Ok(()) => EventFact::Admitted(record),
            Err(ending) => EventFact::TurnedAway(record, ending),
        });
        if is_part {
            parts::settle(decider, seq);
        }
        if let Some((tenant, weight)) = weighed.filter(|_| is_admitted)
            && decider
                .state()
                .tenants()
                .by_name()
                .get(&tenant)
                .is_some_and(|it| it.weight != weight)
        {
            decider.record(TenantFact::Weighed { tenant, weight });
        }
    }
}

/// Returns the token with which the message's events wait for the list. No sender can guess it.
fn open_list(decider: &mut Decider, subject: Text) -> u64 {
    let seq = decider.state().lanes().last_seq();
    let token = xxh3_64_with_seed(&seq.0.to_le_bytes(), decider.now.0);
    decider.record(ReplyListFact::Asked { token, subject });
    token
}

/// Gives a replay its age, and turns it away if it is overtaken. That happens only if its letter
/// makes several events, since a letter whose events are all overtaken is not admitted.
fn place_replay(
    decider: &Decider,
    record: &mut Record,
    fit: &Fit,
    Replay { age, force }: Replay,
) -> Result<(), Ending> {
    record.details.get_or_insert_default().age = Some(age);
    let Fit::Matched(values) = fit else { return Ok(()) };
    let (state, place) = (decider.state(), (record.route, &*record.key));
    let (standing, age) = standing::of_rendered(state, place, age, values.version, decider.now);
    if !standing.runs(force) {
        return Err(Ending::because(Reason::Superseded, "its dead letter was overtaken"));
    }
    let uncoalesced = force || standing::is_behind_newer(state, record, age);
    let details = record.details.get_or_insert_default();
    (details.age, details.uncoalesced) = (Some(age), uncoalesced);
    Ok(())
}

fn sent_id(input: &[u8]) -> Option<Text> {
    codec::decode::<Input>(input).ok().map(|input| input.event.id.into())
}

/// The follow-up, report or join leaves the state in the same commit, so it becomes one event.
pub fn admit_follow_up(decider: &mut Decider, id: DraftId, arrival: Arrival) {
    let (state, mut joined) = (decider.state(), Vec::new());
    let is_due = match id {
        DraftId::Outcome(number) if state.follow_ups().contains(number) => {
            decider.record(FollowUpFact::Taken(number));
            true
        }
        DraftId::Outcome(_) => false,
        DraftId::Report { seq, kind, since } => {
            let is_meant = |it: &Stuck| (it.kind, it.since, it.is_reported) == (kind, since, false);
            let marks = state.lanes().event(seq).map(Record::marks);
            let marks = marks.filter(|it| it.stuck.as_ref().is_some_and(is_meant)).cloned();
            let stuck = Some(Stuck { kind, since, is_reported: true, result: None });
            marks.map(|it| decider.record(EventFact::Marked(seq, Marks { stuck, ..it }))).is_some()
        }
        DraftId::Group(number) => {
            let group = state.groups().reports().get(&number).map(|it| it.group.clone());
            group.map(|group| decider.record(GroupFact::Reported { group, number })).is_some()
        }
        DraftId::Join(last) => {
            joined.extend(state.lanes().marked().parts_of_complete(last));
            !joined.is_empty()
        }
    };
    if is_due {
        admit_each(decider, arrival, None, &joined);
    } else {
        decider.release(arrival.objects());
    }
}
