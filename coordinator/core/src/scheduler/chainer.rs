//! When a key's next events are sent ahead to the executor that runs its current one.
//!
//! A chain keeps one task's room without taking turns for it. So it grows only after a quick
//! success, on a route that decides nothing at a start, and while no ready event waits for the
//! pool's room. As soon as one does, the pool's chains are recalled.

use std::{collections::BTreeMap, time::Duration};

use keylane_model::{Protocol, Safeguard, Text, Time};

use super::{seats::home_slot, traffic::Traffic};
use crate::{
    decider::Decider,
    lanes::{chains::ChainFact, location::InputLocation, record::Record},
    state::State,
    tasks::{links, suspects::Isolation, tenure::Tenure},
};

/// Enough links to last while more are on their way: this many, or a multiple of `run_ahead`.
const LEAST_LINKS: usize = 32;
const LINKS_PER_RUN_AHEAD: usize = 4;
/// The inputs of one chain, and the links of all.
const CHAIN_BYTES: u64 = 1 << 20;
const MOST_LINKS: usize = 8192;
/// How long a pool gets no chains after it was short of room, since each recall costs messages.
const PAUSE_AFTER_SHORTAGE: Duration = Duration::from_millis(100);

/// Nothing here is stored. A new leader goes by the next results.
#[derive(Default)]
pub struct Chainer {
    /// The keys that have had a quick success in this step.
    quick: Vec<Text>,
    /// The pools that were short of room within [`PAUSE_AFTER_SHORTAGE`], and when they last were.
    crowded: BTreeMap<Text, Time>,
}

impl Chainer {
    pub fn note_quick(&mut self, key: Text) {
        if self.quick.last() != Some(&key) {
            self.quick.push(key);
        }
    }

    /// Call it once all that can start has started.
    pub fn settle(&mut self, decider: &mut Decider, traffic: &Traffic, dispatches: bool) {
        if self.quick.is_empty() && decider.state().chains().links() == 0 {
            return;
        }
        let now = decider.now;
        self.crowded.retain(|_, at| (*at..*at + PAUSE_AFTER_SHORTAGE).contains(&now));
        self.crowded.extend(traffic.pools_short_of_room().map(|pool| (pool.clone(), now)));
        if !self.crowded.is_empty() && Safeguard::ChainRecall.holds() {
            links::recall_where(decider, |state, chain, _| {
                state
                    .tenures()
                    .get(chain.tenure)
                    .is_some_and(|it| self.crowded.contains_key(&it.pool))
            });
        }
        for key in std::mem::take(&mut self.quick).into_iter().filter(|_| dispatches) {
            if let Some(fact) = self.extension(decider.state(), &key, now) {
                decider.record(fact);
            }
        }
    }

    fn extension(&self, state: &State, key: &Text, now: Time) -> Option<ChainFact> {
        let (lanes, chain) = (state.lanes(), state.chains().of(key));
        let lane = lanes.lane(key).filter(|lane| !lane.is_shared())?;
        let head = lane.started().next()?;
        let record = lanes.event(head).filter(|record| record.is_running())?;
        let (progress, route) = (record.progress.as_ref()?, &state.routes()[record.route]);
        let tenure = state.tenures().get(progress.tenure)?;
        let is_allowed = !self.crowded.contains_key(&tenure.pool)
            && route.rule.prevents_chains().is_none()
            && !(route.paused || route.removed || lanes.is_paused(key))
            && !(progress.cancelling || progress.batch.is_some())
            && record.isolation() == Isolation::None
            && state.groups().step_on(key).is_none()
            && !(tenure.distrusted || tenure.revoked.is_some() || tenure.offer.room == 0)
            && tenure.offer.protocol > Protocol::FIRST
            && tenure.offer.runs(route)
            && (!route.rule.pinned || is_home(state, key, tenure))
            && chain
                .is_none_or(|it| !it.recalled && it.links[0].after.succeeded == progress.number);
        let run_ahead = route.rule.run_ahead.unwrap_or(1);
        let most = LEAST_LINKS.max(LINKS_PER_RUN_AHEAD * run_ahead as usize);
        let linked = chain.map_or(0, |chain| chain.links.len());
        // Topping a chain up by halves keeps its messages few.
        if !is_allowed || linked > most / 2 {
            return None;
        }
        let can_follow = |next: &Record| {
            next.route == record.route
                && *state.pool_of(next) == tenure.pool
                && next.details().delayed_until.is_none_or(|at| at <= now)
                && next.location != InputLocation::Gone
                && !next.is_flawed()
                && state.pauses().holding(next, state.routes()).next().is_none()
        };
        let most = most.min(linked + MOST_LINKS.saturating_sub(state.chains().links()));
        let mut bytes = 0;
        let events = lane.waiting().take(most).map_while(|seq| lanes.event(seq));
        let events = events.take_while(|next| {
            bytes += u64::from(next.size);
            bytes <= CHAIN_BYTES && can_follow(next)
        });
        let count = events.count().saturating_sub(linked) as u32;
        (count > 0).then_some(ChainFact::Extended { head, count, run_ahead })
    }
}

/// A reload may have pinned the key elsewhere since its running task was dispatched.
fn is_home(state: &State, key: &str, tenure: &Tenure) -> bool {
    let home = state.routes().slots(&tenure.pool).and_then(|slots| home_slot(key, slots));
    let is_in_grace = |(slot, _)| slot == (&*tenure.pool, tenure.slot);
    home.is_none_or(|home| home == tenure.slot)
        && !state.tenures().slots_in_grace().any(is_in_grace)
}
