//! Drops the output of failed attempts before it can stop intake or push dead letters out.
//!
//! Output counts towards the caps on waiting events and on dead letters, since snapshots hold it.
//! Near a cap, the shedder goes through the events from the oldest, a few thousand in each step.

use std::time::Duration;

use keylane_model::{Seq, Time};

use crate::{
    decider::Decider, fact::EventFact, incidents::IncidentKind,
    outcomes::dead_letters::DeadLetterFact, state::State,
};

const EVENTS_PER_STEP: usize = 4096;
/// The pause after a sweep that left its cap crowded, which means that there is little left to
/// drop.
const REST: Duration = Duration::from_secs(1);
const REPORT_EVERY: Duration = Duration::from_secs(600);

/// What a sweep drops.
#[derive(Clone, Copy, PartialEq)]
enum Droppable {
    /// All attempts of an unfinished event but its latest.
    EarlierAttempts,
    /// The output of its latest attempt too.
    LatestOutput,
    /// A dead letter's output and earlier attempts. Its outcome in HISTORY keeps them.
    DeadOutput,
}

impl Droppable {
    /// The bytes in use, and an eighth of their cap.
    fn usage(self, state: &State) -> (u64, u64) {
        let capacity = state.routes().capacity();
        match self {
            Self::EarlierAttempts | Self::LatestOutput => {
                (state.lanes().weight(), capacity.waiting_bytes / 8)
            }
            Self::DeadOutput => (state.dead_letters().bytes(), capacity.dead_bytes / 8),
        }
    }

    fn is_needed(self, state: &State) -> bool {
        let (used, eighth) = self.usage(state);
        used > 7 * eighth
    }

    fn has_freed_enough(self, state: &State) -> bool {
        let (used, eighth) = self.usage(state);
        used <= 6 * eighth
    }

    /// The next events from `from` on, each with whether it has something of this kind to drop.
    fn candidates(self, state: &State, from: Seq) -> Vec<(Seq, bool)> {
        if self == Self::DeadOutput {
            let letters = state.dead_letters().letters().from(from).take(EVENTS_PER_STEP);
            return letters.map(|(seq, letter)| (*seq, letter.has_output())).collect();
        }
        let events = state.lanes().events().from(from).take(EVENTS_PER_STEP);
        let latest = self == Self::LatestOutput;
        events
            .map(|(seq, it)| (*seq, it.progress.as_ref().is_some_and(|it| it.can_shed(latest))))
            .collect()
    }

    fn shed(self, decider: &mut Decider, seq: Seq) {
        match self {
            Self::EarlierAttempts => decider.record(EventFact::OutputShed { seq, latest: false }),
            Self::LatestOutput => decider.record(EventFact::OutputShed { seq, latest: true }),
            Self::DeadOutput => decider.record(DeadLetterFact::OutputShed(seq)),
        }
    }
}

/// The sweeps for one cap.
struct Sweeper {
    first: Droppable,
    /// The sweep that is under way, and the next event that it looks at.
    sweep: Option<(Droppable, Seq)>,
    rested_from: Option<Time>,
}

impl Sweeper {
    fn new(first: Droppable) -> Self {
        Self { first, sweep: None, rested_from: None }
    }

    /// Returns whether it dropped anything.
    fn step(&mut self, decider: &mut Decider) -> bool {
        let now = decider.now;
        self.rested_from.take_if(|from| now < *from || now.since(*from) >= REST);
        let is_due = self.rested_from.is_none() && self.first.is_needed(decider.state());
        let Some((kind, from)) = self.sweep.take().or(is_due.then_some((self.first, Seq(0))))
        else {
            return false;
        };
        let (candidates, mut dropped) = (kind.candidates(decider.state(), from), false);
        for &(seq, _) in candidates.iter().filter(|(_, has_output)| *has_output) {
            if kind.has_freed_enough(decider.state()) {
                break;
            }
            kind.shed(decider, seq);
            dropped = true;
        }
        if kind.has_freed_enough(decider.state()) {
            return dropped;
        }
        let is_needed = kind.is_needed(decider.state());
        if let Some((last, _)) = candidates.get(EVENTS_PER_STEP - 1) {
            self.sweep = Some((kind, last.next()));
        } else if is_needed && kind == Droppable::EarlierAttempts {
            self.sweep = Some((Droppable::LatestOutput, Seq(0)));
        } else if is_needed {
            self.rested_from = Some(now);
        }
        dropped
    }
}

/// Nothing here is stored. A new leader starts its sweeps from the oldest event.
pub struct Shedder {
    sweepers: [Sweeper; 2],
    reported: Option<Time>,
}

impl Shedder {
    pub fn new() -> Self {
        let sweepers = [Droppable::EarlierAttempts, Droppable::DeadOutput].map(Sweeper::new);
        Self { sweepers, reported: None }
    }

    /// Whether a sweep is under way, so that the next step is due at once.
    pub fn is_sweeping(&self) -> bool {
        self.sweepers.iter().any(|sweeper| sweeper.sweep.is_some())
    }

    pub fn step(&mut self, decider: &mut Decider) {
        let dropped = self.sweepers.each_mut().map(|sweeper| sweeper.step(decider));
        let now = decider.now;
        if dropped.contains(&true) && self.reported.is_none_or(|at| now.since(at) > REPORT_EVERY) {
            self.reported = Some(now);
            let cap = if dropped[0] { "waiting events" } else { "dead letters" };
            let detail =
                format!("near the cap on {cap}, old output of failed attempts was dropped");
            decider.notice(IncidentKind::Cap, detail);
        }
    }
}
