//! Finds unfinished events by their marks. It is derived from them.

use keylane_model::{Digest, Seq, Text};

use super::{
    marks::{Part, Stage},
    record::Record,
};
use crate::collections::{CowMap, Key};

#[derive(Clone, Debug, Default)]
pub struct Marked {
    asked: CowMap<Seq, ()>,
    unreported: CowMap<Seq, ()>,
    /// The parts that have no joined event yet, by key and join.
    parts: CowMap<(Text, (u128, Seq)), ()>,
    /// The parts of complete joins, keyed first by the seq of the join's last part.
    complete: CowMap<(Seq, Seq), ()>,
}

fn join_of(record: &Record, part: &Part) -> u128 {
    Digest::of(&[b"join", &record.route.0.to_le_bytes(), part.on.as_bytes()]).0
}

fn set<K: Key + Clone>(map: &mut CowMap<K, ()>, key: K, is_in: bool) {
    if is_in {
        map.insert(key, ());
    } else {
        map.remove(&key);
    }
}

impl Marked {
    /// The events that await approval.
    pub fn asked(&self) -> &CowMap<Seq, ()> {
        &self.asked
    }

    /// The stuck events whose `on_stuck` is still to be admitted.
    pub fn unreported(&self) -> impl Iterator<Item = Seq> {
        self.unreported.iter().map(|(seq, ())| *seq)
    }

    pub fn parts_on<'a>(&'a self, key: &'a Text) -> impl Iterator<Item = Seq> {
        let parts = self.parts.from((key.clone(), (0, Seq(0))));
        parts.take_while(move |((own, _), ())| own == key).map(|((_, (_, seq)), ())| *seq)
    }

    /// The parts with the same route, key and `on` as this one, itself included.
    pub fn parts_beside<'a>(
        &'a self,
        record: &'a Record,
        part: &Part,
    ) -> impl Iterator<Item = Seq> {
        let join = join_of(record, part);
        let parts = self.parts.from((record.key.clone(), (join, Seq(0)))).map(|(place, ())| place);
        let parts = parts.take_while(move |(key, (own, _))| (key, *own) == (&record.key, join));
        parts.map(|(_, (_, seq))| *seq)
    }

    /// The keys that have such parts, in order.
    pub fn keys_from(&self, start: Text) -> impl Iterator<Item = &Text> {
        let first_from = |place| self.parts.from(place).next().map(|((key, _), ())| key);
        let next = move |key: &&Text| first_from(((*key).clone(), (u128::MAX, Seq::MAX)));
        std::iter::successors(first_from((start, (0, Seq(0)))), next)
    }

    /// Each complete join, by the seq of its last part.
    pub fn complete(&self) -> impl Iterator<Item = Seq> {
        self.complete.iter().filter_map(|&((last, seq), ())| (last == seq).then_some(last))
    }

    pub fn parts_of_complete(&self, last: Seq) -> impl Iterator<Item = Seq> {
        let parts = self.complete.from((last, Seq(0))).map(|(place, ())| *place);
        parts.take_while(move |&(own, _)| own == last).map(|(_, seq)| seq)
    }

    /// Adds the event, or takes it out.
    pub(super) fn note(&mut self, seq: Seq, record: &Record, is_in: bool) {
        let Some(marks) = &record.details().marks else { return };
        if marks.asked().is_some() {
            set(&mut self.asked, seq, is_in);
        }
        if marks.stuck.as_ref().is_some_and(|stuck| !stuck.is_reported) {
            set(&mut self.unreported, seq, is_in);
        }
        let Some(part) = &marks.part else { return };
        match part.stage {
            Stage::Open(_) => {}
            Stage::Complete(last) => set(&mut self.complete, (last, seq), is_in),
            Stage::Joined(_) => return,
        }
        set(&mut self.parts, (record.key.clone(), (join_of(record, part), seq)), is_in);
    }

    pub(super) fn derived(&self) -> impl PartialEq + std::fmt::Debug {
        let seqs = [&self.asked, &self.unreported].map(|map| Vec::from_iter(map.iter()));
        (seqs, Vec::from_iter(self.parts.iter()), Vec::from_iter(self.complete.iter()))
    }
}
