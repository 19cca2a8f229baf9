//! `[routes.*]`: which events a route takes, and what follows them.

use keylane_model::{Protocol, RouteRule, SignalRule, Text, text};

use super::{
    resolver::{NAME_HINT, Resolver},
    runs::complete_action,
    templates::{ScopeKind, literal},
};
use crate::{
    file::{
        entry::{Entry, Location},
        keys::{AdmissionKeys, FirstChoice, RouteKeys, SignalKeys},
        mistake::suggest,
    },
    resolved::{ActionKind, Config},
};

impl Resolver<'_> {
    pub(super) fn route(&self, at: &Location, route: &RouteKeys, config: &mut Config) {
        let splits = route.admission.split.is_given();
        let scope = if splits { ScopeKind::Element } else { ScopeKind::Event };
        let mut rule = self.admission(&at.name, &route.admission, scope);
        let SignalKeys { group, scale_by, scale_to, deploy } = &*route.signal;
        let kind = self.action(at, &route.action, Some(group), scope);
        for key in [scale_by, scale_to, deploy] {
            self.needs(key, &[group]);
        }
        let idempotent = route.lane.idempotent.get().unwrap_or(true);
        if group.is_given() {
            rule.signal = self.signal(route, scope);
        } else {
            rule.run = self.run(&route.run, idempotent, scope);
            rule.executor_protocol = rule.executor_protocol.max(rule.run.executor_protocol());
            self.stopping(&route.run, &route.action);
            self.lane(route, scope, &mut rule);
            self.flow(&route.lane, scope, &mut rule);
        }
        let name = Text::from(at.name.as_str());
        if let Some(kind) = kind {
            if matches!(kind, ActionKind::Worker(_)) {
                rule.executor_protocol = rule.executor_protocol.max(Protocol::CURRENT);
            }
            config.actions.insert(name.clone(), complete_action(kind, &route.run, idempotent));
        }
        config.rules.routes.insert(name, rule);
    }

    fn admission(&self, route: &str, keys: &AdmissionKeys, scope: ScopeKind) -> RouteRule {
        if let Some(source) = keys.source.text().filter(|source| !text::is_name(source)) {
            self.wrong_value(&keys.source, format!("{source:?} cannot name a source"), NAME_HINT);
        }
        for key in [&keys.key, &keys.id] {
            if literal(key).is_some_and(|literal| !text::is_key(&literal)) {
                let message = format!("`{}` is empty or too long", key.name);
                self.wrong_value(key, message, "give 1 to 1024 bytes");
            }
        }
        RouteRule {
            source: keys.source.text().unwrap_or(route).into(),
            split: self.expression(&keys.split, ScopeKind::Event),
            when: self.expression(&keys.when, scope),
            key: self.selector(&keys.key, scope),
            id: self.selector(&keys.id, scope),
            version: self.expression(&keys.version, scope),
            changed: self.selector(&keys.changed, scope),
            skip_first: keys.first.get() == Some(FirstChoice::Skip),
            dedupe_window: keys.dedupe_window.get(),
            on_done: self.follow_up(&keys.on_done),
            on_dead: self.follow_up(&keys.on_dead),
            ..RouteRule::default()
        }
    }

    fn follow_up(&self, key: &Entry<String>) -> Option<Text> {
        let (source, routes) = (key.text()?, self.top.routes.items());
        let sources = || routes.iter().map(source_of);
        if sources().all(|own| own != source) {
            let otherwise = match routes.iter().find(|route| route.name == source) {
                Some(route) => format!("name that route's source, `{}`", source_of(route)),
                None => format!("add [routes.{source}], or a route with source = {source:?}"),
            };
            let hint = suggest(source, sources(), otherwise);
            self.wrong_value(key, format!("no route reads the source {source:?}"), hint);
        }
        Some(source.into())
    }

    fn signal(&self, route: &RouteKeys, scope: ScopeKind) -> Option<SignalRule> {
        for key in route.lane.given.iter().chain(&route.run.given) {
            let why = "a signal changes the group at once, and never waits or runs; \
                       see the group's `parallel`, `start` and `stop`";
            self.refuse(key, "`group`", why);
        }
        let SignalKeys { group, scale_by, scale_to, deploy } = &*route.signal;
        self.needs(group, &[scale_by, scale_to, deploy]);
        self.at_most_one(&[scale_by, scale_to], "keep one way to set the count");
        let signal = SignalRule {
            scale_by: self.expression(scale_by, scope),
            scale_to: self.expression(scale_to, scope),
            deploy: self.selector(deploy, scope),
            group: group.text()?.into(),
        };
        let groups = || self.top.groups.items().iter().map(|group| group.name.as_str());
        let name = &*signal.group;
        if groups().all(|own| own != name) {
            let hint = suggest(name, groups(), format!("add [groups.{name}]"));
            self.wrong_value(group, format!("there is no group {name:?}"), hint);
        }
        Some(signal)
    }
}

fn source_of(route: &Entry<RouteKeys>) -> &str {
    route.value().and_then(|keys| keys.admission.source.text()).unwrap_or(&route.name)
}
