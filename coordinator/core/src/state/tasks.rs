//! Applying the middle of an event's life: being dispatched, returned and parked.

use keylane_model::{Seq, TenureId, wire::Previous};

use super::parts::{Parts, State};
use crate::{
    effect::Changes,
    lanes::progress::{Phase, Progress, Return},
    limits::key::LimitKey,
};

/// How many earlier dispatches an event remembers.
const ATTEMPTS_KEPT: usize = 5;

impl State {
    pub(super) fn dispatch(
        &mut self,
        seq: Seq,
        tenure: TenureId,
        behind: Option<u32>,
        changes: &mut Changes,
    ) {
        let Parts { now, routes, lanes, tenures, .. } = &mut self.parts;
        let Some(record) = lanes.event(seq) else { return };
        let Some((slot, number, fence)) = tenures.assign(tenure, seq, record.isolation()) else {
            return;
        };
        let rule = &routes[record.route].rule;
        let mut batch = None;
        if record.progress.is_none() && record.is_in_lane() {
            let (key, count) = (record.key.clone(), behind.unwrap_or(0) as usize);
            let gathered = lanes.start(&key, count, rule.shared, &mut changes.touched);
            batch = behind.map(|_| gathered);
        }
        let progress = Progress {
            idempotent: rule.run.idempotent,
            batch,
            grace: rule.run.grace,
            ..Progress::first(tenure, slot, number, fence, *now)
        };
        self.set_running(seq, progress, changes);
        changes.effects.extend(self.orders(seq).map(|(run, _)| run));
    }

    pub(super) fn set_running(&mut self, seq: Seq, mut progress: Progress, changes: &mut Changes) {
        let Parts { now, routes, lanes, tenants, .. } = &mut self.parts;
        lanes.update(seq, &mut changes.touched, |record| {
            if let Some(before) = record.progress.take() {
                continue_from(&mut progress, *before);
            }
            record.progress = Some(Box::new(progress));
            tenants.note_dispatched(record);
            routes.note_dispatched(record.route, record.task_size(), *now);
        });
    }

    pub(super) fn take_limits(&mut self, seq: Seq, keys: &[LimitKey], changes: &mut Changes) {
        let Parts { now, routes, limits, .. } = &mut self.parts;
        keys.iter().for_each(|key| limits.take(key, seq, routes, *now));
        self.update_progress(seq, changes, |progress| progress.limits = keys.to_vec());
    }

    /// It may also come for a task that was already given up as lost, if its result is late.
    pub(super) fn take_back(
        &mut self,
        seq: Seq,
        how: Return,
        error: &str,
        output: &str,
        changes: &mut Changes,
    ) {
        let Parts { now, routes, lanes, tenures, tenants, limits, .. } = &mut self.parts;
        lanes.update(seq, &mut changes.touched, |record| {
            let events = record.task_size();
            if record.is_running() {
                tenants.note_returned(record);
                limits.give_back(seq, record, *now, &mut changes.openings.limits);
            }
            let Some(progress) = &mut record.progress else { return };
            if progress.phase == Phase::Running {
                progress.phase = Phase::Retrying { at: *now };
                tenures.note_returned(progress.tenure, progress.number);
                routes.note_returned(record.route, events);
            } else {
                // The late result shows that this was no loss after all.
                progress.losses = progress.losses.saturating_sub(1);
            }
            match how {
                Return::Reported | Return::Excused => {}
                Return::Failed => progress.failures += 1,
                Return::Interrupted | Return::Lost => progress.losses += 1,
                Return::Untouched => {
                    progress.last.attempt -= 1;
                    progress.handed_back = true;
                }
            }
            progress.previous = match how {
                Return::Failed | Return::Excused => Some(Previous::Failed),
                Return::Interrupted | Return::Lost => Some(Previous::Lost),
                Return::Reported | Return::Untouched => progress.previous,
            };
            progress.open = how == Return::Lost;
            progress.last.ended = *now;
            (progress.last.error, progress.last.output) = (error.into(), output.into());
        });
        changes.touched.push(seq);
    }

    pub(super) fn park(&mut self, seq: Seq, phase: Phase, changes: &mut Changes) {
        self.update_progress(seq, changes, |progress| progress.phase = phase);
    }

    pub(super) fn retry(&mut self, seq: Seq, changes: &mut Changes) {
        let now = self.now();
        self.update_progress(seq, changes, |progress| {
            if progress.phase.is_stuck() {
                (progress.failures, progress.losses) = (0, 0);
            }
            progress.phase = Phase::Retrying { at: now };
            (progress.cancelling, progress.interrupted) = (false, false);
            // An operator has settled the last dispatch, so a result of it would be stale (P6).
            progress.open = false;
        });
    }

    pub(super) fn start_cancelling(&mut self, seq: Seq, changes: &mut Changes) {
        self.update_progress(seq, changes, |progress| progress.cancelling = true);
        changes.effects.extend(self.orders(seq).and_then(|(_, cancel)| cancel));
    }

    pub(super) fn update_progress(
        &mut self,
        seq: Seq,
        changes: &mut Changes,
        change: impl FnOnce(&mut Progress),
    ) {
        let touched = &mut changes.touched;
        self.parts.lanes.update(seq, touched, |record| record.progress.as_deref_mut().map(change));
        touched.push(seq);
    }
}

fn continue_from(progress: &mut Progress, before: Progress) {
    progress.last.attempt = before.last.attempt + 1;
    (progress.failures, progress.losses) = (before.failures, before.losses);
    progress.previous = before.previous.filter(|_| before.last.attempt > 0);
    (progress.batch, progress.earlier) = (before.batch, before.earlier);
    if !before.handed_back {
        if progress.earlier.len() == ATTEMPTS_KEPT {
            progress.earlier.remove(0);
        }
        progress.earlier.push(before.last);
    }
}
