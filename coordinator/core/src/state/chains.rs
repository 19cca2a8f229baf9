//! Applying what happens to a key's chain.

use keylane_model::{Seq, Text, wire::After};

use super::parts::{Parts, State};
use crate::{
    effect::Changes,
    lanes::{
        chains::{ChainFact, Link},
        progress::Progress,
    },
    tasks::suspects::Isolation,
};

impl State {
    pub(super) fn apply_to_chain(&mut self, fact: &ChainFact, changes: &mut Changes) {
        match *fact {
            ChainFact::Extended { head, count, run_ahead } => {
                self.extend_chain(head, count as usize, run_ahead as usize, changes);
            }
            ChainFact::Advanced(seq) => _ = self.advance_chain(seq, changes),
            ChainFact::Recalled(ref key) => {
                self.parts.chains.recall(key);
                self.order_links(key, 0, changes);
            }
            ChainFact::Cancelling(seq) => {
                if let Some(key) = self.key_of(seq) {
                    self.parts.chains.cancel(&key, seq);
                }
            }
            ChainFact::Unlinked { seq, may_have_run } => {
                _ = self.unlink(seq, may_have_run, changes)
            }
        }
    }

    fn key_of(&self, seq: Seq) -> Option<Text> {
        Some(self.lanes().event(seq)?.key.clone())
    }

    fn order_links(&self, key: &str, from: usize, changes: &mut Changes) {
        let Some(chain) = self.chains().of(key) else { return };
        let links = chain.links.iter().skip(from);
        changes.effects.extend(links.filter_map(|link| self.link_order(chain, link)));
    }

    fn extend_chain(
        &mut self,
        head: Seq,
        count: usize,
        run_ahead: usize,
        changes: &mut Changes,
    ) -> Option<()> {
        let Parts { now, lanes, chains, tenures, .. } = &mut self.parts;
        let record = lanes.event(head)?;
        let (key, lane, progress) =
            (record.key.clone(), lanes.lane_of(record), record.progress.as_ref()?);
        // The numbers of the key's tasks that have no result yet.
        let mut numbers = vec![progress.number];
        numbers.extend(chains.of(&key).into_iter().flat_map(|it| &it.links).map(|it| it.number));
        let linked = numbers.len() - 1;
        for seq in lane.waiting().skip(linked).take(count) {
            let (number, fence) = tenures.take_number(progress.tenure)?;
            let ahead = if lane.may_run_ahead(seq) { run_ahead.max(1) } else { 1 };
            let stored = numbers.len().checked_sub(ahead).map(|at| numbers[at]);
            let after = After { succeeded: *numbers.last()?, stored };
            let link = Link { seq, number, fence, after, sent: *now, cancelling: false };
            chains.push(&key, progress.tenure, link);
            numbers.push(number);
        }
        self.order_links(&key, linked, changes);
        Some(())
    }

    /// The task is as it was sent, whatever a reload has changed since.
    fn advance_chain(&mut self, seq: Seq, changes: &mut Changes) -> Option<()> {
        let key = self.key_of(seq)?;
        let Parts { now, lanes, chains, tenures, .. } = &mut self.parts;
        let (tenure, Link { number, fence, .. }) = chains.remove(&key, seq)?;
        let slot = tenures.note_running(tenure, number, seq, Isolation::None)?;
        lanes.start(&key, 0, false, &mut changes.touched);
        let progress = Progress::first(tenure, slot, number, fence, *now);
        self.set_running(seq, progress, changes);
        Some(())
    }

    fn unlink(&mut self, seq: Seq, may_have_run: bool, changes: &mut Changes) -> Option<()> {
        let key = self.key_of(seq)?;
        let Parts { lanes, chains, .. } = &mut self.parts;
        let (_, Link { after, .. }) = chains.remove(&key, seq)?;
        if may_have_run && after.stored != Some(after.succeeded) {
            lanes.note_ran_ahead(&key, seq);
        }
        changes.touched.push(seq);
        if chains.of(&key).is_none() {
            let lane = lanes.lane(&key)?;
            changes.touched.extend(lane.started().chain(lane.next()));
        }
        Some(())
    }

    pub(super) fn check_chains(&self) {
        for (key, chain) in self.chains().iter() {
            let tenure = self.tenures().get(chain.tenure).filter(|it| it.revoked.is_none());
            let next =
                tenure.unwrap_or_else(|| panic!("P1: the chain of {key} has no tenure")).next;
            let lane = self.lanes().lane(key).unwrap_or_else(|| panic!("{key} has only a chain"));
            for link in &chain.links {
                let waits =
                    lane.events().binary_search(&link.seq).is_ok() && !lane.has_started(link.seq);
                assert!(
                    waits && link.number < next,
                    "seq {} is chained, but does not wait",
                    link.seq
                );
            }
            let linked = chain.links.iter().map(|link| link.seq);
            let is_whole = linked.eq(lane.waiting().take(chain.links.len()));
            assert!(is_whole || chain.recalled, "P3: the chain of {key} passes an event");
        }
    }
}
