//! `approve` and `reject`. Each acts on exactly one event.

use keylane_model::{
    Reason, Seq, Time,
    view::Reply,
    wire::{Author, Awaiting},
};

use super::reply::{did, refused};
use crate::{
    decider::Decider,
    fact::EventFact,
    lanes::{
        marks::{Approval, Marks},
        record::Record,
    },
    outcomes::ending::Ending,
    rules::approve,
    state::State,
    tasks::results::end,
};

pub fn approve(decider: &mut Decider, named: &Awaiting, author: Author) -> Reply {
    let (seq, name) = match decide(decider, named, Approval::Given(author)) {
        Ok(found) => found,
        Err(why) => return refused(why),
    };
    // Under `interrupt`, what runs on its key must now stop.
    let lanes = decider.state().lanes();
    let started = lanes.event(seq).map(|record| lanes.lane_of(record).started().collect());
    decider.touch([vec![seq], started.unwrap_or_default()].concat());
    did(1, format!("approved {name}"))
}

pub fn reject(decider: &mut Decider, named: &Awaiting, author: Author) -> Reply {
    let ending = Ending::because(Reason::Rejected, format!("rejected by {author}"));
    match decide(decider, named, Approval::Refused(author)) {
        Ok((seq, name)) => {
            end(decider, seq, ending);
            did(1, format!("rejected {name}"))
        }
        Err(why) => refused(why),
    }
}

/// Returns the event, and its name in words.
fn decide(
    decider: &mut Decider,
    named: &Awaiting,
    approval: Approval,
) -> Result<(Seq, String), String> {
    let (seq, record) = find(decider.state(), named, decider.now)?;
    let route = decider.state().routes().name(record.route);
    let name = format!("{:?} on route {route}, key {:?}", record.id, record.key);
    let marks = Marks { approval: Some(approval), ..record.marks().clone() };
    decider.record(EventFact::Marked(seq, marks));
    Ok((seq, name))
}

fn find<'a>(state: &'a State, named: &Awaiting, now: Time) -> Result<(Seq, &'a Record), String> {
    let Awaiting { id, selection, seq: wanted } = named;
    let events = state.events_named(id).filter(|&seq| wanted.is_none_or(|it| it == seq));
    let events = events.filter_map(|seq| Some((seq, state.lanes().event(seq)?)));
    let events = Vec::from_iter(events.filter(|(_, it)| it.is_in(selection, state.routes())));
    // It may have expired without the scheduler having ended it yet.
    let is_in_time = |it: &Record| approve::check(&state.routes()[it.route].rule, it, now).is_ok();
    let mut waiting = events
        .iter()
        .copied()
        .filter(|&(seq, it)| approve::can_be_given(state, seq, it) && is_in_time(it));
    let Some((seq, first)) = waiting.next() else {
        let approver = events.iter().find_map(|(_, it)| match &it.marks().approval {
            Some(Approval::Given(author)) => Some(author.name()),
            _ => None,
        });
        return Err(match approver {
            Some(name) => format!("{name} has already approved {id:?}; `keylane cancel` stops it"),
            None => {
                let seq = wanted.map(|seq| format!(" and the seq {}", seq.0)).unwrap_or_default();
                format!("no event with the id {id:?}{seq} awaits approval; see `keylane status`")
            }
        });
    };
    // If no flag could tell the events apart, as with two replays, the oldest is taken.
    let way = waiting.find_map(|(_, other)| {
        let differences = [
            (other.route != first.route, "with --route"),
            (other.id != first.id, "by its own id"),
            (other.key != first.key, "with --key"),
        ];
        differences.into_iter().find_map(|(differs, way)| differs.then_some(way))
    });
    match way {
        Some(way) => {
            Err(format!("several events with the id {id:?} await approval; name one {way}"))
        }
        None => Ok((seq, first)),
    }
}
