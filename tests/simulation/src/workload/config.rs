//! Seeded config files. They go through the real parser, so only what users may write is run.

use std::{path::Path, sync::Arc};

use keylane_config::Config;

use crate::{dice::Dice, plan::Strain};

pub const EDGE_POOL: &str = "edge";
pub const GROUP: &str = "db";
/// The name of every action.
pub const HANDLER: &str = "act";
/// A source that has no route until the storm is over.
pub const MISSPELT: &str = "nowhere";

const HEALTH: &str = r#"health = { handler = "act", every = "1s", failures = 1 }"#;
const TENANT: &str = r#"tenant = "t{{ body.owner | default(0) }}""#;
const WEIGHED_TENANT: &str = concat!(
    r#"tenant = "t{{ body.owner | default(0) }}""#,
    "\nweight = \"body.weight | default(1)\""
);
const PRIORITY: &str = r#"priority = "body.priority | default(0)""#;
const BACKOFF: &str = r#"backoff = { min = "100ms", max = "1s" }"#;
const BREAKER: &str = r#"breaker = { failures = 2, probe = "500ms" }"#;
const JOIN: &str = concat!(
    r#"join = { on = "a{{ body.account | default(0) }}", part = "p{{ (body.owner | default(0)) % 2 }}", "#,
    r#"needs = ["p0", "p1"], wait = "2s" }"#
);
const APPROVE: &[&str] = &[
    r#"approve = { expire = "3s" }"#,
    r#"approve = { when = "body.by | default(0) == 0", expire = "3s" }"#,
];
const ON_STUCK: &str = r#"on_stuck = "r1""#;
const LIMITS: &[&str] =
    &[r#"limits = ["api"]"#, r#"limits = ["account"]"#, r#"limits = ["api", "account"]"#];
/// What a named limit may hold to.
const SIZES: &[&str] = &[
    "concurrency = 1",
    "concurrency = 2",
    r#"rate = "20/s""#,
    "rate = \"10/s\"\nburst = 3",
    "rate = \"10/s\"\nconcurrency = 1",
];

/// Templates have defaults, since a follow-up's body is an outcome and not a `Payload`.
const RULES: &[&[&str]] = &[
    &[r#"split = "body.parts | default([0])""#],
    &[r#"when = "not (body.skip | default(false))""#],
    &[r#"key = "k{{ body.value | default(0) }}""#],
    &[r#"id = "v{{ body.version | default(0) }}""#],
    &[r#"version = "body.version | default(0)""#],
    &[r#"changed = "{{ body.value | default(0) }}""#],
    &[r#"first = "skip""#],
    &[r#"dedupe_window = "1s""#, r#"dedupe_window = "1s""#, r#"dedupe = "key""#],
    &[r#"lock = "shared""#],
    &["coalesce = true"],
    &[r#"debounce = { quiet = "300ms" }"#, r#"debounce = { quiet = "600ms", max = "1s" }"#],
    &["batch = { size = 3 }", r#"batch = { size = 4, wait = "500ms" }"#],
    &["concurrency = 1", "concurrency = 2"],
    &[r#"rate = "4/s""#, r#"rate = "10/s""#, "rate = \"4/s\"\nburst = 3"],
    &[r#"cooldown = "400ms""#],
    &[r#"delay = "{{ body.delay | default(0) }}ms""#],
    &[r#"expire = "1500ms""#],
    &[concat!(
        r#"contention = { writer = "w{{ body.by | default(0) }}", "#,
        r#"value = "{{ body.value | default(0) }}", limit = 1, window = "5s" }"#
    )],
    &[r#"pool = "{{ body.pool | default('default') }}""#],
    &["pinned = true"],
    &[r#"on_failure = "block""#],
    &["idempotent = false"],
    &[r#"on_done = "r0""#, r#"on_done = "r1""#],
    &[r#"on_dead = "r0""#, r#"on_dead = "r1""#],
    &[TENANT, WEIGHED_TENANT],
    &[PRIORITY],
    &["backlog = 1", "backlog = 3"],
    &["interrupt = true"],
    &[BREAKER],
    &["run_ahead = 2", "run_ahead = 10"],
    &[r#"grace = "1s""#, r#"grace = "4s""#],
    // Twice, so that routes often share one.
    LIMITS,
    LIMITS,
];

/// The pairs that the parser refuses.
const CLASHES: [(&str, &str); 8] = [
    ("coalesce", "batch"),
    ("debounce", "batch"),
    ("lock", "batch"),
    ("lock", "cooldown"),
    ("interrupt", "batch"),
    ("interrupt", "lock"),
    ("interrupt", "idempotent"),
    ("run_ahead", "idempotent"),
];

/// The keys whose templates intake renders. It may do so before a reload and admit the event after
/// it, so the checkers can foretell a fate only if these stay the same.
const RENDERED: [&str; 12] = [
    "dedupe",
    "split",
    "when",
    "key",
    "id",
    "version",
    "changed",
    "delay",
    "contention",
    "pool",
    "tenant",
    "priority",
];

pub struct Files {
    pub first: String,
    /// For a reload during the storm: a route differs or is gone, a limit may differ, and a host is
    /// replaced.
    pub second: String,
    /// The first, perhaps with a route for the misspelt source.
    pub last: String,
}

pub fn files(strain: Strain, dice: &mut Dice) -> Files {
    let top = format!(
        "lease = \"{}s\"\ntakeover = \"2s\"\nloop = {{ depth = 3, events = 6 }}\n\
         [pools.default]\nslots = 2\n[pools.{EDGE_POOL}]\nslots = 1\n",
        dice.pick(&[3, 4])
    );
    let split = RULES[0][0];
    let (r0, r1) = match strain {
        Strain::Failures => (
            vec!["batch = { size = 60 }", r#"on_dead = "r1""#, "attempts = 1"],
            vec!["batch = { size = 40 }"],
        ),
        Strain::Backlog => (dice.pick(&[vec![], vec![split]]), rules(dice, None)),
        Strain::Tenants | Strain::Priorities => {
            let order = if strain == Strain::Tenants { WEIGHED_TENANT } else { PRIORITY };
            (vec![order, dice.pick(&["", "", "concurrency = 1", LIMITS[0]])], rules(dice, None))
        }
        Strain::Downtime => {
            let guard = dice.pick(&[BREAKER, LIMITS[0], LIMITS[1], LIMITS[2]]);
            let attempts = dice.pick(&["attempts = 1", "attempts = 3"]);
            (vec![guard, attempts, BACKOFF], rules(dice, None))
        }
        Strain::BusyKeys => {
            let ahead = dice.pick(&["", "run_ahead = 3", "run_ahead = 20"]);
            let other = ["", TENANT, PRIORITY, "pinned = true", r#"on_failure = "block""#];
            (vec![ahead, dice.pick(&other), "attempts = 3", BACKOFF], rules(dice, None))
        }
        Strain::Gates => {
            let other = ["", "coalesce = true", r#"on_failure = "block""#, r#"on_dead = "r1""#];
            let approve = dice.pick(&["", APPROVE[0]]);
            (vec![JOIN, approve, ON_STUCK, dice.pick(&other), "attempts = 1"], vec![])
        }
        Strain::Ordinary | Strain::Absence | Strain::Misspelling => {
            (rules(dice, None), rules(dice, None))
        }
    };
    let mut routes = [route("r0", "r0", &r0), route("r1", "r1", &r1), String::new()];
    if strain == Strain::Gates {
        let other = dice.pick(&["", "coalesce = true", "idempotent = false", "interrupt = true"]);
        routes[2] = route("r2", "r0", &[dice.pick(APPROVE), ON_STUCK, other]);
    } else if strain == Strain::Backlog {
        routes[2] = route("r2", "r0", &dice.pick(&[vec![], vec![split]]));
    } else if strain != Strain::Failures && !strain.is_crowd() && dice.percent(60) {
        routes[2] = route("r2", dice.pick(&["r0", "r2"]), &rules(dice, None));
    }
    let group = if dice.percent(40) { group(dice) } else { String::new() };
    let mut limits = limits(strain, dice);
    let first = format!("{top}{limits}{}{group}", routes.concat());
    if strain == Strain::Gates {
        routes[2] = route("r2", "r0", &[]);
    } else if dice.percent(33)
        || matches!(strain, Strain::Failures | Strain::Backlog)
        || strain.is_crowd()
    {
        routes[2].clear();
    } else {
        routes[0] = route("r0", "r0", &rules(dice, Some(&r0)));
    }
    if dice.percent(50) {
        limits = self::limits(strain, dice);
    }
    let second = format!("{top}{limits}{}{}", routes.concat(), group.replace("\"h1\"", "\"h9\""));
    let mends = strain == Strain::Misspelling || dice.percent(10);
    // Checks never end, so a run comes to rest only without them.
    let last = first.replace(HEALTH, "")
        + &if mends { route("found", MISSPELT, &[]) } else { String::new() };
    Files { first, second, last }
}

pub fn parse(file: &str) -> Arc<Config> {
    let parsed = Config::parse(file, Path::new("/"));
    parsed.unwrap_or_else(|error| panic!("{error:?} in:\n{file}")).into()
}

/// A route's lines. With `before`, its templates are those of that route.
fn rules(dice: &mut Dice, before: Option<&[&'static str]>) -> Vec<&'static str> {
    let is_rendered = |line: &&str| RENDERED.contains(&key(line));
    let mut lines = Vec::from_iter(before.unwrap_or_default().iter().copied().filter(is_rendered));
    for _ in 0..dice.pick(&[0, 1, 1, 2, 3, 5, 9]) {
        let choices = dice.pick(RULES);
        let line = dice.pick(choices);
        let clashes = |other: &&str| {
            let (a, b) = (key(line), key(other));
            a == b || CLASHES.contains(&(a, b)) || CLASHES.contains(&(b, a))
        };
        if !lines.iter().any(clashes) && (before.is_none() || !is_rendered(&line)) {
            lines.push(line);
        }
    }
    if !lines.contains(&"idempotent = false") {
        lines.push(dice.pick(&["attempts = 1", "attempts = 3", r#"attempts = "unlimited""#]));
        lines.push(BACKOFF);
    }
    lines
}

fn limits(strain: Strain, dice: &mut Dice) -> String {
    let [api, account] = [(); 2].map(|()| {
        let has_breaker = strain == Strain::Downtime || dice.percent(30);
        format!("{}\n{}", dice.pick(SIZES), if has_breaker { BREAKER } else { "" })
    });
    let per = r#"per = "a{{ body.account | default(0) }}""#;
    format!("[limits.api]\n{api}\n[limits.account]\n{per}\n{account}\n")
}

fn route(name: &str, source: &str, lines: &[&str]) -> String {
    let lines = lines.join("\n");
    format!("[routes.{name}]\nsource = \"{source}\"\nhandler = \"{HANDLER}\"\n{lines}\n")
}

fn key(line: &str) -> &str {
    line.split_once(' ').map_or(line, |(key, _)| key)
}

fn group(dice: &mut Dice) -> String {
    let hosts = r#"hosts = ["h0", "h1", "h2", "h3", "h4"]"#;
    let by_host = r#", pool = "{{ 'edge' if host == 'h2' else 'default' }}""#;
    let (hosts, pool) = dice.pick(&[("", ""), (hosts, ""), (hosts, by_host)]);
    let step = format!(
        r#"{{ handler = "{HANDLER}", attempts = 2, backoff = {{ min = "100ms" }}{pool} }}"#
    );
    let (min, count, parallel) = (dice.within(0..2), dice.within(1..5), dice.within(1..4));
    let health = if (count + parallel) % 2 == 0 { HEALTH } else { "" };
    let on_failure = if (min + parallel) % 3 != 0 { "rollback" } else { "halt" };
    format!(
        r#"[groups.{GROUP}]
min = {min}
max = 5
count = {count}
parallel = {parallel}
on_failure = "{on_failure}"
{health}
{hosts}
start = {step}
stop = {step}
[routes.scale]
group = "{GROUP}"
scale_by = "body.scale"
[routes.deploy]
group = "{GROUP}"
deploy = "v{{{{ body.value }}}}"
"#
    )
}
