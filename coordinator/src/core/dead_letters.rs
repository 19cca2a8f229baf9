//! Listing, replaying and dropping dead letters.

use keylane_model::{
    Reason, Seq,
    view::{PAGE_ROWS, Reply},
    wire::DeadFilter,
};

use super::{
    Arrival, Core,
    controls::{count, did, refused},
    effect::Source,
    fact::Fact,
    state::{DeadLetter, Details, KeyMemory, Place, Record, State},
};

impl State {
    pub fn dead_letters<'a>(
        &'a self,
        filter: &'a DeadFilter,
        newest_first: bool,
    ) -> impl Iterator<Item = &'a (Seq, DeadLetter)> {
        let (after, before) = (filter.after.unwrap_or(Seq(0)), filter.before.unwrap_or(Seq::MAX));
        let letters: Box<dyn Iterator<Item = _>> = match newest_first {
            true => Box::new(self.dead.below(before)),
            false => Box::new(self.dead.from(after.next())),
        };
        letters.take_while(move |(seq, _)| after < *seq && *seq < before).filter(|(seq, letter)| {
            let outcome = &letter.finished.outcome;
            filter.id.as_ref().is_none_or(|id| *id == outcome.id)
                && filter.route.as_ref().is_none_or(|route| *route == outcome.route)
                && filter.since.is_none_or(|since| outcome.finished >= since)
                && self.recalled.get(seq).is_none()
        })
    }

    /// Dead letters that a replay needs rendered again, and the route of each that has one.
    pub fn recalled(&self) -> impl Iterator<Item = (Source, &str)> {
        self.recalled.iter().filter_map(|(seq, ())| {
            let record = &self.dead.get(seq)?.record;
            Some((Source::of(*seq, record), &**self.route_name(record.route)))
        })
    }
}

impl Core {
    /// One page of the filter's dead letters, and a reply that leads to the next.
    fn page(&self, mut filter: DeadFilter) -> (Vec<Seq>, Reply) {
        // What dies again while the pages are taken is not taken again.
        filter.before.get_or_insert(self.state.last_seq.next());
        let mut letters = self.state.dead_letters(&filter, false).map(|(seq, _)| *seq);
        let page: Vec<Seq> = letters.by_ref().take(PAGE_ROWS).collect();
        let remaining = letters.count() as u64;
        filter.after = page.last().copied();
        (page, Reply { rest: (remaining > 0).then_some(filter), remaining, ..Reply::default() })
    }

    pub(super) fn drop_dead_letters(&mut self, filter: DeadFilter) -> Reply {
        let (page, Reply { rest, remaining, .. }) = self.page(filter);
        if page.is_empty() {
            return refused("no dead letter matches; see `keylane dead list`");
        }
        page.iter().for_each(|&seq| self.record(Fact::Cleared(seq)));
        Reply {
            rest,
            remaining,
            ..did(page.len(), format!("dropped {}", count(page.len(), "dead letter")))
        }
    }

    pub(super) fn replay(&mut self, filter: DeadFilter) -> Reply {
        let (page, Reply { rest, remaining, .. }) = self.page(filter);
        if page.is_empty() {
            return refused("no dead letter matches; see `keylane dead list`");
        }
        let replayed = page.iter().filter(|&&seq| self.replay_one(seq)).count();
        let mut message = format!("replayed {}", count(replayed, "dead letter"));
        if replayed < page.len() {
            message +=
                &format!("; {} cannot be, since the broker lost the body", page.len() - replayed);
        }
        Reply { ok: replayed > 0, rest, remaining, ..did(replayed, message) }
    }

    fn replay_one(&mut self, seq: Seq) -> bool {
        let Some(DeadLetter { record, finished, .. }) = self.state.dead.get(&seq) else {
            return false;
        };
        if record.place == Place::Gone {
            return false;
        }
        // One that was turned away has yet to pass its route's templates, which may have changed.
        let outcome = &finished.outcome;
        if outcome.attempts.is_none() && outcome.reason != Some(Reason::Failed) {
            self.record(Fact::Recalled(seq));
            return true;
        }
        let details = Details { delayed_until: None, burst: None, ..record.details().clone() };
        let record = Record { received: self.now, details: details.boxed(), ..record.clone() };
        // It will overwrite what the key's last value did, so that value is news again.
        let digest = KeyMemory::of_key(self.state.route_name(record.route), &record.key);
        self.remember(digest, KeyMemory { previous: None, ..self.recall(digest) });
        self.record(Fact::Admitted(record));
        self.record(Fact::Cleared(seq));
        true
    }

    /// Takes a recalled dead letter, rendered by the rules in force, through intake again. It
    /// begins a new chain, or one that died of a loop would only die again.
    pub fn readmit(&mut self, seq: Seq, mut arrival: Arrival) {
        if self.state.recalled.get(&seq).is_none() {
            let stored = arrival.candidates.iter().map(|(_, stored)| stored);
            self.changes.released.extend(stored.flat_map(|stored| stored.objects.iter()));
            return;
        }
        (arrival.received, arrival.wait, arrival.cause) = (self.now, None, None);
        if arrival.body_missing {
            arrival.body = None;
        }
        self.admit(arrival);
        self.record(Fact::Cleared(seq));
    }
}
