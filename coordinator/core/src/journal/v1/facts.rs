//! JOURNAL in format 1.

use std::time::Duration;

use bytes::Bytes;
use keylane_model::{Digest, Fence, Member, Protocol, Reason, Seq, Step, TenureId, Text, Time, v1};
use serde::Deserialize;

use super::records::{KeyMemory, Offer, Record};
use crate::{
    dedupe::ids::DedupeFact,
    fact::{self, EventFact},
    groups::all::GroupFact,
    incidents::{IncidentFact, IncidentKind},
    journal::entry::{self, Snapshots},
    lanes::{
        details::Wait,
        progress::{Phase, Return},
    },
    leadership::{LeadershipFact, Position},
    outcomes::{dead_letters::DeadLetterFact, ending, unpublished::Published},
    rules::{memory::MemoryFact, route::RouteId, routes::RouteFact},
    tasks::tenures::TenureFact,
};

#[derive(Deserialize)]
pub struct Entry {
    writer: u64,
    part: u32,
    last: bool,
    snapshots: Option<Snapshots>,
    facts: Bytes,
}

impl From<Entry> for entry::Entry {
    fn from(Entry { writer, part, last, snapshots, facts }: Entry) -> Self {
        Self { writer, protocol: Protocol::FIRST, part, last, snapshots, facts }
    }
}

#[derive(Deserialize)]
pub enum Fact {
    Timed(Time),
    Claimed { coordinator: Text, fence: Fence },
    Resigned,
    Read { inbox: Position, control: Position },
    Configured { rules: Box<v1::Rules>, capacity: v1::Capacity },
    Noticed { kind: IncidentKind, detail: String },
    Distrusted { quiet: Duration },
    Recovered,
    Opened(RouteId),
    Descended { root: u64 },
    Remembered { digest: Digest, memory: Box<KeyMemory> },
    Handled { nonce: u64 },
    Fought { route: RouteId, key: Text, writers: Vec<Text> },
    Admitted(Record),
    TurnedAway(Record, Ending),
    Awaited { seq: Seq, wait: Wait },
    Joined { tenure: TenureId, pool: Text, slot: u32, name: Text, offer: Offer },
    Offered { tenure: TenureId, offer: Offer },
    Left(TenureId),
    Dispatched { seq: Seq, tenure: TenureId, batch: Option<u32> },
    Returned { seq: Seq, how: Return, error: String, output: String },
    Parked { seq: Seq, phase: Phase },
    Retried(Seq),
    Cancelling(Seq),
    Ended(Seq, Ending),
    MovedAside { object: u64, seqs: Vec<Seq> },
    InputLost(Seq),
    Published { count: u64, history_seq: u64 },
    Swept,
    Paused { target: Target, paused: bool },
    Recalled(Seq),
    Cleared(Seq),
    Desired { group: Text, count: u32, version: Text },
    Resumed { group: Text },
    Condemned { group: Text, index: u32 },
    Stepped { member: Member, step: Step },
    Settled { group: Text },
}

#[derive(Deserialize)]
pub enum Target {
    Key(Text),
    Route(Text),
}

#[derive(Deserialize)]
pub struct Ending {
    reason: Option<Reason>,
    detail: Option<String>,
}

impl From<Ending> for ending::Ending {
    fn from(Ending { reason, detail }: Ending) -> Self {
        Self { reason, detail }
    }
}

pub fn upgrade_facts(old: Vec<Fact>) -> Vec<fact::Fact> {
    let mut facts = Vec::with_capacity(old.len() + 1);
    for fact in old {
        let upgraded = match fact {
            Fact::Timed(now) => fact::Fact::Timed(now),
            Fact::Claimed { coordinator, fence } => {
                facts.push(LeadershipFact::Claimed { coordinator }.into());
                TenureFact::FencesFrom(fence).into()
            }
            Fact::Resigned => LeadershipFact::Resigned.into(),
            Fact::Read { inbox, control } => LeadershipFact::Read { inbox, control }.into(),
            Fact::Configured { rules, capacity } => fact::Fact::Configured {
                rules: v1::upgrade(&rules),
                capacity: v1::upgrade(&capacity),
            },
            Fact::Noticed { kind, detail } => IncidentFact::Noticed { kind, detail }.into(),
            Fact::Distrusted { quiet } => TenureFact::Distrusted { quiet }.into(),
            Fact::Recovered => TenureFact::Recovered.into(),
            Fact::Opened(route) => RouteFact::Opened(route).into(),
            Fact::Descended { root } => MemoryFact::Descended { root }.into(),
            Fact::Remembered { digest, memory } => {
                MemoryFact::Remembered { digest, memory: Box::new((*memory).into()) }.into()
            }
            Fact::Handled { nonce } => DedupeFact::Handled { nonce }.into(),
            Fact::Fought { route, key, writers } => {
                IncidentFact::Fought { route, key, writers }.into()
            }
            Fact::Admitted(record) => EventFact::Admitted(record.into()).into(),
            Fact::TurnedAway(record, ending) => {
                EventFact::TurnedAway(record.into(), ending.into()).into()
            }
            Fact::Awaited { seq, wait } => EventFact::Awaited { seq, wait }.into(),
            Fact::Joined { tenure, pool, slot, name, offer } => {
                TenureFact::Joined { tenure, pool, slot, name, offer: offer.into() }.into()
            }
            Fact::Offered { tenure, offer } => {
                TenureFact::Offered { tenure, offer: offer.into() }.into()
            }
            Fact::Left(tenure) => TenureFact::Left(tenure).into(),
            Fact::Dispatched { seq, tenure, batch } => {
                EventFact::Dispatched { seq, tenure, batch }.into()
            }
            Fact::Returned { seq, how, error, output } => {
                EventFact::Returned { seq, how, error, output }.into()
            }
            Fact::Parked { seq, phase } => EventFact::Parked { seq, phase }.into(),
            Fact::Retried(seq) => EventFact::Retried(seq).into(),
            Fact::Cancelling(seq) => EventFact::Cancelling(seq).into(),
            Fact::Ended(seq, ending) => EventFact::Ended(seq, ending.into()).into(),
            Fact::MovedAside { object, seqs } => EventFact::Offloaded { object, seqs }.into(),
            Fact::InputLost(seq) => EventFact::InputLost(seq).into(),
            Fact::Published { count, history_seq } => Published { count, history_seq }.into(),
            Fact::Swept => fact::Fact::Swept,
            Fact::Paused { target: Target::Key(key), paused } => {
                EventFact::KeyPaused { key, paused }.into()
            }
            Fact::Paused { target: Target::Route(route), paused } => {
                RouteFact::Paused { route, paused }.into()
            }
            Fact::Recalled(seq) => DeadLetterFact::Replaying(seq).into(),
            Fact::Cleared(seq) => DeadLetterFact::Cleared(seq).into(),
            Fact::Desired { group, count, version } => {
                GroupFact::Desired { group, count, version }.into()
            }
            Fact::Resumed { group } => GroupFact::Resumed { group }.into(),
            Fact::Condemned { group, index } => GroupFact::Condemned { group, index }.into(),
            Fact::Stepped { member, step } => GroupFact::Stepped { member, step }.into(),
            Fact::Settled { group } => GroupFact::Settled { group }.into(),
        };
        facts.push(upgraded);
    }
    facts
}
