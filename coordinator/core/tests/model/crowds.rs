//! While more keys wait than there is room for, no tenant, priority or set of limits starves, and
//! tenants share running time by their weights.

use std::time::Duration;

use keylane_model::{Time, wire::Verdict};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::{
    config::{Edit, LIMITS, PRIORITY, ROUTES, SIZES, TENANT},
    runner::check,
    story::{Story, Told},
    words::{Body, EPOCH, Message},
};

const TICK: Duration = Duration::from_millis(500);
/// More than the executors have room for, so that each flow always has a key that waits.
const KEYS_OF_A_FLOW: usize = 5;
const ROOMS: [u32; 3] = [2, 1, 1];
const GUARDS: [&str; 4] =
    ["limits = []", "limits = ['x']", "limits = ['y']", "limits = ['x', 'y']"];

/// Events that are all alike. Each key gets the next one when the last has run.
#[derive(Clone, Debug)]
struct Flow {
    route: &'static str,
    body: Body,
    ticks_per_run: u32,
}

/// Returns each flow's running time. None may go without a start for `patience`.
fn play(
    setup: &[Edit],
    flows: &[Flow],
    ticks: u32,
    patience: Duration,
) -> Result<Vec<Duration>, String> {
    let (mut story, mut ids) = (Story::begin(setup, &ROOMS), 0..);
    let mut send = |story: &mut Story, flow: &Flow, key: String| {
        let id = format!("e{}", ids.next().unwrap());
        story.send(&[Message { source: flow.route.into(), key, id, body: flow.body.clone() }])
    };
    let flow_of = |key: &str| key[..1].parse::<usize>().unwrap();
    for (at, flow) in flows.iter().enumerate() {
        (0..KEYS_OF_A_FLOW).try_for_each(|key| send(&mut story, flow, format!("{at}/{key}")))?;
    }
    let mut used = vec![Duration::ZERO; flows.len()];
    for _ in 0..ticks {
        story.advance(TICK)?;
        let length = |key: &str| TICK * flows[flow_of(key)].ticks_per_run;
        while let Some(over) =
            story.runs().iter().position(|it| it.began + length(&it.start.key) <= story.now())
        {
            let key = story.runs()[over].start.key.clone();
            used[flow_of(&key)] += length(&key);
            story.report(over, Verdict::Done)?;
            send(&mut story, &flows[flow_of(&key)], key)?;
        }
        for at in 0..flows.len() {
            let last = story.starts.iter().rfind(|(_, start)| flow_of(&start.key) == at);
            let last: Time = last.map_or(EPOCH, |(time, _)| *time);
            if story.now().since(last) > patience {
                story.fail(&format!("the keys {at}/* have not run for {patience:?}"))?;
            }
        }
    }
    Ok(used)
}

fn limits() -> impl Strategy<Value = Vec<Edit>> {
    let sizes = Vec::from_iter(SIZES.iter().copied().filter(|size| !size.starts_with("breaker")));
    vec((select(sizes), any::<bool>()), LIMITS.len()).prop_map(|sizes| {
        let named = LIMITS.into_iter().zip(sizes);
        named.map(|(name, (size, has_per))| Edit::Limit { name, size, has_per }).collect()
    })
}

#[test]
fn busy_tenants_share_running_time_by_their_weights() {
    let guard = select(vec!["limits = []", "limits = ['x']", "concurrency = 2"]);
    let tenants = vec((1..4_u32, select(vec![1, 1, 3])), 2..4);
    check(4, (guard, tenants), |(guard, tenants)| -> Told {
        let flows =
            Vec::from_iter(tenants.iter().zip(0..).map(|(&(weight, ticks_per_run), tenant)| {
                Flow { route: "a", body: Body { tenant, weight, ..Body::default() }, ticks_per_run }
            }));
        let setup = [Edit::Set("a", TENANT), Edit::Set("a", guard)];
        let used = play(&setup, &flows, 120, TICK * 40)?;
        let all: Duration = used.iter().sum();
        let weights: u32 = tenants.iter().map(|(weight, _)| weight).sum();
        let is_fair = |(&used, &(weight, _)): (&Duration, &(u32, u32))| {
            used.abs_diff(all * weight / weights) <= all / 20
        };
        match used.iter().zip(&tenants).all(is_fair) {
            true => Ok(()),
            false => Err(format!("under {guard}, (weight, ticks) {tenants:?} ran for {used:?}")),
        }
    });
}

#[test]
fn no_priority_starves() {
    let flows = vec((select(&ROUTES[..2]), select(vec![-1, 0, 5])), 2..4);
    check(2, (select(&GUARDS[..2]), flows), |(guard, flows)| {
        let flows = Vec::from_iter(flows.into_iter().map(|(route, priority)| Flow {
            route,
            body: Body { priority, ..Body::default() },
            ticks_per_run: 1,
        }));
        let setup = ["a", "b"].map(|route| [Edit::Set(route, PRIORITY), Edit::Set(route, guard)]);
        // Two start in each tick. A flow may wait behind each key of two others, for one start in
        // twenty.
        let patience = TICK * 10 * (2 * KEYS_OF_A_FLOW as u32 + 2);
        play(&setup.concat(), &flows, 150, patience).map(drop)
    });
}

#[test]
fn no_set_of_limits_starves() {
    let own =
        select(vec!["lock = 'exclusive'", "concurrency = 1", "rate = '1/s'", "pool = 'other'"]);
    let routes = vec((select(&GUARDS[..]), own), ROUTES.len());
    let flows = vec((select(&ROUTES[..]), 0..2_u8, 1..4_u32), 2..5);
    check(5, (limits(), routes, flows), |(mut setup, routes, flows)| {
        for (route, (guard, own)) in ROUTES.into_iter().zip(routes) {
            setup.extend([Edit::Set(route, guard), Edit::Set(route, own)]);
        }
        let flows = Vec::from_iter(flows.into_iter().map(|(route, account, ticks_per_run)| Flow {
            route,
            body: Body { account, ..Body::default() },
            ticks_per_run,
        }));
        play(&setup, &flows, 150, TICK * 120).map(drop)
    });
}

#[test]
fn a_route_that_keeps_reserving_a_limit_lets_another_have_it() {
    let limit = Edit::Limit { name: "y", size: "rate = '2/4s'\nburst = 3", has_per: true };
    let [a, b] = ["a", "b"].map(|route| Edit::Set(route, "limits = ['y']"));
    let flows = [("b", 0, 3), ("a", 0, 1), ("b", 1, 1)].map(|(route, account, ticks_per_run)| {
        Flow { route, body: Body { account, ..Body::default() }, ticks_per_run }
    });
    let played = play(&[limit, a, b, Edit::Set("b", "concurrency = 1")], &flows, 60, TICK * 30);
    assert!(played.is_ok(), "{}", played.unwrap_err());
}
