//! What the checks of all tables share: reporting mistakes and warnings.

use std::collections::HashMap;

use http::HeaderName;
use keylane_model::text;

use crate::file::{
    entry::{Entry, Location},
    keys::{RouteKeys, TopKeys},
    mistake::{Report, Severity},
    node::Span,
};

pub(super) const NAME_HINT: &str = "use up to 64 letters, digits, `-` or `_`, and not `_` alone";
pub(super) const POOL_HINT: &str = "use up to 64 letters, digits, `.`, `-` or `_`";
pub(super) const HEADER_HINT: &str = "use letters, digits and `-`, with no space or colon";

#[derive(Clone, Copy)]
pub(super) struct Resolver<'a> {
    pub top: &'a TopKeys,
    pub report: &'a Report<'a>,
    /// The names of the routes that read each source.
    pub readers: &'a HashMap<&'a str, Vec<&'a str>>,
    /// The route that it is reading, with its defaults.
    pub route: Option<&'a Entry<RouteKeys>>,
}

impl Resolver<'_> {
    /// Reports a mistake and underlines the key's value. It does nothing if the key is left out.
    pub fn wrong_value(&self, key: &Location, message: impl Into<String>, hint: impl Into<String>) {
        if let Some(spans) = &key.spans {
            self.remark(Severity::Mistake, key, &spans.value, message.into(), hint.into());
        }
    }

    /// Reports a mistake and underlines the key's name. It does nothing if the key is left out.
    pub fn wrong_key(&self, key: &Location, message: impl Into<String>, hint: impl Into<String>) {
        if let Some(spans) = &key.spans {
            self.remark(Severity::Mistake, key, &spans.name, message.into(), hint.into());
        }
    }

    /// Reports a value that can never work, and that need not keep the rest from running.
    pub fn defect(&self, key: &Location, message: impl Into<String>, hint: impl Into<String>) {
        if let Some(spans) = &key.spans {
            self.remark(Severity::Defect, key, &spans.value, message.into(), hint.into());
        }
    }

    /// Warns of `key`, if it is given. The config still runs, so a new check of something that a
    /// release accepted belongs here.
    pub fn warn(&self, key: &Location, message: impl Into<String>, hint: impl Into<String>) {
        if let Some(spans) = &key.spans {
            self.remark(Severity::Warning, key, &spans.name, message.into(), hint.into());
        }
    }

    /// As [`Self::warn`], but underlines the value.
    pub fn warn_of_value(&self, key: &Location, message: String, hint: &str) {
        if let Some(spans) = &key.spans {
            self.remark(Severity::Warning, key, &spans.value, message, hint.into());
        }
    }

    /// What is wrong with a default is said once, with the first route on which it is wrong.
    fn remark(
        &self,
        severity: Severity,
        key: &Location,
        span: &Span,
        message: String,
        hint: String,
    ) {
        match self.route.filter(|_| key.is_inherited) {
            None => self.report.remark(severity, span, message, hint),
            Some(route) if self.report.is_new(span, &message) => {
                let (name, place) = (&route.name, self.place(route));
                let message = format!("{message} (as a default of the route {name:?} at {place})");
                self.report.remark(severity, span, message, hint);
            }
            Some(_) => {}
        }
    }

    /// Reports `key`, if it is given, because it is useless or contradictory with `beside`. If that
    /// is another key, it starts with the key's name in backticks.
    pub fn refuse(&self, key: &Location, beside: &str, why: &str) {
        let mut message = format!("`{}` cannot be used with {beside}", key.name);
        let other = beside.split(['`', ' ']).nth(1).and_then(|name| self.inherited(name));
        let default = match (key.is_inherited, other) {
            (true, None) => key,
            (false, Some(other)) => {
                message += &format!(" (a default, at {})", self.place(other));
                other
            }
            _ => return self.wrong_key(key, message, why),
        };
        let hint = format!("{why}; unset = [{:?}] on the route drops the default", default.name);
        self.wrong_key(key, message, hint);
    }

    /// The key of this name, if the route has it from `[defaults]`.
    fn inherited(&self, name: &str) -> Option<&Location> {
        given(self.route?.value()?).find(|key| key.is_inherited && key.name == name)
    }

    /// `FILE:LINE` of a key that is given.
    fn place(&self, key: &Location) -> String {
        key.spans.as_ref().map(|it| self.report.documents.place(&it.name)).unwrap_or_default()
    }

    /// Reports `key` if it is given and none of `others` is.
    pub fn needs(&self, key: &Location, others: &[&Location]) {
        if key.is_given() && !others.iter().any(|other| other.is_given()) {
            let others: Vec<_> = others.iter().map(|other| other.name.as_str()).collect();
            let message = format!("`{}` needs `{}`", key.name, others.join("` or `"));
            self.wrong_key(key, message, format!("add that, or remove `{}`", key.name));
        }
    }

    /// Returns the one of `keys` that comes first in the file, and reports any other that is given.
    pub fn at_most_one<'a>(&self, keys: &[&'a Location], why: &str) -> Option<&'a Location> {
        let starts = keys.iter().filter_map(|&key| Some((key.spans.as_ref()?.name.start, key)));
        let (_, first) = starts.min_by_key(|&(start, _)| start)?;
        for key in keys.iter().filter(|&&key| key != first) {
            self.refuse(key, &format!("`{}`", first.name), why);
        }
        Some(first)
    }

    /// Checks the names of tables such as `[routes.NAME]`, and returns those that are tables.
    pub fn named<'a, T>(&self, tables: &'a [Entry<T>], noun: &str) -> Vec<(&'a Entry<T>, &'a T)> {
        for table in tables.iter().filter(|table| !text::is_name(&table.name)) {
            self.wrong_key(table, format!("{:?} cannot name a {noun}", table.name), NAME_HINT);
        }
        tables.iter().filter_map(|table| Some((table, table.value()?))).collect()
    }

    /// Reports `text` unless it can be an event's key or id.
    pub fn check_key_or_id(&self, key: &Location, text: Option<&str>) {
        if text.is_some_and(|text| !text::is_key(text)) {
            let message = format!("`{}` is empty or too long", key.name);
            self.wrong_value(key, message, "give 1 to 1024 bytes");
        }
    }

    pub fn pipeline(&self) -> &str {
        self.top.name.text().unwrap_or("keylane")
    }
}

/// The message for `name`, unless it can name a header.
pub(super) fn bad_header_name(name: &str) -> Option<String> {
    HeaderName::try_from(name).is_err().then(|| format!("{name:?} cannot name a header"))
}

/// The keys that a route has, its own and those from `[defaults]`.
pub(super) fn given(route: &RouteKeys) -> impl Iterator<Item = &Location> {
    let RouteKeys { admission, signal, lane, run, action } = route;
    [&admission.given, &signal.given, &lane.given, &run.given, &action.given].into_iter().flatten()
}
