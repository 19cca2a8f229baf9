//! An event between its ends: dispatched, returned and parked.

use keylane_model::{Attempt, Seq, TenureId};

use crate::core::{
    effect::Changes,
    fact::Return,
    state::{Phase, Progress, State},
};

/// Earlier dispatches that an event remembers.
const ATTEMPTS_KEPT: usize = 5;

impl State {
    pub(super) fn dispatch(
        &mut self,
        seq: Seq,
        to: TenureId,
        batch: Option<u32>,
        changes: &mut Changes,
    ) {
        let (Some(record), Some(tenure)) = (self.events.get(&seq), self.tenures.get_mut(&to))
        else {
            return;
        };
        let (number, route) = (tenure.next, &mut self.routes[record.route.0 as usize]);
        tenure.next += 1;
        tenure.running.insert(number, seq);
        self.fence = self.fence.next();

        let mut gathered = batch.map(|_| Vec::new());
        if record.progress.is_none()
            && record.details().member.is_none()
            && let Some(lane) = self.lanes.get_mut(&record.key)
        {
            let behind = batch.unwrap_or(0) as usize;
            if let Some(gathered) = &mut gathered {
                gathered.extend(lane.waiting().skip(1).take(behind));
                changes.touched.extend(gathered.iter());
            }
            lane.start(1 + behind, route.rule.shared);
            changes.touched.extend(lane.next().filter(|_| route.rule.shared));
        }
        route.tasks += 1;
        route.running += 1 + record.batch().len().max(gathered.as_ref().map_or(0, Vec::len)) as u64;
        if let Some(rate) = route.rule.rate {
            route.pace.start(rate, self.now);
        }

        let (slot, fence, started) = (tenure.slot, self.fence, self.now);
        let (error, output) = Default::default();
        let mut progress = Progress {
            phase: Phase::Running,
            tenure: to,
            number,
            last: Attempt { attempt: 1, slot, fence, started, ended: started, error, output },
            handed_back: false,
            open: true,
            cancelling: false,
            idempotent: route.rule.run.idempotent,
            failures: 0,
            losses: 0,
            batch: gathered,
            earlier: Vec::new(),
        };
        self.update(seq, |record| {
            if let Some(before) = record.progress.take() {
                progress.continue_from(*before);
            }
            record.progress = Some(Box::new(progress));
        });
        changes.touched.push(seq);
        let orders = self.events.get(&seq).and_then(|record| self.orders(seq, record));
        changes.effects.extend(orders.map(|(run, _)| run));
    }

    /// A late result takes back an event whose task was already given up as lost.
    pub(super) fn take_back(
        &mut self,
        seq: Seq,
        how: Return,
        error: &str,
        output: &str,
        changes: &mut Changes,
    ) {
        let now = self.now;
        let running = self.update(seq, |record| {
            let events = 1 + record.batch().len() as u64;
            let progress = record.progress.as_mut()?;
            let late = progress.phase != Phase::Running;
            progress.losses -= u32::from(late && progress.losses > 0);
            match how {
                Return::Reported => {}
                Return::Failed => progress.failures += 1,
                Return::Interrupted | Return::Lost => progress.losses += 1,
                Return::Untouched => {
                    progress.last.attempt -= 1;
                    progress.handed_back = true;
                }
            }
            progress.open = how == Return::Lost;
            progress.last.ended = now;
            (progress.last.error, progress.last.output) = (error.into(), output.into());
            if late {
                return None;
            }
            progress.phase = Phase::Retrying { at: now };
            Some((record.route, progress.tenure, progress.number, events))
        });
        if let Some((route, tenure, number, events)) = running.flatten() {
            self.tenures.get_mut(&tenure).and_then(|tenure| tenure.running.remove(&number));
            let route = self.route_mut(route);
            route.tasks -= 1;
            route.running -= events;
        }
        changes.touched.push(seq);
    }

    pub(super) fn park(&mut self, seq: Seq, phase: Phase, changes: &mut Changes) {
        let Some(record) = self.events.get_mut(&seq) else { return };
        let Some(progress) = &mut record.progress else { return };
        let before = std::mem::replace(&mut progress.phase, phase);
        match phase {
            Phase::Held => self.held.insert(seq, ()),
            Phase::Running | Phase::Retrying { .. } | Phase::Blocked => self.held.remove(&seq),
        };
        self.blocked += u64::from(phase == Phase::Blocked);
        self.blocked -= u64::from(before == Phase::Blocked);
        let is_stuck = |phase| matches!(phase, Phase::Held | Phase::Blocked);
        if is_stuck(phase) != is_stuck(before)
            && record.details().member.is_none()
            && let Some(lane) = self.lanes.get_mut(&record.key)
        {
            lane.stuck = lane.stuck + u32::from(is_stuck(phase)) - u32::from(is_stuck(before));
            changes.touched.extend(lane.next());
        }
        changes.touched.push(seq);
    }

    pub(super) fn retry(&mut self, seq: Seq, changes: &mut Changes) {
        if let Some(progress) = self.events.get_mut(&seq).and_then(|it| it.progress.as_mut()) {
            if matches!(progress.phase, Phase::Held | Phase::Blocked) {
                (progress.failures, progress.losses) = (0, 0);
            }
            progress.cancelling = false;
            // An operator has settled that dispatch, so its result is stale (P6).
            progress.open = false;
        }
        self.park(seq, Phase::Retrying { at: self.now }, changes);
    }

    pub(super) fn start_cancelling(&mut self, seq: Seq, changes: &mut Changes) {
        if let Some(progress) = self.events.get_mut(&seq).and_then(|it| it.progress.as_mut()) {
            progress.cancelling = true;
        }
        let orders = self.events.get(&seq).and_then(|record| self.orders(seq, record));
        changes.effects.extend(orders.and_then(|(_, cancel)| cancel));
    }
}

impl Progress {
    fn continue_from(&mut self, before: Self) {
        self.last.attempt = before.last.attempt + 1;
        (self.failures, self.losses) = (before.failures, before.losses);
        (self.batch, self.earlier) = (before.batch, before.earlier);
        if !before.handed_back {
            if self.earlier.len() == ATTEMPTS_KEPT {
                self.earlier.remove(0);
            }
            self.earlier.push(before.last);
        }
    }
}
