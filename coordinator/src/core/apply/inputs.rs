//! Who still needs which INBOX message and which object.

use keylane_model::Seq;

use crate::core::{
    effect::Changes,
    state::{Place, Record, State},
};

fn unmoved_key(seq: Seq, record: &Record) -> Option<(u64, Seq)> {
    match record.place {
        Place::Inbox { seq: message, .. } => Some((message, seq)),
        Place::Journal => Some((0, seq)),
        Place::Aside { .. } | Place::Gone => None,
    }
}

impl State {
    pub(super) fn keep_input(&mut self, seq: Seq, record: &Record) {
        if let Some(key) = unmoved_key(seq, record) {
            self.unmoved.insert(key, ());
        }
        for object in record.objects() {
            match self.objects.get_mut(&object) {
                Some(count) => *count += 1,
                None => drop(self.objects.insert(object, 1)),
            }
        }
    }

    pub(super) fn drop_input(&mut self, seq: Seq, record: &Record, changes: &mut Changes) {
        if let Some(key) = unmoved_key(seq, record) {
            self.unmoved.remove(&key);
        }
        for object in record.objects() {
            match self.objects.get_mut(&object) {
                Some(count) if *count > 1 => *count -= 1,
                _ => {
                    self.objects.remove(&object);
                    changes.released.push(object);
                }
            }
        }
    }

    pub(super) fn move_aside(&mut self, object: u64, seqs: &[Seq], changes: &mut Changes) {
        for (&seq, item) in seqs.iter().zip(0..) {
            self.relocate(seq, Place::Aside { object, item }, changes);
        }
        // They may all have ended while the object was written.
        changes.released.push(Place::aside(object));
    }

    pub(super) fn lose_input(&mut self, seq: Seq, changes: &mut Changes) {
        self.relocate(seq, Place::Gone, changes);
        self.recalled.remove(&seq);
        changes.touched.push(seq);
        // It may be part of a batch, whose first event stands for it.
        let lane = self.events.get(&seq).and_then(|record| self.lanes.get(&record.key));
        changes.touched.extend(lane.and_then(|lane| lane.started().next()));
    }

    fn relocate(&mut self, seq: Seq, place: Place, changes: &mut Changes) {
        let Some(old) = self.keeper(seq).cloned() else { return };
        let mut new = old.clone();
        new.place = place;
        new.details = new.details.and_then(|mut details| {
            details.input = None;
            details.boxed()
        });
        self.drop_input(seq, &old, changes);
        self.keep_input(seq, &new);
        match self.dead.get_mut(&seq) {
            Some(letter) => letter.record = new,
            None => drop(self.update(seq, |record| *record = new)),
        }
    }
}
