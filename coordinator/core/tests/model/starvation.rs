//! While events keep coming faster than they can run, every route of every key gets its turn.

use std::time::Duration;

use keylane_model::{RouteRule, wire::Verdict};
use proptest::{collection::vec, option, prelude::*, sample::select};

use crate::{
    config::{ConfigFile, EXECUTORS, Edit, LINES, ROUTES},
    runner::check,
    story::{Story, Told},
    words::{Body, EPOCH, Message},
};

/// The rules that are there to drop events, to stop a key, or to send events elsewhere. Named
/// limits are left to `crowds`.
const LEFT_OUT: [&str; 9] =
    ["first", "expire", "contention", "on_", "source", "key", "backlog", "breaker", "limits"];
/// Every route starts with one of these.
const KINDS: [&str; 6] = [
    "coalesce = true",
    "coalesce = true",
    "coalesce = true",
    "debounce = { quiet = '2s', max = '3s' }",
    "debounce = { quiet = '2s' }",
    "lock = 'exclusive'",
];
const TICK: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
struct Load {
    /// Each route's kind, and the ticks between two of its events.
    routes: Vec<(&'static str, u32)>,
    rules: Vec<Edit>,
    /// The route `b` gets no events but the follow-ups of `a`.
    chained: bool,
    /// Every attempt of `a` fails.
    failing: bool,
    keys: usize,
    rooms: Vec<u32>,
    ticks_per_run: u32,
    ticks_per_takeover: Option<u32>,
}

prop_compose! {
    fn load()(
        routes in vec((select(&KINDS[..]), 1..4_u32), 1..=ROUTES.len()),
        rules in vec((select(&ROUTES[..]), line()), 0..8),
        twist in 0..5,
        keys in 1..3_usize,
        rooms in vec(1..3_u32, EXECUTORS.len()),
        ticks_per_run in 1..5_u32,
        ticks_per_takeover in option::weighted(0.3, 5..20_u32),
    ) -> Load {
        let rules = rules.into_iter().map(|(route, line)| Edit::Set(route, line)).collect();
        let (chained, failing) = (twist == 3, twist == 4 && routes[0].0 != "lock = 'exclusive'");
        Load { routes, rules, chained, failing, keys, rooms, ticks_per_run, ticks_per_takeover }
    }
}

fn line() -> impl Strategy<Value = &'static str> {
    let is_kept = |line: &&str| !LEFT_OUT.iter().any(|key| line.starts_with(key));
    select(Vec::from_iter(LINES.iter().copied().filter(is_kept)))
}

fn folds(rule: &RouteRule) -> bool {
    rule.coalesce || rule.debounce.is_some() || rule.interrupt
}

/// The longest that one turn of the route takes up its key.
fn turn(rule: &RouteRule, run: Duration) -> Duration {
    let waits = [
        rule.delay.as_ref().map(|_| Duration::from_secs(Body::default().delay)),
        rule.debounce.map(|debounce| debounce.max.unwrap_or(debounce.quiet)),
        rule.batch.map(|batch| batch.wait),
        rule.cooldown,
        rule.rate.map(|rate| rate.per / rate.count),
    ];
    run + TICK + waits.into_iter().flatten().sum()
}

fn play(load: &Load) -> Told {
    let (routes, keys) = (&ROUTES[..load.routes.len()], &["k", "l"][..load.keys]);
    let kinds = routes.iter().zip(&load.routes).map(|(route, &(kind, _))| Edit::Set(route, kind));
    let chain = load.chained.then_some(Edit::Set("a", "on_done = 'b'"));
    let setup = Vec::from_iter(kinds.chain(chain).chain(load.rules.iter().cloned()));
    let rules = ConfigFile::new(&setup).rules.routes;

    // A route may have to let every other go first, on every key, and then once more.
    let run = TICK * load.ticks_per_run;
    let has_follow_ups = rules.values().any(|rule| rule.follow_ups().next().is_some());
    let busy = if has_follow_ups { &ROUTES } else { routes };
    let round: Duration = busy.iter().map(|&route| turn(&rules[route], run)).sum();
    let bound = round * 2 * keys.len() as u32 + TICK * 4;
    let bound_ticks = bound.div_duration_f32(TICK) as u32;
    let follows = |route| load.chained && route == "b";
    // `interrupt`, and a debounce with no `max`, wait for as long as change goes on. Follow-ups are
    // all alike.
    let endless = |route| {
        rules[route].interrupt || rules[route].debounce.is_some_and(|own| own.max.is_none())
    };
    let excused = |route| {
        endless(route) || follows(route) && (endless("a") || rules[route].changed.is_some())
    };

    let mut story = Story::begin(&setup, &load.rooms);
    for tick in 0..4 * bound_ticks {
        for (&route, &(_, period)) in routes.iter().zip(&load.routes) {
            // A route that runs every event gets no more than it can take, or its lane would grow.
            let period = if folds(&rules[route]) { period } else { bound_ticks };
            for &key in keys.iter().filter(|_| tick % period == 0 && !follows(route)) {
                let body = Body { value: (tick / period % 2) as u8, ..Body::default() };
                let id = format!("{route}{key}{tick}");
                story.send(&[Message { source: route.into(), key: key.into(), id, body }])?;
            }
        }
        story.advance(TICK)?;
        while let Some(over) = story.runs().iter().position(|own| own.began + run <= story.now()) {
            let fails = load.failing && story.runs()[over].start.route == "a";
            story.report(
                over,
                if fails { Verdict::Failed { retry_after: None } } else { Verdict::Done },
            )?;
        }
        if load.ticks_per_takeover.is_some_and(|every| tick % every == 0) {
            story.take_over(true)?;
        }
        for &route in routes.iter().filter(|route| !excused(route)) {
            let waits_for_events = follows(route) || !folds(&rules[route]);
            let most = bound * (1 + u32::from(waits_for_events) + u32::from(follows(route)));
            for &key in keys {
                let last =
                    story.starts.iter().rfind(|(_, own)| own.route == route && own.key == key);
                if story.now().since(last.map_or(EPOCH, |(at, _)| *at)) > most {
                    return story.fail(&format!("{route} has not run on {key} for {most:?}"));
                }
            }
        }
    }
    Ok(())
}

#[test]
fn under_steady_change_every_route_of_a_key_runs() {
    check(12, load(), |load| play(&load));
}
