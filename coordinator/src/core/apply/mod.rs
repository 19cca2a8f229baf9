//! The only code that changes state. It decides nothing: a standby runs it on stored facts.

mod events;
mod inputs;
mod tasks;

use std::sync::Arc;

use keylane_model::{
    RouteRule, Rules, Step, Text,
    view::{Fight, Incident},
    wire::{Capacity, Target},
};

use super::{
    effect::{Changes, Effect},
    fact::{Fact, IncidentKind},
    groups::Group,
    state::{Chain, Route, RouteId, Seen, State, Tenure, Trace},
};

const INCIDENTS_KEPT: usize = 50;
const FIGHTS_KEPT: usize = 50;

impl State {
    pub fn apply(&mut self, fact: &Fact, changes: &mut Changes) {
        let (now, capacity) = (self.now, self.capacity());
        match fact {
            Fact::Timed(now) => self.now = *now,
            Fact::Claimed { coordinator, fence } => {
                (self.coordinator, self.fence) = (coordinator.clone(), *fence);
                self.resigned = false;
                self.claims += 1;
            }
            Fact::Resigned => self.resigned = true,
            Fact::Read { inbox, control } => (self.inbox, self.control) = (*inbox, *control),
            Fact::Configured { rules, capacity } => {
                self.configure(rules, *capacity);
                changes.reconfigured = true;
            }
            Fact::Noticed { kind, detail } => self.notice(*kind, detail, changes),
            Fact::Distrusted { quiet } => {
                self.recovering = self.recovering.max(Some(*quiet));
                self.tenures.values_mut().for_each(|tenure| tenure.distrusted = true);
            }
            Fact::Recovered => self.recovering = None,

            Fact::Opened(route) => self.route_mut(*route).opened = true,
            Fact::Descended { root } => {
                let digest = Chain::of_root(*root);
                let before = self.chains.get(digest, now).map_or(0, |chain| chain.descendants);
                let expires = now + self.rules.dedupe_window;
                let chain = Chain { descendants: before.saturating_add(1), expires };
                self.chains.put(digest, chain, now, Chain::CAP);
            }
            Fact::Remembered { digest, memory } => {
                self.keys.put(*digest, (**memory).clone(), now, capacity.keys);
            }
            Fact::Handled { nonce } => {
                let seen = Seen::new(Trace::HistoryAfter(0), now, self.rules.dedupe_window);
                self.ids.put(Seen::nonce(*nonce), seen, now, capacity.ids);
            }
            Fact::Fought { route, key, writers } => self.note_fight(*route, key, writers),
            Fact::Admitted(record) => self.admit(record.clone(), changes),
            Fact::TurnedAway(record, ending) => self.turn_away(record.clone(), ending, changes),
            Fact::Awaited { seq, wait } => {
                self.update(*seq, |record| {
                    record.details.get_or_insert_default().waits.push(*wait)
                });
            }

            Fact::Joined { tenure, pool, slot, name, offer } => {
                self.known_pools.insert(pool.clone());
                let joined = Tenure {
                    pool: pool.clone(),
                    slot: *slot,
                    name: name.clone(),
                    since: now,
                    offer: offer.clone(),
                    next: 0,
                    running: Default::default(),
                    distrusted: false,
                };
                self.tenures.insert(*tenure, joined);
            }
            Fact::Offered { tenure, offer } => {
                self.tenures.entry(*tenure).and_modify(|tenure| tenure.offer = offer.clone());
            }
            Fact::Left(tenure) => {
                self.tenures.remove(tenure);
                changes.effects.push(Effect::Left(*tenure));
            }

            Fact::Dispatched { seq, tenure, batch } => {
                self.dispatch(*seq, *tenure, *batch, changes)
            }
            Fact::Returned { seq, how, error, output } => {
                self.take_back(*seq, *how, error, output, changes);
            }
            Fact::Parked { seq, phase } => self.park(*seq, *phase, changes),
            Fact::Retried(seq) => self.retry(*seq, changes),
            Fact::Cancelling(seq) => self.start_cancelling(*seq, changes),
            Fact::Ended(seq, ending) => self.end(*seq, ending, changes),

            Fact::MovedAside { object, seqs } => self.move_aside(*object, seqs, changes),
            Fact::InputLost(seq) => self.lose_input(*seq, changes),
            Fact::Published { count, history_seq } => {
                self.unpublished.drain(..(count - self.published) as usize);
                (self.published, self.history_seq) = (*count, *history_seq);
            }
            Fact::Swept => {
                self.ids.sweep(now);
                self.keys.sweep(now);
                self.chains.sweep(now);
            }

            Fact::Paused { target, paused } => self.pause(target, *paused, changes),
            Fact::Recalled(seq) => drop(self.recalled.insert(*seq, ())),
            Fact::Cleared(seq) => self.clear_dead_letter(*seq, changes),

            Fact::Desired { group, count, version } => {
                self.change_group(group, changes, |group| group.desire(*count, version));
            }
            Fact::Resumed { group } => self.change_group(group, changes, Group::resume),
            Fact::Condemned { group, index } => {
                self.change_group(group, changes, |group| group.condemn(*index));
            }
            Fact::Stepped { member, step } => {
                let seq = self.last_seq.next();
                let group = self.groups.entry(member.group.clone());
                group.and_modify(|group| group.begin(member, *step, seq));
            }
            Fact::Settled { group } => {
                self.groups.entry(group.clone()).and_modify(Group::settle);
            }
        }
    }

    fn configure(&mut self, rules: &Rules, capacity: Capacity) {
        self.routes.iter_mut().for_each(|route| route.removed = true);
        for (name, rule) in &rules.routes {
            self.configure_route(name.clone(), rule.clone());
        }
        for (name, rule) in &rules.groups {
            for (step, run) in [(Step::Start, &rule.start), (Step::Stop, &rule.stop)] {
                let rule = RouteRule { run: run.clone(), ..RouteRule::default() };
                self.configure_route(step.route(name), rule);
            }
            self.groups.entry(name.clone()).or_insert_with(|| Group::new(rule)).configure(rule);
        }
        self.known_pools.extend(rules.pools.keys().cloned());
        (self.rules, self.capacity) = (Arc::new(rules.clone()), Some(capacity));
    }

    fn configure_route(&mut self, name: Text, rule: RouteRule) {
        let id = *self.route_ids.entry(name.clone()).or_insert_with(|| {
            self.routes.push(Route::new(name));
            RouteId(self.routes.len() as u32 - 1)
        });
        self.route_mut(id).configure(rule);
    }

    fn notice(&mut self, kind: IncidentKind, detail: &str, changes: &mut Changes) {
        self.stale_results += u64::from(kind == IncidentKind::StaleResult);
        if self.incidents.len() == INCIDENTS_KEPT {
            // A flood of one kind must not push out the others.
            let same = self.incidents.iter().position(|old| old.kind == kind.as_str());
            self.incidents.remove(same.unwrap_or(0));
        }
        let incident = Incident { kind: kind.as_str().into(), detail: detail.into(), at: self.now };
        self.incidents.push_back(incident);
        changes.effects.push(Effect::Noticed { kind, detail: detail.into() });
    }

    fn note_fight(&mut self, route: RouteId, key: &Text, writers: &[Text]) {
        let route = self.route_name(route).clone();
        let known = self.fights.iter().position(|fight| fight.route == route && fight.key == *key);
        let skipped = known.and_then(|at| self.fights.remove(at)).map_or(0, |fight| fight.skipped);
        let (key, writers) = (key.clone(), writers.to_vec());
        self.fights.push_front(Fight { route, key, writers, skipped: skipped + 1, last: self.now });
        self.fights.truncate(FIGHTS_KEPT);
    }

    fn pause(&mut self, target: &Target, paused: bool, changes: &mut Changes) {
        match target {
            Target::Route(name) => self.route_mut(self.route_id(name)).paused = paused,
            Target::Key(key) => {
                match paused {
                    true => self.paused_keys.insert(key.clone(), ()),
                    false => self.paused_keys.remove(key),
                };
                if let Some(lane) = self.lanes.get(key) {
                    changes.touched.extend(lane.started().chain(lane.next()));
                }
                changes.touched.extend(self.step_on(key));
            }
        }
    }

    fn change_group(
        &mut self,
        name: &Text,
        changes: &mut Changes,
        change: impl FnOnce(&mut Group),
    ) {
        if let Some(group) = self.groups.get_mut(name) {
            change(group);
            changes.touched.extend(group.steps());
        }
    }
}
