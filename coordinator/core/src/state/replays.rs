//! What the coordinator reads to render dead letters again, and to keep and replay ended events.

use keylane_model::{Time, view::KeptView, wire::OutcomeFilter};

use super::State;
use crate::{lanes::record::InputRef, outcomes::keeping::Ended, replays::standing};

impl State {
    /// Dead letters that a replay needs rendered again, each with its route's name, in the order in
    /// which they must be readmitted.
    pub fn letters_to_render(&self) -> impl Iterator<Item = (InputRef, &str)> {
        let letters = self.dead_letters();
        let due = self.replays().queue().filter_map(|queued| {
            let letter = letters.get_replaying(queued.letter)?;
            standing::needs_rendering(self, queued.letter, letter)
                .then_some((queued.letter, &letter.record))
        });
        due.map(|(seq, it)| (InputRef::of(seq, it), &**self.routes().name(it.route)))
    }

    /// The events to write to KEPT. Their outcomes are published, so their ends are committed.
    pub fn due_to_keep(&self) -> impl Iterator<Item = &Ended> {
        let published = self.unpublished().published().count;
        self.keeping().unstored().filter(move |ended| ended.number < published)
    }

    /// The event as a replay lists it, if it matches and its route's `keep` has not run out.
    pub fn kept_view(
        &self,
        (message, ended): (u64, &Ended),
        filter: &OutcomeFilter,
        now: Time,
    ) -> Option<KeptView> {
        let keep = self.routes().rules().routes.get(&ended.route)?.keep?;
        (ended.matches(filter) && now.since(ended.finished) <= keep).then(|| KeptView {
            event: standing::of_kept(self, ended),
            message,
            age: ended.record.age(ended.seq),
            outcome: ended.outcome,
        })
    }
}
