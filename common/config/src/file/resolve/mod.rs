//! Judges the keys together, and fills in defaults.
//!
//! A value that is wrong was reported already and reads as absent here. What is built beside a
//! mistake is thrown away.

mod actions;
mod connections;
mod groups;
mod routes;
mod sources;
mod templates;

use std::path::{Path, PathBuf};

pub use connections::check_nats_urls;
use keylane_model::{Rules, text};

use super::{
    mistake::Report,
    tree::{Node, Parsed},
};
use crate::{resolved::Config, secret::Secret};

struct Resolver<'a> {
    top: &'a Node,
    dir: &'a Path,
    report: &'a Report,
}

pub(super) fn config(top: &Node, dir: &Path, report: &Report) -> Config {
    let resolver = Resolver { top, dir, report };
    let defaults = Config::default();
    let limits = top.get("loop");
    let limit = |name| limits.and_then(|limits| limits.count(name));
    if let (Some(node), Some(name)) = (top.get("name"), top.text("name"))
        && !text::is_name(name)
    {
        resolver.wrong(node, format!("{name:?} cannot name a pipeline"), NAME_HINT);
    }
    let mut config = Config {
        name: resolver.pipeline().into(),
        dir: dir.into(),
        lease: top.duration("lease").unwrap_or(defaults.lease),
        takeover: top.duration("takeover").unwrap_or(defaults.takeover),
        history: top.duration("history").unwrap_or(defaults.history),
        nats: top.get("nats").map(|nats| resolver.nats(nats)).unwrap_or_default(),
        ingest: top.get("ingest").map(|ingest| resolver.ingest(ingest)).unwrap_or_default(),
        console_token: top.get("console").and_then(|console| resolver.secret(console, "token")),
        rules: Rules {
            dedupe_window: top.duration("dedupe_window").unwrap_or(defaults.rules.dedupe_window),
            loop_depth: limit("depth").unwrap_or(defaults.rules.loop_depth),
            loop_events: limit("events").unwrap_or(defaults.rules.loop_events),
            ..defaults.rules
        },
        ..defaults
    };
    for pool in top.entries("pools") {
        if !text::is_pool(&pool.name) {
            resolver.misplaced(pool, format!("{:?} cannot name a pool", pool.name), POOL_HINT);
        }
        config.rules.pools.insert(pool.name.as_str().into(), pool.count("slots"));
    }
    for node in resolver.named("sources", "source") {
        let source = resolver.source(node);
        if source.verify.is_some() || !source.tokens.is_empty() {
            config.rules.sealed.insert(node.name.as_str().into());
        }
        config.sources.insert(node.name.as_str().into(), source);
    }
    for route in resolver.named("routes", "route") {
        resolver.route(route, &mut config);
    }
    for group in resolver.named("groups", "group") {
        resolver.group(group, &mut config);
    }
    config
}

const NAME_HINT: &str = "use up to 64 letters, digits, `-` or `_`, and not `_` alone";
const POOL_HINT: &str = "use up to 64 letters, digits, `.`, `-` or `_`";

impl Resolver<'_> {
    /// Reports a key's value.
    fn wrong(&self, node: &Node, message: impl Into<String>, hint: impl Into<String>) {
        self.report.add(&node.span, message, hint);
    }

    /// Reports the key itself.
    fn misplaced(&self, node: &Node, message: impl Into<String>, hint: impl Into<String>) {
        self.report.add(&node.name_span, message, hint);
    }

    /// Reports `name`, if the table has it, as useless or contradictory beside `beside`.
    fn refuse(&self, table: &Node, name: &str, beside: &str, why: &str) {
        if let Some(node) = table.get(name) {
            self.misplaced(node, format!("`{name}` cannot be used with {beside}"), why);
        }
    }

    /// Reports `name`, if the table has it and none of `others`.
    fn needs(&self, table: &Node, name: &str, others: &[&str]) {
        if let Some(node) = table.get(name)
            && others.iter().all(|other| table.get(other).is_none())
        {
            let message = format!("`{name}` needs `{}`", others.join("` or `"));
            self.misplaced(node, message, format!("add that, or remove `{name}`"));
        }
    }

    /// The first of these keys that the table has. Any further one is reported.
    fn at_most_one<'a>(&self, table: &'a Node, names: &[&str], why: &str) -> Option<&'a Node> {
        let mut given = table.children().iter().filter(|node| names.contains(&node.name.as_str()));
        let first = given.next()?;
        given.for_each(|node| self.refuse(table, &node.name, &format!("`{}`", first.name), why));
        Some(first)
    }

    fn pipeline(&self) -> &str {
        self.top.text("name").unwrap_or("keylane")
    }

    /// The tables under a top-level key, their names checked.
    fn named(&self, section: &str, noun: &str) -> impl Iterator<Item = &Node> {
        let nodes = self.top.entries(section);
        for node in nodes.iter().filter(|node| !text::is_name(&node.name)) {
            self.misplaced(node, format!("{:?} cannot name a {noun}", node.name), NAME_HINT);
        }
        nodes.iter().filter(|node| node.is_table())
    }

    fn path(&self, table: &Node, name: &str) -> Option<PathBuf> {
        table.text(name).map(|path| self.dir.join(path))
    }

    fn as_secret(&self, node: &Node) -> Option<Secret> {
        match &node.value {
            Parsed::Secret(Secret::File(path)) => Some(Secret::File(self.dir.join(path))),
            Parsed::Secret(secret) => Some(secret.clone()),
            _ => None,
        }
    }

    fn secret(&self, table: &Node, name: &str) -> Option<Secret> {
        self.as_secret(table.get(name)?)
    }

    fn secrets(&self, table: &Node, name: &str) -> Vec<Secret> {
        one_or_many(table, name).filter_map(|node| self.as_secret(node)).collect()
    }
}

/// The value under `name`, and its entries if it is a list.
fn one_or_many<'a>(table: &'a Node, name: &str) -> impl Iterator<Item = &'a Node> + use<'a> {
    table.get(name).into_iter().chain(table.entries(name))
}
