//! Who goes first: priorities, and tenants' turns and weights.
//!
//! A start is compared only with its *rivals*: events that were ready for the same executor, and
//! are under the same limit or under none. Any other may have been passed over for its own limits.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use keylane_model::{Seq, TenureId, Text, Time};

use super::{Checker, Event, limits::Allowance};

/// Lower priorities get one start in so many.
const LOWER_EVERY: u32 = 20;
/// The starts that may pass a new tenant: one for each other new one, and a busy tenant's.
const BEFORE_NEWCOMER: u32 = 6;
/// What a start is charged before any running time is known.
const FIRST_GUESS: Duration = Duration::from_millis(10);

/// A pool, and a limit if there is one. An event under a limit stands in line for each of the two.
type Contest = (Text, Option<Allowance>);

/// All of it starts afresh with a new leader, new rules or a clock that went back.
#[derive(Default)]
pub struct Turns {
    /// The events that were ready when the last commit ended.
    ready: BTreeMap<Seq, Ready>,
    starts: u32,
    out_of_turn: u32,
    running: BTreeMap<Seq, Time>,
    /// The most tasks at once and the longest, which bound how far a share can be off.
    peak: u32,
    longest: Duration,
    shares: Option<Shares>,
}

struct Ready {
    contest: Contest,
    priority: i64,
    /// The starts of one higher priority in a row that have passed it.
    below: (i64, u32),
    /// If its tenant had nothing else: the starts that have passed it.
    newcomer: Option<u32>,
}

/// A stretch in which the same tenants, with these weights, always had events ready.
struct Shares {
    since: Time,
    weights: BTreeMap<Text, u32>,
    /// The running time of the tasks that began in it and have ended.
    used: BTreeMap<Text, Duration>,
}

impl Checker {
    fn contest(&self, event: &Event) -> Option<Contest> {
        let mut allowances = self.allowances(event);
        let is_plain = allowances.len() <= 1 && !self.routes[&event.route].pinned;
        (is_plain && event.member.is_none()).then(|| (event.pool.clone(), allowances.pop()))
    }

    /// A lane has the highest priority that is in it.
    fn priority(&self, key: &Text) -> i64 {
        self.lanes[key].iter().map(|&seq| self.event(seq).priority).max().unwrap_or(0)
    }

    pub(super) fn takes_its_turn(&mut self, seq: Seq, event: &Event, tenure: TenureId) {
        let (contest, priority) = (self.contest(event), self.priority(&event.key));
        let lines = 1 + u32::from(contest.as_ref().is_some_and(|(_, limit)| limit.is_some()));
        let is_rival = |(&other, ready): (&Seq, &Ready)| {
            let (rival, seat) = (self.event(other), &self.seats[&tenure]);
            let competes = Some(&ready.contest) == contest.as_ref() && other != seq;
            (competes && self.is_ready(other) && seat.routes.contains(&rival.route))
                .then_some(other)
                .filter(|_| ready.priority == self.priority(&rival.key))
        };
        let rivals = BTreeSet::from_iter(self.turns.ready.iter().filter_map(is_rival));
        let is_judged = !self.has_suspects();
        let tenants =
            BTreeSet::from_iter(rivals.iter().map(|&it| &self.events[it.0 as usize - 1].tenant));
        let turns = &mut self.turns;
        let own = turns.ready.remove(&seq);
        let mut is_out_of_turn = false;
        for (other, ready) in &mut turns.ready {
            let is_rival = is_judged && rivals.contains(other);
            let passed = if ready.below.0 == priority { ready.below.1 + 1 } else { 1 };
            ready.below =
                (priority, if is_rival && ready.priority < priority { passed } else { 0 });
            assert!(ready.below.1 < LOWER_EVERY * lines, "priority: seq {other} starves");
            self.reached.extend((ready.below.1 > 0).then_some("higher priority first"));
            is_out_of_turn |= is_rival && ready.priority > priority;
            if let Some(passed) = ready.newcomer.as_mut().filter(|_| is_rival) {
                *passed += u32::from(ready.priority == priority);
                assert!(*passed <= BEFORE_NEWCOMER * lines, "P4: the tenant of seq {other} waits");
            }
        }
        (turns.starts, turns.out_of_turn) =
            (turns.starts + 1, turns.out_of_turn + u32::from(is_out_of_turn));
        // The count begins anew with each reload, when a lower priority's turn may be due already.
        let is_rare = turns.out_of_turn.saturating_sub(1) * LOWER_EVERY <= turns.starts * lines;
        assert!(is_rare || !is_out_of_turn, "priority: seq {seq} passes a higher one");
        self.reached.extend(is_out_of_turn.then_some("lower priority's turn"));
        let is_newcomer = own.is_some_and(|it| it.newcomer.is_some()) && tenants.len() > 1;
        self.reached.extend((is_newcomer && rivals.len() > 20).then_some("newcomer first"));
        turns.running.insert(seq, self.now);
        turns.peak = turns.peak.max(turns.running.len() as u32);
    }

    pub(super) fn turn_ended(&mut self, seq: Seq) {
        let (tenant, turns) = (self.event(seq).tenant.clone(), &mut self.turns);
        let Some(began) = turns.running.remove(&seq) else { return };
        turns.longest = turns.longest.max(self.now.since(began));
        if let (Some(shares), Some(tenant)) = (&mut turns.shares, tenant)
            && began > shares.since
        {
            *shares.used.entry(tenant).or_default() += self.now.since(began);
        }
    }

    /// Call it when a commit ends.
    pub(super) fn note_who_is_ready(&mut self) {
        let mut before = std::mem::take(&mut self.turns.ready);
        let mut counts = BTreeMap::<_, u32>::new();
        self.unfinished().for_each(|(_, it)| *counts.entry(it.tenant.clone()).or_default() += 1);
        let ready = self.unfinished().filter(|(seq, _)| self.is_ready(*seq));
        let ready = BTreeMap::from_iter(ready.filter_map(|(seq, event)| {
            let (contest, priority) = (self.contest(event)?, self.priority(&event.key));
            let is_new =
                counts[&event.tenant] == 1 && self.tenants_first.get(&event.tenant) == Some(&seq);
            let new = Ready { contest, priority, below: (0, 0), newcomer: is_new.then_some(0) };
            let mut ready = before.remove(&seq).filter(|it| it.priority == priority).unwrap_or(new);
            ready.newcomer.take_if(|_| !is_new);
            Some((seq, ready))
        }));
        self.turns.ready = ready;
        self.shares_follow_weights();
    }

    /// The tenants that have events ready, if nothing but their turns decides among those.
    fn busy_tenants(&self) -> Option<BTreeMap<Text, u32>> {
        let (_, first) = self.turns.ready.first_key_value()?;
        let is_alike = |(seq, event): (Seq, &Event)| match self.turns.ready.get(&seq) {
            Some(ready) => (&ready.contest, ready.priority) == (&first.contest, first.priority),
            None => event.running && self.contest(event).as_ref() == Some(&first.contest),
        };
        let mut ready = BTreeMap::<&Text, u32>::new();
        for tenant in self.turns.ready.keys().filter_map(|&seq| self.event(seq).tenant.as_ref()) {
            *ready.entry(tenant).or_default() += 1;
        }
        // One commit must not be able to start all that a tenant has.
        let busy = ready.into_iter().filter(|(_, count)| *count > self.turns.peak + 2);
        let weights = busy.map(|(tenant, _)| (tenant.clone(), self.weights[tenant]));
        (self.unfinished().all(is_alike) && !self.has_suspects()).then(|| weights.collect())
    }

    fn shares_follow_weights(&mut self) {
        let Some(weights) = self.busy_tenants().filter(|busy| busy.len() > 1) else {
            self.turns.shares = None;
            return;
        };
        let Turns { shares, running, peak, longest, .. } = &mut self.turns;
        shares.take_if(|shares| shares.weights != weights);
        let shares =
            shares.get_or_insert(Shares { since: self.now, weights, used: BTreeMap::new() });
        let ages = running.values().map(|&began| self.now.since(began));
        let slack = ages.fold(FIRST_GUESS.max(*longest).max(self.longest_task), Duration::max)
            * (*peak + 1)
            * 2;
        let each = shares
            .weights
            .iter()
            .map(|(tenant, &weight)| shares.used.get(tenant).copied().unwrap_or_default() / weight);
        let (least, most) = (each.clone().min().unwrap(), each.max().unwrap());
        let Shares { weights, used, .. } = &*shares;
        assert!(most <= least + slack, "weight: {weights:?} have run for {used:?}");
        self.reached.extend((least > slack / 2).then_some("weighed shares"));
    }

    /// An event of the tenant has arrived, and `seq` is in its lane unless it was turned away.
    pub(super) fn weigh(&mut self, seq: Seq, weight: Option<u32>) {
        let tenant = self.event(seq).tenant.clone();
        let own = self.unfinished().filter(|(_, it)| it.tenant == tenant);
        let is_first = own.map(|(seq, _)| seq).eq([seq]);
        if is_first {
            self.tenants_first.insert(tenant.clone(), seq);
        }
        if let Some((tenant, weight)) = tenant.zip(weight.or(is_first.then_some(1))) {
            self.weights.insert(tenant, weight);
        }
    }

    pub(super) fn weights_agree(&self) {
        for (name, tenant) in self.state.tenants().by_name().iter() {
            assert_eq!(tenant.weight, self.weights[name], "weight: not the latest of {name}");
        }
    }
}
