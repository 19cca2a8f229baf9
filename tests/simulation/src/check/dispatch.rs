//! Every dispatch must be allowed, and none that is allowed may be put off.

use std::collections::BTreeMap;

use keylane_model::{RouteRule, Seq, TenureId, Text, Time, wire::Verdict};

use super::{Checker, Dispatch, Event, Seat, limits::Allowance};

/// After this many lost executors an event runs beside no other such, and after more beside nothing.
const SUSPECT_LOSSES: u32 = 2;

#[derive(Default)]
pub struct Places {
    /// By route and key.
    pub last_ends: BTreeMap<(Text, Text), Time>,
    /// By pool and key.
    homes: BTreeMap<(Text, Text), u32>,
}

impl Event {
    pub(super) fn has_expired(&self, rule: &RouteRule, now: Time) -> bool {
        let since = self.received.max(self.due.unwrap_or_default());
        rule.expire.is_some_and(|limit| since + limit <= now)
    }
}

impl Checker {
    pub(super) fn dispatched(&mut self, seq: Seq, tenure: TenureId, batch: Option<u32>) {
        let event = self.event(seq).clone();
        let rule = self.routes[&event.route].clone();
        assert!(!event.ended && !event.running, "P2: seq {seq} has ended, or is running");
        assert!(!event.stuck, "P2: seq {seq} is held or blocked");
        assert!(!self.needs_approval(&event), "approve: seq {seq} runs unapproved");
        assert!(event.part.is_none(), "join: the part {seq} runs alone");
        assert!(!self.chains.has(&event.key), "P3: seq {seq} is dispatched beside a chain");
        match event.shared {
            None => self.leaves_lane(seq, &event, &rule, batch.unwrap_or(0) as usize),
            Some(_) => self.may_repeat(seq, &event, &rule),
        }
        if let Some(member) = &event.member {
            self.group.dispatched(&event.route, member);
        } else {
            assert!(self.is_open(&event), "pause: seq {seq} is paused, or its route removed");
        }
        self.is_the_newest(seq, &event, &rule);
        self.keeps_limits(seq, &event);
        self.takes_seat(seq, &event, &rule, tenure);
        self.runs_apart(seq, tenure);
        self.takes_its_turn(seq, &event, tenure);

        let (fence, idempotent) = (self.state.tenures().fence().next(), rule.run.idempotent);
        assert!(self.dispatches.range(fence..).next().is_none(), "P6: fence {fence} does not grow");
        let slot = self.seats[&tenure].slot;
        let (started, succeeded, waived) = Default::default();
        let grace = rule.run.grace.filter(|_| idempotent);
        let dispatch = Dispatch {
            seq,
            tenure,
            idempotent,
            grace,
            at: self.clock,
            slot,
            started,
            succeeded,
            waived,
        };
        self.dispatches.insert(fence, dispatch);
        let event = self.event_mut(seq);
        (event.running, event.fence) = (true, Some(fence));
        // Its backoff is served, also for a successor whose clock is behind.
        event.not_before = Time::default();
        (event.cancelling, event.interrupted) = (false, false);
    }

    pub(super) fn is_open(&self, event: &Event) -> bool {
        self.rules.routes.contains_key(&event.route)
            && !self.paused_keys.contains(&event.key)
            && !self.paused_routes.contains(&event.route)
    }

    /// A first dispatch, with `behind` more events in its batch.
    fn leaves_lane(&mut self, seq: Seq, event: &Event, rule: &RouteRule, behind: usize) {
        let (lane, now) = (&self.lanes[&event.key], self.now);
        let (ahead, rest) = lane.split_at(lane.partition_point(|&other| other < seq));
        for &other in ahead {
            let beside = rule.shared && self.event(other).shared == Some(true);
            assert!(beside, "P3: seq {seq} is dispatched before seq {other} has ended");
            self.reached.insert("shared");
        }
        let size = rule.batch.map_or(1, |batch| batch.size as usize);
        assert!(behind < size.min(rest.len()), "batch: seq {seq} has {behind} behind it");
        let batch = rest[..=behind].to_vec();
        if let Some(wait) = rule.batch.map(|batch| batch.wait) {
            let can_grow =
                rest.len() < size && rest.iter().all(|&it| self.event(it).route == event.route);
            assert!(!can_grow || now >= event.received + wait, "batch: seq {seq} did not wait");
        }
        if let Some(debounce) = rule.debounce.filter(|_| event.burst.is_some() || !event.is_replay)
        {
            let (began, joined) = event.burst.unwrap_or((event.received, event.received));
            let is_too_long = debounce.max.is_some_and(|max| began + max <= now);
            assert!(joined + debounce.quiet <= now || is_too_long, "debounce: seq {seq} is early");
        }
        let last_end = self.places.last_ends.get(&(event.route.clone(), event.key.clone()));
        if let (Some(&end), Some(pause)) = (last_end, rule.cooldown) {
            assert!(end + pause <= now, "cooldown: seq {seq} is early");
        }
        for &seq in &batch {
            let member = self.event_mut(seq);
            let alike = (&member.route, &member.pool) == (&event.route, &event.pool)
                && (&member.tenant, &member.limit_values) == (&event.tenant, &event.limit_values);
            assert!(alike, "batch: seq {seq} is of another route, pool, tenant or limit value");
            assert!(member.due.is_none_or(|due| due <= now), "delay: seq {seq} is early");
            assert!(!member.has_expired(rule, now), "expire: seq {seq} is dispatched too late");
            member.shared = Some(rule.shared);
        }
        self.reached.extend((behind > 0).then_some("batch"));
        self.event_mut(seq).batch = batch[1..].to_vec();
    }

    fn may_repeat(&mut self, seq: Seq, event: &Event, rule: &RouteRule) {
        assert!(self.now >= event.not_before, "backoff: seq {seq} is early");
        // Without a fence, an operator asked for it.
        let Some(fence) = event.fence else { return };
        let last = &self.dispatches[&fence];
        assert!(last.idempotent || !last.started, "P2: seq {seq} is not idempotent, but repeats");
        let verdict = self.executors.timely_verdict(fence);
        let is_final = matches!(verdict, Some(Verdict::Done | Verdict::FailedForGood));
        assert!(!is_final, "P2: seq {seq} runs again after {verdict:?}");
        assert!(
            event.forced || !event.has_expired(rule, self.now),
            "expire: seq {seq} is repeated too late"
        );
    }

    fn is_the_newest(&self, seq: Seq, event: &Event, rule: &RouteRule) {
        if rule.supersedes() && !event.may_be_older {
            let newest = self.intake.newest(event);
            assert!(
                newest == seq || event.batch.contains(&newest) || self.event(newest).ended,
                "coalesce: seq {seq} is not the newest"
            );
        }
    }

    fn takes_seat(&mut self, seq: Seq, event: &Event, rule: &RouteRule, tenure: TenureId) {
        let seat = self.seats.get_mut(&tenure).expect("P5: a task for a tenure that has ended");
        let fits = seat.pool == event.pool && seat.routes.contains(&event.route);
        assert!(fits && seat.running < seat.room, "P5: tenure {tenure} cannot take seq {seq}");
        seat.running += 1;
        if rule.pinned {
            let home = self.places.homes.entry((event.pool.clone(), event.key.clone()));
            assert_eq!(*home.or_insert(seat.slot), seat.slot, "P5: a pinned key moved");
            self.reached.insert("pinned");
        }
    }

    fn losses(&self, seq: Seq) -> u32 {
        let progress = self.state.lanes().event(seq).and_then(|it| it.progress.as_ref());
        progress.map_or(0, |progress| progress.losses)
    }

    /// Whether an executor may be kept for an event that must run alone.
    pub(super) fn has_suspects(&self) -> bool {
        self.unfinished().any(|(seq, it)| it.fence.is_some() && self.losses(seq) > SUSPECT_LOSSES)
    }

    fn runs_apart(&mut self, seq: Seq, tenure: TenureId) {
        let beside = self.unfinished().filter(|(_, it)| {
            it.running && it.fence.is_some_and(|fence| self.dispatches[&fence].tenure == tenure)
        });
        for (other, _) in beside {
            let both = [seq, other].map(|it| self.losses(it));
            let fits = both.iter().all(|&losses| losses <= SUSPECT_LOSSES)
                && both.iter().any(|&losses| losses < SUSPECT_LOSSES);
            assert!(fits, "suspects: seq {seq} runs beside seq {other}, after {both:?} losses");
        }
        self.reached.extend((self.losses(seq) >= SUSPECT_LOSSES).then_some("suspect"));
    }

    /// Whether its first attempt waits only for its limits and for room. Events under a timer are
    /// left to the check on progress.
    pub(super) fn is_ready(&self, seq: Seq) -> bool {
        let event = self.event(seq);
        if event.ended
            || event.stuck
            || event.shared.is_some()
            || !self.is_open(event)
            || event.part.is_some()
            || self.needs_approval(event)
        {
            return false;
        }
        let rule = &self.routes[&event.route];
        let timed = event.due.is_some()
            || rule.debounce.is_some()
            || rule.batch.is_some()
            || rule.cooldown.is_some();
        let is_shared = |it: &Event| it.shared == Some(true) && self.routes[&it.route].shared;
        let mut ahead = self.lanes[&event.key].iter().take_while(|&&other| other < seq);
        !timed
            && !self.chains.has(&event.key)
            && ahead.all(|&it| rule.shared && is_shared(self.event(it)) && !self.event(it).stuck)
    }

    /// Whether an earlier holder of its slot may still be stopping.
    fn is_in_grace(&self, seat: &Seat) -> bool {
        self.seats.values().any(|it| it.in_grace && it.pool == seat.pool && it.slot == seat.slot)
    }

    pub(super) fn nothing_waits_needlessly(&self) {
        if self.has_suspects() || self.seats.values().all(|seat| seat.running >= seat.room) {
            return;
        }
        for (seq, event) in self.unfinished().filter(|(seq, _)| self.is_ready(*seq)) {
            let home = self.places.homes.get(&(event.pool.clone(), event.key.clone()));
            let has_seat = self.seats.values().any(|seat| {
                seat.pool == event.pool
                    && seat.running < seat.room
                    && seat.routes.contains(&event.route)
                    && (!self.routes[&event.route].pinned
                        || (home == Some(&seat.slot) && !self.is_in_grace(seat)))
            });
            let is_allowed =
                |it: &Allowance| self.is_sure_to_allow(it) && !self.may_be_kept(it, event);
            let could_start = has_seat && self.allowances(event).iter().all(is_allowed);
            assert!(!could_start, "P4: seq {seq} waits while an executor has room");
        }
    }

    /// Room under a limit may be kept for an event that still waits for another limit, or for an
    /// executor that this one could not use.
    fn may_be_kept(&self, allowance: &Allowance, event: &Event) -> bool {
        let own = self.allowances(event);
        self.unfinished().filter(|(_, other)| !other.running).any(|(_, other)| {
            let all = self.allowances(other);
            let is_named = all.iter().any(|it| matches!(it, Allowance::Named(..)));
            is_named && all.contains(allowance) && (all != own || other.pool != event.pool)
        })
    }
}
