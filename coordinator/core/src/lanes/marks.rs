//! What `approve`, `join` and `on_stuck` note on an event.

use std::sync::Arc;

use keylane_model::{ActionResult, Seq, Text, Time, stored_record, wire::Author};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    pub approval: Option<Approval>,
    /// Only on a route with `on_stuck`.
    pub stuck: Option<Stuck>,
    /// Set on a part of a join, which takes no lane.
    pub part: Option<Part>,
    /// Of a joined event: the parts that end with it.
    pub parts: Vec<Seq>,
}

stored_record!(Marks {} optional { 1: approval, 2: stuck, 3: part, 4: parts });

pub static NO_MARKS: Marks = Marks { approval: None, stuck: None, part: None, parts: Vec::new() };

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Approval {
    /// The rule's `when` was false. An event with no mark needs approval, so one that came before
    /// the rule cannot slip through.
    Waived,
    Asked(Time),
    Given(Author),
    Refused(Author),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stuck {
    pub kind: StuckKind,
    pub since: Time,
    pub is_reported: bool,
    /// That of its last attempt, until a report with `send = "result"` has taken it.
    pub result: Option<Arc<ActionResult>>,
}

stored_record!(Stuck { kind, since } optional { 1: is_reported, 2: result });

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StuckKind {
    Blocked,
    Held,
    Approval,
}

impl StuckKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Blocked => "blocked",
            Self::Held => "held",
            Self::Approval => "approval",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub on: Text,
    pub name: Text,
    pub stage: Stage,
}

stored_record!(Part { on, name, stage });

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// With the time at which its join got its first part.
    Open(Time),
    /// Its join waits to be rendered, and is known by the seq of its last part.
    Complete(Seq),
    /// With the seq of the joined event.
    Joined(Seq),
}

impl Marks {
    pub fn boxed(self) -> Option<Box<Self>> {
        (self != NO_MARKS).then(|| Box::new(self))
    }

    pub fn asked(&self) -> Option<Time> {
        if let Some(Approval::Asked(since)) = self.approval { Some(since) } else { None }
    }

    pub fn stage(&self) -> Option<Stage> {
        self.part.as_ref().map(|part| part.stage)
    }

    pub(crate) fn at_stage(&self, stage: Stage) -> Self {
        Self { part: self.part.clone().map(|part| Part { stage, ..part }), ..self.clone() }
    }

    /// A replay is a new event, so it needs an approval of its own.
    pub(crate) fn of_replay(&self, now: Time) -> Self {
        let approval = self.approval.clone().filter(|it| *it == Approval::Waived);
        Self { approval, stuck: None, parts: Vec::new(), ..self.at_stage(Stage::Open(now)) }
    }

    pub(crate) fn rewind(&mut self, now: Time) {
        if let Some(Approval::Asked(since)) = &mut self.approval {
            *since = now.min(*since);
        }
        if let Some(Part { stage: Stage::Open(since), .. }) = &mut self.part {
            *since = now.min(*since);
        }
    }

    /// At least its share of a snapshot, in bytes.
    pub(super) fn weight(&self) -> usize {
        let author = match &self.approval {
            Some(Approval::Given(author) | Approval::Refused(author)) => {
                author.who.len() + author.reason.as_ref().map_or(0, |it| it.len())
            }
            Some(Approval::Waived | Approval::Asked(_)) | None => 0,
        };
        let result = self.stuck.as_ref().and_then(|it| it.result.as_ref());
        let part = self.part.as_ref().map_or(0, |part| part.on.len() + part.name.len());
        80 + author + result.map_or(0, |it| it.size()) + part + 10 * self.parts.len()
    }
}
