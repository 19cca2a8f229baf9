//! Seeded config files. They go through the real parser, so only what users may write is run.

use std::path::Path;

use keylane_config::Config;

use crate::dice::Dice;

pub const EDGE_POOL: &str = "edge";
pub const GROUP: &str = "db";

/// Templates have defaults, since a follow-up's body is an outcome and not a `Payload`.
const RULES: &[&[&str]] = &[
    &[r#"split = "body.parts | default([0])""#],
    &[r#"when = "not (body.skip | default(false))""#],
    &[r#"key = "k{{ body.value | default(0) }}""#],
    &[r#"id = "v{{ body.version | default(0) }}""#],
    &[r#"version = "body.version | default(0)""#],
    &[r#"changed = "{{ body.value | default(0) }}""#],
    &[r#"first = "skip""#],
    &[r#"dedupe_window = "1s""#],
    &[r#"lock = "shared""#],
    &["coalesce = true"],
    &[r#"debounce = { quiet = "300ms" }"#, r#"debounce = { quiet = "600ms", max = "1s" }"#],
    &["batch = { size = 3 }", r#"batch = { size = 4, wait = "500ms" }"#],
    &["concurrency = 1", "concurrency = 2"],
    &[r#"rate = "4/s""#, r#"rate = "10/s""#],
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
];

/// The pairs that the parser refuses.
const CLASHES: [(&str, &str); 4] =
    [("coalesce", "batch"), ("debounce", "batch"), ("lock", "batch"), ("lock", "cooldown")];

/// A first config, and one to reload it with: a route differs or is gone, and a host is replaced.
pub fn files(dice: &mut Dice) -> [String; 2] {
    let top = format!(
        "lease = \"{}s\"\ntakeover = \"2s\"\nloop = {{ depth = 3, events = 6 }}\n\
         [pools.default]\nslots = 2\n[pools.{EDGE_POOL}]\nslots = 1\n",
        dice.pick(&[3, 4])
    );
    let mut routes = [route(dice, "r0", "r0"), route(dice, "r1", "r1"), String::new()];
    if dice.percent(60) {
        let source = dice.pick(&["r0", "r2"]);
        routes[2] = route(dice, "r2", source);
    }
    let group = if dice.percent(40) { group(dice) } else { String::new() };
    let first = format!("{top}{}{group}", routes.concat());
    match dice.within(0..3) {
        0 => routes[2].clear(),
        _ => routes[0] = route(dice, "r0", "r0"),
    }
    let second = format!("{top}{}{}", routes.concat(), group.replace("\"h1\"", "\"h9\""));
    [first, second]
}

pub fn parse(file: &str) -> Config {
    Config::parse(file, Path::new("/")).unwrap_or_else(|error| panic!("{error:?} in:\n{file}"))
}

fn route(dice: &mut Dice, name: &str, source: &str) -> String {
    let mut lines: Vec<&str> = Vec::new();
    for _ in 0..dice.pick(&[0, 1, 1, 2, 3, 5, 9]) {
        let choices = dice.pick(RULES);
        let line = dice.pick(choices);
        let clashes = |other: &&str| {
            let (a, b) = (key(line), key(other));
            a == b || CLASHES.contains(&(a, b)) || CLASHES.contains(&(b, a))
        };
        if !lines.iter().any(clashes) {
            lines.push(line);
        }
    }
    if !lines.contains(&"idempotent = false") {
        lines.push(dice.pick(&["attempts = 1", "attempts = 3", r#"attempts = "unlimited""#]));
        lines.push(r#"backoff = { min = "100ms", max = "1s" }"#);
    }
    format!("[routes.{name}]\nsource = \"{source}\"\nexec = [\"true\"]\n{}\n", lines.join("\n"))
}

fn key(line: &str) -> &str {
    line.split_once(' ').map_or(line, |(key, _)| key)
}

fn group(dice: &mut Dice) -> String {
    let hosts = r#"hosts = ["h0", "h1", "h2", "h3", "h4"]"#;
    let by_host = r#", pool = "{{ 'edge' if host == 'h2' else 'default' }}""#;
    let (hosts, pool) = dice.pick(&[("", ""), (hosts, ""), (hosts, by_host)]);
    let step =
        format!(r#"{{ exec = ["true"], attempts = 2, backoff = {{ min = "100ms" }}{pool} }}"#);
    format!(
        r#"[groups.{GROUP}]
min = {}
max = 5
count = {}
parallel = {}
{hosts}
start = {step}
stop = {step}
[routes.scale]
group = "{GROUP}"
scale_by = "body.scale"
[routes.deploy]
group = "{GROUP}"
deploy = "v{{{{ body.value }}}}"
"#,
        dice.within(0..2),
        dice.within(1..5),
        dice.within(1..4),
    )
}
