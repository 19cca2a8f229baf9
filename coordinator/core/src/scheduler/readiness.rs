//! Whether an event may start, and if not, why. Dispatch and `why` both go by this.

use keylane_model::{Member, Reason, Safeguard, Seq, Time};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    exclusion::event_ahead,
    queue::Queue,
    seats::{SeatNeed, home_slot},
};
use crate::{
    groups::checks,
    lanes::{lane::Lane, location::InputLocation, progress::Phase, record::Record},
    limits::headroom::named_limits,
    outcomes::ending::Ending,
    rules::{approve, backoff, batch, coalesce, cooldown, debounce, expire},
    state::State,
    tasks::suspects::Isolation,
};

#[derive(Debug)]
pub enum Readiness {
    /// It needs only an executor with room, and its route's limits to allow it.
    Ready(Queue),
    Waiting(WaitReason),
    /// It must end without running.
    Over(Ending),
}

/// What keeps one event from being ready.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitReason {
    Running,
    /// It runs with the first event of its batch.
    InBatch,
    /// An executor has it as a link of its key's chain, or still has links that must come back.
    Chained,
    Held,
    Blocked,
    /// By a pause of its key, or a broad one.
    Paused,
    GroupHalted,
    Behind(Seq),
    Until(Timer, Time),
    Approval,
    /// It is a part, which never runs by itself.
    Join,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timer {
    Backoff,
    Delay,
    Debounce,
    Cooldown,
    Batch,
}

impl WaitReason {
    /// Whether the event still counts as waiting, and so can expire.
    pub fn can_expire(self) -> bool {
        match self {
            Self::Running
            | Self::InBatch
            | Self::Chained
            | Self::Held
            | Self::Blocked
            | Self::Join => false,
            Self::Paused
            | Self::GroupHalted
            | Self::Behind(_)
            | Self::Until(..)
            | Self::Approval => true,
        }
    }
}

pub fn readiness(state: &State, seq: Seq, record: &Record, now: Time) -> Readiness {
    let rule = &state.routes()[record.route].rule;
    let retry_at = match record.phase() {
        Some(Phase::Running) => return Readiness::Waiting(WaitReason::Running),
        Some(Phase::Held) => return Readiness::Waiting(WaitReason::Held),
        Some(Phase::Blocked) => return Readiness::Waiting(WaitReason::Blocked),
        Some(Phase::Retrying { at }) => {
            record.progress.as_ref().map(|progress| backoff::until(&rule.run, progress, at))
        }
        None if record.is_part() => return Readiness::Waiting(WaitReason::Join),
        None => None,
    };
    let chain = state.chains().of(&record.key);
    if chain.is_some_and(|chain| chain.link(seq).is_some()) {
        return Readiness::Waiting(WaitReason::Chained);
    }
    let (lane, checked) = match &record.details().member {
        Some(member) => (None, check_step(state, record, member)),
        None => {
            let lane = state.lanes().lane_of(record);
            (Some(lane), check_in_lane(state, lane, seq, record, now))
        }
    };
    let checked = checked.and_then(|()| match event_ahead(state, lane, seq, record) {
        Some(other) => Err(Readiness::Waiting(WaitReason::Behind(other))),
        None if record.is_flawed() => Err(Readiness::Waiting(WaitReason::Blocked)),
        None if chain.is_some() => Err(Readiness::Waiting(WaitReason::Chained)),
        None => Ok(()),
    });
    let until = |timer, at: Option<Time>| {
        at.filter(|&at| at > now).map(|at| Readiness::Waiting(WaitReason::Until(timer, at)))
    };
    let waiting = checked.err().or_else(|| {
        let awaits_approval =
            approve::is_needed(rule, record) && approve::asks_at(rule, record) <= now;
        if awaits_approval && Safeguard::Approval.holds() {
            Some(Readiness::Waiting(WaitReason::Approval))
        } else if state.is_paused(record) {
            Some(Readiness::Waiting(WaitReason::Paused))
        } else if retry_at.is_some() || !record.is_in_lane() {
            until(Timer::Backoff, retry_at)
        } else {
            until(Timer::Delay, record.details().delayed_until)
                .or_else(|| until(Timer::Debounce, debounce::until(rule, record)))
                .or_else(|| until(Timer::Cooldown, cooldown::until(state, record, now)))
                .or_else(|| until(Timer::Batch, batch::until(state, record)))
        }
    });
    waiting.unwrap_or_else(|| Readiness::Ready(queue(state, record)))
}

impl From<Ending> for Readiness {
    fn from(ending: Ending) -> Self {
        Self::Over(ending)
    }
}

fn check_step(state: &State, record: &Record, member: &Member) -> Result<(), Readiness> {
    check_input(state, record)?;
    let group = &state.groups()[&member.group];
    if record.is_check() {
        return Ok(checks::is_wanted(state, record, member)?);
    }
    group.check_step(member.index, record.may_have_run())?;
    if let Some(check) = group.health.check(member.index).filter(|_| group.halted.is_none()) {
        return Err(Readiness::Waiting(WaitReason::Behind(check)));
    }
    match group.halted {
        Some(_) => Err(Readiness::Waiting(WaitReason::GroupHalted)),
        None => Ok(()),
    }
}

fn check_in_lane(
    state: &State,
    lane: &Lane,
    seq: Seq,
    record: &Record,
    now: Time,
) -> Result<(), Readiness> {
    if record.progress.is_none() && lane.has_started(seq) {
        return Err(Readiness::Waiting(WaitReason::InBatch));
    }
    if record.is_flawed() {
        return Ok(());
    }
    check_input(state, record)?;
    coalesce::check(state, lane, seq, record, now)?;
    let rule = &state.routes()[record.route].rule;
    if expire::deadline(rule, record).is_some_and(|at| at <= now) {
        return Err(Ending::because(Reason::Expired, "it waited longer than `expire`").into());
    }
    Ok(approve::check(rule, record, now)?)
}

fn check_input(state: &State, record: &Record) -> Result<(), Ending> {
    let batch = record.batch().iter().filter_map(|&seq| state.lanes().event(seq));
    if batch.chain([record]).any(|record| record.location == InputLocation::Gone) {
        return Err(Ending::because(Reason::Lost, "the broker lost its body"));
    }
    Ok(())
}

fn queue(state: &State, record: &Record) -> Queue {
    let (pool, routes) = (state.pool_of(record), state.routes());
    let slots = routes[record.route].rule.pinned.then(|| routes.slots(pool)).flatten();
    let slot = slots.and_then(|slots| home_slot(&record.key, slots));
    let isolation = record.isolation();
    Queue {
        need: SeatNeed { route: record.route, slot, isolation },
        // An executor that has just come back is empty only until it is given anything else.
        priority: if isolation == Isolation::Alone {
            i64::MAX
        } else {
            state.priority_of(&record.key)
        },
        tenant: record.tenant().map_or(0, |tenant| xxh3_64(tenant.as_bytes())),
        named_limits: named_limits(state, record),
        pool: pool.clone(),
    }
}
