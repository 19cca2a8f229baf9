//! Gives each route the keys of `[defaults]` that it does not set.
//!
//! A default that would mean nothing on a route is left out there. One that contradicts a key of the
//! route is kept, so that `resolve` refuses the pair: which of them should win is the user's choice.

use super::{
    keys::{LaneKeys, RunKeys, takes_default},
    node::{Node, Parsed},
    table::KeySet,
};

const FOLLOW_UPS: [&str; 3] = ["on_done", "on_dead", "on_stuck"];

pub(super) fn apply(top: &mut [Node]) {
    let table = top.iter().filter(|node| node.name == "defaults").flat_map(Node::entries);
    let mut defaults = Vec::from_iter(table.filter(|key| takes_default(&key.name)).cloned());
    defaults.iter_mut().for_each(Node::mark_inherited);
    let routes = top.iter_mut().find(|node| node.name == "routes" && !defaults.is_empty());
    let Some(Node { value: Parsed::Table(routes), .. }) = routes else { return };
    for route in routes {
        let inherited = inherited_by(route, &defaults);
        if let Parsed::Table(keys) = &mut route.value {
            keys.extend(inherited);
        }
    }
}

fn inherited_by(route: &Node, defaults: &[Node]) -> Vec<Node> {
    let unset = route.get("unset").map(Node::texts).unwrap_or_default();
    let is_open = |key: &&Node| route.get(&key.name).is_none() && !unset.contains(&&*key.name);
    let offered = Vec::from_iter(defaults.iter().filter(is_open));
    let keys = Merged { route, offered: &offered, defaults };
    offered.iter().filter(|key| keys.can_use(&key.name)).map(|&key| key.clone()).collect()
}

/// A route's own keys, and the defaults that it neither sets nor unsets.
struct Merged<'a> {
    route: &'a Node,
    offered: &'a [&'a Node],
    defaults: &'a [Node],
}

impl Merged<'_> {
    fn get(&self, name: &str) -> Option<&Node> {
        self.route.get(name).or_else(|| self.offered.iter().copied().find(|key| key.name == name))
    }

    fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.get(name).is_some())
    }

    fn can_use(&self, name: &str) -> bool {
        let is_about_running =
            || LaneKeys::KEYS.iter().chain(RunKeys::KEYS).any(|it| it.name == name);
        match name {
            // A route must not escape approval in silence.
            "approve" => true,
            _ if self.has_any(&["group"]) && is_about_running() => false,
            "env" | "dir" | "stop_signal" | "log" => self.has_any(&["exec", "shell", "worker"]),
            "grace" => self.has_any(&["exec", "shell", "worker", "handler"]),
            "pass_headers" => self.has_any(&["http", "publish"]),
            "burst" => self.has_any(&["rate"]),
            "weight" => self.has_any(&["tenant"]),
            "attempts" | "backoff" | "timeout" | "run_ahead" => {
                !self.get("idempotent").is_some_and(|it| matches!(it.value, Parsed::Bool(false)))
            }
            "result" => self.get("publish").is_none_or(|publish| {
                publish.get("mode").is_some_and(|it| it.texts() == ["request"])
            }),
            _ if FOLLOW_UPS.contains(&name) => !self.reads_default_follow_ups(),
            _ => true,
        }
    }

    /// Such a route would report to itself, or in a circle with the reader of another follow-up.
    fn reads_default_follow_ups(&self) -> bool {
        let sources = self.get("source").map_or_else(|| vec![&*self.route.name], Node::texts);
        let follow_ups = self.defaults.iter().filter(|key| FOLLOW_UPS.contains(&&*key.name));
        let mut targets = follow_ups.flat_map(|key| key.get("source").unwrap_or(key).texts());
        targets.any(|target| sources.contains(&target))
    }
}
