//! Applying the two ends of an event's life: joining a lane, and becoming an outcome.

use std::sync::Arc;

use keylane_model::{
    Outcome, OutcomeKind, Reason, Safeguard, Seq, Text, codec::json::Json, follow_up::FollowUpRule,
};

use super::parts::{Parts, State};
use crate::{
    dedupe::{ids::digest_of, seen::SeenAt},
    effect::{Changes, Effect},
    lanes::{
        location::InputLocation,
        marks::{Approval, Stage},
        progress::Progress,
        record::Record,
    },
    outcomes::{
        ending::Ending,
        finished::Finished,
        follow_ups::{FollowUpFact, OwnFields},
        keeping::Ended,
        reply_lists::ListEntry,
    },
};

impl State {
    pub(super) fn admit(&mut self, mut record: Record, changes: &mut Changes) {
        let (key, priority) = (record.key.clone(), self.priority_of(&record.key));
        self.parts.tenants.note_admitted(&mut record);
        self.priorities.add(&record);
        let Parts { routes, dedupe, lanes, replays, .. } = &mut self.parts;
        let seq = lanes.take_seq();
        // Checks repeat for ever, so their ids are not remembered.
        if !record.is_check() {
            dedupe.admit(seq, &record, routes);
        }
        if !record.is_part() && !record.is_check() {
            replays.note(seq, &record, routes);
        }
        for &part in record.marks().parts.iter().filter(|_| Safeguard::JoinOnce.holds()) {
            let marks = lanes.event(part).map(|it| it.marks().at_stage(Stage::Joined(seq)));
            marks.into_iter().for_each(|marks| lanes.set_marks(part, marks));
        }
        self.inputs.keep(seq, &record);
        routes.note_admitted(record.route);
        lanes.insert(seq, record, routes, &mut changes.touched);
        self.touch_if_reprioritized(&key, priority, changes);
    }

    fn touch_if_reprioritized(&self, key: &Text, before: i64, changes: &mut Changes) {
        if self.priority_of(key) != before
            && let Some(lane) = self.lanes().lane(key)
        {
            changes.touched.extend(lane.started().chain(lane.next()));
        }
    }

    pub(super) fn turn_away(&mut self, record: Record, ending: &Ending, changes: &mut Changes) {
        let in_history = self.next_in_history();
        let Parts { now, routes, dedupe, lanes, replays, .. } = &mut self.parts;
        let (seq, mut original_after) = (lanes.take_seq(), None);
        if ending.reason.is_none() {
            replays.note(seq, &record, routes);
        }
        match ending.reason {
            Some(Reason::Duplicate) => {
                let original = dedupe.original(digest_of(&record, routes), *now);
                if let Some(SeenAt::HistoryAfter(after)) = original {
                    dedupe.see(&record, after, routes, *now);
                    original_after = Some(after);
                }
            }
            // These end before the check for duplicates, or may come again.
            Some(
                Reason::Filtered
                | Reason::Invalid
                | Reason::Unrouted
                | Reason::Loop
                | Reason::Lost
                | Reason::Overflow,
            ) => {}
            Some(_) | None => dedupe.see(&record, in_history, routes, *now),
        }
        let (id, parts) = (record.id.clone(), record.marks().parts.clone());
        self.finish(seq, record, None, ending, original_after, changes);
        self.end_parts((seq, &id), &parts, None, ending, changes);
    }

    /// Ends an event, and with it the batch that it leads, or the rest of its complete join.
    pub(super) fn end(&mut self, seq: Seq, ending: &Ending, changes: &mut Changes) {
        let Some(mut record) = self.remove(seq, changes) else { return };
        if let Some(member) = &record.details().member {
            let output = record.progress.as_ref().map_or("", |progress| &progress.last.output);
            if record.is_check() {
                if !self.parts.groups.end_check(member, ending, output, &mut changes.touched) {
                    return;
                }
            } else {
                self.parts.groups.end_step(member, ending, record.may_have_run(), output);
            }
        }
        let others = match record.marks().stage() {
            Some(Stage::Complete(last)) => self.lanes().marked().parts_of_complete(last).collect(),
            Some(Stage::Open(_) | Stage::Joined(_)) | None => record.batch().to_vec(),
        };
        let progress = record.progress.take();
        self.finish_and_keep(seq, record, progress.as_deref(), ending, changes);
        for seq in others {
            if let Some(record) = self.remove(seq, changes) {
                self.finish_and_keep(seq, record, progress.as_deref(), ending, changes);
            }
        }
    }

    fn finish_and_keep(
        &mut self,
        seq: Seq,
        record: Record,
        progress: Option<&Progress>,
        ending: &Ending,
        changes: &mut Changes,
    ) {
        let route = &self.routes()[record.route];
        let can_run_again =
            || !record.is_flawed() && !record.is_part() && record.location != InputLocation::Gone;
        let kept = (route.rule.keep.is_some() && can_run_again()).then(|| {
            let mut record = record.clone();
            record.details.iter_mut().for_each(|details| details.waits.clear());
            let (route, outcome, finished) = (route.name.clone(), ending.kind(), self.now());
            let number = self.unpublished().next_number();
            Ended { seq, number, route, outcome, finished, record }
        });
        let parts = &record.marks().parts;
        let joined = (!parts.is_empty()).then(|| (record.id.clone(), parts.clone()));
        self.finish(seq, record, progress, ending, None, changes);
        if let Some(ended) = kept {
            let (is_owned, capacity) = (self.input_owner(seq).is_some(), self.routes().capacity());
            if self.parts.keeping.add(ended, capacity)
                && let Some(record) = self.parts.keeping.record(seq).filter(|_| !is_owned)
            {
                self.inputs.keep(seq, record);
            }
        }
        if let Some((id, parts)) = joined {
            self.end_parts((seq, &id), &parts, progress, ending, changes);
        }
    }

    /// Gives the parts of a joined event its outcome.
    fn end_parts(
        &mut self,
        (joined, id): (Seq, &str),
        parts: &[Seq],
        progress: Option<&Progress>,
        ending: &Ending,
        changes: &mut Changes,
    ) {
        for &seq in parts {
            let Some(mut record) = self.remove(seq, changes) else { continue };
            *record.marks_mut() = record.marks().at_stage(Stage::Joined(joined));
            let detail = ending.detail.clone().or_else(|| Some(format!("it was a part of {id:?}")));
            self.finish(seq, record, progress, &Ending { detail, ..*ending }, None, changes);
        }
    }

    pub(super) fn relocate(&mut self, seq: Seq, location: InputLocation, changes: &mut Changes) {
        let Some(mut record) = self.input_owner(seq).cloned() else { return };
        self.inputs.release(seq, &record, &mut changes.released);
        record.relocate(location);
        self.inputs.keep(seq, &record);
        self.parts.dead_letters.relocate(seq, location);
        self.parts.follow_ups.relocate(seq, location);
        self.parts.keeping.relocate(seq, location);
        self.parts.lanes.update(seq, &mut changes.touched, |old| *old = record);
    }

    /// Changes a dispatched event's phase in a way that other events may be waiting for.
    pub(super) fn change_phase(
        &mut self,
        seq: Seq,
        changes: &mut Changes,
        change: impl FnOnce(&mut Self, &mut Changes),
    ) {
        let was_unaccounted = self.lanes().event(seq).is_some_and(Record::is_unaccounted);
        change(self, changes);
        let Parts { now, routes, lanes, groups, limits, .. } = &mut self.parts;
        let Some(record) = lanes.event(seq) else { return };
        if record.is_unaccounted() != was_unaccounted {
            routes.note_unaccounted(record.route, !was_unaccounted);
            if was_unaccounted {
                limits.give_back(seq, record, *now, &mut changes.openings.limits);
            } else {
                limits.take_again(record, *now);
            }
        }
        changes.touched.extend(groups.step_on(&record.key));
        if let Some(lane) = lanes.lane(&record.key) {
            changes.touched.extend(lane.started().take(if record.is_in_lane() {
                1
            } else {
                usize::MAX
            }));
        }
    }

    /// The message of HISTORY after which the outcome of an event that ends now will be found.
    fn next_in_history(&self) -> u64 {
        self.unpublished().published().history_seq
    }

    fn remove(&mut self, seq: Seq, changes: &mut Changes) -> Option<Record> {
        let in_history = self.next_in_history();
        let priority = self.priority_of(&self.lanes().event(seq)?.key);
        let Parts { now, routes, dedupe, lanes, groups, limits, tenants, .. } = &mut self.parts;
        let record = lanes.remove(seq, |it| routes[it.route].rule.shared, &mut changes.touched)?;
        changes.touched.extend(groups.step_on(&record.key));
        if record.is_unaccounted() {
            routes.note_unaccounted(record.route, false);
            limits.give_back(seq, &record, *now, &mut changes.openings.limits);
        }
        tenants.note_removed(&record);
        self.priorities.remove(&record);
        routes.note_removed(record.route);
        self.inputs.release(seq, &record, &mut changes.released);
        if !record.is_check() {
            dedupe.end(seq, &record, in_history, routes, *now);
        }
        self.touch_if_reprioritized(&record.key, priority, changes);
        Some(record)
    }

    fn finish(
        &mut self,
        seq: Seq,
        mut record: Record,
        progress: Option<&Progress>,
        ending: &Ending,
        original_after: Option<u64>,
        changes: &mut Changes,
    ) {
        let outcome = Json(self.outcome(seq, &record, progress, ending));
        let waits = record.details.as_mut().map(|details| std::mem::take(&mut details.waits));
        let (mut waits, after) = (waits.unwrap_or_default(), self.next_in_history());
        let entry = |index| ListEntry { index, seq, after, original_after };
        let lists = self.parts.reply_lists.note_outcome(&mut waits, entry);
        let finished = Arc::new(Finished { outcome, waits, original_after, lists });
        let number = self.parts.unpublished.push(finished.clone());
        self.parts.routes.note_outcome(record.route, ending.kind());

        let route = &self.routes()[record.route];
        // A joined event has the follow-up and the dead letter for all its parts.
        let is_joined = matches!(record.marks().stage(), Some(Stage::Joined(_)));
        let follow_up = match ending.kind() {
            _ if is_joined => None,
            OutcomeKind::Done => route.rule.on_done.clone(),
            // A follow-up to a stopped loop would start it again.
            OutcomeKind::Dead if ending.reason == Some(Reason::Loop) => None,
            OutcomeKind::Dead => route.rule.on_dead.clone(),
            OutcomeKind::Skipped => None,
        };
        if let Some(FollowUpRule { source, send, .. }) = follow_up {
            let (cause, record) = (record.lineage(seq, &route.name), record.clone());
            let own = Box::new(OwnFields { source, send, cause, seq, record });
            changes.follow_ups.push(FollowUpFact::Queued { number, own });
        }
        let location = record.location;
        changes.effects.push(Effect::Finished { number, finished: finished.clone(), location });
        // A group is resumed by its own commands, so its steps are not kept for a replay.
        if ending.kind() == OutcomeKind::Dead && !record.is_step() && !is_joined {
            self.inputs.keep(seq, &record);
            self.parts.dead_letters.add(seq, record, finished);
            let capacity = self.routes().capacity();
            while let Some((oldest, record)) = self.parts.dead_letters.evict(capacity) {
                self.release_unless_needed(oldest, &record, changes);
            }
        }
    }

    pub(super) fn outcome(
        &self,
        seq: Seq,
        record: &Record,
        progress: Option<&Progress>,
        ending: &Ending,
    ) -> Outcome {
        let last = progress.filter(|progress| !progress.handed_back).map(|progress| &progress.last);
        let (approved_by, rejected_by) = match &record.marks().approval {
            Some(Approval::Given(author)) => (Some(author.clone().into()), None),
            Some(Approval::Refused(author)) => (None, Some(author.clone().into())),
            Some(Approval::Waived | Approval::Asked(_)) | None => (None, None),
        };
        Outcome {
            id: record.id.clone(),
            key: record.key.clone(),
            route: self.routes().name(record.route).clone(),
            tenant: record.tenant().cloned(),
            seq,
            outcome: ending.kind(),
            reason: ending.reason,
            detail: ending.detail.clone(),
            attempts: progress.map(|progress| progress.last.attempt).filter(|&count| count > 0),
            slot: last.map(|last| last.slot),
            fence: last.map(|last| last.fence),
            received: record.received,
            started: last.map(|last| last.started),
            finished: self.now(),
            output: last.map(|last| last.output.clone()).filter(|output| !output.is_empty()),
            earlier: progress.map(|progress| progress.earlier.clone()).unwrap_or_default(),
            body: None,
            result: None,
            result_base64: None,
            result_error: None,
            approved_by,
            rejected_by,
        }
    }
}
