//! What a replay reports of its dead letters or kept events. This is public JSON: fields are only
//! ever added.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Seq, Text};

/// Whether a dead letter may be replayed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Current,
    /// Only a key's newest event counts on its route, and a newer one has come.
    Overtaken,
    /// It may be overtaken. It died before its route's newest events were remembered.
    Unsure,
    /// Its route, key or version is known only once it is rendered again.
    Unrendered,
    /// The broker lost its body.
    Lost,
}

impl Standing {
    /// Whether a replay takes the letter.
    pub fn runs(self, force: bool) -> bool {
        match self {
            Self::Current | Self::Unrendered => true,
            Self::Overtaken | Self::Unsure => force,
            Self::Lost => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LetterView {
    pub id: Text,
    pub key: Text,
    pub route: Text,
    pub seq: Seq,
    pub standing: Standing,
}

/// What a replay did with its letters, or in a dry run would do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReplayCounts {
    pub dry_run: bool,
    pub replayed: u64,
    /// Still to be rendered again, and left alone if that shows them to be overtaken.
    pub queued: u64,
    pub overtaken: u64,
    pub unsure: u64,
    pub lost: u64,
    /// They are kept events, and not dead letters.
    #[serde(skip_serializing_if = "crate::codec::is_default")]
    pub kept: bool,
}

impl ReplayCounts {
    pub fn add(&mut self, standing: Standing, force: bool) {
        *match standing {
            Standing::Unrendered if !force => &mut self.queued,
            Standing::Overtaken if !force => &mut self.overtaken,
            Standing::Unsure if !force => &mut self.unsure,
            Standing::Lost => &mut self.lost,
            Standing::Current | Standing::Unrendered | Standing::Overtaken | Standing::Unsure => {
                &mut self.replayed
            }
        } += 1;
    }

    pub fn total(self) -> u64 {
        self.replayed + self.queued + self.overtaken + self.unsure + self.lost
    }

    pub fn merge(&mut self, page: Self) {
        self.replayed += page.replayed;
        self.queued += page.queued;
        self.overtaken += page.overtaken;
        self.unsure += page.unsure;
        self.lost += page.lost;
    }

    /// The letters that were taken, at once or into the queue.
    pub fn changed(self) -> u64 {
        if self.dry_run { 0 } else { self.replayed + self.queued }
    }

    pub fn message(self) -> String {
        let Self { dry_run, replayed, queued, overtaken, unsure, lost, kept } = self;
        let noun = if kept { "event" } else { "dead letter" };
        let (replay, leave) =
            if dry_run { ("would replay", "would leave") } else { ("replayed", "left") };
        let plural = if replayed == 1 { "" } else { "s" };
        let parts = [
            (true, format!("{replay} {replayed} {noun}{plural}")),
            (
                queued > 0,
                format!("{queued} more must be rendered again first, and stay if overtaken"),
            ),
            (overtaken > 0, format!("{leave} {overtaken} alone, overtaken by a newer event")),
            (unsure > 0, format!("{leave} {unsure} alone, too old to tell whether overtaken")),
            (overtaken + unsure > 0, "`--force` runs those too".into()),
            (lost > 0, format!("{lost} cannot be, since the broker lost the body")),
        ];
        let parts = Vec::from_iter(parts.into_iter().filter_map(|(is, text)| is.then_some(text)));
        parts.join("; ")
    }
}
