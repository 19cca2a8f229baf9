//! `[routes.*]`: which events a route takes, and what follows them.

use keylane_model::{DedupeRule, Protocol, RouteRule, SignalRule, Text, text};

use super::{
    resolver::{NAME_HINT, Resolver},
    runs::complete_action,
    templates::ScopeKind,
};
use crate::{
    file::{
        entry::Location,
        keys::{AdmissionKeys, DedupeChoice, FirstChoice, RouteKeys, SignalKeys},
        suggestions::suggest,
    },
    resolved::{ActionKind, Config},
};

impl Resolver<'_> {
    pub(super) fn route(&self, at: &Location, route: &RouteKeys, config: &mut Config) {
        self.unset(route);
        let splits = route.admission.split.is_given();
        let arriving = if splits { ScopeKind::Element } else { ScopeKind::Event };
        // A joined event is no element, even if its parts were.
        let scope = if route.admission.join.is_given() { ScopeKind::Event } else { arriving };
        let mut rule = self.admission(&at.name, &route.admission, arriving, scope);
        rule.join = self.join(&route.admission, &rule, arriving);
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
            self.process_keys(&route.run, &route.action);
            self.lane(route, scope, &mut rule);
            self.flow(&route.lane, scope, &mut rule);
            rule.approve = self.approve(&route.lane, scope);
        }
        self.follow_ups(route, &mut rule);
        let name = Text::from(at.name.as_str());
        if let Some(kind) = kind {
            // Release 0.1 would give events with the same id the same `Idempotency-Key`, and
            // a replayed success its old one.
            if matches!(kind, ActionKind::Worker(_))
                || rule.dedupe != DedupeRule::Route
                || rule.keep.is_some()
            {
                rule.executor_protocol = rule.executor_protocol.max(Protocol::CURRENT);
            }
            config.actions.insert(name.clone(), complete_action(kind, &route.run, idempotent));
        }
        config.rules.routes.insert(name, rule);
    }

    fn admission(
        &self,
        route: &str,
        keys: &AdmissionKeys,
        arriving: ScopeKind,
        scope: ScopeKind,
    ) -> RouteRule {
        let mut sources = Vec::<Text>::new();
        for (entry, name) in keys.source.items().iter().filter_map(|it| Some((it, it.text()?))) {
            if !text::is_name(name) {
                self.wrong_value(entry, format!("{name:?} cannot name a source"), NAME_HINT);
            } else if sources.iter().any(|own| &**own == name) {
                self.wrong_value(
                    entry,
                    format!("the source {name:?} is there twice"),
                    "remove one",
                );
            }
            sources.push(name.into());
        }
        let mut sources = sources.into_iter();
        RouteRule {
            source: sources.next().unwrap_or(route.into()),
            more_sources: sources.collect(),
            split: self.expression(&keys.split, ScopeKind::Event),
            when: self.expression(&keys.when, arriving),
            key: self.name_template(&keys.key, arriving),
            id: self.name_template(&keys.id, arriving),
            version: self.expression(&keys.version, scope),
            changed: self.selector(&keys.changed, scope),
            skip_first: keys.first.get() == Some(FirstChoice::Skip),
            dedupe: match keys.dedupe.get() {
                None | Some(DedupeChoice::Route) => DedupeRule::Route,
                Some(DedupeChoice::Key) => DedupeRule::Key,
                Some(DedupeChoice::Off) => DedupeRule::Off,
            },
            dedupe_window: keys.dedupe_window.get(),
            ..RouteRule::default()
        }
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
