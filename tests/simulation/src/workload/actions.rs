//! Every route's action: a handler that takes a while, may fail, and tells the checkers what it does.

use std::time::Duration;

use keylane_executor::{Failure, Handlers, Task};
use keylane_model::{Fence, Member, Seq};
use keylane_service::{host, random::nonce};
use tokio::time::timeout;

use super::{config::HANDLER, payload::Payload};
use crate::{
    check::Action,
    dice::Dice,
    plan::{DOWNTIME, Habits, Plan, STORM, Strain},
    world::Calls,
};

/// How often a slow action has an effect.
const EFFECT_EVERY: Duration = Duration::from_millis(100);

pub fn handlers(plan: &Plan, machine: usize, calls: &Calls) -> Handlers {
    let (strain, habits, calls) = (plan.strain, plan.habits, calls.clone());
    Handlers::default().with(HANDLER, move |task| {
        let now = host::simulated().map_or(STORM, |host| host.uptime());
        let habits = if strain == Strain::Failures && task.route() == "r0" {
            Habits { failing: 100, slow: 0, long_output: 100 }
        } else if strain == Strain::Downtime && DOWNTIME.contains(&now) {
            Habits { failing: 100, slow: 0, long_output: 0 }
        } else if now < STORM
            && task.route().ends_with(":start")
            && task.version() != Some("v1")
            && task.index() == Some(0)
        {
            // Releases that often fail, so that some are rolled back.
            Habits { failing: 70, slow: 0, long_output: 0 }
        } else if strain == Strain::BusyKeys && now < STORM {
            Habits { failing: habits.failing / 8, slow: habits.slow / 10, long_output: 0 }
        } else if now < STORM && strain != Strain::Failures && !strain.is_crowd() {
            habits
        } else {
            Habits { failing: 0, slow: 0, long_output: 0 }
        };
        act(task, habits, machine, calls.clone())
    })
}

async fn act(task: Task, habits: Habits, machine: usize, calls: Calls) -> Result<(), Failure> {
    let (mut dice, action) = (Dice::new(nonce()), describe(&task));
    let (fence, started) = (action.fence, action.clone());
    calls.push(move |world| {
        trace!(world, "seq {} starts with fence {fence}", started.seq);
        world.check.action_started(&started);
        world.upset_chain(machine, &started);
    });
    let slow = dice.percent(habits.slow);
    let asked = serde_json::from_slice(task.body()).ok().and_then(|it: Payload| it.lasts);
    let mut left =
        asked.map_or(dice.millis(if slow { 100..6000 } else { 0..20 }), Duration::from_millis);
    while !left.is_zero() {
        if timeout(left.min(EFFECT_EVERY), task.cancelled()).await.is_ok() {
            return Err(Failure::retry("stopped"));
        }
        left = left.saturating_sub(EFFECT_EVERY);
        calls.push(move |world| world.check.action_has_effect(fence));
    }
    if dice.percent(habits.failing) {
        let output = "no! ".repeat(if dice.percent(habits.long_output) { 1024 } else { 1 });
        return Err(match dice.within(0..5) {
            0 => Failure::for_good(output),
            1 => Failure::retry_after(Duration::from_secs(1), output),
            _ => Failure::retry(output),
        });
    }
    calls.push(move |world| {
        trace!(world, "seq {} succeeds with fence {fence}", action.seq);
        world.check.action_succeeded(&action);
        world.echo(&action);
    });
    Ok(())
}

fn describe(task: &Task) -> Action {
    let member = || {
        Some(Member {
            group: task.group()?.into(),
            index: task.index()?,
            version: task.version()?.into(),
            host: task.host().map(Into::into),
        })
    };
    Action {
        route: task.route().into(),
        key: task.key().into(),
        id: task.id().into(),
        seq: Seq(task.seq()),
        fence: Fence(task.fence()),
        slot: task.slot(),
        cause: task.cause().parse().expect("P7: an action's lineage cannot be read"),
        member: member(),
        body: task.body().to_vec().into(),
    }
}
