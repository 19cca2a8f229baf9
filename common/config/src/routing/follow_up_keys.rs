//! The `key` of a follow-up, which moves it to another lane.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use keylane_model::{Event, Rules, Text, follow_up};

use super::checks::check_name;
use crate::template::{Scope, Template};

#[derive(Debug, Default)]
pub(super) struct FollowUpKeys {
    /// By the origin of the follow-ups that each is for.
    templates: HashMap<String, Result<Template, String>>,
    /// The sources whose follow-ups need their body for it.
    reading_bodies: BTreeSet<Text>,
}

impl FollowUpKeys {
    pub fn new(rules: &Rules) -> Self {
        let mut keys = Self::default();
        for (route, rule) in &rules.routes {
            for (kind, next) in rule.follow_ups() {
                let Some(template) = next.key.as_deref().map(Template::compile) else { continue };
                if template.as_ref().is_ok_and(Template::uses_body) {
                    keys.reading_bodies.insert(next.source.clone());
                }
                keys.templates.insert(follow_up::origin(route, kind), template);
            }
        }
        keys
    }

    pub fn needs_body(&self, source: &str) -> bool {
        self.reading_bodies.contains(source)
    }

    /// The event with its new key, or with a flaw. `None` if no rule gives it a key.
    pub fn rekey(&self, event: &Event, body: &Bytes) -> Option<Event> {
        let origin = event.header(follow_up::ORIGIN).filter(|_| event.flaw.is_none())?;
        let template = self.templates.get(origin)?.clone();
        let key = template.and_then(|template| template.render(&Scope::new(event, body)));
        Some(match key.and_then(|key| check_name(&key).map(|()| key)) {
            Ok(key) => Event { key: Some(key), ..event.clone() },
            Err(why) => Event { flaw: Some(format!("`{origin}.key`: {why}")), ..event.clone() },
        })
    }
}
