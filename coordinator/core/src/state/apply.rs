//! The only way to change the state. It decides nothing, so a standby can run it on stored facts.

use keylane_model::wire::Previous;

use super::parts::State;
use crate::{
    effect::{Changes, Effect},
    fact::{EventFact, Fact},
    incidents::IncidentFact,
    lanes::{location::InputLocation, progress::Return},
    limits::{all::LimitFact, key::LimitKey},
    rules::routes::RouteFact,
    tasks::tenures::TenureFact,
};

impl State {
    pub fn apply(&mut self, fact: &Fact, changes: &mut Changes) {
        let (now, parts) = (self.parts.now, &mut self.parts);
        match fact {
            Fact::Timed(now) => parts.now = *now,
            Fact::Configured { rules, capacity } => {
                parts.routes.configure(rules, *capacity);
                parts.groups.configure(rules);
            }
            Fact::Swept => {
                parts.dedupe.sweep(now);
                parts.memory.sweep(now);
                changes.openings.limits.extend(parts.limits.sweep(&parts.routes, now));
            }
            Fact::Rewound => self.rewind(),
            Fact::Replay(fact) => parts.replays.apply(fact, &parts.routes, &parts.lanes),
            Fact::Event(fact) => self.apply_to_event(fact, changes),
            Fact::Chain(fact) => self.apply_to_chain(fact, changes),
            Fact::Leadership(fact) => parts.leadership.apply(fact),
            Fact::Route(fact) => {
                parts.routes.apply(fact);
                if let RouteFact::Paused { route, paused } = fact {
                    changes.openings.limits.push(LimitKey::Route(parts.routes.id(route)));
                    changes.openings.stalled |= paused;
                }
            }
            Fact::Limit(fact @ LimitFact::Breaker { key, breaker }) => {
                parts.limits.apply(fact, now);
                changes.openings.limits.push(key.clone());
                changes.openings.stalled |= breaker.open.is_some();
            }
            Fact::Audit(fact) => {
                let answered = parts.audit.apply(fact, parts.routes.capacity(), now);
                changes.effects.extend(answered.map(|entry| Effect::Audited(Box::new(entry))));
            }
            Fact::Charted(point) => parts.charts.apply(point, parts.routes.capacity(), now),
            Fact::Pause(fact) => parts.pauses.apply(fact, now),
            Fact::Keep(fact) => {
                for ended in parts.keeping.apply(fact) {
                    self.release_unless_needed(ended.seq, &ended.record, changes);
                }
            }
            Fact::Tenant(fact) => parts.tenants.apply(fact),
            Fact::Memory(fact) => parts.memory.apply(fact, &parts.routes, now),
            Fact::Dedupe(fact) => parts.dedupe.apply(fact, &parts.routes, now),
            Fact::Tenure(fact) => {
                parts.tenures.apply(fact, now);
                changes.openings.executors = true;
                if let TenureFact::Joined { pool, .. } = fact {
                    parts.routes.note_pool(pool);
                } else if let TenureFact::Left(tenure) | TenureFact::Revoked { tenure, .. } = fact {
                    changes.effects.push(Effect::Left(*tenure));
                }
            }
            Fact::Published(published) => self.note_published(*published, changes),
            Fact::FollowUp(fact) => self.apply_to_follow_ups(fact, changes),
            Fact::Result(fact) => {
                let was_crowded = parts.results.is_crowded(parts.routes.capacity());
                parts.results.apply(fact);
                changes.openings.stalled |=
                    !was_crowded && parts.results.is_crowded(parts.routes.capacity());
            }
            Fact::Segment(fact) => self.apply_to_segments(fact, changes),
            Fact::ReplyList(fact) => parts.reply_lists.apply(fact),
            Fact::DeadLetter(fact) => {
                if let Some((seq, record)) = parts.dead_letters.apply(fact) {
                    self.release_unless_needed(seq, &record, changes);
                }
            }
            Fact::Group(fact) => {
                parts.groups.apply(fact, now, parts.lanes.last_seq().next(), &mut changes.touched);
            }
            Fact::Incident(fact) => {
                parts.incidents.apply(fact, &parts.routes, now);
                if let IncidentFact::Noticed { kind, detail } = fact {
                    changes.effects.push(Effect::Noticed { kind: *kind, detail: detail.clone() });
                }
            }
        }
    }

    fn apply_to_event(&mut self, fact: &EventFact, changes: &mut Changes) {
        match fact {
            EventFact::Admitted(record) => self.admit(record.clone(), changes),
            EventFact::TurnedAway(record, ending) => {
                self.turn_away(record.clone(), ending, changes)
            }
            EventFact::Awaited { seq, wait } => {
                self.parts.lanes.update(*seq, &mut changes.touched, |record| {
                    record.details.get_or_insert_default().waits.push(*wait);
                });
            }
            EventFact::Dispatched { seq, tenure, batch } => {
                self.dispatch(*seq, *tenure, *batch, changes);
            }
            EventFact::Returned { seq, how, error, output } => {
                // The fact that ends the event comes next, and wakes the key's other events.
                if *how == Return::Reported && self.lanes().held().is_empty() {
                    return self.take_back(*seq, *how, error, output, changes);
                }
                self.change_phase(*seq, changes, |state, changes| {
                    state.take_back(*seq, *how, error, output, changes);
                });
            }
            EventFact::Parked { seq, phase } => {
                self.change_phase(*seq, changes, |state, changes| {
                    state.park(*seq, *phase, changes)
                });
            }
            EventFact::Retried(seq) => {
                self.change_phase(*seq, changes, |state, changes| state.retry(*seq, changes));
            }
            EventFact::Forced(seq) => self.update_progress(*seq, changes, |it| it.forced = true),
            EventFact::BackedOff { seq, asked } => {
                self.update_progress(*seq, changes, |progress| progress.asked = Some(*asked));
            }
            EventFact::Turned { key, turn } => self.parts.lanes.set_turn(key, *turn),
            EventFact::Marked(seq, marks) => self.parts.lanes.set_marks(*seq, marks.clone()),
            EventFact::Newest(seq) => self.parts.lanes.set_newest(*seq, &mut changes.touched),
            EventFact::Flawed(seq, flaw) => {
                self.parts.lanes.set_flaw(*seq, flaw, &mut changes.touched);
            }
            EventFact::Repooled { seq, pool } => {
                self.parts.lanes.update(*seq, &mut changes.touched, |record| {
                    record.details.get_or_insert_default().pool = Some(pool.clone());
                });
                changes.touched.push(*seq);
            }
            EventFact::Limited { seq, limits } => self.take_limits(*seq, limits, changes),
            EventFact::Interrupting(seq) => {
                self.update_progress(*seq, changes, |progress| progress.interrupted = true);
                self.start_cancelling(*seq, changes);
            }
            EventFact::TimedOut(seq) => {
                self.update_progress(*seq, changes, |it| it.previous = Some(Previous::Timeout));
            }
            EventFact::Cancelling(seq) => self.start_cancelling(*seq, changes),
            EventFact::Ended(seq, ending) => self.end(*seq, ending, changes),
            EventFact::Offloaded { object, seqs } => {
                for (&seq, item) in seqs.iter().zip(0..) {
                    self.relocate(seq, InputLocation::Aside { object: *object, item }, changes);
                }
                // They may all have ended while the object was written.
                changes.released.push(InputLocation::aside(*object));
            }
            EventFact::Moved { object, items } => {
                for (seqs, item) in items.iter().zip(0..) {
                    let location = InputLocation::Aside { object: *object, item };
                    seqs.iter().for_each(|&seq| self.relocate(seq, location, changes));
                }
                changes.released.push(InputLocation::aside(*object));
            }
            EventFact::OutputShed { seq, latest } => {
                self.parts.lanes.update(*seq, &mut changes.touched, |record| {
                    record.progress.iter_mut().for_each(|progress| progress.shed(*latest));
                });
            }
            EventFact::InputLost(seq) => {
                self.relocate(*seq, InputLocation::Gone, changes);
                // If it is part of a batch, the batch's first event ends for all of them.
                changes.touched.extend(self.lanes().task_of(*seq).map(|(first, _)| first));
            }
            EventFact::KeyPaused { key, paused } => {
                self.parts.lanes.pause(key, *paused, &mut changes.touched);
                changes.touched.extend(self.groups().step_on(key));
            }
        }
    }
}
