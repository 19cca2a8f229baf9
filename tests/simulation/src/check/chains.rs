//! Events that are sent ahead: when they may be, when they may start, and how they come back.

use std::collections::BTreeMap;

use keylane_core::ChainFact;
use keylane_model::{Fence, Seq, TenureId, Text, wire::Verdict};

use super::{Checker, Dispatch, Event};

#[derive(Default)]
pub struct Chains {
    by_key: BTreeMap<Text, Chain>,
    /// Every link that there has been, by its fence.
    links: BTreeMap<Fence, Link>,
}

struct Chain {
    tenure: TenureId,
    links: BTreeMap<Seq, Fence>,
    recalled: bool,
}

#[derive(Clone, Copy)]
struct Link {
    before: Fence,
    run_ahead: u32,
}

impl Chains {
    pub fn has(&self, key: &str) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn is_linked(&self, key: &str, seq: Seq) -> bool {
        self.by_key.get(key).is_some_and(|chain| chain.links.contains_key(&seq))
    }

    fn remove(&mut self, key: &str, seq: Seq) -> Fence {
        let chain = self.by_key.get_mut(key).expect("chain: the key has none");
        let fence = chain.links.remove(&seq).expect("chain: the event is no link");
        self.by_key.retain(|_, chain| !chain.links.is_empty());
        fence
    }
}

impl Checker {
    pub(super) fn chain_changed(&mut self, fact: &ChainFact) {
        match *fact {
            ChainFact::Extended { head, count, .. } => self.extended(head, count as usize),
            ChainFact::Advanced(seq) => self.advanced(seq),
            ChainFact::Recalled(ref key) => {
                self.chains.by_key.get_mut(key).expect("chain: the key has none").recalled = true;
                self.reached.extend(self.paused_keys.contains(key).then_some("chain paused"));
            }
            ChainFact::Cancelling(_) => self.reach("link cancelled"),
            ChainFact::Unlinked { seq, .. } => self.unlinked(seq),
        }
    }

    /// By the manual's list, and not by the product's own function.
    fn may_chain(&self, event: &Event) -> bool {
        let rule = &self.routes[&event.route];
        let is_timed = rule.cooldown.or(rule.expire).or(rule.run.grace).is_some();
        let folds = rule.supersedes() || rule.batch.is_some();
        self.is_open(event)
            && self.allowances(event).is_empty()
            && rule.run.idempotent
            && !(is_timed || folds || rule.shared || rule.result)
    }

    fn extended(&mut self, head: Seq, count: usize) {
        let first = self.event(head).clone();
        assert!(first.running && self.may_chain(&first), "chain: seq {head} may not lead one");
        let head_fence = first.fence.expect("it runs");
        let Dispatch { tenure, slot, .. } = self.dispatches[&head_fence];
        let run_ahead = self.routes[&first.route].run_ahead.unwrap_or(1);
        let new = || Chain { tenure, links: BTreeMap::new(), recalled: false };
        let chain = self.chains.by_key.entry(first.key.clone()).or_insert_with(new);
        assert!(chain.tenure == tenure && !chain.recalled, "chain: seq {head} leads another's");
        let (lane, mut fence) = (&self.lanes[&first.key], self.state.tenures().fence());
        assert_eq!(lane[0], head, "P3: seq {head} leads a chain, but not its lane");
        for &seq in &lane[1 + chain.links.len()..][..count] {
            let event = &self.events[seq.0 as usize - 1];
            let fits = event.route == first.route
                && event.pool == self.seats[&tenure].pool
                && event.due.is_none_or(|due| due <= self.now)
                && !event.stuck;
            assert!(fits, "chain: seq {seq} cannot follow seq {head}");
            fence = fence.next();
            let before = chain.links.values().next_back().copied().unwrap_or(head_fence);
            chain.links.insert(seq, fence);
            self.chains.links.insert(fence, Link { before, run_ahead });
            let (started, succeeded, waived) = Default::default();
            let (idempotent, grace, at) = (true, None, self.clock);
            let dispatch =
                Dispatch { seq, tenure, idempotent, grace, at, slot, started, succeeded, waived };
            assert!(self.dispatches.insert(fence, dispatch).is_none(), "P6: fence {fence} repeats");
        }
    }

    fn advanced(&mut self, seq: Seq) {
        let key = self.event(seq).key.clone();
        let fence = self.chains.remove(&key, seq);
        let follows =
            self.executors.verdict(self.chains.links[&fence].before) == Some(Verdict::Done);
        assert!(follows && self.lanes[&key][0] == seq, "P3: seq {seq} advances out of turn");
        let dispatch = self.dispatches.get_mut(&fence).expect("it was linked");
        dispatch.at = self.clock;
        self.seats.get_mut(&dispatch.tenure).expect("P5: a link outlives its tenure").running += 1;
        let event = self.event_mut(seq);
        (event.running, event.fence, event.shared) = (true, Some(fence), Some(false));
        self.reach("chain");
    }

    fn unlinked(&mut self, seq: Seq) {
        let fence = self.chains.remove(&self.event(seq).key.clone(), seq);
        let Dispatch { tenure, started, .. } = self.dispatches[&fence];
        let is_back = self.executors.verdict(fence) == Some(Verdict::NotStarted);
        assert!(is_back || self.executors.has_ended(tenure), "P3: seq {seq} may still start");
        let may_repeat = !is_back && self.chains.links[&fence].run_ahead > 1;
        assert!(!started || may_repeat, "P2: seq {seq} has started, but counts as untouched");
        self.reach(if is_back { "link handed back" } else { "link lost" });
        self.reached.extend(started.then_some("link ran ahead and was lost"));
    }

    /// Call it when any action starts.
    pub(super) fn link_started(&mut self, seq: Seq, fence: Fence) {
        let Some(&Link { before, run_ahead }) = self.chains.links.get(&fence) else { return };
        assert!(self.dispatches[&before].succeeded, "P3: seq {seq} follows no success");
        let earlier =
            std::iter::successors(Some(before), |it| Some(self.chains.links.get(it)?.before));
        let unstored = earlier.take_while(|&it| self.executors.verdict(it).is_none()).count();
        assert!(unstored < run_ahead as usize, "P2: seq {seq} starts {unstored} results ahead");
        self.reached.extend((unstored > 0).then_some("ran ahead"));
    }

    fn growing_chains(&self) -> impl Iterator<Item = (&Text, &Chain)> {
        self.chains.by_key.iter().filter(|(_, chain)| !chain.recalled)
    }

    pub(super) fn chains_are_allowed(&self) {
        for (key, chain) in self.growing_chains() {
            let are_allowed = chain.links.keys().all(|&seq| self.may_chain(self.event(seq)));
            assert!(are_allowed, "chain: that of {key} outlasts a pause or a reload");
        }
    }

    /// A ready event under no limit, which a chain's executor could run, waits only for room.
    pub(super) fn chains_give_way(&mut self) {
        let keeps_room = |chain: &Chain| {
            let seat = &self.seats[&chain.tenure];
            self.unfinished().any(|(seq, event)| {
                event.pool == seat.pool
                    && seat.room > 0
                    && seat.routes.contains(&event.route)
                    && !self.routes[&event.route].pinned
                    && self.allowances(event).is_empty()
                    && self.is_ready(seq)
            })
        };
        for (key, chain) in self.growing_chains() {
            assert!(!keeps_room(chain), "P4: the chain of {key} keeps room that another waits for");
        }
        let gives_way = self.chains.by_key.values().any(keeps_room);
        self.reached.extend(gives_way.then_some("chain gives way"));
    }
}
