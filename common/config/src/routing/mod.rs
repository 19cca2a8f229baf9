//! What each route makes of an event: `split`, `when`, key, id and the other templates.
//!
//! It does no I/O, and serves both the coordinator and `keylane try`. Planning never fails:
//! whatever is wrong with an event or a rule becomes a candidate that says so. All of an
//! event's routes draw on one [`budget`].

mod checks;
mod follow_up_keys;
mod id_scope;
mod join;
mod plan_builder;
mod route;
mod rule_values;
mod spelling;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use follow_up_keys::FollowUpKeys;
pub use join::{LoadedPart, can_join, joined_event};
use keylane_model::{
    Cause, Event, Item, Member, NO_ROUTE, Rules, Step, Text, follow_up, header,
    plan::{Fit, Plan},
    text::head,
};
use plan_builder::PlanBuilder;
use route::Route;
pub use rule_values::parse_delay;
pub(crate) use spelling::Spelling;

use crate::{
    budget,
    template::{Scope, Template},
};

/// A pipeline's rules, compiled.
#[derive(Debug)]
pub struct Routing {
    /// Each source's routes, in the order of their names.
    routes: HashMap<Text, Vec<Route>>,
    /// The first source of each route.
    sources: HashMap<Text, Text>,
    spelling: Spelling,
    follow_up_keys: FollowUpKeys,
    sealed: BTreeSet<Text>,
    /// The `pool` templates of groups' actions, by their routes.
    pools: BTreeMap<Text, Result<Template, String>>,
}

impl Routing {
    pub fn new(rules: &Rules) -> Self {
        let mut routes: HashMap<Text, Vec<Route>> = HashMap::new();
        for (name, rule) in &rules.routes {
            for source in rule.sources() {
                routes.entry(source.clone()).or_default().push(Route::new(name, rule, rules));
            }
        }
        let sources = rules.routes.iter().map(|(name, rule)| (name.clone(), rule.source.clone()));
        let pools = rules.groups.iter().flat_map(|(name, group)| {
            group.runs().map(|(step, run)| (step.route(name), Template::compile(&run.pool)))
        });
        Self {
            spelling: Spelling::new(routes.keys().cloned()),
            follow_up_keys: FollowUpKeys::new(rules),
            routes,
            sources: sources.collect(),
            sealed: rules.sealed.clone(),
            pools: pools.collect(),
        }
    }

    /// Whether any route of this source reads the body. If none does, [`Self::plan`] may be
    /// given an empty one.
    pub fn needs_body(&self, source: &str) -> bool {
        self.of_source(source).iter().any(Route::needs_body)
            || self.follow_up_keys.needs_body(source)
    }

    pub fn has_any_route(&self) -> bool {
        !self.sources.is_empty()
    }

    pub fn has_route_for(&self, source: &str) -> bool {
        !self.of_source(source).is_empty()
    }

    /// Whether the routes have more than one source between them.
    pub fn has_several_sources(&self) -> bool {
        self.routes.len() > 1
    }

    pub fn plan(&self, event: &Event, body: &Bytes) -> Plan {
        if let Some(route) = event.header(follow_up::JOINED).filter(|&route| route != NO_ROUTE) {
            return self.replan(route, event, body, None);
        }
        self.plan_on(self.of_source(&event.source), event, body, None, || {
            let source = head(&event.source, 100);
            let hint = match self.spelling.nearest(source) {
                Some(near) => format!(" (did the sender mean {near:?}?)"),
                None => String::new(),
            };
            format!("no route has the source {source:?}{hint}; add one, then replay this event")
        })
    }

    /// Plans a dead letter again under the current rules. If it has a route or an element, only
    /// that one is planned.
    pub fn replan(&self, route: &str, event: &Event, body: &Bytes, item: Option<&Item>) -> Plan {
        if route == NO_ROUTE {
            return self.plan(event, body);
        }
        let routes = self.sources.get(route).map_or(&[][..], |source| self.of_source(source));
        let found =
            routes.binary_search_by(|own| (*own.name).cmp(route)).ok().map(|at| &routes[at]);
        self.plan_on(found.map_or(&[], std::slice::from_ref), event, body, item, || {
            format!("the route {route:?} no longer exists; restore it, then replay this event")
        })
    }

    /// The pool in which a member's start, stop or check runs.
    pub fn member_pool(&self, member: &Member, step: Step) -> Result<Text, String> {
        let template = (self.pools.get(&step.route(&member.group)))
            .ok_or_else(|| format!("the group {:?} is not configured", member.group))?;
        let pool = template.clone().and_then(|own| rule_values::pool(&own, &Scope::member(member)));
        pool.map_err(|why| format!("`pool`: {why}"))
    }

    fn of_source(&self, source: &str) -> &[Route] {
        self.routes.get(source).map_or(&[], Vec::as_slice)
    }

    fn plan_on(
        &self,
        routes: &[Route],
        event: &Event,
        body: &Bytes,
        item: Option<&Item>,
        why_unrouted: impl FnOnce() -> String,
    ) -> Plan {
        let rekeyed = self.follow_up_keys.rekey(event, body);
        let event = rekeyed.as_ref().unwrap_or(event);
        let cause = event.header(header::CAUSE).filter(|cause| !cause.is_empty());
        let cause = cause.map(str::parse::<Cause>).transpose();
        let flaw = event.flaw.as_ref().or(cause.as_ref().err());
        let mut builder = PlanBuilder::new(event, body);
        if event.direct && self.sealed.contains(event.source.as_str()) {
            let why = format!(
                "the source {:?} has credentials, which a direct publish cannot show; \
                 send it through ingest",
                event.source
            );
            builder.refuse(&NO_ROUTE.into(), item, Fit::Unrouted(why));
        } else if routes.is_empty() {
            let fit = flaw.cloned().map_or_else(|| Fit::Unrouted(why_unrouted()), Fit::Invalid);
            builder.refuse(&NO_ROUTE.into(), item, fit);
        } else {
            budget::bounded(|| {
                budget::allow_body(body.len());
                for route in routes.iter().take_while(|_| !budget::is_abandoned()) {
                    match flaw {
                        Some(flaw) => builder.refuse(&route.name, item, Fit::Invalid(flaw.clone())),
                        None => route.plan(&mut builder, item),
                    }
                }
            });
        }
        builder.leave_stuck_lane();
        Plan { cause: cause.ok().flatten(), candidates: builder.candidates }
    }
}

#[cfg(test)]
mod cost_tests;
#[cfg(test)]
mod tests;
