//! `join`: parts wait outside the lane until all are there, and then make one event.
//!
//! A join is nothing but its parts, each an unfinished event with a timer of its own. The last to
//! arrive marks them all as complete. Intake then renders the joined event, and the fact that
//! admits it uses the parts up, so a join runs once.

use keylane_model::{JoinRule, Reason, Seq, Text, Time};

use crate::{
    lanes::{location::InputLocation, marks::Stage, record::Record},
    outcomes::ending::Ending,
    state::State,
};

/// The parts of one open join, one for each name.
pub struct OpenJoin {
    pub parts: Vec<Seq>,
    /// Those that a newer part of the same name replaces, each with that one.
    pub replaced: Vec<(Seq, Seq)>,
    pub missing: Vec<Text>,
    pub opened: Time,
}

/// What becomes of a part and its join now.
pub enum JoinStep {
    Nothing,
    End(Vec<Seq>, Ending),
    /// The replaced parts end, and the others are at this stage.
    Advance(OpenJoin, Stage),
}

/// The join of an open part. One whose `wait` is over takes no more parts, even before it has ended.
pub fn of_part(state: &State, rule: &JoinRule, record: &Record, now: Time) -> Option<OpenJoin> {
    let (lanes, own) = (state.lanes(), record.marks().part.as_ref()?);
    let Stage::Open(since) = own.stage else { return None };
    let is_over = |since: Time| since + rule.wait <= now;
    let mut found = Vec::from_iter(lanes.marked().parts_beside(record, own).filter_map(|seq| {
        let other = lanes.event(seq)?;
        let part = other.marks().part.as_ref()?;
        let Stage::Open(opened) = part.stage else { return None };
        (is_over(opened) == is_over(since)).then_some((&part.name, other.age(seq), seq, opened))
    }));
    found.sort();
    let opened = found.iter().map(|&(.., opened)| opened).min()?;
    let missing = rule.needs.iter().filter(|name| found.iter().all(|(own, ..)| own != name));
    let (mut parts, mut replaced) = (Vec::new(), Vec::new());
    for same in found.chunk_by(|a, b| a.0 == b.0) {
        let (&(_, _, newest, _), older) = same.split_last()?;
        parts.push(newest);
        replaced.extend(older.iter().map(|&(_, _, seq, _)| (seq, newest)));
    }
    Some(OpenJoin { parts, replaced, missing: missing.cloned().collect(), opened })
}

pub fn step(state: &State, seq: Seq, record: &Record, now: Time) -> JoinStep {
    let end = |seqs, reason, why: &str| JoinStep::End(seqs, Ending::because(reason, why));
    let rule = state.routes()[record.route].rule.join.as_ref();
    let rule = match (record.marks().stage(), rule) {
        (Some(Stage::Joined(_)) | None, _) => return JoinStep::Nothing,
        _ if record.location == InputLocation::Gone => {
            return end(vec![seq], Reason::Lost, "the broker lost the body of a part");
        }
        (Some(Stage::Complete(_)), _) => return JoinStep::Nothing,
        (Some(Stage::Open(_)), None) => {
            return end(vec![seq], Reason::Incomplete, "its route no longer has `join`");
        }
        (Some(Stage::Open(_)), Some(rule)) => rule,
    };
    let Some(join) = of_part(state, rule, record, now) else { return JoinStep::Nothing };
    if join.opened + rule.wait <= now {
        let why = format!("`join.wait` is over, and it still lacked {:?}", join.missing);
        return end(join.parts, Reason::Incomplete, &why);
    }
    let stage = match join.parts.iter().max().filter(|_| join.missing.is_empty()) {
        Some(&last) => Stage::Complete(last),
        None => Stage::Open(join.opened),
    };
    JoinStep::Advance(join, stage)
}

/// When an open part is given up.
pub fn deadline(state: &State, record: &Record) -> Option<Time> {
    let Stage::Open(opened) = record.marks().stage()? else { return None };
    Some(opened + state.routes()[record.route].rule.join.as_ref()?.wait)
}
