//! `result`, `on_done`, `on_dead` and `on_stuck`.

use std::collections::HashMap;

use keylane_model::{
    Protocol, RouteRule,
    follow_up::{FollowUpRule, Sent},
};

use super::{resolver::Resolver, templates::ScopeKind};
use crate::file::{
    entry::{Entry, Location},
    keys::{FollowUpKeys, ModeChoice, RouteKeys, SendChoice, TopKeys},
    suggestions::suggest,
    types::Either,
};

impl Resolver<'_> {
    pub(super) fn follow_ups(&self, route: &RouteKeys, rule: &mut RouteRule) {
        let (result, action) = (&route.lane.result, &route.action);
        rule.result = result.get().unwrap_or(false);
        if rule.result {
            rule.executor_protocol = rule.executor_protocol.max(Protocol::CURRENT);
            if action.publish.value().is_some_and(|it| it.mode.get() != Some(ModeChoice::Request)) {
                let why = r#"only a request has a reply; set mode = "request""#;
                self.refuse(result, "this `publish`", why);
            }
        }
        rule.on_done = self.follow_up(&route.admission.on_done, rule.result);
        rule.on_dead = self.follow_up(&route.admission.on_dead, rule.result);
        rule.on_stuck = self.follow_up(&route.lane.on_stuck, rule.result);
        if rule.on_stuck.as_ref().is_some_and(|report| rule.reads(&report.source)) {
            let hint = "the report would get stuck too; name the source of another route";
            self.wrong_value(&route.lane.on_stuck, "`on_stuck` leads to this route itself", hint);
        }
    }

    fn follow_up(
        &self,
        key: &Entry<Either<String, FollowUpKeys>>,
        has_result: bool,
    ) -> Option<FollowUpRule> {
        let keys = match key.value()? {
            Either::Left(source) => return Some(self.follow_up_to(key, source)),
            Either::Right(keys) => keys,
        };
        let send = match keys.send.get() {
            Some(SendChoice::Outcome) | None => Sent::Outcome,
            Some(SendChoice::Result) => Sent::Result,
            Some(SendChoice::Event) => Sent::Event,
        };
        if send == Sent::Result && !has_result {
            self.wrong_value(&keys.send, "this route keeps no result", "add result = true to it");
        }
        let key = self.name_template(&keys.key, ScopeKind::Event);
        Some(FollowUpRule { send, key, ..self.follow_up_to(&keys.source, keys.source.text()?) })
    }

    pub(super) fn follow_up_to(&self, key: &Location, source: &str) -> FollowUpRule {
        let routes = self.top.routes.items();
        let sources = || routes.iter().flat_map(sources_of);
        // The search for a hint is slow, and every route may have this key as a default.
        let is_new = || key.spans.as_ref().is_some_and(|it| self.report.is_new(&it.value, source));
        if !self.readers.contains_key(source) && is_new() {
            let otherwise = match routes.iter().find(|route| route.name == source) {
                Some(route) => format!("name that route's source, `{}`", sources_of(route)[0]),
                None => format!("add [routes.{source}], or a route with source = {source:?}"),
            };
            let hint = suggest(source, sources(), otherwise);
            self.wrong_value(key, format!("no route reads the source {source:?}"), hint);
        }
        source.into()
    }
}

pub(super) fn readers(top: &TopKeys) -> HashMap<&str, Vec<&str>> {
    let mut readers = HashMap::<_, Vec<_>>::new();
    for route in top.routes.items() {
        for source in sources_of(route) {
            readers.entry(source).or_default().push(route.name.as_str());
        }
    }
    readers
}

/// Never empty.
fn sources_of(route: &Entry<RouteKeys>) -> Vec<&str> {
    let named = route.value().into_iter().flat_map(|keys| keys.admission.source.items());
    let named = Vec::from_iter(named.filter_map(Entry::text));
    if named.is_empty() { vec![&route.name] } else { named }
}
