//! `[groups.*]`.

use std::{collections::BTreeSet, time::Duration};

use keylane_model::{GroupRule, HealthRule, RunRule, Step, Text, text};

use super::{
    fixed_values::FIXED_HINT, resolver::Resolver, runs::complete_action, templates::ScopeKind,
};
use crate::{
    file::{
        entry::{Entry, Location},
        keys::{GroupFailureChoice, GroupKeys, HealthKeys, StepKeys},
    },
    resolved::Config,
};

const DEFAULT_EVERY: Duration = Duration::from_secs(10);
/// A stop waits for its member's check, and a member that hangs must be noticed.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

impl Resolver<'_> {
    pub(super) fn group(&self, at: &Location, group: &GroupKeys, config: &mut Config) {
        let start = self.step(&group.start, Step::Start.route(&at.name), config);
        let stop = self.step(&group.stop, Step::Stop.route(&at.name), config);
        let health = self.health(&group.health, Step::Check.route(&at.name), config);
        let [on_halted, on_settled] = [&group.on_halted, &group.on_settled]
            .map(|key| Some(self.follow_up_to(key, key.text()?).source));
        let hosts = self.hosts(group.hosts.items());
        let version = group.version.text().unwrap_or("v1");
        self.warn_of_braces(&group.version, version, "a route's `deploy` takes it from an event");
        if !text::is_key(version) {
            let hint = "give 1 to 1024 bytes";
            self.wrong_value(&group.version, "`version` is empty or too long", hint);
        }
        let Some(max) = self.max(at, group) else { return };
        let min = group.min.get().unwrap_or(0);
        let count = group.count.get().unwrap_or(min);
        if min > max {
            self.wrong_value(&group.min, "`min` is above `max`", format!("give {max} at most"));
        } else if !(min..=max).contains(&count) {
            let hint = format!("give {min} to {max}");
            self.wrong_value(&group.count, "`count` is outside `min` and `max`", hint);
        }
        let parallel = group.parallel.get().unwrap_or(1);
        let version = version.into();
        let rollback = group.on_failure.get() == Some(GroupFailureChoice::Rollback);
        let rule = GroupRule {
            min,
            max,
            count,
            version,
            hosts,
            parallel,
            start,
            stop,
            health,
            rollback,
            on_halted,
            on_settled,
        };
        config.rules.groups.insert(at.name.as_str().into(), rule);
    }

    /// Adds the action of `start` or `stop` to the config, under the name `route`.
    fn step(&self, step: &Entry<StepKeys>, route: Text, config: &mut Config) -> RunRule {
        let Some(keys) = step.value() else { return RunRule::default() };
        let idempotent = true;
        if let Some(kind) = self.action(step, &keys.action, None, ScopeKind::Member) {
            config.actions.insert(route, complete_action(kind, &keys.run, idempotent));
        }
        self.process_keys(&keys.run, &keys.action);
        self.run(&keys.run, idempotent, ScopeKind::Member)
    }

    fn health(
        &self,
        health: &Entry<HealthKeys>,
        route: Text,
        config: &mut Config,
    ) -> Option<HealthRule> {
        let (keys, idempotent) = (health.value()?, true);
        for key in [&*keys.run.attempts, &keys.run.backoff] {
            self.refuse(key, "`health`", "a check is tried once; use `failures` and `every`");
        }
        if let Some(kind) = self.action(health, &keys.action, None, ScopeKind::Member) {
            let mut action = complete_action(kind, &keys.run, idempotent);
            action.timeout = Some(keys.run.timeout.get().unwrap_or(CHECK_TIMEOUT));
            // The output of passing checks would push that of real work out of the logs.
            action.log = action.log.filter(|_| keys.run.log.is_given());
            config.actions.insert(route, action);
        }
        self.process_keys(&keys.run, &keys.action);
        Some(HealthRule {
            run: RunRule {
                attempts: Some(1),
                ..self.run(&keys.run, idempotent, ScopeKind::Member)
            },
            every: keys.check.every.get().unwrap_or(DEFAULT_EVERY),
            failures: keys.check.failures.get().unwrap_or(3),
        })
    }

    fn max(&self, at: &Location, group: &GroupKeys) -> Option<u32> {
        let hosts = u32::try_from(group.hosts.items().len()).ok().filter(|&hosts| hosts > 0);
        if !group.max.is_given() {
            if !group.hosts.is_given() {
                let hint = "add `max`: no signal can scale the group past it";
                self.wrong_key(at, "`max` is missing here", hint);
            }
            return hosts;
        }
        let max = group.max.get()?;
        if let Some(hosts) = hosts.filter(|&hosts| hosts < max) {
            let message = format!("`hosts` lists {hosts}, but `max` is {max}");
            let hint = "each member needs a host of its own; add hosts or lower `max`";
            self.wrong_key(&group.hosts, message, hint);
        }
        Some(max)
    }

    fn hosts<'a>(&self, hosts: &'a [Entry<String>]) -> Vec<Text> {
        let mut seen = BTreeSet::new();
        let check = |entry: &'a Entry<String>| {
            let host = entry.text()?;
            self.warn_of_braces(entry, host, FIXED_HINT);
            if !seen.insert(host) {
                let hint = "no two members share a host; list each once";
                self.wrong_value(entry, format!("the host {host:?} is repeated"), hint);
            } else if !text::is_key(host) {
                self.wrong_value(entry, "this host's name is too long", "give up to 1024 bytes");
            }
            Some(host.into())
        };
        hosts.iter().filter_map(check).collect()
    }
}
