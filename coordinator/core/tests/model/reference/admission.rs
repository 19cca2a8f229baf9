//! Which events count. Each check looks back over the events that came before.

use std::time::Duration;

use keylane_model::{NO_ROUTE, Reason, RouteRule, Text};

use super::state::{Event, Job, Noted, Phase, Reference, Span, Write, folds};
use crate::words::{Commit, Message};

type Check = Result<(), Reason>;

impl Reference {
    pub fn send(&mut self, message: &Message, core: &Commit) {
        self.receive(message, 0, core);
    }

    /// Follow-ups of one commit may arrive in any order, so they take the core's.
    pub fn admit_follow_ups(&mut self, ids: &[String], core: &Commit) -> Result<(), String> {
        let mut due = std::mem::take(&mut self.follow_ups);
        due.sort_by_key(|(message, _)| ids.iter().position(|id| *id == message.id));
        let expected = Vec::from_iter(due.iter().map(|(message, _)| message.id.clone()));
        if expected != ids {
            return Err(format!("the follow-ups should be {expected:?}"));
        }
        due.iter().for_each(|(message, depth)| self.receive(message, *depth, core));
        Ok(())
    }

    fn receive(&mut self, message: &Message, depth: u32, core: &Commit) {
        let before = self.events.len();
        for mut event in self.route(message, None, None) {
            event.depth = depth;
            let first = self.events[..before].iter().all(|other| other.route != event.route);
            self.admit(event, |model, event| model.check(event, first, core));
        }
    }

    /// The events that a message makes, on every route of its source or only on the one given.
    pub(super) fn route(
        &self,
        message: &Message,
        only: Option<&str>,
        part: Option<usize>,
    ) -> Vec<Event> {
        let mut events = Vec::new();
        let only = only.or(self.joined.get(&message.id).map(|(route, _)| &**route));
        for (route, rule) in &self.config().routes {
            if !only.map_or(rule.reads(&message.source), |only| only == &**route) {
                continue;
            }
            let rule = &self.rule_for(message, rule);
            let count = if rule.split.is_some() { message.body.parts.len() } else { 0 };
            let parts = if part.is_some() || count == 0 {
                vec![part]
            } else {
                (0..count).map(Some).collect()
            };
            events.extend(parts.into_iter().map(|part| self.render(message, route, rule, part)));
        }
        if events.is_empty() {
            let rule = RouteRule::default();
            events.push(self.render(message, NO_ROUTE, &rule, part));
        }
        events
    }

    fn render(
        &self,
        message: &Message,
        route: &str,
        rule: &RouteRule,
        part: Option<usize>,
    ) -> Event {
        let body = &message.body;
        // An event that does not concern the route keeps the sender's key.
        let key = rule.key.as_ref().filter(|_| matches(rule, message, part).is_ok());
        let mut key = key.unwrap_or(&message.key).clone();
        if self.reports.get(&message.id) == Some(&key) {
            key += ":stuck";
        }
        let is_rendered = matches(rule, message, part).is_ok()
            && rule.join.is_none()
            && (rule.version.is_none() || body.version.is_some());
        let has_per = |limit: &&Text| is_rendered && self.config().limits[*limit].per.is_some();
        Event {
            tenant: rule.tenant.as_ref().filter(|_| is_rendered).map(|_| body.tenant),
            priority: if is_rendered && rule.priority.is_some() { body.priority } else { 0 },
            values: rule
                .limits
                .iter()
                .filter(has_per)
                .map(|it| (it.clone(), body.account))
                .collect(),
            seq: 0,
            age: 0,
            route: route.into(),
            key,
            slot: rule.join.as_ref().map(|it| (it.on.as_ref().map(|_| body.account), body.value)),
            needs_no_approval: rule.approve.as_ref().is_some_and(|it| it.when.is_some())
                && body.writer != 0,
            id: part.map_or(message.id.clone(), |part| format!("{}#{part}", message.id)),
            message: message.clone(),
            part,
            depth: 0,
            arrived: self.moment(),
            version: rule.version.as_ref().and(body.version).filter(|_| rule.join.is_none()),
            value: rule.changed.as_ref().map(|_| body.value),
            delay: rule.delay.as_ref().map(|_| Duration::from_secs(body.delay)),
            burst: Some(Span::exactly(self.now)),
            noted: Noted::default(),
            joined_lane: false,
            out_of_turn: false,
            ended: None,
            is_dead_letter: false,
        }
    }

    /// Gives the event its seq, and then either a place in its lane or an outcome.
    pub(super) fn admit(&mut self, mut event: Event, check: impl Fn(&Self, &mut Event) -> Check) {
        event.seq = self.events.len() as u64 + 1;
        if event.age == 0 {
            event.age = event.seq;
        }
        let checked = check(self, &mut event);
        if checked.is_ok() && event.slot.is_some() {
            return self.admit_part(event);
        }
        let is_newcomer = self.jobs.iter().all(|job| self.first(job).tenant != event.tenant);
        let phase = match checked {
            Ok(()) => Ok(Phase::Waiting),
            Err(Reason::Invalid | Reason::Overflow) if self.rule(&event.route).block => {
                Ok(Phase::Unfit)
            }
            Err(reason) => Err(reason),
        };
        let mut job = Job {
            route: event.route.clone(),
            key: event.key.clone(),
            seqs: vec![event.seq],
            phase: phase.unwrap_or(Phase::Waiting),
            attempts: 0,
            failures: 0,
            losses: 0,
            dispatched: false,
            was_exclusive: false,
            idempotent: true,
            stopped: None,
            flaw: checked.err(),
            started_under: Vec::new(),
            may_report: false,
            passed_by: is_newcomer.then(Vec::new),
            insisted: false,
            spared: false,
            waiting_since: event.seq,
            asked: None,
            approved: false,
            reported: None,
        };
        if phase.is_ok() {
            event.joined_lane = true;
            self.join_burst(&mut event, &mut job);
        }
        self.events.push(event);
        self.jobs.push(job);
        if let Err(reason) = phase {
            self.end(self.jobs.len() - 1, Some(reason));
        }
    }

    /// Carries on from the route's event that waits before this one, if there is one.
    fn join_burst(&self, event: &mut Event, job: &mut Job) {
        let own = |other: &&Job| other.route == event.route && !self.first(other).out_of_turn;
        let Some(previous) = self.lane(&event.key).rfind(own).filter(|job| !job.dispatched) else {
            return;
        };
        job.waiting_since = previous.waiting_since;
        if let (Some(burst), Some(began)) = (&mut event.burst, self.first(previous).burst) {
            // If that burst is over but has not run, this may count as the same or as a new one.
            burst.earliest = began.earliest;
            if self.debounce(previous).earliest > self.now {
                burst.latest = began.latest;
            }
        }
    }

    /// The checks of the manual's "Which events count", in its order.
    pub(super) fn check(&self, event: &mut Event, first: bool, core: &Commit) -> Check {
        if event.depth > self.config().loop_depth {
            return Err(Reason::Loop);
        }
        self.check_templates(event)?;
        let rule = self.rule(&event.route);
        let is_new = self.id(event, core);
        if event.slot.is_some() {
            return is_new;
        }
        if is_new.is_ok() && self.overflows(event) {
            // It may come again.
            event.noted.id = false;
            return Err(Reason::Overflow);
        }
        let judged = is_new.and_then(|()| self.version(event)).and_then(|()| self.changed(event));
        if first && rule.skip_first {
            event.noted.value = judged.is_ok();
            return Err(Reason::First);
        }
        judged?;
        self.contention(event, core)?;
        event.noted.value = true;
        Ok(())
    }

    pub(super) fn check_templates(&self, event: &Event) -> Check {
        let rule = self.config().routes.get(&*event.route).ok_or(Reason::Unrouted)?;
        let rule = &self.rule_for(&event.message, rule);
        matches(rule, &event.message, event.part)?;
        if rule.version.is_some() && event.version.is_none() && event.slot.is_none() {
            Err(Reason::Invalid)
        } else {
            Ok(())
        }
    }

    /// An id is known while its event is unfinished, and for a window after each sighting. It may
    /// also be known for two windows after its event's end, or for one that a reload has changed.
    fn id(&self, event: &mut Event, core: &Commit) -> Check {
        event.noted.id = true;
        let (mut must, mut may) = (false, false);
        let same = |other: &&Event| {
            let part = |it: &Event| it.slot.map(|(_, part)| part);
            (other.noted.id && other.route == event.route && other.id == event.id)
                && (other.slot.is_none() || part(other) == part(event))
        };
        for other in self.events.iter().filter(same) {
            let windows = self.configs[other.arrived.config..].iter().map(|config| {
                let own = config.routes.get(&*event.route).and_then(|rule| rule.dedupe_window);
                own.unwrap_or(config.dedupe_window)
            });
            let ended = other.ended.map(|ended| ended.at.time);
            must |= ended.is_none()
                || other.arrived.earliest + windows.clone().min().unwrap() > self.now;
            may |= ended.is_some_and(|at| at + windows.max().unwrap() * 2 >= self.now);
        }
        let duplicate = must || may && core.has_ended(event.seq, Reason::Duplicate);
        if duplicate { Err(Reason::Duplicate) } else { Ok(()) }
    }

    /// `backlog`. An event that replaces a waiting one adds nothing to it.
    fn overflows(&self, event: &Event) -> bool {
        let rule = self.rule(&event.route);
        let counts = |job: &&Job| match event.tenant {
            Some(_) => self.first(job).tenant == event.tenant && !job.is_running(),
            None => job.key == event.key && !job.dispatched,
        };
        let waiting: usize = self.jobs.iter().filter(counts).map(|job| job.seqs.len()).sum();
        let own = |job: &&Job| job.route == event.route && self.is_in_turn(job);
        let replaces = folds(rule) && self.lane(&event.key).rfind(own).is_some_and(Job::waits);
        rule.backlog.is_some_and(|most| waiting >= most as usize) && !replaces
    }

    pub(super) fn highest_version(&self, event: &Event) -> Option<u8> {
        let noted = self.history(&event.route, &event.key).filter(|other| other.noted.version);
        noted.filter_map(|other| other.version).max()
    }

    fn version(&self, event: &mut Event) -> Check {
        if event.version.is_some() && event.version < self.highest_version(event) {
            return Err(Reason::Stale);
        }
        event.noted.version = true;
        Ok(())
    }

    fn changed(&self, event: &Event) -> Check {
        let last = self.history(&event.route, &event.key).rfind(|other| other.noted.value);
        let counts = |last: &&Event| {
            last.ended.is_none_or(|ended| matches!(ended.reason, None | Some(Reason::First)))
        };
        let previous = last.filter(counts).and_then(|last| last.value);
        if previous.is_some() && previous == event.value { Err(Reason::Unchanged) } else { Ok(()) }
    }

    fn contention(&self, event: &mut Event, core: &Commit) -> Check {
        let Some(rule) = &self.rule(&event.route).contention else { return Ok(()) };
        let (writer, value) = (event.message.body.writer, event.message.body.value);
        let writes =
            || self.history(&event.route, &event.key).filter(|own| own.noted.write.is_some());
        let own = writes().rfind(|other| other.message.body.writer == writer);
        let conflict = own.filter(|own| own.message.body.value == value).is_some_and(|own| {
            let undone = |other: &Event| other.seq > own.seq && other.message.body.value != value;
            own.noted.write == Some(Write::Refused) || writes().any(undone)
        });
        let recent = |of: &dyn Fn(&Event) -> bool| {
            let conflicts = self.events.iter().filter(|other| {
                other.noted.write == Some(Write::Conflict)
                    && other.route == event.route
                    && of(other)
            });
            let chosen = core.has_ended(event.seq, Reason::Contended);
            let since =
                |other: &Event| if chosen { other.arrived.time } else { other.arrived.earliest };
            conflicts.filter(|other| since(other) + rule.window > self.now).count()
        };
        let count = recent(&|other| other.key == event.key)
            .max(recent(&|other| other.message.body.writer == writer));
        if conflict && count >= rule.limit as usize {
            event.noted.write = Some(Write::Refused);
            return Err(Reason::Contended);
        }
        event.noted.write = Some(if conflict { Write::Conflict } else { Write::Plain });
        Ok(())
    }
}

/// `split` and `when`.
fn matches(rule: &RouteRule, message: &Message, part: Option<usize>) -> Check {
    let empty = rule.split.is_some() && part.is_none();
    let unwanted = rule.when.is_some() && message.body.unwanted;
    if empty || unwanted { Err(Reason::Filtered) } else { Ok(()) }
}
