//! A config file that a case edits one line at a time.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use keylane_config::Config;
use keylane_model::{Rules, Text};

pub const ROUTES: [&str; 3] = ["a", "b", "c"];

/// The pool and slot of each executor.
pub const EXECUTORS: [(&str, u32); 3] = [("default", 0), ("default", 1), ("other", 0)];

/// The lines that a route may have. A rule has one template, which reads one field of a
/// [`Body`](crate::words::Body), so the reference renders nothing. A follow-up gets the defaults.
pub const LINES: &[&str] = &[
    "source = 'a'",
    "source = 'a'",
    "source = 'b'",
    "first = 'skip'",
    "split = 'body.parts | default([0])'",
    "when = 'not body.unwanted | default(false)'",
    "key = 'k'",
    "dedupe_window = '4s'",
    "version = 'body.version | default(0)'",
    "version = 'body.version | default(0)'",
    "changed = '{{ body.value | default(0) }}'",
    "changed = '{{ body.value | default(0) }}'",
    "contention = { writer = '{{ body.writer | default(0) }}', \
     value = '{{ body.value | default(0) }}', limit = 1, window = '5s' }",
    "lock = 'shared'",
    "lock = 'shared'",
    "coalesce = true",
    "coalesce = true",
    "coalesce = true",
    "debounce = { quiet = '2s' }",
    "debounce = { quiet = '2s', max = '3s' }",
    "debounce = { quiet = '1s', max = '6s' }",
    "batch = { size = 2 }",
    "batch = { size = 3, wait = '2s' }",
    "batch = { size = 4, wait = '5s' }",
    "delay = '{{ body.delay | default(1) }}'",
    "expire = '2500ms'",
    "expire = '7s'",
    "cooldown = '1s'",
    "cooldown = '4s'",
    "concurrency = 1",
    "concurrency = 2",
    "rate = '1/s'",
    "rate = '2/6s'",
    "pool = 'other'",
    "pinned = true",
    "attempts = 1",
    "attempts = 2",
    "attempts = 'unlimited'",
    "backoff = { min = '2s', max = '3s' }",
    "backoff = { min = '200ms', max = '200ms' }",
    "on_failure = 'block'",
    "idempotent = false",
    "on_done = 'b'",
    "on_done = 'c'",
    "on_dead = 'c'",
    "rate = '2/6s'\nburst = 2",
    "limits = ['x']",
    "limits = ['x']",
    "limits = ['y']",
    "limits = ['x', 'y']",
    "limits = ['x', 'y']",
    "breaker = { failures = 2, probe = '3s' }",
    "breaker = { failures = 3, probe = '1s' }",
    TENANT,
    TENANT,
    PRIORITY,
    PRIORITY,
    "backlog = 1",
    "backlog = 3",
    "interrupt = true",
    "interrupt = true",
];

/// The lines that make an event wait for a person or for others, and report that.
pub const GATES: &[&str] = &[
    "approve = { expire = '6s' }",
    "approve = { when = 'body.writer | default(0) == 0', expire = '3s' }",
    "join = { on = 'j{{ body.account | default(0) }}', part = 'p{{ body.value | default(0) }}', \
     needs = ['p0', 'p1'], wait = '4s' }",
    "join = { part = 'p{{ body.value | default(0) }}', needs = ['p0', 'p1'], wait = '9s' }",
    "on_stuck = 'c'",
    "on_stuck = 'b'",
    "source = ['a', 'b']",
];

pub const TENANT: &str =
    "tenant = 't{{ body.owner | default(0) }}'\nweight = 'body.weight | default(1)'";
pub const PRIORITY: &str = "priority = 'body.priority | default(0)'";

pub const LIMITS: [&str; 2] = ["x", "y"];

/// What the table of a named limit may hold, apart from `per`.
pub const SIZES: &[&str] = &[
    "concurrency = 1",
    "concurrency = 2",
    "rate = '1/s'",
    "rate = '2/4s'\nburst = 3",
    "rate = '2/s'\nconcurrency = 2",
    "breaker = { failures = 2, probe = '3s' }",
    "breaker = { failures = 2, probe = '1s' }\nconcurrency = 3",
];
const PER: &str = "per = '{{ body.account | default(0) }}'";

const HEAD: &str = "loop.depth = 2\npools.default.slots = 2\npools.other.slots = 1\n";

#[derive(Clone, Debug)]
pub enum Edit {
    /// Adds the line to the route, in place of one with the same key.
    Set(&'static str, &'static str),
    /// Removes one of the route's lines, counted round.
    Unset(&'static str, usize),
    /// Removes the route, or brings it back.
    Toggle(&'static str),
    /// Gives one of the [`LIMITS`] one of the [`SIZES`].
    Limit { name: &'static str, size: &'static str, has_per: bool },
}

#[derive(Clone, Default)]
pub struct ConfigFile {
    lines: BTreeMap<&'static str, Vec<&'static str>>,
    gone: Vec<&'static str>,
    limits: BTreeMap<&'static str, String>,
    /// The routes and limits that have had a breaker.
    had_breaker: BTreeSet<Text>,
    pub rules: Rules,
}

impl ConfigFile {
    pub fn new(edits: &[Edit]) -> Self {
        let limits = LIMITS.map(|name| (name, SIZES[1].to_owned())).into();
        let mut file = Self { limits, ..Self::default() };
        file.rules = file.parse().expect("routes with no rules are valid");
        edits.iter().for_each(|edit| drop(file.edit(edit)));
        file
    }

    /// Says what changed. An edit that `check` would refuse changes nothing.
    pub fn edit(&mut self, edit: &Edit) -> Option<String> {
        let mut new = self.clone();
        let change = match *edit {
            Edit::Set(route, line) => {
                let lines = new.lines.entry(route).or_default();
                lines.retain(|old| old.split(' ').next() != line.split(' ').next());
                lines.push(line);
                format!("{route} gets {line}")
            }
            Edit::Unset(route, index) => {
                let lines = new.lines.entry(route).or_default();
                format!("{route} loses {}", lines.remove(index.checked_rem(lines.len())?))
            }
            Edit::Toggle(route) if self.gone.contains(&route) => {
                new.gone.retain(|&other| other != route);
                format!("{route} is back")
            }
            Edit::Toggle(route) => {
                new.gone.push(route);
                format!("{route} is gone")
            }
            Edit::Limit { name, size, has_per } => {
                new.limits
                    .insert(name, if has_per { format!("{size}\n{PER}") } else { size.into() });
                format!("the limit {name} becomes {}", new.limits[name])
            }
        };
        new.rules = new.parse()?;
        // Whether a breaker that was taken away and comes back has forgotten its state is left open.
        let (before, after) = (self.breakers(), new.breakers());
        if after.difference(&before).any(|name| self.had_breaker.contains(name)) {
            return None;
        }
        new.had_breaker.extend(after);
        *self = new;
        Some(change)
    }

    fn breakers(&self) -> BTreeSet<Text> {
        let routes = self.rules.routes.iter().filter(|(_, rule)| rule.breaker.is_some());
        let limits = self.rules.limits.iter().filter(|(_, rule)| rule.breaker.is_some());
        routes.map(|(name, _)| name).chain(limits.map(|(name, _)| name)).cloned().collect()
    }

    /// The routes that have rules and the limits, one a line.
    pub fn summary(&self) -> impl Iterator<Item = String> {
        let routes =
            self.lines.iter().map(|(route, lines)| format!("route {route}: {}", lines.join(", ")));
        let limits = self.limits.iter().map(|(name, size)| format!("limit {name}: {size}"));
        routes.chain(limits).map(|line| line.replace('\n', ", "))
    }

    fn parse(&self) -> Option<Rules> {
        let mut text = HEAD.to_owned();
        text.extend(self.limits.iter().map(|(name, size)| format!("[limits.{name}]\n{size}\n")));
        for route in ROUTES.into_iter().filter(|route| !self.gone.contains(route)) {
            let lines = self.lines.get(route).map(|lines| lines.join("\n")).unwrap_or_default();
            text += &format!("[routes.{route}]\nhandler = 'any'\n{lines}\n");
        }
        Config::parse(&text, Path::new("/")).ok().map(|config| config.rules)
    }
}

#[test]
fn every_line_is_valid() {
    for line in LINES.iter().chain(GATES) {
        assert!(ConfigFile::new(&[]).edit(&Edit::Set("a", line)).is_some(), "{line}");
    }
    for size in SIZES {
        let edit = Edit::Limit { name: "x", size, has_per: true };
        assert!(ConfigFile::new(&[]).edit(&edit).is_some(), "{size}");
    }
}
