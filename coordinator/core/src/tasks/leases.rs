//! What each entry on a lease's subject means for its tenure and its tasks.

use std::time::Duration;

use keylane_model::{
    TenureId,
    limits::ROOM,
    wire::{Holding, Lease, LeaseState},
};

use super::{
    grace, links,
    lost_writes::{check_number, distrust},
    results::{hand_back, lose},
    tenure::Offer,
    tenures::TenureFact,
};
use crate::{decider::Decider, incidents::IncidentKind, lanes::progress::Return};

pub fn handle_lease(decider: &mut Decider, lease: &Lease) {
    let is_in_grace =
        decider.state().tenures().get(lease.tenure).is_some_and(|it| it.revoked.is_some());
    match &lease.state {
        LeaseState::Held(_) | LeaseState::Revoked if is_in_grace => {}
        LeaseState::Held(holding) => handle_holding(decider, lease, holding),
        LeaseState::Released { started_below } => {
            links::give_up(decider, lease.tenure, u64::MAX);
            end_tenure(decider, lease.tenure, *started_below);
        }
        LeaseState::Revoked => {
            if let Some(tenure) = decider.state().tenures().get(lease.tenure) {
                let detail = format!(
                    "{:?} lost slot {} of pool {}, with {} tasks running",
                    tenure.name,
                    tenure.slot,
                    tenure.pool,
                    tenure.running.len()
                );
                decider.notice(IncidentKind::LeaseLost, detail);
            }
            links::give_up(decider, lease.tenure, u64::MAX);
            if !grace::begin(decider, lease.tenure) {
                end_tenure(decider, lease.tenure, u64::MAX);
            }
        }
    }
}

fn handle_holding(decider: &mut Decider, lease: &Lease, holding: &Holding) {
    let known = decider.state().tenures().get(lease.tenure);
    let lacks_claim = known.is_none() && holding.routes().is_none();
    let routes = match holding.routes() {
        Some(listed) => {
            let mut routes = listed.to_vec();
            routes.sort();
            routes.into()
        }
        None => known.map(|tenure| tenure.offer.routes.clone()).unwrap_or_default(),
    };
    let offer = Offer {
        duration: holding.duration,
        room: holding.room.min(ROOM),
        routes,
        protocol: holding.protocol,
    };
    let Lease { tenure: id, pool, slot, name, .. } = lease.clone();
    match decider.state().tenures().get(id) {
        None => decider.record(TenureFact::Joined { tenure: id, pool, slot, name, offer }),
        Some(tenure) if tenure.offer != offer => {
            decider.record(TenureFact::Offered { tenure: id, offer });
        }
        Some(_) => {}
    }
    if lacks_claim {
        let detail = format!("{:?} renews a lease whose claim JOURNAL does not know", lease.name);
        distrust(decider, detail, Duration::ZERO);
    }
    if holding.received_below > 0 {
        check_number(decider, id, holding.received_below - 1);
    }
    // These results were stored in CONTROL before this entry, so they should have been read by now.
    let running = &decider.state().tenures().get(id).expect("it has joined").running;
    let unreported: Vec<_> = running.range(..holding.reported_below).map(|(_, seq)| *seq).collect();
    if !unreported.is_empty() {
        let detail = format!("CONTROL lacks {} results of {:?}", unreported.len(), lease.name);
        decider.notice(IncidentKind::WritesLost, detail);
    }
    for seq in unreported {
        lose(decider, seq, Return::Lost, true, "the broker lost its result", "");
    }
    links::give_up(decider, id, holding.reported_below);
    resend(decider, id, holding.received_below, holding.duration / 4);
}

/// Has the tenure join again as a distrusted one, so that its lease is revoked like any other.
pub fn handle_forgotten(decider: &mut Decider, lease: &Lease) {
    let Lease { tenure, pool, slot, name, state } = lease.clone();
    if let LeaseState::Held(Holding { duration, protocol, .. }) = state
        && decider.state().tenures().get(tenure).is_none()
    {
        let detail = format!("CONTROL lost the end of the lease of {name:?} on slot {slot}");
        let offer = Offer { duration, room: 0, routes: [].into(), protocol };
        decider.record(TenureFact::Joined { tenure, pool, slot, name, offer });
        distrust(decider, detail, Duration::ZERO);
    }
}

/// Sends the tenure's tasks again that are numbered `from` or higher and are at least `age` old,
/// and every cancellation that it has not answered.
pub fn resend(decider: &mut Decider, id: TenureId, from: u64, age: Duration) {
    let (state, mut orders) = (decider.state(), Vec::new());
    for (&number, &seq) in state.tenures().get(id).into_iter().flat_map(|it| &it.running) {
        let Some(record) = state.lanes().event(seq) else { continue };
        let Some(progress) = &record.progress else { continue };
        let is_old = decider.now.0.abs_diff(progress.last.started.0) >= age.as_micros() as u64;
        let missing = number >= from && is_old;
        if (missing || progress.cancelling)
            && let Some((run, cancel)) = state.orders(seq)
        {
            orders.extend(missing.then_some(run).into_iter().chain(cancel));
        }
    }
    decider.emit(orders);
    links::resend(decider, id, from, age);
}

fn end_tenure(decider: &mut Decider, id: TenureId, started_below: u64) {
    let Some(tenure) = decider.state().tenures().get(id) else { return };
    let error = tenure.loss();
    let had_company = tenure.running.range(..started_below).nth(1).is_some();
    for (number, seq) in tenure.running.clone() {
        if number < started_below {
            lose(decider, seq, Return::Lost, had_company, &error, "");
        } else {
            hand_back(decider, seq);
        }
    }
    decider.record(TenureFact::Left(id));
}
