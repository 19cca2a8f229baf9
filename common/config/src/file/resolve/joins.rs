//! `join`.

use std::time::Duration;

use keylane_model::{JoinRule, RouteRule, Text, text};

use super::{
    resolver::{NAME_HINT, Resolver},
    templates::{ScopeKind, literal},
};
use crate::file::keys::{AdmissionKeys, FirstChoice};

const DEFAULT_PART: &str = "{{ source }}";
const DEFAULT_WAIT: Duration = Duration::from_secs(3600);
/// Each arrival looks at all the parts of its join.
const MOST_PARTS: usize = 32;

impl Resolver<'_> {
    /// `rule` must already have its sources.
    pub(super) fn join(
        &self,
        route: &AdmissionKeys,
        rule: &RouteRule,
        scope: ScopeKind,
    ) -> Option<JoinRule> {
        let keys = route.join.value()?;
        let part = self.selector(&keys.part, scope).unwrap_or(DEFAULT_PART.into());
        if literal(&keys.part).is_some() {
            let message = "`part` is the same for every event, so no join is ever complete";
            self.wrong_value(&keys.part, message, "take it from the event, as in {{ source }}");
        }
        let mut needs = Vec::<Text>::new();
        for (entry, name) in keys.needs.items().iter().filter_map(|it| Some((it, it.text()?))) {
            if !text::is_name(name) {
                self.wrong_value(entry, format!("{name:?} cannot name a part"), NAME_HINT);
            } else if needs.iter().any(|own| &**own == name) {
                self.wrong_value(entry, format!("the part {name:?} is there twice"), "remove one");
            } else if part == DEFAULT_PART && !rule.reads(name) {
                let message = format!("the part {name:?} can never arrive");
                self.wrong_value(entry, message, "add it to the route's `source`, or set `part`");
            }
            needs.push(name.into());
        }
        if needs.len() == 1 || needs.len() > MOST_PARTS {
            let message = format!("a join needs 2 to {MOST_PARTS} parts");
            self.wrong_value(&keys.needs, message, "name each part once");
        }
        if route.first.get() == Some(FirstChoice::Skip) {
            self.refuse(&route.first, "`join`", "the first message would be only a part; keep one");
        }
        let (on, wait) = (self.name_template(&keys.on, scope), keys.wait.get());
        Some(JoinRule { on, part, needs, wait: wait.unwrap_or(DEFAULT_WAIT) })
    }
}
