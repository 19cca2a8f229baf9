//! `[groups.*]`.

use std::collections::BTreeSet;

use keylane_model::{GroupRule, RunRule, Step, Text, text};

use super::{Resolver, templates::Sees};
use crate::{file::tree::Node, resolved::Config};

impl Resolver<'_> {
    pub(super) fn group(&self, group: &Node, config: &mut Config) {
        let mut step = |name, step: Step| {
            let Some(node) = group.get(name) else { return RunRule::default() };
            let action = self.action(node, Sees::Member);
            config.actions.extend(action.map(|action| (step.route(&group.name), action)));
            self.run(node, Sees::Member)
        };
        let (start, stop) = (step("start", Step::Start), step("stop", Step::Stop));
        let hosts = self.hosts(group);
        let version = group.text("version").unwrap_or("v1");
        if let Some(node) = group.get("version").filter(|_| !text::is_key(version)) {
            self.wrong(node, "`version` is empty or too long", "give 1 to 1024 bytes");
        }
        let Some(max) = self.max(group) else { return };
        let min = group.count("min").unwrap_or(0);
        let count = group.count("count").unwrap_or(min);
        if let Some(node) = group.get("min").filter(|_| min > max) {
            self.wrong(node, "`min` is above `max`", format!("give {max} at most"));
        } else if let Some(node) = group.get("count").filter(|_| !(min..=max).contains(&count)) {
            self.wrong(node, "`count` is outside `min` and `max`", format!("give {min} to {max}"));
        }
        let parallel = group.count("parallel").unwrap_or(1);
        let version = version.into();
        let rule = GroupRule { min, max, count, version, hosts, parallel, start, stop };
        config.rules.groups.insert(group.name.as_str().into(), rule);
    }

    fn max(&self, group: &Node) -> Option<u32> {
        let hosts = u32::try_from(group.entries("hosts").len()).ok().filter(|&hosts| hosts > 0);
        if group.get("max").is_none() {
            if group.get("hosts").is_none() {
                let hint = "add `max`: no signal can scale the group past it";
                self.misplaced(group, "`max` is missing here", hint);
            }
            return hosts;
        }
        let max = group.count("max")?;
        if let Some(hosts) = hosts.filter(|&hosts| hosts < max) {
            let message = format!("`hosts` lists {hosts}, but `max` is {max}");
            let hint = "each member needs a host of its own; add hosts or lower `max`";
            self.misplaced(group.get("hosts")?, message, hint);
        }
        Some(max)
    }

    fn hosts(&self, group: &Node) -> Vec<Text> {
        let mut seen = BTreeSet::new();
        let check = |node| {
            let host = Node::as_text(node)?;
            if !seen.insert(host) {
                let hint = "no two members share a host; list each once";
                self.wrong(node, format!("the host {host:?} is repeated"), hint);
            } else if !text::is_key(host) {
                self.wrong(node, "this host's name is too long", "give up to 1024 bytes");
            }
            Some(host.into())
        };
        group.entries("hosts").iter().filter_map(check).collect()
    }
}
