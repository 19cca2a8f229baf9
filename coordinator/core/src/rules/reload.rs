//! Putting new rules in force.

use keylane_model::{Rules, wire::Capacity};

use super::routes::RouteFact;
use crate::{decider::Decider, fact::Fact};

pub fn configure(decider: &mut Decider, rules: Rules, capacity: Capacity) {
    let routes = decider.state().routes();
    let last_starts = routes.by_name().filter_map(|route| {
        let rate = rules.routes.get(&route.name)?.rate;
        let at =
            route.limiter.last_start().filter(|_| rate.is_some() && rate != route.rule.rate)?;
        Some(RouteFact::LastStarted(routes.id(&route.name), at))
    });
    let last_starts = Vec::from_iter(last_starts);
    decider.record(Fact::Configured { rules: Box::new(rules), capacity });
    last_starts.into_iter().for_each(|fact| decider.record(fact));
    note_rules(decider);
}

/// Records which rules a route has had, where that still matters once they are gone.
pub fn note_rules(decider: &mut Decider) {
    let routes = decider.state().routes();
    let facts = routes.by_name().flat_map(|route| {
        let id = routes.id(&route.name);
        [
            (route.rule.split.is_some() && !route.has_split).then_some(RouteFact::Splits(id)),
            (route.rule.changed.is_some() && !route.has_changed).then_some(RouteFact::Compares(id)),
        ]
    });
    Vec::from_iter(facts.flatten()).into_iter().for_each(|fact| decider.record(fact));
}
