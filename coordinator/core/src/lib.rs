//! The coordinator's decisions: a state machine with no I/O, clock, randomness or templates.
//!
//! Deciding yields [`Fact`]s, and [`State::apply`] is the only way to change the [`State`]. The
//! state is made of parts, each with private fields and facts of its own. Code that decides sees
//! them only through shared references, so a standby that applies the same facts has the same state.
//!
//! An event passes `admission` and `dedupe`, waits in its key's lane (`lanes`) until the `scheduler`
//! finds it ready, runs as one of the `tasks`, and ends among the `outcomes`. [`Core`] is the way in,
//! and the [`journal`] commits what it decides.
//!
//! This crate is internal to Keylane and has no stable API.

mod admission;
mod audit;
mod cap_reports;
mod charts;
mod collections;
mod controls;
mod core;
mod decider;
mod dedupe;
mod effect;
mod fact;
mod groups;
mod incidents;
pub mod journal;
mod lanes;
mod leadership;
mod limits;
mod outcomes;
mod pauses;
mod replays;
mod rules;
#[cfg(test)]
mod scenarios;
mod scheduler;
mod segments;
mod shedder;
mod shell;
mod state;
mod survey;
mod tasks;
mod tenants;
mod views;

pub use self::{
    admission::arrival::{Arrival, StoredInput},
    charts::Point,
    core::Core,
    dedupe::{digests, ids::DedupeFact, seen::SeenAt},
    effect::{Address, Changes, Effect},
    fact::{EventFact, Fact},
    groups::all::GroupFact,
    incidents::{IncidentFact, IncidentKind},
    lanes::chains::ChainFact,
    lanes::details::Wait,
    lanes::location::{InputLocation, Pack},
    lanes::marks::{Approval, Marks, Stage},
    lanes::progress::{Phase, Return},
    lanes::record::InputRef,
    leadership::{LeadershipFact, Position},
    outcomes::{
        dead_letters::DeadLetterFact,
        draft::{Draft, DraftId, JoinDraft},
        finished::Finished,
        index::{MESSAGES_SEARCHED, key_ranges, outcome_key},
        keeping::Ended,
        reply_lists::{ListEntry, ReplyList},
    },
    rules::routes::RouteFact,
    segments::{
        all::SegmentFact,
        frozen::Frozen,
        segment::{Segment, SegmentEntry, Table, id_horizon},
    },
    state::State,
    survey::{EventRoom, Findings, Holders, Shortage, Survey},
    tasks::tenures::TenureFact,
    views::Views,
};
