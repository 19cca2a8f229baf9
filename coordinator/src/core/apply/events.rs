//! An event's two ends: joining a lane, and becoming an outcome.

use std::sync::Arc;

use keylane_model::{Outcome, OutcomeKind, Reason, Seq};

use crate::core::{
    effect::{Changes, Effect},
    state::{DeadLetter, Ending, Finished, Lane, Phase, Progress, Record, Seen, State, Trace},
};

impl State {
    /// Changes an unfinished event, keeping account of its weight.
    pub(super) fn update<T>(
        &mut self,
        seq: Seq,
        change: impl FnOnce(&mut Record) -> T,
    ) -> Option<T> {
        let record = self.events.get_mut(&seq)?;
        self.waiting_bytes -= record.weight();
        let result = change(record);
        self.waiting_bytes += record.weight();
        Some(result)
    }

    pub(super) fn admit(&mut self, mut record: Record, changes: &mut Changes) {
        self.last_seq = self.last_seq.next();
        let seq = self.last_seq;
        if record.details().member.is_none() {
            match self.lanes.entry(&record.key) {
                Some((key, _)) => record.key = key.clone(),
                None => drop(self.lanes.insert(record.key.clone(), Lane::default())),
            }
            let lane = self.lanes.get_mut(&record.key).expect("just made");
            let (older, next) = (lane.push(record.route, seq), lane.next());
            let rule = &self.route(record.route).rule;
            if rule.coalesce || rule.debounce.is_some() {
                changes.touched.extend(older);
            }
            // This one may complete the batch of the next, or cut it short.
            changes.touched.extend(next.filter(|&next| next != seq));
        }
        self.see(&record, Trace::Unfinished(seq));
        self.keep_input(seq, &record);
        self.route_mut(record.route).unfinished += 1;
        self.waiting_bytes += record.weight();
        self.events.insert(seq, record);
        changes.touched.push(seq);
    }

    fn see(&mut self, record: &Record, trace: Trace) {
        let digest = Seen::id(self.route_name(record.route), &record.id);
        let seen = Seen::new(trace, self.now, self.dedupe_window(record.route));
        self.ids.put(digest, seen, self.now, self.capacity().ids);
    }

    pub(super) fn turn_away(&mut self, record: Record, ending: &Ending, changes: &mut Changes) {
        self.last_seq = self.last_seq.next();
        let (route, here) = (self.route_name(record.route), Trace::HistoryAfter(self.history_seq));
        let mut original_after = None;
        match ending.reason {
            Some(Reason::Duplicate) => {
                let seen = self.ids.get(Seen::id(route, &record.id), self.now).map(Seen::trace);
                if let Some(trace @ Trace::HistoryAfter(after)) = seen {
                    self.see(&record, trace);
                    original_after = Some(after);
                }
            }
            // These come before dedupe: the same id may yet arrive in a form that runs.
            Some(
                Reason::Filtered | Reason::Invalid | Reason::Unrouted | Reason::Loop | Reason::Lost,
            ) => {
                let seen = Seen::new(here, self.now, self.dedupe_window(record.route));
                self.ids.put(Seen::passed(route, &record.id), seen, self.now, self.capacity().ids);
            }
            Some(_) | None => self.see(&record, here),
        }
        self.finish(self.last_seq, record, None, ending, original_after, changes);
    }

    /// Ends an event, and with it the batch that it leads.
    pub(super) fn end(&mut self, seq: Seq, ending: &Ending, changes: &mut Changes) {
        if matches!(
            self.events.get(&seq).and_then(Record::phase),
            Some(Phase::Held | Phase::Blocked)
        ) {
            self.park(seq, Phase::Retrying { at: self.now }, changes);
        }
        let Some(mut record) = self.remove(seq, changes) else { return };
        if let Some(member) = &record.details().member
            && let Some(group) = self.groups.get_mut(&member.group)
        {
            group.end(member.index, ending, record.is_touched());
        }
        let progress = record.progress.take();
        self.finish(seq, record, progress.as_deref(), ending, None, changes);
        for &seq in progress.iter().filter_map(|progress| progress.batch.as_ref()).flatten() {
            if let Some(record) = self.remove(seq, changes) {
                self.finish(seq, record, progress.as_deref(), ending, None, changes);
            }
        }
    }

    fn remove(&mut self, seq: Seq, changes: &mut Changes) -> Option<Record> {
        let record = self.events.remove(&seq)?;
        self.waiting_bytes -= record.weight();
        self.route_mut(record.route).unfinished -= 1;
        self.drop_input(seq, &record, changes);
        changes.touched.push(seq);
        if let Some(lane) = self.lanes.get_mut(&record.key) {
            lane.remove(seq);
            changes.touched.extend(lane.next());
            if lane.events().is_empty() {
                self.lanes.remove(&record.key);
            }
        }
        let digest = Seen::id(self.route_name(record.route), &record.id);
        let (now, window) = (self.now, self.dedupe_window(record.route));
        // A replay of the same id may have taken the entry over.
        if let Some(seen) = self.ids.get_mut(digest)
            && seen.trace() == Trace::Unfinished(seq)
        {
            *seen = Seen::new(Trace::HistoryAfter(self.history_seq), now, window);
        }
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
        let outcome = self.outcome(seq, &record, progress, ending);
        let kind = outcome.outcome;
        let waits = record.details.as_mut().map(|details| std::mem::take(&mut details.waits));
        let finished =
            Arc::new(Finished { outcome, waits: waits.unwrap_or_default(), original_after });
        let route = self.route_mut(record.route);
        let (count, follow_up) = match kind {
            OutcomeKind::Done => (&mut route.done, route.rule.on_done.as_ref()),
            OutcomeKind::Dead => (&mut route.dead, route.rule.on_dead.as_ref()),
            OutcomeKind::Skipped => (&mut route.skipped, None),
        };
        *count += 1;
        // A follow-up to a stopped loop would start it again.
        if let Some(source) = follow_up.filter(|_| ending.reason != Some(Reason::Loop)) {
            let cause = record.lineage(seq, &route.name);
            changes.follow_ups.push((source.clone(), finished.clone(), cause));
        }
        self.unpublished.push_back(finished.clone());
        changes.effects.push(Effect::Finished { finished: finished.clone(), place: record.place });
        // A group is resumed by its own commands, not by a replay.
        if kind == OutcomeKind::Dead && record.details().member.is_none() {
            self.add_dead_letter(seq, record, finished, changes);
        }
    }

    fn outcome(
        &self,
        seq: Seq,
        record: &Record,
        progress: Option<&Progress>,
        ending: &Ending,
    ) -> Outcome {
        let last = progress.filter(|progress| !progress.handed_back).map(|progress| &progress.last);
        Outcome {
            id: record.id.clone(),
            key: record.key.clone(),
            route: self.route_name(record.route).clone(),
            seq,
            outcome: ending.reason.map_or(OutcomeKind::Done, Reason::kind),
            reason: ending.reason,
            detail: ending.detail.clone(),
            attempts: progress.map(|progress| progress.last.attempt).filter(|&count| count > 0),
            slot: last.map(|last| last.slot),
            fence: last.map(|last| last.fence),
            received: record.received,
            started: last.map(|last| last.started),
            finished: self.now,
            output: last.map(|last| last.output.clone()).filter(|output| !output.is_empty()),
            earlier: progress.map(|progress| progress.earlier.clone()).unwrap_or_default(),
            body: None,
        }
    }

    fn add_dead_letter(
        &mut self,
        seq: Seq,
        record: Record,
        finished: Arc<Finished>,
        changes: &mut Changes,
    ) {
        let json = serde_json::to_vec(&finished.outcome).map_or(0, |json| json.len());
        let weight = record.weight() + json as u64;
        self.keep_input(seq, &record);
        self.dead_bytes += weight;
        self.dead.insert(seq, DeadLetter { record, finished, weight });
        let capacity = self.capacity();
        while self.dead.len() as u64 > capacity.dead_letters
            || self.dead_bytes > capacity.dead_bytes
        {
            let Some(&(oldest, _)) = self.dead.iter().next() else { break };
            self.clear_dead_letter(oldest, changes);
            self.dead_evicted += 1;
        }
    }

    pub(super) fn clear_dead_letter(&mut self, seq: Seq, changes: &mut Changes) {
        if let Some(letter) = self.dead.remove(&seq) {
            self.dead_bytes -= letter.weight;
            self.recalled.remove(&seq);
            self.drop_input(seq, &letter.record, changes);
        }
    }
}
