//! `pause`, `resume` and `forget`.

use keylane_model::{Text, view::Reply, wire::Target};

use super::reply::{count, did, refused};
use crate::{
    decider::Decider,
    fact::EventFact,
    rules::{key_memory::KeyMemory, routes::RouteFact},
    tasks::links,
};

const PAUSED_KEYS: usize = 100_000;

pub fn pause(decider: &mut Decider, target: Target, paused: bool) -> Reply {
    let (lanes, routes) = (decider.state().lanes(), decider.state().routes());
    let (was, what, waiting) = match &target {
        Target::Key(_) if paused && lanes.paused_keys().len() >= PAUSED_KEYS => {
            return refused(format!("{PAUSED_KEYS} keys are paused; pause the route instead"));
        }
        Target::Key(key) => {
            let waiting = lanes.lane(key).map_or(0, |lane| lane.events().len());
            (lanes.is_paused(key), format!("key {key:?}"), waiting)
        }
        Target::Route(name) => {
            let Some(route) = routes.find(name).map(|id| &routes[id]) else {
                return refused(format!("there is no route {name:?}; `keylane status` lists them"));
            };
            if paused && route.rule.signal.is_some() {
                return refused(format!(
                    "route {name:?} changes a group as its events arrive, so it cannot be paused; \
                     pause the group's `start` and `stop` routes instead"
                ));
            }
            (route.paused, format!("route {name:?}"), route.load.unfinished as usize)
        }
    };
    if was == paused {
        return did(0, format!("{what} was {} paused", if paused { "already" } else { "not" }));
    }
    match target {
        Target::Key(key) => decider.record(EventFact::KeyPaused { key, paused }),
        Target::Route(route) => decider.record(RouteFact::Paused { route, paused }),
    }
    links::recall_where(decider, |state, _, record| {
        state.lanes().is_paused(&record.key) || state.routes()[record.route].paused
    });
    let verb = if paused { "paused" } else { "resumed" };
    did(1, format!("{verb} {what}, which has {}", count(waiting, "unfinished event")))
}

pub fn forget(decider: &mut Decider, key: &Text) -> Reply {
    let digests = decider.state().routes().iter().map(|route| KeyMemory::of_key(&route.name, key));
    let mut forgotten = 0;
    for digest in Vec::from_iter(digests) {
        let mut memory = decider.recall(digest);
        let had = memory.version.take().is_some() | memory.previous.take().is_some();
        forgotten += usize::from(had);
        decider.remember(digest, memory);
    }
    if forgotten == 0 {
        return did(0, format!("key {key:?} has no version or previous value"));
    }
    let routes = count(forgotten, "route");
    did(forgotten, format!("forgot the version and previous value of key {key:?} on {routes}"))
}
