//! Warns of a route whose source is nearly a configured one's name.
//!
//! Such a route misses the events that it was meant for, and takes others without the configured
//! source's credentials.

use std::collections::{HashMap, HashSet};

use keylane_model::{RouteRule, Rules};

use super::resolver::Resolver;
use crate::{file::entry::Location, routing::Spelling};

impl Resolver<'_> {
    pub(super) fn misspelled_sources(&self, rules: &Rules) {
        let configured = || self.top.sources.items().iter().map(|source| source.name.as_str());
        let by_folded = HashMap::<_, _>::from_iter(configured().map(|name| (folded(name), name)));
        let spelling = Spelling::new(by_folded.keys().map(|name| name.as_str().into()));
        // A source that the config itself sends to is meant as it is spelled.
        let mut meant = HashSet::<&str>::from_iter(configured());
        meant.extend(
            rules.routes.values().flat_map(RouteRule::follow_ups).map(|(_, it)| &*it.source),
        );
        meant.extend(rules.groups.values().flat_map(|group| group.reports_to()).map(|it| &**it));

        for route in self.top.routes.items() {
            let Some(source) = route.value().map(|keys| &keys.admission.source) else { continue };
            let named = source.items().iter().filter_map(|it| Some((&**it, it.text()?)));
            let implied = (!source.is_given()).then_some((&**route as &Location, &*route.name));
            for (key, name) in named.chain(implied).filter(|(_, name)| !meant.contains(name)) {
                let own = folded(name);
                let Some(near) = spelling.nearest(&own) else { continue };
                let other = by_folded[&**near];
                if is_slip(&own, near, self.readers.contains_key(other)) {
                    let message = format!("the source {name:?} is nearly the configured {other:?}");
                    let hint = format!(
                        "write source = {other:?}, or add an empty [sources.{name}] if both are meant"
                    );
                    Resolver { route: Some(route), ..*self }.warn(key, message, hint);
                }
            }
        }
    }
}

fn folded(name: &str) -> String {
    name.to_lowercase().replace('_', "-")
}

/// Names such as `shop1` and `shop2`, or `app-eu` and `app-us`, differ on purpose. Two slips count
/// only if no route reads the configured source.
fn is_slip(name: &str, configured: &str, is_read: bool) -> bool {
    let stem = |name: &str| {
        let name = name.replace(|c: char| c.is_ascii_digit(), "");
        Vec::from_iter(name.split('-').filter(|word| word.len() > 2)).concat()
    };
    match strsim::osa_distance(name, configured) {
        0 => true,
        _ if name.replace('-', "") == configured.replace('-', "") => true,
        _ if stem(name) == stem(configured) => false,
        1 => configured.len() >= 4,
        _ => configured.len() >= 6 && !is_read,
    }
}
