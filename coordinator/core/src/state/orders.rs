//! Builds the orders that send a task to its executor, cancel it or recall it.

use keylane_model::{
    Fence, Seq, TenureId,
    plan::NO_URL_KEY,
    wire::{Order, Task},
};

use super::State;
use crate::{
    effect::{Address, Effect},
    lanes::{
        chains::{Chain, Link},
        record::{InputRef, Record},
    },
};

impl State {
    /// The order that runs the event's latest dispatch, and the one that cancels it if that is due.
    pub(crate) fn orders(&self, seq: Seq) -> Option<(Effect, Option<Effect>)> {
        let record = self.lanes().event(seq)?;
        let progress = record.progress.as_ref()?;
        let to = self.address(progress.tenure)?;
        let (number, fence) = (progress.number, progress.last.fence);
        let cancel = progress.cancelling.then(|| Effect::Order {
            to: to.clone(),
            order: Order::Cancel { number, seq, fence },
            inputs: Vec::new(),
        });
        let rest = record.batch().iter().filter_map(|&seq| self.lanes().event(seq));
        let task = Task {
            attempt: progress.last.attempt,
            idempotent: progress.idempotent,
            grace: progress.grace,
            previous: progress.previous.filter(|_| progress.last.attempt > 1),
            batch: progress.batch.is_some(),
            batch_ids: Task::digest_ids(rest.map(|record| &*record.id)),
            ..self.plain_task(seq, record, number, fence)
        };
        let batch = record.batch().iter();
        let batch = batch.filter_map(|&seq| Some(InputRef::of(seq, self.lanes().event(seq)?)));
        let inputs = std::iter::once(InputRef::of(seq, record)).chain(batch).collect();
        Some((Effect::Order { to, order: Order::Run(Box::new(task)), inputs }, cancel))
    }

    /// The order that sends a link to its executor, or else takes it back.
    pub(crate) fn link_order(&self, chain: &Chain, link: &Link) -> Option<Effect> {
        let (to, &Link { seq, number, fence, after, .. }) = (self.address(chain.tenure)?, link);
        if chain.recalled {
            let order = Order::Recall { number, seq, fence };
            return Some(Effect::Order { to, order, inputs: Vec::new() });
        }
        let record = self.lanes().event(seq)?;
        let task = Task { after: Some(after), ..self.plain_task(seq, record, number, fence) };
        let inputs = vec![InputRef::of(seq, record)];
        Some(Effect::Order { to, order: Order::Run(Box::new(task)), inputs })
    }

    /// `None` once the tenure has lost its lease.
    fn address(&self, id: TenureId) -> Option<Address> {
        let tenure = self.tenures().get(id).filter(|it| it.revoked.is_none())?;
        let (pool, protocol) = (tenure.pool.clone(), tenure.offer.protocol);
        Some(Address { tenure: id, pool, slot: tenure.slot, protocol })
    }

    /// The first attempt of one idempotent event.
    fn plain_task(&self, seq: Seq, record: &Record, number: u64, fence: Fence) -> Task {
        let route = &self.routes()[record.route];
        Task {
            number,
            route: route.name.clone(),
            key: record.key.clone(),
            id: record.id.clone(),
            seq,
            attempt: 1,
            fence,
            idempotent: true,
            cause: record.lineage(seq, &route.name),
            member: record.details().member.clone(),
            tenant: record.tenant().cloned(),
            grace: None,
            keeps_result: route.rule.result,
            previous: None,
            batch: false,
            batch_ids: None,
            id_scope: record.details().id_scope.filter(|&scope| scope != NO_URL_KEY),
            after: None,
            inputs: Vec::new(),
        }
    }
}
