//! The answer to a command.

use serde::{Deserialize, Serialize};

use crate::wire::{
    Command, DeadFilter,
    replay::{LetterView, ReplayCounts},
};

/// What a command really did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// False if it was refused or found nothing to act on.
    pub ok: bool,
    pub changed: u64,
    pub message: String,
    /// Of `Replay` and `Drop`: the filter for the next page, and how many still match.
    pub rest: Option<DeadFilter>,
    pub remaining: u64,
    /// Of `Replay`: what became of the page's letters. `None` from release 0.1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<ReplayCounts>,
    /// Of `Replay`: the letters that were left alone, or in a dry run all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub letters: Vec<LetterView>,
    /// Of a control that takes several steps: the next one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Box<Command>>,
}

impl Reply {
    /// This reply with a replay's counts, in numbers and in words.
    pub fn with_counts(self, counts: ReplayCounts) -> Self {
        let (changed, message) = (counts.changed(), counts.message());
        Self { ok: counts.dry_run || changed > 0, changed, message, replay: Some(counts), ..self }
    }

    /// Adds the reply of a control's next step to that of its earlier steps. `control` is its
    /// [name](Command::name).
    pub fn and(mut self, mut step: Self, control: &str) -> Self {
        self.letters.append(&mut step.letters);
        step.letters = self.letters;
        if let Some(mut counts) = self.replay {
            counts.merge(step.replay.unwrap_or_default());
            return step.with_counts(counts);
        }
        let changed = self.changed + step.changed;
        let message = match control {
            _ if self.changed == 0 => return step,
            _ if step.changed == 0 => self.message,
            "cancel" => format!("cancelled {changed} events, or is stopping those that run"),
            "retry" => format!("retrying {changed} events"),
            "resume" => format!("ended {changed} pauses"),
            "dead drop" => format!("dropped {changed} dead letters"),
            _ => format!("made {changed} changes"),
        };
        Self { ok: true, changed, message, ..step }
    }
}
