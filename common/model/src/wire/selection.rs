//! Which events or outcomes a control or a report is about.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Outcome, OutcomeKind, Text, Time, text};

/// What matches every field that is set.
// It is also stored by position, so it cannot gain fields.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    pub key: Option<Text>,
    /// The start of the key.
    pub prefix: Option<Text>,
    pub route: Option<Text>,
    pub tenant: Option<Text>,
}

impl Selection {
    pub fn of_key(key: Text) -> Self {
        Self { key: Some(key), ..Self::default() }
    }

    pub fn of_route(route: Text) -> Self {
        Self { route: Some(route), ..Self::default() }
    }

    pub fn is_everything(&self) -> bool {
        self.fields().all(|(name, value)| name == "prefix" && value.is_empty())
    }

    pub fn matches(&self, route: &str, key: &str, tenant: Option<&str>) -> bool {
        self.route.as_deref().is_none_or(|own| own == route)
            && self.key.as_deref().is_none_or(|own| own == key)
            && self.prefix.as_deref().is_none_or(|own| key.starts_with(own))
            && self.tenant.as_deref().is_none_or(|own| Some(own) == tenant)
    }

    /// Whether it selects all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let same = |own: &Option<Text>, other: &Option<Text>| own.is_none() || own == other;
        let mut starts = other.key.iter().chain(&other.prefix);
        same(&self.key, &other.key)
            && same(&self.route, &other.route)
            && same(&self.tenant, &other.tenant)
            && self.prefix.as_deref().is_none_or(|own| starts.any(|it| it.starts_with(own)))
    }

    /// The fields that are set, by the names of their flags.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, &Text)> {
        let Self { key, prefix, route, tenant } = self;
        let all = [("key", key), ("prefix", prefix), ("route", route), ("tenant", tenant)];
        all.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)))
    }
}

/// Such as `prefix "web/", route "deploy"`.
impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.fields().map(|(name, value)| format!("{name} {value:?}"));
        f.write_str(&Vec::from_iter(fields).join(", "))
    }
}

/// Ended events that match every field that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OutcomeFilter {
    /// Its own id, or that of the message that it was split from.
    pub id: Option<Text>,
    pub selection: Selection,
    pub outcome: Option<OutcomeKind>,
    /// When it ended, both inclusive.
    pub since: Option<Time>,
    pub until: Option<Time>,
}

impl OutcomeFilter {
    pub fn matches(&self, it: &Outcome) -> bool {
        self.id
            .as_deref()
            .is_none_or(|id| id == &*it.id || Some(id) == text::message_of_element(&it.id))
            && self.selection.matches(&it.route, &it.key, it.tenant.as_deref())
            && self.outcome.is_none_or(|kind| kind == it.outcome)
            && self.spans(it.finished)
    }

    pub fn spans(&self, time: Time) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time <= until)
    }
}

impl fmt::Display for OutcomeFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.id.as_ref().map(|id| format!("id {id:?}")),
            (!self.selection.is_everything()).then(|| self.selection.to_string()),
            self.outcome.map(|kind| format!("outcome {}", kind.as_str())),
            self.since.map(|time| format!("since {time}")),
            self.until.map(|time| format!("until {time}")),
        ];
        match Vec::from_iter(parts.into_iter().flatten()) {
            parts if parts.is_empty() => f.write_str("all"),
            parts => f.write_str(&parts.join(", ")),
        }
    }
}
